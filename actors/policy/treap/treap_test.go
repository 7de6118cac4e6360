package treap

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestScanMatchesSortedFilterAfterRandomUpdates(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var tree Tree[int]
	entries := make([]Entry[int], 200)
	for range 5000 {
		i := random.IntN(len(entries))
		entries[i].Item = i
		if random.IntN(4) == 0 {
			tree.Remove(&entries[i])
		} else {
			rank := Rank{Tier: random.Int64N(20), Ordinal: uint64(i)}
			tree.Upsert(&entries[i], rank, &BoundSet{{random.Uint32N(50), random.Uint32N(50)}, EmptyBound, EmptyBound})
		}
		filter := NewFilter(0, Bound{random.Uint32N(20), random.Uint32N(20)})
		var actual, reversedItems, expected []int
		tree.Scan(&filter, func(item int) bool { actual = append(actual, item); return true })
		tree.ScanReverse(&filter, func(item int) bool { reversedItems = append(reversedItems, item); return true })
		slices.Reverse(reversedItems)
		for item := range entries {
			if entries[item].IsLinked() && filter.matches(&entries[item].OwnBounds) {
				expected = append(expected, item)
			}
		}
		slices.SortFunc(expected, func(a, b int) int { return entries[a].Rank.Compare(&entries[b].Rank) })
		if !slices.Equal(actual, expected) || !slices.Equal(reversedItems, expected) {
			t.Fatalf("Scan returned %v and ScanReverse the reverse of %v, expected %v", actual, reversedItems, expected)
		}
	}
}
