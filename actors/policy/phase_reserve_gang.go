package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// reviewDelayPerOperation is the time that each operation of a search for a gang's placements adds to the interval until
// the next one. An operation takes about 100 ns, so these searches use about 0.2% of the planner's time.
const reviewDelayPerOperation = 50 * time.Microsecond

// maxRetainedPlacementCount bounds the memory of Engine.gangSearch between searches.
const maxRetainedPlacementCount = 1 << 14

// planGangPlacements returns the placements at which the gang pendingAsk can start earliest, or nil if the open nodes
// cannot fit it. The result is valid until the next call.
func (e *Engine) planGangPlacements(pendingAsk *ask) []gangPlacement {
	gang, firstOperation := &pendingAsk.gangReservation, e.operationCount
	defer func() {
		gang.reviewedVersion = pendingAsk.appState.getPartition().version
		gang.reviewTime = e.monotonicNow.Add(min(maxReviewInterval,
			messages.Duration(e.operationCount-firstOperation)*reviewDelayPerOperation))
		if cap(e.gangSearch.placements) > maxRetainedPlacementCount {
			e.gangSearch = gangSearchBuffers{}
		}
	}()
	placements := slices.Grow(e.gangSearch.placements[:0], len(pendingAsk.appState.getPartition().nodes))
	timeline := e.gangSearch.timeline
	s := nodeSearch{
		ask: pendingAsk, partition: pendingAsk.appState.getPartition(), maxLocality: e.getAllowedLocality(pendingAsk), boundKind: boundCapacity,
		acceptsNode: func(n *node) bool { return n.isOpen() && pendingAsk.matchesNode(n) },
	}
	// maxCount is the number of members that fit in lastCapacity, which most nodes share.
	maxCount, lastCapacity := int64(-1), messages.Resources{}
	s.forEach(func(n *node) bool {
		size, reservedSize := pendingAsk.getSizeOn(n), pendingAsk.getPartialSizeOn(n)
		if capacity := n.getCapacity().Sub(n.view.OrphanedResources); maxCount < 0 || capacity != lastCapacity ||
			pendingAsk.IsExclusive {
			lastCapacity = capacity
			maxCount = min(pendingAsk.countFittingPerNode(n, capacity), int64(pendingAsk.ContainerCount))
		}
		timeline = e.buildTimeline(n, timeline)
		for ordinal := int64(1); ordinal <= maxCount; ordinal++ {
			amount := size.Times(ordinal)
			isReserved := amount.Fits(reservedSize)
			readyTime, isGuaranteed := e.findPartialReadyTime(n, timeline, amount)
			if isReserved && !isGuaranteed {
				// For hysteresis, halve the estimated wait: the reservation moves only to a node with less than half
				// the wait.
				readyTime = e.now.Add(readyTime.Sub(e.now) / 2)
			}
			placements = append(placements, gangPlacement{n, int32(len(placements)), isReserved, readyTime})
		}
		return true
	})
	e.gangSearch.placements, e.gangSearch.timeline = placements, timeline
	placements, startTime := e.dropExcludedPlacements(pendingAsk, placements)
	if placements == nil {
		return nil
	}
	// Any placement that is free by startTime is acceptable. Selecting the latest placements leaves the other nodes
	// available until that time.
	memberCount, readyCount := int(pendingAsk.ContainerCount), 0
	if startTime == infiniteTime {
		readyCount = memberCount
		sortByReadyTime(placements)
	} else {
		for i, s := range placements {
			if s.readyTime <= startTime {
				placements[i], placements[readyCount] = placements[readyCount], s
				readyCount++
			}
		}
	}
	listCandidates := func() []gangPlacement {
		sortByReadyTime(placements[readyCount:])
		return placements
	}
	return fitGangToLimits(pendingAsk, trimPlacements(placements[:readyCount], memberCount), listCandidates,
		func(s gangPlacement) *node { return s.node })
}

func sortByReadyTime(placements []gangPlacement) {
	slices.SortFunc(placements, func(a, b gangPlacement) int {
		return cmp.Or(cmp.Compare(a.readyTime, b.readyTime), compareBools(b.isReserved, a.isReserved),
			cmp.Compare(a.visitIndex, b.visitIndex))
	})
}

