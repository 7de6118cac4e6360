//go:build linux

package keeper

import (
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

// timeLimitState is the state of a task's time limit, and of the signal before it.
type timeLimitState struct {
	// timeLimit is Never if the task has no limit.
	timeLimit time.Duration
	// timeLimitTimer is nil until a running task has a limit.
	timeLimitTimer      *time.Timer
	sentTimeLimitSignal bool
}

// setTimeLimit replaces the time limit of a container that has received its start command.
func (k *keeper) setTimeLimit(update messages.ContainerTimeLimit) {
	c := k.containers[update.ID]
	if c == nil || c.task == nil || c.timeLimit == update.TimeLimit {
		return
	}
	c.timeLimit = update.TimeLimit
	switch c.stage {
	case stageLocalizing:
		c.localization.deadlineTimer.Reset(0)
	case stageRunning:
		if signal := c.process.TimeLimitSignal; signal != nil && c.getRunTime() < signal.GetSendTime(c.timeLimit) {
			c.sentTimeLimitSignal = false
		}
		k.scheduleTimeLimitCheck(c)
	default:
	}
}

// getRunTime returns the part of its time limit that the running container c has used.
func (c *container) getRunTime() time.Duration {
	endTime := c.freezeTime
	if endTime == 0 {
		endTime = isolation.GetTimeSinceBoot()
	}
	return c.localizationTime + endTime - c.StartTimeSinceBoot - c.frozenTotal
}

// getNextLimitEvent returns the run time at which the signal is due or, after the signal, at which the task is stopped.
func (t *task) getNextLimitEvent() (runTime time.Duration, isSignal bool) {
	if signal := t.process.TimeLimitSignal; signal != nil && !t.sentTimeLimitSignal {
		return signal.GetSendTime(t.timeLimit), true
	}
	return t.timeLimit, false
}

func (k *keeper) scheduleTimeLimitCheck(c *container) {
	if c.timeLimit == messages.Never {
		return
	}
	eventTime, _ := c.getNextLimitEvent()
	if delay := eventTime - c.getRunTime(); c.timeLimitTimer == nil {
		c.timeLimitTimer = time.AfterFunc(delay, k.wrapWithLock(func() { k.checkTimeLimit(c) }))
	} else {
		c.timeLimitTimer.Reset(delay)
	}
}

// checkTimeLimit signals or stops c if that is due. A frozen task's timer is reset when it resumes.
func (k *keeper) checkTimeLimit(c *container) {
	k.enforceLease()
	if c.stage != stageRunning || c.freezeTime != 0 {
		return
	}
	switch eventTime, isSignal := c.getNextLimitEvent(); {
	case c.getRunTime() < eventTime:
	case isSignal:
		c.sentTimeLimitSignal = true
		c.sendSignal(c.process.TimeLimitSignal.Signal, c.process.TimeLimitSignal.Target)
	default:
		message := "it ran for longer than its --timeout of " + messages.FormatDuration(c.timeLimit)
		k.stopContainer(c, messages.CauseTimeout, message, c.process.GracePeriod)
		return
	}
	k.scheduleTimeLimitCheck(c)
}
