package policy

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// takeoverInterval is the minimum interval between two searches of one ask for a reservation to take over. A search
// visits every reservation of the partition.
const takeoverInterval = time.Minute

// takeOverReservation reserves a node for pendingAsk, in exchange for another ask's reservation under each of the
// limits that it has reached. It reports whether it succeeded. Without it, the current holders could starve all later
// asks.
func (p *allocationPass) takeOverReservation(pendingAsk *ask, limits []reservationLimit) bool {
	s := pendingAsk.appState
	if len(pendingAsk.nodeReservations) > 0 || p.monotonicNow < pendingAsk.nextTakeoverTime ||
		!s.isEntitledToReserve() {
		return false
	}
	pendingAsk.nextTakeoverTime = p.monotonicNow.Add(takeoverInterval)
	var target *node
	var replacedReservations []*reservation
	var stalledAsks []*ask
	for _, limit := range limits {
		isInScope := func(res *reservation) bool { return s.sharesScopeWith(res.ask.appState, limit.scope) }
		if slices.ContainsFunc(replacedReservations, isInScope) {
			continue
		}
		yieldingReservation, stalledReservation := p.findReplaceableReservations(pendingAsk, limit.scope)
		if target == nil && (yieldingReservation != nil || stalledReservation != nil) {
			target = p.findNodeToReserve(pendingAsk)
		}
		if target == nil || target.isReservationRedundant(pendingAsk) {
			return false
		}
		switch res := target.findNodeReservation(); {
		case res != nil && isInScope(res):
			replacedReservations = append(replacedReservations, res)
		case yieldingReservation != nil:
			replacedReservations = append(replacedReservations, yieldingReservation)
		case stalledReservation != nil && p.isMuchEarlier(pendingAsk, target, stalledReservation):
			replacedReservations = append(replacedReservations, stalledReservation)
			stalledAsks = append(stalledAsks, stalledReservation.ask)
		default:
			return false
		}
	}
	for _, res := range replacedReservations {
		p.releaseReservation(res)
	}
	for _, stalledAsk := range stalledAsks {
		stalledAsk.hasLostStalledReservation = true
	}
	p.reserveNode(pendingAsk, target, pendingAsk.getLocalityOn(target))
	pendingAsk.nextTakeoverTime = 0
	return true
}

// findReplaceableReservations returns two node reservations in the given scope of pendingAsk, each of which may be nil:
// the newest that yields to pendingAsk, and the stalled one with the longest estimated wait.
func (p *allocationPass) findReplaceableReservations(
	pendingAsk *ask, scope reservationScope,
) (yieldingReservation, stalledReservation *reservation) {
	s := pendingAsk.appState
	for res := range p.partition.reservations {
		owner := res.ask.appState
		if res.IsPartial || !s.sharesScopeWith(owner, scope) || owner.getLeaf().getReservationFraction(scope) == 0 {
			continue
		}
		if res.stalledWait > 0 && (stalledReservation == nil || res.stalledWait > stalledReservation.stalledWait ||
			res.stalledWait == stalledReservation.stalledWait && res.sequence > stalledReservation.sequence) {
			stalledReservation = res
		}
		if (yieldingReservation == nil || res.sequence > yieldingReservation.sequence) &&
			res.yieldsTo(pendingAsk, scope) {
			yieldingReservation = res
		}
	}
	return yieldingReservation, stalledReservation
}

// yieldsTo reports whether pendingAsk, whose limit in scope is reached, has a better claim than the owner of res: it
// has a higher priority, or the exchange evens out the reservations of their queues or users.
func (res *reservation) yieldsTo(pendingAsk *ask, scope reservationScope) bool {
	s, owner := pendingAsk.appState, res.ask.appState
	switch {
	case pendingAsk.hasLostStalledReservation:
		return false // It would take back the reservation that it could not use.
	case s.getLeaf() != owner.getLeaf():
		return scope != queueScope && s.countReservedNodes(queueScope)+1 < owner.countReservedNodes(queueScope)
	case pendingAsk.hasPriorityOver(res.ask):
		return true
	}
	return s.countReservedNodes(userScope)+1 < owner.countReservedNodes(userScope) &&
		!res.ask.hasPriorityOver(pendingAsk)
}

// isMuchEarlier reports whether res is still stalled, and pendingAsk is expected to fit on target in less than half of
// the wait of res.
func (e *Engine) isMuchEarlier(pendingAsk *ask, target *node, res *reservation) bool {
	readyTime, _ := e.estimateReadyTime(target, pendingAsk.getSizeOn(target))
	e.updateStalledWait(res)
	return readyTime.Sub(e.now) < res.stalledWait/2
}

// updateStalledWait sets res.stalledWait for the node reservation res.
func (e *Engine) updateStalledWait(res *reservation) {
	res.stalledWait = 0
	if e.isStalledSince(res, res.ask.getApp().pendingSince) {
		readyTime, _ := e.estimateReadyTime(res.node, res.Size)
		res.stalledWait = min(readyTime.Sub(e.now), messages.MaxDuration)
	}
}
