package policy

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// queue holds one queue's settings and application counts. Its usage in each partition is in a queueState.
type queue struct {
	messages.Queue
	// ordering and traits are resolved from Order by setQueueSettings.
	ordering ordering
	traits   orderingTraits
	parent   *queue
	children []*queue
	// ordinal is the queue's index among its siblings in name order. It breaks ties between ranks.
	ordinal uint64
	// isUndeclared is set if the queue is not in the configuration, and exists only because an application is in it.
	isUndeclared bool
	states       map[*partition]*queueState
	// appCount counts all applications in the queue and its descendants. runningCount counts only the admitted
	// applications.
	appCount, runningCount int32
	runningByUser          map[messages.UserName]int32
}

// usesCapacityRules reports whether the queue follows the Capacity Scheduler's rules, by its own order or its parent's.
func (q *queue) usesCapacityRules() bool {
	return q.traits.rules == capacitySchedulerRules || q.parent != nil && q.parent.traits.rules == capacitySchedulerRules
}

// ensureQueue returns the queue at path, creating it and its ancestors as undeclared queues if needed.
func (e *Engine) ensureQueue(path messages.QueuePath) *queue {
	q := e.queues[path]
	if q != nil {
		return q
	}
	q = &queue{
		isUndeclared: true, ordinal: e.nextSequence(),
		states: map[*partition]*queueState{}, runningByUser: map[messages.UserName]int32{},
	}
	e.setQueueSettings(q, messages.NewQueue(path))
	e.queues[path] = q
	if path == messages.RootQueue {
		e.root = q
	} else {
		q.parent = e.ensureQueue(cmp.Or(path.Parent(), messages.RootQueue))
		q.parent.children = append(q.parent.children, q)
	}
	return q
}

// pruneQueues removes the empty undeclared queues below q, and assigns ordinals in name order.
func (e *Engine) pruneQueues(q *queue) {
	slices.SortFunc(q.children, func(a, b *queue) int { return cmp.Compare(a.Path, b.Path) })
	for i, child := range q.children {
		child.ordinal = uint64(i)
		e.pruneQueues(child)
	}
	q.children = slices.DeleteFunc(q.children, func(child *queue) bool {
		isUnused := child.isUndeclared && child.appCount == 0
		if isUnused {
			delete(e.queues, child.Path)
		}
		return isUnused
	})
}

// usageTotals is the aggregate usage and demand of an application, a user or a queue in one partition.
type usageTotals struct {
	usedResources, pendingResources messages.Resources
	// reservedResources is the size of the node reservations. Partial reservations never count as usage.
	reservedResources messages.Resources
	reservedNodeCount int
	// masters is the usage of application masters. admittedMasters is the demand of the masters that are admitted but
	// not granted.
	masters, admittedMasters messages.Resources
	// activeAppCount counts the applications with usage or demand, and weight sums their weights in thousandths.
	activeAppCount, weight int64
}

func (t *usageTotals) replaceContribution(oldTotals, newTotals *usageTotals) {
	for _, r := range [...][3]*messages.Resources{
		{&t.usedResources, &oldTotals.usedResources, &newTotals.usedResources},
		{&t.pendingResources, &oldTotals.pendingResources, &newTotals.pendingResources},
		{&t.reservedResources, &oldTotals.reservedResources, &newTotals.reservedResources},
		{&t.masters, &oldTotals.masters, &newTotals.masters},
		{&t.admittedMasters, &oldTotals.admittedMasters, &newTotals.admittedMasters},
	} {
		if *r[1] != *r[2] {
			*r[0] = r[0].Add(*r[2]).Sub(*r[1])
		}
	}
	t.activeAppCount += newTotals.activeAppCount - oldTotals.activeAppCount
	t.reservedNodeCount += newTotals.reservedNodeCount - oldTotals.reservedNodeCount
	t.weight += newTotals.weight - oldTotals.weight
}

// getCountedUsage returns the usage that counts against limits: with reservations.mode capacity it includes node
// reservations.
func (t *usageTotals) getCountedUsage(p *partition) messages.Resources {
	if p.engine.config.Reservations.Mode == messages.ReserveCapacity {
		return t.usedResources.Add(t.reservedResources)
	}
	return t.usedResources
}

// queueState is the state of one queue in one partition.
type queueState struct {
	treap.Entry[*queueState]
	usageTotals
	queue     *queue
	partition *partition
	parent    *queueState
	meter     *usageMeter
	bounds    messages.Bounds
	// effectiveMax and effectiveUserMax are the maximums, unbounded in each resource where they reach the partition's
	// total.
	effectiveMax, effectiveUserMax messages.Resources
	hasMax, hasUserMax             bool
	share, steadyShare             messages.Resources

	pendingChildren treap.Tree[*queueState]
	pendingUsers    treap.Tree[*userState]
	users           map[messages.UserName]*userState
	activeUsers     activeUserTotals
	blockedUsers    blockedSet[messages.UserName, *userState]
	// appIndex is nil until a search visits many users.
	appIndex *leafIndex
	queueStanding
	levels queueLevels

	// reservingAsks contains the owners of the queue reservations, by the user of their quota.
	reservingAsks map[messages.UserName]*ask
	// skipReservePass is the number of the last pass in which a reservation for the leaf's first ask was redundant.
	skipReservePass                        uint64
	belowMinStartTime, belowShareStartTime messages.Time
	// terminatingResources is the size of the queue's terminating containers. reclaimedResources is the amount reserved
	// for its preemptors. Both are valid only during a preemptionRound.
	terminatingResources, reclaimedResources messages.Resources
	idealShare                               idealAssignment
}

