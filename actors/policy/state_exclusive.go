package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// The container of an exclusive ask is as large as its node. The ask's Size is a lower bound of that, which the indexes
// and the first check of the limits use. If the nodes differ, the limits are checked again for each larger node.

// getSizeOn returns the size of a's container on n.
func (a *ask) getSizeOn(n *node) messages.Resources {
	if a.IsExclusive {
		return n.getCapacity().Max(a.requestedSize)
	}
	return a.Size
}

// countNodeCapacity adds sign to the number of p's nodes that have capacity.
func (p *partition) countNodeCapacity(capacity messages.Resources, sign int) {
	p.nodeCountByCapacity[capacity] += sign
	if p.nodeCountByCapacity[capacity] == 0 {
		delete(p.nodeCountByCapacity, capacity)
	}
}

// getMaxCapacity returns the per-resource maximum of the capacities of p's nodes.
func (p *partition) getMaxCapacity() (maxCapacity messages.Resources) {
	for capacity := range p.nodeCountByCapacity {
		maxCapacity = maxCapacity.Max(capacity)
	}
	return maxCapacity
}

// resolveSize sets the Size of an exclusive ask to the per-resource minimum of the capacities that fit its request.
func (a *ask) resolveSize() {
	if !a.IsExclusive {
		return
	}
	a.Size = a.requestedSize
	isFirstFit := true
	for capacity := range a.appState.getPartition().nodeCountByCapacity {
		switch {
		case !a.requestedSize.Fits(capacity):
		case isFirstFit:
			a.Size, isFirstFit = capacity, false
		default:
			a.Size = a.Size.Min(capacity)
		}
	}
}

// isWithinLimitsOn reports whether the limits allow the whole of n to pendingAsk, given that they allow its Size. A
// gang is checked by fitGangToLimits instead.
func (e *Engine) isWithinLimitsOn(pendingAsk *ask, n *node) bool {
	if !pendingAsk.IsExclusive || pendingAsk.IsGang || n.getCapacity() == pendingAsk.Size {
		return true
	}
	var creditedResources messages.Resources
	if res := pendingAsk.findReservationOn(n); res != nil && !res.IsPartial && e.countsReservationsAsUsage() {
		creditedResources = res.Size
	}
	return e.checkWholeNodes(pendingAsk, n.getCapacity(), creditedResources)
}

// checkWholeNodes is isWithinLimits, and records a rejection so that pendingAsk searches again when a limit changes.
func (e *Engine) checkWholeNodes(pendingAsk *ask, amount, creditedResources messages.Resources) bool {
	isAllowed := e.isWithinLimits(pendingAsk, amount, creditedResources)
	pendingAsk.hasSkippedNode = pendingAsk.hasSkippedNode || !isAllowed
	return isAllowed
}

// fitGangToLimits returns members if the limits allow their nodes to the exclusive gang pendingAsk. Otherwise it
// returns the smallest of the candidates if the limits allow those, or nil.
func fitGangToLimits[Member any](
	pendingAsk *ask, members []Member, listCandidates func() []Member, getNode func(Member) *node,
) []Member {
	isAllowed := func(selectedMembers []Member) bool {
		var totalSize messages.Resources
		for _, member := range selectedMembers {
			totalSize = totalSize.Add(getNode(member).getCapacity())
		}
		return pendingAsk.getEngine().checkWholeNodes(pendingAsk, totalSize, messages.Resources{})
	}
	if !pendingAsk.IsExclusive || isAllowed(members) {
		return members
	}
	candidates := listCandidates()
	slices.SortStableFunc(candidates, func(a, b Member) int {
		x, y := getNode(a).getCapacity(), getNode(b).getCapacity()
		return cmp.Or(cmp.Compare(x.CPU, y.CPU), cmp.Compare(x.Mem, y.Mem), cmp.Compare(x.GPU, y.GPU))
	})
	if smallestMembers := candidates[:len(members)]; isAllowed(smallestMembers) {
		return smallestMembers
	}
	return nil
}

// getNodeItself is the getNode argument of fitGangToLimits for members that are nodes.
func getNodeItself(n *node) *node { return n }
