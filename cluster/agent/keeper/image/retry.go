//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	minRetryInterval = 100 * time.Millisecond
	maxRetryInterval = 15 * time.Second
)

// retrier repeats one operation while it fails with CauseUnavailable. It is not safe for concurrent use.
type retrier struct {
	timeout  time.Duration
	progress *progress
	// deadline and interval are zero until the first failure since the last progress.
	deadline time.Time
	interval time.Duration
	// cause is the value that this retrier has stored in progress.retryCause.
	cause *error
}

// recordProgress restarts the timeout and the backoff.
func (r *retrier) recordProgress() {
	r.deadline, r.interval = time.Time{}, 0
	r.progress.retryCause.CompareAndSwap(r.cause, nil)
}

func (r *retrier) retryOperation(ctx context.Context, operation func() error) error {
	defer r.recordProgress()
	for {
		err := operation()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		failure, isError := errors.AsType[*Error](err)
		if !isError || failure.Cause != CauseUnavailable {
			return err
		}
		if r.deadline.IsZero() {
			r.deadline = time.Now().Add(r.timeout)
		}
		r.cause = &err
		r.progress.retryCause.Store(r.cause)
		r.interval = min(max(2*r.interval, minRetryInterval), maxRetryInterval)
		delay := failure.RetryAfter + r.interval/2 + rand.N(r.interval/2)
		remainingTime := time.Until(r.deadline)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(delay, remainingTime)):
		}
		if delay >= remainingTime {
			return fmt.Errorf("no progress for %s: %w", r.timeout, err)
		}
	}
}
