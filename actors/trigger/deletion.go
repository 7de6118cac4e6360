package trigger

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// completeDeletion executes the requests in pendingDeletions, once the id of each pinned job is known.
func (t *Trigger) completeDeletion(now messages.Time, effects *actors.Effects) {
	isUnconfirmed := func(run *messages.Run) bool { return run.IsPinned && run.Stage == messages.StageSubmitting }
	if t.canSubmitRuns() && slices.ContainsFunc(t.state.OpenRuns, isUnconfirmed) {
		for _, run := range t.state.OpenRuns {
			t.sendRunRequests(now, run, effects)
		}
		return
	}
	var pinnedRuns messages.RunList
	for _, run := range t.state.OpenRuns {
		if hasPinnedJob(run) {
			pinnedRuns.Runs = append(pinnedRuns.Runs, *run)
		}
	}
	if len(pinnedRuns.Runs) > 0 {
		effects.Create(messages.TriggerName(fmt.Sprint(t.getSpec().Name, messages.DeletedTriggerMarker,
			pinnedRuns.Runs[0].App)).Address(), &pinnedRuns)
	}
	t.emitEvent(now, messages.Event{Kind: "trigger_deleted",
		RequestingUser: t.pendingDeletions[0].Message.(userRequest).GetCaller().User}, effects)
	effects.Send(messages.Triggers, &messages.TriggerIndexEntry{Name: t.getSpec().Name, IsDeleted: true})
	for _, input := range t.pendingDeletions {
		effects.Reply(input.Sender, nil)
	}
	effects.Retire()
}

// deletedTriggerMonitor monitors the pinned jobs of a deleted trigger, and retires when they have ended. It has its own
// address, so the trigger's name can be reused immediately.
type deletedTriggerMonitor struct {
	runs    []*messages.Run
	monitor pinnedJobMonitor
}

// Apply loads the monitor's only record. Job completions are not recorded; the monitor queries them again after a
// restart.
func (d *deletedTriggerMonitor) Apply(record messages.Message) {
	for _, run := range record.(*messages.RunList).Runs {
		d.runs = append(d.runs, &run)
	}
}

// Checkpoint returns the monitored runs.
func (d *deletedTriggerMonitor) Checkpoint() messages.Message {
	list := &messages.RunList{}
	for _, run := range d.runs {
		list.Runs = append(list.Runs, *run)
	}
	return list
}

// Step handles one message.
func (d *deletedTriggerMonitor) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.ChildList:
		listNodes(effects)
	case *messages.NodeList:
		d.monitor.handleNodeList(m.Nodes, d.runs, effects)
	case *messages.AppDetail:
		d.monitor.handleJobSummary(&m.Summary, effects)
	case *messages.Finished:
		d.runs = slices.DeleteFunc(d.runs, func(run *messages.Run) bool { return run.App == m.App })
	}
}

// Flush polls the nodes and jobs, or retires the actor if no run remains.
func (d *deletedTriggerMonitor) Flush(now messages.Time, effects *actors.Effects) {
	if len(d.runs) == 0 {
		effects.Retire()
	} else if d.monitor.pollNodesIfDue(now, effects) {
		for _, run := range d.runs {
			effects.Send(messages.Apps, &messages.Watch{App: run.App})
		}
	}
}
