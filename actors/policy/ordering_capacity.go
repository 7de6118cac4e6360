package policy

import (
	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// capacityOrdering implements the Capacity Scheduler's order: the queue that uses the lowest fraction of its guarantee
// is served first. It orders applications as fifoOrdering does.
type capacityOrdering struct{}

func (capacityOrdering) getTraits() orderingTraits {
	return orderingTraits{resources: compareByMemory, appSharing: sequentialSharing, rules: capacitySchedulerRules}
}

func (capacityOrdering) rankQueue(qs *queueState) treap.Rank {
	var priority messages.Priority
	if qs.parent.queue.UsesPriorityUtilization {
		priority = qs.queue.Priority
	}
	return computeCapacityRank(qs.partition.computeScalarShare(qs.getUsage()),
		qs.partition.computeScalarShare(qs.bounds.Min), priority)
}

func (capacityOrdering) rankApp(s *appState) treap.Rank { return fifoOrdering{}.rankApp(s) }

// computeCapacityRank ranks a queue by the fraction of its guarantee that it uses. Among queues on the same side of
// their guarantee, the higher priority is first.
func computeCapacityRank(usedAmount, guarantee float64, priority messages.Priority) treap.Rank {
	const step = 1 << 33 // step exceeds any difference between priorities.
	switch {
	case guarantee == 0:
		return treap.Rank{Tier: tierZeroWeight*step - int64(priority), Load: usedAmount}
	case usedAmount < guarantee:
		return treap.Rank{Tier: tierBelowMin*step - int64(priority), Load: usedAmount / guarantee, SecondaryLoad: -guarantee}
	}
	return treap.Rank{Tier: tierWeighted*step - int64(priority), Load: usedAmount / guarantee, SecondaryLoad: -guarantee}
}
