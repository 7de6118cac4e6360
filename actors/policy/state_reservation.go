package policy

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// The interval at which a node reservation is reviewed doubles from minReviewInterval to maxReviewInterval.
const (
	minReviewInterval = 2 * time.Second
	maxReviewInterval = time.Minute
)

// reservation reserves resources on a node for an ask. A node reservation blocks the whole node. A partial reservation
// (Partial is set) blocks only Size, for a gang or for the preemptor.
type reservation struct {
	messages.Reservation
	ask  *ask
	node *node
	// start is the time by which the time limits of the node's containers guarantee that Size is free, or 0.
	start messages.Time
	// reviewTime is the time of the next search for a better node, and reviewInterval the last interval between searches.
	reviewTime     messages.Time
	reviewInterval messages.Duration
	// sequence orders reservations by creation.
	sequence uint64
	// stalledWait is the estimated wait of a node reservation that was stalled at its last review, or 0.
	stalledWait messages.Duration
}

func (n *node) findNodeReservation() *reservation {
	for _, res := range n.reservations {
		if !res.IsPartial {
			return res
		}
	}
	return nil
}

// gangReservation is the state that the partial reservations of one gang share.
type gangReservation struct {
	// startTime is the wall time at which the gang became its partition's reservingGang.
	startTime messages.Time
	// start caches the result of getLatestStart, unless isStartStale is set.
	start        messages.Time
	isStartStale bool
	// preemptionEndTime is the monotonic time until which containers are being preempted for the gang.
	preemptionEndTime messages.Time
	// reviewedVersion is the partition's version at the last search for placements, and reviewTime the earliest
	// monotonic time of the next one.
	reviewedVersion uint64
	reviewTime      messages.Time
	// isStalled is set while one of the gang's reservations is stalled; see isStalledSince.
	isStalled bool
	// needsReoffer is set if start may have moved later since the gang's nodes were last queued for an offer.
	needsReoffer bool
}

// gangPlacement is the position of one gang member on a node, and the time at which its resources are expected to be
// free.
type gangPlacement struct {
	node *node
	// visitIndex is the placement's index in the order of the node search, which has the best locality first.
	visitIndex int32
	isReserved bool
	readyTime  messages.Time
}

// gangSearchBuffers is the memory that each search for a gang's placements reuses.
type gangSearchBuffers struct {
	placements []gangPlacement
	timeline   nodeTimeline
	readyTimes []messages.Time
}

// setStalled records whether the gang a is stalled. Other queues and users may bypass a stalled gang, so the gang's nodes are
// queued for a new offer.
func (a *ask) setStalled(isStalled bool) {
	if isStalled && !a.gangReservation.isStalled {
		a.markPartialNodesChanged()
	}
	a.gangReservation.isStalled = isStalled
}

func (p *partition) hasStalledGang() bool {
	return p.reservingGang != nil && p.reservingGang.gangReservation.isStalled
}

// reofferStalledGangNodes queues the nodes of a stalled gang for an offer after a change of usage, because the usage
// and share of every queue determine which asks may bypass the gang.
func (p *partition) reofferStalledGangNodes() {
	if p.hasStalledGang() && p.limitsChanged {
		p.reservingGang.markPartialNodesChanged()
	}
}

func (a *ask) findReservationOn(n *node) *reservation {
	for _, res := range n.reservations {
		if res.ask == a {
			return res
		}
	}
	return nil
}

func (a *ask) findPartialOn(n *node) *reservation {
	for _, res := range n.reservations {
		if res.ask == a && res.IsPartial {
			return res
		}
	}
	return nil
}

func (a *ask) getPartialSizeOn(n *node) messages.Resources {
	if res := a.findPartialOn(n); res != nil {
		return res.Size
	}
	return messages.Resources{}
}

func (a *ask) countPartiallyReserved() (count int64) {
	for _, res := range a.partialReservations {
		count += countFittingContainers(a.getSizeOn(res.node), res.Size)
	}
	return count
}

// isPreemptingFor reports whether containers are being preempted for res. No other ask may then use its resources.
func (e *Engine) isPreemptingFor(res *reservation) bool {
	return res.IsPartial && (!res.ask.IsGang || e.isPreemptingForGang(res.ask))
}

// isPreemptingForGang reports whether containers are being preempted for gang, which may be nil.
func (e *Engine) isPreemptingForGang(gang *ask) bool {
	return gang != nil && gang.gangReservation.preemptionEndTime > e.monotonicNow
}

func (e *Engine) getPrecedence(res *reservation) int {
	switch {
	case e.isPreemptingFor(res):
		return 0
	case res.IsPartial:
		return 2
	}
	return 1
}

