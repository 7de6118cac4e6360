package testkit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxCheckedDueTimes is the maximum number of due times that the auditor checks for one step of a trigger. A longer
// outage is not checked.
const maxCheckedDueTimes = 10_000

type trackedTrigger struct {
	name              messages.TriggerName
	settings          messages.TriggerSettings
	lastAccountedTime messages.Time
	// lastCheckedTime is the time up to which each due time is verified to have exactly one record.
	lastCheckedTime  messages.Time
	hasTimingChanged bool
	runs             map[messages.RunNumber]*trackedRun
	// recordDeltas is the change in each firing's record count during the current step.
	recordDeltas   map[firing]int
	isSpanExceeded bool
}

type firing struct {
	dueTime messages.Time
	node    messages.NodeName
}

type trackedRun struct {
	*messages.Run
	trigger messages.TriggerName
	// creationTime is the creation time, which distinguishes the trigger from a deleted trigger with the same name.
	creationTime messages.Time
	job          *trackedApp
}

func (run *trackedRun) hasLiveJob() bool {
	return run.job != nil && (!run.job.hasEnded || run.IsRetry && run.job.archivedState == nil)
}

func (t *trackedTrigger) countOpenRuns() (count int) {
	for _, run := range t.runs {
		if run.Stage.IsOpen() {
			count++
		}
	}
	return count
}

// listDueTimes returns the due times of timing from firstDue through lastDue, inclusive.
func (t *trackedTrigger) listDueTimes(timing *messages.Timing, firstDue, lastDue messages.Time) (times []messages.Time) {
	schedule, _ := trigger.NewSchedule(timing)
	for dueTime := schedule.Next(firstDue - 1); dueTime != 0 && dueTime <= lastDue &&
		!t.isSpanExceeded; dueTime = schedule.Next(dueTime) {
		times = append(times, dueTime)
		t.isSpanExceeded = len(times) > maxCheckedDueTimes
	}
	return times
}

func (t *trackedTrigger) updateRecordDeltas(run *messages.Run, sign int) {
	if run == nil || run.IdempotencyKey != "" {
		return
	}
	times := []messages.Time{run.DueTime}
	if run.LastDueTime != 0 {
		times = t.listDueTimes(run.Timing, run.DueTime, run.LastDueTime)
	}
	for _, dueTime := range times {
		if run.IsPinned {
			t.recordDeltas[firing{dueTime, run.Node}] += sign
		} else {
			t.recordDeltas[firing{dueTime: dueTime}] += sign
		}
	}
}

func (a *auditor) applyTriggerRecord(name messages.TriggerName, record messages.Message) {
	t := a.triggers[name]
	switch m := record.(type) {
	case *messages.TriggerState:
		if t == nil {
			a.triggers[name] = &trackedTrigger{
				name: name, settings: m.Settings, lastAccountedTime: m.LastAccountedTime,
				lastCheckedTime: m.LastAccountedTime,
				runs:            map[messages.RunNumber]*trackedRun{}, recordDeltas: map[firing]int{},
			}
		}
	case *messages.TriggerSettings:
		a.checkDueTimes(t)
		t.hasTimingChanged, t.settings = m.Spec.Timing != t.settings.Spec.Timing, *m
	case *messages.Accounted:
		t.lastAccountedTime = m.LastDueTime
		if t.hasTimingChanged {
			t.lastCheckedTime, t.hasTimingChanged = m.LastDueTime, false
		}
	case *messages.Run:
		a.applyRun(t, m)
	}
}

// checkDueTimes runs after each step of trigger t. Each due time that the step passed must have gained one record (one
// per node for an every-node trigger), and the record count of every other due time must be unchanged.
func (a *auditor) checkDueTimes(t *trackedTrigger) {
	if t == nil {
		return
	}
	expectedTimes := t.listDueTimes(&t.settings.Spec.Timing, t.lastCheckedTime+1, t.lastAccountedTime)
	recordedTimes := map[messages.Time]bool{}
	compareFirings := func(a, b firing) int { return cmp.Or(cmp.Compare(a.dueTime, b.dueTime), cmp.Compare(a.node, b.node)) }
	for _, f := range slices.SortedFunc(maps.Keys(t.recordDeltas), compareFirings) {
		_, isExpected := slices.BinarySearch(expectedTimes, f.dueTime)
		if delta := t.recordDeltas[f]; delta == 1 && isExpected {
			recordedTimes[f.dueTime] = true
		} else if delta != 0 && !t.isSpanExceeded {
			a.reportViolation("the record count of trigger %s for due time %s and node %q changed by %d",
				t.name, f.dueTime, f.node, delta)
		}
	}
	if len(recordedTimes) < len(expectedTimes) && !t.isSpanExceeded || t.lastAccountedTime < t.lastCheckedTime {
		a.reportViolation("trigger %s advanced from %s to %s, but has records for only %d of the %d due times in that range",
			t.name, t.lastCheckedTime, t.lastAccountedTime, len(recordedTimes), len(expectedTimes))
	}
	clear(t.recordDeltas)
	t.lastCheckedTime, t.isSpanExceeded = t.lastAccountedTime, false
}

