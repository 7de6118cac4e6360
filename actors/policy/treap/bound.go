package treap

import (
	"math"

	"github.com/heddle-scheduler/heddle/messages"
)

// Bound is a lossy, fixed-size form of a resource amount: cpu, mem, gpu, the sum of the custom resources, and a
// duration in seconds. If one amount fits in another, its Bound is within the other's, so a Bound can exclude a match
// but cannot confirm one. The last component is the complement of a GroupSet; by default a Bound is in every group.
type Bound [6]uint32

// GroupSet is a set of groups that the owner of a tree defines. A Bound is within a limit only if they share a group.
type GroupSet uint32

const (
	// GroupBitCount is the number of groups that a GroupSet distinguishes.
	GroupBitCount = 32
	// AllGroups contains every group.
	AllGroups GroupSet = math.MaxUint32
)

const (
	customIndex   = 3
	durationIndex = 4
	groupsIndex   = 5
	// unboundedAmount is the value at which a component saturates.
	unboundedAmount = math.MaxUint32 - 1
	// absentAmount exceeds unbounded, so it is within no limit.
	absentAmount = math.MaxUint32
)

var (
	// EmptyBound is the minimum of an empty set. It matches no limit that NewBound returns.
	EmptyBound = Bound{absentAmount, absentAmount, absentAmount, absentAmount, absentAmount, absentAmount}
	// MaxBound is the limit that every amount is within.
	MaxBound = Bound{unboundedAmount, unboundedAmount, unboundedAmount, unboundedAmount, unboundedAmount}
	// EmptyBoundSet holds EmptyBound for each kind.
	EmptyBoundSet = BoundSet{EmptyBound, EmptyBound, EmptyBound, EmptyBound}
)

func clampComponent(amount int64) uint32 { return uint32(min(max(amount, 0), unboundedAmount)) }

// NewBound returns the Bound of r, with an unbounded duration.
func NewBound(r messages.Resources) Bound {
	b := Bound{clampComponent(int64(r.CPU)), clampComponent(int64(r.Mem)), clampComponent(r.GPU), 0, unboundedAmount}
	if !r.CustomAmounts.IsZero() {
		for _, amount := range (messages.Resources{CustomAmounts: r.CustomAmounts}).All() {
			b[customIndex] = clampComponent(int64(b[customIndex]) + int64(clampComponent(amount)))
		}
	}
	return b
}

// WithDuration returns b with its duration set to limit, truncated to seconds.
func (b Bound) WithDuration(limit messages.Duration) Bound {
	b[durationIndex] = clampComponent(int64(limit / 1e9))
	return b
}

// WithUnboundedDuration returns b without a limit on its duration.
func (b Bound) WithUnboundedDuration() Bound {
	b[durationIndex] = unboundedAmount
	return b
}

// WithGroups returns b as a member of only the given groups.
func (b Bound) WithGroups(groups GroupSet) Bound {
	b[groupsIndex] = ^uint32(groups)
	return b
}

// Invert reverses the order of each resource component, and sets the duration to 0. It turns "at most" into
// "at least", so that one tree type indexes both requests and free capacity.
func (b Bound) Invert() Bound {
	return Bound{unboundedAmount - b[0], unboundedAmount - b[1], unboundedAmount - b[2], unboundedAmount - b[3], 0}
}

// IsWithin reports whether no amount of b exceeds that of limit, and they share a group.
func (b *Bound) IsWithin(limit *Bound) bool {
	return b[0] <= limit[0] && b[1] <= limit[1] && b[2] <= limit[2] && b[3] <= limit[3] && b[4] <= limit[4] &&
		b[groupsIndex]|limit[groupsIndex] != math.MaxUint32
}

// LowerTo sets b to the component-wise minimum of b and otherBound, in the groups of both.
func (b *Bound) LowerTo(otherBound *Bound) {
	b[0], b[1], b[2] = min(b[0], otherBound[0]), min(b[1], otherBound[1]), min(b[2], otherBound[2])
	b[3], b[4] = min(b[3], otherBound[3]), min(b[4], otherBound[4])
	b[groupsIndex] &= otherBound[groupsIndex]
}

// BoundSet holds the four bounds of one entry, indexed by kind. The owner of the tree defines the kinds.
type BoundSet [4]Bound

// LowerTo lowers each bound of s to the bound of the same kind in otherBounds.
func (s *BoundSet) LowerTo(otherBounds *BoundSet) {
	s[0].LowerTo(&otherBounds[0])
	s[1].LowerTo(&otherBounds[1])
	s[2].LowerTo(&otherBounds[2])
	s[3].LowerTo(&otherBounds[3])
}

// Filter matches an entry if, for any enabled kind, the entry's bound is within the limit.
type Filter struct {
	IsEnabled [4]bool
	Limits    BoundSet
}

// NewFilter returns a filter that compares only the bound of the given kind with limit.
func NewFilter(kind int, limit Bound) (f Filter) {
	f.IsEnabled[kind], f.Limits[kind] = true, limit
	return f
}

func (f *Filter) matches(bounds *BoundSet) bool {
	return f.IsEnabled[0] && bounds[0].IsWithin(&f.Limits[0]) ||
		f.IsEnabled[1] && bounds[1].IsWithin(&f.Limits[1]) ||
		f.IsEnabled[2] && bounds[2].IsWithin(&f.Limits[2]) ||
		f.IsEnabled[3] && bounds[3].IsWithin(&f.Limits[3])
}

// Restrict returns f with each of its limits lowered to limit. It ignores the groups of limit.
func (f Filter) Restrict(limit Bound) Filter {
	limit = limit.WithGroups(0)
	f.Limits.LowerTo(&BoundSet{limit, limit, limit, limit})
	return f
}
