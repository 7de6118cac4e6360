package policy

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// probeTimeout is the time after which an unacknowledged proposal triggers an empty proposal, which requests a report.
const probeTimeout = time.Second

// maxSpareDecisionCount bounds the capacity of Engine.spareDecisions.
const maxSpareDecisionCount = 1024

// pendingProposal is an unacknowledged proposal, with the changes that it made to the view. The application's report
// replaces them.
type pendingProposal struct {
	number   uint64
	sendTime messages.Time
	// proposal comes from the message pool, and is non-nil only while this is a draft.
	proposal *messages.Proposal
	// grantCounts stores plain grants, the most common decisions, as counts. otherDecisions stores all other decisions.
	grantCounts    []grantCount
	otherDecisions []messages.Decision
	containers     []*container
	markUndoLog    []markUndoRecord
}

func (f *pendingProposal) hasReserveDecision() bool {
	return slices.ContainsFunc(f.otherDecisions, func(d messages.Decision) bool {
		return d.Action == messages.ActionReserve
	})
}

// grantCount counts consecutive grants for one ask that use no reservation and no preferred host or rack.
type grantCount struct {
	key   messages.AskKey
	count int32
}

type markUndoRecord struct {
	container         *container
	previousContainer messages.PlacedContainer
}

// Dispatch is a proposal from the message pool, and the first queue to send it to.
type Dispatch struct {
	TargetQueue messages.QueuePath
	Proposal    *messages.Proposal
}

func (e *Engine) addDecision(a *app, d messages.Decision) *pendingProposal {
	f := e.ensureDraft(a)
	p := f.proposal
	if len(p.Decisions) == cap(p.Decisions) {
		// The growth factor of append would copy a long slice many times.
		p.Decisions = slices.Grow(p.Decisions, 3*len(p.Decisions))
	}
	p.Decisions = append(p.Decisions, d)
	switch lastIndex := len(f.grantCounts) - 1; {
	case d.Action != messages.ActionGrant || d.ReplacedReservation != "" || d.Locality != messages.Anywhere:
		f.otherDecisions = append(f.otherDecisions, d)
	case lastIndex >= 0 && f.grantCounts[lastIndex].key == d.Key:
		f.grantCounts[lastIndex].count++
	default:
		f.grantCounts = append(f.grantCounts, grantCount{d.Key, 1})
	}
	e.decisionBudget--
	return f
}

func (e *Engine) ensureDraft(a *app) *pendingProposal {
	if a.draft == nil {
		a.draft = &pendingProposal{proposal: messages.Acquire[messages.Proposal](), otherDecisions: e.spareDecisions}
		e.spareDecisions = nil
		a.pendingProposals, e.appsInFlight[a.id] = append(a.pendingProposals, a.draft), a
		e.appsWithDrafts = append(e.appsWithDrafts, a)
	}
	return a.draft
}

// proposeGrant proposes one container for pendingAsk on n, and consumes the reservation source unless it is nil.
func (e *Engine) proposeGrant(pendingAsk *ask, n *node, level messages.Locality, source *reservation) {
	a := pendingAsk.getApp()
	d := messages.Decision{
		Key: pendingAsk.Key, Node: n.getName(), Rack: n.view.Info.Rack, NodeGeneration: n.view.Generation,
		Partition: n.partition.name,
		Size:      pendingAsk.getSizeOn(n), Locality: level, IsBorrowed: n.partition != pendingAsk.appState.getPartition(),
	}
	reservationCount := len(a.reservations)
	if source != nil {
		d.ReplacedReservation, d.IsPartial = source.Node, source.IsPartial
		e.consumeReservation(source, d.Size)
	}
	f := e.addDecision(a, d)
	if limit, hasLimit := pendingAsk.appState.userState.getUserLimitPerResource(); hasLimit && !d.IsBorrowed {
		if s := pendingAsk.appState; pendingAsk.IsGang {
			// The limit was checked for the whole gang, so the queue must reject it only if the user's usage is higher
			// than assumed.
			limit = limit.Max(s.userState.getCountedUsage(n.partition).Add(s.usedResources).Sub(s.propagatedTotals.usedResources))
		}
		raiseUserLimit(f.proposal, d.Partition, limit)
	}
	placedContainer := messages.PlacedContainer{
		Key: pendingAsk.Key, Size: d.Size, GrantTime: e.now, IsMaster: pendingAsk.IsMaster, IsBorrowed: d.IsBorrowed,
	}
	if pendingAsk.MaxRuntime > 0 {
		placedContainer.ExpectedEnd = e.now.Add(pendingAsk.MaxRuntime)
	}
	f.containers = append(f.containers, e.addContainer(a, n, &placedContainer))
	e.placement.recordGrant(e, n)
	pendingAsk.Consume(d.Node, d.Rack, level, 1)
	e.resetLocalityDelay(pendingAsk, level)
	e.releaseExcessReservations(pendingAsk)
	if pendingAsk.ContainerCount == 0 {
		e.unblockAsk(pendingAsk)
	}
	if len(a.reservations) < reservationCount && a.queue.sharesByUser() {
		pendingAsk.appState.getPartition().hasVacatedReservation = true
	}
	e.markAppDirty(pendingAsk.appState)
}

