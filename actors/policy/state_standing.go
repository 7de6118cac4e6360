package policy

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// The parameters of a leaf whose appSharing is userSharing. docs/fair-share.md explains them.
const (
	// currentUsageWeight is the weight of the current usage in a standing. The decayed usage has the remainder.
	// A larger weight would let the size of a user's tasks bias their long-run share.
	currentUsageWeight = 0.2
	// maxLengthPenalty is the penalty of the longest job, as a fraction of its queue's standing.
	maxLengthPenalty = 0.5
	// The penalty grows logarithmically from zero at shortJobLength to its maximum at longJobLength.
	shortJobLength = 10 * time.Minute
	longJobLength  = 48 * time.Hour
	// scoreStep is the resolution, as a fraction of the queue's standing, at which scores decide who may use a
	// reservation. A difference must exceed one step, so that small changes of usage do not move reservations.
	scoreStep = 0.01
	// minQueueScale and queueScaleTolerance bound how often a change of the queue's standing reranks its users.
	minQueueScale       = 1.0 / 64
	queueScaleTolerance = 1.5
	// minUserWeight replaces a weight of 0 in divisions.
	minUserWeight = 1e-6
)

// The values of treap.Rank.Tier under userSharing. Priorities have 32 bits, so the ranges are disjoint.
const (
	tierPromoted            = -1 << 32
	tierQueuePriorityOffset = 1 << 33
)

// userStanding caches the inputs of the scores of one user's applications.
type userStanding struct {
	// standing is the weighted mean of the user's current and decayed dominant share, divided by the user's weight.
	standing float64
	// activeWeight is the user's part of queueStanding.activeUserWeight.
	activeWeight int64
	// meanRunTime is the user's recent mean run time, or 0 if no task has ended. meanPenalty is its length penalty.
	meanRunTime messages.Duration
	meanPenalty float64
	// defaultLength is the length by which jobs without a time limit are ordered among the user's jobs. It is constant
	// while the user has pending jobs, so that such jobs stay in order of arrival.
	defaultLength messages.Duration
	// backlogStartTime is the wall time since which the user has had pending jobs without interruption.
	backlogStartTime messages.Time
	// prioritizedAppCount counts the pending applications with a priority other than 0.
	prioritizedAppCount int32
	// nextPromotionTime is no later than the next promotion of one of the user's jobs, or 0 if there can be none.
	nextPromotionTime messages.Time
}

// userHistory is what a user's meter retains besides usage. The ledger stores it with the usage.
type userHistory struct {
	runTimes runTimeHistory
	// promotionsPaidTime is the wall time at which the user's promotions are paid for.
	promotionsPaidTime messages.Time
	// unusedPromotionCost sums the costs of the promotions that have not led to a grant yet. The ledger omits it from
	// the debt, because the next planner promotes those jobs again.
	unusedPromotionCost messages.Duration
}

// queueStanding is the state that a queueState has for the standings of its users.
type queueStanding struct {
	// scale approximates the queue's own standing. Penalties and score steps are relative to it, so that they mean
	// the same in a small queue as in a large one.
	scale float64
	// hasRankChange is set while partition.rerankedLeaves contains the queue.
	hasRankChange bool
	// activeUserWeight sums the weights, in thousandths, of the users with usage or demand.
	activeUserWeight int64
}

func (q *queue) sharesByUser() bool { return q.traits.appSharing == userSharing }

// computeStanding returns the standing of a user or queue in p, before the division by its weight.
func (p *partition) computeStanding(usage messages.Resources, meter *usageMeter) float64 {
	return currentUsageWeight*getDominantRatio(usage, p.total) +
		(1-currentUsageWeight)*p.engine.getDecayedShare(meter, p)
}

func (p *partition) computeWeightedStanding(usage messages.Resources, meter *usageMeter, weight float64) float64 {
	return p.computeStanding(usage, meter) / max(weight, minUserWeight)
}

// computeLengthPenalty returns the penalty of a job of the given length, from 0 to 1.
func computeLengthPenalty(length messages.Duration) float64 {
	if length <= shortJobLength {
		return 0
	}
	return min(1, math.Log(float64(length)/float64(shortJobLength))/math.Log(float64(longJobLength/shortJobLength)))
}

