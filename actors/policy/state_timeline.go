package policy

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const infiniteTime = messages.Time(math.MaxInt64)

// estimateReleaseTime returns the time at which c releases its resources, from its time limit. Without a limit, it
// estimates that c's remaining run time equals its age.
func (e *Engine) estimateReleaseTime(c *container) (releaseTime messages.Time, isGuaranteed bool) {
	switch {
	case c.PreemptorId != 0:
		return max(e.now, c.MarkTime.Add(e.config.Preemption.GracePeriod)), true
	case c.IsStopping:
		return e.now, true
	case c.ExpectedEnd != 0:
		return max(e.now, c.ExpectedEnd), true
	}
	return e.now.Add(max(time.Second, e.now.Sub(c.GrantTime))), false
}

// nodeTimeline lists the expected releases of one node's containers in order of time, so that any number of estimates
// need one sort.
type nodeTimeline []timelineStep

type timelineStep struct {
	releaseTime  messages.Time
	size         messages.Resources
	isGuaranteed bool
	// estimatedFree is the free capacity after this release. guaranteedFree counts only the guaranteed releases.
	estimatedFree, guaranteedFree messages.Resources
}

// stackTimelineLength is the number of steps that a single estimate keeps on the stack.
const stackTimelineLength = 4

// buildTimeline returns the timeline of n, reusing the memory of buffer.
func (e *Engine) buildTimeline(n *node, buffer nodeTimeline) nodeTimeline {
	e.operationCount += uint64(len(n.containers))
	timeline := slices.Grow(buffer[:0], len(n.containers))[:len(n.containers)]
	for i, c := range n.containers {
		step := &timeline[i]
		step.size = c.Size
		step.releaseTime, step.isGuaranteed = e.estimateReleaseTime(c)
	}
	if len(timeline) > 1 {
		slices.SortFunc(timeline, func(a, b timelineStep) int { return cmp.Compare(a.releaseTime, b.releaseTime) })
	}
	estimatedFree := n.getFreeResources()
	guaranteedFree := estimatedFree
	for i := range timeline {
		step := &timeline[i]
		estimatedFree = estimatedFree.Add(step.size)
		if step.isGuaranteed {
			guaranteedFree = guaranteedFree.Add(step.size)
		}
		step.estimatedFree, step.guaranteedFree = estimatedFree, guaranteedFree
	}
	return timeline
}

// findReadyTime is estimateReadyTime, given the timeline of n.
func (e *Engine) findReadyTime(
	n *node, timeline nodeTimeline, amount messages.Resources,
) (readyTime messages.Time, isGuaranteed bool) {
	e.operationCount++
	if amount.Fits(n.getFreeResources()) {
		return e.now, true
	}
	index := sort.Search(len(timeline), func(i int) bool { return amount.Fits(timeline[i].guaranteedFree) })
	if index < len(timeline) {
		return timeline[index].releaseTime, true
	}
	index = sort.Search(len(timeline), func(i int) bool { return amount.Fits(timeline[i].estimatedFree) })
	if index < len(timeline) {
		return timeline[index].releaseTime, false
	}
	return infiniteTime, false
}

// findPartialReadyTime is findReadyTime for a partial reservation, which is served after n's node reservation.
func (e *Engine) findPartialReadyTime(
	n *node, timeline nodeTimeline, amount messages.Resources,
) (readyTime messages.Time, isGuaranteed bool) {
	readyTime, isGuaranteed = e.findReadyTime(n, timeline, amount)
	if res := n.findNodeReservation(); res != nil {
		start, isStartGuaranteed := e.findReadyTime(n, timeline, res.Size)
		readyTime = max(readyTime, start.Add(cmp.Or(res.ask.MaxRuntime, maxReviewInterval)))
		isGuaranteed = isGuaranteed && isStartGuaranteed && res.ask.MaxRuntime > 0
	}
	return readyTime, isGuaranteed
}

// estimateReadyTime returns the estimated time at which amount is free on n, and whether time limits guarantee that
// time.
func (e *Engine) estimateReadyTime(n *node, amount messages.Resources) (readyTime messages.Time, isGuaranteed bool) {
	if amount.Fits(n.getFreeResources()) {
		return e.now, true
	}
	return e.findReadyTime(n, e.buildTimeline(n, make(nodeTimeline, 0, stackTimelineLength)), amount)
}

// estimateStartTime is estimateReadyTime for the resources of res.
func (e *Engine) estimateStartTime(res *reservation) (readyTime messages.Time, isGuaranteed bool) {
	if n := res.node; res.IsPartial {
		return e.findPartialReadyTime(n, e.buildTimeline(n, make(nodeTimeline, 0, stackTimelineLength)), res.Size)
	}
	return e.estimateReadyTime(res.node, res.Size)
}

// updateStartTime recomputes res.start, the end of the window in which other asks may backfill.
func (e *Engine) updateStartTime(res *reservation) {
	previousStart := res.start
	res.start = 0
	if !e.config.Reservations.AllowsBackfill {
		return
	}
	if readyTime, isGuaranteed := e.estimateStartTime(res); isGuaranteed {
		res.start = readyTime
	}
	res.ask.gangReservation.isStartStale = res.ask.gangReservation.isStartStale || res.start != previousStart
	if res.start > max(previousStart, e.now) {
		if gang := &res.ask.gangReservation; !gang.needsReoffer {
			gang.needsReoffer, e.gangsToReoffer = true, append(e.gangsToReoffer, res.ask)
		}
		res.node.markChanged()
	}
}

// getLatestStart returns the guaranteed latest start time of the owner of res, or 0. A gang starts when its last node
// is free.
func (e *Engine) getLatestStart(res *reservation) messages.Time {
	pendingAsk := res.ask
	if !pendingAsk.IsGang {
		return res.start
	}
	if pendingAsk.gangReservation.isStartStale {
		pendingAsk.gangReservation.isStartStale, pendingAsk.gangReservation.start = false, 0
		for _, res := range pendingAsk.partialReservations {
			if res.start == 0 {
				pendingAsk.gangReservation.start = 0
				break
			}
			pendingAsk.gangReservation.start = max(pendingAsk.gangReservation.start, res.start)
		}
	}
	return pendingAsk.gangReservation.start
}

// estimateGainTime returns the times at which pendingAsk is expected to fit on n, and to gain its user a container there.
// A user with several pending tasks gains none by replacing their own, and could stay below their entitlement.
func (e *Engine) estimateGainTime(pendingAsk *ask, n *node) (readyTime, gainTime messages.Time) {
	s, size := pendingAsk.appState, pendingAsk.getSizeOn(n)
	readyTime, _ = e.estimateReadyTime(n, size)
	isReplaceable := func(c *container) bool {
		return c.appState.userState == s.userState && size.Fits(n.getFreeResources().Add(c.Size))
	}
	if s.app.queue.sharesByUser() && !s.aging.isPromoted && size.Times(2).Fits(s.userState.pendingResources) &&
		slices.ContainsFunc(n.containers, isReplaceable) {
		return readyTime, infiniteTime
	}
	return readyTime, readyTime
}
