package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// allocationPass is the state of the allocate phase in one partition.
type allocationPass struct {
	*Engine
	partition    *partition
	number       uint64
	attemptsLeft int
	// fruitlessSearchCost bounds the users visited, since the last blockUnplaceableAsks, to find asks that were blocked.
	fruitlessSearchCost int
	// declinedNode, unless nil, is a node that every ask has declined since the last decision, for reasons that apply
	// to each equivalent node.
	declinedNode *node
}

// runAllocatePhase grants containers in p until no ask can be served or the decision budget is exhausted. The first
// searching ask selects the node to offer; an ask that finds no node is blocked, and may reserve. See searchState.
func (e *Engine) runAllocatePhase(p *partition) {
	pass := allocationPass{Engine: e, partition: p, number: e.nextSequence(), attemptsLeft: e.getAttemptLimit()}
	e.unblockAsks(p)
	e.refreshIndexes()
	for e.decisionBudget > 0 &&
		(pass.serveNextAsk() || pass.offerChangedNodes() || e.unblockAsks(p) || p.reofferAfterRankChange()) {
		e.refreshIndexes()
	}
	if hasTriedAllAsks := pass.attemptsLeft >= deferringAttempts; hasTriedAllAsks || !e.limitsReservations {
		e.resumeDeferredAsks(p)
		e.refreshIndexes()
	}
}

// serveNextAsk serves the first ask in scheduling order that has not searched for a node or needs a reservation. It
// reports whether such an ask exists.
func (p *allocationPass) serveNextAsk() bool {
	if p.partition.hasVacatedReservation {
		p.partition.hasVacatedReservation = false
		p.number, p.attemptsLeft = p.nextSequence(), p.getAttemptLimit()
	}
	freeBound, hasFreeNode := p.partition.getMaxFree()
	f := treap.Filter{Limits: treap.BoundSet{boundSearching: freeBound, boundReserving: treap.MaxBound}}
	f.IsEnabled[boundSearching], f.IsEnabled[boundReserving] = hasFreeNode, hasFreeNode && p.attemptsLeft > 0
	canSearch := func(pendingAsk *ask) bool {
		return !pendingAsk.isBlocked() && new(pendingAsk.getBound()).IsWithin(&freeBound)
	}
	canReserve := func(pendingAsk *ask) bool {
		return p.attemptsLeft > 0 && pendingAsk.lastReservePass != p.number &&
			pendingAsk.appState.getLeaf().skipReservePass != p.number && p.needsReservation(pendingAsk)
	}
	search := askSearch{
		acceptsAsk: func(pendingAsk *ask) bool { return canSearch(pendingAsk) || canReserve(pendingAsk) },
		passNumber: p.number,
	}
	pendingAsk := search.findFirstAsk(p.partition.root, f)
	if pendingAsk == nil {
		return false
	}
	replacedReservation, isAllowed := p.checkLimits(pendingAsk)
	if isAllowed && p.placeAsk(pendingAsk, canSearch(pendingAsk)) {
		return true
	}
	if canSearch(pendingAsk) {
		p.markBlocked(pendingAsk, !isAllowed)
		p.fruitlessSearchCost += len(pendingAsk.appState.getLeaf().users)
	}
	if canReserve(pendingAsk) && (!isAllowed || replacedReservation != nil || !p.reserveForAsk(pendingAsk)) {
		p.recordFailedAttempt(pendingAsk)
	}
	if p.fruitlessSearchCost > minBulkBlockCost+4*len(p.partition.apps) {
		p.blockUnplaceableAsks(treap.NewFilter(boundSearching, freeBound), canSearch)
	}
	return true
}

// minBulkBlockCost is the fruitlessSearchCost below which asks are blocked only one at a time.
const minBulkBlockCost = 1 << 16

// blockUnplaceableAsks blocks, in one traversal, the asks that pass f and canSearch and that cannot start now. After a
// restart or a change of the nodes all asks search, and blocking them one at a time would take a search for each.
func (p *allocationPass) blockUnplaceableAsks(f treap.Filter, canSearch func(*ask) bool) {
	p.fruitlessSearchCost = 0
	p.refreshIndexes()
	for _, s := range p.partition.root.appendMatchingApps(nil, &f) {
		for _, pendingAsk := range s.asks {
			// An ask with locality preferences must search in order, because a search may relax them.
			if !pendingAsk.isEligible() || !canSearch(pendingAsk) || len(pendingAsk.Hosts)+len(pendingAsk.Racks) > 0 {
				continue
			}
			if _, isAllowed := p.checkLimits(pendingAsk); !isAllowed || !p.hasFreeNodes(pendingAsk, p.partition) {
				p.markBlocked(pendingAsk, !isAllowed)
			}
		}
	}
}

