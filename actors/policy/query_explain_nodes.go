package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// explainNoNode reports which of pendingAsk's constraints excludes every node of p.
func (x *explainer) explainNoNode(pendingAsk *ask, p *partition) {
	lendingNote := ""
	if pendingAsk.IsMaster && p.name == "" && slices.ContainsFunc(x.partitions, x.isLending) {
		lendingPartition := x.partitions[slices.IndexFunc(x.partitions, x.isLending)]
		lendingNote = fmt.Sprintf("; the nodes of %s (%s) are lent to other tasks, but never to a master",
			lendingPartition.name.Describe(), formatNodeNames(lendingPartition.nodes))
	}
	var largestSize messages.Resources
	var eligibleNodes, fittingNodes []*node
	absentNodes := x.listAbsentNodes(p)
	for _, n := range slices.Concat(p.nodes, absentNodes) {
		zeroSized := ask{Ask: pendingAsk.Ask, appState: pendingAsk.appState, ignoresAdvanceReservations: true}
		zeroSized.Size = (messages.Resources{})
		if zeroSized.matchesNode(n) && pendingAsk.getLocalityOn(n) != 0 {
			eligibleNodes, largestSize = append(eligibleNodes, n), largestSize.Max(n.getCapacity())
			if pendingAsk.Size.Fits(n.getCapacity()) {
				fittingNodes = append(fittingNodes, n)
			}
		}
	}
	isPresent := func(n *node) bool { return n.status != nodeAbsent }
	awaitedNodes := slices.DeleteFunc(slices.Clone(fittingNodes), isPresent)
	isFeasibleLender := func(otherPartition *partition) bool {
		return x.isLending(otherPartition) && x.isFeasible(pendingAsk, otherPartition)
	}
	switch {
	case pendingAsk.ResizedSerial != 0:
		x.addReason("no_node",
			"a resize requests %s more, but the task's node %s is too small; request a smaller size",
			pendingAsk.Size, formatPreferences(pendingAsk))
	case x.hasLender(pendingAsk) && slices.ContainsFunc(x.partitions, isFeasibleLender):
		x.addReason("no_room", "only the nodes of a shared partition can fit %s, and none has enough free capacity", pendingAsk.Size)
	case len(awaitedNodes) > 0 && canFitOnNodes(pendingAsk, fittingNodes):
		x.addReason("no_node", "the job needs a node that is out of service: %s%s; it can start when that node returns, "+
			"or after `heddle node resume`", formatNodeStates(awaitedNodes), lendingNote)
	case len(p.nodes) == 0:
		x.addReason("no_node",
			"%s has no nodes in service%s; start one with `heddle agent`, and see `heddle node list`",
			p.name.Describe(), lendingNote)
	case pendingAsk.Features.Has(messages.FeatureImages) && !slices.ContainsFunc(p.nodes, (*node).canRunImages):
		x.addReason("no_node", "no node of %s can run images (%s: %s)%s; install runc or crun on a node, and restart "+
			"its agent", p.name.Describe(), p.nodes[0].getName(), p.nodes[0].view.Info.DescribeImageFailure(), lendingNote)
	case len(eligibleNodes) == 0:
		x.addReason("no_node",
			"no node of %s meets the job's constraints (%s)%s; relax them, or add a matching node",
			p.name.Describe(), formatConstraints(pendingAsk), lendingNote)
	case len(fittingNodes) == 0:
		x.addReason("no_node", "insufficient node capacity: requested %s, largest eligible node has %s%s; "+
			"reduce the request or add a larger node",
			pendingAsk.Size, formatResources(largestSize, pendingAsk.Size), lendingNote)
	default:
		x.addReason("no_node", "the gang needs %d tasks of %s at once (%s), which exceeds the capacity of the %d "+
			"eligible nodes; add nodes, or lower --tasks",
			pendingAsk.ContainerCount, pendingAsk.Size, cmp.Or(formatConstraints(pendingAsk), "anywhere"), len(fittingNodes))
	}
}

// listAbsentNodes returns the registered nodes of p that are out of service, by name.
func (x *explainer) listAbsentNodes(p *partition) (nodes []*node) {
	for _, n := range x.nodes {
		if n.status == nodeAbsent && n.partition == p {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.getName(), b.getName()) })
	return nodes
}

