// Package queue implements the actors that admit jobs and check grants against queue limits. It is internal.
package queue

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// recoveryState is a queue's progress in rebuilding its usage, which is not durable, after a start.
// The queue defers all proposals until stateReady.
type recoveryState int

const (
	// stateAwaitingChildList means that the queue is waiting for the QueueSetup, and then for the list of the queue's
	// jobs.
	stateAwaitingChildList recoveryState = iota //nolint:unused // It is the zero value.
	// stateAwaitingUsage means that the queue is waiting for a UsageReport from each of pendingChildren.
	stateAwaitingUsage
	stateReady
)

// Queue checks the proposals that pass through it against its limits, and adds their grants to its usage. The root
// queue has no actor, because it has no limits.
type Queue struct {
	path     messages.QueuePath
	chain    []messages.Queue
	children []messages.QueuePath
	usage    usageTable
	// sequence is the id of the last proposal forwarded. ackedSequence is the id of the last proposal received from the
	// parent queue.
	sequence, ackedSequence messages.SequenceID

	state recoveryState
	// pendingChildren contains the children that have not yet reported their usage to this incarnation.
	pendingChildren   map[messages.Address]bool
	deferredProposals []*messages.Proposal

	// lastTickNumber is sequence.Number at the previous tick. Pending proposals with numbers up to lastTickNumber are
	// overdue.
	lastTickNumber uint64
	isReportDue    bool
	hasReported    bool
}

// New returns the actor for address: a Queue, or the Parent.
func New(cluster *actors.Cluster, address messages.Address) actors.Actor {
	if address.IsParent() {
		return &Parent{cluster: cluster}
	}
	return &Queue{path: messages.QueuePath(address.Name), usage: newUsageTable(), pendingChildren: map[messages.Address]bool{}}
}

// Step handles one message.
func (q *Queue) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		q.sequence.Incarnation = m.Incarnation
		q.requestRecoveryData(effects)
	case *messages.QueueSetup:
		if m.IsRemoved {
			q.retireActor(effects)
			return
		}
		isFirstSetup := q.chain == nil
		q.chain, q.children = m.QueueChain, m.Children
		if isFirstSetup {
			q.requestRecoveryData(effects)
		}
	case *messages.ChildList:
		q.handleChildList(m)
	case *messages.UsageReport:
		q.handleUsageReport(input.Sender, m, effects)
	case *messages.UsageRequest:
		// The acknowledgement makes the parent queue drop the deferred proposals' usage, so they must grant nothing.
		for _, proposal := range q.deferredProposals {
			proposal.Decisions, proposal.IsTrimmed = nil, true
		}
		q.ackedSequence, q.isReportDue = q.ackedSequence.Latest(m.Sequence), true
	case *messages.Proposal:
		if q.state == stateReady {
			q.forwardProposal(m, effects)
		} else {
			q.deferredProposals = append(q.deferredProposals, messages.CloneIfPooled(m))
		}
	case *messages.Wake:
		q.handleTick(effects)
	}
	if q.state == stateAwaitingUsage && len(q.pendingChildren) == 0 {
		q.state = stateReady
	}
	if q.state == stateReady {
		for _, proposal := range q.deferredProposals {
			q.forwardProposal(proposal, effects)
		}
		q.deferredProposals = nil
	}
	if q.state != stateReady || q.usage.pendingCount > 0 {
		effects.WakeAt(input.Now.Add(actors.RetryInterval))
	}
}

// retireActor reports zero usage and stops the actor. The last report may have included proposals for a job that has
// ended.
func (q *Queue) retireActor(effects *actors.Effects) {
	if q.path.Parent() != messages.RootQueue {
		q.sendUsageReport(nil, effects)
	}
	effects.Retire()
}

// requestRecoveryData requests the data that a restarted queue lacks: its settings, or else its children's usage.
func (q *Queue) requestRecoveryData(effects *actors.Effects) {
	if q.chain == nil {
		effects.Send(messages.Queues, &messages.QueueSetupRequest{Queue: q.path})
		return
	}
	request := &messages.UsageRequest{Queue: q.path, Sequence: q.sequence}
	effects.Send(messages.Apps, request)
	for _, child := range q.children {
		q.pendingChildren[child.Address()] = true
		effects.Send(child.Address(), request)
	}
}

func (q *Queue) handleChildList(m *messages.ChildList) {
	if q.state == stateReady || m.Sequence.Incarnation != q.sequence.Incarnation {
		return
	}
	q.state = stateAwaitingUsage
	maps.DeleteFunc(q.pendingChildren, func(child messages.Address, _ bool) bool {
		return child.Kind == messages.KindApp || !slices.Contains(q.children, messages.QueuePath(child.Name))
	})
	for _, app := range m.Apps {
		q.pendingChildren[app.Address()] = true
	}
}

