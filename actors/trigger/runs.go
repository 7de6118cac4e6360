package trigger

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxConcurrentCatchUps bounds the concurrent catch-up runs of one runGroup under --overlap allow.
	maxConcurrentCatchUps = 16
	maxRetryDelay         = 30 * time.Second
)

// backoff schedules the retries of a request that has no response, with exponential delays.
type backoff struct {
	nextAttempt messages.Time
	delay       messages.Duration
}

// shouldSend reports whether an attempt is due, and schedules a wake-up at nextAttempt. An attempt is due immediately
// on the first call, and after the clock was set back.
func (r *backoff) shouldSend(now messages.Time, effects *actors.Effects) bool {
	isDue := now >= r.nextAttempt || r.nextAttempt.Sub(now) > r.delay
	if isDue {
		r.delay = min(maxRetryDelay, max(actors.RetryInterval, 2*r.delay))
		r.nextAttempt = now.Add(r.delay)
	}
	effects.WakeAt(r.nextAttempt)
	return isDue
}

// runTracker is the in-memory state of an open run's outstanding requests.
type runTracker struct {
	backoff backoff
	// requestID identifies the latest submission. Only a rejection of that submission proves that no job exists.
	requestID messages.RequestID
	// mayBeStale is set while a status update of the job may have been lost.
	mayBeStale bool
	// cancelReason, if not empty, is the reason for a pending cancellation of the run.
	cancelReason string
}

func (t *Trigger) getTracker(run *messages.Run) *runTracker {
	if t.trackers == nil {
		t.trackers = map[messages.RunNumber]*runTracker{}
	}
	if t.trackers[run.Number] == nil {
		t.trackers[run.Number] = &runTracker{}
	}
	return t.trackers[run.Number]
}

func (t *Trigger) deleteTracker(number messages.RunNumber) {
	delete(t.trackers, number)
	if len(t.trackers) == 0 {
		t.trackers = nil // Most triggers are idle, so release the map's memory.
	}
}

func (t *Trigger) requestCancellation(run *messages.Run, reason string) {
	if tracker := t.getTracker(run); tracker.cancelReason == "" {
		tracker.cancelReason, tracker.backoff = reason, backoff{}
	}
}

// groupLoad contains the submitted runs of one runGroup.
type groupLoad struct {
	runs         []*messages.Run
	catchUpCount int
}

func (l groupLoad) withRun(run *messages.Run) groupLoad {
	if run.IsCatchUp {
		l.catchUpCount++
	}
	l.runs = append(l.runs, run)
	return l
}

// advanceRuns submits the waiting runs that the overlap policy allows, and retries requests that have no response.
func (t *Trigger) advanceRuns(now messages.Time, effects *actors.Effects) {
	loads := map[runGroup]groupLoad{}
	for _, run := range t.state.OpenRuns {
		if run.Stage != messages.StageWaiting {
			loads[getRunGroup(run)] = loads[getRunGroup(run)].withRun(run)
		}
	}
	for _, run := range slices.Clone(t.state.OpenRuns) {
		run = t.checkRunLateness(now, run, effects)
		if run.Stage == messages.StageWaiting {
			loads[getRunGroup(run)] = t.startWaitingRun(now, run, loads[getRunGroup(run)], effects)
		}
	}
	t.sendPendingRequests(now, effects)
}

func (t *Trigger) checkRunLateness(now messages.Time, run *messages.Run, effects *actors.Effects) *messages.Run {
	lateThreshold := t.getSpec().LateThreshold
	if tracker := t.trackers[run.Number]; lateThreshold == 0 || run.IsRetry || run.IsLate || run.StartTime != 0 ||
		tracker != nil && tracker.mayBeStale {
		return run
	}
	if now < run.DueTime.Add(lateThreshold) {
		effects.WakeAt(run.DueTime.Add(lateThreshold))
		return run
	}
	lateRun := *run
	t.markRunLate(now, &lateRun, effects)
	return t.recordRun(lateRun, effects)
}

func (t *Trigger) markRunLate(now messages.Time, run *messages.Run, effects *actors.Effects) {
	run.IsLate = true
	t.emitRunEvent(now, run, messages.EventLate,
		"not started within "+messages.FormatDuration(t.getSpec().LateThreshold), effects)
}

