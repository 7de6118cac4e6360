package policy

import (
	"cmp"
	"slices"
)

// runReviewPhase serves the reservations on p's changed nodes, and then moves or releases outdated reservations.
func (e *Engine) runReviewPhase(p *partition) {
	e.applyElapsedTime(p)
	if len(p.reservations) > 0 || len(p.changedNodes) > 0 {
		for _, n := range slices.Clone(p.changedNodes) {
			for len(n.reservations) > 0 && e.serveReservations(n) {
			}
		}
		e.reviewReservations(p)
	}
	p.reofferStalledGangNodes()
	e.expireQueueReservations(p)
}

// reviewReservations moves reservations to nodes that are expected to be free earlier, so that no reservation waits
// indefinitely for a container that never ends. It runs only after a change, because nothing else can shorten a wait.
func (e *Engine) reviewReservations(p *partition) {
	if !e.isPrimary() || len(p.reservations) == 0 || e.monotonicNow < p.nextReview {
		return
	}
	p.nextReview = e.monotonicNow.Add(minReviewInterval / 2)
	if pendingAsk := p.reservingGang; pendingAsk != nil && !e.isPreemptingForGang(pendingAsk) {
		e.reviewGang(pendingAsk)
	}
	var overdueReservations []*reservation
	for res := range p.reservations {
		if !res.IsPartial && res.reviewTime <= e.monotonicNow {
			overdueReservations = append(overdueReservations, res)
		}
	}
	slices.SortFunc(overdueReservations, func(a, b *reservation) int {
		return cmp.Or(cmp.Compare(a.reviewTime, b.reviewTime), cmp.Compare(a.Node, b.Node),
			compareSeniority(a.ask.getApp(), b.ask.getApp()), cmp.Compare(a.Key, b.Key))
	})
	for _, res := range overdueReservations[:min(len(overdueReservations), maxReservationAttempts)] {
		res.reviewInterval = min(maxReviewInterval, 2*res.reviewInterval)
		res.reviewTime = e.monotonicNow.Add(res.reviewInterval)
		if !e.isReservationValid(res) {
			e.releaseReservation(res)
			continue
		}
		if target := e.findEarlierNode(res); target != nil {
			e.moveReservation(res, target)
		}
		e.updateStalledWait(res)
	}
	e.refreshIndexes()
}

func (e *Engine) findEarlierNode(res *reservation) (bestNode *node) {
	pendingAsk, p := res.ask, res.node.partition
	readyTime, _ := e.estimateReadyTime(res.node, res.Size)
	earliestTime := e.now.Add(readyTime.Sub(e.now) / 2)
	for range min(len(p.nodes), 2*reservationSampleSize) {
		p.sampleCursor = (p.sampleCursor + 1) % len(p.nodes)
		n := p.nodes[p.sampleCursor]
		isReservable := n.isOpen() && len(n.reservations) == 0 && pendingAsk.canPlaceOn(n)
		if isReservable && e.isLocalityAllowed(pendingAsk, pendingAsk.getLocalityOn(n)) &&
			e.isWithinLimitsOn(pendingAsk, n) {
			readyTime, gainTime := e.estimateGainTime(pendingAsk, n)
			if gainTime < earliestTime && pendingAsk.canStartAt(n, readyTime) {
				bestNode, earliestTime = n, gainTime
			}
		}
	}
	return bestNode
}