// placeAsk offers the best node for pendingAsk. It reports whether any ask received a decision, or pendingAsk's
// locality was relaxed.
func (p *allocationPass) placeAsk(pendingAsk *ask, isSearching bool) bool {
	var n *node
	p.advanceLocalityDelay(pendingAsk, false)
	switch {
	case pendingAsk.IsGang:
		if members := p.findGangNodes(pendingAsk); members != nil {
			n = members[0]
		}
	case isSearching:
		n = p.findBestNode(pendingAsk, p.partition)
	case pendingAsk.isBlocked():
		isUsable := func(n *node) bool {
			return p.fitsNow(pendingAsk, n) && p.isLocalityAllowed(pendingAsk, pendingAsk.getLocalityOn(n))
		}
		if index := slices.IndexFunc(p.partition.changedNodes, isUsable); index >= 0 {
			n = p.partition.changedNodes[index]
		}
	}
	if n == nil {
		return isSearching && p.relaxLocality(pendingAsk)
	}
	if p.offerNode(n) {
		return true
	}
	// offerNode offers a reserved node only for backfill, but pendingAsk may bypass the reservation for another reason.
	plan, ok := p.evaluateNode(pendingAsk, n)
	if ok {
		p.executeGrant(&plan, n)
	}
	return ok
}

// offerChangedNodes offers each changed node to the blocked asks, and reports whether there was any such node.
func (p *allocationPass) offerChangedNodes() bool {
	if len(p.partition.changedNodes) == 0 {
		return false
	}
	fillsNodes := p.placement.fillsNodes()
	p.declinedNode = nil
	p.partition.drainChangedNodes(func(n *node) (shouldRequeue bool) {
		shouldRequeue = p.decisionBudget <= 0 || p.partition.hasVacatedReservation || p.offerChangedNode(n)
		for shouldRequeue && p.decisionBudget > 0 && fillsNodes {
			shouldRequeue = p.offerNode(n)
		}
		return shouldRequeue
	})
	return true
}

// offerChangedNode is offerNode, but does not search the asks again for each of many equivalent nodes, such as the idle
// nodes that a gang has reserved.
func (p *allocationPass) offerChangedNode(n *node) (hasDecided bool) {
	if p.declinedNode != nil && n.isEquivalentTo(p.declinedNode) {
		hasDecided = p.serveReservations(n)
	} else {
		previousCount := p.nodeSpecificOfferCount
		hasDecided = p.offerNode(n)
		if p.nodeSpecificOfferCount == previousCount && len(p.partition.constraintGroups.byKey) == 0 {
			p.declinedNode = n
		}
	}
	if hasDecided {
		p.declinedNode = nil
	}
	return hasDecided
}

// grantPlan is a grant that has passed every check and has not been proposed yet.
type grantPlan struct {
	ask   *ask
	level messages.Locality
	// source is the reservation that the grant consumes, or nil.
	source *reservation
	// gangNodes contains one node for each member, if the ask is a gang.
	gangNodes []*node
}

// offerNode makes at most one decision for n, like a node heartbeat in YARN, and reports whether it made a decision. It
// serves the preemptors first, then n's node reservation, then the queues in order.
func (e *Engine) offerNode(n *node) bool {
	if len(n.reservations) > 0 && e.serveReservations(n) {
		return true
	}
	freeBound := treap.NewBound(n.indexedFree)
	var search askSearch
	if res := n.findNodeReservation(); res != nil {
		// Only backfill is possible on a reserved node.
		res.ask.renewalCount++
		if res.start <= e.now {
			return false
		}
		freeBound = freeBound.WithDuration(max(res.start, res.ask.getDelayLimit()).Sub(e.now))
		search.getMaxRuntime = func(us *userState) messages.Duration {
			return us.getBackfillEnd(res.ask, res.start).Sub(e.now)
		}
	}
	e.limitLeadTime(&freeBound, n)
	return n.isOpen() && n.OwnBounds[boundFree] != treap.EmptyBound && e.offerToQueue(n, n.partition.root, freeBound, search)
}

func (e *Engine) offerToQueue(n *node, qs *queueState, freeBound treap.Bound, search askSearch) bool {
	var selectedPlan grantPlan
	search.acceptsAsk = func(pendingAsk *ask) bool {
		c, ok := e.evaluateNode(pendingAsk, n)
		if ok {
			selectedPlan = c
		}
		return ok
	}
	groups := n.partition.constraintGroups.findSatisfiedGroups(n, freeBound)
	if search.findFirstAsk(qs, newOfferFilter(freeBound, groups)) == nil {
		return false
	}
	e.executeGrant(&selectedPlan, n)
	return true
}

