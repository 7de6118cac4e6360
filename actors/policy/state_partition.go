package policy

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// partition is the state of one node partition: its nodes, and a tree of queueStates that mirrors the queue tree.
type partition struct {
	engine *Engine
	name   messages.Partition
	total  messages.Resources
	// freeResources is the free capacity of the nodes on which this planner may allocate.
	freeResources messages.Resources
	nodes         []*node
	nodeIndex     treap.Tree[*node]
	nodesByLabel  map[messages.Label][]*node
	root          *queueState
	apps          map[*appState]struct{}
	// nodeCountByCapacity has an entry for each distinct capacity of nodes.
	nodeCountByCapacity map[messages.Resources]int

	needsRebuild, areSharesStale bool
	// version is incremented whenever capacity becomes available on a node, which invalidates every failed search.
	version        uint64
	failedSearches map[failedSearchKey]struct{}
	// changedNodes lists the nodes that have gained available capacity since their last offer.
	changedNodes []*node
	// blockedLeaves contains the leaves with an ask that waits for a changed node or for a limit.
	blockedLeaves    btree.Map[messages.QueuePath, *queueState]
	constraintGroups constraintGroups
	// limitsChanged is set if a limit may have changed since the last call of unblockAsks.
	limitsChanged bool

	reservations map[*reservation]struct{}
	// reservedNodeCountByUser counts the node reservations of each user who has one.
	reservedNodeCountByUser map[messages.UserName]int
	// deferredAsks lists the asks whose isReservationDeferred is set.
	deferredAsks []*ask
	// reservingGang is the only gang that may have partial reservations, so that two gangs cannot deadlock.
	reservingGang *ask
	nextReview    messages.Time
	// reservedQuotas lists the quotas that have a queue reservation.
	reservedQuotas            []quota
	nextQueueReservationCheck messages.Time
	// sampleCursor is the index in nodes after which findEarlierNode starts its next sample.
	sampleCursor int

	// agingTime is the wall time of the last applyElapsedTime. nextPromotionTime is the earliest of the users'.
	agingTime, nextPromotionTime messages.Time
	// hasVacatedReservation is set when an ask in a leaf that shares by user starts and releases a reservation. The pass
	// then lets the first asks reserve again, before it offers more nodes to the asks behind them.
	hasVacatedReservation bool
	// rerankedLeaves lists the leaves in which an ask may now outrank a reservation's owner.
	rerankedLeaves []*queueState
}

// ensurePartition returns the named partition, creating it if it does not exist.
func (e *Engine) ensurePartition(name messages.Partition) *partition {
	index, found := slices.BinarySearchFunc(e.partitions, name, func(p *partition, name messages.Partition) int {
		return cmp.Compare(p.name, name)
	})
	if !found {
		p := &partition{
			engine: e, name: name, apps: map[*appState]struct{}{}, reservations: map[*reservation]struct{}{},
			failedSearches: map[failedSearchKey]struct{}{}, version: 1, nodesByLabel: map[messages.Label][]*node{},
			nodeCountByCapacity: map[messages.Resources]int{}, reservedNodeCountByUser: map[messages.UserName]int{},
		}
		p.root = p.ensureQueueState(e.root)
		e.partitions = slices.Insert(e.partitions, index, p)
	}
	return e.partitions[index]
}

func (p *partition) invalidateFailedSearches() {
	p.version++
	if len(p.failedSearches) > 0 {
		p.failedSearches = map[failedSearchKey]struct{}{}
	}
}

func (e *Engine) removePartition(p *partition) {
	e.partitions = slices.DeleteFunc(e.partitions, func(otherPartition *partition) bool { return otherPartition == p })
	for _, q := range e.queues {
		delete(q.states, p)
	}
}

// getMaxFree returns the per-resource maximum of the free capacity of p's nodes. exists is false if no node is
// schedulable.
func (p *partition) getMaxFree() (maxFree treap.Bound, exists bool) {
	invertedBound := p.nodeIndex.GetMinBounds()[boundFree]
	if invertedBound == treap.EmptyBound {
		return maxFree, false
	}
	return invertedBound.Invert().WithUnboundedDuration(), true
}

// drainChangedNodes calls offerNode on each changed node, in placement order if any ask is blocked. A node for which
// offerNode returns true stays in changedNodes.
func (p *partition) drainChangedNodes(offerNode func(*node) (shouldRequeue bool)) {
	nodes := p.changedNodes
	p.changedNodes = nil
	if p.blockedLeaves.Len() > 0 {
		slices.SortFunc(nodes, func(a, b *node) int { return a.Rank.Compare(&b.Rank) })
	}
	for _, n := range nodes {
		n.hasChanged = false
		if offerNode(n) && !n.hasChanged {
			n.hasChanged, p.changedNodes = true, append(p.changedNodes, n)
		}
	}
	if p.changedNodes == nil {
		clear(nodes)
		p.changedNodes = nodes[:0]
	}
	p.limitsChanged = true
}

// isLending reports whether p's idle nodes may serve asks of the default partition.
func (e *Engine) isLending(p *partition) bool {
	return p.name != "" && e.isPrimary() &&
		slices.Contains(e.config.Partitions, messages.PartitionSettings{Name: p.name, IsShared: true})
}
