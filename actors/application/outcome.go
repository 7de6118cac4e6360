package application

import (
	"fmt"

	"github.com/heddle-scheduler/heddle/messages"
)

// setOutcome sets the final state, cause and message of a job whose tasks all ended without a Closing record. A failed
// task outranks a cancelled one.
func (j *job) setOutcome() {
	summary := &j.state.Summary
	switch {
	case summary.Counts.Failed > 0:
		firstFailed := j.tasks.findLowestTask(hasFailed)
		summary.State, summary.Cause = messages.Failed, getLastAttempt(firstFailed).Result.Cause
		summary.Message = describeFailures(summary.Counts, firstFailed)
	case summary.Counts.Cancelled > 0:
		j.setCancelledOutcome()
	default:
		summary.State, summary.Cause, summary.Message = messages.Succeeded, messages.CauseExit, ""
	}
}

func hasFailed(task *messages.Task) bool { return task.State == messages.Failed }

// findLowestTask returns the granted task with the lowest index that satisfies isMatch, or nil.
func (t *taskTable) findLowestTask(isMatch func(*messages.Task) bool) (lowestTask *messages.Task) {
	for position := range t.list {
		if task := &t.list[position]; (lowestTask == nil || task.Index < lowestTask.Index) && isMatch(task) {
			lowestTask = task
		}
	}
	return lowestTask
}

func describeFailures(counts messages.Counts, firstFailed *messages.Task) string {
	description := describeResult(getLastAttempt(firstFailed).Result)
	if counts.GetTotalCount() == 1 {
		return description
	}
	cancelledNote := ""
	if counts.Cancelled > 0 {
		cancelledNote = fmt.Sprintf(" (%d cancelled)", counts.Cancelled)
	}
	return fmt.Sprintf("%d of %d tasks failed%s; the first was task %d: %s",
		counts.Failed, counts.GetTotalCount(), cancelledNote, firstFailed.Index, description)
}

// setCancelledOutcome uses CauseDependency only if no task was cancelled by a user.
func (j *job) setCancelledOutcome() {
	summary, control := &j.state.Summary, j.ensureTaskControl()
	describe := func(taskCount int32, reason string) string {
		switch {
		case taskCount == 0:
			return ""
		case summary.Counts.GetTotalCount() == 1:
			return "cancelled " + reason
		}
		return fmt.Sprintf("%d of %d tasks were cancelled %s", taskCount, summary.Counts.GetTotalCount(), reason)
	}
	dependencyCount := ordinalSet(control.DependencyCancelledTasks).countOrdinals()
	userCount := summary.Counts.Cancelled - dependencyCount
	summary.State, summary.Cause = messages.Cancelled, messages.CauseDependency
	summary.Message = joinClauses(describe(userCount, "by "+string(control.CancellingUser)),
		describe(dependencyCount,
			fmt.Sprintf("because a prerequisite in %s did not succeed", control.FailedDependency)))
	if userCount > 0 {
		summary.Cause, summary.CancellingUser = messages.CauseCancelled, control.CancellingUser
	}
}
