package node

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// limiter decides from the machine's measured memory, load and start rate whether one more process may start. It
// applies to jobs and triggers alike. After it releases a container, the node is closed to new grants until a start is
// allowed again.
type limiter struct {
	Settings
	metrics *messages.MachineMetrics
	// usedTokens is the number of tokens in use at refillTime. The bucket's capacity is one second of starts.
	usedTokens   float64
	refillTime   messages.Time
	closedReason string
}

// acquireStart reports whether a container may start, and takes a token if so. isGangContinuation exempts the later
// members of a gang from the check, so their tokens delay subsequent starts instead. Otherwise a gang with more
// members on this node than the burst size would never start.
func (l *limiter) acquireStart(now messages.Time, isGangContinuation bool) bool {
	if reason := l.checkLimits(now); reason != "" && !isGangContinuation {
		l.closedReason = reason
		return false
	}
	l.usedTokens++
	return true
}

// checkLimits refills the token bucket, and returns the reason why no process may start, or "" if a start is allowed.
func (l *limiter) checkLimits(now messages.Time) string {
	l.usedTokens = max(0, l.usedTokens-max(0, now.Sub(l.refillTime).Seconds())*l.MaxStartsPerSecond)
	l.refillTime = now
	switch {
	case l.metrics == nil && (l.MinFreeMem > 0 || l.MaxLoad > 0):
		return "its memory and load have not been measured yet"
	case l.MinFreeMem > 0 && l.metrics.FreeMem < l.MinFreeMem:
		return fmt.Sprintf("%s of memory is free, under its --min-free-mem of %s", l.metrics.FreeMem, l.MinFreeMem)
	case l.MaxLoad > 0 && l.metrics.Load > l.MaxLoad:
		return fmt.Sprintf("its load is %.2f, over its --max-load of %g", l.metrics.Load, l.MaxLoad)
	case l.getRateLimitDelay() > 0:
		return fmt.Sprintf("it is at its --max-starts-per-second of %g", l.MaxStartsPerSecond)
	}
	return ""
}

// getRateLimitDelay returns the time until the rate limit allows another start. The result is zero or negative if a
// start is already allowed.
func (l *limiter) getRateLimitDelay() messages.Duration {
	if l.MaxStartsPerSecond <= 0 {
		return 0
	}
	return messages.Duration((l.usedTokens + 1 - max(1, l.MaxStartsPerSecond)) / l.MaxStartsPerSecond * float64(time.Second))
}

// tryReopenNode clears closedReason if a start is allowed again, and reports whether the node reopened.
func (l *limiter) tryReopenNode(now messages.Time, effects *actors.Effects) bool {
	if l.closedReason == "" {
		return false
	}
	if l.checkLimits(now) == "" {
		l.closedReason = ""
		return true
	}
	if delay := l.getRateLimitDelay(); delay > 0 {
		effects.WakeAt(now.Add(delay + time.Millisecond))
	}
	return false
}
