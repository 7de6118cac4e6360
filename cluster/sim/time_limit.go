package sim

import (
	"cmp"

	"github.com/heddle-scheduler/heddle/messages"
)

// GetTimeLimit returns the time limit that the task's keeper enforces, or Never.
func (t *Task) GetTimeLimit() messages.Duration { return t.Container.GetTimeLimit(t.Process) }

// GetRunTime returns the time for which the running task has executed, which excludes its frozen periods.
func (t *Task) GetRunTime() messages.Duration {
	endTime := t.Machine.world.now
	if t.Frozen {
		endTime = t.freezeTime
	}
	return endTime.Sub(t.Started) - t.frozenTotal
}

// scheduleEnd sets the task's timer to its exit or to its time limit, whichever is earlier.
func (t *Task) scheduleEnd() {
	switch limit, runTime := t.GetTimeLimit(), t.GetRunTime(); {
	case limit < t.outcome.After:
		t.setTimer(max(0, limit-runTime), func() { t.stop(messages.CauseTimeout, t.Process.GracePeriod) })
	case t.outcome.After != messages.Never:
		t.setTimer(max(0, t.outcome.After-runTime), func() {
			t.Kill(messages.Result{Cause: cmp.Or(t.outcome.Cause, messages.CauseExit), ExitCode: t.outcome.ExitCode})
		})
	default:
		t.remainingDelay = messages.Never
		t.Machine.world.cancelTimer(&t.timer)
	}
}

func (k *keeper) setTimeLimit(update messages.ContainerTimeLimit) {
	for i := range k.lease.deferredStarts {
		if container := &k.lease.deferredStarts[i].Container; container.ID == update.ID {
			container.TimeLimit = update.TimeLimit
		}
	}
	if r := k.records[update.ID]; r != nil && r.imageWait != nil {
		r.imageWait.start.Container.TimeLimit = update.TimeLimit
	}
	if r := k.records[update.ID]; r != nil && r.task != nil && r.task.Result == nil && r.task.Stopping == 0 {
		r.task.Container.TimeLimit = update.TimeLimit
		r.task.scheduleEnd()
		r.task.notifyChanged()
	}
}
