// Package planner implements the actor that proposes container placements. It is internal.
package planner

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/policy"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxQueryOperations is the amount of engine work after which a flush leaves its remaining queries to the next flush. A
// burst of queries therefore delays a planning pass by a few milliseconds plus one query.
const maxQueryOperations = 50_000

// Planner passes the reports of applications and nodes to a policy engine, and sends the engine's proposals. It has no
// durable state, so after a restart it requests the ledger and all reports again.
type Planner struct {
	cluster  *actors.Cluster
	role     policy.Role
	engine   *policy.Engine
	sequence messages.SequenceID
	// The engine is created once initialConfig and initialLedger have arrived. deferredInputs arrived before that.
	initialConfig  *messages.Config
	initialLedger  *messages.Ledger
	deferredInputs []actors.Input
	// Planning starts only after every job and every node has reported.
	hasApps, hasNodes bool
	// hasAdvanceReservations is set once the queues' parent has sent them, which planning also waits for.
	hasAdvanceReservations bool
	// pendingQueries are served after the next planning pass, so that no response shows a startable job as waiting.
	pendingQueries []actors.Input
}

// New returns the planner for address.
func New(cluster *actors.Cluster, address messages.Address) actors.Actor {
	return &Planner{cluster: cluster, role: policy.Role{Index: int(address.ID) - 1, Planners: cluster.PlannerCount}}
}

func (p *Planner) isReady() bool {
	return p.engine != nil && p.hasAdvanceReservations && p.hasApps && p.hasNodes
}

// Step handles one message.
func (p *Planner) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		p.handleStarted(m, effects)
	case *messages.Wake:
		p.requestMissingState(effects)
	case *messages.Config:
		p.applyConfig(input.Now, m)
	case *messages.Ledger:
		if p.engine == nil {
			p.initialLedger = m
			p.startEngine(input.Now)
		}
	default:
		if p.engine == nil {
			p.deferredInputs = append(p.deferredInputs, input.Clone())
			return
		}
		p.applyInput(input)
	}
}

func (p *Planner) applyConfig(now messages.Time, config *messages.Config) {
	if p.engine == nil {
		p.initialConfig = config
		p.startEngine(now)
		return
	}
	p.engine.AdvanceClock(now)
	p.engine.Configure(config)
}

// startEngine creates the engine and applies the deferred inputs, unless the configuration or the ledger is missing.
func (p *Planner) startEngine(now messages.Time) {
	if p.initialConfig == nil || p.initialLedger == nil {
		return
	}
	p.engine = policy.New(p.role, p.initialConfig)
	p.engine.AdvanceClock(now)
	p.engine.LoadLedger(p.initialLedger, p.cluster.Restore.RestoreTime)
	p.initialConfig, p.initialLedger = nil, nil
	for _, input := range p.deferredInputs {
		input.Now = now
		p.applyInput(input)
	}
	p.deferredInputs = nil
}

func (p *Planner) applyInput(input actors.Input) {
	p.engine.AdvanceClock(input.Now)
	switch m := input.Message.(type) {
	case *messages.AppReport:
		p.engine.ApplyReport(messages.AppID(input.Sender.ID), m)
		if m.TimeLimitRequest != nil && p.role.Index == 0 {
			query := actors.Input{Sender: input.Sender, Message: new(*m.TimeLimitRequest)}
			p.pendingQueries = append(p.pendingQueries, query)
		}
	case *messages.AdvanceReservationSet:
		p.hasAdvanceReservations = true
		p.engine.SetAdvanceReservations(m)
	case *messages.NodeView:
		p.engine.SetNode(m)
	case *messages.ReportRequest:
		if input.Sender == messages.UsageLedger {
			p.engine.RequestFullLedger()
		} else {
			p.engine.RequestSpentBudgets()
		}
	case *messages.ChildList:
		if m.Sequence == p.sequence {
			p.hasApps, p.hasNodes = p.hasApps || input.Sender == messages.Apps, p.hasNodes || input.Sender == messages.Links
		}
	default:
		p.pendingQueries = append(p.pendingQueries, input.Clone())
	}
}

func (p *Planner) handleStarted(m *messages.Started, effects *actors.Effects) {
	p.role.Incarnation, p.sequence.Incarnation = m.Incarnation, m.Incarnation
	if m.CrashCount > 0 {
		// The requests are needed only after a crash, because all actors report unprompted at the start of a term.
		effects.Send(messages.Links, &messages.ReportRequest{})
		effects.Send(messages.Apps, &messages.PlannerReportRequest{})
	}
	p.requestMissingState(effects)
}

