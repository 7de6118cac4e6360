package policy

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// longSearchNodeCount is the number of nodes that a search must visit before it caches further matches in
// ask.candidates.
const longSearchNodeCount = 64

// rareLabelNodeCount is the number of nodes up to which a search always uses the list of a required label.
const rareLabelNodeCount = 32

// failedSearchKey identifies unconstrained asks for which no node has free capacity. It is cached until the partition's
// version changes.
type failedSearchKey struct {
	exclusion exclusionKey
	size      messages.Resources
	limit     messages.Duration
	queue     *queue
	// These fields determine which reservations the ask may use. user and score are set only under userSharing.
	tier  int64
	user  *userState
	score float64
}

// nodeSearch iterates over a partition's nodes for an ask: preferred hosts, then preferred racks, then all others, each
// group in placement order.
type nodeSearch struct {
	ask       *ask
	partition *partition
	// maxLocality is the worst locality level to visit.
	maxLocality messages.Locality
	boundKind   int
	// prefersLeastLoaded visits the least loaded node first, whatever the placement.
	prefersLeastLoaded bool
	acceptsNode        func(*node) bool
	visitedCount       int
}

// forEach calls visitNode on each accepted node, until visitNode returns false.
func (s *nodeSearch) forEach(visitNode func(*node) bool) {
	pendingAsk, e := s.ask, s.partition.engine
	isMatch := func(n *node, level messages.Locality) bool {
		s.visitedCount++
		e.operationCount++
		return n != nil && n.isPresent() && n.partition == s.partition && pendingAsk.getLocalityOn(n) == level &&
			s.acceptsNode(n)
	}
	var preferredNodes []*node
	for _, host := range pendingAsk.Hosts {
		if n := e.nodes[messages.NodeName(host.Name)]; isMatch(n, messages.OnHost) {
			preferredNodes = append(preferredNodes, n)
		}
	}
	if !visitInRankOrder(preferredNodes, false, visitNode) || s.maxLocality == messages.OnHost {
		return
	}
	preferredNodes = nil
	if len(pendingAsk.racks) > 0 {
		for _, rack := range actors.SortedKeys(pendingAsk.racks) {
			for _, n := range e.racks[rack] {
				if isMatch(n, messages.OnRack) {
					preferredNodes = append(preferredNodes, n)
				}
			}
		}
	}
	if !visitInRankOrder(preferredNodes, false, visitNode) || s.maxLocality == messages.OnRack || pendingAsk.IsStrict {
		return
	}
	if ownNodes, isComplete := pendingAsk.listOwnNodes(s.partition); isComplete {
		visitInRankOrder(slices.DeleteFunc(ownNodes, func(n *node) bool { return !isMatch(n, messages.Anywhere) }), false, visitNode)
		return
	}
	sizeBound := treap.NewBound(pendingAsk.Size).Invert()
	visitMatchingNode := func(n *node) bool { return !isMatch(n, messages.Anywhere) || visitNode(n) }
	if e.advance.unexpired != nil {
		s.scanAroundReservations(sizeBound, visitMatchingNode)
	} else {
		s.scanIndex(sizeBound, visitMatchingNode)
	}
}

// visitInRankOrder sorts nodes and visits each once. It reports whether visitNode always returned true.
func visitInRankOrder(nodes []*node, isReversed bool, visitNode func(*node) bool) bool {
	slices.SortFunc(nodes, func(a, b *node) int { return a.Rank.Compare(&b.Rank) })
	if isReversed {
		slices.Reverse(nodes)
	}
	return !slices.ContainsFunc(slices.Compact(nodes), func(n *node) bool { return !visitNode(n) })
}

// scanIndex visits the nodes whose bound is within limit, and reports whether visitNode always returned true.
func (s *nodeSearch) scanIndex(limit treap.Bound, visitNode func(*node) bool) bool {
	f := treap.NewFilter(s.boundKind, limit)
	isReversed := s.prefersLeastLoaded && s.partition.engine.placement.fillsNodes()
	if labelledNodes, isRare := s.findRareLabelNodes(); isRare {
		isExcluded := func(n *node) bool { return !n.OwnBounds[s.boundKind].IsWithin(&limit) }
		return visitInRankOrder(slices.DeleteFunc(slices.Clone(labelledNodes), isExcluded), isReversed, visitNode)
	}
	if isReversed {
		return s.partition.nodeIndex.ScanReverse(&f, visitNode)
	}
	return s.partition.nodeIndex.Scan(&f, visitNode)
}