func (e *Engine) addReservation(pendingAsk *ask, n *node, r messages.Reservation) *reservation {
	res := &reservation{
		Reservation: r, ask: pendingAsk, node: n, reviewInterval: minReviewInterval,
		reviewTime: e.monotonicNow.Add(minReviewInterval), sequence: e.nextSequence(),
	}
	n.reservations = append(n.reservations, res)
	slices.SortStableFunc(n.reservations, func(a, b *reservation) int { return e.getPrecedence(a) - e.getPrecedence(b) })
	a, p := pendingAsk.getApp(), pendingAsk.appState.getPartition()
	a.reservations, p.reservations[res] = append(a.reservations, res), struct{}{}
	if res.IsPartial {
		pendingAsk.partialReservations, pendingAsk.gangReservation.isStartStale = append(pendingAsk.partialReservations,
			res), true
		if pendingAsk.IsGang && p.reservingGang == nil {
			p.reservingGang, pendingAsk.gangReservation.startTime, pendingAsk.gangReservation.isStalled = pendingAsk,
				e.now, false
		}
	} else {
		pendingAsk.nodeReservations = append(pendingAsk.nodeReservations, res)
		pendingAsk.appState.reservedResources = pendingAsk.appState.reservedResources.Add(res.Size)
		pendingAsk.appState.countNodeReservation(1)
	}
	e.markAppDirty(pendingAsk.appState)
	e.markNodeDirty(n, true)
	return res
}

func (e *Engine) removeReservation(res *reservation) {
	pendingAsk := res.ask
	a, p := pendingAsk.getApp(), pendingAsk.appState.getPartition()
	res.node.reservations = deleteLast(res.node.reservations, res)
	a.reservations = deleteLast(a.reservations, res)
	delete(p.reservations, res)
	if res.IsPartial {
		pendingAsk.partialReservations = deleteLast(pendingAsk.partialReservations, res)
		pendingAsk.gangReservation.isStartStale = true
		if len(pendingAsk.partialReservations) == 0 && p.reservingGang == pendingAsk {
			p.reservingGang = nil
		}
	} else {
		pendingAsk.nodeReservations, pendingAsk.renewalCount = deleteLast(pendingAsk.nodeReservations, res), 0
		pendingAsk.appState.reservedResources = pendingAsk.appState.reservedResources.Sub(res.Size)
		pendingAsk.appState.countNodeReservation(-1)
	}
	e.resumeDeferredAsks(p)
	e.markAppDirty(pendingAsk.appState)
	e.markNodeDirty(res.node, true)
}

// deleteLast removes the last occurrence of element from elements, which must contain it. Removing all elements in
// reverse order takes linear time.
func deleteLast[T comparable](elements []T, element T) []T {
	index := len(elements) - 1
	for elements[index] != element {
		index--
	}
	return slices.Delete(elements, index, index+1)
}

func (e *Engine) consumeReservation(res *reservation, size messages.Resources) {
	if remainder := res.Size.ExcessOver(size); res.IsPartial && !remainder.IsZero() {
		res.Size = remainder
		e.markNodeDirty(res.node, true)
	} else {
		e.removeReservation(res)
	}
}

func (e *Engine) releaseReservation(res *reservation) {
	e.addDecision(res.ask.getApp(), messages.Decision{
		Action: messages.ActionUnreserve, Key: res.Key, Node: res.Node, IsPartial: res.IsPartial,
	})
	e.removeReservation(res)
}

func (e *Engine) reserveNode(pendingAsk *ask, n *node, level messages.Locality) {
	if displacedReservation := n.findNodeReservation(); displacedReservation != nil {
		e.releaseReservation(displacedReservation)
	}
	size := pendingAsk.getSizeOn(n)
	e.addDecision(pendingAsk.getApp(), messages.Decision{
		Action: messages.ActionReserve, Key: pendingAsk.Key, Node: n.getName(), Size: size, Locality: level,
	})
	e.addReservation(pendingAsk, n, messages.Reservation{
		Key: pendingAsk.Key, Node: n.getName(), Size: size, Locality: level,
	})
	if e.config.Locality.Mode == messages.LocalityByCapacity {
		e.resetLocalityDelay(pendingAsk, level)
	}
}

