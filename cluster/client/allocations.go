package client

import (
	"context"
	"time"
)

// renewalsPerTimeout is the number of renewals that KeepAllocation sends within one Job.ClientTimeout.
const renewalsPerTimeout = 6

// AllocationRenewal is the response to RenewAllocation.
type AllocationRenewal struct {
	// ClientTimeout is the time within which the next renewal must arrive.
	ClientTimeout Duration `json:"client_timeout"`
	// HasEnded reports that the job has ended.
	HasEnded bool `json:"ended"`
}

// AllocationEnd is the result of an allocation without a command.
type AllocationEnd struct {
	// State is Succeeded, Failed or Cancelled. The default is Succeeded if ExitCode is 0, and Failed otherwise.
	State State `json:"state,omitempty"`
	// ExitCode becomes the exit code of task 0, unless State is Cancelled.
	ExitCode int32 `json:"exit_code,omitempty"`
	// Message is visible to all users.
	Message string `json:"message,omitempty" maxLength:"1000"`
}

// RenewAllocation restarts the ClientTimeout of an allocation without a command. KeepAllocation is a higher-level
// interface.
func (c *Client) RenewAllocation(ctx context.Context, id AppID) (AllocationRenewal, error) {
	return Call[AllocationRenewal](ctx, c, newIdempotentPost(id, "/allocation/renew", nil))
}

// KeepAllocation renews an allocation without a command, from its submission on. It returns nil once the job has ended,
// and an error if ctx is done or a renewal is rejected. It outlasts a server outage of any duration.
func (c *Client) KeepAllocation(ctx context.Context, id AppID) error {
	for {
		interval := maxRetryDelay
		renewal, err := c.RenewAllocation(ctx, id)
		switch {
		case isTransientError(err):
		case err != nil || renewal.HasEnded:
			return err
		default:
			interval = time.Duration(renewal.ClientTimeout) / renewalsPerTimeout
		}
		if err := sleep(ctx, interval); err != nil {
			return err
		}
	}
}

// EndAllocation sets the result of an allocation without a command, and stops its remaining steps. It has no effect on
// a job that is already ending.
func (c *Client) EndAllocation(ctx context.Context, id AppID, end AllocationEnd) error {
	return c.Do(ctx, newIdempotentPost(id, "/allocation/end", end))
}

// WaitUntilStarted returns the job once it is no longer pending. The job may have ended without starting.
func (c *Client) WaitUntilStarted(ctx context.Context, id AppID) (App, error) {
	for version := ""; ; {
		app, err := c.AwaitChange(ctx, id, version)
		if err != nil || app.State != Pending {
			return app, err
		}
		version = app.Version
	}
}

// isTransientError reports whether an idempotent request that failed with err may succeed later.
func isTransientError(err error) bool {
	code := CodeOf(err)
	return code == CodeUnavailable || code == CodeUnanswered || code == CodeRateLimited
}
