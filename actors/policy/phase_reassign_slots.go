package policy

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// planPhase specifies whether the applications that this plan admitted have been through an allocate phase, in which
// they can reserve.
type planPhase bool

const (
	beforeAllocation planPhase = false
	afterAllocation  planPhase = true
)

// slotHolder is an admitted application without a container. A blocked holder yields its slot to any application that
// can start; any other holder yields only to a higher priority.
type slotHolder struct {
	app       *app
	isBlocked bool
}

// slotHolders lists the holders in each scope: blocked holders first, then by ascending seniority.
type slotHolders map[limitScope][]slotHolder

// reassignSlots moves slots to queued applications that can start now, and reports whether any slot was moved. A free
// slot is assigned to the most senior application, which needs a slot to reserve and to preempt. Until that application
// starts, its slot can be reassigned.
func (e *Engine) reassignSlots(phase planPhase) (hasMovedSlot bool) {
	d := &e.admission
	if !e.isPrimary() || len(d.queues) == 0 {
		return false
	}
	e.refreshIndexes()
	if yieldingHolders := e.listYieldingHolders(phase); len(yieldingHolders) > 0 {
		holders := indexSlotHolders(yieldingHolders)
		for _, candidate := range e.listSlotCandidates() {
			if donors, found := e.findSlotDonors(candidate, holders); found {
				e.transferSlots(donors, candidate)
				hasMovedSlot = true
			}
		}
	}
	if hasMovedSlot {
		e.runAdmitPhase()
	}
	for a := range d.displacedApps {
		if e.canStartNow(a) {
			a.slot.missedStart = true
			delete(d.displacedApps, a)
		}
	}
	return hasMovedSlot
}

func (e *Engine) transferSlots(donors []*app, candidate *app) {
	for _, donor := range donors {
		if !e.canStartNow(donor) {
			e.admission.displacedApps[donor] = struct{}{}
		}
		donor.slot.displacementPlanNumber = e.planNumber
		e.revokeSlot(donor)
	}
	e.dequeueApp(candidate)
	e.setRunnable(candidate, true)
}

// listSlotCandidates returns the first application of each admission queue that can start now, most senior first.
func (e *Engine) listSlotCandidates() (candidates []*app) {
	for key, pendingApps := range e.admission.queues {
		f := treap.NewFilter(boundEligible, e.getLargestGrant(key.queue))
		pendingApps.Scan(&f, func(a *app) bool {
			// An application is displaced at most once per plan, so the plan terminates.
			if a.slot.displacementPlanNumber == e.planNumber || !e.canStartNow(a) {
				return true
			}
			candidates = append(candidates, a)
			return false
		})
	}
	slices.SortFunc(candidates, compareSeniority)
	return candidates
}

// getLargestGrant returns an upper bound on the container size that an application in q can be granted now.
func (e *Engine) getLargestGrant(q *queue) (largestGrant treap.Bound) {
	for _, p := range e.partitions {
		freeBound, exists := p.getMaxFree()
		if !exists {
			continue
		}
		if qs := q.states[p]; qs != nil && !e.isLending(p) {
			headroom := treap.NewBound(qs.getHeadroom())
			freeBound.LowerTo(&headroom)
		}
		for i := range largestGrant {
			largestGrant[i] = max(largestGrant[i], freeBound[i])
		}
	}
	return largestGrant
}

// getHighestFittingPriority returns an upper bound on the priority of the queued applications that fit on a node.
func (e *Engine) getHighestFittingPriority() (highestPriority messages.Priority, exists bool) {
	f := treap.NewFilter(boundEligible, e.getLargestGrant(e.root))
	for _, pendingApps := range e.admission.queues {
		pendingApps.Scan(&f, func(a *app) bool {
			if priority := max(a.priority, a.ownPriority); !exists || priority > highestPriority {
				highestPriority, exists = priority, true
			}
			return false
		})
	}
	return highestPriority, exists
}

