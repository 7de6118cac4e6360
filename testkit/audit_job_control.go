package testkit

import (
	"fmt"
	"maps"

	"github.com/heddle-scheduler/heddle/messages"
)

// trackedControl is the auditor's state of one job's hold, begin time, cancelled tasks and requeues.
type trackedControl struct {
	isHeld, awaitsBegin bool
	// cancelledTasks contains the tasks that a user has cancelled since the last retry.
	cancelledTasks map[messages.TaskIndex]bool
	requeueIDs     map[messages.RequestID]bool
}

func newTrackedControl(summary *messages.AppSummary) trackedControl {
	return trackedControl{
		isHeld: summary.IsHeld, awaitsBegin: summary.BeginTime != 0,
		cancelledTasks: map[messages.TaskIndex]bool{}, requeueIDs: map[messages.RequestID]bool{},
	}
}

func (a *auditor) applyControlRecord(app *trackedApp, record messages.Message) {
	switch m := record.(type) {
	case *messages.SetHold:
		app.control.isHeld = m.IsHeld
	case *messages.Reopened:
		app.control.isHeld = app.control.isHeld || m.Scope.ShouldHold
	case *messages.BeginReached:
		app.control.awaitsBegin = false
	case *messages.CancelTasks:
		for index := range messages.IndexList(m.Tasks).All() {
			app.control.cancelledTasks[index] = true
			app.requestStop(index, messages.CauseCancelled)
		}
	case *messages.Requeue:
		if m.RequestID != 0 && app.control.requeueIDs[m.RequestID] {
			a.reportViolation("%s applied the requeue request %d twice", app.id, m.RequestID)
		}
		app.control.requeueIDs[m.RequestID] = true
		for index := range messages.IndexList(m.Tasks).All() {
			if !app.requestStop(index, messages.CauseRequeued) {
				a.reportViolation("task %d of %s was requeued, but has no live container", index, app.id)
			}
		}
	case *messages.TaskOutcomes:
		a.checkTaskOutcomes(app, m)
	}
}

// requestStop records that a user has stopped the task with index. It returns false if the task has no live container.
func (app *trackedApp) requestStop(index messages.TaskIndex, requestedCause messages.Cause) bool {
	task := app.tasks[index]
	if task == nil || task.latestContainer.result != nil {
		return false
	}
	c := task.latestContainer
	c.RequestedCause = requestedCause
	if c.DesiredState != messages.DesiredStopped {
		c.DesiredState, c.StopCause = messages.DesiredStopped, messages.CauseCancelled
	}
	return true
}

// checkTaskOutcomes verifies that app records no success or failure that its prerequisite has not had. The prerequisite
// may have been retried since it reported a failure.
func (a *auditor) checkTaskOutcomes(app *trackedApp, m *messages.TaskOutcomes) {
	prerequisite := a.apps[m.App]
	for index := range messages.IndexList(m.SucceededTasks).All() {
		if !prerequisite.hasSucceededTask(index) {
			a.reportViolation("%s recorded that task %d of %s succeeded, but it did not", app.id, index, m.App)
		}
	}
	if m.FinalState != 0 && !prerequisite.hasEnded {
		a.reportViolation("%s recorded that %s has ended, but it has not", app.id, m.App)
	}
}

func (app *trackedApp) hasSucceededTask(index messages.TaskIndex) bool {
	task := app.tasks[index]
	return task != nil && task.latestContainer.result != nil && task.latestContainer.result.Succeeded()
}

// findControlViolation returns the reason why job control forbids the grant of c, or "".
func (a *auditor) findControlViolation(app *trackedApp, c *trackedContainer) string {
	spec, node := &app.spec, a.nodes[c.Node]
	isNodeCurrent := node != nil && node.Generation == c.NodeGeneration
	switch {
	case app.control.isHeld:
		return "its job is held"
	case app.control.awaitsBegin:
		return "its job's begin time has not been reached"
	case app.control.cancelledTasks[c.Task]:
		return "the task was cancelled"
	case !spec.HasMaster && !spec.GetIndices().Contains(c.Task):
		return "its job has no task with that index"
	case spec.IsExclusive && isNodeCurrent && c.Size != node.Info.Capacity:
		return fmt.Sprintf("its size %s is not the capacity of its exclusive node", c.Size)
	}
	for _, dependency := range spec.Dependencies {
		prerequisite := a.apps[dependency.App]
		if dependency.IsPerTask && !prerequisite.hasSucceeded && !prerequisite.hasSucceededTask(c.Task) {
			return fmt.Sprintf("its prerequisite in %s has not succeeded", dependency.App)
		}
	}
	return a.findSingletonViolation(app)
}

// findSingletonViolation returns the reason why --singleton forbids a grant to app, or "".
func (a *auditor) findSingletonViolation(app *trackedApp) string {
	if !app.spec.IsSingleton {
		return ""
	}
	for _, otherApp := range a.appsInOrder {
		switch {
		case otherApp == app || otherApp.user != app.user || otherApp.spec.Name != app.spec.Name:
		case otherApp.id < app.id && !otherApp.hasEnded:
			return fmt.Sprintf("the earlier job %s with its name has not ended", otherApp.id)
		case otherApp.spec.IsSingleton && otherApp.liveCount > 0:
			return fmt.Sprintf("the singleton %s with its name is running", otherApp.id)
		}
	}
	return ""
}

// checkFinalCounts verifies that the counts of an ended job cover its tasks and, unless it was closed, imply its state.
func (a *auditor) checkFinalCounts(app *trackedApp, state *messages.AppState) {
	counts, expectedState := state.Summary.Counts, messages.Succeeded
	if counts.Failed > 0 {
		expectedState = messages.Failed
	} else if counts.Cancelled > 0 {
		expectedState = messages.Cancelled
	}
	switch {
	case app.spec.HasMaster:
	case counts.GetTotalCount() != app.spec.TaskCount() || min(counts.Succeeded, counts.Failed, counts.Cancelled) < 0:
		a.reportViolation("%s has %d tasks, but ended with the counts {%s}", app.id, app.spec.TaskCount(), &counts)
	case state.ClosingRecord == nil && state.Summary.State != expectedState:
		a.reportViolation("%s ended in state %s with the counts {%s}", app.id, state.Summary.State, &counts)
	}
}

// clearCancelledTasks applies a retry, which does not affect a cancelled task that is still stopping.
func (app *trackedApp) clearCancelledTasks() {
	maps.DeleteFunc(app.control.cancelledTasks, func(index messages.TaskIndex, _ bool) bool {
		return app.tasks[index] == nil || app.tasks[index].latestContainer.result != nil
	})
}