// computeScale returns the current value of the scale of qs, which getScale follows within queueScaleTolerance.
func (qs *queueState) computeScale() float64 {
	return max(qs.partition.computeStanding(qs.usedResources, qs.meter), minQueueScale)
}

func (qs *queueState) getScale() float64 { return max(qs.scale, minQueueScale) }

// quantizeScore converts a score in qs to a number of steps.
func (qs *queueState) quantizeScore(score float64) float64 {
	return math.Floor(score / (scoreStep * qs.getScale()))
}

// updateStanding recomputes the cached standing of us.
func (us *userState) updateStanding() {
	leaf := us.leaf
	activeWeight := min(us.activeAppCount, 1) * int64(1000*us.getUserWeight())
	leaf.activeUserWeight, us.activeWeight = leaf.activeUserWeight+activeWeight-us.activeWeight, activeWeight
	standing := leaf.partition.computeWeightedStanding(us.usedResources, us.meter, us.getUserWeight())
	hasChanged := standing != us.standing && len(leaf.partition.reservations) > 0 &&
		leaf.quantizeScore(standing) != leaf.quantizeScore(us.standing)
	us.standing = standing
	if meanRunTime := us.meter.runTimes.mean; !isWithinFactor(float64(meanRunTime), float64(us.meanRunTime), 1.1) {
		hasChanged = hasChanged || meanRunTime < us.meanRunTime || us.meanRunTime == 0
		us.meanRunTime, us.meanPenalty = meanRunTime, computeLengthPenalty(meanRunTime)
	}
	if hasChanged {
		leaf.markRankChange()
	}
}

func isWithinFactor(a, b, factor float64) bool { return a <= b*factor && b <= a*factor }

func (qs *queueState) markRankChange() {
	if p := qs.partition; !qs.hasRankChange && len(p.reservations) > 0 {
		qs.hasRankChange, p.rerankedLeaves = true, append(p.rerankedLeaves, qs)
	}
}

// reofferAfterRankChange queues the nodes on which a reranked leaf has reserved free capacity, because ranks determine
// which asks may use a reservation. It reports whether it queued a node.
func (p *partition) reofferAfterRankChange() bool {
	if len(p.rerankedLeaves) == 0 {
		return false
	}
	var nodes []*node
	for res := range p.reservations {
		owner := res.ask.appState
		hasCompetitor := p.root.pendingResources != owner.propagatedTotals.pendingResources
		if owner.getLeaf().hasRankChange && hasCompetitor && res.node.canFitAnyAsk() {
			nodes = append(nodes, res.node)
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.getName(), b.getName()) })
	for _, n := range nodes {
		n.markChanged()
	}
	for _, leaf := range p.rerankedLeaves {
		leaf.hasRankChange = false
	}
	p.rerankedLeaves = p.rerankedLeaves[:0]
	return len(nodes) > 0
}

// canFitAnyAsk reports whether the free capacity of n may be enough for a pending ask of its partition.
func (n *node) canFitAnyAsk() bool {
	freeBound := treap.NewBound(n.indexedFree)
	return n.partition.root.pendingChildren.GetMinBounds()[boundEligible].IsWithin(&freeBound)
}

// updateScale follows the standing of the leaf qs, and reranks its users if the scale changes.
func (qs *queueState) updateScale() {
	scale := qs.computeScale()
	if !isWithinFactor(scale, qs.getScale(), queueScaleTolerance) {
		qs.scale = scale
		qs.rerankUsers()
	}
}

// updateIndexEntry indexes us in its leaf by the rank of its first pending application.
func (us *userState) updateIndexEntry() {
	if firstEntry := us.pendingApps.First(); firstEntry != nil {
		us.leaf.pendingUsers.Upsert(&us.Entry, firstEntry.Item.getLeafRank(), us.pendingApps.GetMinBounds())
	} else {
		us.leaf.pendingUsers.Remove(&us.Entry)
	}
	us.invalidateLeafIndex()
}

// rerankUsers recomputes the standing and the index entry of each pending user of qs.
func (qs *queueState) rerankUsers() {
	for _, us := range qs.listPendingUsers() {
		us.updateStanding()
		us.updateIndexEntry()
	}
	qs.markRankChange()
}

func (qs *queueState) listPendingUsers() (users []*userState) {
	qs.pendingUsers.Scan(nil, func(us *userState) bool {
		users = append(users, us)
		return true
	})
	return users
}