// evaluateNode checks whether pendingAsk can be granted on n. If it fails only for lack of free capacity, the returned
// plan has its ask set.
func (e *Engine) evaluateNode(pendingAsk *ask, n *node) (plan grantPlan, ok bool) {
	// Each idle reserved node is offered to every waiting gang, so this check precedes the slower ones. A gang with
	// preferences must still count the offer.
	if pendingAsk.IsGang && pendingAsk.hosts == nil && pendingAsk.isKnownNotToFit() {
		return plan, false
	}
	if pendingAsk.distinguishesNodes() {
		e.nodeSpecificOfferCount++
	}
	level := pendingAsk.getLocalityOn(n)
	if level == 0 || !pendingAsk.canPlaceOn(n) {
		return plan, false
	}
	replacedReservation, isAllowed := e.checkLimits(pendingAsk)
	if !isAllowed {
		return plan, false
	}
	e.advanceLocalityDelay(pendingAsk, true)
	if !e.isLocalityAllowed(pendingAsk, level) {
		return plan, false
	}
	plan = grantPlan{ask: pendingAsk, level: level, source: replacedReservation}
	if pendingAsk.IsGang {
		plan.gangNodes = e.findGangNodes(pendingAsk)
		return plan, plan.gangNodes != nil
	}
	if !pendingAsk.getSizeOn(n).Fits(e.getAvailableResources(pendingAsk, n)) || !e.isWithinLimitsOn(pendingAsk, n) {
		return plan, false
	}
	if existingReservation := pendingAsk.findReservationOn(n); existingReservation != nil {
		plan.source = existingReservation
	} else if plan.source == nil && e.countsReservationsAsUsage() && !e.isBelowReservationLimit(pendingAsk) {
		if !e.canReplaceReservation(pendingAsk) {
			return plan, false
		}
		plan.source = pendingAsk.nodeReservations[0]
	}
	return plan, true
}

func (e *Engine) executeGrant(plan *grantPlan, n *node) {
	if plan.gangNodes == nil {
		e.proposeGrant(plan.ask, n, plan.level, plan.source)
	} else {
		for _, member := range e.sortMembersByName(plan.ask, plan.gangNodes) {
			e.proposeGrant(plan.ask, member, plan.ask.getLocalityOn(member), nil)
		}
		// The placement breaks ties by the order in which it selected the nodes, which their names must not change.
		for _, member := range plan.gangNodes {
			e.placement.recordGrant(e, member)
		}
	}
	e.refreshIndexes()
}

// isKnownNotToFit reports whether a search for the nodes of the gang a would fail, without visiting a node.
func (a *ask) isKnownNotToFit() bool {
	p := a.appState.getPartition()
	return p.version <= a.failedVersion && a.hosts == nil || !a.getGrantSize().Fits(p.freeResources)
}

// findGangNodes returns a node for every member of the gang pendingAsk, or nil.
func (e *Engine) findGangNodes(pendingAsk *ask) []*node {
	p, count := pendingAsk.appState.getPartition(), int(pendingAsk.ContainerCount)
	if pendingAsk.isKnownNotToFit() {
		return nil
	}
	var nodes []*node
	var counts []int64
	var total int64
	fillsNodes := e.placement.fillsNodes()
	s := nodeSearch{
		ask: pendingAsk, partition: p, maxLocality: e.getAllowedLocality(pendingAsk), boundKind: boundFree,
		acceptsNode: func(n *node) bool { return e.fitsNow(pendingAsk, n) },
	}
	s.forEach(func(n *node) bool {
		if total >= int64(count) && (fillsNodes || pendingAsk.getLocalityOn(n) != pendingAsk.getLocalityOn(nodes[0])) {
			return false
		}
		maxCount := min(countFittingContainers(pendingAsk.getSizeOn(n), e.getAvailableResources(pendingAsk, n)),
			int64(pendingAsk.countAllowedOn(n)))
		nodes, counts, total = append(nodes, n), append(counts, maxCount), total+maxCount
		return len(nodes) < count
	})
	if total < int64(count) {
		// Each later version adds capacity on one node, so several are needed to make up a large deficit.
		maxCountPerNode := max(1, countFittingContainers(pendingAsk.Size, p.getMaxCapacity()))
		pendingAsk.failedVersion = p.version + uint64((int64(count)-total-1)/maxCountPerNode)
		return nil
	}
	members := assignMembers(nodes, counts, count, fillsNodes)
	return fitGangToLimits(pendingAsk, members, func() []*node { return slices.Collect(s.forEach) }, getNodeItself)
}

