package policy

import (
	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/messages"
)

// blockedSet contains blocked asks, or the users or leaves that have some. Its summary lets unblockAsks skip all of
// them with one check of the limits.
type blockedSet[Key ~uint64 | ~string, Member any] struct {
	members btree.Map[Key, Member]
	blockedSummary
}

// blockedSummary bounds the asks of a blockedSet. The zero value describes no ask.
type blockedSummary struct {
	// The grant size of each ask is from minSize to maxSize.
	minSize, maxSize messages.Resources
	// needsScan is set if an ask is blocked by a limit, or has a limit of its own.
	needsScan bool
	// hasAskBlockedOnNodes is set unless a limit blocks every ask.
	hasAskBlockedOnNodes bool
}

func (s *blockedSummary) coverAsk(pendingAsk *ask) {
	size, isBlockedByLimit := pendingAsk.getGrantSize(), pendingAsk.searchState == askBlockedOnLimit
	hasOwnLimit := pendingAsk.IsMaster || pendingAsk.IsExclusive ||
		pendingAsk.IsGang && pendingAsk.getApp().queue.UserLimit != nil
	s.coverSummary(blockedSummary{size, size, isBlockedByLimit || hasOwnLimit, !isBlockedByLimit})
}

func (s *blockedSummary) coverSummary(other blockedSummary) {
	switch {
	case *s == blockedSummary{}:
		*s = other
	case other != blockedSummary{}:
		s.minSize, s.maxSize = s.minSize.Min(other.minSize), s.maxSize.Max(other.maxSize)
		s.needsScan = s.needsScan || other.needsScan
		s.hasAskBlockedOnNodes = s.hasAskBlockedOnNodes || other.hasAskBlockedOnNodes
	}
}

// deleteMember removes the member with key, and reports whether s is then empty.
func (s *blockedSet[Key, Member]) deleteMember(key Key) (isEmpty bool) {
	s.members.Delete(key)
	if s.members.Len() > 0 {
		return false
	}
	s.blockedSummary = blockedSummary{}
	return true
}

// blockedEntry is the position of a blocked ask in the sets and the constraint groups.
type blockedEntry struct {
	// userState is nil if the ask is not blocked.
	userState *userState
	key       uint64
	groups    groupMembership
}

// markBlocked stops pendingAsk from searching for nodes. Until it is unblocked, only changed nodes are offered to it.
func (e *Engine) markBlocked(pendingAsk *ask, isBlockedByLimit bool) {
	pendingAsk.searchState, pendingAsk.candidates = askBlockedOnNodes, nil
	if isBlockedByLimit {
		pendingAsk.searchState = askBlockedOnLimit
	}
	us := pendingAsk.appState.userState
	if entry := &pendingAsk.blockedEntry; entry.userState == nil {
		entry.userState, entry.key = us, e.nextSequence()
		entry.groups = us.leaf.partition.constraintGroups.addAsk(pendingAsk)
		us.blockedAsks.members.Set(entry.key, pendingAsk)
		us.leaf.blockedUsers.members.Set(us.user, us)
		us.leaf.partition.blockedLeaves.Set(us.leaf.queue.Path, us.leaf)
	}
	us.blockedAsks.coverAsk(pendingAsk)
	us.leaf.blockedUsers.coverAsk(pendingAsk)
	e.markAppDirty(pendingAsk.appState)
}

// unblockAsk makes pendingAsk search for nodes again. It must follow any change of the ask's constraints or queue.
func (e *Engine) unblockAsk(pendingAsk *ask) {
	pendingAsk.failedVersion, pendingAsk.failedBorrowVersion, pendingAsk.hasSkippedNode = 0, 0, false
	if !pendingAsk.isBlocked() {
		return
	}
	entry := pendingAsk.blockedEntry
	leaf := entry.userState.leaf
	leaf.partition.constraintGroups.removeAsk(entry.groups)
	if entry.userState.blockedAsks.deleteMember(entry.key) && leaf.blockedUsers.deleteMember(entry.userState.user) {
		leaf.partition.blockedLeaves.Delete(leaf.queue.Path)
	}
	pendingAsk.searchState, pendingAsk.blockedEntry = askSearching, blockedEntry{}
	e.markAppDirty(pendingAsk.appState)
}

