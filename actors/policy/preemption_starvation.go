package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// starvationPreemption implements the Fair Scheduler's preemption: it reclaims resources for a queue or an application
// that has been below its guarantee or its fair share for a timeout.
type starvationPreemption struct{}

func (starvationPreemption) prepareRound(*preemptionRound) {}

func (starvationPreemption) keepsMark(*container, *queue) bool { return true }

func (starvationPreemption) reclaimResources(r *preemptionRound) { r.preemptForStarvedQueues() }

func (starvationPreemption) compareVictims(_, _ *container) int { return 0 }

// splitGrace gives a warning period only if c's application has a master, because only masters read preemption marks.
func (starvationPreemption) splitGrace(c *container, total messages.Duration) (warning, gracePeriod messages.Duration) {
	if c.appState.app.info.HasMaster {
		return total / 2, total - total/2
	}
	return 0, total
}

// allowsVictim applies one rule: a preemption must not entitle the victim to reclaim the resources, or victim and
// preemptor would preempt each other indefinitely. Entitlements exist at three levels, and each predicate checks one.
func (starvationPreemption) allowsVictim(vs *victimSearch, c *container, preemptedResources messages.Resources) bool {
	return vs.isStableForUsers(c) && vs.isStableForApp(c, preemptedResources) && vs.isStableForQueues(c, preemptedResources)
}

// isStableForUsers reports whether the preemptor stays within its user limit. The limit decreases when another user of
// the same leaf loses a container and becomes pending, and the freed resources could then be granted to that user.
func (vs *victimSearch) isStableForUsers(c *container) bool {
	victim, preemptor := c.appState.userState, vs.ask.appState.userState
	return victim.leaf != preemptor.leaf || victim == preemptor || preemptor.isUnderMinUserLimit()
}

// isStableForApp reports whether c's application keeps its fair share after preemptedResources, if that is required.
// The share is not required if the preemptor's queues are below their share or guarantee: a queue below its share
// cannot be a victim in return, and an application with one task could otherwise never be preempted.
func (vs *victimSearch) isStableForApp(c *container, preemptedResources messages.Resources) bool {
	s := c.appState
	if vs.ignoresShares || !vs.ask.appState.getLeaf().hasFairShareAgainst(s.getLeaf(), vs.ask.Size) {
		return true
	}
	return reachesTarget(s.usedResources.Sub(s.terminatingResources).Sub(preemptedResources), s.getFairShare(), c.Size,
		s.getLeaf().sharesMemoryOnly())
}

// isStableForQueues reports whether each queue that contains c, but not the preemptor, keeps its guarantee after
// preemptedResources and, unless ignoresShares is set, its fair share.
func (vs *victimSearch) isStableForQueues(c *container, preemptedResources messages.Resources) bool {
	preemptor := vs.ask.appState.getLeaf()
	for qs := c.appState.getLeaf(); !preemptor.isWithin(qs); qs = qs.parent {
		remainingUsage := qs.usedResources.Sub(qs.terminatingResources).Sub(preemptedResources)
		keepsShare := vs.ignoresShares || reachesTarget(remainingUsage, qs.getFairShare(), c.Size,
			qs.parent.sharesMemoryOnly())
		if !keepsShare || isBelowTarget(remainingUsage, qs.bounds.Min) {
			return false
		}
	}
	return true
}

func (strategy starvationPreemption) expectsPreemption(e *Engine, pendingAsk *ask) bool {
	return strategy.forecastPreemption(e, pendingAsk).hasVictims
}

// forecastPreemption runs a victim search for each queue above pendingAsk that is below its guarantee, and discards the
// result.
func (strategy starvationPreemption) forecastPreemption(e *Engine, pendingAsk *ask) (forecast preemptionForecast) {
	if !pendingAsk.isEligible() {
		return forecast
	}
	count := int64(1)
	if pendingAsk.IsGang {
		count = int64(pendingAsk.ContainerCount)
	}
	for qs := pendingAsk.appState.getLeaf(); qs.parent != nil && !forecast.hasVictims; qs = qs.parent {
		shortfall := deficit{target: qs.bounds.Min.Min(qs.getDemand()), usedResources: qs.usedResources}
		if !isBelowTarget(qs.usedResources, shortfall.target) || qs.queue.MinTimeout == messages.Never {
			continue
		}
		deadline := cmp.Or(qs.belowMinStartTime, e.monotonicNow).Add(qs.queue.MinTimeout)
		forecast = preemptionForecast{
			queueState:        qs,
			remainingTimeout:  max(0, deadline.Sub(e.monotonicNow)),
			isWithinGuarantee: shortfall.countFittingContainers(pendingAsk.Size) >= count,
		}
		if forecast.isWithinGuarantee && qs.partition.exceedsUtilizationThreshold() {
			round := e.newPreemptionRound(strategy, qs.partition, e.preemption.listTerminatingContainers())
			vs := victimSearch{preemptionRound: round, ask: pendingAsk, starvedQueue: qs, ignoresShares: true}
			forecast.hasVictims = len(vs.selectCandidates(count)) > 0
			round.finishRound()
		}
	}
	return forecast
}