func (p *Planner) requestMissingState(effects *actors.Effects) {
	if p.engine == nil && p.initialConfig == nil {
		effects.Send(messages.Queues, &messages.GetConfig{})
	}
	if p.engine == nil && p.initialLedger == nil {
		effects.Send(messages.UsageLedger, &messages.GetLedger{})
	}
	if !p.hasAdvanceReservations {
		effects.Send(messages.Queues, &messages.ListAdvanceReservations{})
	}
	if !p.hasApps {
		effects.Send(messages.Apps, &messages.UsageRequest{Sequence: p.sequence})
	}
	if !p.hasNodes {
		effects.Send(messages.Links, &messages.UsageRequest{Sequence: p.sequence})
	}
}

// Flush runs one planning pass for all reports since the last flush, and then responds to the pending queries.
func (p *Planner) Flush(now messages.Time, effects *actors.Effects) {
	if !p.isReady() {
		effects.WakeAt(now.Add(actors.RetryInterval))
		return
	}
	p.engine.AdvanceClock(now)
	dispatches, nextPassDelay := p.engine.Plan()
	for _, dispatch := range dispatches {
		effects.Send(dispatch.TargetQueue.Address(), dispatch.Proposal)
		messages.Release(dispatch.Proposal)
	}
	if nextPassDelay != messages.Never {
		effects.WakeAt(now.Add(nextPassDelay))
	}
	if p.role.Index == 0 {
		p.reportUsage(now, effects)
	}
	p.serveQueries(now, effects)
}

// serveQueries responds to the oldest pending queries, and requests another flush if any remain.
func (p *Planner) serveQueries(now messages.Time, effects *actors.Effects) {
	operationLimit := p.engine.GetOperationCount() + maxQueryOperations
	for i, query := range p.pendingQueries {
		if p.engine.GetOperationCount() > operationLimit {
			p.pendingQueries = slices.Delete(p.pendingQueries, 0, i)
			effects.WakeAt(now)
			return
		}
		if response := p.buildResponse(query); response != nil {
			effects.Send(query.Sender, response)
		}
	}
	p.pendingQueries = nil
}

// reportUsage sends the due ledger update, and any change in the list of spent budgets.
func (p *Planner) reportUsage(now messages.Time, effects *actors.Effects) {
	if spentBudgets := p.engine.TakeSpentBudgets(); spentBudgets != nil {
		effects.Send(messages.Apps, spentBudgets)
	}
	if p.cluster.DiscardsUsage {
		return
	}
	update, nextUpdateDelay := p.engine.TakeLedgerUpdate()
	if update != nil {
		effects.Send(messages.UsageLedger, update)
	}
	if nextUpdateDelay != messages.Never {
		effects.WakeAt(now.Add(nextUpdateDelay))
	}
}

func (p *Planner) buildResponse(query actors.Input) messages.Message {
	switch m := query.Message.(type) {
	case *messages.TimeLimitRequest:
		if review := p.engine.ReviewTimeLimit(messages.AppID(query.Sender.ID)); review != nil {
			return review
		}
	case *messages.Explain:
		if m.Spec != nil && m.CheckFitOnly {
			return p.engine.CheckFeasibility(m.Spec)
		}
		if m.Spec != nil {
			return p.engine.ExplainDryRun(m.Spec)
		}
		if m.OmitsEstimate {
			return p.engine.ListPendingReasons(m.App, m.Reasons)
		}
		return p.engine.Explain(m.App, m.Reasons)
	case *messages.Allocation:
		m.Headroom = p.engine.GetHeadroom(m.App)
		return m
	case *messages.ListNodes:
		return p.engine.ListNodes(m)
	case *messages.ListQueues:
		list := p.engine.ListQueues(m.Partition)
		if m.IncludeUsers {
			p.engine.AddQueueUsers(list, m.Partition)
		}
		return list
	case *messages.GetShares:
		return p.engine.ListShares(m)
	case *messages.ListAdvanceReservations:
		return p.engine.ListAdvanceReservations()
	case *messages.GetSnapshot:
		return p.engine.BuildSnapshot()
	case *messages.GetSchedulerCounters:
		return p.engine.GetCounters()
	}
	return nil
}