// canFitOnNodes reports whether the capacity of nodes, each of which fits one task, fits all of a gang.
func canFitOnNodes(pendingAsk *ask, nodes []*node) bool {
	var fittingCount int64
	for _, n := range nodes {
		fittingCount += pendingAsk.countFittingPerNode(n, n.getCapacity())
	}
	return !pendingAsk.IsGang || fittingCount >= int64(pendingAsk.ContainerCount)
}

func formatNodeStates(nodes []*node) string {
	descriptions := make([]string, min(len(nodes), maxListedNames))
	for i := range descriptions {
		descriptions[i] = fmt.Sprintf("%s (%s)", nodes[i].getName(), nodes[i].view.State)
	}
	return formatNames(descriptions, len(nodes))
}

func formatConstraints(pendingAsk *ask) string {
	var parts []string
	for _, label := range pendingAsk.RequiredLabels {
		parts = append(parts, "label "+label.Key+"="+label.Value)
	}
	e := pendingAsk.getEngine()
	if pendingAsk.Features != 0 && e.outdatedNodeCount > 0 {
		parts = append(parts, "an agent and keeper whose version supports "+pendingAsk.Features.String())
	}
	if pendingAsk.Features.Has(messages.FeatureImages) && e.nodeWithoutImagesCount > 0 {
		parts = append(parts, "a node that can run images")
	}
	if pendingAsk.IsStrict {
		parts = append(parts, "only on "+formatPreferences(pendingAsk))
	}
	if avoidedNodes := pendingAsk.getApp().info.AvoidedNodes; len(avoidedNodes) > 0 {
		parts = append(parts, "not on "+formatNames(avoidedNodes, len(avoidedNodes)))
	}
	if pendingAsk.MaxPerNode > 0 {
		parts = append(parts, fmt.Sprintf("at most %d per node", pendingAsk.MaxPerNode))
	}
	return strings.Join(parts, "; ")
}

func formatPreferences(pendingAsk *ask) string {
	var names []string
	for _, preference := range slices.Concat(pendingAsk.Hosts, pendingAsk.Racks) {
		names = append(names, messages.Printable(preference.Name))
	}
	return formatNames(names, len(names))
}

func formatNodeNames(nodes []*node) string {
	names := make([]messages.NodeName, min(len(nodes), maxListedNames))
	for i := range names {
		names[i] = nodes[i].getName()
	}
	return formatNames(names, len(nodes))
}

// nodeStats groups the nodes that match an ask by the reason for which it cannot start on them.
type nodeStats struct {
	readyNodes, nonLocalNodes, reservedNodes, closedNodes, atMaxPerNode, fullNodes, overLimitNodes []*node
	// startableCount is the number of tasks that fit on the ready nodes.
	startableCount int64
}

func (x *explainer) classifyNodes(pendingAsk *ask, p *partition) (c nodeStats) {
	s := nodeSearch{
		ask: pendingAsk, partition: p, maxLocality: messages.Anywhere, boundKind: boundCapacity, prefersLeastLoaded: true,
		acceptsNode: pendingAsk.matchesNode,
	}
	s.forEach(func(n *node) bool {
		switch {
		case !n.isOpen():
			c.closedNodes = append(c.closedNodes, n)
		case pendingAsk.countAllowedOn(n) <= 0:
			c.atMaxPerNode = append(c.atMaxPerNode, n)
		case !x.isWithinLimitsOn(pendingAsk, n):
			c.overLimitNodes = append(c.overLimitNodes, n)
		case !pendingAsk.getSizeOn(n).Fits(n.getFreeResources()):
			c.fullNodes = append(c.fullNodes, n)
		case !pendingAsk.getSizeOn(n).Fits(x.getAvailableResources(pendingAsk, n)):
			c.reservedNodes = append(c.reservedNodes, n)
		case !x.isLocalityAllowed(pendingAsk, pendingAsk.getLocalityOn(n)):
			c.nonLocalNodes = append(c.nonLocalNodes, n)
		default:
			c.readyNodes = append(c.readyNodes, n)
			fittingCount := countFittingContainers(pendingAsk.getSizeOn(n), x.getAvailableResources(pendingAsk, n))
			c.startableCount += min(fittingCount, int64(pendingAsk.countAllowedOn(n)))
		}
		return true
	})
	return c
}