// hasLongBacklog reports whether us has had pending jobs for longJobLength without interruption.
func (us *userState) hasLongBacklog() bool {
	return us.leaf.partition.agingTime >= us.backlogStartTime.Add(longJobLength)
}

// getPenalty returns what s adds to its user's standing. It is at least the penalty of the user's first job, and equal
// to it if the user sets priorities, so that scores are consistent with the order of the user's jobs.
func (s *appState) getPenalty() float64 {
	firstEntry := s.userState.pendingApps.First()
	switch {
	case firstEntry == nil || firstEntry.Item == s:
		return s.getOwnPenalty()
	case s.userState.prioritizedAppCount > 0:
		return firstEntry.Item.getOwnPenalty()
	}
	return max(s.getOwnPenalty(), firstEntry.Item.getOwnPenalty())
}

// getOwnPenalty returns the penalty for the length of s. It ends once the user has had a backlog for the job's aging
// period, so length cannot change a long-run share. Size could, because a user whose large task has just ended has
// little current usage. A long backlog is therefore charged what half of its next grant would add to the standing.
func (s *appState) getOwnPenalty() float64 {
	us, penalty := s.userState, s.aging.penalty
	switch {
	case us.hasLongBacklog():
		return currentUsageWeight * s.aging.share / 2 / max(us.getUserWeight(), minUserWeight)
	case s.getPartition().agingTime >= us.backlogStartTime.Add(s.aging.period):
		return 0
	case s.aging.timeLimit == 0:
		penalty = us.meanPenalty
	}
	return maxLengthPenalty * s.getLeaf().getScale() * penalty
}

// getScore returns the value by which s is ordered among the applications of other users; lower is earlier.
func (s *appState) getScore() float64 { return s.userState.standing + s.getPenalty() }

// getSharedTier returns the tier of s among the applications of other users.
func (s *appState) getSharedTier() int64 {
	switch {
	case s.app.priority != 0:
		return s.app.getOwnTier()
	case s.aging.isPromoted:
		return tierPromoted
	}
	return 0
}

// getLeafRank returns the rank of s among the applications of all users in its leaf. Rank itself orders s among those
// of its own user; the two differ only under userSharing.
func (s *appState) getLeafRank() treap.Rank {
	if !s.getLeaf().queue.sharesByUser() {
		return s.Rank
	}
	rank := treap.Rank{Tier: s.getSharedTier(), SubmitTime: s.aging.deadline, Ordinal: uint64(s.app.id)}
	if rank.Tier == tierPromoted {
		rank.SubmitTime = s.app.pendingSince
	} else {
		rank.Load = s.getScore()
	}
	return rank
}

// getOutrankingLimit returns a leaf rank that no application that outranks s follows.
func (s *appState) getOutrankingLimit() treap.Rank {
	leaf, limit := s.getLeaf(), s.getLeafRank()
	limit.SubmitTime = infiniteTime // An application of the same user can have an equal score.
	switch {
	case !leaf.queue.sharesByUser():
		limit.Load = math.Inf(-1)
	case limit.Tier != tierPromoted && s.userState.prioritizedAppCount == 0 && s.app.ownPriority == 0:
		// Half a step is the margin for rounding.
		limit.Load = (leaf.quantizeScore(limit.Load) - 0.5) * scoreStep * leaf.getScale()
	}
	return limit
}

// outranks reports whether s is far enough ahead of otherApp, which is in the same leaf, to use or take over its
// reservations. The relation is a strict partial order, so two applications cannot displace each other in turn.
func (s *appState) outranks(otherApp *appState) bool {
	leaf := s.getLeaf()
	if !leaf.queue.sharesByUser() {
		return s.app.priority > otherApp.app.priority
	}
	tier, otherTier := s.getSharedTier(), otherApp.getSharedTier()
	switch {
	case tier != otherTier:
		return tier < otherTier
	case tier == tierPromoted:
		return s.app.pendingSince < otherApp.app.pendingSince
	case s.userState == otherApp.userState && s.app.ownPriority != otherApp.app.ownPriority:
		return s.app.ownPriority > otherApp.app.ownPriority
	}
	return leaf.quantizeScore(s.getScore())+1 < leaf.quantizeScore(otherApp.getScore())
}
