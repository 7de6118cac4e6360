package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// Request limits for each user and each application master.
const (
	DefaultRequestsPerSecond = 2000
	// burstSeconds is the token bucket's capacity, in seconds of the request rate.
	burstSeconds    = 5
	maxOpenRequests = 4000
	maxOpenBytes    = 2 * messages.MaxRequestBytes
	// maxPlannerQueries limits one caller's concurrent queries, which the planner serves between scheduling passes.
	maxPlannerQueries = 2
	sweepInterval     = time.Minute
)

// requestLimiter enforces a quota for each caller, so that one caller cannot starve the others.
type requestLimiter struct {
	requestsPerSecond int

	mu        sync.Mutex
	quotas    map[quotaKey]*quota
	lastSweep time.Time
}

// quotaKey separates an application master's quota from its user's, so that neither can starve the other.
type quotaKey struct {
	user   messages.UserName
	master messages.AppID
}

type quota struct {
	rateLimiter      *rate.Limiter
	openRequestCount int
	openBodyBytes    int64
	// plannerSlots is a semaphore with one element for each planner query in flight.
	plannerSlots chan struct{}
}

func newRequestLimiter(ratePerSecond int) *requestLimiter {
	return &requestLimiter{requestsPerSecond: cmp.Or(ratePerSecond, DefaultRequestsPerSecond), quotas: map[quotaKey]*quota{}}
}

// AdmitRequest counts a request with a body of size bytes against caller's limits, until release is called. GetCaller
// returns caller for the resulting context, on which redaction depends. Routes call it before their handler.
func (s *Server) AdmitRequest(
	ctx context.Context, caller *Caller, size int64,
) (_ context.Context, release func(), err error) {
	release, err = s.limiter.acquire(caller, size)
	return context.WithValue(ctx, callerKey{}, caller), release, err
}

// acquire counts a request with a body of size bytes against caller's quota, until release is called.
func (l *requestLimiter) acquire(caller *Caller, size int64) (release func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); now.Sub(l.lastSweep) > sweepInterval {
		l.lastSweep = now
		maps.DeleteFunc(l.quotas, func(_ quotaKey, a *quota) bool {
			return a.openRequestCount == 0 && a.rateLimiter.Tokens() >= float64(a.rateLimiter.Burst())
		})
	}
	key := quotaKey{caller.User, caller.Master}
	callerQuota := l.quotas[key]
	if callerQuota == nil {
		callerQuota = &quota{
			rateLimiter:  rate.NewLimiter(rate.Limit(l.requestsPerSecond), burstSeconds*l.requestsPerSecond),
			plannerSlots: make(chan struct{}, maxPlannerQueries),
		}
		l.quotas[key] = callerQuota
	}
	switch {
	case callerQuota.openRequestCount >= maxOpenRequests:
		return nil, newRateLimitError("user %s has reached the limit of %d concurrent requests; "+
			"retry after a request completes",
			caller.User, maxOpenRequests)
	case callerQuota.openBodyBytes > 0 && size > 0 && callerQuota.openBodyBytes+size > maxOpenBytes:
		return nil, newRateLimitError(
			"user %s exceeds the limit of %d MiB in concurrent request bodies; send large requests sequentially",
			caller.User, maxOpenBytes>>20,
		)
	case !callerQuota.rateLimiter.Allow():
		return nil, newRateLimitError(
			"user %s exceeds the limit of %d requests per second; "+
				"lower the request rate, or submit many tasks as one array",
			caller.User, l.requestsPerSecond,
		)
	}
	caller.plannerSlots = callerQuota.plannerSlots
	callerQuota.openRequestCount++
	callerQuota.openBodyBytes += size
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		callerQuota.openRequestCount--
		callerQuota.openBodyBytes -= size
	}, nil
}

// acquirePlannerSlot blocks until the caller has a free slot for a planner query. Other requests do not block.
func acquirePlannerSlot(
	ctx context.Context, recipient messages.Address, request messages.Message,
) (release func(), err error) {
	_, isExplain := request.(*messages.Explain)
	caller := GetCaller(ctx)
	isPlannerQuery := recipient.Kind == messages.KindPlanner || isExplain
	if caller == nil || caller.plannerSlots == nil || !isPlannerQuery {
		return func() {}, nil
	}
	select {
	case caller.plannerSlots <- struct{}{}:
		return func() { <-caller.plannerSlots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func newRateLimitError(format string, args ...any) error {
	return &client.Error{Code: client.CodeRateLimited, Message: fmt.Sprintf(format, args...)}
}
