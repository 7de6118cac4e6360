package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// reservationSampleSize is the number of nodes that are compared for one reservation.
const reservationSampleSize = 32

// One pass makes at most maxReservationAttempts failed attempts to reserve for the first asks in scheduling order, and
// then deferringAttempts more. An ask that fails one of those is deferred, so that successive passes reach every ask,
// however many before it cannot reserve.
const (
	maxReservationAttempts = 32
	deferringAttempts      = 8
)

// getAttemptLimit returns the number of failed attempts to reserve that one pass may make. Attempts are deferred only
// where a limit on reservations can make them fail, so YARN's policies alone try just the first asks.
func (e *Engine) getAttemptLimit() int {
	if e.limitsReservations {
		return maxReservationAttempts + deferringAttempts
	}
	return maxReservationAttempts
}

// recordFailedAttempt counts a failed attempt to reserve for pendingAsk.
func (p *allocationPass) recordFailedAttempt(pendingAsk *ask) {
	pendingAsk.lastReservePass = p.number
	p.attemptsLeft--
	if p.limitsReservations && p.attemptsLeft < deferringAttempts {
		p.deferReservation(pendingAsk)
	}
}

// reserveForAsk reserves resources for pendingAsk, which fits on no node, and reports whether it succeeded.
func (p *allocationPass) reserveForAsk(pendingAsk *ask) bool {
	if pendingAsk.IsGang {
		if p.reserveForGang(pendingAsk) {
			return true
		}
	} else if limits := pendingAsk.appState.listReservationLimits(); len(limits) > 0 {
		if p.takeOverReservation(pendingAsk, limits) {
			return true
		}
	} else if bestNode := p.findNodeToReserve(pendingAsk); bestNode != nil {
		if bestNode.isReservationRedundant(pendingAsk) {
			pendingAsk.appState.getLeaf().skipReservePass = p.number
			return false
		}
		p.reserveNode(pendingAsk, bestNode, pendingAsk.getLocalityOn(bestNode))
		return true
	}
	if !p.checkFeasibility(pendingAsk) && !p.hasLender(pendingAsk) {
		p.markInfeasible(pendingAsk)
		p.attemptsLeft++ // pendingAsk is no longer pending, so its attempt does not count.
	}
	return false
}

// checkFeasibility is isFeasible with a cache for gangs, which would otherwise visit a node for each member in every
// pass while another gang holds the reservations.
func (p *allocationPass) checkFeasibility(pendingAsk *ask) bool {
	if !pendingAsk.IsGang || pendingAsk.hosts != nil || p.advance.unexpired != nil {
		return p.isFeasible(pendingAsk, p.partition)
	}
	if pendingAsk.feasibleMemberCount < pendingAsk.ContainerCount && p.isFeasible(pendingAsk, p.partition) {
		pendingAsk.feasibleMemberCount = pendingAsk.ContainerCount
	}
	return pendingAsk.feasibleMemberCount >= pendingAsk.ContainerCount
}

func (p *allocationPass) findNodeToReserve(pendingAsk *ask) (bestNode *node) {
	var earliestTime messages.Time
	sampleCount := 0
	s := nodeSearch{
		ask: pendingAsk, partition: p.partition, maxLocality: p.getAllowedLocality(pendingAsk), boundKind: boundReservable,
		prefersLeastLoaded: true,
	}
	s.acceptsNode = func(n *node) bool {
		return n.isOpen() && pendingAsk.canPlaceOn(n) && p.isReservable(pendingAsk, n) &&
			p.isWithinLimitsOn(pendingAsk, n)
	}
	visitNode := func(n *node) bool {
		sampleCount++
		if !p.canReserve(pendingAsk, n, pendingAsk.getLocalityOn(n)) {
			return pendingAsk.getLocalityOn(n) != messages.Anywhere && sampleCount < reservationSampleSize
		}
		if bestNode == nil && n.isReservationRedundant(pendingAsk) {
			bestNode = n
			return false
		}
		if bestNode != nil && pendingAsk.getLocalityOn(n) != pendingAsk.getLocalityOn(bestNode) {
			return false
		}
		readyTime, gainTime := p.estimateGainTime(pendingAsk, n)
		if (bestNode == nil || gainTime < earliestTime) && pendingAsk.canStartAt(n, readyTime) {
			bestNode, earliestTime = n, gainTime
		}
		return sampleCount < reservationSampleSize
	}
	s.forEach(visitNode)
	if sampleCount == 0 && p.canDisplaceAnyReservation(pendingAsk) {
		s.boundKind = boundCapacity
		s.forEach(visitNode)
	}
	return bestNode
}