// dropExcludedPlacements removes the placements that an advance reservation excludes at the time at which the gang
// pendingAsk would start, and also returns that time. It returns nil if too few placements remain.
func (e *Engine) dropExcludedPlacements(pendingAsk *ask, placements []gangPlacement) ([]gangPlacement, messages.Time) {
	for len(placements) >= int(pendingAsk.ContainerCount) {
		readyTimes := e.gangSearch.readyTimes[:0]
		for i := range placements {
			readyTimes = append(readyTimes, placements[i].readyTime)
		}
		slices.Sort(readyTimes)
		e.gangSearch.readyTimes = readyTimes
		startTime, previousCount := readyTimes[pendingAsk.ContainerCount-1], len(placements)
		placements = slices.DeleteFunc(placements, func(s gangPlacement) bool {
			return pendingAsk.isRestrictedOn(s.node) && !pendingAsk.canStartAt(s.node, max(startTime, s.readyTime))
		})
		if len(placements) == previousCount {
			return placements, startTime
		}
	}
	return nil, 0
}

// trimPlacements returns count elements of placements, preferring reserved placements, then the latest readyTime.
func trimPlacements(placements []gangPlacement, count int) []gangPlacement {
	slices.SortFunc(placements, func(a, b gangPlacement) int {
		switch {
		case a.isReserved != b.isReserved:
			return compareBools(b.isReserved, a.isReserved)
		case a.readyTime != b.readyTime:
			return cmp.Compare(b.readyTime, a.readyTime)
		}
		return int(a.visitIndex - b.visitIndex)
	})
	return placements[:count]
}

// reserveForGang makes pendingAsk the partition's reserving gang, and reports whether it succeeded. It displaces only a
// gang of lower priority.
func (e *Engine) reserveForGang(pendingAsk *ask) bool {
	competitor := pendingAsk.appState.getPartition().reservingGang
	if competitor != nil && (!pendingAsk.hasPriorityOver(competitor) || e.isPreemptingForGang(competitor)) {
		return false
	}
	placements := e.planGangPlacements(pendingAsk)
	if placements == nil {
		return false
	}
	e.releaseGang(competitor)
	e.reservePlacements(pendingAsk, placements)
	return true
}

func (e *Engine) reservePlacements(pendingAsk *ask, placements []gangPlacement) {
	for _, s := range placements {
		s.node.plannedMemberCount++
	}
	for _, s := range placements {
		e.setPartialReservation(pendingAsk, s.node, pendingAsk.getSizeOn(s.node).Times(int64(s.node.plannedMemberCount)))
	}
	// A release shifts only the reservations that have been visited.
	for _, res := range slices.Backward(pendingAsk.partialReservations) {
		if res.node.plannedMemberCount == 0 {
			e.releaseReservation(res)
		}
	}
	for _, s := range placements {
		s.node.plannedMemberCount = 0
	}
}

// reviewGang releases the reservations of the gang pendingAsk if it may no longer start, and otherwise moves them to the
// best placements. That search visits every container, so it runs only after a change in the partition.
func (e *Engine) reviewGang(pendingAsk *ask) {
	gang := &pendingAsk.gangReservation
	_, isAllowed := e.checkLimits(pendingAsk)
	switch {
	case !isAllowed || pendingAsk.ContainerCount == 0 || e.config.Reservations.Mode == messages.ReserveOff:
		e.releaseGang(pendingAsk)
	case gang.reviewedVersion != pendingAsk.appState.getPartition().version && e.monotonicNow >= gang.reviewTime:
		e.reservePlacements(pendingAsk, e.planGangPlacements(pendingAsk))
	}
	pendingAsk.setStalled(slices.ContainsFunc(pendingAsk.partialReservations, func(res *reservation) bool {
		return res.start == 0 && e.isStalledSince(res, gang.startTime)
	}))
}

// getStallCheckDelay returns the delay after which a plan must check whether elapsed time alone has opened the
// reservations of p's gang to another queue or user, or messages.Never.
func (e *Engine) getStallCheckDelay(p *partition) messages.Duration {
	gang := p.reservingGang
	if gang == nil || gang.gangReservation.isStalled || !e.isPrimary() {
		return messages.Never
	}
	ownDemand := gang.appState.getLeaf().pendingResources
	if gang.getApp().queue.sharesByUser() {
		ownDemand = gang.appState.userState.pendingResources
	}
	if p.root.pendingResources == ownDemand || e.getLatestStart(gang.partialReservations[0]) != 0 {
		return messages.Never
	}
	return max(minStallAge/6, e.now.Sub(gang.gangReservation.startTime)/16)
}
