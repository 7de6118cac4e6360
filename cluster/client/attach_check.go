package client

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// ErrOutputGap is the cause of Attach's error when a node no longer has output that was not delivered.
var ErrOutputGap = errors.New("the output has a gap")

// outputChecker checks whether the delivered standard output equals the output of each task's last attempt. It ignores
// an earlier attempt that delivered no standard output.
type outputChecker struct {
	// tasks is keyed by task index.
	tasks map[int32]taskAttempts
	// incompleteAttempts maps a task index to its latest attempt number, if the end of that attempt's output is missing.
	incompleteAttempts map[int32]int32
	// repeatReason describes the first task that ran again after it had written to standard output.
	repeatReason string
}

type taskAttempts struct {
	latestAttempt int32
	// firstWithStdout is zero until an attempt has written to standard output.
	firstWithStdout int32
}

// recordEntry records entry, and returns an error if it marks a gap.
func (c *outputChecker) recordEntry(entry LogEntry) error {
	if entry.Dropped > 0 {
		return fmt.Errorf("%w: the node dropped %d bytes of task %d before this client read them; "+
			"keep the client connected, or write the output to a file with --output",
			ErrOutputGap, entry.Dropped, entry.Task)
	}
	if c.tasks == nil {
		c.tasks = map[int32]taskAttempts{}
	}
	task := c.tasks[entry.Task]
	if entry.Attempt >= task.latestAttempt {
		task.latestAttempt = entry.Attempt
		c.setIncomplete(entry)
	}
	hasStdout := len(entry.Data) > 0 && !entry.Stderr
	if hasStdout && (task.firstWithStdout == 0 || entry.Attempt < task.firstWithStdout) {
		task.firstWithStdout = entry.Attempt
	}
	c.tasks[entry.Task] = task
	if c.repeatReason == "" && task.firstWithStdout != 0 && task.firstWithStdout < task.latestAttempt {
		c.repeatReason = fmt.Sprintf("task %d ran again after attempt %d had written to stdout", entry.Task, task.firstWithStdout)
	}
	return nil
}

func (c *outputChecker) setIncomplete(entry LogEntry) {
	if entry.Problem == "" {
		delete(c.incompleteAttempts, entry.Task)
		return
	}
	if c.incompleteAttempts == nil {
		c.incompleteAttempts = map[int32]int32{}
	}
	c.incompleteAttempts[entry.Task] = entry.Attempt
}

// describeInexactness returns the value of AttachResult.Inexact, which is empty if the output is exact.
func (c *outputChecker) describeInexactness() string {
	if c.repeatReason != "" || len(c.incompleteAttempts) == 0 {
		return c.repeatReason
	}
	task := slices.Min(slices.Collect(maps.Keys(c.incompleteAttempts)))
	return fmt.Sprintf("output of attempt %d of task %d is missing", c.incompleteAttempts[task], task)
}
