package policy

import "github.com/heddle-scheduler/heddle/actors/policy/treap"

// fairOrdering implements the Fair Scheduler's default order: the lowest memory usage per weight is served first.
type fairOrdering struct{}

func (fairOrdering) getTraits() orderingTraits {
	return orderingTraits{resources: memoryOnly, appSharing: weightedSharing}
}

func (fairOrdering) rankQueue(qs *queueState) treap.Rank {
	input := newQueueRankInput(qs)
	input.demand = qs.getDemand()
	return computeFairRank(&input)
}

func (fairOrdering) rankApp(s *appState) treap.Rank {
	input := newAppRankInput(s)
	return computeFairRank(&input)
}

// computeFairRank ranks consumers below their minimum first, and the others by memory per weight.
func computeFairRank(s *rankInput) treap.Rank {
	if minMemory := min(s.min.Mem, s.demand.Mem); s.usedResources.Mem < minMemory {
		return treap.Rank{Tier: tierBelowMin, Load: float64(s.usedResources.Mem) / float64(minMemory)}
	}
	if s.weight == 0 {
		return treap.Rank{Tier: tierZeroWeight, Load: float64(s.usedResources.Mem)}
	}
	return treap.Rank{Tier: tierWeighted, Load: float64(s.usedResources.Mem) / s.weight}
}
