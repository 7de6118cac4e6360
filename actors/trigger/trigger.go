// Package trigger submits jobs on schedules, with exactly one record for each due time. It is internal.
package trigger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Trigger is the actor for one schedule. It records which due times have fired.
type Trigger struct {
	cluster  *actors.Cluster
	state    messages.TriggerState
	schedule Schedule
	// nextDue is the first due time that has no record, or zero.
	nextDue messages.Time
	// outageEnd is the start of this term. Earlier due times without a record count as missed.
	outageEnd messages.Time
	// isSuspended is set from a restore until the cluster is resumed. A suspended trigger records and submits no runs.
	isSuspended bool

	trackers      map[messages.RunNumber]*runTracker
	lastRequestID messages.RequestID
	nodeQuery     *nodeQuery
	// monitor is nil unless a job is pinned to a node.
	monitor *pinnedJobMonitor
	// pendingDeletions are the delete requests that have no response yet.
	pendingDeletions []actors.Input
	hasViewChanged   bool
}

// New returns the Trigger, deletedTriggerMonitor or Parent for address.
func New(cluster *actors.Cluster, address messages.Address) actors.Actor {
	if address.IsParent() {
		return &Parent{cluster: cluster, entries: map[messages.TriggerName]*cachedTrigger{},
			countByOwner: map[messages.UserName]int{}}
	}
	if address.IsDeletedTriggerMonitor() {
		return &deletedTriggerMonitor{}
	}
	return &Trigger{cluster: cluster}
}

func (t *Trigger) getSpec() *messages.TriggerSpec { return &t.state.Settings.Spec }

// Apply applies a checkpoint, new settings, the current state of a run, or the latest processed due time.
func (t *Trigger) Apply(record messages.Message) {
	t.hasViewChanged = true
	switch m := record.(type) {
	case *messages.Run:
		t.applyRun(m)
		return
	case *messages.Accounted:
		t.state.LastAccountedTime, t.state.NodeCount = m.LastDueTime, m.NodeCount
	case *messages.TriggerSettings:
		t.state.Settings = *m
		t.schedule, _ = NewSchedule(&m.Spec.Timing) // handleStarted reports a timing that this server cannot parse.
	case *messages.TriggerState:
		t.state = *m
		t.schedule, _ = NewSchedule(&m.Settings.Spec.Timing)
	}
	t.nextDue = t.schedule.Next(t.state.LastAccountedTime)
}

// Checkpoint returns the complete TriggerState.
func (t *Trigger) Checkpoint() messages.Message { return &t.state }

// findOpenRun returns the index in state.Open of the run with the given number.
func (t *Trigger) findOpenRun(number messages.RunNumber) (index int, isOpen bool) {
	return slices.BinarySearchFunc(t.state.OpenRuns, number,
		func(run *messages.Run, n messages.RunNumber) int { return cmp.Compare(run.Number, n) })
}

func (t *Trigger) applyRun(run *messages.Run) {
	t.state.LastNumber = max(t.state.LastNumber, run.Number)
	index, isOpen := t.findOpenRun(run.Number)
	switch {
	case run.Stage.IsOpen() && isOpen:
		t.state.OpenRuns[index] = run
	case run.Stage.IsOpen():
		t.state.OpenRuns = append(t.state.OpenRuns, run)
	case isOpen:
		t.state.OpenRuns = slices.Delete(t.state.OpenRuns, index, index+1)
		t.deleteTracker(run.Number)
		fallthrough
	default:
		t.archiveRun(run)
	}
}

// recordRun persists run, and assigns it a number if it has none.
func (t *Trigger) recordRun(run messages.Run, effects *actors.Effects) *messages.Run {
	run.Number = cmp.Or(run.Number, t.state.LastNumber+1)
	effects.Record(t, &run)
	return &run
}

// Step handles one message. Time-driven work is deferred to Flush, which runs after all status updates are applied.
func (t *Trigger) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		t.handleStarted(input.Now, m, effects)
	case *messages.Reactivated:
		t.endSuspension(m.Time)
	case *messages.ReportRequest:
		t.hasViewChanged = true
	case *messages.Submitted:
		t.handleSubmitted(m, effects)
	case *messages.Failure:
		t.handleRejection(input.Now, m, effects)
	case *messages.AppSummary:
		if t.isUnrecordedRetry(m) {
			effects.Send(m.ID.Address(), &messages.ShowApp{}) // Only AppDetail.Spec indicates whether the job is pinned.
		}
		t.handleJobSummary(input.Now, m, effects)
	case *messages.AppDetail:
		if t.isUnrecordedRetry(&m.Summary) {
			t.recordRetry(input.Now, m, effects)
		}
		t.handleJobSummary(input.Now, &m.Summary, effects)
		if t.monitor != nil {
			t.monitor.handleJobSummary(&m.Summary, effects)
		}
	case *messages.Finished:
		t.handleFinished(input.Now, m, effects)
	case *messages.ChildList:
		listNodes(effects)
	case *messages.NodeList:
		if t.monitor != nil {
			t.monitor.handleNodeList(m.Nodes, t.state.OpenRuns, effects)
		}
		t.completeNodeQuery(input.Now, m.Nodes, effects)
	case userRequest:
		t.handleRequest(input, m, nil, effects)
	}
}

