package client

import (
	"context"
	"crypto/rand"
	"net/http"
)

// SignalTarget selects the processes of a task that receive a signal.
type SignalTarget string

// The values of SignalTarget.
const (
	// SignalAll selects every process of the task, including those of its steps.
	SignalAll SignalTarget = "all"
	// SignalMain selects only the process of the task's command.
	SignalMain SignalTarget = "main"
	// SignalSteps selects only the processes of the task's steps.
	SignalSteps SignalTarget = "steps"
)

// SignalRequest describes a signal for the running tasks of a job.
type SignalRequest struct {
	// Signal is a name or a Linux number, such as "USR2", "SIGUSR2" or "12".
	Signal string `json:"signal"`
	// Target defaults to SignalAll.
	Target SignalTarget `json:"target,omitempty"`
	// Tasks is a list of task indices, such as "3,5-7". Empty means all tasks.
	Tasks string `json:"tasks,omitempty"`
}

// Signal sends a signal to the running tasks of job id. Each receives it at most once, also if the client retries. It
// returns an error with CodeConflict if no selected task is running.
func (c *Client) Signal(ctx context.Context, id AppID, request SignalRequest) error {
	values := queryBuilder{}.withString("request_id", rand.Text()).build()
	return c.Do(ctx, Request{
		Method: http.MethodPost, Path: id.buildPath("/signal"), Query: values, Body: request, Repeatable: true,
	})
}

// SetTimeout changes the time limit of the pending and running tasks of job id. timeout may be Never. It returns an
// error with CodeConflict if an extension would delay another job's reservation.
func (c *Client) SetTimeout(ctx context.Context, id AppID, timeout Duration) error {
	return c.put(ctx, id.buildPath("/timeout"), map[string]Duration{"timeout": timeout})
}
