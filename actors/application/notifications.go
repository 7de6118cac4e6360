package application

import (
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// startAnnouncementDelay is how long after its first grant a job counts as started. A node reports only a rejection,
// not a start, and a rejection resets AppSummary.StartTime.
const startAnnouncementDelay = time.Second

// selectTargets returns the targets of one of the job's events, or nil.
func (a *App) selectTargets(kind messages.EventKind, hasOutput bool) *messages.NotificationTargets {
	spec := a.getSpec()
	return spec.Notifications.SelectTargets(kind, spec.Trigger != "", hasOutput)
}

func (a *App) buildEventDetails() *messages.EventDetails {
	return messages.NewEventDetails(a.state.Summary.Name, a.state.Summary.Tags)
}

// announceStart emits the "started" event once, if the job has a subscription to it.
func (a *App) announceStart(now messages.Time, effects *actors.Effects) {
	summary := &a.state.Summary
	if a.getSpec().Notifications == nil || a.state.HasAnnouncedStart || summary.StartTime == 0 {
		return
	}
	targets := a.selectTargets(messages.EventStarted, false)
	if targets == nil {
		return
	}
	if dueTime := summary.StartTime.Add(startAnnouncementDelay); now < dueTime && !a.hasEnded() {
		effects.WakeAt(dueTime)
		return
	}
	effects.Record(a, &messages.StartAnnounced{})
	a.emitEvent(summary.StartTime, messages.Event{
		Kind: messages.EventStarted, Node: summary.Node, Details: a.buildEventDetails(), Targets: targets,
	}, effects)
}

// buildEndEvent returns the event for the job's final state.
func (a *App) buildEndEvent() messages.Event {
	summary := &a.state.Summary
	event := messages.Event{Kind: messages.EventKind(summary.State.String()), Message: summary.Message}
	if summary.State != messages.Failed && a.getSpec().Notifications == nil {
		return event // Notify commands receive only failures.
	}
	outputTask := a.tasks.findLowestTask(hasOutput)
	event.Targets = a.selectTargets(event.Kind, outputTask != nil)
	event.Details = a.buildEventDetails()
	event.Details.Cause = summary.Cause
	quotedTask := outputTask
	if failedTask := a.tasks.findLowestTask(hasFailedAttempt); failedTask != nil && summary.State == messages.Failed {
		quotedTask = failedTask
	}
	if quotedTask != nil {
		attempt := getLastAttempt(quotedTask)
		event.Details.Attempt = &messages.QuotedAttempt{
			Task: quotedTask.Index, Container: attempt.Container, Node: attempt.Node,
			ExitCode: attempt.Result.ExitCode, OutputBytes: attempt.Result.OutputBytes,
		}
	}
	return event
}

func hasResult(task *messages.Task) bool {
	return len(task.Attempts) > 0 && getLastAttempt(task).Result != nil
}

func hasFailedAttempt(task *messages.Task) bool { return hasFailed(task) && hasResult(task) }

func hasOutput(task *messages.Task) bool {
	return hasResult(task) && getLastAttempt(task).Result.OutputBytes > 0
}
