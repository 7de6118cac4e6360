package policy

import (
	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/messages"
)

// Role identifies which of a server's planners an engine serves. The primary (Index 0) runs every phase; a secondary
// allocates only unconstrained asks, on its shard of the nodes.
type Role struct {
	Index, Planners int
	Incarnation     messages.Incarnation
}

// Engine is a planner's view of the cluster: the state that applications and nodes have reported, overlaid with the
// planner's own unacknowledged proposals. It is not safe for concurrent use.
type Engine struct {
	role   Role
	config *messages.Config
	// findOrdering and placement come from the strategy tables, which belong to a later layer.
	findOrdering func(messages.Order) ordering
	placement    placement
	// limitsReservations is set if the nodes that a user, a queue or a partition reserves are limited in any leaf.
	limitsReservations bool
	// now is the wall clock, for comparison with reported times. Timeouts use monotonicNow, which never decreases.
	now, monotonicNow messages.Time
	timers            *btree.BTreeG[timer]

	root   *queue
	queues map[messages.QueuePath]*queue
	// partitions is sorted by name.
	partitions []*partition
	nodes      map[messages.NodeName]*node
	racks      map[messages.Rack][]*node
	apps       map[messages.AppID]*app
	// sortedNodes caches the values of nodes in order of name, for the pages of a listing. It is nil if stale.
	sortedNodes []*node
	// minIndexedVisitCount is the number of users that a search visits before it first consults a leafIndex.
	minIndexedVisitCount int
	// presentNodeCount is the number of nodes with the status nodePresent.
	presentNodeCount int
	// outdatedNodeCount is the number of present nodes that lack a feature which a job can require.
	outdatedNodeCount int
	// nodeWithoutImagesCount is the number of present nodes that cannot run images.
	nodeWithoutImagesCount int

	admission  admissionState
	advance    advanceReservationState
	preemption preemptionState
	metering   meteringState

	dirtyNodes     []*node
	dirtyApps      []*appState
	appsWithDrafts []*app
	// appsInFlight contains the applications that have a pending proposal.
	appsInFlight map[messages.AppID]*app
	nextProbe    messages.Time
	// decisionBudget is the number of decisions that remain for the current plan.
	decisionBudget int
	// sequence is the last value of the counter that numbers passes, node tie-breakers, timers and proposals.
	sequence uint64
	// planNumber counts the calls of Plan.
	planNumber uint64
	counters   messages.SchedulerCounters
	// operationCount counts the asks, nodes, containers and reservations that the engine has examined. It measures work
	// without a clock.
	operationCount uint64
	// gangsToReoffer lists the asks whose gangReservation.needsReoffer is set.
	gangsToReoffer []*ask
	gangSearch     gangSearchBuffers
	// nodeSpecificOfferCount counts the offers to asks that distinguish between nodes with equal resources.
	nodeSpecificOfferCount uint64
	// spareDecisions is the memory of an acknowledged proposal's otherDecisions, for the next draft.
	spareDecisions []messages.Decision
}

func (e *Engine) isPrimary() bool { return e.role.Index == 0 }

// GetOperationCount returns the amount of work that the engine has done, in units that do not depend on the machine.
func (e *Engine) GetOperationCount() uint64 { return e.operationCount }

func (e *Engine) nextSequence() uint64 {
	e.sequence++
	return e.sequence
}

// AdvanceClock sets the wall clock to now. The monotonic clock advances by the same interval, and never steps back.
func (e *Engine) AdvanceClock(now messages.Time) {
	if e.now != 0 {
		e.monotonicNow = e.monotonicNow.Add(max(0, now.Sub(e.now)))
	}
	e.now = now
}

// refreshIndexes applies the index updates that mutators have recorded since the last call. Updates are batched so that
// many changes to one node or application cost one treap operation.
func (e *Engine) refreshIndexes() {
	for _, p := range e.partitions {
		if p.needsRebuild {
			e.rebuildPartition(p)
		}
	}
	for _, n := range e.dirtyNodes {
		e.reindexNode(n)
	}
	e.dirtyNodes = e.dirtyNodes[:0]
	e.reofferGangNodes()
	for _, s := range e.dirtyApps {
		if s.isDirty {
			s.isDirty = false
			s.recomputeTotals()
		}
	}
	clear(e.dirtyApps)
	e.dirtyApps = e.dirtyApps[:0]
}

// rebuildPartition recomputes the bounds and ranks of p, which depend on its total capacity and on the configuration.
func (e *Engine) rebuildPartition(p *partition) {
	p.needsRebuild, p.areSharesStale = false, true
	p.invalidateFailedSearches()
	p.root.walkSubtree(func(qs *queueState) {
		qs.resolveBounds()
		qs.updateRank()
	})
	for a := range e.admission.infeasibleApps {
		delete(e.admission.infeasibleApps, a)
		e.updateAdmission(a)
	}
	for s := range p.apps {
		for _, pendingAsk := range s.asks {
			pendingAsk.resetFeasibility()
			pendingAsk.candidates = nil
			pendingAsk.resolveSize()
			pendingAsk.indexPreferences(e)
			e.unblockAsk(pendingAsk)
		}
		e.markAppDirty(s)
	}
}

// timer ends an application's backoff (app is set) or an ask's locality delay (ask is set).
type timer struct {
	deadline messages.Time
	sequence uint64
	app      *app
	ask      *ask
}

func (t timer) isBefore(otherTimer timer) bool {
	return t.deadline < otherTimer.deadline || t.deadline == otherTimer.deadline && t.sequence < otherTimer.sequence
}

func (e *Engine) setTimer(t timer) {
	t.sequence = e.nextSequence()
	e.timers.Set(t)
}

func (e *Engine) fireTimers() {
	for earliestTimer, ok := e.timers.Min(); ok &&
		earliestTimer.deadline <= e.monotonicNow; earliestTimer, ok = e.timers.Min() {
		e.timers.PopMin()
		if earliestTimer.ask != nil {
			earliestTimer.ask.timerDeadline = 0
			e.unblockAsk(earliestTimer.ask)
		} else if earliestTimer.app.backoffEndTime == earliestTimer.deadline {
			e.resumeApp(earliestTimer.app)
		}
	}
}

func newCounters() (counters messages.SchedulerCounters) {
	for _, seconds := range []float64{0.01, 0.1, 1, 10, 60, 300, 1800, 3600, 6 * 3600, 24 * 3600} {
		counters.WaitBuckets = append(counters.WaitBuckets, messages.WaitBucket{MaxSeconds: seconds})
	}
	return counters
}

func (e *Engine) updateCounters(a *app, r *messages.AppReport) {
	t := &e.counters
	t.ReleaseCount += uint64(r.LimiterRejectionCount)
	if a.info.HasStarted || !r.Info.HasStarted {
		return
	}
	waitSeconds := max(0, e.now.Sub(r.Info.SubmitTime).Seconds())
	t.WaitCount, t.WaitSeconds = t.WaitCount+1, t.WaitSeconds+waitSeconds
	for i := range t.WaitBuckets {
		if waitSeconds <= t.WaitBuckets[i].MaxSeconds {
			t.WaitBuckets[i].WaitCount++
		}
	}
}
