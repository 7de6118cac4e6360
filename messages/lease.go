package messages

import "time"

const (
	// LongLease is the lease duration that nodes are granted before a planned outage of the servers.
	LongLease = 24 * time.Hour
	// MaxLeaderOverlap bounds how long a deposed server can send to nodes after its successor's term has begun.
	MaxLeaderOverlap = 4 * time.Second

	maxLeaseMargin = 5 * time.Second
)

// LeaseMargin returns how long before nodeTimeout a node's lease expires. It covers the time that freezing
// tasks takes, and the drift between the clocks of server and node.
func LeaseMargin(nodeTimeout Duration) Duration { return min(maxLeaseMargin, nodeTimeout/4) }

// IsSet reports whether the message carries a request.
func (r LeaseRequest) IsSet() bool { return r.RequestTime != 0 }

// IsSet reports whether the message carries a grant.
func (g LeaseGrant) IsSet() bool { return g.RequestTime != 0 }

// ExpiresAt returns the end of the lease on the keeper's CLOCK_BOOTTIME.
func (g LeaseGrant) ExpiresAt() Duration { return g.RequestTime + g.Duration }

// FailsOnLoss reports whether a lost task fails instead of running again.
func (s *JobSpec) FailsOnLoss() bool {
	return s.IsRequeueDisabled || s.LossPolicy == LostFail || s.LossPolicy == "" && s.Trigger != ""
}

// IsLeaseExempt reports whether the job's tasks keep running when their node's lease expires, because
// the server never starts a second copy that they would conflict with. A gang is never exempt: a
// member that is lost while its gang restarts for another reason runs again.
func (s *JobSpec) IsLeaseExempt() bool {
	return s.FailsOnLoss() && !s.IsGang && (s.Trigger == "" || s.MayOverlap)
}
