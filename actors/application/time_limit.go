package application

import (
	"cmp"
	"fmt"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// timeLimitUpdate is a SetTimeLimit that waits for the first planner's review. It is not durable: after a restart, the
// client repeats its request.
type timeLimitUpdate struct {
	command    messages.SetTimeLimit
	request    messages.TimeLimitRequest
	requesters []messages.Address
}

// getTimeLimit returns the time limit of each task, or Never.
func (j *job) getTimeLimit() messages.Duration {
	return cmp.Or(j.getSpec().Process.Timeout, messages.Never)
}

// getChangedTimeLimit returns the value of Container.TimeLimit.
func (j *job) getChangedTimeLimit() messages.Duration {
	if !j.state.HasChangedTimeLimit {
		return 0
	}
	return j.getTimeLimit()
}

func (j *job) applyTimeLimitChanged(m *messages.TimeLimitChanged) {
	j.getSpec().Process.Timeout, j.state.HasChangedTimeLimit = m.Timeout, true
	j.liveContainers.markAllForResend()
}

// checkTimeLimit validates m against the job's current state.
func (j *job) checkTimeLimit(m *messages.SetTimeLimit) error {
	switch queue := j.state.Summary.Queue; {
	case j.hasEnded():
		return newEndedError(j.getID())
	case !j.isActive():
		return messages.Fail(messages.CodeConflict, "%s is ending, so its time limit cannot change", j.getID())
	case m.Timeout <= 0 || m.Timeout > messages.MaxDuration && m.Timeout != messages.Never:
		return messages.Invalid("--timeout is %s; it must be positive and at most 100 years, or never", m.Timeout)
	case j.getSpec().HasMaster:
		return messages.Fail(messages.CodeConflict,
			"%s has a master, which sets the time limits of its own containers, so they cannot change", j.getID())
	case m.Queue != queue:
		return messages.Fail(messages.CodeConflict, "%s has just moved to queue %q; repeat the request", j.getID(), queue)
	case m.MaxTimeout > 0 && m.Timeout > m.MaxTimeout:
		return messages.Invalid("--timeout is %s, but queue %q allows at most %s (max_timeout); "+
			"lower it, or move the job to another queue",
			messages.FormatDuration(m.Timeout), queue, messages.FormatDuration(m.MaxTimeout))
	}
	return nil
}

// requestTimeLimit adds m to the job's reports to the planners. handleTimeLimitReview sends the response.
func (a *App) requestTimeLimit(requester messages.Address, m *messages.SetTimeLimit, effects *actors.Effects) {
	switch err := a.checkTimeLimit(m); {
	case err != nil:
		effects.Reply(requester, err)
	case a.timeLimitUpdate != nil && a.timeLimitUpdate.command.Timeout != m.Timeout:
		effects.Reply(requester, messages.Fail(messages.CodeConflict,
			"another change of the time limit of %s is in progress; repeat the request", a.getID()))
	case a.timeLimitUpdate != nil:
		a.timeLimitUpdate.requesters = append(a.timeLimitUpdate.requesters, requester)
		a.pendingReports.needsPlannerReport = true
	case m.Timeout == a.getTimeLimit():
		effects.Reply(requester, nil)
	default:
		a.lastTimeLimitRequest.Number++
		process := messages.Process{Timeout: m.Timeout, GracePeriod: a.getSpec().Process.GracePeriod}
		a.timeLimitUpdate = &timeLimitUpdate{
			command: *m, requesters: []messages.Address{requester},
			request: messages.TimeLimitRequest{
				Incarnation: a.lastTimeLimitRequest.Incarnation, Number: a.lastTimeLimitRequest.Number,
				MaxRuntime: process.MaxRuntime(),
			},
		}
		a.pendingReports.needsPlannerReport = true
	}
}

// getTimeLimitRequest returns the value of AppReport.TimeLimitRequest.
func (a *App) getTimeLimitRequest() *messages.TimeLimitRequest {
	if a.timeLimitUpdate == nil {
		return nil
	}
	return &a.timeLimitUpdate.request
}

func (a *App) handleTimeLimitReview(now messages.Time, m *messages.TimeLimitReview, effects *actors.Effects) {
	if a.timeLimitUpdate == nil || a.timeLimitUpdate.request != m.Request {
		return
	}
	command := &a.timeLimitUpdate.command
	err := a.checkTimeLimit(command)
	if err == nil && m.Rejection != nil {
		err = m.Rejection
	}
	if err == nil {
		message := fmt.Sprintf("from %s to %s",
			messages.FormatDuration(a.getTimeLimit()), messages.FormatDuration(command.Timeout))
		a.emitEvent(now, messages.Event{Kind: "timeout_changed", RequestingUser: command.RequestingUser,
			Message: message}, effects)
		record := &messages.TimeLimitChanged{}
		if command.Timeout != messages.Never {
			record.Timeout = command.Timeout
		}
		effects.Record(a, record)
	}
	a.finishTimeLimitUpdate(err, effects)
}

// finishTimeLimitUpdate responds with err to the pending SetTimeLimit requests, if there are any.
func (a *App) finishTimeLimitUpdate(err error, effects *actors.Effects) {
	if a.timeLimitUpdate == nil {
		return
	}
	for _, requester := range a.timeLimitUpdate.requesters {
		effects.Reply(requester, err)
	}
	a.timeLimitUpdate = nil
	a.pendingReports.needsPlannerReport, a.pendingReports.needsFullReport = true, true
}