// raiseUserLimit records in p the highest user limit that applied to any of its grants. The limit changes with each
// grant.
func raiseUserLimit(p *messages.Proposal, partitionName messages.Partition, limit messages.Resources) {
	index := slices.IndexFunc(p.UserLimits, func(userLimit messages.PartitionAmount) bool {
		return userLimit.Partition == partitionName
	})
	if index < 0 {
		p.UserLimits = append(p.UserLimits, messages.PartitionAmount{Partition: partitionName, Amount: limit})
	} else {
		p.UserLimits[index].Amount = p.UserLimits[index].Amount.Max(limit)
	}
}

// acknowledgeProposals removes a's pending proposals with sequence numbers up to ackedSequence, and reverts their
// marks. It returns their containers, which the caller reconciles with the application's report.
func (e *Engine) acknowledgeProposals(a *app, ackedSequence messages.SequenceID) (proposedContainers []*container) {
	if ackedSequence.Incarnation != e.role.Incarnation {
		return nil
	}
	ackedCount := 0
	for ackedCount < len(a.pendingProposals) && a.pendingProposals[ackedCount].number <= ackedSequence.Number {
		proposedContainers = append(proposedContainers, a.pendingProposals[ackedCount].containers...)
		ackedCount++
	}
	for _, f := range slices.Backward(a.pendingProposals[:ackedCount]) {
		if capacity := cap(f.otherDecisions); capacity > cap(e.spareDecisions) && capacity <= maxSpareDecisionCount {
			e.spareDecisions = f.otherDecisions[:0]
		}
		for _, undoRecord := range slices.Backward(f.markUndoLog) {
			if c := undoRecord.container; c.nodeIndex >= 0 {
				undoRecord.previousContainer.ExpectedEnd = c.ExpectedEnd // The time limit may have been extended since.
				c.PlacedContainer = undoRecord.previousContainer
				e.preemption.trackContainer(c)
				c.node.markChanged()
			}
		}
	}
	a.pendingProposals = slices.Delete(a.pendingProposals, 0, ackedCount)
	if len(a.pendingProposals) == 0 {
		delete(e.appsInFlight, a.id)
	}
	return proposedContainers
}

// probeLostProposals drafts an empty proposal for each application that has not acknowledged a proposal within
// probeTimeout.
func (e *Engine) probeLostProposals() {
	if len(e.appsInFlight) == 0 || e.monotonicNow < e.nextProbe {
		return
	}
	e.nextProbe = e.monotonicNow.Add(probeTimeout)
	for _, id := range actors.SortedKeys(e.appsInFlight) {
		if a := e.appsInFlight[id]; a.draft == nil && e.monotonicNow.Sub(a.pendingProposals[0].sendTime) >= probeTimeout {
			lastIndex := len(a.pendingProposals) - 1
			if lastIndex > 0 && len(a.pendingProposals[lastIndex].grantCounts)+len(a.pendingProposals[lastIndex].otherDecisions) == 0 {
				a.pendingProposals = a.pendingProposals[:lastIndex]
			}
			e.ensureDraft(a)
		}
	}
}

// finalizeProposals assigns sequence numbers to the drafts and returns them for dispatch.
func (e *Engine) finalizeProposals() []Dispatch {
	if len(e.appsWithDrafts) == 0 {
		return nil
	}
	totals := make([]messages.PartitionAmount, len(e.partitions))
	for i, p := range e.partitions {
		totals[i] = messages.PartitionAmount{Partition: p.name, Amount: p.total}
	}
	dispatches := make([]Dispatch, len(e.appsWithDrafts))
	for i, a := range e.appsWithDrafts {
		f, p := a.draft, a.draft.proposal
		a.draft, f.proposal, f.number, f.sendTime = nil, nil, e.nextSequence(), e.monotonicNow
		*p = messages.Proposal{
			App: a.id, Attempt: a.info.Attempt, User: a.info.User, Queue: a.queue.Path, Planner: int32(e.role.Index),
			PlannerSequence: messages.SequenceID{Incarnation: e.role.Incarnation, Number: f.number}, Decisions: p.Decisions,
			Totals: totals, UserLimits: p.UserLimits, IsGang: a.info.IsGang && len(f.containers) > 0,
			EvictionReason: p.EvictionReason,
		}
		if p.IsGang {
			p.Hostnames = listHostnames(f.containers)
		}
		dispatches[i] = Dispatch{TargetQueue: a.queue.findEntryQueue().Path, Proposal: p}
	}
	e.appsWithDrafts = nil
	return dispatches
}

// findEntryQueue returns the highest queue below the root on the path to q that has a limit to check, or else q.
func (q *queue) findEntryQueue() *queue {
	highestQueue := q
	for ancestor := q.parent; ancestor != nil && ancestor.parent != nil; ancestor = ancestor.parent {
		if len(ancestor.Max.Bounds)+len(ancestor.UserMax.Bounds)+len(ancestor.Partitions) > 0 {
			highestQueue = ancestor
		}
	}
	return highestQueue
}