func (a *auditor) applyRun(t *trackedTrigger, run *messages.Run) {
	runRecord := t.runs[run.Number]
	if runRecord == nil {
		runRecord = &trackedRun{trigger: t.name, creationTime: t.settings.CreationTime}
		t.runs[run.Number] = runRecord
	}
	if run.IsRetry {
		runRecord.job = a.apps[run.App]
	}
	previousRun := runRecord.Run
	t.updateRecordDeltas(previousRun, -1)
	t.updateRecordDeltas(run, 1)
	runRecord.Run = run
	switch job := runRecord.job; {
	case previousRun != nil && !previousRun.Stage.IsOpen():
		a.reportViolation("run %d of trigger %s was changed to %s after it had ended", run.Number, t.name, run)
	case run.IsRetry && (job == nil || !job.hasEnded):
		a.reportViolation("trigger %s recorded a retry of a job that had never ended: %s", t.name, run)
	case run.Stage == messages.StageSubmitting && (previousRun == nil || previousRun.Stage != run.Stage):
		a.submittingRuns = append(a.submittingRuns, runRecord)
		a.checkOverlap(t, run)
	case run.Stage == messages.StageSkipped && (run.Reason == "" || job != nil && !job.isExpired):
		a.reportViolation("trigger %s skipped a run with no reason, or although it has a job: %s", t.name, run)
	case run.App != 0 && (job == nil || job.id != run.App || run.Stage == messages.StageEnded && !job.hasEnded):
		a.reportViolation("a run of trigger %s is inconsistent with its job: %s", t.name, run)
	}
}

// matchRunToJob associates app with the trigger run that submitted it. Each run has at most one job.
func (a *auditor) matchRunToJob(app *trackedApp) {
	index := slices.IndexFunc(a.submittingRuns, func(run *trackedRun) bool {
		isSameRun := run.trigger == app.spec.Trigger && run.DueTime == app.spec.DueTime &&
			app.spec.IdempotencyKey == run.JobKey(run.trigger, run.creationTime)
		isSameNode := !run.IsPinned || slices.Contains(app.spec.PreferredHosts, run.Node)
		return run.Stage == messages.StageSubmitting && isSameRun && isSameNode
	})
	if index < 0 {
		a.reportViolation("%s is a run of trigger %s for %s, which already has a job, was skipped, or was never recorded",
			app.id, app.spec.Trigger, app.spec.DueTime)
		return
	}
	a.submittingRuns[index].job = app
	a.submittingRuns = slices.DeleteFunc(a.submittingRuns, func(run *trackedRun) bool {
		return run.job != nil || !run.Stage.IsOpen()
	})
}

// checkOverlap verifies that submitting run does not violate the overlap policy of trigger t.
func (a *auditor) checkOverlap(t *trackedTrigger, run *messages.Run) {
	for _, otherRun := range t.runs {
		isSameGroup := otherRun.Number != run.Number && otherRun.IsPinned == run.IsPinned &&
			(!run.IsPinned || otherRun.Node == run.Node)
		isLive := otherRun.Stage == messages.StageSubmitting || otherRun.job != nil && !otherRun.job.hasEnded ||
			otherRun.IsRetry && otherRun.Stage.IsOpen()
		if isSameGroup && isLive && t.settings.Spec.Overlap != messages.OverlapAllow {
			a.reportViolation("trigger %s forbids overlap, but submitted run %d while another run was live",
				t.name, run.Number)
		}
	}
}

// CheckTriggers fails the test if an active trigger has a past due time without a record, or an open run whose job is
// not live. Call it after fault injection has stopped.
func (c *Cluster) CheckTriggers() {
	c.t.Helper()
	views := c.Triggers()
	if len(views) != len(c.auditor.triggers) {
		c.t.Fatalf("%d triggers are listed, but the journal has %d", len(views), len(c.auditor.triggers))
	}
	for _, view := range views {
		t := c.auditor.triggers[view.Spec.Name]
		schedule, _ := trigger.NewSchedule(&t.settings.Spec.Timing)
		if dueTime := schedule.Next(t.lastAccountedTime); !view.IsPaused && dueTime != 0 &&
			dueTime < c.simulator.ServerTime() {
			c.t.Fatalf("trigger %s has no record for due time %s", t.name, dueTime)
		}
		for _, number := range slices.Sorted(maps.Keys(t.runs)) {
			run := t.runs[number]
			needsJob := run.Stage.IsOpen() && run.Stage != messages.StageWaiting
			if view.PauseReason == "" && needsJob && !run.hasLiveJob() {
				c.t.Fatalf("trigger %s has open run {%s}, whose job has ended or was never created", t.name, run.Run)
			}
		}
	}
}
