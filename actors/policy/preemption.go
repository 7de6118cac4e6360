package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// preemptionStrategy decides on whose behalf to preempt, and which containers may be victims. All strategies share one
// mechanism: reserve for the preemptor, mark the victims, wait for the warning period, and stop them. Implementations
// are stateless.
type preemptionStrategy interface {
	// prepareRound is called at the start of a round, before the existing marks are reviewed.
	prepareRound(r *preemptionRound)
	// keepsMark reports whether the strategy still selects c, which is marked for the queue preemptor.
	keepsMark(c *container, preemptor *queue) bool
	// reclaimResources calls r.reclaimForQueue or r.reclaimForApp for each preemptor.
	reclaimResources(r *preemptionRound)
	// allowsVictim reports whether vs may select c, which is not borrowed. preemptedResources is the size of c or of
	// its whole gang.
	allowsVictim(vs *victimSearch, c *container, preemptedResources messages.Resources) bool
	// compareVictims returns a negative value to preempt a before b, or 0 to preempt the newer container first.
	compareVictims(a, b *container) int
	// splitGrace divides total into the period for which c is only marked, and the period after SIGTERM.
	splitGrace(c *container, total messages.Duration) (warning, gracePeriod messages.Duration)
	// forecastPreemption predicts what later rounds will reclaim for pendingAsk. It makes no decision.
	forecastPreemption(e *Engine, pendingAsk *ask) preemptionForecast
	// expectsPreemption reports whether a later round may preempt for pendingAsk, on behalf of its queue's guarantee.
	expectsPreemption(e *Engine, pendingAsk *ask) bool
}

// preemptionRound is one evaluation of preemption in one partition. It keeps queueState.terminatingResources and
// queueState.reclaimed current until finishRound is called.
type preemptionRound struct {
	*Engine
	strategy        preemptionStrategy
	partition       *partition
	appsWithVictims map[*appState]struct{}
	// selectedVictims contains the victims of the current search. plannedReservations contains the amounts that the
	// search will reserve.
	selectedVictims     map[*container]struct{}
	plannedReservations map[*node]messages.Resources
	// failedSearches caches the searches that found no victims in this round.
	failedSearches map[failedVictimSearchKey]struct{}
}

func (e *Engine) newPreemptionRound(
	strategy preemptionStrategy, p *partition, terminatingContainers []*container,
) *preemptionRound {
	r := &preemptionRound{
		Engine: e, strategy: strategy, partition: p,
		appsWithVictims: map[*appState]struct{}{}, failedSearches: map[failedVictimSearchKey]struct{}{},
	}
	p.root.walkSubtree(func(qs *queueState) {
		qs.terminatingResources, qs.reclaimedResources = messages.Resources{}, messages.Resources{}
	})
	for _, c := range terminatingContainers {
		if c.node.partition == p {
			r.addTerminatingUsage(c, 1)
		}
	}
	for res := range p.reservations {
		if e.isPreemptingFor(res) {
			res.ask.appState.getLeaf().addReclaimedResources(res.Size)
		}
	}
	return r
}

func (r *preemptionRound) finishRound() {
	for s := range r.appsWithVictims {
		s.terminatingResources = messages.Resources{}
	}
}

func (qs *queueState) addReclaimedResources(amount messages.Resources) {
	for ; qs != nil; qs = qs.parent {
		qs.reclaimedResources = qs.reclaimedResources.Add(amount)
	}
}

func (r *preemptionRound) addTerminatingUsage(c *container, sign int64) {
	amount := c.Size.Times(sign)
	c.appState.terminatingResources = c.appState.terminatingResources.Add(amount)
	r.appsWithVictims[c.appState] = struct{}{}
	for qs := c.appState.getLeaf(); qs != nil; qs = qs.parent {
		qs.terminatingResources = qs.terminatingResources.Add(amount)
	}
}

// reviewMark unmarks c if its preemption is no longer needed, and otherwise stops it once its warning period has
// passed.
func (r *preemptionRound) reviewMark(c *container) {
	if !r.isMarkNeeded(c) {
		r.addTerminatingUsage(c, -1)
		r.proposeMarkChange(c, messages.Decision{Action: messages.ActionUnmark})
		return
	}
	warning, gracePeriod := r.strategy.splitGrace(c, r.config.Preemption.GracePeriod)
	if elapsed := r.now.Sub(c.MarkTime); elapsed > warning {
		r.proposeMarkChange(c, messages.Decision{
			Action: messages.ActionPreempt, PreemptorId: c.PreemptorId, GracePeriod: gracePeriod,
		})
	} else {
		r.preemption.scheduleRound(r.monotonicNow.Add(warning - elapsed + 1))
	}
}