func (x *explainer) explainNodes(pendingAsk *ask, p *partition) {
	c := x.classifyNodes(pendingAsk, p)
	if pendingAsk.IsGang && len(c.readyNodes) >= int(pendingAsk.ContainerCount) {
		listReadyNodes := func() []*node { return c.readyNodes }
		if fitGangToLimits(pendingAsk, c.readyNodes[:pendingAsk.ContainerCount], listReadyNodes, getNodeItself) == nil {
			c.overLimitNodes, c.readyNodes, c.startableCount = c.readyNodes, nil, 0
		}
	}
	if c.startableCount > 0 && (!pendingAsk.IsGang || c.startableCount >= int64(pendingAsk.ContainerCount)) {
		slices.SortStableFunc(c.readyNodes, func(a, b *node) int {
			return cmp.Or(cmp.Compare(pendingAsk.getLocalityOn(a), pendingAsk.getLocalityOn(b)), a.Rank.Compare(&b.Rank))
		})
		x.startableCount = c.startableCount
		for _, n := range c.readyNodes[:min(len(c.readyNodes), int(pendingAsk.ContainerCount), 100)] {
			x.explanation.Nodes = append(x.explanation.Nodes, n.getName())
		}
		return
	}
	if pendingAsk.IsGang {
		x.addReason("gang", "the gang needs %d tasks of %s at once, and %d fit in the free capacity",
			pendingAsk.ContainerCount, pendingAsk.Size, c.startableCount)
	}
	if len(c.fullNodes) > 0 {
		closestNode := c.fullNodes[0]
		size := pendingAsk.getSizeOn(closestNode)
		shortfall := size.ExcessOver(closestNode.getFreeResources())
		nodeSubset, sampleCount := "those nodes", min(len(c.fullNodes), maxConsumerSearchNodes)
		if sampleCount < len(c.fullNodes) {
			nodeSubset = fmt.Sprint("the closest ", sampleCount)
		}
		x.addReason("no_room", "insufficient free capacity for %s on %d of the eligible nodes. "+
			"The closest fit, %s, has %s free of %s, and lacks %s; %s are held by %s. "+
			"The job can start when enough of those tasks end",
			size, len(c.fullNodes), closestNode.getName(),
			formatResources(closestNode.getFreeResources().Max(messages.Resources{}), pendingAsk.Size),
			formatResources(closestNode.getCapacity(), pendingAsk.Size), shortfall, nodeSubset,
			x.formatNodeConsumers(c.fullNodes[:sampleCount], shortfall))
		x.explainQueuePosition(pendingAsk)
		x.explainMissingReservation(pendingAsk, closestNode)
	}
	if len(c.overLimitNodes) > 0 {
		x.addReason("exclusive", "with --exclusive a task counts as its whole node, and the limits of queue %s do not "+
			"allow the capacity of %s now", pendingAsk.getApp().queue.Path, formatNodeNames(c.overLimitNodes))
	}
	if len(c.nonLocalNodes) > 0 {
		x.addReason("locality", "locality delay: the job waits for %s, %s, although there is free capacity on %s",
			formatPreferences(pendingAsk), x.formatRemainingDelay(pendingAsk), formatNodeNames(c.nonLocalNodes))
	}
	if len(c.reservedNodes) > 0 {
		firstReservation := c.reservedNodes[0].reservations[0]
		x.addReason("reservation", "the free capacity on %s is reserved; on %s for %s, which requests %s%s",
			formatNodeNames(c.reservedNodes), firstReservation.Node, firstReservation.ask.getApp().id,
			firstReservation.Size, x.formatBackfillWindow(firstReservation))
	}
	if len(c.atMaxPerNode) > 0 {
		x.addReason("max_per_node", "the job has reached its --max-per-node of %d on %s",
			pendingAsk.MaxPerNode, formatNodeNames(c.atMaxPerNode))
	}
	for _, n := range c.closedNodes[:min(len(c.closedNodes), maxListedNames)] {
		code := messages.ReasonCode("node_closed")
		if n.view.State == messages.NodeReady {
			code = "limiter"
		}
		x.addReason(code, "node %s is unschedulable: %s", n.getName(), n.view.Reason)
	}
	x.explainAbsentNodes(pendingAsk, p)
}

