package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// victimSampleSize is the number of nodes after which a search stops, provided that it has enough candidates that cost
// one victim each.
const victimSampleSize = 256

// victimSearch selects victims on behalf of one ask.
type victimSearch struct {
	*preemptionRound
	ask *ask
	// starvedQueue is the preemptor's queue, whose containers are exempt, or nil if the preemptor is an application.
	starvedQueue *queueState
	// ignoresShares allows a victim's queue to fall below its fair share, but never below its guarantee.
	ignoresShares bool
	// fullAncestor is an ancestor at its maximum. Victims must be below it, and must free the ask's whole size.
	fullAncestor *queueState
	// lossByLeaf is each leaf's loss to the candidate under construction.
	lossByLeaf map[*queueState]messages.Resources
}

// preemptionCandidate is a set of victims whose termination frees capacity for one container on one node.
type preemptionCandidate struct {
	node    *node
	victims []*container
	// masterCount counts the masters among the victims, and cost counts all victims, including other gang members.
	masterCount, cost int
}

type failedVictimSearchKey struct {
	size         messages.Resources
	leaf         *queueState
	starvedQueue *queueState
	isGuaranteed bool
	exclusion    exclusionKey
}

// checkAskLimits reports whether the limits allow the ask extraCount more containers. It sets fullAncestor to the
// lowest queue at its maximum.
func (vs *victimSearch) checkAskLimits(extraCount int64) bool {
	pendingAsk := vs.ask
	leaf, amount := pendingAsk.appState.getLeaf(), pendingAsk.getGrantSize()
	if !pendingAsk.IsGang {
		amount = pendingAsk.Size.Times(extraCount + pendingAsk.countPartiallyReserved())
	}
	if !pendingAsk.isWithinAppLimits(amount, messages.Resources{}) {
		return false
	}
	vs.fullAncestor = nil
	for qs := leaf; qs.parent != nil; qs = qs.parent {
		if qs.hasMax && vs.fullAncestor == nil && !pendingAsk.Size.Fits(qs.getProjectedHeadroom()) {
			vs.fullAncestor = qs
		}
	}
	return vs.fullAncestor == nil || vs.starvedQueue == nil || !vs.fullAncestor.isWithin(vs.starvedQueue)
}

// selectCandidates selects up to count candidates, cheapest first. For a gang it selects count or none.
func (vs *victimSearch) selectCandidates(count int64) (candidates []preemptionCandidate) {
	pendingAsk := vs.ask
	vs.selectedVictims, vs.plannedReservations = map[*container]struct{}{}, map[*node]messages.Resources{}
	for madeProgress := true; madeProgress && int64(len(candidates)) < count &&
		vs.checkAskLimits(int64(len(candidates))+1); {
		madeProgress = false
		for _, candidate := range vs.findCandidates(int(count) - len(candidates)) {
			if int64(len(candidates)) == count || !vs.checkAskLimits(int64(len(candidates))+1) {
				break
			}
			// Evaluate the node again: earlier candidates may have exhausted the preemptible resources of its victims'
			// queues.
			s, ok := vs.findCandidateOn(candidate.node)
			if ok && (!madeProgress || s.masterCount <= candidate.masterCount && s.cost <= candidate.cost) {
				vs.accountCandidate(&s, 1)
				candidates, madeProgress = append(candidates, s), true
			}
		}
	}
	if pendingAsk.IsGang && int64(len(candidates)) < count {
		for i := range candidates {
			vs.accountCandidate(&candidates[i], -1)
		}
		return nil
	}
	return candidates
}

// findCandidates evaluates the nodes that the ask can use, and returns the candidates with the lowest cost.
func (vs *victimSearch) findCandidates(requiredCount int) (candidates []preemptionCandidate) {
	pendingAsk, cheapCount := vs.ask, 0
	search := nodeSearch{
		ask: pendingAsk, partition: vs.partition, maxLocality: messages.Anywhere, boundKind: boundCapacity,
		acceptsNode: func(n *node) bool {
			reclaimTime := vs.now.Add(vs.config.Preemption.GracePeriod)
			return n.isOpen() && pendingAsk.matchesNode(n) && pendingAsk.canStartAt(n, reclaimTime)
		},
	}
	search.forEach(func(n *node) bool {
		if s, ok := vs.findCandidateOn(n); ok {
			candidates = append(candidates, s)
			if s.masterCount == 0 && s.cost <= 1 {
				cheapCount++
			}
		}
		return cheapCount < requiredCount || search.visitedCount < victimSampleSize
	})
	slices.SortStableFunc(candidates, func(a, b preemptionCandidate) int {
		order := cmp.Or(cmp.Compare(a.masterCount, b.masterCount),
			cmp.Compare(pendingAsk.getLocalityOn(a.node), pendingAsk.getLocalityOn(b.node)), cmp.Compare(a.cost, b.cost))
		if order != 0 || a.cost == 0 {
			return order
		}
		return vs.compareVictims(a.victims[0], b.victims[0])
	})
	if len(candidates) > 0 {
		// Costlier candidates are deferred to the next call, in which a cheap node may yield another candidate.
		bestCandidate := candidates[0]
		candidates = slices.DeleteFunc(candidates, func(s preemptionCandidate) bool {
			return s.masterCount > bestCandidate.masterCount || s.cost > bestCandidate.cost
		})
	}
	return candidates
}

