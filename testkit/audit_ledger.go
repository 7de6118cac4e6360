package testkit

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// trackedLedger is the ledger as the journal's records define it.
type trackedLedger struct {
	version  uint64
	time     messages.Time
	readings map[meterKey]messages.MeterReading
	// spentBudgets maps each budget that the ledger shows as spent to its state.
	spentBudgets map[meterKey]spentBudget
}

type meterKey struct {
	partition messages.Partition
	queue     messages.QueuePath
	user      messages.UserName
}

type spentBudget struct {
	// status has the spending at firstSeenTime, since when the budget has been spent.
	status        messages.BudgetStatus
	firstSeenTime messages.Time
}

// applyLedger verifies that no delta is missing, and that each queue's allocation is the sum of its users'. A stale
// allocation would be extrapolated, and so overstate the usage after a restart.
func (a *auditor) applyLedger(update *messages.Ledger) {
	ledger := &a.ledger
	if update.IsDelta && update.Version != ledger.version+1 {
		a.reportViolation("the ledger stored a delta with version %d after version %d", update.Version, ledger.version)
	}
	if !update.IsDelta || ledger.readings == nil {
		ledger.readings = map[meterKey]messages.MeterReading{}
	}
	ledger.version, ledger.time = update.Version, update.Time
	for _, reading := range update.Readings {
		ledger.readings[meterKey{reading.Partition, reading.Queue, reading.User}] = reading
	}
	imbalances := map[meterKey]messages.Resources{}
	for key, reading := range ledger.readings {
		if key.user == "" {
			imbalances[key] = imbalances[key].Sub(reading.Allocated)
			continue
		}
		for path := key.queue; path != ""; path = path.Parent() {
			queueKey := meterKey{partition: key.partition, queue: path}
			imbalances[queueKey] = imbalances[queueKey].Add(reading.Allocated)
		}
	}
	for key, imbalance := range imbalances {
		if !imbalance.IsZero() {
			a.reportViolation("in ledger version %d, the allocation of queue %s differs from its users' sum by %s",
				update.Version, key.queue, imbalance)
		}
	}
	a.updateSpentBudgets()
}

// getSpending returns the stored spending of reading in the period that contains the ledger's time.
func (l *trackedLedger) getSpending(reading *messages.MeterReading, period messages.Period) messages.Spending {
	spending := reading.Spending[slices.Index(messages.Periods[:], period)]
	periodStart, _ := period.GetBounds(l.time)
	if spending.PeriodStart < periodStart {
		spending = messages.Spending{PeriodStart: periodStart}
	}
	spending.Accrue(reading.Allocated, max(0, l.time.Sub(max(reading.Time, periodStart))))
	return spending
}

// updateSpentBudgets compares the ledger with the budgets of the current configuration.
func (a *auditor) updateSpentBudgets() {
	ledger, statuses := &a.ledger, map[meterKey]*messages.BudgetStatus{}
	addSpending := func(key meterKey, limit *messages.Budget, reading *messages.MeterReading) {
		if limit == nil {
			return
		}
		if statuses[key] == nil {
			statuses[key] = &messages.BudgetStatus{Limit: *limit}
		}
		spending, sum := ledger.getSpending(reading, limit.Period), &statuses[key].Spending
		sum.PeriodStart = spending.PeriodStart
		sum.CPUHours, sum.GPUHours = sum.CPUHours+spending.CPUHours, sum.GPUHours+spending.GPUHours
	}
	for key, reading := range ledger.readings {
		for path := key.queue; path != "" && key.user != ""; path = path.Parent() {
			if queue := a.limits.trees[len(a.limits.trees)-1].queues[path]; queue != nil {
				addSpending(meterKey{queue: path}, queue.Budget, &reading)
				addSpending(meterKey{queue: path, user: key.user}, queue.UserBudget, &reading)
			}
		}
	}
	oldBudgets := ledger.spentBudgets
	ledger.spentBudgets = map[meterKey]spentBudget{}
	for key, status := range statuses {
		oldBudget, wasSpent := oldBudgets[key]
		isUnchanged := wasSpent && oldBudget.status.IsCPUSpent() == status.IsCPUSpent() &&
			oldBudget.status.IsGPUSpent() == status.IsGPUSpent()
		if isUnchanged {
			ledger.spentBudgets[key] = oldBudget
		} else if status.IsCPUSpent() || status.IsGPUSpent() {
			ledger.spentBudgets[key] = spentBudget{*status, a.getCurrentTime()}
		}
	}
}

// checkBudgets verifies that no budget which covers c was spent before c can have been proposed.
func (a *auditor) checkBudgets(app *trackedApp, c *trackedContainer) {
	serverTime := a.cluster.simulator.ServerTime()
	for key, budget := range a.ledger.spentBudgets {
		isCovered := app.queue.IsWithin(key.queue) && (key.user == "" || key.user == app.user)
		isInEffect := a.getCurrentTime().Sub(budget.firstSeenTime) > maxProposalLatency &&
			serverTime < budget.status.GetPeriodEnd()
		if isCovered && isInEffect && budget.status.Blocks(c.Size) {
			a.reportViolation("%s was granted, but a budget of queue %s has been spent since %s: %s",
				c.id, key.queue, budget.firstSeenTime, &budget.status)
		}
	}
}

// checkLedgerAtRest fails the test if the ledger still has an allocation after all jobs have ended.
func (c *Cluster) checkLedgerAtRest() {
	c.t.Helper()
	for _, reading := range c.auditor.ledger.readings {
		if !reading.Allocated.IsZero() {
			c.t.Fatalf("all jobs have ended, but the ledger has an allocation: %s", &reading)
		}
	}
}
