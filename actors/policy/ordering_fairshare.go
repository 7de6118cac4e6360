package policy

import "github.com/heddle-scheduler/heddle/actors/policy/treap"

// fairShareOrdering serves the user or queue with the lowest standing first: the dominant share of its current and
// decayed usage, per weight. state_standing.go has the order among a leaf's users, and state_aging.go its aging.
type fairShareOrdering struct{}

func (fairShareOrdering) getTraits() orderingTraits {
	return orderingTraits{resources: allResources, appSharing: userSharing}
}

// rankQueue serves a queue below its guarantee first, as drf does, whatever its past usage.
func (fairShareOrdering) rankQueue(qs *queueState) treap.Rank {
	rank := drfOrdering{}.rankQueue(qs)
	switch standing := qs.partition.computeStanding(qs.getUsage(), qs.meter); rank.Tier {
	case tierWeighted:
		rank.Load = standing / qs.queue.Weight
	case tierZeroWeight:
		rank.Load = standing
	}
	return rank
}

// rankApp orders the jobs of one user by dominant share, so that they share what the user receives.
func (fairShareOrdering) rankApp(s *appState) treap.Rank { return drfOrdering{}.rankApp(s) }