// startWaitingRun submits a waiting run, or as many runs of a waiting span as the overlap policy allows given load. It
// returns load with the submitted runs added.
func (t *Trigger) startWaitingRun(now messages.Time, run *messages.Run, load groupLoad, effects *actors.Effects) groupLoad {
	if tracker := t.trackers[run.Number]; tracker != nil && tracker.cancelReason != "" {
		t.skipRunSilently(*run, tracker.cancelReason, effects)
		return load
	}
	if deadline := t.getSpec().Deadline; deadline > 0 {
		var expiredSpan *messages.Run
		expiredSpan, run = t.detachDueTimes(run, now.Add(-deadline), effects)
		if expiredSpan != nil {
			t.skipRun(now, *expiredSpan, t.formatDeadlineReason(), effects)
		}
		if run != nil {
			effects.WakeAt(run.DueTime.Add(deadline))
		}
	}
	for run != nil && t.canSubmitRun(run, load) {
		var firstRun *messages.Run
		firstRun, run = t.detachDueTimes(run, run.DueTime, effects)
		firstRun.Stage = messages.StageSubmitting
		load = load.withRun(t.recordRun(*firstRun, effects))
	}
	switch {
	case run == nil:
	case run.ReplacesEarlierRuns:
		for _, existingRun := range load.runs {
			t.requestCancellation(existingRun, fmt.Sprintf("replaced by the run due at %s", run.DueTime))
		}
	case run.WaitDeadline > now:
		effects.WakeAt(run.WaitDeadline)
	case run.WaitDeadline != 0:
		t.skipRun(now, *run, formatOverlapReason(load.runs[0]), effects)
	}
	return load
}

func (t *Trigger) canSubmitRun(run *messages.Run, load groupLoad) bool {
	if t.getSpec().Overlap == messages.OverlapAllow {
		return !run.IsCatchUp || load.catchUpCount < maxConcurrentCatchUps
	}
	return len(load.runs) == 0
}

// detachDueTimes splits the waiting record run at cutoff. The caller must record detachedRun.
func (t *Trigger) detachDueTimes(
	run *messages.Run, cutoff messages.Time, effects *actors.Effects,
) (detachedRun, remainingSpan *messages.Run) {
	detachedRun, remainingSpan = splitSpan(*run, cutoff)
	if detachedRun != nil && remainingSpan != nil {
		detachedRun.Number, remainingSpan = 0, t.recordRun(*remainingSpan, effects)
	}
	return detachedRun, remainingSpan
}

func (t *Trigger) formatDeadlineReason() string {
	return "it could not start within its --deadline of " + messages.FormatDuration(t.getSpec().Deadline)
}

// sendRunRequests submits, queries or cancels the job of run. Like all effects, these messages are sent only after the
// run's record is durable.
func (t *Trigger) sendRunRequests(now messages.Time, run *messages.Run, effects *actors.Effects) {
	if run.Stage == messages.StageSubmitting {
		if tracker := t.getTracker(run); tracker.backoff.shouldSend(now, effects) {
			t.lastRequestID++
			tracker.requestID = t.lastRequestID
			submit := messages.Submit{Caller: t.state.Settings.Owner, Spec: buildJobSpec(t.getSpec(), run),
				RequestID: tracker.requestID}
			submit.Spec.IdempotencyKey = t.formatJobKey(run)
			effects.Send(messages.UserTokenStore, &submit) // The token store adds the owner's current groups.
		}
		return
	}
	tracker := t.trackers[run.Number]
	if tracker == nil || run.Stage != messages.StageSubmitted || !tracker.mayBeStale && tracker.cancelReason == "" ||
		!tracker.backoff.shouldSend(now, effects) {
		return
	}
	if tracker.cancelReason != "" {
		effects.Send(run.App.Address(), &messages.Cancel{Reason: tracker.cancelReason})
	}
	if tracker.mayBeStale {
		effects.Send(run.App.Address(), &messages.ShowApp{})
		effects.Send(messages.Apps, &messages.Watch{App: run.App})
	}
}

func (t *Trigger) formatJobKey(run *messages.Run) string {
	return run.JobKey(t.getSpec().Name, t.state.Settings.CreationTime)
}

