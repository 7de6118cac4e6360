package policy

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
)

// admissionState tracks the limits on running applications. Each limit has one slot per application that it allows.
type admissionState struct {
	// hasLimits is set if the configuration has any limit on running applications.
	hasLimits     bool
	limitByUser   map[messages.UserName]int32
	runningByUser map[messages.UserName]int32
	// queues groups the waiting applications by queue and user, because the same limits apply to each group.
	queues map[admissionKey]*treap.Tree[*app]
	// infeasibleApps contains the applications that no node can run, or whose budget is spent. They receive no slot
	// until that changes.
	infeasibleApps map[*app]struct{}
	// unstartedApps contains the admitted applications that have not started. displacedApps contains the applications
	// that yielded a slot which they could not use. See reassignSlots.
	unstartedApps, displacedApps map[*app]struct{}
	needsCheck                   bool
	queuedMasters                []*ask
}

type admissionKey struct {
	queue *queue
	user  messages.UserName
}

func newAdmissionState() admissionState {
	return admissionState{
		runningByUser:  map[messages.UserName]int32{},
		queues:         map[admissionKey]*treap.Tree[*app]{},
		infeasibleApps: map[*app]struct{}{},
		unstartedApps:  map[*app]struct{}{},
		displacedApps:  map[*app]struct{}{},
	}
}

func (d *admissionState) applyConfig(config *messages.Config) {
	d.needsCheck, d.limitByUser = true, map[messages.UserName]int32{}
	for _, user := range config.Users {
		d.limitByUser[user.User] = user.MaxRunningApps
	}
	d.hasLimits = config.UserMaxRunningApps >= 0 || len(config.Users) > 0 ||
		slices.ContainsFunc(config.Queues, func(q messages.Queue) bool {
			return q.MaxRunningApps >= 0 || q.MaxRunningAppsPerUser >= 0
		})
}

func (d *admissionState) trackUnstartedApp(a *app, isRunnable bool) {
	if d.hasLimits && isRunnable && !a.info.HasStarted {
		d.unstartedApps[a] = struct{}{}
	} else if len(d.unstartedApps) > 0 {
		delete(d.unstartedApps, a)
	}
}

// slotState is an application's history with the limits on running applications.
type slotState struct {
	// admissionPlanNumber and displacementPlanNumber are the values of Engine.planNumber at the last admission and the
	// last displacement.
	admissionPlanNumber, displacementPlanNumber uint64
	// preemptionRound is the value of preemptionState.earliestRound at admission. Every round changes that value.
	preemptionRound messages.Time
	// missedStart is set if the application could have started after it yielded its slot. The application then does not
	// yield its next slot.
	missedStart bool
}

// updateAdmission admits a or queues it for a slot. An application without asks occupies no slot until it has started.
func (e *Engine) updateAdmission(a *app) {
	d := &e.admission
	switch {
	case a.info.HasStarted || !d.hasLimits && len(a.asks) > 0:
		e.dequeueApp(a)
		e.setRunnable(a, true)
	case len(a.asks) == 0:
		e.dequeueApp(a)
		e.setRunnable(a, false)
	case !a.isRunnable:
		key := admissionKey{a.queue, a.info.User}
		if d.queues[key] == nil {
			d.queues[key] = &treap.Tree[*app]{}
		}
		if a.admissionEntry == nil {
			a.admissionEntry, d.needsCheck = &treap.Entry[*app]{Item: a}, true
		}
		sizes := treap.EmptyBoundSet
		for _, pendingAsk := range a.asks {
			size := treap.NewBound(pendingAsk.Size)
			sizes[boundEligible].LowerTo(&size)
		}
		rank := treap.Rank{Tier: a.getOwnTier(), SubmitTime: a.info.SubmitTime, Ordinal: uint64(a.id)}
		d.queues[key].Upsert(a.admissionEntry, rank, &sizes)
	}
}

func (e *Engine) dequeueApp(a *app) {
	d := &e.admission
	delete(d.infeasibleApps, a)
	if a.admissionEntry == nil {
		return
	}
	key := admissionKey{a.queue, a.info.User}
	pendingApps := d.queues[key]
	pendingApps.Remove(a.admissionEntry)
	if pendingApps.IsEmpty() {
		delete(d.queues, key)
	}
	delete(d.displacedApps, a)
	a.admissionEntry = nil
}

func (e *Engine) setRunnable(a *app, isRunnable bool) {
	e.admission.trackUnstartedApp(a, isRunnable)
	if a.isRunnable == isRunnable {
		return
	}
	a.isRunnable = isRunnable
	a.slot.admissionPlanNumber, a.slot.preemptionRound = e.planNumber, e.preemption.earliestRound
	step := int32(1)
	if !isRunnable {
		step, e.admission.needsCheck = -1, true
	}
	updateCount := func(runningCounts map[messages.UserName]int32) {
		runningCounts[a.info.User] += step
		if runningCounts[a.info.User] == 0 {
			delete(runningCounts, a.info.User)
		}
	}
	updateCount(e.admission.runningByUser)
	for q := a.queue; q != nil; q = q.parent {
		q.runningCount += step
		updateCount(q.runningByUser)
	}
	for _, s := range a.states {
		e.markAppDirty(s)
	}
}

// limitScope is the set of applications that one limit counts. If queue is nil, the scope is one user's applications in
// the whole cluster.
type limitScope struct {
	queue     *queue
	isPerUser bool
	user      messages.UserName
}

func (s limitScope) contains(a *app) bool {
	return (s.queue == nil || a.queue.Path.IsWithin(s.queue.Path)) && (!s.isPerUser || a.info.User == s.user)
}

// runningLimit is a limit on running applications, with the current count.
type runningLimit struct {
	limitScope
	runningCount, limit int32
}

// listReachedLimits returns the limits that have no free slot for another application with this key.
func (e *Engine) listReachedLimits(key admissionKey) (reachedLimits []runningLimit) {
	addReachedLimit := func(candidate runningLimit) {
		if candidate.limit >= 0 && candidate.runningCount >= candidate.limit {
			reachedLimits = append(reachedLimits, candidate)
		}
	}
	for q := key.queue; q != nil; q = q.parent {
		addReachedLimit(runningLimit{limitScope{queue: q}, q.runningCount, q.MaxRunningApps})
		addReachedLimit(runningLimit{limitScope{q, true, key.user}, q.runningByUser[key.user], q.MaxRunningAppsPerUser})
	}
	limit, hasOverride := e.admission.limitByUser[key.user]
	if !hasOverride {
		limit = e.config.UserMaxRunningApps
	}
	addReachedLimit(runningLimit{limitScope{nil, true, key.user}, e.admission.runningByUser[key.user], limit})
	return reachedLimits
}

// revokeExcessSlots applies a lowered limit to the admitted applications that have not started.
func (e *Engine) revokeExcessSlots() {
	isExceeded := func(limit runningLimit) bool { return limit.runningCount > limit.limit }
	for _, a := range slices.Backward(slices.SortedFunc(maps.Keys(e.admission.unstartedApps), compareSeniority)) {
		if !a.hasContainers() && slices.ContainsFunc(e.listReachedLimits(admissionKey{a.queue, a.info.User}), isExceeded) {
			e.revokeSlot(a)
		}
	}
}

func (e *Engine) revokeSlot(a *app) {
	e.setRunnable(a, false)
	e.updateAdmission(a)
	e.resumeApp(a) // The new offer of its reserved nodes releases the reservations.
	for _, pendingAsk := range a.asks {
		if !pendingAsk.awaitsMasterAdmission() {
			e.enqueueMaster(pendingAsk)
		}
	}
}
