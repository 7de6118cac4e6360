package client

import (
	"context"
	"iter"
	"time"
)

// Task is one task of a job. A master is task 0, and each of its workers is an additional task.
type Task struct {
	Index int32 `json:"index"`
	State State `json:"state"`
	// Attempts is the number of times that the task has started.
	Attempts int32 `json:"attempts"`
	// Key is the key of the master's ask that the task satisfies.
	Key int32 `json:"key"`
	// Command is the task's line of Job.Commands, or else the job's command with shell quoting. It is empty for a
	// master's worker, and visible only to the owner and admins.
	Command string `json:"command"`
	// NotBefore is the end of the task's backoff after a failure.
	NotBefore *time.Time `json:"not_before,omitempty"`
	// Outcome describes the latest attempt, so a requeued task shows why its last attempt ended.
	Outcome
	// Tries lists the most recent attempts, oldest first.
	Tries []Try `json:"tries"`
}

// Outcome is the placement and the result of an attempt.
type Outcome struct {
	Node string `json:"node"`
	// Locality is "host", "rack" or "any".
	Locality  string    `json:"locality"`
	Resources Resources `json:"resources"`
	// ExitCode is nil unless a process ended or could not be launched. For a process killed by a signal, it is 128 plus
	// the signal number.
	ExitCode *int32 `json:"exit_code"`
	Cause    Cause  `json:"cause"`
	Message  string `json:"message"`

	Started *time.Time `json:"started"`
	Ended   *time.Time `json:"ended"`
	// PeakMemMiB and CPUSeconds cover all processes of the attempt. They are zero until it ends, and if it was lost.
	PeakMemMiB int64   `json:"peak_mem_mib"`
	CPUSeconds float64 `json:"cpu_seconds"`
}

// Try is one attempt of a task, which runs in one container.
type Try struct {
	Attempt   int32  `json:"attempt"`
	Container string `json:"container"`
	// Refused reports that the node rejected the container without starting a process.
	Refused bool `json:"refused,omitempty"`
	Outcome
	// Tail is the end of a failed attempt's output. It is visible only to the owner and admins.
	Tail string `json:"tail,omitempty"`
	// OutputBytes is the length of an ended attempt's log, including dropped bytes. StdinBytes is the number of
	// attached stdin bytes that it read. Both are visible only to the owner and admins.
	OutputBytes int64 `json:"output_bytes,omitempty"`
	StdinBytes  int64 `json:"stdin_bytes,omitempty"`
}

// TaskQuery filters tasks. Its zero value selects all tasks.
type TaskQuery struct {
	State State
	// Started selects the tasks that have had an attempt.
	Started bool
	// From is the first index, such as the Next of the previous page.
	From int32
	// Limit is the page size: at most 1000, and 100 when zero.
	Limit int
}

// TaskPage is one page of tasks, in index order.
type TaskPage struct {
	Tasks []Task `json:"tasks"`
	// Next is zero on the last page.
	Next int32 `json:"next"`
}

// TaskPage returns one page of a job's tasks.
func (c *Client) TaskPage(ctx context.Context, id AppID, q TaskQuery) (TaskPage, error) {
	values := queryBuilder{}.withString("state", string(q.State)).withBool("started", q.Started).
		withInt("from", int64(q.From)).withInt("limit", int64(q.Limit)).build()
	return Call[TaskPage](ctx, c, Request{Path: id.buildPath("/tasks"), Query: values})
}

// Tasks iterates over the tasks of all pages. Iteration stops after an error.
func (c *Client) Tasks(ctx context.Context, id AppID, q TaskQuery) iter.Seq2[Task, error] {
	return iteratePages(q, func(q *TaskQuery) ([]Task, bool, error) {
		page, err := c.TaskPage(ctx, id, *q)
		q.From = page.Next
		return page.Tasks, page.Next != 0, err
	})
}
