package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// activeUserTotals aggregates the users of a queueState for the Capacity Scheduler's user limit.
type activeUserTotals struct {
	// activeUsed and activeWeight (in millionths) are sums over the users with pending asks.
	activeUsed   messages.Resources
	activeWeight int64
	// dominantShareSum is the sum of all users' dominant shares of the partition, in billionths.
	dominantShareSum int64
}

func (us *userState) getUserWeight() float64 {
	if limit := us.leaf.queue.UserLimit; limit != nil {
		for _, w := range limit.Weights {
			if w.User == us.user {
				return w.Weight
			}
		}
	}
	return 1
}

func (us *userState) updateActiveUserTotals() {
	var newTotals activeUserTotals
	leaf := us.leaf
	if leaf.queue.UserLimit != nil {
		usage := us.getCountedUsage(leaf.partition)
		newTotals.dominantShareSum = int64(1e9 * getDominantRatio(usage, leaf.partition.total))
		if !us.pendingResources.IsZero() {
			newTotals.activeUsed, newTotals.activeWeight = usage, int64(1e6*us.getUserWeight())
		}
	}
	if oldTotals := us.contribution; newTotals != oldTotals {
		totals := &leaf.activeUsers
		totals.activeUsed = totals.activeUsed.Add(newTotals.activeUsed).Sub(oldTotals.activeUsed)
		totals.activeWeight += newTotals.activeWeight - oldTotals.activeWeight
		totals.dominantShareSum += newTotals.dominantShareSum - oldTotals.dominantShareSum
		us.contribution = newTotals
	}
}

// getUserLimit returns the Capacity Scheduler's user limit: an equal share per active user, at least min_percent of the
// queue, and at most factor times its guarantee.
func (us *userState) getUserLimit() (limit messages.Resources, hasLimit bool) {
	if us.leaf.queue.UserLimit == nil {
		return limit, false
	}
	return us.getUserLimitAfter(messages.Resources{}), true
}

// getUserLimitAfter returns the user limit that would apply if the user's usage grew by extraResources. The queue must
// have a user limit.
func (us *userState) getUserLimitAfter(extraResources messages.Resources) messages.Resources {
	qs := us.leaf
	settings, p := qs.queue.UserLimit, qs.partition
	step := p.engine.getMinAllocation()
	guarantee := p.selectLarger(qs.bounds.Min, step)
	queueUsage := qs.getUsage().Add(extraResources)
	if p.engine.config.Calculator != messages.ByMemory {
		dominantShareSum := qs.activeUsers.dominantShareSum
		if !extraResources.IsZero() {
			dominantShare := getDominantRatio(us.getCountedUsage(p).Add(extraResources), p.total)
			dominantShareSum += int64(1e9*dominantShare) - us.contribution.dominantShareSum
		}
		queueUsage = messages.Resources.Scale(p.total, float64(dominantShareSum)/1e9)
	}
	currentCapacity := guarantee
	queueUsage = roundUp(queueUsage, step)
	if p.computeScalarShare(queueUsage) >= p.computeScalarShare(guarantee) {
		currentCapacity = queueUsage.Add(step)
	}
	activeWeight := cmp.Or(qs.activeUsers.activeWeight, 1e6)
	equalShare := scaleResourcesUp(qs.activeUsers.activeUsed.Add(extraResources).Add(step), 1e6/float64(activeWeight))
	base := p.selectLarger(equalShare, scaleResourcesUp(currentCapacity, settings.MinPercent/100))
	limit := qs.getUserLimitCap()
	if p.computeScalarShare(base) < p.computeScalarShare(limit) {
		limit = base
	}
	return us.applyUserWeight(limit)
}

// getUserLimitCap returns the part of the user limit that does not depend on usage: factor times the guarantee.
func (qs *queueState) getUserLimitCap() messages.Resources {
	factor := qs.queue.UserLimit.Factor
	if factor < 0 || qs.bounds.Min.IsZero() {
		return qs.bounds.Max
	}
	return qs.partition.selectLarger(qs.bounds.Min, qs.partition.engine.getMinAllocation()).Scale(factor)
}

