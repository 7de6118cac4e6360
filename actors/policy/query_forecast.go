package policy

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// estimateStart returns the latest start time of pendingAsk if no later ask overtakes it, or 0 if time limits do not
// determine a start time.
func (e *Engine) estimateStart(pendingAsk *ask) messages.Time {
	startTime := e.estimateStartByTimeLimits(pendingAsk)
	if r := e.predictPreemption(pendingAsk); r.hasVictims && len(pendingAsk.partialReservations) == 0 {
		reclaimTime := e.now.Add(r.remainingTimeout).Add(e.config.Preemption.GracePeriod)
		return min(cmp.Or(startTime, reclaimTime), reclaimTime)
	}
	return startTime
}

// precedes reports whether all of a's tasks are scheduled before pendingAsk.
func (a *app) precedes(pendingAsk *ask) bool {
	otherApp := pendingAsk.getApp()
	isSequential := a.queue.traits.appSharing == sequentialSharing
	return a.queue == otherApp.queue && (a.hasPriorityOver(otherApp) || isSequential && compareSeniority(a, otherApp) < 0)
}

func (e *Engine) predictPreemption(pendingAsk *ask) preemptionForecast {
	if !e.preemption.isEnabled {
		return preemptionForecast{}
	}
	return e.getPreemptionStrategy().forecastPreemption(e, pendingAsk)
}

func (e *Engine) estimateStartByTimeLimits(pendingAsk *ask) messages.Time {
	p, us := pendingAsk.appState.getPartition(), pendingAsk.appState.userState
	isLimited := !pendingAsk.fitsUserLimit(pendingAsk.getGrantSize(), messages.Resources{}) ||
		pendingAsk.IsMaster && !us.leaf.allowsMaster(pendingAsk.Size)
	if pendingAsk.awaitsSlot() || pendingAsk.awaitsMasterAdmission() && pendingAsk.getApp().id != dryRunAppID ||
		isLimited {
		return 0
	}
	f := e.newForecastSimulation(pendingAsk)
	for competitor, count := range e.iterateCompetingAsks(pendingAsk) {
		if !f.simulateStarts(competitor, int64(count)) {
			return 0
		}
	}
	if !f.simulateStarts(pendingAsk, 1) {
		return 0
	}
	if f.now > e.now && pendingAsk.isBehindBacklog() {
		return 0
	}
	if e.config.Locality.Mode == messages.LocalityByTime && f.now == e.now && e.findBestNode(pendingAsk, p) == nil {
		return e.now.Add(e.getRemainingLocalityDelay(pendingAsk))
	}
	return f.now
}

// isBehindBacklog reports whether an application that precedes a has an unknown number of further tasks, which will
// reuse the resources that it releases.
func (a *ask) isBehindBacklog() bool {
	for s := range a.appState.getPartition().apps {
		if s.app.info.HasBacklog && s.app.precedes(a) {
			return true
		}
	}
	return false
}

// countTasksBefore returns how many tasks of a, which is ahead of pendingAsk in scheduling order, start before it: all
// if its application strictly precedes pendingAsk, and otherwise as many as start until sharing reverses their order.
func (a *ask) countTasksBefore(pendingAsk *ask) int32 {
	s, target := a.appState, pendingAsk.appState
	us := s.userState
	switch {
	case s.app.precedes(pendingAsk):
		return a.ContainerCount
	case us.leaf != target.getLeaf() || !us.leaf.queue.sharesByUser() || us == target.userState ||
		s.getSharedTier() != target.getSharedTier() || s.getSharedTier() == tierPromoted:
		return 1
	}
	// shareGap is the additional current share at which the scores are equal. If the partition is too small for that,
	// only past usage reverses the order, which takes days.
	total := s.getPartition().total
	shareGap := (target.getScore() - s.getScore()) * us.getUserWeight() / currentUsageWeight
	taskShare := getDominantRatio(a.Size, total)
	if taskShare == 0 || getDominantRatio(us.usedResources, total)+shareGap >= 1 {
		return a.ContainerCount
	}
	return int32(min(max(1, math.Ceil(shareGap/taskShare)), float64(a.ContainerCount)))
}

// iterateCompetingAsks yields the asks that start before pendingAsk, with their task counts: those of countTasksBefore
// for each predecessor, and one task of each ask with a reservation.
func (e *Engine) iterateCompetingAsks(pendingAsk *ask) iter.Seq2[*ask, int32] {
	// A sample of pendingAsk's usable nodes determines whether another ask competes with it.
	var sampledNodes []*node
	for _, n := range pendingAsk.appState.getPartition().nodes {
		if len(sampledNodes) < longSearchNodeCount && pendingAsk.canUseNode(n) {
			sampledNodes = append(sampledNodes, n)
		}
	}
	return func(yield func(*ask, int32) bool) {
		yieldedAsks := map[*ask]bool{pendingAsk: true}
		yieldOnce := func(otherAsk *ask, count int32) bool {
			_, isAllowed := e.checkLimits(otherAsk)
			if yieldedAsks[otherAsk] || !otherAsk.isEligible() ||
				!isAllowed && otherAsk.appState.getLeaf() != pendingAsk.appState.getLeaf() {
				return true
			}
			yieldedAsks[otherAsk] = true
			return !slices.ContainsFunc(sampledNodes, otherAsk.canUseNode) || yield(otherAsk, count)
		}
		for s := range pendingAsk.appState.iteratePredecessors() {
			for _, otherAsk := range s.asks {
				count := int32(1)
				if !otherAsk.IsGang {
					count = otherAsk.countTasksBefore(pendingAsk)
				}
				if !yieldOnce(otherAsk, count) {
					return
				}
			}
		}
		for _, owner := range pendingAsk.appState.getPartition().listReservingAsks() {
			if !pendingAsk.hasPriorityOver(owner) && !yieldOnce(owner, 1) {
				return
			}
		}
	}
}

// listReservingAsks returns the ask of each reservation in p, by seniority.
func (p *partition) listReservingAsks() []*ask {
	asks := make([]*ask, 0, len(p.reservations))
	for res := range p.reservations {
		asks = append(asks, res.ask)
	}
	slices.SortFunc(asks, func(a, b *ask) int {
		return cmp.Or(compareSeniority(a.getApp(), b.getApp()), cmp.Compare(a.Key, b.Key))
	})
	return asks
}

func (a *ask) canUseNode(n *node) bool {
	return n.isOpen() && a.matchesNode(n) && a.getLocalityOn(n) != 0
}
