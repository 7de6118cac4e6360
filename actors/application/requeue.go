package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxRequeueIDs is the number of recent Requeue requests that a job recognizes when a client repeats them.
const maxRequeueIDs = 64

// HasRequeued reports whether the job has applied the Requeue request with requestID.
func HasRequeued(state *messages.AppState, requestID messages.RequestID) bool {
	return state.TaskControl != nil && slices.Contains(state.TaskControl.RequeueIDs, requestID)
}

func (a *App) requeueTasks(now messages.Time, m *messages.Requeue, effects *actors.Effects) error {
	if HasRequeued(&a.state, m.RequestID) {
		return nil
	}
	if len(m.Tasks) > 0 {
		if err := a.checkTaskList(m.Tasks); err != nil {
			return err
		}
	}
	tasks := a.listRequeueableTasks(m.Tasks)
	switch {
	case !a.isActive():
		return messages.Fail(messages.CodeConflict,
			"%s is ending, so it cannot be requeued; once it has ended, run `heddle app retry %[1]s`", a.getID())
	case a.getSpec().IsClientAllocation():
		return messages.Fail(messages.CodeConflict,
			"%s is an allocation without a command, so it cannot be requeued; cancel it instead", a.getID())
	case len(tasks) == 0:
		return messages.Fail(messages.CodeConflict, "none of the selected tasks of %s is running; "+
			"`heddle app retry %[1]s` runs failed and cancelled tasks again", a.getID())
	case a.findLiveContainer(tasks[0].FirstIndex).IsStdinOpened:
		return messages.Fail(messages.CodeConflict,
			"%s may have consumed its stdin, which Heddle does not store, so it cannot be requeued", a.getID())
	}
	if a.getSpec().IsGang {
		tasks = a.listRequeueableTasks(nil)
	}
	a.emitEvent(now, messages.Event{Kind: "requeued", RequestingUser: m.RequestingUser,
		Message: formatIndexList(tasks)}, effects)
	effects.Record(a, &messages.Requeue{Tasks: tasks, RequestID: m.RequestID})
	return nil
}

// listRequeueableTasks returns the running tasks in selection, or all if it is empty. It omits a master's workers, and
// the tasks that a user has cancelled.
func (j *job) listRequeueableTasks(selection messages.IndexList) messages.IndexList {
	var indices []messages.TaskIndex
	for _, c := range j.liveContainers.listContainers() {
		isSelected := len(selection) == 0 || selection.Contains(c.Task)
		isRunning := j.tasks.findTask(c.Task).State == messages.Running
		if isSelected && isRunning && !j.isWorker(c.Task) && c.RequestedCause != messages.CauseCancelled {
			indices = append(indices, c.Task)
		}
	}
	return messages.NewIndexList(indices)
}

func (j *job) applyRequeue(m *messages.Requeue) {
	for index := range messages.IndexList(m.Tasks).All() {
		j.requestStop(j.findLiveContainer(index), messages.CauseRequeued)
	}
	if m.RequestID != 0 {
		control := j.ensureTaskControl()
		retainedIDs := control.RequeueIDs[max(0, len(control.RequeueIDs)+1-maxRequeueIDs):]
		control.RequeueIDs = append(slices.Clip(retainedIDs), m.RequestID)
	}
}

// annotateRequeuedResult replaces the cause of a requeued attempt, whatever its exit code. It preserves a loss, because
// the process may still be running, and a fallback directory, whose task must not run again.
func annotateRequeuedResult(result *messages.Result) {
	if !result.IsRejected && result.Cause != messages.CauseLost && result.KeptDirectory == "" {
		result.Cause, result.Message = messages.CauseRequeued, "requeued on request"
	}
}