// moveReservation moves res to target atomically, and reports whether it succeeded.
func (e *Engine) moveReservation(res *reservation, target *node) bool {
	pendingAsk := res.ask
	if target.partition != res.node.partition || len(target.reservations) > 0 ||
		!slices.Contains(res.node.reservations, res) {
		return false
	}
	if size := pendingAsk.getSizeOn(target); size != res.Size {
		pendingAsk.appState.reservedResources = pendingAsk.appState.reservedResources.Sub(res.Size).Add(size)
		res.Size = size
		e.markAppDirty(pendingAsk.appState)
	}
	e.markNodeDirty(res.node, true)
	res.node.reservations = deleteLast(res.node.reservations, res)
	e.addDecision(pendingAsk.getApp(), messages.Decision{
		Action: messages.ActionReserve, Key: pendingAsk.Key, ReplacedReservation: res.Node, Node: target.getName(),
		Size: res.Size, Locality: pendingAsk.getLocalityOn(target),
	})
	res.node = target
	res.Node = target.getName()
	res.Locality = pendingAsk.getLocalityOn(target)
	target.reservations = append(target.reservations, res)
	e.markNodeDirty(target, true)
	return true
}

// setPartialReservation sets the size of pendingAsk's partial reservation on n to amount.
func (e *Engine) setPartialReservation(pendingAsk *ask, n *node, amount messages.Resources) {
	res := pendingAsk.findPartialOn(n)
	if res != nil && res.Size == amount {
		return
	}
	r := messages.Reservation{Key: pendingAsk.Key, Node: n.getName(), Size: amount, IsPartial: true,
		Locality: pendingAsk.getLocalityOn(n)}
	e.addDecision(pendingAsk.getApp(), messages.Decision{
		Action: messages.ActionReserve, Key: r.Key, Node: r.Node, Size: r.Size, IsPartial: true, Locality: r.Locality,
	})
	if res == nil {
		e.addReservation(pendingAsk, n, r)
		return
	}
	res.Size, pendingAsk.gangReservation.isStartStale = amount, true
	e.markNodeDirty(n, true)
}

// releaseExcessReservations releases the reservations of pendingAsk that exceed its remaining Count.
func (e *Engine) releaseExcessReservations(pendingAsk *ask) {
	for pendingAsk.ContainerCount == 0 && len(pendingAsk.nodeReservations) > 0 {
		e.releaseReservation(pendingAsk.nodeReservations[len(pendingAsk.nodeReservations)-1])
	}
	for len(pendingAsk.partialReservations) > 0 &&
		(pendingAsk.ContainerCount == 0 || !pendingAsk.IsGang &&
			pendingAsk.countPartiallyReserved() > int64(pendingAsk.ContainerCount)) {
		lastReservation := pendingAsk.partialReservations[len(pendingAsk.partialReservations)-1]
		remainder := lastReservation.Size.ExcessOver(pendingAsk.getSizeOn(lastReservation.node))
		if pendingAsk.ContainerCount > 0 && !remainder.IsZero() {
			e.setPartialReservation(pendingAsk, lastReservation.node, remainder)
		} else {
			e.releaseReservation(lastReservation)
		}
	}
}

func (e *Engine) releaseGang(gang *ask) {
	for gang != nil && len(gang.partialReservations) > 0 {
		e.releaseReservation(gang.partialReservations[len(gang.partialReservations)-1])
	}
}

func (a *ask) markPartialNodesChanged() {
	for _, res := range a.partialReservations {
		res.node.markChanged()
	}
}

// reofferGangNodes queues the nodes of the gangs whose backfill window may have grown, once for any number of changes.
func (e *Engine) reofferGangNodes() {
	for _, gang := range e.gangsToReoffer {
		gang.gangReservation.needsReoffer = false
		gang.markPartialNodesChanged()
	}
	e.gangsToReoffer = nil
}

// needsReservation reports whether a pass should try to add a reservation for pendingAsk. An ask never reserves more
// than it can use.
func (e *Engine) needsReservation(pendingAsk *ask) bool {
	settings := &e.config.Reservations
	switch {
	case settings.Mode == messages.ReserveOff || !e.isPrimary() || pendingAsk.isReservationDeferred:
		return false
	case pendingAsk.IsGang:
		return len(pendingAsk.partialReservations) == 0
	case len(pendingAsk.nodeReservations)+len(pendingAsk.partialReservations) >= int(pendingAsk.ContainerCount) ||
		!pendingAsk.reachesReservationSize():
		return false
	}
	return pendingAsk.hosts != nil || e.countsReservationsAsUsage() ||
		len(pendingAsk.nodeReservations) < e.getMaxReservedNodes(e.presentNodeCount)
}

