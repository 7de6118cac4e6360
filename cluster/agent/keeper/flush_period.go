//go:build linux

package keeper

import "time"

const (
	flushTimeout = time.Second
	// maxFlushBytes bounds the output that extends a flush period, because a background process may write indefinitely.
	maxFlushBytes = 16 << 20
)

// flushPeriod is the interval between the exit of a task's main process and the SIGTERM to its remaining processes.
// During the interval a filter process, as in `exec > >(tee log)`, writes its buffered output.
type flushPeriod struct {
	deadline time.Time
	// maxOffset is the output length at which deadline is no longer extended.
	maxOffset int64
}

// isFlushing reports whether a terminating container is in its flush period. A stop sets killTime, which ends the period.
func (c *container) isFlushing() bool { return c.killTime.IsZero() }

func (k *keeper) beginFlushPeriod(c *container) {
	if c.cause != 0 || c.exit.status.Signaled() {
		c.scheduleKill(c.process.GracePeriod)
		return
	}
	c.flushState = flushPeriod{deadline: time.Now().Add(flushTimeout), maxOffset: k.output.GetLength(c.Status.ID) +
		maxFlushBytes}
}

// updateFlushPeriod extends the flush period while the task cannot write, and starts the grace period when the flush
// period ends.
func (k *keeper) updateFlushPeriod(c *container) {
	if !c.isFlushing() {
		return
	}
	isBlocked := c.attachedOutput != nil && c.attachedOutput.IsPaused() &&
		k.output.GetLength(c.Status.ID) < c.flushState.maxOffset
	switch {
	case isBlocked || c.freezeTime != 0:
		c.flushState.deadline = time.Now().Add(flushTimeout)
	case time.Now().After(c.flushState.deadline):
		c.scheduleKill(c.process.GracePeriod)
	}
}
