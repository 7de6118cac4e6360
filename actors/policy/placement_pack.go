package policy

import "github.com/heddle-scheduler/heddle/actors/policy/treap"

// packPlacement prefers the most loaded node that fits (bin packing), which keeps other nodes free for large asks.
type packPlacement struct{}

func (packPlacement) rankNode(n *node, load float64) treap.Rank {
	return treap.Rank{Load: -load, Ordinal: n.tieBreaker}
}

func (packPlacement) recordGrant(*Engine, *node) {}

func (packPlacement) fillsNodes() bool { return true }
