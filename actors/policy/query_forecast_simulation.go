package policy

import (
	"math"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxForecastOperations limits the work of one estimate. If the limit is exceeded, the start time is reported as
// unknown.
const maxForecastOperations = 10_000_000

// forecastSimulation simulates the partition as if every container ran to its time limit, and a container without a
// limit never ended. Its cost is O(log(nodes)) for each release, and the tasks of one ask that start together on a node
// share one release.
type forecastSimulation struct {
	engine  *Engine
	now     messages.Time
	nodes   []forecastNode
	indexes map[string]*forecastIndex
	// usageDelta has entries only for the queues that have a maximum.
	usageDelta     map[*queueState]messages.Resources
	userUsageDelta messages.Resources
	target         *ask
	releases       *btree.BTreeG[*releaseEvent]
	eventCount     int
	// operationLimit is the value of engine.operationCount at which the simulation is abandoned.
	operationLimit uint64
}

// releaseEvent is the release of the resources of one application's containers on a node. An event without a node is
// the start or the end of an advance reservation.
type releaseEvent struct {
	releaseTime    messages.Time
	sequence       int
	node           *forecastNode
	appState       *appState
	size           messages.Resources
	containerCount int64
}

func (r *releaseEvent) isBefore(otherEvent *releaseEvent) bool {
	return r.releaseTime < otherEvent.releaseTime ||
		r.releaseTime == otherEvent.releaseTime && r.sequence < otherEvent.sequence
}

// newForecastSimulation returns the present state of target's partition, with the releases of its containers.
func (e *Engine) newForecastSimulation(target *ask) *forecastSimulation {
	nodes := target.appState.getPartition().nodes
	f := &forecastSimulation{
		engine: e, now: e.now, target: target, operationLimit: e.operationCount + maxForecastOperations,
		nodes: make([]forecastNode, len(nodes)), indexes: map[string]*forecastIndex{},
		usageDelta: map[*queueState]messages.Resources{},
		releases:   btree.NewBTreeGOptions((*releaseEvent).isBefore, btree.Options{NoLocks: true}),
	}
	for i, n := range nodes {
		f.nodes[i] = forecastNode{node: n, free: n.getFreeResources()}
		f.scheduleRunningContainers(&f.nodes[i])
	}
	f.scheduleBoundaries(e.advance.unexpired)
	return f
}

// scheduleRunningContainers schedules one release for consecutive containers of n with the same application and end.
func (f *forecastSimulation) scheduleRunningContainers(n *forecastNode) {
	f.engine.operationCount += uint64(len(n.containers))
	var event releaseEvent
	for _, c := range n.containers {
		var releaseTime messages.Time
		if estimatedTime, isGuaranteed := f.engine.estimateReleaseTime(c); isGuaranteed {
			releaseTime = estimatedTime
		}
		if event.appState != c.appState || event.releaseTime != releaseTime {
			f.scheduleExit(event)
			event = releaseEvent{releaseTime: releaseTime, node: n, appState: c.appState}
		}
		event.size, event.containerCount = event.size.Add(c.Size), event.containerCount+1
	}
	f.scheduleExit(event)
}

// scheduleExit schedules event at its releaseTime, where 0 means never, or at an earlier eviction.
func (f *forecastSimulation) scheduleExit(event releaseEvent) {
	if event.containerCount == 0 {
		return
	}
	event.releaseTime = f.limitToEviction(event.releaseTime, event.appState.app, event.node.node)
	if event.releaseTime != 0 {
		f.scheduleRelease(event)
	}
}

func (f *forecastSimulation) scheduleRelease(event releaseEvent) {
	f.engine.operationCount++
	f.eventCount++
	event.sequence = f.eventCount
	f.releases.Set(&event)
}

// popEvent advances the simulated time to the next event, and returns it. It returns nil if there is none, or if the
// operation limit is exceeded.
func (f *forecastSimulation) popEvent() *releaseEvent {
	event, found := f.releases.PopMin()
	if !found || f.hasExceededLimit() {
		return nil
	}
	f.now = max(f.now, event.releaseTime)
	return event
}

func (f *forecastSimulation) hasExceededLimit() bool {
	return f.engine.operationCount > f.operationLimit
}

func (f *forecastSimulation) applyEvent(event *releaseEvent) {
	if event.node != nil {
		f.addUsage(event, -1)
		return
	}
	for i := range f.nodes {
		f.reindexNode(&f.nodes[i])
	}
}

func (f *forecastSimulation) addUsage(event *releaseEvent, sign int64) {
	amount := event.size.Times(sign)
	event.node.free = event.node.free.Sub(amount)
	f.reindexNode(event.node)
	for qs := event.appState.getLeaf(); qs != nil; qs = qs.parent {
		if qs.hasMax {
			f.usageDelta[qs] = f.usageDelta[qs].Add(amount)
		}
	}
	if event.appState == f.target.appState {
		event.node.exitedCount -= sign * event.containerCount
	}
	if event.appState.userState == f.target.appState.userState {
		f.userUsageDelta = f.userUsageDelta.Add(amount)
	}
}

// countAllowedGrants returns the number of tasks of pendingAsk, or of whole gangs, that the limits allow now.
func (f *forecastSimulation) countAllowedGrants(pendingAsk *ask) int64 {
	size, count := pendingAsk.getGrantSize(), int64(math.MaxInt32)
	for qs := pendingAsk.appState.getLeaf(); qs != nil; qs = qs.parent {
		if qs.hasMax {
			count = min(count, countFittingContainers(size, qs.effectiveMax.Sub(qs.usedResources).Sub(f.usageDelta[qs])))
		}
	}
	if pendingAsk == f.target && pendingAsk.appState.userState.findQueueOverUserMax(size.Add(f.userUsageDelta)) != nil {
		return 0
	}
	return count
}

// forecastSearch finds nodes for one ask.
type forecastSearch struct {
	*forecastSimulation
	ask, unrestrictedAsk *ask
	index                *forecastIndex
}

// countFittingTasks returns the number of tasks that can start on n now, ignoring the limits of queues and users.
func (s *forecastSearch) countFittingTasks(n *forecastNode) int64 {
	s.engine.operationCount++
	if !s.unrestrictedAsk.canUseNode(n.node) || !s.ask.canStartAt(n.node, s.now) {
		return 0
	}
	count := s.ask.countFittingPerNode(n.node, n.free)
	if s.ask == s.target && s.ask.MaxPerNode > 0 {
		return min(count, max(0, int64(s.ask.countAllowedOn(n.node))+n.exitedCount))
	}
	return count
}

// forEachFittingNode calls visitNode, until it returns false, on each node on which taskCount > 0 tasks can start now.
func (s *forecastSearch) forEachFittingNode(visitNode func(n *forecastNode, taskCount int64) bool) {
	entryCount := s.index.scanNodes(s.computeLimit(s.ask), func(n *forecastNode) bool {
		taskCount := s.countFittingTasks(n)
		return taskCount == 0 || visitNode(n, taskCount)
	})
	s.engine.operationCount += entryCount
}

// countOnAllNodes returns the number of tasks that can start now. The count is exact if it is below requiredCount.
func (s *forecastSearch) countOnAllNodes(requiredCount int64) (fittingCount int64) {
	s.forEachFittingNode(func(_ *forecastNode, taskCount int64) bool {
		fittingCount += taskCount
		return fittingCount < requiredCount
	})
	return fittingCount
}

// advanceUntilStartable advances the simulated time until requiredCount tasks can start, and reports whether it
// succeeded.
func (s *forecastSearch) advanceUntilStartable(requiredCount int64) bool {
	// A release never lowers the headroom, so the nodes need no search until the limits allow a grant.
	for s.countAllowedGrants(s.ask) == 0 {
		event := s.popEvent()
		if event == nil {
			return false
		}
		s.applyEvent(event)
	}
	for fittingCount := s.countOnAllNodes(requiredCount); fittingCount < requiredCount; {
		event := s.popEvent()
		if event == nil {
			return false
		}
		if event.node != nil {
			fittingCount -= s.countFittingTasks(event.node)
			s.applyEvent(event)
			fittingCount += s.countFittingTasks(event.node)
		} else {
			s.applyEvent(event)
		}
		// With advance reservations, elapsed time changes the counts of the other nodes too.
		if event.node == nil || fittingCount >= requiredCount && s.engine.advance.unexpired != nil {
			fittingCount = s.countOnAllNodes(requiredCount)
		}
	}
	return !s.hasExceededLimit()
}

// startTasks allocates the resources of up to maxCount tasks on the first nodes that fit, and returns their number.
func (s *forecastSearch) startTasks(maxCount int64) (startedCount int64) {
	s.forEachFittingNode(func(n *forecastNode, taskCount int64) bool {
		taskCount = min(taskCount, maxCount-startedCount)
		if !s.ask.IsGang {
			taskCount = min(taskCount, s.countAllowedGrants(s.ask))
		}
		if taskCount == 0 {
			return false
		}
		event := releaseEvent{
			node: n, appState: s.ask.appState, size: s.ask.getSizeOn(n.node).Times(taskCount), containerCount: taskCount,
		}
		if s.ask.MaxRuntime > 0 {
			event.releaseTime = s.now.Add(s.ask.MaxRuntime)
		}
		s.addUsage(&event, 1)
		s.scheduleExit(event)
		startedCount += taskCount
		return startedCount < maxCount
	})
	return startedCount
}

// simulateStarts advances the simulated time until taskCount tasks of pendingAsk, or its whole gang, have started, and
// reports whether they have. It omits the tasks that the target's promotion overtakes.
func (f *forecastSimulation) simulateStarts(pendingAsk *ask, taskCount int64) bool {
	s := forecastSearch{forecastSimulation: f, ask: pendingAsk, unrestrictedAsk: pendingAsk}
	s.index = f.ensureIndex(pendingAsk)
	if f.engine.advance.unexpired != nil {
		s.unrestrictedAsk = pendingAsk.copyUnrestricted()
	}
	requiredCount := int64(1)
	if pendingAsk.IsGang {
		requiredCount, taskCount = int64(pendingAsk.ContainerCount), int64(pendingAsk.ContainerCount)
	}
	for hasStarted := false; taskCount > 0; hasStarted = true {
		if !s.advanceUntilStartable(requiredCount) {
			return false
		}
		if f.isOvertakenByPromotion(pendingAsk.appState, hasStarted) {
			break
		}
		taskCount -= s.startTasks(taskCount)
	}
	return true
}

// isOvertakenByPromotion reports whether the target has been promoted past s by the simulated time. hasStarted is set if
// s has started a task in the simulation, which restarts its own wait for a promotion.
func (f *forecastSimulation) isOvertakenByPromotion(s *appState, hasStarted bool) bool {
	target := f.target.appState
	if s.getLeaf() != target.getLeaf() || !s.getLeaf().queue.sharesByUser() || s.getSharedTier() != 0 {
		return false
	}
	isPromoted := target.getSharedTier() == 0 && f.now > target.getPromotionTime().Add(agingInterval) &&
		f.engine.canPayForPromotion(target.userState)
	return isPromoted && (hasStarted || s.app.pendingSince > target.app.pendingSince)
}