func (r *preemptionRound) isMarkNeeded(c *container) bool {
	preemptor := r.apps[c.PreemptorId]
	if !r.preemption.isEnabled || preemptor == nil {
		return false
	}
	hasReservation := slices.ContainsFunc(preemptor.reservations, func(res *reservation) bool {
		return res.IsPartial && (res.node == c.node || c.appState.app.info.IsGang)
	})
	return hasReservation && (c.IsBorrowed || r.strategy.keepsMark(c, preemptor.queue))
}

func (r *preemptionRound) markForPreemption(c *container, preemptor messages.AppID) {
	warning, gracePeriod := r.strategy.splitGrace(c, r.config.Preemption.GracePeriod)
	if warning == 0 {
		r.proposeMarkChange(c, messages.Decision{Action: messages.ActionPreempt, PreemptorId: preemptor,
			GracePeriod: gracePeriod})
		return
	}
	r.proposeMarkChange(c, messages.Decision{Action: messages.ActionMark, PreemptorId: preemptor})
	r.preemption.scheduleRound(r.monotonicNow.Add(warning + 1))
}

// reclaimForQueue preempts for the applications below qs, in scheduling order, until qs reaches target.
func (r *preemptionRound) reclaimForQueue(qs *queueState, target messages.Resources, isGuaranteed bool) {
	for _, s := range slices.Collect(qs.iteratePendingApps()) {
		projectedUsage := qs.usedResources.Sub(qs.terminatingResources).Add(qs.reclaimedResources)
		if !isBelowTarget(projectedUsage, target) {
			return
		}
		r.reclaimForApp(s, qs, &deficit{target, projectedUsage, isGuaranteed})
	}
}

// reclaimForApp reserves resources for as many pending containers of s as fit in the deficit, and marks the victims.
// starvedQueue is the queue on whose behalf it preempts, or nil if it does so for the application's own share.
func (r *preemptionRound) reclaimForApp(s *appState, starvedQueue *queueState, shortfall *deficit) {
	if r.monotonicNow < s.nextVictimSearch {
		r.preemption.scheduleRound(s.nextVictimSearch)
		return
	}
	for _, pendingAsk := range s.asks {
		if !pendingAsk.isEligible() || pendingAsk.IsGang && r.isPreemptingForGang(pendingAsk) {
			continue
		}
		count := min(shortfall.countFittingContainers(pendingAsk.Size), int64(pendingAsk.ContainerCount))
		if !pendingAsk.IsGang {
			count = min(count, int64(pendingAsk.ContainerCount)-pendingAsk.countPartiallyReserved())
		} else if count < int64(pendingAsk.ContainerCount) || r.isPreemptingForGang(r.partition.reservingGang) {
			continue
		}
		key := failedVictimSearchKey{
			pendingAsk.Size, s.getLeaf(), starvedQueue, shortfall.isGuaranteed, pendingAsk.getExclusionKey(),
		}
		_, isCached := r.failedSearches[key]
		if count <= 0 ||
			isCached && pendingAsk.isUnconstrained() && pendingAsk.isSupportedEverywhere() && starvedQueue != nil {
			continue
		}
		s.nextVictimSearch = r.monotonicNow.Add(r.config.Preemption.RecheckInterval)
		remainingCount := count
		for _, ignoresShares := range []bool{false, true} {
			if remainingCount > 0 && (!ignoresShares || shortfall.isGuaranteed) {
				vs := victimSearch{
					preemptionRound: r, ask: pendingAsk, starvedQueue: starvedQueue, ignoresShares: ignoresShares,
				}
				candidates := vs.selectCandidates(remainingCount)
				vs.applyCandidates(candidates)
				remainingCount -= int64(len(candidates))
			}
		}
		if remainingCount == count && pendingAsk.isUnconstrained() && pendingAsk.isSupportedEverywhere() {
			r.failedSearches[key] = struct{}{}
		}
		shortfall.usedResources = shortfall.usedResources.Add(pendingAsk.Size.Times(count - remainingCount))
	}
}

// reachesTarget reports whether amount reaches target in some resource that victim uses. If ranksByMemory is set, it
// compares only memory.
func reachesTarget(amount, target, victim messages.Resources, ranksByMemory bool) bool {
	if ranksByMemory {
		return amount.Mem >= target.Mem
	}
	for name := range victim.All() {
		if amount.Get(name) >= target.Get(name) {
			return true
		}
	}
	return false
}

// preemptionForecast predicts what a queue's guarantee will reclaim for a pending ask.
type preemptionForecast struct {
	// queueState is the queue that is below its guarantee. remainingTimeout is the remainder of its min_timeout.
	queueState       *queueState
	remainingTimeout messages.Duration
	// isWithinGuarantee is set if the ask fits in the unused guarantee. hasVictims is set if victims also exist.
	isWithinGuarantee, hasVictims bool
}
