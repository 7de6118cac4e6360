package policy

import (
	"hash/fnv"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// These constants are the kinds of bound in a node's index entry. Each is inverted, so that a scan finds nodes with at
// least an amount.
const (
	boundFree       = iota // boundFree is the free capacity, if this planner may allocate on the node.
	boundReservable        // boundReservable is the capacity, if this planner may allocate on the unreserved node.
	boundCapacity          // boundCapacity is the node's total capacity.
)

// nodeStatus is a node's membership in the cluster.
type nodeStatus uint8

const (
	// nodeUnknown means that the node was removed, or that only an application has reported it.
	nodeUnknown nodeStatus = iota
	// nodeAbsent means that the node is lost or drained. It is listed, but its capacity does not count.
	nodeAbsent
	// nodePresent means that the node's capacity counts in its partition, and that the node is indexed.
	nodePresent
)

func getNodeStatus(view *messages.NodeView) nodeStatus {
	switch {
	case view.IsRemoved:
		return nodeUnknown
	case view.State == messages.NodeLost || view.State == messages.NodeDrained:
		return nodeAbsent
	}
	return nodePresent
}

// node is one machine. An unknown or removed node is retained while a container or a reservation refers to it.
type node struct {
	treap.Entry[*node]
	view      messages.NodeView
	partition *partition
	// partitionIndex is the node's index in partition.nodes, while it is present.
	partitionIndex int
	status         nodeStatus
	// isInShard is set if this planner may allocate on the node.
	isInShard bool

	usedResources messages.Resources
	// freeResources is the capacity less usedResources and the orphaned resources. It may be negative.
	freeResources messages.Resources
	containers    []*container
	// reservations is sorted by getPrecedence: preemptors, the node reservation, then a gang.
	reservations []*reservation
	// advanceReservations lists those that cover the node and have not ended, by start time.
	advanceReservations []*advanceReservation

	// indexedFree is the node's contribution to partition.free and partition.nodeIndex.
	indexedFree         messages.Resources
	tieBreaker          uint64
	isDirty, hasChanged bool
	// plannedMemberCount is zero, except during reservePlacements.
	plannedMemberCount int32
}

func (n *node) getName() messages.NodeName { return n.view.Info.Name }

func (n *node) getCapacity() messages.Resources { return n.view.Info.Capacity }

func (n *node) isPresent() bool { return n.status == nodePresent }

func (n *node) isOpen() bool { return n.isPresent() && n.view.IsOpen }

func (n *node) getFreeResources() messages.Resources { return n.freeResources }

// setUsage must also be called after a change of the node's view.
func (n *node) setUsage(usedResources messages.Resources) {
	n.usedResources, n.freeResources = usedResources, n.getCapacity().Sub(usedResources).Sub(n.view.OrphanedResources)
}

// isOutdated reports whether the node's version lacks a feature that a job can require.
func (n *node) isOutdated() bool { return !n.view.Info.Features.Has(messages.JobFeatures) }

func (n *node) canRunImages() bool {
	return n.view.Info.GetUsableFeatures().Has(messages.FeatureImages)
}

func (n *node) hasLabels(labels []messages.Label) bool {
	for _, label := range labels {
		if !slices.Contains(n.view.Info.Labels, label) {
			return false
		}
	}
	return true
}

// isEquivalentTo reports whether n and otherNode have the same resources and features, and are unreserved or reserved
// equally by one gang.
func (n *node) isEquivalentTo(otherNode *node) bool {
	isSameGangReservation := func(a, b *reservation) bool {
		return a.ask == b.ask && a.ask.IsGang && a.IsPartial && b.IsPartial && a.Size == b.Size
	}
	return n.freeResources == otherNode.freeResources && n.getCapacity() == otherNode.getCapacity() &&
		n.indexedFree == otherNode.indexedFree && n.OwnBounds[boundFree] == otherNode.OwnBounds[boundFree] &&
		n.isOpen() == otherNode.isOpen() && n.view.Info.GetUsableFeatures() == otherNode.view.Info.GetUsableFeatures() &&
		n.advanceReservations == nil && otherNode.advanceReservations == nil &&
		slices.EqualFunc(n.reservations, otherNode.reservations, isSameGangReservation)
}

func (n *node) countContainersOf(a *app) (count int32) {
	for _, c := range n.containers {
		if c.appState.app == a {
			count++
		}
	}
	return count
}

func (e *Engine) ensureNode(name messages.NodeName) *node {
	n := e.nodes[name]
	if n == nil {
		n = &node{partition: e.ensurePartition(""), isInShard: true, tieBreaker: e.nextSequence()}
		n.Item, n.view.Info.Name, e.nodes[name] = n, name, n
		e.sortedNodes = nil
		if !e.isPrimary() {
			hash := fnv.New32a()
			hash.Write([]byte(name))
			n.isInShard = int(hash.Sum32()%uint32(e.role.Planners)) == e.role.Index
		}
	}
	return n
}

// SetNode applies the view that a node link reports for its node.
func (e *Engine) SetNode(view *messages.NodeView) {
	n, status := e.ensureNode(view.Info.Name), getNodeStatus(view)
	if n.isPresent() == (status == nodePresent) && hasSameSchedulingAttributes(&n.view.Info, &view.Info) {
		n.view = *view
	} else {
		e.detachNode(n)
		n.view = *view
		if status != nodeUnknown {
			e.moveToPartition(n, e.ensurePartition(view.Info.Partition))
		}
		if status == nodePresent {
			e.attachNode(n)
		}
	}
	n.status = status
	n.setUsage(n.usedResources)
	e.assignAdvanceReservations(n)
	e.markNodeDirty(n, true)
	e.preemption.hasStateChanged = true
}

func hasSameSchedulingAttributes(a, b *messages.NodeInfo) bool {
	return a.Capacity == b.Capacity && a.Partition == b.Partition && a.Rack == b.Rack &&
		slices.Equal(a.Labels, b.Labels) && a.Features == b.Features && a.GetUsableFeatures() == b.GetUsableFeatures()
}

func (e *Engine) detachNode(n *node) {
	if !n.isPresent() {
		return
	}
	p, rack := n.partition, n.view.Info.Rack
	p.total, p.freeResources, p.needsRebuild = p.total.Sub(n.getCapacity()), p.freeResources.Sub(n.indexedFree), true
	p.nodeIndex.Remove(&n.Entry)
	p.countNodeCapacity(n.getCapacity(), -1)
	lastNode := p.nodes[len(p.nodes)-1]
	p.nodes[n.partitionIndex], lastNode.partitionIndex = lastNode, n.partitionIndex
	p.nodes = p.nodes[:len(p.nodes)-1]
	e.racks[rack] = slices.DeleteFunc(e.racks[rack], func(otherNode *node) bool { return otherNode == n })
	for _, label := range n.view.Info.Labels {
		if p.nodesByLabel[label] = deleteLast(p.nodesByLabel[label], n); len(p.nodesByLabel[label]) == 0 {
			delete(p.nodesByLabel, label)
		}
	}
	n.status, n.indexedFree = nodeAbsent, messages.Resources{}
	e.countPresentNode(n, -1)
}

func (e *Engine) attachNode(n *node) {
	p, rack := n.partition, n.view.Info.Rack
	p.total, p.needsRebuild = p.total.Add(n.getCapacity()), true
	n.status, n.partitionIndex, p.nodes = nodePresent, len(p.nodes), append(p.nodes, n)
	e.racks[rack] = append(e.racks[rack], n)
	for _, label := range n.view.Info.Labels {
		p.nodesByLabel[label] = append(p.nodesByLabel[label], n)
	}
	p.countNodeCapacity(n.getCapacity(), 1)
	e.countPresentNode(n, 1)
}

// countPresentNode adds delta to each count of present nodes that includes n.
func (e *Engine) countPresentNode(n *node, delta int) {
	e.presentNodeCount += delta
	if n.isOutdated() {
		e.outdatedNodeCount += delta
	}
	if !n.canRunImages() {
		e.nodeWithoutImagesCount += delta
	}
}

// moveToPartition moves n and the usage of its containers to target, because usage is accounted to the node's
// partition.
func (e *Engine) moveToPartition(n *node, target *partition) {
	if n.partition == target {
		return
	}
	n.partition.changedNodes = slices.DeleteFunc(n.partition.changedNodes, func(otherNode *node) bool {
		return otherNode == n
	})
	n.partition, n.hasChanged = target, false
	for _, c := range n.containers {
		e.addUsage(c, -1)
		c.appState = e.ensureAppState(c.appState.app, target)
		e.addUsage(c, 1)
	}
}

// markNodeDirty records that n's index entry is stale. Set needsOffer if n may have become usable without gaining free
// capacity.
func (e *Engine) markNodeDirty(n *node, needsOffer bool) {
	if !n.isDirty {
		n.isDirty = true
		e.dirtyNodes = append(e.dirtyNodes, n)
	}
	if needsOffer {
		n.markChanged()
	}
}

// markChanged queues n to be offered to the blocked asks.
func (n *node) markChanged() {
	n.partition.engine.operationCount++
	n.partition.invalidateFailedSearches()
	if !n.hasChanged {
		n.hasChanged = true
		n.partition.changedNodes = append(n.partition.changedNodes, n)
	}
}

func (e *Engine) reindexNode(n *node) {
	n.isDirty = false
	if !n.isPresent() {
		if n.status == nodeUnknown && len(n.containers)+len(n.reservations) == 0 && e.nodes[n.getName()] == n {
			delete(e.nodes, n.getName())
			e.sortedNodes = nil
		}
		return
	}
	p, freeResources := n.partition, messages.Resources{}
	bounds := treap.BoundSet{treap.EmptyBound, treap.EmptyBound, treap.NewBound(n.getCapacity()).Invert()}
	load := getDominantRatio(n.usedResources, n.getCapacity())
	// A secondary planner skips nodes above half load, where it would race the primary for the remaining capacity.
	if n.isOpen() && (e.isPrimary() || n.isInShard && load <= 0.5 && len(n.reservations) == 0) {
		freeResources = n.getFreeResources().Max(messages.Resources{})
		bounds[boundFree] = treap.NewBound(freeResources).Invert()
		if len(n.reservations) == 0 {
			bounds[boundReservable] = bounds[boundCapacity]
		}
	}
	if !freeResources.Fits(n.indexedFree) {
		n.markChanged()
	}
	p.freeResources, n.indexedFree = p.freeResources.Add(freeResources).Sub(n.indexedFree), freeResources
	if n.advanceReservations != nil {
		n.addReservationStart(&bounds)
	}
	p.nodeIndex.Upsert(&n.Entry, e.placement.rankNode(n, load), &bounds)
	for _, res := range n.reservations {
		e.updateStartTime(res)
	}
}