// preemptForStarvedQueues preempts for each queue that has been below its guarantee for min_timeout, and for each queue
// or application that has been below share_threshold of its fair share for share_timeout.
func (r *preemptionRound) preemptForStarvedQueues() {
	p := r.partition
	isAboveThreshold := p.exceedsUtilizationThreshold()
	p.root.walkSubtree(func(qs *queueState) {
		if qs.pendingResources.IsZero() || qs.parent == nil {
			return
		}
		settings, demand := &qs.queue.Queue, qs.getDemand()
		guarantee := qs.bounds.Min.Min(demand)
		if r.updateStarvation(&qs.belowMinStartTime, qs.usedResources, guarantee, settings.MinTimeout) && isAboveThreshold {
			r.reclaimForQueue(qs, guarantee, true)
		}
		if settings.ShareTimeout == messages.Never {
			return
		}
		target := scaleResourcesUp(qs.getFairShare(), settings.ShareThreshold).Min(demand)
		if r.updateStarvation(&qs.belowShareStartTime, qs.usedResources, target, settings.ShareTimeout) && isAboveThreshold {
			r.reclaimForQueue(qs, target, false)
		}
		if !qs.pendingUsers.IsEmpty() && qs.activeAppCount > 1 {
			for _, s := range slices.Collect(qs.iteratePendingApps()) {
				r.preemptForStarvedApp(s, isAboveThreshold)
			}
		}
	})
}

func (p *partition) exceedsUtilizationThreshold() bool {
	return getDominantRatio(p.root.usedResources, p.total) > p.engine.config.Preemption.UtilizationThreshold
}

func (r *preemptionRound) preemptForStarvedApp(s *appState, isAboveThreshold bool) {
	settings := &s.getLeaf().queue.Queue
	target := scaleResourcesUp(s.getFairShare(),
		settings.ShareThreshold).Min(s.usedResources.Add(s.propagatedTotals.pendingResources))
	if !r.updateStarvation(&s.belowShareStartTime, s.usedResources, target, settings.ShareTimeout) || !isAboveThreshold {
		return
	}
	projectedUsage := s.usedResources.Sub(s.terminatingResources)
	for _, res := range s.app.reservations {
		if r.isPreemptingFor(res) {
			projectedUsage = projectedUsage.Add(res.Size)
		}
	}
	r.reclaimForApp(s, nil, &deficit{target: target, usedResources: projectedUsage})
}

// updateStarvation records in startTime the time at which usedResources fell below target, and reports whether timeout
// has elapsed since that time.
func (r *preemptionRound) updateStarvation(
	startTime *messages.Time, usedResources, target messages.Resources, timeout messages.Duration,
) bool {
	if !isBelowTarget(usedResources, target) {
		*startTime = 0
		return false
	}
	if *startTime == 0 {
		*startTime = r.monotonicNow
	}
	if deadline := startTime.Add(timeout); r.monotonicNow < deadline {
		r.preemption.scheduleRound(deadline)
		return false
	}
	return true
}

// sharesMemoryOnly reports whether the shares within qs consist of memory only, as they do below a queue with the fair
// order.
func (qs *queueState) sharesMemoryOnly() bool {
	for ; qs != nil; qs = qs.parent {
		if qs.queue.traits.resources == memoryOnly {
			return true
		}
	}
	return false
}

// hasFairShareAgainst reports whether qs, and each ancestor that does not contain otherQueue, has its fair share of a
// resource in size.
func (qs *queueState) hasFairShareAgainst(otherQueue *queueState, size messages.Resources) bool {
	for ; !otherQueue.isWithin(qs); qs = qs.parent {
		projectedUsage := qs.usedResources.Sub(qs.terminatingResources).Add(qs.reclaimedResources)
		if !reachesTarget(projectedUsage, qs.getFairShare(), size, qs.parent.sharesMemoryOnly()) {
			return false
		}
	}
	return true
}