// unblockAsks unblocks the asks of p that are no longer blocked by a limit, and reports whether any ask was unblocked.
// It also records which asks a limit blocks now, because they may miss the offer of a changed node.
func (e *Engine) unblockAsks(p *partition) (isUnblocked bool) {
	if !p.limitsChanged {
		return false
	}
	p.limitsChanged = false
	var allowedAsks []*ask
	p.blockedLeaves.Scan(func(_ messages.QueuePath, leaf *queueState) bool {
		users := &leaf.blockedUsers
		if !users.needsScan && !leaf.hasLimitsPerUser() && e.allowsSize(getFirstMember(users), users.maxSize) {
			return true
		}
		if e.isStillOverMax(leaf, nil, &users.blockedSummary) {
			return true
		}
		users.blockedSummary = blockedSummary{}
		users.members.Scan(func(_ messages.UserName, us *userState) bool {
			e.operationCount++
			asks := &us.blockedAsks
			mayHaveChanged := asks.needsScan || !e.allowsSize(us, asks.maxSize)
			if mayHaveChanged && !e.isStillOverMax(leaf, us, &asks.blockedSummary) {
				allowedAsks = e.scanBlockedAsks(us, allowedAsks)
			}
			users.coverSummary(asks.blockedSummary)
			return true
		})
		return true
	})
	for _, pendingAsk := range allowedAsks {
		e.unblockAsk(pendingAsk)
	}
	return len(allowedAsks) > 0
}

// isStillOverMax reports whether a limit blocks every ask of summary, and a max of leaf, or a user_max of us unless
// that is nil, still rejects the smallest.
func (e *Engine) isStillOverMax(leaf *queueState, us *userState, summary *blockedSummary) bool {
	// An ask may exceed a limit in exchange for a reservation that counts as usage.
	if summary.hasAskBlockedOnNodes || e.countsReservationsAsUsage() && !leaf.reservedResources.IsZero() {
		return false
	}
	return leaf.findQueueOverMax(summary.minSize) != nil || us != nil && us.findQueueOverUserMax(summary.minSize) != nil
}

func getFirstMember[Key ~uint64 | ~string, Member any](s *blockedSet[Key, Member]) Member {
	_, member, _ := s.members.Min()
	return member
}

// allowsSize reports whether the limits allow a grant of at most size to every blocked ask of us that has no limit
// of its own.
func (e *Engine) allowsSize(us *userState, size messages.Resources) bool {
	// The probe has no size of its own and no reservation, so no limit makes an exception for it.
	probe := ask{appState: getFirstMember(&us.blockedAsks).appState}
	return e.isWithinLimits(&probe, size, messages.Resources{}) && us.leaf.findBlockingApp(nil) == nil &&
		us.isUnderUserLimit(messages.Resources{}) && !us.hasReservedUserQuota()
}

// scanBlockedAsks checks the limits of each blocked ask of us, and appends those to unblock to allowedAsks.
func (e *Engine) scanBlockedAsks(us *userState, allowedAsks []*ask) []*ask {
	asks := &us.blockedAsks
	asks.blockedSummary = blockedSummary{}
	asks.members.Scan(func(_ uint64, pendingAsk *ask) bool {
		if _, isAllowed := e.checkLimits(pendingAsk); !isAllowed {
			pendingAsk.searchState = askBlockedOnLimit
		} else if pendingAsk.searchState == askBlockedOnLimit || pendingAsk.hasSkippedNode {
			allowedAsks = append(allowedAsks, pendingAsk)
			return true
		}
		asks.coverAsk(pendingAsk)
		return true
	})
	return allowedAsks
}
