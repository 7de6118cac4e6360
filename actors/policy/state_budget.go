package policy

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// budgetState holds an account for each configured budget. The accounts are derived from the users' meters, so they
// are not durable.
type budgetState struct {
	accounts      map[budgetKey]*budgetAccount
	dirtyAccounts []*budgetAccount
	// nextCheck is a lower bound of the wall-clock time at which an account becomes spent or is reset. Zero means never.
	nextCheck messages.Time
	// isSpentListReported is cleared whenever the result of TakeSpentBudgets changes.
	isSpentListReported bool
}

// budgetKey identifies the budget of a queue or, if user is set, that user's account under the queue's user_budget.
type budgetKey struct {
	queue messages.QueuePath
	user  messages.UserName
}

// budgetAccount sums the spending of the meters that one budget covers, in all partitions.
type budgetAccount struct {
	// status.Spending is the spending at updateTime, on the monotonic clock. allocated has been constant since then.
	status      messages.BudgetStatus
	updateTime  messages.Time
	allocated   messages.Resources
	periodIndex int
	// spent is the state that the indexes reflect. Only checkBudgets changes it, so it is constant during a plan.
	spent   spentResources
	isDirty bool
}

type spentResources struct{ cpu, gpu bool }

func getSpentResources(status *messages.BudgetStatus) spentResources {
	return spentResources{cpu: status.IsCPUSpent(), gpu: status.IsGPUSpent()}
}

func (b *budgetAccount) blocks(size messages.Resources) bool {
	return b.spent.cpu && size.CPU > 0 || b.spent.gpu && size.GPU > 0
}

// getBudgets returns the accounts that apply to a's application.
func (a *ask) getBudgets() []*budgetAccount { return a.appState.userState.meter.budgets }

// isOverBudget reports whether a needs a resource whose budget is spent.
func (a *ask) isOverBudget() bool {
	for _, account := range a.getBudgets() {
		if account.blocks(a.Size) {
			return true
		}
	}
	return false
}

// getBudgetStatus returns the account's status at the current time.
func (e *Engine) getBudgetStatus(account *budgetAccount) messages.BudgetStatus {
	status := account.status
	e.accrueSpending(&status.Spending, account.periodIndex, account.allocated, e.monotonicNow.Sub(account.updateTime), 0)
	return status
}

func (e *Engine) advanceAccount(account *budgetAccount) {
	if account.updateTime != e.monotonicNow {
		account.status, account.updateTime = e.getBudgetStatus(account), e.monotonicNow
	}
}

func (e *Engine) markAccountDirty(account *budgetAccount) {
	if !account.isDirty {
		account.isDirty = true
		e.metering.budgets.dirtyAccounts = append(e.metering.budgets.dirtyAccounts, account)
	}
}

// ensureAccount returns the account for key, creating it with limit and no spending if needed.
func (e *Engine) ensureAccount(key budgetKey, limit *messages.Budget) *budgetAccount {
	budgets := &e.metering.budgets
	account := budgets.accounts[key]
	if account == nil {
		account = &budgetAccount{
			status:     messages.BudgetStatus{Queue: key.queue, User: key.user, Limit: *limit},
			updateTime: e.monotonicNow, periodIndex: slices.Index(messages.Periods[:], limit.Period),
		}
		account.status.Spending.PeriodStart = e.getCurrentPeriods()[account.periodIndex].start
		account.spent = getSpentResources(&account.status) // A limit of zero is always spent.
		budgets.accounts[key] = account
		budgets.isSpentListReported = budgets.isSpentListReported && account.spent == spentResources{}
	}
	return account
}

// attachBudgets sets the accounts of userMeter. It follows the queue's path, so the usage of a removed queue still
// counts toward the budgets of its ancestors.
func (e *Engine) attachBudgets(userMeter *usageMeter) {
	userMeter.budgets = nil
	for m := userMeter.parent; m != nil; m = m.parent {
		q := e.queues[m.queue]
		if q != nil && q.UserBudget != nil {
			userMeter.budgets = append(userMeter.budgets, e.ensureAccount(budgetKey{q.Path, userMeter.user}, q.UserBudget))
		}
		if q != nil && q.Budget != nil {
			userMeter.budgets = append(userMeter.budgets, e.ensureAccount(budgetKey{queue: q.Path}, q.Budget))
		}
	}
}

// rebuildBudgets recomputes every account from the configuration and the meters.
func (e *Engine) rebuildBudgets() {
	budgets := &e.metering.budgets
	oldAccounts := budgets.accounts
	hasBudget := func(q messages.Queue) bool { return q.Budget != nil || q.UserBudget != nil }
	if len(oldAccounts) == 0 && !slices.ContainsFunc(e.config.Queues, hasBudget) {
		return
	}
	*budgets = budgetState{accounts: map[budgetKey]*budgetAccount{}, isSpentListReported: budgets.isSpentListReported}
	for _, q := range e.queues {
		if q.Budget != nil {
			e.ensureAccount(budgetKey{queue: q.Path}, q.Budget)
		}
	}
	for _, m := range e.listMeters() {
		if m.user == "" {
			continue
		}
		e.attachBudgets(m)
		for _, account := range m.budgets {
			spending, sum := e.getSpending(m, account.periodIndex), &account.status.Spending
			sum.CPUHours, sum.GPUHours = sum.CPUHours+spending.CPUHours, sum.GPUHours+spending.GPUHours
			account.allocated = account.allocated.Add(m.allocated)
		}
	}
	for key, account := range budgets.accounts {
		account.spent = spentResources{}
		if oldAccount := oldAccounts[key]; oldAccount != nil {
			account.spent = oldAccount.spent
		}
		e.markAccountDirty(account)
	}
	for key, oldAccount := range oldAccounts {
		if budgets.accounts[key] == nil && oldAccount.spent != (spentResources{}) {
			budgets.isSpentListReported = false
			e.refreshBudgetedApps(func(*usageMeter) bool { return true })
			break
		}
	}
}

