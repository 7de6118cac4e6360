package policy

import "github.com/heddle-scheduler/heddle/messages"

func (e *Engine) countsReservationsAsUsage() bool {
	return e.config.Reservations.Mode == messages.ReserveCapacity
}

// checkLimits reports whether the limits allow one more grant for pendingAsk. If reservations count as usage, the
// limits may allow the grant only in exchange for one of pendingAsk's node reservations, which is returned as
// replacedReservation.
func (e *Engine) checkLimits(pendingAsk *ask) (replacedReservation *reservation, isAllowed bool) {
	e.operationCount++
	if e.isWithinLimits(pendingAsk, pendingAsk.getGrantSize(), messages.Resources{}) &&
		pendingAsk.appState.getLeaf().findBlockingApp(pendingAsk.appState) == nil {
		return nil, true
	}
	if e.canReplaceReservation(pendingAsk) && e.isWithinLimits(pendingAsk, pendingAsk.Size, pendingAsk.Size) {
		return pendingAsk.nodeReservations[0], true
	}
	return nil, false
}

func (e *Engine) canReplaceReservation(pendingAsk *ask) bool {
	return e.countsReservationsAsUsage() && e.config.Reservations.ContinueLooking && len(pendingAsk.nodeReservations) > 0
}

// isWithinLimits reports whether every limit allows pendingAsk to allocate amount, with creditedResources subtracted
// from the current usage.
func (e *Engine) isWithinLimits(pendingAsk *ask, amount, creditedResources messages.Resources) bool {
	return pendingAsk.appState.getLeaf().findQueueOverMax(amount.Sub(creditedResources)) == nil &&
		pendingAsk.isWithinAppLimits(amount, creditedResources) &&
		pendingAsk.findReservedQueue(amount.Sub(creditedResources)) == nil
}

// canConsumePartial is isWithinLimits for a partial reservation. It ignores the partition's total, against which
// reservations on other nodes count: the resources are free, and would otherwise return to the victim.
func (a *ask) canConsumePartial(n *node) bool {
	size := a.getSizeOn(n)
	fullQueue := a.appState.getLeaf().findQueueOverMax(size)
	return (fullQueue == nil || fullQueue.parent == nil) && a.isWithinAppLimits(size, messages.Resources{})
}

// isWithinAppLimits checks every limit except the queue maximums: partition access, budgets, user limits and the
// master limit.
func (a *ask) isWithinAppLimits(amount, creditedResources messages.Resources) bool {
	s := a.appState
	leaf := s.getLeaf()
	return leaf.queue.MayUse(leaf.partition.name) && !a.isOverBudget() &&
		s.userState.findQueueOverUserMax(amount.Sub(creditedResources)) == nil &&
		a.findReservedUserQuota(amount.Sub(creditedResources)) == nil &&
		a.fitsUserLimit(amount, creditedResources) && (!a.IsMaster || leaf.allowsMaster(a.Size))
}

// findQueueOverMax returns the lowest queue, from qs to the root, whose maximum would be exceeded by allocating amount.
func (qs *queueState) findQueueOverMax(amount messages.Resources) *queueState {
	for ; qs != nil; qs = qs.parent {
		if qs.hasMax && !amount.Fits(qs.effectiveMax.Sub(qs.getUsage())) {
			return qs
		}
		if qs.parent == nil && qs.partition.engine.countsReservationsAsUsage() &&
			!amount.Fits(qs.partition.total.Sub(qs.getUsage())) {
			return qs
		}
	}
	return nil
}

// getHeadroom returns the additional resources that qs can allocate before qs, an ancestor or the partition is full.
func (qs *queueState) getHeadroom() messages.Resources {
	headroom := qs.bounds.Max.Sub(qs.getUsage())
	for qs = qs.parent; qs != nil; qs = qs.parent {
		headroom = headroom.Min(qs.bounds.Max.Sub(qs.getUsage()))
	}
	return headroom.Max(messages.Resources{})
}

// findBlockingApp returns the first pending application of qs if its ask exceeds the queue's headroom and the
// application differs from excludedApp. Under the Capacity Scheduler's rules that application blocks the queue, so that
// smaller asks cannot starve it.
func (qs *queueState) findBlockingApp(excludedApp *appState) *appState {
	if !qs.queue.usesCapacityRules() || qs.pendingUsers.IsEmpty() {
		return nil
	}
	us := qs.pendingUsers.First().Item
	firstApp := us.pendingApps.First().Item
	if firstApp == excludedApp {
		return nil
	}
	for _, pendingAsk := range firstApp.asks {
		if pendingAsk.isEligible() {
			requiredSize := pendingAsk.getGrantSize()
			if requiredSize.Fits(qs.bounds.Max) &&
				qs.findQueueOverMax(requiredSize.Sub(firstApp.reservedResources)) != nil &&
				pendingAsk.fitsUserLimit(requiredSize, firstApp.reservedResources) {
				return firstApp
			}
			break
		}
	}
	return nil
}

// getUserUsage returns the usage of user in qs and its descendants.
func (qs *queueState) getUserUsage(user messages.UserName) (usage messages.Resources) {
	if len(qs.queue.children) == 0 {
		if us := qs.users[user]; us != nil {
			return us.getCountedUsage(qs.partition)
		}
	}
	qs.walkSubtree(func(descendant *queueState) {
		if us := descendant.users[user]; us != nil {
			usage = usage.Add(us.getCountedUsage(qs.partition))
		}
	})
	return usage
}

// hasUserMaxOnPath reports whether qs or an ancestor has a user_max.
func (qs *queueState) hasUserMaxOnPath() bool {
	for qs != nil && !qs.hasUserMax {
		qs = qs.parent
	}
	return qs != nil
}

// hasLimitsPerUser reports whether the limits of the leaf qs can differ between its users.
func (qs *queueState) hasLimitsPerUser() bool {
	return qs.queue.UserLimit != nil || qs.hasUserMaxOnPath()
}

// findQueueOverUserMax returns the lowest queue whose user_max would be exceeded by allocating amount to us.
func (us *userState) findQueueOverUserMax(amount messages.Resources) *queueState {
	for qs := us.leaf; qs != nil; qs = qs.parent {
		if qs.hasUserMax && !amount.Fits(qs.effectiveUserMax.Sub(qs.getUserUsage(us.user))) {
			return qs
		}
	}
	return nil
}
