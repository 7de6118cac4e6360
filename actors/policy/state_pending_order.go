package policy

import (
	"iter"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// iteratePendingApps yields the applications with pending asks below qs, in scheduling order. It is lazy, and the indexes
// must not change during the iteration.
func (qs *queueState) iteratePendingApps() iter.Seq[*appState] {
	return func(yield func(*appState) bool) { qs.forEachPending(yield) }
}

func (qs *queueState) forEachPending(yield func(*appState) bool) bool {
	if !qs.pendingChildren.Scan(nil, func(child *queueState) bool { return child.forEachPending(yield) }) {
		return false
	}
	// Merge the users' sorted lists: heads contains the next application of each user.
	heads := btree.NewBTreeGOptions((*appState).isBefore, btree.Options{NoLocks: true})
	qs.pendingUsers.Scan(nil, func(us *userState) bool {
		heads.Set(us.pendingApps.First().Item)
		return true
	})
	for s, found := heads.PopMin(); found; s, found = heads.PopMin() {
		if !yield(s) {
			return false
		}
		if nextEntry := s.Next(); nextEntry != nil {
			heads.Set(nextEntry.Item)
		}
	}
	return true
}

// appendMatchingApps appends to apps the pending applications below qs that pass f, grouped by user.
func (qs *queueState) appendMatchingApps(apps []*appState, f *treap.Filter) []*appState {
	qs.pendingChildren.Scan(nil, func(child *queueState) bool {
		apps = child.appendMatchingApps(apps, f)
		return true
	})
	qs.pendingUsers.Scan(f, func(us *userState) bool {
		return us.pendingApps.Scan(f, func(s *appState) bool {
			qs.partition.engine.operationCount++
			apps = append(apps, s)
			return true
		})
	})
	return apps
}

func (s *appState) isBefore(otherApp *appState) bool {
	rank := s.getLeafRank()
	return rank.Less(new(otherApp.getLeafRank()))
}

// iteratePredecessors yields the applications with eligible asks that currently precede s in scheduling order.
func (s *appState) iteratePredecessors() iter.Seq[*appState] {
	return func(yield func(*appState) bool) {
		if s.IsLinked() {
			s.getPartition().root.forEachPending(func(otherApp *appState) bool {
				return otherApp != s && (!otherApp.hasEligibleAsk() || yield(otherApp))
			})
		}
	}
}

func (s *appState) hasEligibleAsk() bool {
	return s.OwnBounds[boundEligible] != treap.EmptyBound || s.OwnBounds[boundConstrained] != treap.EmptyBound
}

// askSearch traverses the queue tree to find the first acceptable ask in scheduling order.
type askSearch struct {
	// ignoresLimits disables the queue and user limits, for borrowing.
	ignoresLimits bool
	// passNumber identifies the current pass. Leaves whose skipReservePass equals it are not searched for reservations.
	passNumber uint64
	// shouldStopAtApp, if non-nil, ends the scan of a user's applications at the first application for which it returns
	// true.
	shouldStopAtApp func(*appState) bool
	// rankLimit, if non-nil, is a leaf rank that the accepted ask must not follow.
	rankLimit *treap.Rank
	// getMaxRuntime, if non-nil, returns the longest time limit that acceptsAsk can accept from a user.
	getMaxRuntime func(*userState) messages.Duration
	acceptsAsk    func(*ask) bool
}

// findFirstAsk returns the first ask below qs that passes the filter f and that w accepts.
func (w *askSearch) findFirstAsk(qs *queueState, f treap.Filter) (firstAsk *ask) {
	childFilter := &f
	if w.ignoresLimits {
		childFilter = nil // A queue at its maximum has empty bounds, so a filter would skip it.
	} else if qs.hasMax {
		f = f.Restrict(treap.NewBound(qs.effectiveMax.Sub(qs.usedResources)))
	}
	if pendingAsk := qs.getReservingAsk(); pendingAsk != nil && !w.ignoresLimits {
		if pendingAsk.isEligible() && (w.shouldStopAtApp == nil || !w.shouldStopAtApp(pendingAsk.appState)) &&
			w.acceptsAsk(pendingAsk) {
			return pendingAsk
		}
		f = f.Restrict(treap.NewBound(quota{queueState: qs}.getUnreservedHeadroom(pendingAsk)))
	}
	qs.pendingChildren.Scan(childFilter, func(child *queueState) bool {
		firstAsk = w.findFirstAsk(child, f)
		return firstAsk == nil
	})
	if firstAsk != nil || qs.pendingUsers.IsEmpty() {
		return firstAsk
	}
	f.IsEnabled[boundReserving] = f.IsEnabled[boundReserving] && qs.skipReservePass != w.passNumber
	if !w.ignoresLimits && qs.findBlockingApp(nil) != nil {
		return nil
	}
	return w.findFirstAskInLeaf(qs, f)
}

// findFirstAskInLeaf visits the users of qs in order, until no later user can precede the best ask. A long search
// skips the users for which the leafIndex has no better application, which does not affect the result.
func (w *askSearch) findFirstAskInLeaf(qs *queueState, f treap.Filter) (firstAsk *ask) {
	bestRank := w.rankLimit
	var firstRank treap.Rank // It is declared outside the callback so that it stays on the stack.
	visitUser := func(us *userState) bool {
		if bestRank != nil && bestRank.Less(&us.Rank) {
			return false
		}
		qs.partition.engine.operationCount++
		if pendingAsk := w.findFirstAskOfUser(us, f, bestRank); pendingAsk != nil {
			firstRank = pendingAsk.appState.getLeafRank()
			firstAsk, bestRank = pendingAsk, &firstRank
		}
		return true
	}
	visitCount, nextLookupCount := 0, qs.partition.engine.minIndexedVisitCount
	qs.pendingUsers.Scan(&f, func(us *userState) bool {
		visitCount++
		if visitCount < nextLookupCount {
			return visitUser(us)
		}
		nextLookupCount *= 2
		users, ok := qs.listMatchingUsers(&f, bestRank, visitCount)
		if !ok {
			return visitUser(us)
		}
		for _, matchingUser := range users {
			if !matchingUser.Rank.Less(&us.Rank) && !visitUser(matchingUser) {
				break
			}
		}
		return false
	})
	return firstAsk
}

// findFirstAskOfUser returns the first accepted ask of the user us, if it precedes bestRank, which may be nil.
func (w *askSearch) findFirstAskOfUser(us *userState, f treap.Filter, bestRank *treap.Rank) (firstAsk *ask) {
	if w.getMaxRuntime != nil {
		f = f.Restrict(treap.MaxBound.WithDuration(w.getMaxRuntime(us)))
	}
	if !w.ignoresLimits {
		for qs := us.leaf; qs != nil; qs = qs.parent {
			if qs.hasUserMax {
				f = f.Restrict(treap.NewBound(qs.effectiveUserMax.Sub(qs.getUserUsage(us.user)).Add(us.reservedResources)))
			}
		}
		if !us.isUnderUserLimit(us.reservedResources) {
			return nil
		}
	}
	us.pendingApps.Scan(&f, func(s *appState) bool {
		if bestRank != nil && bestRank.Less(new(s.getLeafRank())) || w.shouldStopAtApp != nil && w.shouldStopAtApp(s) {
			return false
		}
		us.leaf.partition.engine.operationCount++
		for _, pendingAsk := range s.asks {
			if pendingAsk.isEligible() && w.acceptsAsk(pendingAsk) {
				firstAsk = pendingAsk
				return false
			}
		}
		return true
	})
	return firstAsk
}
