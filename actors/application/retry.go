package application

import (
	"cmp"
	"fmt"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

func (a *App) retryTasks(now messages.Time, m *messages.Retry, effects *actors.Effects) error {
	counts := a.state.Summary.Counts
	if !a.isActive() || a.getSpec().HasMaster || counts.Failed+counts.Cancelled == 0 {
		return messages.Fail(messages.CodeConflict,
			"%s has not ended, and has no failed task to retry; wait until it ends", a.getID())
	}
	if err := a.checkRetryScope(&m.Scope); err != nil {
		return err
	}
	effects.Record(a, &messages.Reopened{Time: now, Scope: m.Scope})
	a.emitEvent(now, messages.Event{Kind: "retried", RequestingUser: m.RequestingUser,
		Message: fmt.Sprintf("%d tasks", a.state.Summary.Counts.Pending-counts.Pending)}, effects)
	a.watchPrerequisites(effects)
	return nil
}

// checkRetryScope rejects a scope whose list of tasks has none that has failed or was cancelled.
func (j *job) checkRetryScope(scope *messages.RetryScope) error {
	tasks := messages.IndexList(scope.Tasks)
	if len(tasks) == 0 {
		return nil
	}
	if !j.hasIndependentTasks() {
		return messages.Fail(messages.CodeConflict, "%s is a gang or has a master, so its tasks cannot be retried "+
			"individually; retry the whole job", j.getID())
	}
	if err := j.checkTaskList(tasks); err != nil {
		return err
	}
	for index := range tasks.All() {
		if j.isRetryable(index) {
			return nil
		}
	}
	return messages.Fail(messages.CodeConflict,
		"cannot retry %s of %s: only a task that has failed or was cancelled can be retried",
		formatIndexList(tasks), j.getID())
}

// isRetryable reports whether the task with index exists, and has failed or was cancelled.
func (j *job) isRetryable(index messages.TaskIndex) bool {
	if task := j.tasks.findTask(index); task != nil {
		return task.State.IsEnded() && task.State != messages.Succeeded
	}
	ordinal, isDeclared := j.tasks.findOrdinal(index)
	return isDeclared && (j.hasEnded() || getCancelCause(j.state.TaskControl, ordinal) != 0)
}

func (j *job) applyReopened(scope *messages.RetryScope) {
	summary := &j.state.Summary
	if j.hasEnded() {
		j.getSpec().Process.AttachOutput = false // The attached client disconnected when the job ended.
		j.state.LastExpiredSerial, j.state.AwaitsSingleton = j.state.LastSerial, j.getSpec().IsSingleton
		summary.IdleStartTime = summary.EndTime
	}
	if j.getSpec().HasMaster {
		j.beginNextAttempt()
	}
	if len(scope.Tasks) == 0 {
		j.reopenAllTasks()
	} else {
		j.reopenSelectedTasks(scope.Tasks)
	}
	j.state.ClosingRecord, j.state.Spec.StartDeadline, j.state.ExcludedNodes = nil, 0, nil
	summary.State, summary.Cause, summary.Message, summary.EndTime, summary.IsExpired = messages.Pending, 0, "", 0, false
	summary.CancellingUser, summary.Listing = "", nil
	summary.IsHeld = summary.IsHeld || scope.ShouldHold
}

func (j *job) reopenAllTasks() {
	for i := range j.tasks.list {
		task := &j.tasks.list[i]
		if !j.isWorker(task.Index) && task.State.IsEnded() && (task.State != messages.Succeeded || j.getSpec().IsGang) {
			j.tasks.reopenTask(task)
		}
	}
	j.tasks.restoreUngrantedTasks()
	j.clearCancellations()
}

func (t *taskTable) reopenTask(task *messages.Task) {
	task.FailureCount, task.CancelCause = 0, 0
	t.requeueTask(task.Index, 0)
}

// reopenSelectedTasks makes the retryable tasks in selection pending. All other tasks keep their state.
func (j *job) reopenSelectedTasks(selection messages.IndexList) {
	control := j.ensureTaskControl()
	if j.state.ClosingRecord != nil {
		j.convertClosingToCancellations()
	}
	var ungrantedTasks ordinalSet
	for index := range selection.All() {
		if !j.isRetryable(index) {
			continue
		}
		if task := j.tasks.findTask(index); task != nil {
			j.tasks.reopenTask(task)
		} else {
			ordinal, _ := j.tasks.findOrdinal(index)
			ungrantedTasks = ungrantedTasks.insertOrdinal(ordinal)
			j.tasks.counts.Cancelled--
			j.tasks.counts.Pending++
		}
	}
	control.UserCancelledTasks = ordinalSet(control.UserCancelledTasks).subtractSet(ungrantedTasks)
	control.DependencyCancelledTasks = ordinalSet(control.DependencyCancelledTasks).subtractSet(ungrantedTasks)
	j.state.Summary.HasFailedPrerequisite = len(control.DependencyCancelledTasks) > 0
	j.tasks.rebuildUnblockedTasks(control)
}

// convertClosingToCancellations adds to TaskControl the ungranted tasks that were cancelled with the whole job, so that
// they stay cancelled without its ClosingRecord.
func (j *job) convertClosingToCancellations() {
	control := j.ensureTaskControl()
	control.CancellingUser = cmp.Or(j.state.Summary.CancellingUser, control.CancellingUser, "Heddle")
	control.UserCancelledTasks = j.tasks.listUngrantedTasks().subtractSet(control.DependencyCancelledTasks)
}
