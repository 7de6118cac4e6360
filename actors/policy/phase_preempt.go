package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// runPreemptPhase runs one preemption round in each partition, if a round is due.
func (e *Engine) runPreemptPhase() {
	if e.decisionBudget <= 0 || !e.isPrimary() {
		return
	}
	if roundTime := e.getNextRoundTime(); roundTime == 0 || e.monotonicNow < roundTime {
		return
	}
	state, strategy := &e.preemption, e.getPreemptionStrategy()
	state.hasStateChanged, state.deadline = false, 0
	state.earliestRound = e.monotonicNow.Add(e.config.Preemption.Interval)
	terminatingContainers := state.listTerminatingContainers()
	for _, p := range e.partitions {
		r := e.newPreemptionRound(strategy, p, terminatingContainers)
		if state.isEnabled {
			strategy.prepareRound(r)
		}
		for _, c := range terminatingContainers {
			if c.node.partition == p && !c.IsStopping {
				r.reviewMark(c)
			}
		}
		if state.isEnabled && !p.root.pendingResources.IsZero() {
			strategy.reclaimResources(r)
		}
		r.finishRound()
	}
	e.refreshIndexes()
}

// awaitsPreemption reports whether a later round may preempt for pendingAsk, on behalf of its queue's guarantee.
func (e *Engine) awaitsPreemption(pendingAsk *ask) bool {
	return e.preemption.isEnabled && e.getPreemptionStrategy().expectsPreemption(e, pendingAsk)
}

// getNextRoundTime returns the monotonic time of the next preemption round, or 0 if none is needed.
func (e *Engine) getNextRoundTime() messages.Time {
	p := &e.preemption
	hasDemand := p.isEnabled && slices.ContainsFunc(e.partitions, func(p *partition) bool {
		return !p.root.pendingResources.IsZero()
	})
	if p.hasStateChanged && (hasDemand || len(p.terminatingContainers) > 0) {
		return min(max(p.earliestRound, 1), cmp.Or(p.deadline, infiniteTime))
	}
	return p.deadline
}
