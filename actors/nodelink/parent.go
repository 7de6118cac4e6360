package nodelink

import (
	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Parent spawns a link for each node that connects, and responds for nodes that have no link.
type Parent struct {
	names     map[messages.NodeName]struct{}
	barrier   actors.ReportBarrier[messages.NodeName]
	transfers transferBudget
}

// Apply adds the node names of a ChildList, or removes the name of a NodeView.
func (p *Parent) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.ChildList:
		for _, name := range m.Nodes {
			p.names[name] = struct{}{}
		}
	case *messages.NodeView:
		delete(p.names, m.Info.Name)
	}
}

// Checkpoint returns the names of all nodes.
func (p *Parent) Checkpoint() messages.Message {
	return &messages.ChildList{Nodes: actors.SortedKeys(p.names)}
}

// Step handles one message.
func (p *Parent) Step(input actors.Input, effects *actors.Effects) {
	if !input.Recipient.IsParent() {
		p.handleForMissingChild(messages.NodeName(input.Recipient.Name), input, effects)
	} else {
		p.handleMessage(input, effects)
	}
	p.barrier.Resume(p, input.Now, effects)
	p.transfers.admitFetches(input.Now, effects)
}

func (p *Parent) handleMessage(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		p.barrier.Begin(actors.SortedKeys(p.names), input.Now, effects)
		if m.CrashCount > 0 {
			requestReports(actors.SortedKeys(p.names), effects)
			// The crash may have dropped an ExpectedContainers for a removed node, which no link would request again.
			effects.Send(messages.Apps, &messages.LinkReportRequest{})
		}
	case *messages.ReportRequest:
		p.barrier.Begin(actors.SortedKeys(p.names), input.Now, effects)
		requestReports(actors.SortedKeys(p.names), effects)
	case *messages.Wake:
		requestReports(p.barrier.ListOverdue(input.Now, effects), effects)
	case *messages.Done:
		p.registerLink(messages.NodeName(input.Sender.Name), effects)
	case *messages.FetchSpecs:
		p.transfers.enqueueFetch(messages.NodeName(input.Sender.Name), m)
	case *messages.SpecsDelivered:
		p.transfers.releaseTransfer(messages.NodeName(input.Sender.Name))
	case *messages.NodeView:
		p.unregisterLink(m.Info.Name, effects)
	case *messages.UsageRequest:
		if !p.barrier.Defer(input) {
			effects.Send(input.Sender, &messages.ChildList{Sequence: m.Sequence})
		}
	}
}

func requestReports(names []messages.NodeName, effects *actors.Effects) {
	for _, name := range names {
		effects.Send(name.Link(), &messages.ReportRequest{})
	}
}

// registerLink records the report of a link. It also restores name if name was removed because a ReportRequest arrived
// just before the link started.
func (p *Parent) registerLink(name messages.NodeName, effects *actors.Effects) {
	p.barrier.RecordReport(name)
	if _, isRegistered := p.names[name]; !isRegistered {
		effects.Record(p, &messages.ChildList{Nodes: []messages.NodeName{name}})
	}
}

func (p *Parent) unregisterLink(name messages.NodeName, effects *actors.Effects) {
	p.barrier.RecordReport(name)
	effects.Record(p, &messages.NodeView{Info: messages.NodeInfo{Name: name}, IsRemoved: true})
}

func (p *Parent) handleForMissingChild(name messages.NodeName, input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.NodeReport:
		if messages.CheckName("node", name) == nil {
			effects.Record(p, &messages.ChildList{Nodes: []messages.NodeName{name}})
			effects.Spawn(input.Recipient)
			effects.SendAs(input.Sender, input.Recipient, m)
		}
	case *messages.ReportRequest:
		p.unregisterLink(name, effects)
	case *messages.ExpectedContainers:
		update := messages.ContainerStatusUpdate{Node: name}
		for i := range m.Containers {
			c := &m.Containers[i]
			result := newLostResult(c.IsNewlyGranted, input.Now, "its node was removed")
			update.Statuses = append(update.Statuses, messages.ContainerStatus{ID: c.ID, Phase: messages.PhaseEnded, Result: result})
		}
		if len(update.Statuses) > 0 {
			effects.Send(input.Sender, &update)
		}
	default:
		if input.Sender.Kind == messages.KindClient {
			effects.Reply(input.Sender, newUnknownNodeError(name))
		}
	}
}
