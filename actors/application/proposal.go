package application

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// proposalReview validates the decisions of one proposal against the job's current state, and collects the accepted
// ones.
type proposalReview struct {
	*App
	asks          []messages.Ask
	reservations  reservationSet
	grantMessage  *messages.Granted
	updatedGrants []messages.Grant
	// updatedIndexes maps a serial to its index in updatedGrants.
	updatedIndexes   map[messages.Serial]int
	evictionReason   string
	addedCountByNode map[messages.NodeName]int
}

func (a *App) handleProposal(input actors.Input, p *messages.Proposal, effects *actors.Effects) {
	// A proposal that was routed through the parent may arrive after its sequence id was acknowledged. The queue no
	// longer counts its usage, so it must be dropped.
	isAlreadyAcknowledged := p.QueueSequence != messages.SequenceID{} && a.queueAck.Covers(p.QueueSequence)
	a.acknowledgeQueue(p.Queue, p.QueueSequence, effects)
	if int(p.Planner) < len(a.plannerAcks) {
		a.plannerAcks[p.Planner] = a.plannerAcks[p.Planner].Latest(p.PlannerSequence)
	}
	a.pendingReports.needsPlannerReport = true
	a.pendingReports.hasRejectedGrant = a.pendingReports.hasRejectedGrant || p.IsTrimmed
	isOutdated := p.Attempt != a.state.Summary.Attempt || p.Queue != a.state.Summary.Queue
	if isAlreadyAcknowledged || isOutdated || !a.isActive() || slices.ContainsFunc(p.Decisions, a.hasEndedVictim) {
		return
	}
	r := proposalReview{App: a, asks: a.buildAsks(), reservations: reservationSet{reservations: a.state.Reservations}}
	r.evictionReason = p.EvictionReason
	r.grantMessage = messages.Acquire[messages.Granted]()
	defer messages.Release(r.grantMessage)
	r.grantMessage.Hostnames = p.Hostnames
	r.grantMessage.Grants = slices.Grow(r.grantMessage.Grants, len(p.Decisions))
	for i := range p.Decisions {
		r.applyDecision(input.Now, &p.Decisions[i])
	}
	if spec := a.getSpec(); spec.IsGang && len(r.grantMessage.Grants) > 0 &&
		len(r.grantMessage.Grants) != int(spec.TaskCount()) {
		return
	}
	if spec := a.getSpec(); spec.IsGang && spec.IsAllocation {
		sortGrantsByNode(r.grantMessage.Grants, a.state.LastSerial+1)
	}
	r.recordChanges(input.Now, effects)
}

// sortGrantsByNode puts the members of an allocation in the order of their nodes' names, node-9 before node-10, so that
// its node list can be written as ranges. It numbers the grants from firstSerial.
func sortGrantsByNode(grants []messages.Grant, firstSerial messages.Serial) {
	slices.SortStableFunc(grants, func(a, b messages.Grant) int {
		return a.Node.CompareNumerically(b.Node)
	})
	for index := range grants {
		grants[index].Serial = firstSerial + messages.Serial(index)
	}
}

// hasEndedVictim reports whether d marks or preempts a container that has ended. An ended victim invalidates the whole
// proposal, whose other decisions may depend on the victim's resources.
func (a *App) hasEndedVictim(d messages.Decision) bool {
	return (d.Action == messages.ActionMark || d.Action == messages.ActionPreempt) &&
		a.liveContainers.findContainer(d.Container) == nil
}

// acknowledgeQueue records sequence for the next usage report. If queue is not the job's current queue, it sends the
// acknowledgement immediately.
func (a *App) acknowledgeQueue(queue messages.QueuePath, sequence messages.SequenceID, effects *actors.Effects) {
	switch {
	case sequence == messages.SequenceID{}:
	case queue == a.state.Summary.Queue:
		a.queueAck, a.pendingReports.needsQueueUsage = a.queueAck.Latest(sequence), true
	default:
		effects.Send(queue.Address(), &messages.UsageReport{AckedSequence: sequence})
	}
}

