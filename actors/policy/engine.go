package policy

import (
	"slices"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/messages"
)

// One call of Plan makes at most minDecisionBudget decisions, so that applications process them while the next plan is
// computed. A large cluster gets decisionBudgetPerNode for each node, so that messages to a node are batched.
const (
	minDecisionBudget     = 16384
	decisionBudgetPerNode = 8
)

// New returns an engine without nodes and applications.
func New(role Role, config *messages.Config) *Engine {
	e := &Engine{
		role:         role,
		findOrdering: orderings.findStrategy,
		monotonicNow: 1,
		timers:       btree.NewBTreeGOptions(timer.isBefore, btree.Options{NoLocks: true}),
		queues:       map[messages.QueuePath]*queue{},
		nodes:        map[messages.NodeName]*node{},
		racks:        map[messages.Rack][]*node{},
		apps:         map[messages.AppID]*app{},
		appsInFlight: map[messages.AppID]*app{},
		admission:    newAdmissionState(),
		preemption:   preemptionState{terminatingContainers: map[*container]struct{}{}},
		metering:     meteringState{meters: map[meterKey]*usageMeter{}},
		counters:     newCounters(),
	}
	e.minIndexedVisitCount = defaultIndexedVisitCount
	e.Configure(config)
	return e
}

// Configure replaces the configuration. It stops no running container.
func (e *Engine) Configure(config *messages.Config) {
	e.placement = placements.findStrategy(config.Placement)
	e.applyConfig(config)
}

// Plan makes the decisions that the latest changes allow. It returns their proposals, and the delay after which it
// must be called again if nothing changes, which may be messages.Never.
func (e *Engine) Plan() ([]Dispatch, messages.Duration) {
	e.beginPlan()
	e.runEvictPhase()
	e.runAdmitPhase()
	e.reassignSlots(beforeAllocation)
	for {
		for _, p := range e.partitions {
			e.runReviewPhase(p)
			e.runAllocatePhase(p) // This phase also reserves nodes for the asks that do not fit.
			e.runQueueReservationPhase(p)
		}
		e.runLendPhase()
		e.runPreemptPhase()
		if e.decisionBudget <= 0 || !e.reassignSlots(afterAllocation) {
			break
		}
	}
	e.checkBudgets() // The grants of this plan advance the times at which budgets are spent.
	e.probeLostProposals()
	return e.finalizeProposals(), e.getNextPlanDelay()
}

func (e *Engine) beginPlan() {
	e.planNumber++
	e.decisionBudget = max(minDecisionBudget, decisionBudgetPerNode*e.presentNodeCount)
	e.crossReservationBoundaries()
	e.fireTimers()
	e.applyOutageCharges()
	e.sweepMeters()
	e.checkBudgets()
}

func (e *Engine) getNextPlanDelay() messages.Duration {
	hasChangedNodes := func(p *partition) bool { return len(p.changedNodes) > 0 }
	if e.decisionBudget <= 0 || slices.ContainsFunc(e.partitions, hasChangedNodes) {
		return 0
	}
	delay := e.getNextAgingDelay()
	delay = min(delay, e.getAdvanceReservationDelay())
	scheduleWakeup := func(deadline messages.Time) { delay = min(delay, max(0, deadline.Sub(e.monotonicNow))) }
	if earliestTimer, ok := e.timers.Min(); ok {
		scheduleWakeup(earliestTimer.deadline)
	}
	if len(e.appsInFlight) > 0 {
		scheduleWakeup(e.nextProbe)
	}
	for _, p := range e.partitions {
		for _, q := range p.reservedQuotas {
			scheduleWakeup(q.getOwner().getReservationUnder(q).deadline)
		}
		delay = min(delay, e.getStallCheckDelay(p))
	}
	if nextCheck := e.metering.budgets.nextCheck; nextCheck != 0 {
		delay = min(delay, nextCheck.Sub(e.now))
	}
	if deadline := e.getNextRoundTime(); deadline != 0 && e.isPrimary() {
		scheduleWakeup(deadline)
	}
	return delay
}
