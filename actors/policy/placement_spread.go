package policy

import "github.com/heddle-scheduler/heddle/actors/policy/treap"

// spreadPlacement prefers the least loaded node, and rotates round-robin among nodes with equal load.
type spreadPlacement struct{}

func (spreadPlacement) rankNode(n *node, load float64) treap.Rank {
	return treap.Rank{Load: load, Ordinal: n.tieBreaker}
}

func (spreadPlacement) recordGrant(e *Engine, n *node) { n.tieBreaker = e.nextSequence() }

func (spreadPlacement) fillsNodes() bool { return false }
