package trigger

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// userRequest is a message that carries the identity of its caller.
type userRequest interface {
	messages.Message
	GetCaller() *messages.Caller
}

// handleRequest authorizes and executes a user request. nodes is nil unless a nodeQuery has just completed.
func (t *Trigger) handleRequest(input actors.Input, m userRequest, nodes *[]messages.NodeView, effects *actors.Effects) {
	if err := checkOwner(t.getSpec().Name, t.state.Settings.Owner.User, m.GetCaller()); err != nil {
		effects.Reply(input.Sender, err)
		return
	}
	switch m := m.(type) {
	case *messages.ShowTrigger:
		effects.Send(input.Sender, t.buildView())
	case *messages.ListRuns:
		effects.Send(input.Sender, &messages.RunList{Runs: t.listHistory(int(m.Limit))})
	case *messages.DeleteTrigger:
		t.pendingDeletions = append(t.pendingDeletions, input)
		t.completeDeletion(input.Now, effects)
	default:
		t.handleMutation(input, nodes, effects)
	}
}

// handleMutation executes a pause, fire or update request, after processing earlier due times under the old settings.
func (t *Trigger) handleMutation(input actors.Input, nodes *[]messages.NodeView, effects *actors.Effects) {
	targets := unpinnedTargets
	if _, isFireRequest := input.Message.(*messages.FireTrigger); t.getSpec().RunsOnEveryNode &&
		(isFireRequest || t.isDue(input.Now)) {
		if nodes == nil {
			t.sendNodeQuery(input.Now, effects)
			t.nodeQuery.deferredRequests = append(t.nodeQuery.deferredRequests, input)
			return
		}
		targets = t.buildTargets(*nodes)
	}
	t.processDueTimes(input.Now, targets, effects)
	var response messages.Message = &messages.Done{}
	switch m := input.Message.(type) {
	case *messages.PauseTrigger:
		t.setPaused(input.Now, m.IsPaused, m.Caller.User, effects)
	case *messages.FireTrigger:
		response = t.fireManualRun(input.Now, m, targets, effects)
	case *messages.UpdateTrigger:
		response = t.updateSettings(input.Now, m, effects)
	}
	t.publishView(effects) // The view precedes the response, so a later ListTriggers reflects the change.
	effects.Send(input.Sender, response)
}

func (t *Trigger) setPaused(now messages.Time, isPaused bool, requester messages.UserName, effects *actors.Effects) {
	settings := t.state.Settings
	if settings.IsPaused == isPaused {
		return
	}
	kind := messages.EventKind("trigger_paused")
	if isPaused {
		for _, run := range slices.Clone(t.state.OpenRuns) {
			if run.Stage == messages.StageWaiting {
				t.skipRunSilently(*run, pausedReason, effects)
			}
		}
	} else {
		kind = "trigger_resumed"
		t.skipPausedDueTimes(now, effects)
	}
	settings.IsPaused, settings.PauseReason = isPaused, ""
	effects.Record(t, &settings)
	t.emitEvent(now, messages.Event{Kind: kind, RequestingUser: requester}, effects)
}

const pausedReason = "the trigger was paused"

func (t *Trigger) skipPausedDueTimes(now messages.Time, effects *actors.Effects) {
	if lastDue := t.schedule.findLastDueTime(t.state.LastAccountedTime, now); lastDue != 0 {
		t.skipRunSilently(newSpan(t.getSpec().Timing, t.nextDue, lastDue, messages.Run{}), pausedReason, effects)
		effects.Record(t, &messages.Accounted{LastDueTime: lastDue, NodeCount: t.state.NodeCount})
	}
}

