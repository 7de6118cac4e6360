package client

import (
	"cmp"
	"context"
	"time"
)

type (
	// unlimitedRetriesKey marks a context whose requests are retried until it is done.
	unlimitedRetriesKey struct{}
	// outageObserverKey is the context key of an outageObserver.
	outageObserverKey struct{}
)

// WithUnlimitedRetries returns a context whose requests wait for the end of a server outage, regardless of
// Client.Patience, until it is done.
func WithUnlimitedRetries(ctx context.Context) context.Context {
	return context.WithValue(ctx, unlimitedRetriesKey{}, true)
}

// getOutageThreshold returns the time after which a failure is treated as more than a restart or a failover.
func (c *Client) getOutageThreshold() time.Duration {
	return min(cmp.Or(c.Patience, DefaultPatience), DefaultPatience)
}

// outageObserver is called with 1 when a request has failed for longer than the outage threshold, and with -1 when that
// request returns. The calls of different requests are concurrent.
type outageObserver func(requestCountDelta int)

func getOutageObserver(ctx context.Context) outageObserver {
	observer, _ := ctx.Value(outageObserverKey{}).(outageObserver)
	return observer
}

// outageReport makes the calls of one request to observer, which may be nil.
type outageReport struct {
	observer   outageObserver
	hasStarted bool
}

func (r *outageReport) reportStart() {
	if r.observer != nil && !r.hasStarted {
		r.hasStarted = true
		r.observer(1)
	}
}

func (r *outageReport) reportEnd() {
	if r.hasStarted {
		r.observer(-1)
	}
}