func (r *proposalReview) applyDecision(now messages.Time, d *messages.Decision) {
	switch d.Action {
	case messages.ActionGrant:
		r.applyGrant(now, d)
	case messages.ActionReserve:
		r.applyReserve(d)
	case messages.ActionUnreserve:
		r.reservations.removeAt(r.reservations.findIndex(d, d.Node))
	default:
		r.applyPreemptionDecision(now, d)
	}
}

func (r *proposalReview) findPendingAsk(key messages.AskKey) *messages.Ask {
	index, found := slices.BinarySearchFunc(r.asks, key, func(ask messages.Ask, key messages.AskKey) int {
		return cmp.Compare(ask.Key, key)
	})
	if !found || r.asks[index].ContainerCount == 0 {
		return nil
	}
	return &r.asks[index]
}

func (r *proposalReview) applyReserve(d *messages.Decision) {
	source := r.reservations.findIndex(d, d.ReplacedReservation)
	existingIndex := r.reservations.findIndex(d, d.Node)
	if r.findPendingAsk(d.Key) == nil || d.ReplacedReservation != "" && (source < 0 || existingIndex >= 0) {
		return
	}
	reservation := messages.Reservation{Key: d.Key, Node: d.Node, Size: d.Size, IsPartial: d.IsPartial, Locality: d.Locality}
	r.reservations.storeAt(max(source, existingIndex), reservation)
}

func (r *proposalReview) applyGrant(now messages.Time, d *messages.Decision) {
	ask := r.findPendingAsk(d.Key)
	if ask == nil || !acceptsSize(ask, d.Size) || !d.IsBorrowed && ask.Partition != d.Partition {
		return
	}
	isAtMaxPerNode := ask.MaxPerNode > 0 && r.liveContainers.countOnNode(d.Node)+r.addedCountByNode[d.Node] >= int(ask.MaxPerNode)
	if ask.ResizedSerial == 0 && (r.avoidsNode(d.Node) || isAtMaxPerNode) {
		return
	}
	if d.ReplacedReservation != "" && !r.consumeReservation(d) {
		return
	}
	ask.ContainerCount--
	if ask.ResizedSerial != 0 {
		resizedGrant := r.getUpdatedGrant(r.liveContainers.findContainer(ask.ResizedSerial))
		resizedGrant.Size, resizedGrant.RequestedSize = resizedGrant.Size.Add(d.Size), messages.Resources{}
		resizedGrant.Revision++
		return
	}
	grant := messages.Grant{
		Serial: r.state.LastSerial + messages.Serial(len(r.grantMessage.Grants)) + 1, Key: d.Key, Node: d.Node, Rack: d.Rack,
		NodeGeneration: d.NodeGeneration, Partition: d.Partition, Size: d.Size, Locality: d.Locality,
		IsBorrowed: d.IsBorrowed,
	}
	if ask.IsGang {
		grant.DesiredState = messages.DesiredHeld
	}
	if workerAsk := r.findWorkerAsk(d.Key); workerAsk != nil && workerAsk.IsDeferred() {
		grant.DesiredState, grant.LaunchDeadline = messages.DesiredHeld, getLaunchDeadline(now, workerAsk)
	}
	if ask.MaxPerNode > 0 {
		setMapEntry(&r.addedCountByNode, d.Node, r.addedCountByNode[d.Node]+1)
	}
	r.grantMessage.Grants = append(r.grantMessage.Grants, grant)
}

// acceptsSize reports whether a container of size satisfies ask. An exclusive container is as large as its node.
func acceptsSize(ask *messages.Ask, size messages.Resources) bool {
	return size == ask.Size || ask.IsExclusive && ask.Size.Fits(size)
}

func (j *job) avoidsNode(node messages.NodeName) bool {
	return slices.Contains(j.getSpec().AvoidedHosts, node) || slices.Contains(j.state.Blacklist, node) || j.isExcluded(node)
}

