package policy

import "github.com/heddle-scheduler/heddle/messages"

// rankInput holds the values by which an ordering compares queues or applications.
type rankInput struct {
	usedResources, demand, min messages.Resources
	weight                     float64
}

// These constants are the values of treap.Rank.Tier that the orderings share, in scheduling order.
const (
	tierBelowMin = iota
	tierWeighted
	tierZeroWeight
)

func newQueueRankInput(qs *queueState) rankInput {
	return rankInput{usedResources: qs.getUsage(), min: qs.bounds.Min, weight: qs.queue.Weight}
}

func newAppRankInput(s *appState) rankInput {
	return rankInput{usedResources: s.propagatedTotals.usedResources, weight: s.getWeight()}
}