func (t *Trigger) handleStarted(now messages.Time, m *messages.Started, effects *actors.Effects) {
	// Request ids do not repeat across incarnations.
	t.lastRequestID = messages.RequestID(m.Incarnation) << 24
	if m.CrashCount == 0 && t.state.Settings.CreatedEpoch != t.cluster.Epoch {
		t.outageEnd = now
	}
	// A trigger that was created after the restore may have the name of a restored trigger.
	if t.state.Settings.CreatedEpoch.Cluster != t.cluster.Epoch.Cluster {
		t.isSuspended = t.cluster.CheckSuspension(t.getSpec().Name.Address(), effects)
	}
	for _, run := range t.state.OpenRuns {
		if run.Stage == messages.StageSubmitted {
			t.getTracker(run).mayBeStale = true
		}
	}
	if t.schedule == (Schedule{}) {
		_, err := NewSchedule(&t.getSpec().Timing)
		t.pauseWithProblem(now, fmt.Sprintf("this server cannot parse its schedule: %v", err), effects)
	} else if m.CrashCount >= actors.CrashLimit {
		t.pauseWithProblem(now, fmt.Sprintf("its actor crashed repeatedly: %.300s", m.PanicMessage), effects)
	}
}

// endSuspension clears t.suspended. Due times up to resumeTime count as missed.
func (t *Trigger) endSuspension(resumeTime messages.Time) {
	if t.isSuspended {
		t.isSuspended = false
		t.outageEnd = max(t.outageEnd, resumeTime)
		t.hasViewChanged = true
	}
}

func (t *Trigger) canSubmitRuns() bool { return t.state.Settings.PauseReason == "" && !t.isSuspended }

// pauseWithProblem pauses a trigger that cannot operate, until a user resumes it.
func (t *Trigger) pauseWithProblem(now messages.Time, errorMessage string, effects *actors.Effects) {
	if settings := t.state.Settings; settings.PauseReason == "" {
		settings.IsPaused, settings.PauseReason = true, messages.Printable(errorMessage)
		effects.Record(t, &settings)
		t.emitNotifiableEvent(now, messages.Event{Kind: messages.EventFailed,
			Message: "the trigger is paused because " + settings.PauseReason}, effects)
	}
}

// Flush fires the due times up to now, advances the open runs, and sends the updated view to the parent.
func (t *Trigger) Flush(now messages.Time, effects *actors.Effects) {
	switch {
	case len(t.pendingDeletions) > 0:
		t.completeDeletion(now, effects)
		return
	case t.nodeQuery != nil || t.isDue(now) && t.getSpec().RunsOnEveryNode:
		t.sendNodeQuery(now, effects)
	case t.isDue(now):
		t.processDueTimes(now, unpinnedTargets, effects)
	}
	if !t.state.Settings.IsPaused && t.nextDue > now {
		t.outageEnd = 0
		effects.WakeAt(t.nextDue)
	}
	if t.canSubmitRuns() {
		t.advanceRuns(now, effects)
	}
	t.monitorPinnedJobs(now, effects)
	t.publishView(effects)
}

func (t *Trigger) monitorPinnedJobs(now messages.Time, effects *actors.Effects) {
	if !slices.ContainsFunc(t.state.OpenRuns, hasPinnedJob) {
		t.monitor = nil
		return
	}
	if t.monitor == nil {
		t.monitor = &pinnedJobMonitor{}
	}
	t.monitor.pollNodesIfDue(now, effects)
}

func (t *Trigger) isDue(now messages.Time) bool {
	return !t.state.Settings.IsPaused && !t.isSuspended && t.nextDue != 0 && t.nextDue <= now
}

func (t *Trigger) emitEvent(now messages.Time, event messages.Event, effects *actors.Effects) {
	event.Time, event.Trigger, event.Owner = now, t.getSpec().Name, t.state.Settings.Owner.User
	effects.EmitEvent(event)
}

// emitNotifiableEvent emits an event that notify commands and channels can receive.
func (t *Trigger) emitNotifiableEvent(now messages.Time, event messages.Event, effects *actors.Effects) {
	spec := t.getSpec()
	event.Details = messages.NewEventDetails(getJobName(spec), spec.Job.Tags)
	event.Targets = spec.Job.Notifications.SelectTargets(event.Kind, true, false)
	t.emitEvent(now, event, effects)
}

func (t *Trigger) publishView(effects *actors.Effects) {
	if t.hasViewChanged {
		t.hasViewChanged = false
		effects.Send(messages.Triggers, t.buildSummaryView())
	}
}

// buildSummaryView returns the view without the job's command and environment.
func (t *Trigger) buildSummaryView() *messages.TriggerView {
	view := t.buildView()
	view.SpecBytes = view.Spec.Job.EstimateMemory()
	view.Spec.Job = summarizeJob(&view.Spec)
	return view
}

func (t *Trigger) buildView() *messages.TriggerView {
	settings := &t.state.Settings
	view := &messages.TriggerView{
		Spec: settings.Spec, Owner: settings.Owner.User, CreationTime: settings.CreationTime, Revision: settings.Revision,
		IsPaused: settings.IsPaused, PauseReason: settings.PauseReason, LastSuccess: t.state.LastSuccess,
		OpenRunCount: int32(len(t.state.OpenRuns)), RecentRuns: t.listRecords(recentRunCount),
		StoredIdentity: settings.Owner,
	}
	view.IsSuspended = t.isSuspended
	if !settings.IsPaused {
		view.NextDueTime = t.nextDue
	}
	return view
}
