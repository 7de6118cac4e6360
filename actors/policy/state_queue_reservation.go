package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// quota is the max of a queue or, if user is set, its user_max for that user.
type quota struct {
	*queueState
	user messages.UserName
}

func (q quota) getMax() messages.Resources {
	if q.user != "" {
		return q.effectiveUserMax
	}
	return q.effectiveMax
}

// getUnusedAmount returns the part of q that is not in use.
func (q quota) getUnusedAmount() messages.Resources {
	if q.user != "" {
		return q.effectiveUserMax.Sub(q.getUserUsage(q.user))
	}
	return q.effectiveMax.Sub(q.getUsage())
}

// getUnreservedHeadroom returns the headroom under q that remains for asks other than pendingAsk.
func (q quota) getUnreservedHeadroom(pendingAsk *ask) messages.Resources {
	return q.getUnusedAmount().Sub(pendingAsk.getGrantSize())
}

// getOwner returns the ask for which a reservation under q was made, or nil. The reservation may no longer be valid.
func (q quota) getOwner() *ask { return q.reservingAsks[q.user] }

// findValidOwner returns the ask for which q reserves headroom, or nil.
func (q quota) findValidOwner() *ask {
	owner := q.getOwner()
	if owner == nil || owner.getReservationUnder(q).queueState != q.queueState || !owner.isPending() ||
		!owner.appState.getLeaf().isWithin(q.queueState) {
		return nil
	}
	return owner
}

// getReservationUnder returns the state of a's reservation under a quota of the same kind as q.
func (a *ask) getReservationUnder(q quota) *queueReservation {
	if q.user != "" {
		return &a.userReservation
	}
	return &a.queueReservation
}

// queueReservation reserves headroom under a quota for the first pending ask, as a node reservation does on a
// node. It is created only if the ask is blocked solely by containers that overtook it. It expires, because an
// overtaking container may never end.
type queueReservation struct {
	// blockStartTime is the monotonic time at which a maximum was first found to block the ask.
	blockStartTime messages.Time
	// overtakeStartTime is the wall time from which a grant counts as overtaking the ask.
	overtakeStartTime messages.Time
	// queueState is the queue that reserves headroom for the ask, until the monotonic time deadline.
	queueState *queueState
	deadline   messages.Time
}

// findFirstPendingAsk returns the first pending ask below qs in scheduling order, whichever planner may serve it.
func (qs *queueState) findFirstPendingAsk() (firstAsk *ask) {
	qs.pendingChildren.Scan(nil, func(child *queueState) bool {
		firstAsk = child.findFirstPendingAsk()
		return firstAsk == nil
	})
	if firstAsk != nil {
		return firstAsk
	}
	qs.pendingUsers.Scan(nil, func(us *userState) bool {
		us.pendingApps.Scan(nil, func(s *appState) bool {
			index := slices.IndexFunc(s.asks, (*ask).isPending)
			if index >= 0 && s.asks[index].isWithinAppLimits(s.asks[index].getGrantSize(), messages.Resources{}) {
				firstAsk = s.asks[index]
			}
			return index < 0
		})
		return firstAsk == nil
	})
	return firstAsk
}

// getReservingAsk returns the ask for which qs reserves headroom. It returns nil while an ask with a higher priority,
// or in a queue below its guarantee, is first.
func (qs *queueState) getReservingAsk() *ask {
	pendingAsk := quota{queueState: qs}.findValidOwner()
	if pendingAsk == nil {
		return nil
	}
	if firstAsk := qs.findFirstPendingAsk(); firstAsk != nil && firstAsk != pendingAsk {
		if firstAsk.hasPriorityOver(pendingAsk) {
			return nil
		}
		for ancestor := firstAsk.appState.getLeaf(); !pendingAsk.appState.getLeaf().isWithin(ancestor); ancestor = ancestor.parent {
			if isBelowTarget(ancestor.usedResources, ancestor.bounds.Min) {
				return nil
			}
		}
	}
	return pendingAsk
}

// findReservedQueue returns the lowest queue in which granting amount to a would use headroom reserved for another ask.
func (a *ask) findReservedQueue(amount messages.Resources) *queueState {
	if len(a.appState.getPartition().reservedQuotas) == 0 {
		return nil
	}
	for qs := a.appState.getLeaf(); qs != nil; qs = qs.parent {
		owner := qs.getReservingAsk()
		if owner != nil && owner != a && !amount.Fits(quota{queueState: qs}.getUnreservedHeadroom(owner)) {
			return qs
		}
	}
	return nil
}

// findReservedUserQuota is findReservedQueue for the user_max of a's user. An ask for which a queue reserves headroom
// is exempt, so that two reservations cannot block each other.
func (a *ask) findReservedUserQuota(amount messages.Resources) *queueState {
	if len(a.appState.getPartition().reservedQuotas) == 0 || a.queueReservation.queueState != nil {
		return nil
	}
	for qs := a.appState.getLeaf(); qs != nil; qs = qs.parent {
		q := quota{qs, a.appState.userState.user}
		owner := q.findValidOwner()
		if owner == nil || owner == a || amount.Fits(q.getUnreservedHeadroom(owner)) {
			continue
		}
		if a.getApp().queue != owner.getApp().queue || !a.getApp().hasPriorityOver(owner.getApp()) {
			return qs
		}
	}
	return nil
}

// hasReservedUserQuota reports whether headroom is reserved under a user_max of us.
func (us *userState) hasReservedUserQuota() bool {
	qs := us.leaf
	for qs != nil && (quota{qs, us.user}).getOwner() == nil {
		qs = qs.parent
	}
	return qs != nil
}

// recordGrant resets each queue reservation of a whose wait did not start after grantTime.
func (a *ask) recordGrant(grantTime messages.Time) {
	for _, r := range [...]*queueReservation{&a.queueReservation, &a.userReservation} {
		if r.blockStartTime != 0 && grantTime >= r.overtakeStartTime {
			*r = queueReservation{}
		}
	}
	a.hasLostStalledReservation = false
}

func (e *Engine) expireQueueReservations(p *partition) {
	p.reservedQuotas = slices.DeleteFunc(p.reservedQuotas, func(q quota) bool {
		owner := q.getOwner()
		if r := owner.getReservationUnder(q); r.queueState == q.queueState {
			if q.findValidOwner() != nil && owner.getGrantSize().Fits(q.getMax()) && r.deadline > e.monotonicNow {
				return false
			}
			*r = queueReservation{blockStartTime: r.blockStartTime, overtakeStartTime: e.now}
		}
		delete(q.reservingAsks, q.user)
		p.limitsChanged = true
		return true
	})
}

func (q quota) addReservation(pendingAsk *ask, deadline messages.Time) {
	p, r := q.partition, pendingAsk.getReservationUnder(q)
	r.queueState, r.deadline = q.queueState, deadline
	if q.reservingAsks == nil {
		q.reservingAsks = map[messages.UserName]*ask{}
	}
	q.reservingAsks[q.user], p.reservedQuotas, p.limitsChanged = pendingAsk, append(p.reservedQuotas, q), true
}
