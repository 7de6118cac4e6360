package application

import (
	"cmp"
	"fmt"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// extendMasterDeadline restarts the master's liveness timer at contactTime.
func (a *App) extendMasterDeadline(contactTime messages.Time) {
	a.masterDeadline = max(a.masterDeadline, contactTime.Add(a.getSpec().MasterTimeout))
}

// enforceMasterTimeout fails the attempt of a master that has sent no request for JobSpec.MasterTimeout.
func (a *App) enforceMasterTimeout(now messages.Time, effects *actors.Effects) {
	master := a.findRunningContainer(0)
	if a.isSuspended || master == nil && !a.getSpec().IsUnmanaged {
		a.masterDeadline = 0
		return
	}
	if a.masterDeadline == 0 {
		a.extendMasterDeadline(now)
	}
	switch {
	case now < a.masterDeadline:
		effects.WakeAt(a.masterDeadline)
	case master == nil:
		message := "its master failed: " + a.describeMasterTimeout()
		effects.Record(a, &messages.Closing{Time: now, State: messages.Failed, Cause: messages.CauseTimeout,
			Message: message})
	default:
		a.updateGrants(now, []*container{master}, effects, func(g *messages.Grant) {
			setStopped(g, messages.CauseTimeout, a.getSpec().Process.GracePeriod)
		})
	}
}

func (j *job) describeMasterTimeout() string {
	return fmt.Sprintf("no allocate request within its --master-timeout of %s",
		messages.FormatDuration(j.getSpec().MasterTimeout))
}

func (a *App) registerMaster(registration *messages.MasterRegistration, effects *actors.Effects) {
	if currentRegistration := a.state.Summary.Registration; currentRegistration == nil ||
		*currentRegistration != *registration {
		effects.Record(a, registration)
	}
}

// finishJob records the final state that the master has set in m. The first one is final.
func (a *App) finishJob(now messages.Time, m *messages.Allocate, effects *actors.Effects) {
	if a.state.Summary.MasterOutcome != 0 {
		return
	}
	effects.Record(a, &messages.MasterFinished{State: m.FinalState, Message: messages.FormatSingleLine(m.FinishMessage)})
	if a.getSpec().IsUnmanaged {
		effects.Record(a, a.buildMasterClosing(now))
	}
}

func (j *job) applyMasterFinished(m *messages.MasterFinished) {
	j.state.Summary.MasterOutcome, j.state.FinishMessage = m.State, m.Message
	j.state.Asks, j.workerSpecs.specsByAsk = nil, nil
	j.setReservations(nil)
}

// buildMasterClosing returns the record that ends the job with the final state that its master has set.
func (j *job) buildMasterClosing(now messages.Time) *messages.Closing {
	return &messages.Closing{
		Time: now, State: j.state.Summary.MasterOutcome, Cause: messages.CauseExit,
		Message: cmp.Or(j.state.FinishMessage, messages.DefaultFinishMessage),
	}
}

// annotateMasterResult adds to result the failures that only the application can detect.
func (j *job) annotateMasterResult(c *container, result *messages.Result) {
	summary := &j.state.Summary
	isFinishMissing := summary.Registration != nil && summary.Registration.RequiresFinish && summary.MasterOutcome == 0
	switch {
	case result.Succeeded() && isFinishMissing:
		result.Cause, result.Message = messages.CauseUnfinished, "exit code 0, but it did not set the job's final state"
	case result.Cause == messages.CauseTimeout && c.StopCause == messages.CauseTimeout:
		result.Message = cmp.Or(result.Message, j.describeMasterTimeout())
	}
}

// getPreemptionGrace returns the time from SIGTERM to SIGKILL for the victim c. A master with no grace period gets no
// SIGTERM, because it may respond to the signal by ending its job, although preemption consumes no attempt.
func (j *job) getPreemptionGrace(c *container, queueGrace messages.Duration) messages.Duration {
	if c.Key == messages.MasterKey && j.getSpec().Process.GracePeriod == 0 {
		return 0
	}
	return queueGrace
}