func (t *Trigger) fireManualRun(
	now messages.Time, m *messages.FireTrigger, targets []messages.Run, effects *actors.Effects,
) messages.Message {
	if errorMessage := t.state.Settings.PauseReason; errorMessage != "" {
		return messages.Fail(messages.CodeConflict, "trigger %q is paused because %s; resume it first",
			t.getSpec().Name.GetShortName(), errorMessage)
	}
	if t.isSuspended {
		return messages.Fail(messages.CodeConflict, "trigger %q is %s", t.getSpec().Name.GetShortName(),
			actors.SuspensionMessage)
	}
	listCreatedRuns := func() []messages.Run {
		return slices.DeleteFunc(t.listRecords(0), func(run messages.Run) bool {
			return run.IdempotencyKey != m.IdempotencyKey
		})
	}
	if m.IdempotencyKey == "" {
		return messages.Invalid("the fire request for trigger %q has no idempotency key; set its request field",
			t.getSpec().Name)
	}
	if len(listCreatedRuns()) == 0 {
		targets = slices.Clone(targets)
		for i := range targets {
			targets[i].IdempotencyKey = m.IdempotencyKey
		}
		t.emitEvent(now, messages.Event{Kind: "trigger_fired", RequestingUser: m.Caller.User}, effects)
		effects.Record(t, &messages.Accounted{LastDueTime: t.state.LastAccountedTime, NodeCount: int32(len(targets))})
		t.fireDueTime(now, now-now%messages.Time(time.Millisecond), targets, effects)
		t.advanceRuns(now, effects)
	}
	return &messages.RunList{Runs: listCreatedRuns()}
}

func (t *Trigger) updateSettings(now messages.Time, m *messages.UpdateTrigger, effects *actors.Effects) messages.Message {
	oldSettings, draft := t.state.Settings, &m.Draft
	newSettings := oldSettings
	newSettings.Spec, newSettings.Revision = draft.Spec, oldSettings.Revision+1
	newSettings.Spec.Name, newSettings.Spec.SetName = oldSettings.Spec.Name,
		cmp.Or(newSettings.Spec.SetName, oldSettings.Spec.SetName)
	hasTimingChanged, err := normalizeSpec(&newSettings.Spec, &oldSettings.Spec.Timing, oldSettings.Owner.User,
		&m.Caller, now)
	if err := cmp.Or(err, checkSameOwner(draft, oldSettings.Owner.User)); err != nil {
		return messages.AsFailure(err)
	}
	if m.Caller.User == oldSettings.Owner.User {
		newSettings.Owner = m.Caller // The owner's groups may have changed.
	} else {
		// An admin's update of another user's trigger must not allow that user's command to run as root.
		newSettings.Spec.Job.Process.IsAdmin = oldSettings.Spec.Job.Process.IsAdmin
	}
	settingsChanged := !bytes.Equal(messages.Encode(&newSettings.Spec), messages.Encode(&oldSettings.Spec)) ||
		!slices.Equal(newSettings.Owner.Groups, oldSettings.Owner.Groups)
	if settingsChanged && m.Revision != 0 && m.Revision != oldSettings.Revision {
		return messages.Fail(messages.CodeConflict,
			"trigger %q was modified concurrently: its revision is %d, not %d; "+
				"review it and retry", oldSettings.Spec.Name.GetShortName(), oldSettings.Revision, m.Revision)
	}
	isPaused := draft.ShouldPause || oldSettings.IsPaused && !draft.ShouldResume
	response := &messages.TriggerUpdated{HasChanged: settingsChanged || isPaused != oldSettings.IsPaused}
	if m.DryRun {
		return response
	}
	if hasTimingChanged && (oldSettings.IsPaused || t.isSuspended) {
		t.skipPausedDueTimes(now, effects)
	}
	if settingsChanged {
		effects.Record(t, &newSettings)
		t.emitEvent(now, messages.Event{Kind: "trigger_updated", RequestingUser: m.Caller.User,
			Message: FormatTiming(&newSettings.Spec.Timing)}, effects)
	}
	if hasTimingChanged {
		effects.Record(t, &messages.Accounted{LastDueTime: getStartTime(&newSettings.Spec.Timing,
			max(now, t.state.LastAccountedTime)),
			NodeCount: t.state.NodeCount})
	}
	t.setPaused(now, isPaused, m.Caller.User, effects)
	return response
}