// sortMembersByName returns members, the nodes of the gang pendingAsk, in order of name. The host list that every
// member receives is then a few runs; see messages.ListVariable.
func (e *Engine) sortMembersByName(pendingAsk *ask, members []*node) []*node {
	countByNode := make(map[*node]int64, len(members))
	for _, member := range members {
		countByNode[member]++
	}
	nodes := slices.SortedFunc(maps.Keys(countByNode), func(a, b *node) int {
		return cmp.Or(cmp.Compare(pendingAsk.getLocalityOn(a), pendingAsk.getLocalityOn(b)),
			a.getName().CompareNumerically(b.getName()))
	})
	counts := make([]int64, len(nodes))
	for i, n := range nodes {
		counts[i] = countByNode[n]
	}
	return assignMembers(nodes, counts, len(members), e.placement.fillsNodes())
}

// assignMembers returns a node for each of memberCount members, consuming counts, the number that fit on each of nodes.
// It visits the nodes round-robin, unless fillsNodes is set.
func assignMembers(nodes []*node, counts []int64, memberCount int, fillsNodes bool) []*node {
	members := make([]*node, 0, memberCount)
	for len(members) < memberCount {
		for i, n := range nodes {
			for isFirst := true; counts[i] > 0 && len(members) < memberCount && (isFirst || fillsNodes); isFirst = false {
				members, counts[i] = append(members, n), counts[i]-1
			}
		}
	}
	return members
}

// serveReservations makes at most one decision about n's reservations, and reports whether it made a decision.
func (e *Engine) serveReservations(n *node) bool {
	if !e.isPrimary() {
		return false
	}
	for _, res := range n.reservations {
		pendingAsk := res.ask
		if !e.isReservationValid(res) {
			e.releaseReservation(res)
			e.refreshIndexes()
			return true
		}
		if !res.IsPartial && e.offerToHigherPriority(res) {
			return true
		}
		if pendingAsk.IsGang || !pendingAsk.isEligible() {
			continue
		}
		if pendingAsk.getSizeOn(n).Fits(e.getAvailableResources(pendingAsk, n)) && e.canConsumeReservation(res) {
			e.executeGrant(&grantPlan{ask: pendingAsk, level: pendingAsk.getLocalityOn(n), source: res}, n)
			return true
		}
		if res.IsPartial && !slices.ContainsFunc(n.containers, (*container).isTerminating) {
			// No container on n is terminating, so no further capacity will be freed for the reservation.
			e.releaseReservation(res)
			e.refreshIndexes()
			return true
		}
	}
	return false
}

// isReservationValid reports whether the ask of res can still use the reservation.
func (e *Engine) isReservationValid(res *reservation) bool {
	pendingAsk, n := res.ask, res.node
	switch {
	case pendingAsk.ContainerCount == 0 || !pendingAsk.getApp().isRunnable || pendingAsk.isOverBudget():
		return false
	case !n.isOpen() || n.partition != pendingAsk.appState.getPartition() || pendingAsk.getLocalityOn(n) == 0 || !pendingAsk.canPlaceOn(n):
		return false
	case pendingAsk.IsExclusive && res.Size != n.getCapacity():
		return false
	case res.IsPartial:
		return !pendingAsk.IsGang || n.partition.reservingGang == pendingAsk
	case !e.canStartWhenReady(res):
		return false
	case n.findNodeReservation() != res || e.config.Reservations.Mode == messages.ReserveOff:
		return false
	}
	return e.countsReservationsAsUsage() || e.isWithinLimits(pendingAsk, pendingAsk.getSizeOn(n), messages.Resources{})
}

// canConsumeReservation reports whether the limits allow a grant that consumes res. A node reservation that counts as
// usage has already passed the limits.
func (e *Engine) canConsumeReservation(res *reservation) bool {
	pendingAsk := res.ask
	return res.IsPartial && pendingAsk.canConsumePartial(res.node) || !res.IsPartial && e.countsReservationsAsUsage() ||
		e.isWithinLimits(pendingAsk, pendingAsk.getSizeOn(res.node), messages.Resources{})
}

// offerToHigherPriority offers the node of res to the applications with a higher priority in its owner's queue.
func (e *Engine) offerToHigherPriority(res *reservation) bool {
	owner := res.ask.appState
	rankLimit := owner.getOutrankingLimit()
	return e.offerToQueue(res.node, owner.getLeaf(), treap.NewBound(res.node.indexedFree),
		askSearch{shouldStopAtApp: func(s *appState) bool { return !s.outranks(owner) }, rankLimit: &rankLimit})
}