// findRareLabelNodes returns the nodes with the rarest label that the ask requires, if sorting them is cheaper than
// scanning the index. A search for free capacity runs for every grant, so its threshold is lower.
func (s *nodeSearch) findRareLabelNodes() (nodes []*node, isRare bool) {
	maxCount := rareLabelNodeCount
	if s.boundKind != boundFree {
		maxCount = max(maxCount, len(s.partition.nodes)/8)
	}
	for _, label := range s.ask.RequiredLabels {
		if labelledNodes := s.partition.nodesByLabel[label]; len(labelledNodes) <= maxCount {
			nodes, maxCount, isRare = labelledNodes, len(labelledNodes), true
		}
	}
	return nodes, isRare
}

// fitsNow reports whether pendingAsk can be placed on n now, ignoring limits and locality delay.
func (e *Engine) fitsNow(pendingAsk *ask, n *node) bool {
	return n.OwnBounds[boundFree] != treap.EmptyBound && n.isPresent() &&
		pendingAsk.getSizeOn(n).Fits(e.getAvailableResources(pendingAsk, n)) &&
		pendingAsk.canPlaceOn(n) && e.isWithinLimitsOn(pendingAsk, n)
}

// findBestNode returns the best node of p with free capacity for pendingAsk, or nil.
func (e *Engine) findBestNode(pendingAsk *ask, p *partition) *node {
	for len(pendingAsk.candidates) > 0 {
		n := pendingAsk.candidates[0]
		pendingAsk.candidates = pendingAsk.candidates[1:]
		if n.partition == p && e.fitsNow(pendingAsk, n) && e.isLocalityAllowed(pendingAsk, pendingAsk.getLocalityOn(n)) {
			return n
		}
	}
	key := failedSearchKey{exclusion: pendingAsk.getExclusionKey(), size: pendingAsk.Size}
	if len(p.reservations) > 0 {
		s := pendingAsk.appState
		key.limit, key.queue, key.tier = pendingAsk.MaxRuntime, s.app.queue, s.app.getOwnTier()
		if s.app.queue.sharesByUser() {
			key.user, key.score = s.userState, s.getScore()
		}
	}
	isCacheable := pendingAsk.isUnconstrained() && pendingAsk.isSupportedEverywhere() && !p.hasStalledGang() &&
		!pendingAsk.appState.aging.isPromoted &&
		len(pendingAsk.nodeReservations)+len(pendingAsk.partialReservations) == 0
	if _, isCached := p.failedSearches[key]; isCached && isCacheable {
		return nil
	}
	var bestNode *node
	s := nodeSearch{
		ask: pendingAsk, partition: p, maxLocality: e.getAllowedLocality(pendingAsk), boundKind: boundFree,
		acceptsNode: func(n *node) bool { return e.fitsNow(pendingAsk, n) },
	}
	s.forEach(func(n *node) bool {
		if bestNode == nil {
			bestNode = n
		} else if pendingAsk.getLocalityOn(n) == pendingAsk.getLocalityOn(bestNode) {
			pendingAsk.candidates = append(pendingAsk.candidates, n)
		} else {
			return false
		}
		return s.visitedCount > longSearchNodeCount &&
			len(pendingAsk.candidates)+1 < min(int(pendingAsk.ContainerCount), s.visitedCount)
	})
	if bestNode == nil && isCacheable {
		p.failedSearches[key] = struct{}{}
	}
	return bestNode
}

// isFeasible reports whether p's nodes, if empty, could run one container of pendingAsk, or all members of a gang.
func (e *Engine) isFeasible(pendingAsk *ask, p *partition) bool {
	missingCount := int64(1)
	if pendingAsk.IsGang {
		missingCount = int64(pendingAsk.ContainerCount)
	}
	s := nodeSearch{ask: pendingAsk, partition: p, maxLocality: messages.Anywhere, boundKind: boundCapacity,
		acceptsNode: pendingAsk.matchesNode}
	s.forEach(func(n *node) bool {
		missingCount -= pendingAsk.countFittingPerNode(n, n.getCapacity())
		return missingCount > 0
	})
	return missingCount <= 0
}

// canEverRun reports whether pendingAsk could start if the present nodes were empty.
func (e *Engine) canEverRun(pendingAsk *ask) bool {
	return !pendingAsk.isOverBudget() &&
		(e.isFeasible(pendingAsk, pendingAsk.appState.getPartition()) || e.hasLender(pendingAsk))
}

// hasFreeNodes reports whether p has free capacity for one container of pendingAsk, or for all members of a gang, at
// any locality level.
func (e *Engine) hasFreeNodes(pendingAsk *ask, p *partition) bool {
	missingCount := countFittingContainers(pendingAsk.Size, pendingAsk.getGrantSize())
	s := nodeSearch{ask: pendingAsk, partition: p, maxLocality: messages.Anywhere, boundKind: boundFree}
	s.acceptsNode = func(n *node) bool { return e.fitsNow(pendingAsk, n) }
	s.forEach(func(n *node) bool {
		missingCount -= pendingAsk.countFittingPerNode(n, e.getAvailableResources(pendingAsk, n))
		return missingCount > 0
	})
	return missingCount <= 0
}