func (q *Queue) handleUsageReport(child messages.Address, m *messages.UsageReport, effects *actors.Effects) {
	var ackedNumber uint64
	if m.AckedSequence.Incarnation == q.sequence.Incarnation {
		ackedNumber = m.AckedSequence.Number
		delete(q.pendingChildren, child)
	}
	hasPending := q.usage.applyReport(child, m.Usage, ackedNumber)
	if m.HasRestarted && (hasPending || q.pendingChildren[child]) {
		effects.Send(child, &messages.UsageRequest{Queue: q.path, Sequence: q.sequence})
	}
	q.isReportDue = true
}

func (q *Queue) handleTick(effects *actors.Effects) {
	if q.state != stateReady {
		q.requestRecoveryData(effects)
		return
	}
	for _, child := range q.usage.listOverdueChildren(q.lastTickNumber) {
		effects.Send(child, &messages.UsageRequest{Queue: q.path, Sequence: q.sequence})
	}
	q.lastTickNumber = q.sequence.Number
}

// forwardProposal removes the grants of p that exceed the limits, adds the rest to the usage, and forwards p. An empty
// proposal is forwarded too, because only the application's report releases the planner's pending allocation.
func (q *Queue) forwardProposal(p *messages.Proposal, effects *actors.Effects) {
	nextHop := p.App.Address()
	if p.Queue != q.path {
		nextHop = q.path.ChildToward(p.Queue).Address()
	}
	q.sequence.Number++
	amounts := q.trimProposal(p)
	q.usage.addPendingProposal(nextHop, q.sequence.Number, amounts)
	q.ackedSequence, q.isReportDue = q.ackedSequence.Latest(p.QueueSequence), true
	p.QueueSequence = q.sequence
	effects.Send(nextHop, p)
}

func (q *Queue) trimProposal(p *messages.Proposal) []messages.UserUsage {
	var amounts []messages.UserUsage
	var bounds []messages.Bounds
	allowedDecisions := p.Decisions[:0]
	for _, d := range p.Decisions {
		if d.Action == messages.ActionGrant {
			index := slices.IndexFunc(amounts, func(usage messages.UserUsage) bool { return usage.Partition == d.Partition })
			if index < 0 {
				index = len(amounts)
				total, _ := messages.FindPartitionAmount(p.Totals, d.Partition)
				amounts = append(amounts, messages.UserUsage{User: p.User, Partition: d.Partition})
				bounds = append(bounds, messages.ResolveBounds(q.chain, d.Partition, total))
			}
			if !d.IsBorrowed && !q.isWithinLimits(p, &d, &bounds[index], amounts[index].Amount) {
				p.IsTrimmed = true
				continue
			}
			amounts[index].Amount = amounts[index].Amount.Add(d.Size)
		}
		allowedDecisions = append(allowedDecisions, d)
	}
	p.Decisions = allowedDecisions
	if p.IsGang && p.IsTrimmed {
		p.Decisions = nil
		return nil
	}
	return amounts
}

func (q *Queue) isWithinLimits(
	p *messages.Proposal, d *messages.Decision, bounds *messages.Bounds, alreadyGranted messages.Resources,
) bool {
	userUsage := q.usage.usageByUser[userKey{p.User, d.Partition}].Add(alreadyGranted)
	limit, hasLimit := messages.FindPartitionAmount(p.UserLimits, d.Partition)
	if hasLimit && p.Queue == q.path && d.ReplacedReservation == "" && !userUsage.Fits(limit) {
		return false
	}
	return d.Size.Fits(bounds.Max.Sub(q.usage.total[d.Partition]).Sub(alreadyGranted)) && d.Size.Fits(bounds.UserMax.Sub(userUsage))
}

// Flush reports the total usage to the parent queue.
func (q *Queue) Flush(_ messages.Time, effects *actors.Effects) {
	if q.state == stateReady && (q.isReportDue || !q.hasReported) && q.path.Parent() != messages.RootQueue {
		q.sendUsageReport(q.ListUsage(), effects)
	}
}

func (q *Queue) sendUsageReport(usage []messages.UserUsage, effects *actors.Effects) {
	effects.Send(q.path.Parent().Address(), &messages.UsageReport{
		Usage: usage, AckedSequence: q.ackedSequence, HasRestarted: !q.hasReported,
	})
	q.isReportDue, q.hasReported = false, true
}

// ListUsage returns the usage by user and partition: the children's reports plus the pending proposals.
func (q *Queue) ListUsage() []messages.UserUsage { return q.usage.listUsage() }