func (p *partition) ensureQueueState(q *queue) *queueState {
	qs := q.states[p]
	if qs == nil {
		qs = &queueState{queue: q, partition: p}
		qs.Item, q.states[p] = qs, qs
		if q.parent != nil {
			qs.parent = p.ensureQueueState(q.parent)
		}
		qs.meter = p.engine.ensureMeter(meterKey{partition: p.name, queue: q.Path})
		qs.resolveBounds()
	}
	return qs
}

// walkSubtree calls visitQueue on qs and its existing descendants, in preorder.
func (qs *queueState) walkSubtree(visitQueue func(*queueState)) {
	visitQueue(qs)
	for _, child := range qs.queue.children {
		if descendant := child.states[qs.partition]; descendant != nil {
			descendant.walkSubtree(visitQueue)
		}
	}
}

func (qs *queueState) isWithin(ancestor *queueState) bool {
	for qs != nil && qs != ancestor {
		qs = qs.parent
	}
	return qs != nil
}

func (qs *queueState) resolveBounds() {
	total := qs.partition.total
	if qs.parent == nil {
		qs.bounds = messages.ResolveRootBounds(&qs.queue.Queue, total)
	} else {
		qs.bounds = qs.parent.bounds.ResolveChild(&qs.queue.Queue, qs.partition.name, total)
	}
	removeNonBinding := func(maximum, capacity int64) int64 {
		if maximum >= capacity {
			return math.MaxInt64 / 4
		}
		return maximum
	}
	qs.effectiveMax = qs.bounds.Max.Combine(total, removeNonBinding)
	qs.effectiveUserMax = qs.bounds.UserMax.Combine(total, removeNonBinding)
	qs.hasMax = qs.parent != nil && qs.bounds.Max != qs.parent.bounds.Max
	qs.hasUserMax = !total.Fits(qs.bounds.UserMax)
}

func (qs *queueState) getUsage() messages.Resources { return qs.getCountedUsage(qs.partition) }

func (qs *queueState) getDemand() messages.Resources {
	return qs.usedResources.Add(qs.pendingResources).Min(qs.bounds.Max)
}

func (qs *queueState) computeRank() treap.Rank {
	rank := qs.parent.queue.ordering.rankQueue(qs)
	rank.Ordinal = qs.queue.ordinal
	return rank
}

// updateRank updates the entry of qs in its parent's index. A queue without pending asks is not indexed.
func (qs *queueState) updateRank() {
	if qs.parent == nil {
		return
	}
	if qs.pendingChildren.IsEmpty() && qs.pendingUsers.IsEmpty() {
		qs.parent.pendingChildren.Remove(&qs.Entry)
		qs.belowMinStartTime, qs.belowShareStartTime = 0, 0
		return
	}
	qs.updateLevels()
	bounds := *qs.pendingChildren.GetMinBounds()
	bounds.LowerTo(qs.pendingUsers.GetMinBounds())
	if qs.hasMax {
		headroom := treap.NewBound(qs.effectiveMax.Sub(qs.usedResources))
		for i := range bounds {
			if !bounds[i].IsWithin(&headroom) {
				bounds[i] = treap.EmptyBound
			}
		}
	}
	qs.parent.pendingChildren.Upsert(&qs.Entry, qs.computeRank(), &bounds)
}

// userState is the state of one user in one queueState. Applications are indexed per user, so that a scan skips all
// applications of a user who is at a limit in one step.
type userState struct {
	treap.Entry[*userState]
	usageTotals
	user        messages.UserName
	leaf        *queueState
	meter       *usageMeter
	pendingApps treap.Tree[*appState]
	blockedAsks blockedSet[uint64, *ask]
	appCount    int
	// leafEntries are the entries of the pending applications in leaf.appIndex.
	leafEntries []treap.Entry[*userState]
	// contribution is the user's part of leaf.activeUsers.
	contribution activeUserTotals
	userStanding
}

func (qs *queueState) ensureUserState(user messages.UserName) *userState {
	us := qs.users[user]
	if us == nil {
		us = &userState{user: user, leaf: qs}
		us.Item = us
		us.meter = qs.partition.engine.ensureMeter(meterKey{qs.partition.name, qs.queue.Path, user})
		if qs.users == nil {
			qs.users = map[messages.UserName]*userState{}
		}
		qs.users[user] = us
	}
	return us
}
