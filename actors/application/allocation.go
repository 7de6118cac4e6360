package application

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// setAllocationFields sets the fields of expected that --allocation and --job-token determine.
func (a *App) setAllocationFields(expected *messages.Container, c *container) {
	expected.IsIdle = a.getSpec().IsIdleTask(c.Task)
	if a.getSpec().Process.NeedsJobToken && a.cluster.JobToken != nil {
		expected.JobToken = a.cluster.JobToken(c.id, c.grantTime)
	}
}

// closeAllocation ends a gang allocation whose task 0 has succeeded.
func (j *job) closeAllocation(now messages.Time) {
	j.applyClosing(&messages.Closing{Time: now, State: messages.Succeeded, Cause: messages.CauseExit})
}

// annotateIdleResult replaces the result of an idle container that was stopped because its allocation has a result.
func (j *job) annotateIdleResult(c *container, result *messages.Result) {
	closingRecord := j.state.ClosingRecord
	wasReleased := result.Cause == messages.CauseCancelled || result.IsRejected
	if closingRecord == nil || closingRecord.Cause != messages.CauseExit || !wasReleased || result.KeptDirectory != "" {
		return
	}
	if c.Task == 0 || closingRecord.State == messages.Succeeded {
		*result = messages.Result{
			Cause: messages.CauseExit, ExitCode: closingRecord.ExitCode, PeakMem: result.PeakMem,
			CPUTime:   result.CPUTime,
			StartTime: cmp.Or(result.StartTime, result.EndTime), EndTime: result.EndTime,
		}
	}
}

// replaceClientFailure replaces the failure that a client has set with the cause for which task was stopped. The
// client sees its step exit, and may end the allocation, before the node reports result.
func (j *job) replaceClientFailure(task messages.TaskIndex, result *messages.Result) {
	closingRecord := j.state.ClosingRecord
	isClientFailure := j.getSpec().IsClientAllocation() && closingRecord.State == messages.Failed &&
		closingRecord.Cause == messages.CauseExit
	exceededLimit := result.Cause == messages.CauseTimeout || result.Cause == messages.CauseOutOfMemory
	if !isClientFailure || !exceededLimit && !wasEvicted(result) {
		return
	}
	j.tasks.setState(task, messages.Failed)
	j.state.ClosingRecord = &messages.Closing{
		Time: closingRecord.Time, State: messages.Failed, Cause: result.Cause, Message: describeResult(result),
	}
}

func (j *job) requireClientAllocation() error {
	if j.getSpec().IsClientAllocation() {
		return nil
	}
	return messages.Fail(messages.CodeConflict,
		"%s is not an allocation without a command, so it ends by itself; to stop it use `heddle cancel %[1]s`", j.getID())
}

func (a *App) renewAllocation(now messages.Time) error {
	if a.hasEnded() {
		return newEndedError(a.getID())
	}
	a.clientDeadline = now.Add(a.getSpec().GetClientTimeout())
	return a.requireClientAllocation()
}

// endAllocation records the result that the client has set. An allocation that has not started is cancelled.
func (a *App) endAllocation(now messages.Time, m *messages.EndAllocation, effects *actors.Effects) error {
	if err := a.requireClientAllocation(); err != nil || !a.isActive() {
		return err
	}
	isPreempted := func(c *container) bool { return c.StopCause == messages.CausePreempted }
	if m.State == messages.Failed && slices.ContainsFunc(a.liveContainers.listContainers(), isPreempted) {
		return nil // The result of the preempted container ends the job.
	}
	closingRecord := &messages.Closing{
		Time: now, State: m.State, Cause: messages.CauseExit, ExitCode: m.ExitCode,
		Message: messages.FormatSingleLine(m.Message),
	}
	switch {
	case m.State == messages.Cancelled || a.findRunningContainer(0) == nil:
		closingRecord.State, closingRecord.Cause, closingRecord.CancellingUser = messages.Cancelled,
			messages.CauseCancelled, m.RequestingUser
		closingRecord.Message = cmp.Or(closingRecord.Message, "cancelled by "+string(m.RequestingUser))
	case m.State == messages.Failed:
		closingRecord.Message = cmp.Or(closingRecord.Message, fmt.Sprintf("exit code %d", m.ExitCode))
	}
	effects.Record(a, closingRecord)
	return nil
}

// enforceClientTimeout cancels an allocation whose client has sent no renewal for JobSpec.ClientTimeout.
func (a *App) enforceClientTimeout(now messages.Time, effects *actors.Effects) {
	timeout := a.getSpec().GetClientTimeout()
	a.clientDeadline = cmp.Or(a.clientDeadline, now.Add(timeout))
	if now < a.clientDeadline {
		effects.WakeAt(a.clientDeadline)
		return
	}
	effects.Record(a, &messages.Closing{
		Time: now, State: messages.Cancelled, Cause: messages.CauseCancelled,
		Message: "its client did not renew the allocation for " + messages.FormatDuration(timeout),
	})
}

// checkHasCommand rejects a user's retry of an allocation that only its client could use.
func checkHasCommand(state *messages.AppState) error {
	if !state.Spec.IsClientAllocation() {
		return nil
	}
	return messages.Fail(messages.CodeConflict,
		"cannot retry %s: it is an allocation without a command; request a new allocation instead", state.Summary.ID)
}
