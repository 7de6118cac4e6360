package sim

import (
	"cmp"

	"github.com/heddle-scheduler/heddle/actors/idlekeeper"
	"github.com/heddle-scheduler/heddle/messages"
)

// Outcome specifies the behaviour of a simulated task.
type Outcome struct {
	// After is the run time if the task is not stopped. It may be Never.
	After    messages.Duration
	ExitCode int32
	// Cause defaults to CauseExit.
	Cause messages.Cause
	// Linger is the delay between a stop request and the exit. The task is killed if its grace period ends first.
	Linger messages.Duration
	// Fault, if set, makes the launch fail with this message, as a node fault.
	Fault string
	// LeavesFiles simulates a node without the submit directory, where the task writes to its fallback directory.
	LeavesFiles bool
}

// Task is a model of one process.
type Task struct {
	Machine   *Machine
	Container messages.Container
	Process   *messages.Process
	GPUs      []int32
	// Started is the start time on the simulation clock, without the machine's skew.
	Started messages.Time
	// Stopping is the cause of the stop request, or zero if there was none.
	Stopping messages.Cause
	// Frozen is set while the task is suspended because its node's lease has expired.
	Frozen bool
	// StdinBytes is the number of attached stdin bytes that the task has read.
	StdinBytes int64
	// Result is nil while the task runs. It is the actual result, which may differ from the server's recorded result.
	Result *messages.Result

	record  *containerRecord
	outcome Outcome
	timer   timer
	// remainingDelay is the timer's remaining duration while the task is frozen.
	remainingDelay messages.Duration
	// freezeTime is the start of the latest frozen period, and frozenTotal is the sum of those that have ended.
	freezeTime  messages.Time
	frozenTotal messages.Duration
}

func (t *Task) notifyChanged() {
	if hook := t.Machine.world.options.Hooks.OnTaskChange; hook != nil {
		hook(t)
	}
}

func (t *Task) start(outcome Outcome) {
	t.outcome = outcome
	t.notifyChanged()
	t.scheduleEnd()
}

func (t *Task) setTimer(delay messages.Duration, callback func()) {
	t.timer.callback, t.remainingDelay = callback, delay
	if t.Frozen {
		return
	}
	t.Machine.world.setTimer(&t.timer, delay)
}

func (t *Task) stop(cause messages.Cause, gracePeriod messages.Duration) {
	if t.Frozen && cause == messages.CauseLost {
		t.Stopping = cmp.Or(t.Stopping, cause)
		t.Kill(messages.Result{ExitCode: idlekeeper.ExitKilled})
	}
	if t.Result != nil || t.Stopping != 0 || !t.Machine.keeper.isRunning {
		return
	}
	t.Stopping = cause
	result := messages.Result{ExitCode: idlekeeper.ExitTerminated}
	if t.outcome.Linger > gracePeriod {
		result.ExitCode = idlekeeper.ExitKilled
	}
	t.setTimer(min(t.outcome.Linger, gracePeriod), func() { t.Kill(result) })
}

// Exit makes the process exit immediately with code.
func (t *Task) Exit(code int32) { t.Kill(messages.Result{Cause: messages.CauseExit, ExitCode: code}) }

// Kill ends the process immediately with result, unless it has already ended. t.Stopping, if set, overrides
// result.Cause.
func (t *Task) Kill(result messages.Result) {
	if t.Result != nil {
		return
	}
	m := t.Machine
	result.Cause = cmp.Or(t.Stopping, result.Cause)
	result.StartTime, result.EndTime = t.Started.Add(m.clockSkew), m.now()
	result.StdinBytes = t.StdinBytes
	if t.outcome.LeavesFiles {
		result.KeptDirectory = "/tmp/heddle-" + t.Container.ID.String()
		result.Message = "the task left files, which are kept in " + result.KeptDirectory
		if result.Cause == messages.CauseExit {
			result.Cause = messages.CauseMissingDirectory
		}
	}
	t.Result = &result
	m.world.cancelTimer(&t.timer)
	t.notifyChanged()
	if m.keeper.isRunning {
		m.keeper.endContainer(t.record, t.Result)
	}
}