// compareVictims orders victims: borrowed containers first, masters last, then by the strategy, then newest first.
func (vs *victimSearch) compareVictims(a, b *container) int {
	return cmp.Or(
		compareBools(b.IsBorrowed, a.IsBorrowed),
		compareBools(a.IsMaster, b.IsMaster),
		vs.strategy.compareVictims(a, b),
		cmp.Compare(b.GrantTime, a.GrantTime),
		cmp.Compare(b.appState.app.id, a.appState.app.id),
		cmp.Compare(b.Serial, a.Serial),
	)
}

// getProjectedHeadroom returns the headroom under the maximum of qs once the pending preemptions have completed.
func (qs *queueState) getProjectedHeadroom() messages.Resources {
	return qs.effectiveMax.Sub(qs.getUsage()).Add(qs.terminatingResources).Sub(qs.reclaimedResources)
}

func (vs *victimSearch) isReleasing(c *container) bool {
	_, isSelected := vs.selectedVictims[c]
	return isSelected || c.isTerminating()
}

// getUnreservedResources returns n's free and terminating resources, less those reserved for preemptors.
func (vs *victimSearch) getUnreservedResources(n *node) messages.Resources {
	availableResources := n.getFreeResources().Sub(vs.plannedReservations[n])
	for _, c := range n.containers {
		if vs.isReleasing(c) {
			availableResources = availableResources.Add(c.Size)
		}
	}
	for _, res := range n.reservations {
		if vs.isPreemptingFor(res) {
			availableResources = availableResources.Sub(res.Size)
		}
	}
	return availableResources
}

func (vs *victimSearch) findCandidateOn(n *node) (bestCandidate preemptionCandidate, ok bool) {
	pendingAsk, size := vs.ask, vs.ask.getSizeOn(n)
	if size != pendingAsk.Size && !vs.allowsLargerNode(size) {
		return bestCandidate, false
	}
	if pendingAsk.MaxPerNode > 0 && int64(pendingAsk.countAllowedOn(n)) <= countFittingContainers(size,
		vs.plannedReservations[n]) {
		return bestCandidate, false
	}
	shortfall := getShortfall(size, vs.getUnreservedResources(n))
	// A queue can exceed its maximum by borrowing or after a reconfiguration. That excess must be freed too.
	for qs := vs.fullAncestor; qs != nil; qs = qs.parent {
		if qs.hasMax {
			shortfall = shortfall.Max(getShortfall(size, qs.getProjectedHeadroom()))
		}
	}
	if shortfall.IsZero() {
		// The allocate phase handles capacity that is already free, unless the ask needs both free and reclaimed
		// capacity.
		needsReservation := pendingAsk.IsGang || slices.ContainsFunc(n.containers, vs.isReleasing) || len(n.reservations) > 0
		return preemptionCandidate{node: n}, needsReservation
	}
	preemptibleContainers := slices.DeleteFunc(slices.Clone(n.containers), func(c *container) bool {
		return !vs.isPreemptible(c)
	})
	slices.SortFunc(preemptibleContainers, vs.compareVictims)
	bestCandidate, ok = vs.selectVictims(n, shortfall, preemptibleContainers)
	if bestCandidate.cost == 1 || len(preemptibleContainers) < 2 {
		return bestCandidate, ok
	}
	slices.SortStableFunc(preemptibleContainers, func(a, b *container) int {
		return cmp.Or(compareBools(a.IsMaster, b.IsMaster),
			cmp.Compare(getDominantRatio(b.Size.Min(shortfall), shortfall),
				getDominantRatio(a.Size.Min(shortfall), shortfall)))
	})
	alternativeVictims, found := vs.selectVictims(n, shortfall, preemptibleContainers)
	if found && (!ok || alternativeVictims.masterCount <= bestCandidate.masterCount &&
		alternativeVictims.cost < bestCandidate.cost) {
		return alternativeVictims, true
	}
	return bestCandidate, ok
}

// allowsLargerNode reports whether the limits would allow the exclusive ask its grant if all nodes had capacity, so
// that nothing is preempted for a grant that they then reject.
func (vs *victimSearch) allowsLargerNode(capacity messages.Resources) bool {
	amount := capacity
	if vs.ask.IsGang {
		amount = capacity.Times(int64(vs.ask.ContainerCount))
	}
	for qs := vs.ask.appState.getLeaf(); qs.parent != nil && qs != vs.fullAncestor; qs = qs.parent {
		if qs.hasMax && !amount.Fits(qs.getProjectedHeadroom()) {
			return false
		}
	}
	return vs.ask.isWithinAppLimits(amount, messages.Resources{})
}

