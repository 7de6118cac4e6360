package policy

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// queueReservationDelay is the period in which smaller asks may overtake an ask that a queue's maximum blocks.
	queueReservationDelay = 30 * time.Second
	// queueReservationInterval is the minimum interval between searches for overtaking containers, which scan every
	// container.
	queueReservationInterval = 10 * time.Second
)

// runQueueReservationPhase reserves headroom for the asks that the allocate phase left first under a full quota.
func (e *Engine) runQueueReservationPhase(p *partition) {
	if e.monotonicNow < p.nextQueueReservationCheck || e.config.Reservations.Mode == messages.ReserveOff {
		return
	}
	overdueAsks := e.collectOverdueAsks(p.root, nil)
	if len(overdueAsks) > 0 {
		p.nextQueueReservationCheck = e.monotonicNow.Add(queueReservationInterval)
		e.reserveForOvertakenAsks(p, overdueAsks)
	} else {
		p.nextQueueReservationCheck = e.monotonicNow.Add(queueReservationInterval / 10)
	}
}

// overdueAsk is an ask that a quota has blocked for queueReservationDelay.
type overdueAsk struct {
	ask   *ask
	quota quota
	// overtakers is the size of the containers that were granted under the quota during the wait.
	overtakers messages.Resources
}

// collectOverdueAsks appends to overdueAsks the first ask under each quota of qs and its descendants, if it is overdue.
func (e *Engine) collectOverdueAsks(qs *queueState, overdueAsks []*overdueAsk) []*overdueAsk {
	qs.pendingChildren.Scan(nil, func(child *queueState) bool {
		overdueAsks = e.collectOverdueAsks(child, overdueAsks)
		return true
	})
	recordBlockedAsk := func(pendingAsk *ask, q quota) {
		switch r := pendingAsk.getReservationUnder(q); {
		case r.queueState != nil || q.getOwner() != nil:
		case r.blockStartTime == 0:
			*r = queueReservation{blockStartTime: e.monotonicNow, overtakeStartTime: e.now}
		case e.monotonicNow.Sub(r.blockStartTime) >= queueReservationDelay:
			overdueAsks = append(overdueAsks, &overdueAsk{ask: pendingAsk, quota: q})
		}
	}
	if qs.hasUserMaxOnPath() {
		qs.pendingUsers.Scan(nil, func(us *userState) bool {
			if pendingAsk, fullQueue := us.findFirstAskOverUserMax(); pendingAsk != nil {
				recordBlockedAsk(pendingAsk, quota{fullQueue, us.user})
			}
			return true
		})
	}
	if qs.hasMax {
		pendingAsk := qs.findFirstPendingAsk()
		if pendingAsk != nil && pendingAsk.appState.getLeaf().findQueueOverMax(pendingAsk.getGrantSize()) == qs {
			recordBlockedAsk(pendingAsk, quota{queueState: qs})
		}
	}
	return overdueAsks
}

// findFirstAskOverUserMax returns the first ask of us that only current usage keeps above a user_max, and the queue of
// that user_max. It examines at most maxReservationAttempts applications.
func (us *userState) findFirstAskOverUserMax() (firstAsk *ask, fullQueue *queueState) {
	remainingCount := maxReservationAttempts
	us.pendingApps.Scan(nil, func(s *appState) bool {
		for _, pendingAsk := range s.asks {
			size := pendingAsk.getGrantSize()
			if qs := us.findQueueOverUserMax(size); qs != nil && pendingAsk.isPending() &&
				size.Fits(qs.effectiveUserMax) {
				firstAsk, fullQueue = pendingAsk, qs
				return false
			}
		}
		remainingCount--
		return remainingCount > 0
	})
	return firstAsk, fullQueue
}

func (e *Engine) reserveForOvertakenAsks(p *partition, overdueAsks []*overdueAsk) {
	askByQuota := make(map[quota]*overdueAsk, len(overdueAsks))
	for _, overdue := range slices.Backward(overdueAsks) {
		askByQuota[overdue.quota] = overdue
	}
	addOvertaker := func(c *container, q quota) {
		if overdue := askByQuota[q]; overdue != nil &&
			c.GrantTime >= overdue.ask.getReservationUnder(q).overtakeStartTime {
			overdue.overtakers = overdue.overtakers.Add(c.Size)
		}
	}
	for _, n := range p.nodes {
		for _, c := range n.containers {
			for qs := c.appState.getLeaf(); qs != nil; qs = qs.parent {
				if qs.hasMax {
					addOvertaker(c, quota{queueState: qs})
				}
				if qs.hasUserMax {
					addOvertaker(c, quota{qs, c.appState.userState.user})
				}
			}
		}
	}
	for _, overdue := range overdueAsks {
		pendingAsk, q := overdue.ask, overdue.quota
		if askByQuota[q] == overdue && pendingAsk.getGrantSize().Fits(q.getUnusedAmount().Add(overdue.overtakers)) {
			// Each attempt lasts longer than all earlier attempts combined, so some attempt outlasts any finite task.
			waitTime := e.monotonicNow.Sub(pendingAsk.getReservationUnder(q).blockStartTime)
			q.addReservation(pendingAsk, e.monotonicNow.Add(2*waitTime))
		}
	}
}
