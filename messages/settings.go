package messages

import (
	"math"
	"slices"
	"time"
)

type (
	// Order is the policy by which a queue ranks its children or jobs.
	Order string
	// Placement selects which nodes are offered first.
	Placement string
	// Calculator selects the resources that the capacity order and user limits compare.
	Calculator string
	// LocalityMode selects how the locality delay is measured.
	LocalityMode string
	// ReservationMode selects the YARN scheduler whose reservation rules apply.
	ReservationMode string
	// PreemptionMode selects the strategy that decides which queues to preempt for.
	PreemptionMode string
	// RuleKind is the action of a placement rule.
	RuleKind string
)

// The values of the settings.
const (
	OrderFairShare Order = "fairshare"
	OrderDRF       Order = "drf"
	OrderFair      Order = "fair"
	OrderFIFO      Order = "fifo"
	OrderCapacity  Order = "capacity" // In a leaf queue, jobs are ranked as with "fifo".

	Spread Placement = "spread"
	Pack   Placement = "pack"

	ByDominant Calculator = "dominant"
	ByMemory   Calculator = "memory"

	LocalityByTime          LocalityMode = "time"
	LocalityByOpportunities LocalityMode = "opportunities"
	LocalityByCapacity      LocalityMode = "capacity"

	ReserveFair     ReservationMode = "fair"
	ReserveCapacity ReservationMode = "capacity"
	ReserveOff      ReservationMode = "off"

	PreemptByStarvation PreemptionMode = "starvation"
	PreemptByIdeal      PreemptionMode = "ideal"

	RuleSpecified RuleKind = "specified" // Selects the queue that the job specifies, if any.
	RuleQueue     RuleKind = "queue"     // Selects the queue in Rule.Queue.
	RuleReject    RuleKind = "reject"
)

// Unlimited is the value of a count limit that is disabled.
const Unlimited = -1

// DefaultUsageHalfLife is the half-life of past usage in a queue that sets none.
const DefaultUsageHalfLife = 7 * day

// NewQueue returns a queue with Heddle's defaults.
func NewQueue(path QueuePath) Queue {
	return Queue{
		Path: path, Weight: 1, AccessiblePartitions: []Partition{AnyPartition},
		MaxRunningApps: Unlimited, MaxRunningAppsPerUser: Unlimited, MaxApps: Unlimited, MaxAppsPerUser: Unlimited,
		MasterShare: 0.5, MinTimeout: time.Minute, ShareTimeout: Never, ShareThreshold: 0.5, IsPreemptible: true,
	}
}

// GetEffectiveOrder returns q.Order or, if neither q nor an ancestor sets a policy, the default: drf among queues and
// fairshare among jobs.
func (q *Queue) GetEffectiveOrder() Order {
	switch {
	case q.Order != "":
		return q.Order
	case q.IsParent:
		return OrderDRF
	}
	return OrderFairShare
}

// DefaultConfig returns the configuration of a cluster that was started without a configuration file.
func DefaultConfig() *Config {
	root, defaultQueue := NewQueue(RootQueue), NewQueue(DefaultQueue)
	root.IsParent, defaultQueue.SubmitAccess.AllowsEveryone = true, true
	return &Config{
		Queues:    []Queue{root, defaultQueue},
		Rules:     []Rule{{Kind: RuleSpecified}, {Kind: RuleQueue, Queue: string(DefaultQueue)}},
		Placement: Spread, Calculator: ByDominant,
		Locality: LocalitySettings{
			Mode: LocalityByTime, HostDelay: 3 * time.Second, RackDelay: 3 * time.Second,
			HostThreshold: -1, RackThreshold: -1, NodeDelay: 40, RackExtraDelay: -1, UsesFullReset: true,
		},
		Reservations: ReservationSettings{Mode: ReserveFair, NodeFraction: 0.05, ContinueLooking: true,
			AllowsBackfill: true},
		Preemption: PreemptionSettings{
			IsEnabled: true, Mode: PreemptByStarvation, GracePeriod: 15 * time.Second, Interval: 500 * time.Millisecond,
			MayPreemptMasters: true, RecheckInterval: time.Second, RoundFraction: 0.1, DeadZone: 0.1, TerminationFactor: 0.2,
		},
		UserMaxRunningApps: Unlimited, MaxPriority: math.MaxInt32,
		MaxPendingApps: 200_000, MaxPendingAppsPerUser: 100_000,
	}
}

// GetChain returns the queues from root down to the path, or nil if there is no such queue.
func (c *Config) GetChain(path QueuePath) []Queue {
	var chain []Queue
	for i := range c.Queues {
		if path.IsWithin(c.Queues[i].Path) {
			chain = append(chain, c.Queues[i])
		}
	}
	if len(chain) == 0 || chain[len(chain)-1].Path != path {
		return nil
	}
	return chain
}

// Allows reports whether the access list contains the caller, or one of their groups.
func (a *Access) Allows(c *Caller) bool {
	return a.AllowsEveryone || slices.Contains(a.Users, c.User) ||
		slices.ContainsFunc(c.Groups, func(g GroupName) bool { return slices.Contains(a.Groups, g) })
}

// MayAdminister reports whether the caller may manage the last queue of a chain, and its jobs.
func (c *Caller) MayAdminister(chain []Queue) bool {
	return c.IsAdmin || slices.ContainsFunc(chain, func(q Queue) bool { return q.AdminAccess.Allows(c) })
}

// MaySubmit reports whether the caller may submit to the last queue of a chain.
func (c *Caller) MaySubmit(chain []Queue) bool {
	return c.MayAdminister(chain) || slices.ContainsFunc(chain, func(q Queue) bool { return q.SubmitAccess.Allows(c) })
}

// Normalize rounds size up to a.Min and to a multiple of a.Step, and rejects a size above a.Max.
func (a *AllocationSettings) Normalize(size Resources) (Resources, error) {
	roundedSize := size.Max(a.Min).Combine(a.Step, func(amount, step int64) int64 {
		if step <= 0 {
			return amount
		}
		return (amount + step - 1) / step * step
	})
	for name, limit := range a.Max.All() {
		if size.Get(name) > limit {
			return size, Invalid("a task of %s exceeds this cluster's maximum allocation of %s; reduce the request",
				size, a.Max)
		}
		roundedSize = roundedSize.With(name, min(limit, roundedSize.Get(name)))
	}
	return roundedSize, nil
}