// consumeReservation removes the reservation that the grant d replaces, or reduces a partial reservation by d.Size. It
// returns false if the reservation does not exist.
func (r *proposalReview) consumeReservation(d *messages.Decision) bool {
	index := r.reservations.findIndex(d, d.ReplacedReservation)
	if index < 0 {
		return false
	}
	remainder := r.reservations.reservations[index]
	remainder.Size = remainder.Size.ExcessOver(d.Size)
	if d.IsPartial && !remainder.Size.IsZero() {
		r.reservations.storeAt(index, remainder)
	} else {
		r.reservations.removeAt(index)
	}
	return true
}

func (r *proposalReview) getUpdatedGrant(c *container) *messages.Grant {
	index, isUpdated := r.updatedIndexes[c.Serial]
	if !isUpdated {
		index, r.updatedGrants = len(r.updatedGrants), append(r.updatedGrants, c.buildGrant())
		setMapEntry(&r.updatedIndexes, c.Serial, index)
	}
	return &r.updatedGrants[index]
}

func (r *proposalReview) applyPreemptionDecision(now messages.Time, d *messages.Decision) {
	c := r.liveContainers.findContainer(d.Container)
	if c == nil || c.DesiredState == messages.DesiredStopped {
		return
	}
	grant := r.getUpdatedGrant(c)
	if d.Action == messages.ActionEvict {
		setStopped(grant, messages.CauseDrained, r.getSpec().Process.GracePeriod)
		return
	}
	if d.Action == messages.ActionUnmark {
		grant.PreemptorId, grant.MarkTime = 0, 0
		return
	}
	grant.PreemptorId, grant.MarkTime = d.PreemptorId, cmp.Or(grant.MarkTime, now)
	if d.Action == messages.ActionPreempt {
		setStopped(grant, messages.CausePreempted, r.getPreemptionGrace(c, d.GracePeriod))
	}
}

func (r *proposalReview) recordChanges(now messages.Time, effects *actors.Effects) {
	if r.reservations.hasChanged {
		effects.Record(r.App, &messages.Reserved{Reservations: r.reservations.listReservations()})
	}
	if len(r.updatedGrants) > 0 {
		effects.Record(r.App, &messages.GrantsUpdated{Time: now, Grants: r.updatedGrants, EvictionReason: r.evictionReason})
	}
	if len(r.grantMessage.Grants) == 0 {
		return
	}
	r.grantMessage.Grants = r.appendSuccessors(r.grantMessage.Grants)
	grants := r.grantMessage.Grants
	tasks := r.tasks.selectNextTasks(len(grants))
	event := messages.Event{Kind: "granted", Node: grants[0].Node, Message: formatTaskRange(tasks)}
	for i := range grants {
		grants[i].Task = tasks[i]
		if grants[i].Node != event.Node {
			event.Node = ""
		}
	}
	r.grantMessage.Time, r.grantMessage.Cluster = now, r.cluster.Epoch.Cluster
	effects.Record(r.App, r.grantMessage)
	r.liveContainers.containersBySerial.Ascend(grants[0].Serial, func(_ messages.Serial, c *container) bool {
		c.isNewlyGranted = true
		return true
	})
	r.emitEvent(now, event, effects)
}

// releaseStaleReservations removes the reservations whose ask is satisfied, is withdrawn or has changed its size.
func (a *App) releaseStaleReservations(asks []messages.Ask, effects *actors.Effects) {
	r := proposalReview{asks: asks}
	isStale := func(reservation messages.Reservation) bool {
		ask := r.findPendingAsk(reservation.Key)
		return ask == nil || !reservation.IsPartial && !acceptsSize(ask, reservation.Size)
	}
	if slices.ContainsFunc(a.state.Reservations, isStale) {
		effects.Record(a, &messages.Reserved{Reservations: slices.DeleteFunc(slices.Clone(a.state.Reservations), isStale)})
	}
}
