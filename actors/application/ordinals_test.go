package application

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestOrdinalSetMatchesBitmap(t *testing.T) {
	const size = 40
	random := rand.New(rand.NewPCG(1, 2))
	var set ordinalSet
	var isMember [size]bool
	for range 5000 {
		ordinal := messages.TaskOrdinal(random.IntN(size))
		isMember[ordinal] = random.IntN(2) == 0
		if isMember[ordinal] {
			set = set.insertOrdinal(ordinal)
		} else {
			set = set.removeOrdinal(ordinal)
		}
		complement := newFullOrdinalSet(size).subtractSet(set)
		for ordinal := range messages.TaskOrdinal(size) {
			if set.containsOrdinal(ordinal) != isMember[ordinal] ||
				complement.containsOrdinal(ordinal) == isMember[ordinal] {
				t.Fatalf("the set %v or its complement %v has incorrect membership for ordinal %d", set, complement, ordinal)
			}
		}
		if canonicalSet := newFullOrdinalSet(size).subtractSet(complement); !slices.Equal(set, canonicalSet) {
			t.Fatalf("the set is %v; expected %v", set, canonicalSet)
		}
	}
}