// parseRunNumber returns the run number in the job key, or zero if key has no run number.
func parseRunNumber(key string) messages.RunNumber {
	number, _ := strconv.ParseUint(key[strings.LastIndexByte(key, '#')+1:], 10, 64)
	return messages.RunNumber(number)
}

// findRunByKey returns the open run with the given job key, or nil.
func (t *Trigger) findRunByKey(key string) *messages.Run {
	if index, isOpen := t.findOpenRun(parseRunNumber(key)); isOpen && t.formatJobKey(t.state.OpenRuns[index]) == key {
		return t.state.OpenRuns[index]
	}
	return nil
}

func (t *Trigger) handleSubmitted(m *messages.Submitted, effects *actors.Effects) {
	if run := t.findRunByKey(m.IdempotencyKey); run != nil && run.Stage == messages.StageSubmitting {
		tracker, confirmedRun := t.getTracker(run), *run
		tracker.mayBeStale, tracker.backoff = m.IsExisting, backoff{}
		confirmedRun.Stage, confirmedRun.App, confirmedRun.State = messages.StageSubmitted, m.App, messages.Pending
		t.recordRun(confirmedRun, effects)
	}
}

func (t *Trigger) handleRejection(now messages.Time, m *messages.Failure, effects *actors.Effects) {
	if m.RequestID == 0 || m.Code == messages.CodeUnavailable {
		return
	}
	index := slices.IndexFunc(t.state.OpenRuns, func(run *messages.Run) bool {
		tracker := t.trackers[run.Number]
		return run.Stage == messages.StageSubmitting && tracker != nil && tracker.requestID == m.RequestID
	})
	if index >= 0 {
		t.skipRun(now, *t.state.OpenRuns[index], "its job was rejected: "+m.Message, effects)
	}
}

// handleJobSummary updates the run of job to match the job's status.
func (t *Trigger) handleJobSummary(now messages.Time, job *messages.AppSummary, effects *actors.Effects) {
	existingRun := t.findRun(job)
	if existingRun == nil {
		return
	}
	if tracker := t.trackers[existingRun.Number]; tracker != nil {
		tracker.mayBeStale = false
		if existingRun.Stage == messages.StageSubmitting {
			tracker.backoff = backoff{}
		}
	}
	run := *existingRun
	run.Stage, run.App, run.State, run.Reason = messages.StageSubmitted, job.ID, job.State, job.Message
	run.RejectingNodes, run.StartTime, run.EndTime = job.RejectingNodes, job.StartTime, job.EndTime
	if run.IsRetry && run.StartTime != 0 {
		run.StartTime = max(run.StartTime, run.DueTime) // job.StartTime is that of the original run.
	}
	if !run.IsPinned {
		run.Node = job.Node
	}
	lateThreshold := t.getSpec().LateThreshold
	hasStartedLate := lateThreshold > 0 && existingRun.StartTime == 0 && run.StartTime > run.DueTime.Add(lateThreshold)
	if hasStartedLate && !run.IsRetry && !run.IsLate {
		t.markRunLate(now, &run, effects)
	}
	switch {
	case job.State.IsEnded() && job.IsExpired && !run.IsRetry:
		t.skipRun(now, run, t.formatDeadlineReason(), effects)
	case job.State.IsEnded():
		run.Stage = messages.StageEnded
		if job.State != messages.Succeeded {
			run.Reason = cmp.Or(job.Message, job.Cause.String())
		}
		t.recordRun(run, effects)
	case !bytes.Equal(messages.Encode(&run), messages.Encode(existingRun)):
		t.recordRun(run, effects)
	}
}

// handleFinished ends a run whose job's final summary was lost.
func (t *Trigger) handleFinished(now messages.Time, m *messages.Finished, effects *actors.Effects) {
	index := slices.IndexFunc(t.state.OpenRuns, func(run *messages.Run) bool { return run.App == m.App })
	if index < 0 {
		return
	}
	run := *t.state.OpenRuns[index]
	run.Stage, run.State, run.EndTime, run.Reason = messages.StageEnded, m.State, now, ""
	if m.State == 0 {
		run.State, run.Reason = messages.Failed, "its job is no longer in the history, so the result is unknown"
	} else if m.State != messages.Succeeded {
		run.Reason = fmt.Sprintf("see `heddle app show %s`", m.App)
	}
	t.recordRun(run, effects)
}
