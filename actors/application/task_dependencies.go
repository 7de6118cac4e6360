package application

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// addDependencies initializes the dependencies of a new job from its specification.
func addDependencies(state *messages.AppState) {
	var prerequisiteIDs []messages.AppID
	for _, dependency := range state.Spec.Dependencies {
		if dependency.IsPerTask {
			prerequisiteIDs = append(prerequisiteIDs, dependency.App)
		} else {
			state.PendingDependencies = append(state.PendingDependencies, dependency)
		}
	}
	if len(prerequisiteIDs) == 0 {
		return
	}
	slices.Sort(prerequisiteIDs)
	state.TaskControl = &messages.TaskControl{}
	for _, id := range slices.Compact(prerequisiteIDs) {
		state.TaskControl.Dependencies = append(state.TaskControl.Dependencies,
			messages.TaskDependency{App: id, BlockedTasks: newFullOrdinalSet(state.Spec.TaskCount())})
	}
}

// listTaskDependencies returns the job's per-task dependencies, in order of job id.
func (j *job) listTaskDependencies() []messages.TaskDependency {
	if j.state.TaskControl == nil {
		return nil
	}
	return j.state.TaskControl.Dependencies
}

func (j *job) findTaskDependency(id messages.AppID) *messages.TaskDependency {
	dependencies := j.listTaskDependencies()
	compareID := func(d messages.TaskDependency, id messages.AppID) int { return cmp.Compare(d.App, id) }
	position, found := slices.BinarySearchFunc(dependencies, id, compareID)
	if !found {
		return nil
	}
	return &dependencies[position]
}

// listWaitingTasks returns the tasks that dependency blocks and that are not cancelled.
func (j *job) listWaitingTasks(dependency *messages.TaskDependency) ordinalSet {
	control := j.state.TaskControl
	return ordinalSet(dependency.BlockedTasks).subtractSet(control.UserCancelledTasks).
		subtractSet(control.DependencyCancelledTasks)
}

// hasBlockedTasks reports whether a task's prerequisite has not succeeded. That task may have been cancelled.
func (j *job) hasBlockedTasks() bool {
	return slices.ContainsFunc(j.listTaskDependencies(), func(d messages.TaskDependency) bool {
		return len(d.BlockedTasks) > 0
	})
}

// watchPrerequisites subscribes to the jobs of the per-task dependencies. The Watch lets the parent request a new
// subscription if such a job restarts.
func (a *App) watchPrerequisites(effects *actors.Effects) {
	for _, dependency := range a.listTaskDependencies() {
		if len(dependency.BlockedTasks) > 0 {
			effects.Send(messages.Apps, &messages.Watch{App: dependency.App})
			effects.Send(dependency.App.Address(), &messages.WatchTasks{})
		}
	}
}

// handleTaskOutcomes records the part of m that changes the job's state.
func (a *App) handleTaskOutcomes(now messages.Time, m *messages.TaskOutcomes, effects *actors.Effects) {
	dependency := a.findTaskDependency(m.App)
	if dependency == nil || len(dependency.BlockedTasks) == 0 || !a.isActive() {
		return
	}
	selectBlocked := func(tasks messages.IndexList, includesCancelled bool) (blockedTasks messages.IndexList) {
		for index := range tasks.All() {
			ordinal, isDeclared := a.tasks.findOrdinal(index)
			isBlocked := isDeclared && ordinalSet(dependency.BlockedTasks).containsOrdinal(ordinal)
			if isBlocked && (includesCancelled || getCancelCause(a.state.TaskControl, ordinal) == 0) {
				blockedTasks = blockedTasks.Append(index)
			}
		}
		return blockedTasks
	}
	record := &messages.TaskOutcomes{
		App: m.App, Time: now,
		SucceededTasks: selectBlocked(m.SucceededTasks, true), UnsuccessfulTasks: selectBlocked(m.UnsuccessfulTasks, false),
	}
	if m.FinalState == messages.Succeeded || m.FinalState != 0 && len(a.listWaitingTasks(dependency)) > 0 {
		record.FinalState = m.FinalState
	}
	if len(record.SucceededTasks)+len(record.UnsuccessfulTasks) == 0 && record.FinalState == 0 {
		return
	}
	previousCount := a.state.Summary.Counts.Cancelled
	effects.Record(a, record)
	if cancelledCount := a.state.Summary.Counts.Cancelled - previousCount; cancelledCount > 0 {
		a.emitEvent(now, messages.Event{Kind: "task_ended", Message: fmt.Sprintf(
			"%d cancelled, because the prerequisite in %s did not succeed", cancelledCount, m.App)}, effects)
	}
}

func (j *job) applyTaskOutcomes(m *messages.TaskOutcomes) {
	dependency := j.findTaskDependency(m.App)
	for index := range messages.IndexList(m.SucceededTasks).All() {
		ordinal, _ := j.tasks.findOrdinal(index)
		dependency.BlockedTasks = ordinalSet(dependency.BlockedTasks).removeOrdinal(ordinal)
		if !j.isBlocked(ordinal) && getCancelCause(j.state.TaskControl, ordinal) == 0 {
			j.tasks.unblockedTasks = j.tasks.unblockedTasks.insertOrdinal(ordinal)
			j.tasks.unblockedCount++
		}
	}
	for index := range messages.IndexList(m.UnsuccessfulTasks).All() {
		ordinal, _ := j.tasks.findOrdinal(index)
		j.cancelForDependency(ordinal, m.App)
	}
	if m.FinalState == messages.Succeeded {
		dependency.BlockedTasks = nil
		j.tasks.rebuildUnblockedTasks(j.state.TaskControl)
	} else if m.FinalState != 0 {
		for ordinal := range j.listWaitingTasks(dependency).iterateOrdinals() {
			j.cancelForDependency(ordinal, m.App)
		}
	}
}

func (j *job) isBlocked(ordinal messages.TaskOrdinal) bool {
	return slices.ContainsFunc(j.listTaskDependencies(), func(d messages.TaskDependency) bool {
		return ordinalSet(d.BlockedTasks).containsOrdinal(ordinal)
	})
}

func (j *job) cancelForDependency(ordinal messages.TaskOrdinal, prerequisiteID messages.AppID) {
	control := j.state.TaskControl
	control.DependencyCancelledTasks = ordinalSet(control.DependencyCancelledTasks).insertOrdinal(ordinal)
	control.FailedDependency = cmp.Or(control.FailedDependency, prerequisiteID)
	j.state.Summary.HasFailedPrerequisite = true
	j.tasks.countCancellation(ordinal)
}

func (j *job) explainTaskDependencies() (reasons []messages.Reason) {
	for _, dependency := range j.listTaskDependencies() {
		if waitingCount := j.listWaitingTasks(&dependency).countOrdinals(); waitingCount > 0 {
			reasons = append(reasons, messages.Reason{Code: messages.ReasonDependency, Message: fmt.Sprintf(
				"%d of its tasks wait for the task of %s with the same index to succeed; see `heddle why %[2]s`",
				waitingCount, dependency.App)})
		}
	}
	return reasons
}
