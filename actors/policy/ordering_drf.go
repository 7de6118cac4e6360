package policy

import (
	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// drfOrdering implements Dominant Resource Fairness: the lowest dominant share per weight is served first.
type drfOrdering struct{}

func (drfOrdering) getTraits() orderingTraits {
	return orderingTraits{resources: allResources, appSharing: weightedSharing}
}

func (drfOrdering) rankQueue(qs *queueState) treap.Rank {
	input := newQueueRankInput(qs)
	return computeDRFRank(&input, qs.partition.total)
}

func (drfOrdering) rankApp(s *appState) treap.Rank {
	input := newAppRankInput(s)
	return computeDRFRank(&input, s.getPartition().total)
}

// computeDRFRank ranks consumers below their minimum first, and the others by dominant share per weight.
func computeDRFRank(s *rankInput, total messages.Resources) treap.Rank {
	dominantRatio, secondRatio := getTopTwoRatios(s.usedResources, total)
	if !s.min.IsZero() {
		for name, minAmount := range s.min.All() {
			if usedAmount := s.usedResources.Get(name); usedAmount < minAmount &&
				computeRatio(usedAmount, total.Get(name)) == dominantRatio {
				return treap.Rank{Tier: tierBelowMin, Load: float64(usedAmount) / float64(minAmount)}
			}
		}
	}
	if s.weight == 0 {
		return treap.Rank{Tier: tierZeroWeight, Load: dominantRatio, SecondaryLoad: secondRatio}
	}
	return treap.Rank{Tier: tierWeighted, Load: dominantRatio / s.weight, SecondaryLoad: secondRatio / s.weight}
}
