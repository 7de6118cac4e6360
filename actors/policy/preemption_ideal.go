package policy

import (
	"cmp"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// idealKillGrace is the time from SIGTERM to SIGKILL for a victim whose whole grace period was the warning period.
const idealKillGrace = 250 * time.Millisecond

// idealPreemption implements the Capacity Scheduler's preemption: each round computes an ideal assignment of the
// partition to its queues, and preempts from the leaves that exceed their assignment.
type idealPreemption struct{}

func (idealPreemption) prepareRound(r *preemptionRound) { r.computeIdealAssignment() }

func (idealPreemption) keepsMark(c *container, preemptor *queue) bool {
	var noLoss messages.Resources
	leaf := c.appState.getLeaf()
	return leaf.keepsAssignmentAfter(noLoss, c.Size) ||
		!leaf.idealShare.resourcesToPreempt.IsZero() && leaf.keepsGuaranteesAfter(noLoss, preemptor)
}

func (idealPreemption) reclaimResources(r *preemptionRound) { r.preemptForUnderservedLeaves() }

// allowsVictim rejects new candidates in a leaf once the marked amount reaches resourcesToPreempt. One candidate may
// exceed resourcesToPreempt, or a large ask would never be served.
func (idealPreemption) allowsVictim(vs *victimSearch, c *container, preemptedResources messages.Resources) bool {
	leaf := c.appState.getLeaf()
	p := leaf.partition
	if c.IsMaster && p.computeScalarShare(leaf.masters) <= p.computeScalarShare(leaf.bounds.Min)*leaf.queue.MasterShare {
		return false
	}
	if leaf.idealShare.resourcesToPreempt.ExcessOver(leaf.terminatingResources.Sub(vs.lossByLeaf[leaf])).IsZero() {
		return false
	}
	// An ideal assignment is rarely a multiple of the task size, so a guarantee may need a preemption that reduces the
	// leaf below its assignment.
	return leaf.keepsAssignmentAfter(preemptedResources, c.Size) ||
		vs.ignoresShares && leaf.keepsGuaranteesAfter(preemptedResources, vs.ask.getApp().queue)
}

// compareVictims orders victims by ascending seniority of their applications, then by descending ask key.
func (idealPreemption) compareVictims(a, b *container) int {
	return cmp.Or(compareSeniority(b.appState.app, a.appState.app), cmp.Compare(b.Key, a.Key))
}

// splitGrace uses all of total as the warning period, in which a change of demand can still unmark the victim.
func (idealPreemption) splitGrace(_ *container, total messages.Duration) (warning, gracePeriod messages.Duration) {
	return total, min(total, idealKillGrace)
}

// forecastPreemption predicts nothing, because the assignment is recomputed in each round.
func (idealPreemption) forecastPreemption(*Engine, *ask) preemptionForecast {
	return preemptionForecast{}
}

// expectsPreemption reports whether pendingAsk's leaf is below its guarantee, and no round has run since pendingAsk's
// application was admitted.
func (idealPreemption) expectsPreemption(e *Engine, pendingAsk *ask) bool {
	leaf := pendingAsk.appState.getLeaf()
	return pendingAsk.getApp().slot.preemptionRound == e.preemption.earliestRound &&
		isBelowTarget(leaf.usedResources, leaf.bounds.Min)
}

// resourceAssignment is one queue's state in the ideal assignment of one resource.
type resourceAssignment struct {
	guarantee, demand, assignedAmount int64
}

// assignIdealShares distributes what remains of total after the initial assignments, always to the queues with
// the lowest fraction of their guarantee. Queues without a guarantee divide the remainder evenly.
func assignIdealShares(total int64, assignments []*resourceAssignment) {
	var guaranteedAssignments, otherAssignments []*resourceAssignment
	for _, p := range assignments {
		total -= p.assignedAmount
		if p.guarantee > 0 {
			guaranteedAssignments = append(guaranteedAssignments, p)
		} else {
			p.guarantee, otherAssignments = 1, append(otherAssignments, p)
		}
	}
	waterFill(waterFill(total, guaranteedAssignments), otherAssignments)
}

// waterFill raises the assignments to a common ratio of assigned to guarantee, each up to its demand, and returns the
// remainder.
func waterFill(remainingAmount int64, assignments []*resourceAssignment) int64 {
	if remainingAmount <= 0 {
		return remainingAmount
	}
	shareInputs := make([]shareInput, len(assignments))
	for i, p := range assignments {
		shareInputs[i] = shareInput{
			weight: float64(p.guarantee), minShare: p.assignedAmount, maxShare: max(p.assignedAmount, p.demand),
		}
		remainingAmount += p.assignedAmount
	}
	for i, share := range computeShares(remainingAmount, shareInputs) {
		assignments[i].assignedAmount = share
		remainingAmount -= share
	}
	return remainingAmount
}

// selectComparedResources returns the resources of amount that the configured calculator compares.
func (r *preemptionRound) selectComparedResources(amount messages.Resources) messages.Resources {
	if r.config.Calculator == messages.ByMemory {
		return messages.Resources{Mem: amount.Mem}
	}
	return amount
}

// getNonPreemptibleExcess returns the usage of qs above its guarantee that lies in non-preemptible queues.
func (qs *queueState) getNonPreemptibleExcess() (extraResources messages.Resources) {
	if !qs.queue.IsPreemptible {
		return qs.getUsage().ExcessOver(qs.bounds.Min)
	}
	for _, child := range qs.queue.children {
		extraResources = extraResources.Add(qs.partition.ensureQueueState(child).getNonPreemptibleExcess())
	}
	return extraResources.Min(qs.getUsage().ExcessOver(qs.bounds.Min))
}

// getMaxAssignment returns the upper bound of the ideal assignment of qs. Preemption never raises a leaf above its
// guarantee.
func (qs *queueState) getMaxAssignment() messages.Resources {
	desiredResources := qs.usedResources.Add(qs.pendingResources).Max(qs.getUsage()).Min(qs.bounds.Max)
	if len(qs.queue.children) == 0 {
		desiredResources = desiredResources.Min(qs.bounds.Min.Max(qs.getUsage()))
	}
	return desiredResources
}

func (r *preemptionRound) assignToChildren(qs *queueState) {
	children := make([]*queueState, len(qs.queue.children))
	initialAssignments := make([]messages.Resources, len(children))
	maxAssignments := make([]messages.Resources, len(children))
	for i, child := range qs.queue.children {
		descendant := r.partition.ensureQueueState(child)
		children[i], descendant.idealShare = descendant, idealAssignment{}
		initialAssignments[i] = descendant.getUsage().Min(descendant.bounds.Min).Add(descendant.getNonPreemptibleExcess())
		maxAssignments[i] = descendant.getMaxAssignment()
	}
	for name := range r.selectComparedResources(r.partition.total).All() {
		assignments := make([]*resourceAssignment, len(children))
		for i, child := range children {
			assignments[i] = &resourceAssignment{
				child.bounds.Min.Get(name), maxAssignments[i].Get(name), initialAssignments[i].Get(name),
			}
		}
		assignIdealShares(qs.idealShare.assignedResources.Get(name), assignments)
		for i, child := range children {
			child.idealShare.assignedResources = child.idealShare.assignedResources.With(name, assignments[i].assignedAmount)
		}
	}
	for _, child := range children {
		r.assignToChildren(child)
	}
}

// computeIdealAssignment computes each queue's ideal assignment, and the amount to preempt from each leaf in this
// round.
func (r *preemptionRound) computeIdealAssignment() {
	p, settings := r.partition, &r.config.Preemption
	p.root.idealShare.assignedResources = r.selectComparedResources(p.total)
	r.assignToChildren(p.root)
	var leaves []*queueState
	var excessResources messages.Resources
	p.root.walkSubtree(func(qs *queueState) {
		if len(qs.queue.children) == 0 {
			qs.idealShare.minResources = qs.idealShare.assignedResources.Max(r.selectComparedResources(qs.usedResources.Add(qs.pendingResources).Min(qs.bounds.Min)))
			qs.idealShare.resourcesToPreempt = r.selectComparedResources(qs.getUsage()).ExcessOver(qs.idealShare.minResources)
			leaves, excessResources = append(leaves, qs), excessResources.Add(qs.idealShare.resourcesToPreempt)
		}
	})
	factor := settings.TerminationFactor
	if fraction := p.computeScalarShare(excessResources); fraction > settings.RoundFraction {
		factor *= settings.RoundFraction / fraction
	}
	for _, qs := range leaves {
		qs.idealShare.resourcesToPreempt = scaleResourcesUp(qs.idealShare.resourcesToPreempt, factor)
		if p.computeScalarShare(qs.getUsage()) <= p.computeScalarShare(qs.bounds.Min)*(1+settings.DeadZone) {
			qs.idealShare.resourcesToPreempt = messages.Resources{}
		}
	}
}

// preemptForUnderservedLeaves preempts for the leaves that are below their ideal assignment.
func (r *preemptionRound) preemptForUnderservedLeaves() {
	if r.config.Preemption.IsObserveOnly {
		return
	}
	r.partition.root.walkSubtree(func(qs *queueState) {
		if !qs.pendingUsers.IsEmpty() {
			// An assignment above the guarantee can only be a reservation counted as usage, which justifies no
			// preemption.
			r.reclaimForQueue(qs, qs.idealShare.assignedResources.Min(qs.bounds.Min), true)
		}
	})
}

// keepsAssignmentAfter reports whether the leaf qs retains its ideal assignment and its guarantee without its
// terminating containers and preemptedResources.
func (qs *queueState) keepsAssignmentAfter(preemptedResources, victim messages.Resources) bool {
	remainingUsage := qs.getUsage().Sub(qs.terminatingResources).Sub(preemptedResources)
	ranksByMemory := qs.partition.engine.config.Calculator == messages.ByMemory
	return reachesTarget(remainingUsage, qs.idealShare.minResources, victim, ranksByMemory) &&
		!isBelowTarget(remainingUsage, qs.bounds.Min)
}

// keepsGuaranteesAfter reports whether the leaf qs, and each ancestor that does not contain preemptor, retains its
// guarantee without its terminating containers and preemptedResources.
func (qs *queueState) keepsGuaranteesAfter(preemptedResources messages.Resources, preemptor *queue) bool {
	for ; !preemptor.Path.IsWithin(qs.queue.Path); qs = qs.parent {
		if isBelowTarget(qs.usedResources.Sub(qs.terminatingResources).Sub(preemptedResources), qs.bounds.Min) {
			return false
		}
	}
	return true
}
