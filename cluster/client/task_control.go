package client

import (
	"context"
	"crypto/rand"
	"net/http"
)

// The values of App.WaitReason, which are also values of Reason.Code.
const (
	ReasonHeld       = "held"
	ReasonBegin      = "begin"
	ReasonDependency = "dependency"
	ReasonBudget     = "budget"
	ReasonGPUBudget  = "gpu_budget"
)

// Hold prevents job id from starting tasks until Release. Its running tasks continue.
func (c *Client) Hold(ctx context.Context, id AppID) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: id.buildPath("/hold"), Repeatable: true})
}

// Release lets a held job start tasks. It has no effect on a live job that is not held.
func (c *Client) Release(ctx context.Context, id AppID) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: id.buildPath("/release"), Repeatable: true})
}

// CancelTasks cancels the tasks of job id that the list tasks names, such as "3,5-7", and returns the job without
// waiting for them to end. It has no effect on a task that has ended.
func (c *Client) CancelTasks(ctx context.Context, id AppID, tasks string) (App, error) {
	values := queryBuilder{}.withString("tasks", tasks).build()
	return Call[App](ctx, c, Request{
		Method: http.MethodPost, Path: id.buildPath("/tasks/cancel"), Query: values, Repeatable: true,
	})
}

// Requeue stops the running tasks of job id that the list tasks names, or all if tasks is empty, and runs them again
// without using a retry. A gang restarts as a whole. The error has CodeConflict if none of the tasks is running.
func (c *Client) Requeue(ctx context.Context, id AppID, tasks string) error {
	values := queryBuilder{}.withString("tasks", tasks).withString("request_id", rand.Text()).build()
	return c.Do(ctx, Request{Method: http.MethodPost, Path: id.buildPath("/requeue"), Query: values, Repeatable: true})
}

// RetryOptions restricts a retry.
type RetryOptions struct {
	// Tasks lists the tasks to retry, such as "3,5-7". Empty means all that did not succeed.
	Tasks string
	// Hold also holds the job, atomically, so that no retried task starts until Release.
	Hold bool
}

// RetryTasks is Retry with options. The error has CodeConflict if none of the tasks has failed or was cancelled.
func (c *Client) RetryTasks(ctx context.Context, id AppID, options RetryOptions) error {
	values := queryBuilder{}.withString("tasks", options.Tasks).withBool("hold", options.Hold).build()
	return c.Do(ctx, Request{Method: http.MethodPost, Path: id.buildPath("/retry"), Query: values})
}

// RetryResult lists the jobs that RetryWithDependents considered, in order of ID.
type RetryResult struct {
	Retried []AppID `json:"retried"`
	// Skipped lists the dependents that could not be retried.
	Skipped []SkippedRetry `json:"skipped"`
}

// SkippedRetry is a dependent job that could not be retried, with the reason.
type SkippedRetry struct {
	ID     AppID  `json:"id"`
	Reason string `json:"reason"`
}

// RetryWithDependents retries job id and, transitively, the jobs that were cancelled because of it.
func (c *Client) RetryWithDependents(ctx context.Context, id AppID) (RetryResult, error) {
	return Call[RetryResult](ctx, c, Request{Method: http.MethodPost, Path: id.buildPath("/retry-with-dependents")})
}
