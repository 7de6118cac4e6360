package trigger

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// findRun returns the open run that matches the key or the ID of job, or nil.
func (t *Trigger) findRun(job *messages.AppSummary) *messages.Run {
	if run := t.findRunByKey(job.IdempotencyKey); run != nil {
		return run
	}
	index := slices.IndexFunc(t.state.OpenRuns, func(run *messages.Run) bool { return run.App == job.ID })
	if index < 0 {
		return nil
	}
	return t.state.OpenRuns[index]
}

// isUnrecordedRetry reports whether job is a user's retry of an ended run of this trigger, and has no open record.
func (t *Trigger) isUnrecordedRetry(job *messages.AppSummary) bool {
	originalRun := messages.Run{Number: parseRunNumber(job.IdempotencyKey), DueTime: job.DueTime}
	return !job.State.IsEnded() && job.IdempotencyKey == t.formatJobKey(&originalRun) && t.findRun(job) == nil
}

// recordRetry records a retried job as a manual run, so that the history, the overlap policy and pinnedJobMonitor
// include the job.
func (t *Trigger) recordRetry(now messages.Time, job *messages.AppDetail, effects *actors.Effects) {
	run := messages.Run{
		DueTime: now - now%messages.Time(time.Millisecond), Stage: messages.StageSubmitted,
		App: job.Summary.ID, State: job.Summary.State, IdempotencyKey: "retry", IsRetry: true,
	}
	if t.getSpec().RunsOnEveryNode && job.Spec.IsPinnedRun() {
		run.IsPinned, run.Node, run.Partition = true, job.Spec.PreferredHosts[0], job.Spec.Partition
	}
	t.recordRun(run, effects)
}