// explainAbsentNodes lists the drained and lost nodes that match pendingAsk.
func (x *explainer) explainAbsentNodes(pendingAsk *ask, p *partition) {
	absentNodes := slices.DeleteFunc(x.listAbsentNodes(p), func(n *node) bool {
		return !pendingAsk.matchesNode(n) || pendingAsk.getLocalityOn(n) == 0
	})
	for _, n := range absentNodes[:min(len(absentNodes), maxListedNames)] {
		x.addReason("node_closed", "node %s could fit the task, but is unschedulable: %s", n.getName(), n.view.Reason)
	}
}

func (x *explainer) formatBackfillWindow(res *reservation) string {
	if start := x.getLatestStart(res); start > x.now && !x.isPreemptingFor(res) {
		return fmt.Sprintf(". A task whose --timeout and --grace add up to less than %s can backfill it",
			formatRoundedDuration(start.Sub(x.now)))
	}
	return ""
}

func (x *explainer) formatRemainingDelay(pendingAsk *ask) string {
	settings := &x.config.Locality
	if settings.Mode != messages.LocalityByTime {
		return fmt.Sprintf("and has skipped %d offers at this locality level", pendingAsk.localityDelay.missedOffers)
	}
	return fmt.Sprintf("for another %s at most", formatRoundedDuration(x.getRemainingLocalityDelay(pendingAsk)))
}

// getRemainingLocalityDelay returns the upper bound of pendingAsk's remaining locality delay, for locality.mode time.
func (e *Engine) getRemainingLocalityDelay(pendingAsk *ask) (remainingDelay messages.Duration) {
	for level := e.getAllowedLocality(pendingAsk); level < messages.Anywhere; level++ {
		remainingDelay += min(e.getDelayAt(level), messages.MaxDuration)
	}
	if pendingAsk.localityDelay.level != 0 {
		remainingDelay -= e.monotonicNow.Sub(pendingAsk.localityDelay.startTime)
	}
	return max(0, remainingDelay)
}

// explainQueuePosition reports which applications precede pendingAsk, and whether preemption will reclaim resources for
// it.
func (x *explainer) explainQueuePosition(pendingAsk *ask) {
	qs := pendingAsk.appState.getLeaf()
	var names []string
	predecessorCount := 0
	for s := range pendingAsk.appState.iteratePredecessors() {
		predecessorCount++
		if predecessorCount > maxCountedPredecessors {
			break
		} else if predecessorCount <= maxListedNames {
			names = append(names, s.app.id.String())
		}
	}
	x.operationCount += uint64(predecessorCount)
	usageNote := fmt.Sprintf("queue %s uses %s, and its fair share is %s", qs.queue.Path, qs.usedResources,
		qs.getFairShare())
	switch {
	case predecessorCount > maxCountedPredecessors:
		x.addReason("queue_order", "more than %d waiting jobs come before it (%s first); %s",
			maxCountedPredecessors, names[0], usageNote)
	case predecessorCount > 1:
		x.addReason("queue_order", "%d waiting jobs come before it (%s); %s",
			predecessorCount, formatNames(names, predecessorCount), usageNote)
	case predecessorCount == 1:
		x.addReason("queue_order", "one waiting job comes before it (%s); %s", names[0], usageNote)
	}
	if predecessorCount > 0 {
		x.explainStanding(pendingAsk.appState)
	}
	switch r := x.predictPreemption(pendingAsk); {
	case r.queueState == nil || len(pendingAsk.partialReservations) > 0 && x.isPreemptingFor(pendingAsk.partialReservations[0]):
	case r.hasVictims:
		x.addReason("preemption", "queue %s is below its guarantee of %s; preemption starts in %s",
			r.queueState.queue.Path, r.queueState.bounds.Min, formatRoundedDuration(r.remainingTimeout))
	case r.isWithinGuarantee:
		x.addReason("preemption", "queue %s is below its guarantee of %s, but preemption cannot free enough on any "+
			"node: the other queues there are not preemptible or are within their own guarantees",
			r.queueState.queue.Path, r.queueState.bounds.Min)
	default:
		x.addReason("preemption", "queue %s uses %s of its guarantee of %s, but nothing is preempted for %s, "+
			"which exceeds the unused guarantee", r.queueState.queue.Path, r.queueState.usedResources,
			r.queueState.bounds.Min, pendingAsk.getGrantSize())
	}
}