func (us *userState) applyUserWeight(limit messages.Resources) messages.Resources {
	step := us.leaf.partition.engine.getMinAllocation()
	return roundDown(messages.Resources.Scale(roundUp(limit, step), us.getUserWeight()), step)
}

// isUnderUserLimit reports whether the user's usage, less creditedResources, is within the user limit. One container
// may then exceed the limit.
func (us *userState) isUnderUserLimit(creditedResources messages.Resources) bool {
	limit, hasLimit := us.getUserLimit()
	p := us.leaf.partition
	return !hasLimit || p.computeScalarShare(us.getCountedUsage(p).Sub(creditedResources)) <= p.computeScalarShare(limit)
}

// isUnderMinUserLimit reports whether the user is within the user limit for any usage and demand of the other users.
func (us *userState) isUnderMinUserLimit() bool {
	qs := us.leaf
	settings := qs.queue.UserLimit
	if settings == nil {
		return true
	}
	p := qs.partition
	return p.computeScalarShare(us.getCountedUsage(p)) <= p.computeScalarShare(qs.bounds.Min)*settings.MinPercent/100*us.getUserWeight()
}

// getUserLimitPerResource expresses the user limit in every resource, the form in which the queue actor checks it.
func (us *userState) getUserLimitPerResource() (messages.Resources, bool) {
	limit, hasLimit := us.getUserLimit()
	p := us.leaf.partition
	if !hasLimit {
		return limit, false
	}
	if p.engine.config.Calculator == messages.ByMemory {
		return p.total.With(messages.Mem, int64(limit.Mem)), true
	}
	return scaleResourcesUp(p.total, p.computeScalarShare(limit)), true
}

// fitsUserLimit reports whether the user limit allows a to allocate amount, with creditedResources subtracted from the
// user's usage. Like an array job, a gang may exceed the limit only by its last task.
func (a *ask) fitsUserLimit(amount, creditedResources messages.Resources) bool {
	us := a.appState.userState
	if us.leaf.queue.UserLimit == nil {
		return true
	}
	p, allButLast := us.leaf.partition, amount.ExcessOver(a.Size)
	usage := p.computeScalarShare(us.getCountedUsage(p).Sub(creditedResources).Add(allButLast))
	if usage <= p.computeScalarShare(us.getUserLimitAfter(allButLast)) {
		return true
	}
	// Gangs that each exceed an equal share would otherwise block one another in an idle queue.
	return a.IsGang && us.isUnderUserLimit(creditedResources) &&
		usage <= p.computeScalarShare(us.applyUserWeight(us.leaf.getUserLimitCap())) &&
		!us.hasCompetitor()
}

// hasCompetitor reports whether another user's first application could use that user's equal share of the queue.
func (us *userState) hasCompetitor() bool {
	return !us.leaf.pendingUsers.Scan(nil, func(otherUser *userState) bool {
		return otherUser == us || !slices.ContainsFunc(otherUser.pendingApps.First().Item.asks, (*ask).competesForUserLimit)
	})
}

func (a *ask) competesForUserLimit() bool {
	us, p := a.appState.userState, a.appState.getPartition()
	if !a.isPending() || !a.getGrantSize().Fits(us.leaf.bounds.Max) || us.findQueueOverUserMax(a.getGrantSize()) != nil {
		return false
	}
	allButLast := a.getGrantSize().ExcessOver(a.Size)
	if a.IsGang && p.computeScalarShare(allButLast) > p.computeScalarShare(us.getUserLimitAfter(allButLast)) {
		return false
	}
	return p.engine.isFeasible(a, p)
}

// exceedsUserLimitCap reports whether the ask is a gang that the user limit rejects even in an idle queue.
func (a *ask) exceedsUserLimitCap() bool {
	us := a.appState.userState
	if !a.IsGang || us.leaf.queue.UserLimit == nil {
		return false
	}
	p := us.leaf.partition
	return p.computeScalarShare(a.getGrantSize().ExcessOver(a.Size)) > p.computeScalarShare(us.applyUserWeight(us.leaf.getUserLimitCap()))
}