// deferReservation excludes pendingAsk from the attempts to reserve, until resumeDeferredAsks.
func (e *Engine) deferReservation(pendingAsk *ask) {
	p := pendingAsk.appState.getPartition()
	pendingAsk.isReservationDeferred, p.deferredAsks = true, append(p.deferredAsks, pendingAsk)
	e.markAppDirty(pendingAsk.appState)
}

func (e *Engine) resumeDeferredAsks(p *partition) {
	for _, pendingAsk := range p.deferredAsks {
		pendingAsk.isReservationDeferred = false
		e.markAppDirty(pendingAsk.appState)
	}
	p.deferredAsks = nil
}

// reachesReservationSize compares a's size with reservations.min_size as its queue's order compares amounts, which is
// YARN's rule. A min_size without both cpu and mem must be reached in each resource that it names.
func (a *ask) reachesReservationSize() bool {
	leaf := a.appState.getLeaf()
	p := leaf.partition
	minSize := p.engine.config.Reservations.MinSize
	switch {
	case a.IsExclusive:
		return true // Without a reservation, smaller tasks could keep every node occupied.
	case minSize.CPU == 0 || minSize.Mem == 0:
		return minSize.Fits(a.Size)
	case leaf.queue.usesCapacityRules():
		return p.computeScalarShare(a.Size) >= p.computeScalarShare(minSize)
	case leaf.queue.traits.resources != allResources:
		return a.Size.Mem >= minSize.Mem
	}
	dominantRatio, secondRatio := getTopTwoRatios(a.Size, p.total)
	minFirst, minSecond := getTopTwoRatios(minSize, p.total)
	return dominantRatio > minFirst || dominantRatio == minFirst && secondRatio >= minSecond
}

func (e *Engine) getMaxReservedNodes(nodes int) int {
	return scaleNodeCount(nodes, e.config.Reservations.NodeFraction)
}

// getAvailableResources returns n's free capacity, less the reservations that pendingAsk may not bypass.
func (e *Engine) getAvailableResources(pendingAsk *ask, n *node) messages.Resources {
	availableResources := n.getFreeResources()
	for _, res := range n.reservations {
		switch {
		case res.ask == pendingAsk:
			return availableResources
		case e.canBypass(pendingAsk, res):
		case res.IsPartial:
			availableResources = availableResources.Sub(res.Size)
		default:
			return messages.Resources{}
		}
	}
	return availableResources
}

// canBypass reports whether pendingAsk may use the resources of res: pendingAsk has a higher priority, or res belongs
// to a stalled gang that would exceed its queue's or user's share, or pendingAsk ends before the owner of res can start
// (backfill).
func (e *Engine) canBypass(pendingAsk *ask, res *reservation) bool {
	if e.isPreemptingFor(res) {
		return false
	}
	start := e.getLatestStart(res)
	canBackfill := pendingAsk.MaxRuntime > 0 && start != 0 &&
		e.now.Add(pendingAsk.MaxRuntime) <= pendingAsk.appState.userState.getBackfillEnd(res.ask, start)
	return pendingAsk.hasPriorityOver(res.ask) || canBackfill || res.ask.gangReservation.isStalled &&
		(pendingAsk.hasShareAdvantageOver(res.ask) || pendingAsk.hasUserShareAdvantageOver(res.ask))
}

// hasUserShareAdvantageOver is hasShareAdvantageOver for two users of a leaf that shares by user.
func (a *ask) hasUserShareAdvantageOver(gang *ask) bool {
	us, gangUser := a.appState.userState, gang.appState.userState
	if us == gangUser || us.leaf != gangUser.leaf || !us.leaf.queue.sharesByUser() {
		return false
	}
	getShare := func(us *userState) messages.Resources {
		return scaleResourcesUp(us.leaf.getFairShare(), computeRatio(us.activeWeight, us.leaf.activeUserWeight))
	}
	shareDeficit := deficit{target: getShare(gangUser), usedResources: gangUser.usedResources}
	return isBelowTarget(us.usedResources, getShare(us)) && shareDeficit.countFittingContainers(gang.getGrantSize()) == 0
}

// hasShareAdvantageOver reports whether, below their lowest common ancestor, a's queue is under its fair share and the
// queue of gang would exceed its own.
func (a *ask) hasShareAdvantageOver(gang *ask) bool {
	leaf, otherQueue := findBranches(a.appState.getLeaf(), gang.appState.getLeaf())
	if leaf == nil {
		return false
	}
	shareDeficit := deficit{target: otherQueue.getFairShare(), usedResources: otherQueue.usedResources}
	return isBelowTarget(leaf.usedResources, leaf.getFairShare()) &&
		shareDeficit.countFittingContainers(gang.getGrantSize()) == 0
}
