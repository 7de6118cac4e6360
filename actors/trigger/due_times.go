package trigger

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// misfireThreshold is the delay after which an active server treats an unprocessed due time as missed.
	misfireThreshold = 10 * time.Second
	// maxCatchUpRuns is the maximum number of due times per outage that --misfire all runs.
	maxCatchUpRuns = 1000
	// maxOpenRuns bounds the unfinished runs of one runGroup.
	maxOpenRuns = 1000
	// resyncTimeout is the period after an outage in which a run that ended during the outage may still be reported as
	// running.
	resyncTimeout = 15 * time.Second
)

// runGroup identifies a set of runs that share one overlap check: the runs pinned to one node, or all unpinned runs.
type runGroup messages.NodeName

func getRunGroup(run *messages.Run) runGroup {
	if run.IsPinned {
		return runGroup(run.Node)
	}
	return ""
}

func (t *Trigger) groupOpenRuns() map[runGroup][]*messages.Run {
	groups := map[runGroup][]*messages.Run{}
	for _, run := range t.state.OpenRuns {
		groups[getRunGroup(run)] = append(groups[getRunGroup(run)], run)
	}
	return groups
}

// unpinnedTargets are the targets of a trigger without --every-node. A target is a Run without a due time, and a firing
// creates one record per target. A target with a Reason is recorded as skipped.
var unpinnedTargets = []messages.Run{{}}

// processDueTimes creates a record for each of targets at each due time up to now.
func (t *Trigger) processDueTimes(now messages.Time, targets []messages.Run, effects *actors.Effects) {
	if misfireCutoff := min(now, max(t.outageEnd, now.Add(-misfireThreshold))); t.isDue(misfireCutoff) {
		lastDue := t.schedule.findLastDueTime(t.state.LastAccountedTime, misfireCutoff)
		t.applyMisfirePolicy(now, lastDue, targets, effects)
		effects.Record(t, &messages.Accounted{LastDueTime: lastDue, NodeCount: int32(len(targets))})
	}
	for t.isDue(now) {
		t.fireDueTime(now, t.nextDue, targets, effects)
		effects.Record(t, &messages.Accounted{LastDueTime: t.nextDue, NodeCount: int32(len(targets))})
	}
}

func (t *Trigger) fireDueTime(now, dueTime messages.Time, targets []messages.Run, effects *actors.Effects) {
	groups := t.groupOpenRuns()
	for _, run := range targets {
		run.DueTime = dueTime
		t.admitRun(now, run, groups[getRunGroup(&run)], effects)
	}
}

// applyMisfirePolicy handles the due times from t.nextDue through lastDue, at a cost independent of their count.
func (t *Trigger) applyMisfirePolicy(now, lastDue messages.Time, targets []messages.Run, effects *actors.Effects) {
	catchUpCount, reason := 0, "missed while no server was active, and --misfire is skip"
	switch t.getSpec().Misfire {
	case messages.MisfireOnce:
		catchUpCount, reason = 1, "missed while no server was active; --misfire once runs only the latest"
	case messages.MisfireAll:
		catchUpCount, reason = maxCatchUpRuns, fmt.Sprintf("missed while no server was active; "+
			"--misfire all runs only the latest %d", maxCatchUpRuns)
	}
	cutoff := lastDue
	if catchUpTimes := t.schedule.listLatestDueTimes(t.state.LastAccountedTime, lastDue,
		catchUpCount); len(catchUpTimes) > 0 {
		cutoff = catchUpTimes[0] - 1
	}
	groups := t.groupOpenRuns()
	for _, target := range targets {
		missedSpan := newSpan(t.getSpec().Timing, t.nextDue, lastDue, target)
		if target.Reason != "" {
			t.admitRun(now, missedSpan, nil, effects)
			continue
		}
		skippedSpan, catchUp := splitSpan(missedSpan, cutoff)
		if skippedSpan != nil {
			t.skipRun(now, *skippedSpan, reason, effects)
		}
		if catchUp != nil {
			catchUp.IsCatchUp = true
			t.admitRun(now, *catchUp, groups[getRunGroup(catchUp)], effects)
		}
	}
}

// admitRun applies the overlap policy to a new run: it records the run as skipped, or as waiting for advanceRuns to
// submit it.
func (t *Trigger) admitRun(now messages.Time, run messages.Run, earlierRuns []*messages.Run, effects *actors.Effects) {
	spec := t.getSpec()
	switch {
	case run.Reason != "":
		t.skipRunSilently(run, run.Reason, effects)
		return
	case len(earlierRuns) >= maxOpenRuns:
		t.skipRun(now, run, fmt.Sprintf("%d earlier runs have not ended", maxOpenRuns), effects)
		return
	case len(earlierRuns) == 0 || spec.Misfire == messages.MisfireAll &&
		(run.IsCatchUp || earlierRuns[len(earlierRuns)-1].IsCatchUp):
		// --misfire all queues the catch-up runs, and also the first regular run that follows a catch-up run.
	case spec.Overlap == messages.OverlapSkip && run.IsCatchUp:
		run.WaitDeadline = now.Add(resyncTimeout)
	case spec.Overlap == messages.OverlapSkip:
		t.skipRun(now, run, formatOverlapReason(earlierRuns[0]), effects)
		return
	case spec.Overlap == messages.OverlapReplace:
		run.ReplacesEarlierRuns = true
		for _, earlierRun := range earlierRuns {
			if earlierRun.Stage == messages.StageWaiting {
				t.skipRun(now, *earlierRun, fmt.Sprintf("replaced by the run due at %s before it could start", run.DueTime),
					effects)
			}
		}
	}
	run.Stage = messages.StageWaiting
	t.recordRun(run, effects)
}

func formatOverlapReason(earlierRun *messages.Run) string {
	if earlierRun.State == messages.Running {
		return fmt.Sprintf("overlap: %s is still running", earlierRun.App)
	}
	return fmt.Sprintf("overlap: the run due at %s is still waiting to start", earlierRun.DueTime)
}

// skipRun records a run that never started as skipped, and emits an event for notifications.
func (t *Trigger) skipRun(now messages.Time, run messages.Run, reason string, effects *actors.Effects) {
	t.skipRunSilently(run, reason, effects)
	t.emitRunEvent(now, &run, messages.EventSkipped, "skipped: "+reason, effects)
}

// skipRunSilently records run as skipped without emitting an event. It is used for expected causes, such as a paused
// trigger or an unavailable node.
func (t *Trigger) skipRunSilently(run messages.Run, reason string, effects *actors.Effects) {
	run.Stage, run.State, run.Reason = messages.StageSkipped, 0, reason
	t.recordRun(run, effects)
}

func (t *Trigger) emitRunEvent(
	now messages.Time, run *messages.Run, kind messages.EventKind, outcome string, effects *actors.Effects,
) {
	subject := fmt.Sprintf("the run due at %s was ", run.DueTime)
	if run.LastDueTime != 0 {
		subject = fmt.Sprintf("the runs due from %s to %s were ", run.DueTime, run.LastDueTime)
	}
	event := messages.Event{Kind: kind, App: run.App, Node: run.Node, Message: subject + outcome}
	t.emitNotifiableEvent(now, event, effects)
}
