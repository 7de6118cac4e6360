package policy

import "github.com/heddle-scheduler/heddle/actors/policy/treap"

// fifoOrdering serves applications by priority, then by submission time.
type fifoOrdering struct{}

func (fifoOrdering) getTraits() orderingTraits {
	return orderingTraits{resources: compareByMemory, appSharing: sequentialSharing}
}

// rankQueue uses the drf rank, because a queue has no submission time.
func (fifoOrdering) rankQueue(qs *queueState) treap.Rank { return drfOrdering{}.rankQueue(qs) }

// rankApp returns the same loads for every application, so that submission time determines the order.
func (fifoOrdering) rankApp(*appState) treap.Rank { return treap.Rank{} }
