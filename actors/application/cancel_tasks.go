package application

import (
	"cmp"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

func (j *job) ensureTaskControl() *messages.TaskControl {
	if j.state.TaskControl == nil {
		j.state.TaskControl = &messages.TaskControl{}
	}
	return j.state.TaskControl
}

// getCancelCause returns the cause with which the ungranted task with ordinal was cancelled individually, or zero.
// control may be nil.
func getCancelCause(control *messages.TaskControl, ordinal messages.TaskOrdinal) messages.Cause {
	switch {
	case control == nil:
	case ordinalSet(control.UserCancelledTasks).containsOrdinal(ordinal):
		return messages.CauseCancelled
	case ordinalSet(control.DependencyCancelledTasks).containsOrdinal(ordinal):
		return messages.CauseDependency
	}
	return 0
}

// checkTaskList rejects a list that is malformed or names none of the job's declared tasks.
func (j *job) checkTaskList(tasks messages.IndexList) error {
	if err := tasks.Check(); err != nil {
		return err
	}
	for index := range tasks.All() {
		if _, isDeclared := j.tasks.findOrdinal(index); isDeclared {
			return nil
		}
	}
	return messages.Fail(messages.CodeNotFound, "%s has no task %.100s; its task indices are %.100s",
		j.getID(), tasks, j.getSpec().GetIndices())
}

func (a *App) cancelTasks(now messages.Time, m *messages.CancelTasks, effects *actors.Effects) error {
	if a.getSpec().IsGang || a.getSpec().HasMaster {
		return messages.Fail(messages.CodeConflict, "%s is a gang or has a master, so its tasks cannot be cancelled "+
			"individually; cancel the whole job", a.getID())
	}
	if err := a.checkTaskList(m.Tasks); err != nil {
		return err
	}
	record := &messages.CancelTasks{RequestingUser: cmp.Or(m.RequestingUser, "Heddle"), Time: now}
	for index := range messages.IndexList(m.Tasks).All() {
		if a.isCancellable(index) {
			record.Tasks = messages.IndexList(record.Tasks).Append(index)
		}
	}
	if len(record.Tasks) > 0 {
		a.emitEvent(now, messages.Event{Kind: "cancelling", RequestingUser: m.RequestingUser,
			Message: formatIndexList(record.Tasks)}, effects)
		effects.Record(a, record)
	}
	return nil
}

func formatIndexList(tasks messages.IndexList) string {
	if tasks.Count() == 1 {
		return "task " + tasks.String()
	}
	return messages.Abbreviate("tasks " + tasks.String())
}

// isCancellable reports whether the task with index exists, and has neither ended nor been cancelled.
func (j *job) isCancellable(index messages.TaskIndex) bool {
	ordinal, isDeclared := j.tasks.findOrdinal(index)
	if !isDeclared || !j.isActive() {
		return false
	}
	if c := j.findLiveContainer(index); c != nil {
		return c.RequestedCause != messages.CauseCancelled
	}
	if task := j.tasks.findTask(index); task != nil {
		return !task.State.IsEnded()
	}
	return getCancelCause(j.state.TaskControl, ordinal) == 0
}

func (j *job) applyCancelTasks(m *messages.CancelTasks) {
	control := j.ensureTaskControl()
	control.CancellingUser = m.RequestingUser
	for index := range messages.IndexList(m.Tasks).All() {
		if c := j.findLiveContainer(index); c != nil {
			j.requestStop(c, messages.CauseCancelled)
		} else if task := j.tasks.findTask(index); task != nil {
			j.tasks.cancelGrantedTask(task)
		} else {
			ordinal, _ := j.tasks.findOrdinal(index)
			control.UserCancelledTasks = ordinalSet(control.UserCancelledTasks).insertOrdinal(ordinal)
			j.tasks.countCancellation(ordinal)
		}
	}
}

// requestStop stops c, unless it is already stopping, and sets its RequestedCause.
func (j *job) requestStop(c *container, requestedCause messages.Cause) {
	grant := c.buildGrant()
	grant.RequestedCause = requestedCause
	if grant.DesiredState != messages.DesiredStopped {
		setStopped(&grant, messages.CauseCancelled, j.getSpec().Process.GracePeriod)
	}
	j.liveContainers.updateContainer(c, grant)
}

// cancelGrantedTask cancels task, which has no live container.
func (t *taskTable) cancelGrantedTask(task *messages.Task) {
	t.readyTasks.Delete(task.Index)
	task.EarliestStartTime, task.CancelCause = 0, messages.CauseCancelled
	t.setState(task.Index, messages.Cancelled)
}

// countCancellation accounts for the cancellation of the ungranted task with ordinal.
func (t *taskTable) countCancellation(ordinal messages.TaskOrdinal) {
	t.removeUnblockedTask(ordinal)
	t.counts.Pending--
	t.counts.Cancelled++
	t.recordEnd(t.indices.getIndex(ordinal))
}

// clearCancellations makes the cancelled ungranted tasks startable again, once their prerequisites have succeeded.
func (j *job) clearCancellations() {
	if control := j.state.TaskControl; control != nil {
		control.UserCancelledTasks, control.DependencyCancelledTasks, control.FailedDependency = nil, nil, 0
		j.state.Summary.HasFailedPrerequisite = false
		j.tasks.rebuildUnblockedTasks(control)
	}
}