// formatNodeConsumers lists the applications that use a resource in shortfall on nodes.
func (x *explainer) formatNodeConsumers(nodes []*node, shortfall messages.Resources) string {
	usageByApp := map[*app]messages.Resources{}
	for _, n := range nodes {
		for _, c := range n.containers {
			usageByApp[c.appState.app] = usageByApp[c.appState.app].Add(c.Size)
		}
	}
	var consumers topConsumers
	for a, amount := range usageByApp {
		if !amount.Min(shortfall).IsZero() {
			consumers.addApp(a, amount)
		}
	}
	return consumers.String()
}

// explainMissingReservation reports why pendingAsk, which does not fit on closestNode, may reserve no node.
func (x *explainer) explainMissingReservation(pendingAsk *ask, closestNode *node) {
	s, settings := pendingAsk.appState, &x.config.Reservations
	hasReservation := len(pendingAsk.nodeReservations)+len(pendingAsk.partialReservations) > 0
	if pendingAsk.IsGang || hasReservation || settings.Mode == messages.ReserveOff ||
		closestNode.isReservationRedundant(pendingAsk) {
		return
	}
	switch limits := s.listReservationLimits(); {
	case !pendingAsk.reachesReservationSize():
		x.addReason("reservation_limit", "the job reserves no node, because %s is below reservations.min_size (%s)",
			pendingAsk.Size, settings.MinSize)
	case len(limits) > 0:
		limit := limits[0]
		holder := [...]string{"user " + string(s.userState.user) + " has", "queue " + string(s.app.queue.Path) + " has",
			"waiting jobs have"}[limit.scope]
		x.addReason("reservation_limit", "the job may not reserve a node: %s reserved %d of the %d nodes of %s, and "+
			"reservations.%s_fraction allows %d; it can reserve when one of those reservations ends or stalls",
			holder, limit.reservedCount, len(s.getPartition().nodes), s.getPartition().name.Describe(),
			[...]string{"user", "queue", "total"}[limit.scope], limit.maxCount)
	case !x.countsReservationsAsUsage() && !s.isEntitledToReserve():
		x.addReason("reservation_limit", "the job may not reserve a node, because it or queue %s has reached its "+
			"fair share", s.app.queue.Path)
	}
}

func (x *explainer) explainReservations(pendingAsk *ask) {
	formatNodes := func(reservations []*reservation) string {
		nodes := make([]*node, len(reservations))
		for i, res := range reservations {
			nodes[i] = res.node
		}
		return formatNodeNames(nodes)
	}
	if len(pendingAsk.nodeReservations) > 0 {
		x.addReason("reservation", "the job has reserved %s, which accepts no other task until %s is free",
			formatNodes(pendingAsk.nodeReservations), pendingAsk.nodeReservations[0].Size)
	}
	switch gang := pendingAsk.appState.getPartition().reservingGang; {
	case len(pendingAsk.partialReservations) > 0 && x.isPreemptingFor(pendingAsk.partialReservations[0]):
		x.addReason("preemption", "tasks on %s are being preempted for it, and have %s to stop",
			formatNodes(pendingAsk.partialReservations), messages.FormatDuration(x.config.Preemption.GracePeriod))
	case len(pendingAsk.partialReservations) > 0:
		x.addReason("reservation", "the gang has reserved capacity on %s, and starts when all of it is free",
			formatNodes(pendingAsk.partialReservations))
	case pendingAsk.IsGang && gang != nil:
		x.addReason("gang", "only one gang reserves capacity at a time, currently %s", gang.getApp().id)
	}
}