// checkBudgets updates the spent state of the accounts that may have changed, and their applications.
func (e *Engine) checkBudgets() {
	budgets := &e.metering.budgets
	accounts := budgets.dirtyAccounts
	if budgets.nextCheck != 0 && e.now >= budgets.nextCheck {
		accounts, budgets.nextCheck = slices.Collect(maps.Values(budgets.accounts)), 0
	}
	if len(accounts) == 0 {
		return
	}
	changedAccounts := map[*budgetAccount]bool{}
	for _, account := range accounts {
		e.advanceAccount(account)
		account.isDirty = false
		if spent := getSpentResources(&account.status); spent != account.spent {
			account.spent, changedAccounts[account] = spent, true
		}
		if changeTime := e.predictSpentChange(account); changeTime != 0 {
			budgets.nextCheck = min(cmp.Or(budgets.nextCheck, changeTime), changeTime)
		}
	}
	budgets.dirtyAccounts = budgets.dirtyAccounts[:0]
	if len(changedAccounts) > 0 {
		budgets.isSpentListReported, e.metering.ledger.isUpdateUrgent = false, true
		e.refreshBudgetedApps(func(meter *usageMeter) bool {
			return slices.ContainsFunc(meter.budgets, func(account *budgetAccount) bool { return changedAccounts[account] })
		})
	}
}

// predictSpentChange returns a lower bound of the time at which account.spent changes under a constant allocation, or
// zero if it never does. The account must have been advanced.
func (e *Engine) predictSpentChange(account *budgetAccount) messages.Time {
	status, delay := &account.status, messages.Never
	untilReset := e.getCurrentPeriods()[account.periodIndex].end.Sub(e.now)
	addLimit := func(limitHours, spentHours, allocatedUnits float64) {
		switch {
		case limitHours <= 0:
		case spentHours >= limitHours:
			delay = min(delay, untilReset)
		case allocatedUnits > 0:
			untilSpent := math.Ceil((limitHours - spentHours) / allocatedUnits * float64(time.Hour))
			delay = min(delay, messages.Duration(min(max(untilSpent, float64(time.Millisecond)), float64(untilReset))))
		}
	}
	addLimit(status.Limit.CPUHours, status.Spending.CPUHours, float64(account.allocated.CPU)/float64(messages.Core))
	addLimit(status.Limit.GPUHours, status.Spending.GPUHours, float64(account.allocated.GPU))
	if delay == messages.Never {
		return 0
	}
	return e.now.Add(delay)
}

// refreshBudgetedApps reindexes the applications whose meter isAffected, after a change in their budgets' spent state.
func (e *Engine) refreshBudgetedApps(isAffected func(*usageMeter) bool) {
	e.preemption.hasStateChanged = true
	for _, id := range actors.SortedKeys(e.apps) {
		a := e.apps[id]
		if len(a.asks) == 0 || !isAffected(a.asks[0].appState.userState.meter) {
			continue
		}
		e.updateBudgetBlock(a)
		e.resumeApp(a)
		if _, isInfeasible := e.admission.infeasibleApps[a]; isInfeasible {
			delete(e.admission.infeasibleApps, a)
			e.updateAdmission(a)
		}
		e.revokeSlotIfOverBudget(a)
	}
}

// revokeSlotIfOverBudget frees the slot of an unstarted application that its budgets block.
func (e *Engine) revokeSlotIfOverBudget(a *app) {
	_, hasUnusedSlot := e.admission.unstartedApps[a]
	if hasUnusedSlot && !a.hasContainers() && slices.ContainsFunc(a.asks, (*ask).isOverBudget) {
		e.revokeSlot(a)
	}
}

// RequestSpentBudgets makes the next call of TakeSpentBudgets return the list.
func (e *Engine) RequestSpentBudgets() { e.metering.budgets.isSpentListReported = false }

// TakeSpentBudgets returns the spent budgets, or nil if they are the same as at the last call. It must be called
// directly after Plan.
func (e *Engine) TakeSpentBudgets() *messages.SpentBudgets {
	budgets := &e.metering.budgets
	if budgets.isSpentListReported {
		return nil
	}
	budgets.isSpentListReported = true
	list := &messages.SpentBudgets{}
	for _, account := range budgets.accounts {
		if account.spent != (spentResources{}) {
			list.Budgets = append(list.Budgets, e.getBudgetStatus(account))
		}
	}
	slices.SortFunc(list.Budgets, func(a, b messages.BudgetStatus) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.User, b.User))
	})
	return list
}