// listYieldingHolders returns the holders that can lose their slot to a queued application. The result is usually
// empty.
func (e *Engine) listYieldingHolders(phase planPhase) (yieldingHolders []slotHolder) {
	if len(e.admission.unstartedApps) == 0 {
		return nil
	}
	highestPriority, exists := e.getHighestFittingPriority()
	if !exists {
		return nil
	}
	for a := range e.admission.unstartedApps {
		if a.hasContainers() || phase == beforeAllocation && a.slot.admissionPlanNumber == e.planNumber {
			continue
		}
		holder := slotHolder{a, e.isBlocked(a)}
		if e.yieldsSlot(holder, highestPriority > min(a.priority, a.ownPriority)) {
			yieldingHolders = append(yieldingHolders, holder)
		}
	}
	return yieldingHolders
}

func indexSlotHolders(allHolders []slotHolder) slotHolders {
	slices.SortFunc(allHolders, func(a, b slotHolder) int {
		return cmp.Or(compareBools(b.isBlocked, a.isBlocked), compareSeniority(b.app, a.app))
	})
	holders := slotHolders{}
	for _, holder := range allHolders {
		addHolder := func(scope limitScope) { holders[scope] = append(holders[scope], holder) }
		user := holder.app.info.User
		for q := holder.app.queue; q != nil; q = q.parent {
			addHolder(limitScope{queue: q})
			addHolder(limitScope{q, true, user})
		}
		addHolder(limitScope{nil, true, user})
	}
	return holders
}

// isBlocked reports whether application a cannot start now, and would not starve without its slot.
func (e *Engine) isBlocked(a *app) bool {
	return !a.slot.missedStart && len(a.reservations) == 0 && !e.canStartNow(a) &&
		!slices.ContainsFunc(a.asks, e.awaitsPreemption)
}

func (e *Engine) yieldsSlot(holder slotHolder, isOutranked bool) bool {
	return holder.isBlocked || isOutranked && !slices.ContainsFunc(holder.app.reservations, e.isPreemptingFor)
}

// findSlotDonors selects the applications that must yield their slots for candidate to be within every limit.
func (e *Engine) findSlotDonors(candidate *app, holders slotHolders) (donors []*app, found bool) {
	for _, reachedLimits := range e.listReachedLimits(admissionKey{candidate.queue, candidate.info.User}) {
		missingCount := reachedLimits.runningCount - reachedLimits.limit + 1
		for _, donor := range donors {
			if reachedLimits.contains(donor) {
				missingCount--
			}
		}
		for _, holder := range holders[reachedLimits.limitScope] {
			if missingCount <= 0 {
				break
			}
			isAvailable := holder.app.isRunnable && !slices.Contains(donors, holder.app)
			if isAvailable && e.yieldsSlot(holder, candidate.hasPriorityOver(holder.app)) {
				donors = append(donors, holder.app)
				missingCount--
			}
		}
		if missingCount > 0 {
			return nil, false
		}
	}
	return donors, true
}

// canStartNow reports whether the nodes and the limits allow a grant for one of a's asks, ignoring its slot.
func (e *Engine) canStartNow(a *app) bool {
	return slices.ContainsFunc(a.asks, func(pendingAsk *ask) bool {
		if pendingAsk.ContainerCount == 0 || pendingAsk.isOverBudget() || pendingAsk.awaitsMasterAdmission() &&
			!pendingAsk.fitsMasterLimits(map[*queueState]messages.Resources{}) {
			return false
		}
		_, isAllowed := e.checkLimits(pendingAsk)
		if isAllowed && e.hasFreeNodes(pendingAsk, pendingAsk.appState.getPartition()) {
			return true
		}
		return e.hasLender(pendingAsk) && slices.ContainsFunc(e.partitions, func(p *partition) bool {
			return e.isLending(p) && e.hasFreeNodes(pendingAsk, p)
		})
	})
}