func (p *allocationPass) canDisplaceAnyReservation(pendingAsk *ask) bool {
	for res := range p.partition.reservations {
		if pendingAsk.hasPriorityOver(res.ask) {
			return true
		}
	}
	return false
}

// isReservationRedundant reports whether n is full and the exit of any one container frees enough resources for
// pendingAsk.
func (n *node) isReservationRedundant(pendingAsk *ask) bool {
	freeResources, isFull := n.getFreeResources(), false
	for name := range pendingAsk.Size.All() {
		isFull = isFull || freeResources.Get(name) <= 0
	}
	return isFull && !slices.ContainsFunc(n.containers, func(c *container) bool {
		return !pendingAsk.getSizeOn(n).Fits(freeResources.Add(c.Size))
	})
}

// canReserve reports whether pendingAsk, which does not fit on n, may reserve it.
func (e *Engine) canReserve(pendingAsk *ask, n *node, level messages.Locality) bool {
	settings := &e.config.Reservations
	if settings.Mode == messages.ReserveOff || !pendingAsk.reachesReservationSize() || !e.isReservable(pendingAsk, n) {
		return false
	}
	if e.countsReservationsAsUsage() {
		return e.isBelowReservationLimit(pendingAsk)
	}
	reservedCount, nodes := 0, e.presentNodeCount
	if level == messages.OnRack {
		nodes = len(e.racks[n.view.Info.Rack])
	}
	for _, res := range pendingAsk.getApp().reservations {
		if !res.IsPartial && (level == messages.Anywhere || res.node.view.Info.Rack == n.view.Info.Rack) {
			reservedCount++
		}
	}
	return (level == messages.OnHost || reservedCount < e.getMaxReservedNodes(nodes)) && pendingAsk.appState.isEntitledToReserve()
}

// isReservable reports whether n has no reservation, or only a node reservation with a lower priority than pendingAsk.
func (e *Engine) isReservable(pendingAsk *ask, n *node) bool {
	return len(n.reservations) == 0 ||
		len(n.reservations) == 1 && !n.reservations[0].IsPartial && pendingAsk.hasPriorityOver(n.reservations[0].ask)
}

// isEntitledToReserve prevents applications that have their fair share from idling nodes. An application without
// workers may always reserve, or it could starve, but only while its queues' usage and reservations are below their
// fair shares.
func (s *appState) isEntitledToReserve() bool {
	leaf := s.getLeaf()
	for qs := leaf; qs.parent != nil; qs = qs.parent {
		if !qs.reservedResources.IsZero() && qs.parent.activeAppCount > qs.activeAppCount &&
			!isBelowTarget(qs.usedResources.Add(qs.reservedResources), qs.getFairShare()) {
			return false
		}
	}
	isSequential := leaf.queue.traits.appSharing == sequentialSharing
	return s.usedResources == s.masters || isSequential || isBelowTarget(s.usedResources, s.getFairShare()) ||
		isBelowTarget(leaf.usedResources, leaf.bounds.Min)
}

// isBelowReservationLimit applies the Capacity Scheduler's bound: pendingAsk may have Count node reservations, plus an
// allowance that grows with renewalCount, faster for large asks.
func (e *Engine) isBelowReservationLimit(pendingAsk *ask) bool {
	reservedCount := len(pendingAsk.nodeReservations)
	if reservedCount == 0 {
		return true
	}
	maximum := int64(cmp.Or(e.config.Allocation.Max.Mem, pendingAsk.nodeReservations[0].node.getCapacity().Mem))
	fraction := min(computeRatio(int64(pendingAsk.Size.Mem), maximum), 1-computeRatio(int64(e.getMinAllocation().Mem), maximum))
	return int(pendingAsk.ContainerCount)+
		int(float64(pendingAsk.renewalCount)/float64(reservedCount)*(1-fraction)) > reservedCount
}
