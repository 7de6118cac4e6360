package policy

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// forecastNode is the simulated state of one node.
type forecastNode struct {
	*node
	free messages.Resources
	// exitedCount counts the containers of the target's application that have exited on the node.
	exitedCount int64
	leaves      []forecastLeaf
}

// forecastLeaf is the position of a node in a forecastIndex.
type forecastLeaf struct {
	index    *forecastIndex
	position int
}

// forecastIndex is a segment tree over the open nodes that satisfy one set of constraints. A search skips
// every subtree in which no node has enough free capacity.
type forecastIndex struct {
	nodes []*forecastNode
	// bounds is a complete binary tree with its root at position 1. Its second half holds the leaves.
	bounds []treap.Bound
}

// invertDuration maps longer durations to smaller ones, as treap.Bound.Invert does for resources.
func invertDuration(d messages.Duration) messages.Duration {
	const horizon = messages.Duration(1 << 61) // 73 years, whose seconds fit a component of a treap.Bound.
	return horizon - min(max(d, 0), horizon)
}

// computeBound returns the free capacity of n, and the start of its next advance reservation.
func (f *forecastSimulation) computeBound(n *forecastNode) treap.Bound {
	bound := treap.NewBound(n.free).Invert()
	reservedTime := infiniteTime
	for _, r := range n.advanceReservations {
		if r.EndTime > f.now {
			reservedTime = min(reservedTime, r.StartTime)
		}
	}
	if reservedTime == infiniteTime {
		return bound
	}
	return bound.WithDuration(invertDuration(reservedTime.Sub(f.engine.now)))
}

// computeLimit returns the limit that the bound of a node must be within for a task of pendingAsk to start there now.
func (f *forecastSimulation) computeLimit(pendingAsk *ask) treap.Bound {
	limit := treap.NewBound(pendingAsk.Size).Invert()
	if pendingAsk.getApp().info.AdvanceReservation != nil {
		return limit.WithUnboundedDuration()
	}
	return limit.WithDuration(invertDuration(f.now.Add(pendingAsk.getLeadTime()).Sub(f.engine.now)))
}

// reindexNode updates the bound of n in every index that contains it.
func (f *forecastSimulation) reindexNode(n *forecastNode) {
	nodeBound := f.computeBound(n)
	for _, leaf := range n.leaves {
		f.engine.operationCount++
		bound, bounds := nodeBound, leaf.index.bounds
		for position := leaf.position; position > 0 && bounds[position] != bound; position /= 2 {
			bounds[position] = bound
			bound.LowerTo(&bounds[position^1])
		}
	}
}

// ensureIndex returns the index of the nodes that satisfy the constraints of pendingAsk, whatever their size. Asks with
// equal constraints share one index.
func (f *forecastSimulation) ensureIndex(pendingAsk *ask) *forecastIndex {
	info, key := &pendingAsk.getApp().info, ""
	if len(pendingAsk.RequiredLabels) > 0 || !pendingAsk.isSupportedEverywhere() {
		key = fmt.Sprintf("%q%d", pendingAsk.RequiredLabels, pendingAsk.Features)
	}
	if len(info.AvoidedNodes) > 0 && pendingAsk.ResizedSerial == 0 {
		key += fmt.Sprintf(" avoid %q", info.AvoidedNodes)
	}
	if pendingAsk.IsStrict {
		key += fmt.Sprintf(" only %#v %#v", pendingAsk.Hosts, pendingAsk.Racks)
	}
	if pendingAsk.needsOwnReservation() {
		key += fmt.Sprintf(" in %#v", *info.AdvanceReservation)
	}
	if f.indexes[key] == nil {
		f.indexes[key] = f.buildIndex(pendingAsk)
	}
	return f.indexes[key]
}

func (f *forecastSimulation) buildIndex(pendingAsk *ask) *forecastIndex {
	index, zeroSizedAsk := &forecastIndex{}, pendingAsk.copyUnrestricted()
	zeroSizedAsk.Size = messages.Resources{}
	for i := range f.nodes {
		n := &f.nodes[i]
		isAtLocation := !pendingAsk.IsStrict || pendingAsk.getLocalityOn(n.node) != 0
		isInReservation := !pendingAsk.needsOwnReservation() ||
			pendingAsk.getApp().findOwnReservation(n.advanceReservations) != nil
		if n.isOpen() && isAtLocation && isInReservation && zeroSizedAsk.matchesNode(n.node) {
			index.nodes = append(index.nodes, n)
		}
	}
	f.engine.operationCount += uint64(len(f.nodes))
	if f.engine.advance.unexpired != nil {
		// A subtree that mixes idle reserved nodes with full unreserved ones would match every search.
		slices.SortStableFunc(index.nodes, func(a, b *forecastNode) int {
			return slices.CompareFunc(a.advanceReservations, b.advanceReservations, func(x, y *advanceReservation) int {
				return cmp.Or(cmp.Compare(x.StartTime, y.StartTime), cmp.Compare(x.EndTime, y.EndTime))
			})
		})
	}
	leafCount := 1 << bits.Len(uint(len(index.nodes)))
	index.bounds = slices.Repeat([]treap.Bound{treap.EmptyBound}, 2*leafCount)
	for i, n := range index.nodes {
		n.leaves = append(n.leaves, forecastLeaf{index, leafCount + i})
		index.bounds[leafCount+i] = f.computeBound(n)
	}
	for position := leafCount - 1; position > 0; position-- {
		index.bounds[position] = index.bounds[2*position]
		index.bounds[position].LowerTo(&index.bounds[2*position+1])
	}
	return index
}

// scanNodes calls visitNode, until it returns false, on each node whose bound is within limit. It returns the number of
// tree entries that it has examined.
func (x *forecastIndex) scanNodes(limit treap.Bound, visitNode func(*forecastNode) bool) (entryCount uint64) {
	leafCount := len(x.bounds) / 2
	for position := 1; ; {
		entryCount++
		isMatch := x.bounds[position].IsWithin(&limit)
		if isMatch && position < leafCount {
			position *= 2
			continue
		}
		if isMatch && !visitNode(x.nodes[position-leafCount]) {
			return entryCount
		}
		// Ascend past the right children, and continue at the next sibling.
		position >>= bits.TrailingZeros(^uint(position))
		if position == 0 {
			return entryCount
		}
		position++
	}
}
