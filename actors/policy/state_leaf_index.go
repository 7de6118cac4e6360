package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
)

const (
	// defaultIndexedVisitCount is Engine.minIndexedVisitCount outside tests.
	defaultIndexedVisitCount = 32
	// appsPerLookup is the number of a stale user's applications whose indexing one lookup pays for. A user with a large
	// backlog that changes at every grant is therefore not indexed.
	appsPerLookup = 16
)

// leafIndex orders the pending applications of all users of a leaf by their leaf ranks. A user's own entry has only the
// rank of the first application, so a search for a later one would visit every user. The index is created by the first
// long search, and a user's entries are rebuilt lazily, so that other workloads do not pay for it.
type leafIndex struct {
	apps treap.Tree[*userState]
	// staleUsers has the pending users without entries, and the number of lookups since each last changed.
	staleUsers map[*userState]int
}

// invalidateLeafIndex removes the entries of us. It must follow each change of the ranks or bounds of us.
func (us *userState) invalidateLeafIndex() {
	index := us.leaf.appIndex
	if index == nil {
		return
	}
	for i := range us.leafEntries {
		index.apps.Remove(&us.leafEntries[i])
	}
	us.leafEntries = nil
	if us.IsLinked() {
		index.staleUsers[us] = 0
		return
	}
	delete(index.staleUsers, us)
	if us.leaf.pendingUsers.IsEmpty() {
		us.leaf.appIndex = nil
	}
}

// refreshLeafIndex indexes the stale users of qs for which enough lookups have paid.
func (qs *queueState) refreshLeafIndex() {
	if qs.appIndex == nil {
		qs.appIndex = &leafIndex{staleUsers: map[*userState]int{}}
		for _, us := range qs.listPendingUsers() {
			qs.appIndex.staleUsers[us] = 0
		}
	}
	index := qs.appIndex
	if len(index.staleUsers) == 0 {
		return
	}
	// A map keeps its capacity, which each later iteration would visit, so it is replaced.
	remainingUsers := map[*userState]int{}
	for us, lookupCount := range index.staleUsers {
		qs.partition.engine.operationCount++
		if us.appCount > (lookupCount+1)*appsPerLookup {
			remainingUsers[us] = lookupCount + 1
			continue
		}
		us.leafEntries = make([]treap.Entry[*userState], 0, us.appCount)
		us.pendingApps.Scan(nil, func(s *appState) bool {
			us.leafEntries = append(us.leafEntries, treap.Entry[*userState]{Item: us})
			index.apps.Upsert(&us.leafEntries[len(us.leafEntries)-1], s.getLeafRank(), &s.OwnBounds)
			return true
		})
	}
	index.staleUsers = remainingUsers
}

// listMatchingUsers returns, in order, a superset of the pending users of qs that have an application that passes f
// and does not follow rankLimit, which may be nil. It fails if the index has more than maxCount such applications.
func (qs *queueState) listMatchingUsers(
	f *treap.Filter, rankLimit *treap.Rank, maxCount int,
) (users []*userState, ok bool) {
	qs.refreshLeafIndex()
	ok = qs.appIndex.apps.ScanUpTo(f, rankLimit, func(us *userState) bool {
		qs.partition.engine.operationCount++
		users = append(users, us)
		return len(users) <= maxCount
	})
	if !ok {
		return nil, false
	}
	for us := range qs.appIndex.staleUsers {
		users = append(users, us)
	}
	slices.SortFunc(users, func(a, b *userState) int { return a.Rank.Compare(&b.Rank) })
	return slices.Compact(users), true
}