// isPreemptible checks the conditions on the victim c that do not depend on the other victims.
func (vs *victimSearch) isPreemptible(c *container) bool {
	leaf := c.appState.getLeaf()
	switch {
	case c.Serial == 0, vs.isReleasing(c), c.appState == vs.ask.appState:
		return false
	case c.IsMaster && !vs.canPreemptMasters(leaf):
		return false
	case vs.starvedQueue != nil && !c.IsBorrowed && leaf.isWithin(vs.starvedQueue):
		return false
	case vs.fullAncestor != nil && !leaf.isWithin(vs.fullAncestor):
		return false
	}
	for qs := leaf; qs != nil; qs = qs.parent {
		if !qs.queue.IsPreemptible {
			return false
		}
	}
	return true
}

func (e *Engine) canPreemptMasters(leaf *queueState) bool {
	return e.config.Preemption.MayPreemptMasters && !leaf.queue.ProtectMasters
}

// listAffectedContainers returns the containers that end if c is preempted: c, or its whole gang.
func (vs *victimSearch) listAffectedContainers(c *container) []*container {
	if !c.appState.app.info.IsGang {
		return []*container{c}
	}
	return slices.DeleteFunc(c.appState.app.listContainers(), vs.isReleasing)
}

// selectVictims selects from candidates in order until they free shortfall on n, and then drops the redundant victims.
func (vs *victimSearch) selectVictims(
	n *node, shortfall messages.Resources, candidates []*container,
) (s preemptionCandidate, ok bool) {
	s.node, vs.lossByLeaf = n, map[*queueState]messages.Resources{}
	var groups [][]*container
	var freedResources messages.Resources
	for _, c := range candidates {
		if shortfall.Fits(freedResources) {
			break
		}
		if vs.isReleasing(c) || c.Size.Min(shortfall.ExcessOver(freedResources)).IsZero() {
			continue
		}
		group, qs := vs.listAffectedContainers(c), c.appState.getLeaf()
		preemptedResources := sumSizes(group, nil)
		if c.IsBorrowed || vs.strategy.allowsVictim(vs, c, preemptedResources) {
			vs.updateSelection(group, 1)
			groups = append(groups, group)
			freedResources = freedResources.Add(sumSizes(group, n))
			vs.lossByLeaf[qs] = vs.lossByLeaf[qs].Add(preemptedResources)
		}
	}
	ok = shortfall.Fits(freedResources)
	for _, group := range slices.Backward(groups) {
		vs.updateSelection(group, -1)
		if remainder := freedResources.Sub(sumSizes(group, n)); shortfall.Fits(remainder) {
			freedResources = remainder
			continue
		}
		s.victims = slices.Insert(s.victims, 0, group...)
	}
	for _, c := range s.victims {
		s.cost++
		if c.IsMaster {
			s.masterCount++
		}
	}
	if !ok {
		return preemptionCandidate{}, false
	}
	return s, true
}

// sumSizes returns the total size of the containers on onlyNode, or of all containers if onlyNode is nil.
func sumSizes(containers []*container, onlyNode *node) (sum messages.Resources) {
	for _, c := range containers {
		if onlyNode == nil || c.node == onlyNode {
			sum = sum.Add(c.Size)
		}
	}
	return sum
}

func (vs *victimSearch) updateSelection(victims []*container, sign int64) {
	for _, c := range victims {
		vs.addTerminatingUsage(c, sign)
		if sign > 0 {
			vs.selectedVictims[c] = struct{}{}
		} else {
			delete(vs.selectedVictims, c)
		}
	}
}

func (vs *victimSearch) accountCandidate(s *preemptionCandidate, sign int64) {
	vs.updateSelection(s.victims, sign)
	vs.plannedReservations[s.node] = vs.plannedReservations[s.node].Add(vs.ask.getSizeOn(s.node).Times(sign))
	vs.ask.appState.getLeaf().addReclaimedResources(vs.ask.getSizeOn(s.node).Times(sign))
}

// applyCandidates creates the partial reservations before it marks any victim.
func (vs *victimSearch) applyCandidates(candidates []preemptionCandidate) {
	pendingAsk := vs.ask
	if pendingAsk.IsGang && len(candidates) > 0 {
		vs.releaseGang(vs.partition.reservingGang)
		pendingAsk.gangReservation.preemptionEndTime = vs.monotonicNow.Add(vs.config.Preemption.GracePeriod +
			maxReviewInterval)
	}
	for _, s := range candidates {
		if amount := vs.plannedReservations[s.node]; !amount.IsZero() {
			vs.setPartialReservation(pendingAsk, s.node, pendingAsk.getPartialSizeOn(s.node).Add(amount))
			delete(vs.plannedReservations, s.node)
		}
	}
	for _, s := range candidates {
		for _, c := range s.victims {
			vs.markForPreemption(c, pendingAsk.getApp().id)
		}
	}
}
