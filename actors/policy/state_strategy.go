package policy

import "github.com/heddle-scheduler/heddle/actors/policy/treap"

// ordering is a queue order: the strategy that a queue's policy setting selects. Implementations are stateless. A rank
// is recomputed when the usage, demand or bounds of its subject change, and a queue's also every agingInterval.
// It must depend on nothing else that varies.
type ordering interface {
	// rankQueue returns the rank of qs among the children of a queue with this order. The caller sets Ordinal.
	rankQueue(qs *queueState) treap.Rank
	// rankApp returns the Load and SecondaryLoad of s among the applications of a leaf with this order. The caller sets
	// the other fields: priority takes precedence over the loads, and submission time breaks their ties.
	rankApp(s *appState) treap.Rank
	// getTraits returns how the order affects shares and limits.
	getTraits() orderingTraits
}

// orderingTraits specifies how a queue order affects shares and limits. The zero value describes drf.
type orderingTraits struct {
	resources  resourceModel
	appSharing appSharing
	rules      ruleSet
}

// resourceModel specifies which resources a queue divides and compares.
type resourceModel uint8

const (
	// allResources divides every resource into shares, and compares amounts by their dominant resource.
	allResources resourceModel = iota
	// compareByMemory divides every resource, but compares headroom and reservations.min_size by memory.
	compareByMemory
	// memoryOnly divides and compares only memory. The queue's descendants have no share of another resource.
	memoryOnly
)

// appSharing specifies how a leaf's fair share is divided among its applications.
type appSharing uint8

const (
	// weightedSharing divides the share by application weight.
	weightedSharing appSharing = iota
	// sequentialSharing assigns the whole share to the first pending application, which is served to completion.
	sequentialSharing
	// userSharing divides the share among users, and each user's part by application weight. Users are ordered by
	// standing, and rankApp orders only the applications of one user.
	userSharing
)

// ruleSet selects the YARN scheduler whose rules a queue follows.
type ruleSet uint8

const (
	fairSchedulerRules ruleSet = iota //nolint:unused // It is the zero value.
	// capacitySchedulerRules weights the children's shares by their guarantees. It also applies head-of-line blocking
	// and the Capacity Scheduler's master limit and headroom, to the queue and to its children.
	capacitySchedulerRules
)

// placement is the strategy that orders the nodes of a partition. Implementations are stateless.
type placement interface {
	// rankNode returns the rank of n, whose dominant utilization is load. The first node that fits is used.
	rankNode(n *node, load float64) treap.Rank
	// recordGrant is called after each grant on n, before n is ranked again.
	recordGrant(e *Engine, n *node)
	// fillsNodes reports whether a node receives all the containers that fit before the next node receives one. Such a
	// placement must rank the most loaded node first.
	fillsNodes() bool
}
