package policy

import (
	"math"

	"github.com/heddle-scheduler/heddle/messages"
)

// shareInput is the weight and the bounds of one participant in the division of one resource.
type shareInput struct {
	weight             float64
	minShare, maxShare int64
}

func (s shareInput) getShareAt(rate float64) int64 {
	return min(s.maxShare, max(s.minShare, int64(min(s.weight*rate, 1<<60))))
}

// computeShares assigns each input its weight times a common rate, clamped to its bounds, for the lowest rate that
// exhausts total. It ignores demand, and rounding may make the sum slightly exceed total.
func computeShares(total int64, shareInputs []shareInput) []int64 {
	var maxTotal int64
	minWeight := math.Inf(1)
	for _, s := range shareInputs {
		if s.weight > 0 {
			maxTotal, minWeight = maxTotal+s.maxShare, min(minWeight, s.weight)
		} else {
			maxTotal += s.getShareAt(0)
		}
	}
	target := min(total, maxTotal)
	reachesTotal := func(rate float64) bool {
		var sum int64
		for _, s := range shareInputs {
			sum += s.getShareAt(rate)
		}
		return sum >= target
	}
	var rate float64
	if !reachesTotal(0) {
		// Positive floats sort as their bit patterns do, so this bisection takes at most 64 steps for any weights.
		lowerBits, upperBits := uint64(0), math.Float64bits(min(float64(target+1)/minWeight, math.MaxFloat64))
		for upperBits-lowerBits > 1 {
			if midpoint := lowerBits + (upperBits-lowerBits)/2; reachesTotal(math.Float64frombits(midpoint)) {
				upperBits = midpoint
			} else {
				lowerBits = midpoint
			}
		}
		rate = math.Float64frombits(upperBits)
	}
	shares := make([]int64, len(shareInputs))
	for i, s := range shareInputs {
		shares[i] = s.getShareAt(rate)
	}
	return shares
}

// getFairShare returns the queue's instantaneous fair share, which excludes inactive queues from the division.
func (qs *queueState) getFairShare() messages.Resources {
	if p := qs.partition; p.areSharesStale {
		p.areSharesStale = false
		p.root.distributeShare(p.total, (*queueState).isActive, fairShares)
	}
	return qs.share
}

func (qs *queueState) isActive() bool { return qs.activeAppCount > 0 }

func (qs *queueState) mayUsePartition() bool { return qs.queue.MayUse(qs.partition.name) }

// shareKind selects where distributeShare stores its results, and how it treats overcommitted minimums.
type shareKind struct {
	store func(*queueState, messages.Resources)
	// scalesMinimums reduces the minimums of siblings in proportion if their sum exceeds their parent's share.
	scalesMinimums bool
}

var (
	fairShares   = shareKind{store: func(qs *queueState, share messages.Resources) { qs.share = share }}
	steadyShares = shareKind{store: func(qs *queueState, share messages.Resources) { qs.steadyShare = share }}
)

// scaleMinimums makes the minimums of shareInputs fit in total. They stay in proportion, as the allocations of queues
// below their minimums do.
func scaleMinimums(total int64, shareInputs []shareInput) {
	var minimumSum float64
	for _, s := range shareInputs {
		minimumSum += float64(s.minShare)
	}
	if minimumSum <= float64(total) {
		return
	}
	for i := range shareInputs {
		s := &shareInputs[i]
		s.minShare = int64(float64(s.minShare) * float64(total) / minimumSum)
		s.maxShare = s.minShare
	}
}

// computeAttainableShares returns the shares among the participants, with overcommitted minimums scaled down.
func (p *partition) computeAttainableShares(isParticipant func(*queueState) bool) map[*queueState]messages.Resources {
	shares := map[*queueState]messages.Resources{}
	store := func(qs *queueState, share messages.Resources) { shares[qs] = share }
	p.root.distributeShare(p.total, isParticipant, shareKind{store: store, scalesMinimums: true})
	return shares
}

// getPotentialFairShare returns the fair share that qs has, or would have if it were active.
func (qs *queueState) getPotentialFairShare() messages.Resources {
	if qs.isActive() {
		return qs.getFairShare()
	}
	p := qs.partition
	isParticipant := func(otherQueue *queueState) bool { return otherQueue.isActive() || qs.isWithin(otherQueue) }
	p.root.distributeShare(p.total, isParticipant, fairShares)
	p.areSharesStale = true
	return qs.share
}

func (p *partition) computeSteadyShares() {
	p.root.distributeShare(p.total, (*queueState).mayUsePartition, steadyShares)
}

// distributeShare stores share for qs, and divides it recursively among the children for which isParticipant returns
// true. The other children get no share.
func (qs *queueState) distributeShare(share messages.Resources, isParticipant func(*queueState) bool, kind shareKind) {
	kind.store(qs, share)
	var children []*queueState
	for _, childQueue := range qs.queue.children {
		if child := qs.partition.ensureQueueState(childQueue); isParticipant(child) {
			children = append(children, child)
		} else {
			child.walkSubtree(func(idleQueue *queueState) { kind.store(idleQueue, messages.Resources{}) })
		}
	}
	if len(children) == 0 {
		return
	}
	if qs.queue.traits.resources == memoryOnly {
		share = messages.Resources{Mem: share.Mem}
	}
	shares, shareInputs := make([]messages.Resources, len(children)), make([]shareInput, len(children))
	for name, total := range share.All() {
		for i, child := range children {
			shareInputs[i] = shareInput{
				child.queue.Weight, child.bounds.Min.Get(name), child.bounds.Max.Get(name),
			}
			if qs.queue.traits.rules == capacitySchedulerRules && shareInputs[i].minShare > 0 {
				shareInputs[i].weight = float64(shareInputs[i].minShare)
			}
		}
		if kind.scalesMinimums {
			scaleMinimums(total, shareInputs)
		}
		for i, amount := range computeShares(total, shareInputs) {
			shares[i] = shares[i].With(name, amount)
		}
	}
	for i, child := range children {
		child.distributeShare(shares[i], isParticipant, kind)
	}
}

// getFairShare returns the application's part of its queue's fair share. Under a sequential order it is zero while an
// earlier application is pending.
func (s *appState) getFairShare() messages.Resources {
	leaf := s.getLeaf()
	share := leaf.getFairShare()
	if leaf.queue.traits.appSharing == sequentialSharing {
		if firstEntry, rank := leaf.pendingUsers.First(), s.computeRank(); firstEntry != nil && firstEntry.Rank.Less(&rank) {
			return messages.Resources{}
		}
		return share
	}
	if leaf.queue.traits.resources == memoryOnly {
		share = messages.Resources{Mem: share.Mem}
	}
	if us := s.userState; leaf.queue.sharesByUser() {
		return scaleResourcesUp(share,
			computeRatio(us.activeWeight, leaf.activeUserWeight)*computeRatio(s.propagatedTotals.weight, us.weight))
	}
	return scaleResourcesUp(share, computeRatio(s.propagatedTotals.weight, leaf.weight))
}
