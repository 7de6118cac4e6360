package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/heddle-scheduler/heddle/messages"
)

func (x *explainer) explainBudgets(pendingAsk *ask) {
	for _, account := range pendingAsk.getBudgets() {
		status := x.getBudgetStatus(account)
		if account.spent.cpu && pendingAsk.Size.CPU > 0 {
			x.explainBudget(&status, messages.ReasonBudget, "core-hours", status.Spending.CPUHours, status.Limit.CPUHours)
		}
		if account.spent.gpu && pendingAsk.Size.GPU > 0 {
			x.explainBudget(&status, messages.ReasonGPUBudget, "GPU-hours", status.Spending.GPUHours, status.Limit.GPUHours)
		}
	}
}

func (x *explainer) explainBudget(
	status *messages.BudgetStatus, code messages.ReasonCode, unit string, spentHours, limitHours float64,
) {
	spender, key := "queue "+string(status.Queue), "budget"
	if status.User != "" {
		spender, key = fmt.Sprintf("user %s in queue %s", status.User, status.Queue), "user_budget"
	}
	if limitHours == 0 {
		x.addReason(code, "%s has a %s of 0 %s; raise it, or move the job", spender, key, unit)
		return
	}
	x.addReason(code, "%s has spent %s %s this %s, and its %s is %s; the job can start when the next "+
		"%s begins at %s, or the %s is raised", spender, messages.FormatHours(spentHours), unit, status.Limit.Period, key,
		strconv.FormatFloat(limitHours, 'f', -1, 64), status.Limit.Period, status.GetPeriodEnd(), key)
}

// awaitsSlot reports whether a limit on running applications blocks a. An application that only a budget blocks has
// no slot either, but gets one when the budget is reset.
func (a *ask) awaitsSlot() bool {
	owner := a.getApp()
	return !owner.isRunnable &&
		(!a.isOverBudget() || len(a.getEngine().listReachedLimits(admissionKey{owner.queue, owner.info.User})) > 0)
}

// postponeForBudgets returns the start time of pendingAsk, given that resources are available at startTime. A budget
// that is spent by then postpones the start to its next period. Zero means unknown.
func (e *Engine) postponeForBudgets(pendingAsk *ask, startTime messages.Time) messages.Time {
	if startTime == 0 {
		return 0
	}
	postponedTime := startTime
	for _, account := range pendingAsk.getBudgets() {
		status := e.getBudgetStatus(account)
		if unspentStatus := (messages.BudgetStatus{Limit: status.Limit}); unspentStatus.Blocks(pendingAsk.Size) {
			return 0
		}
		e.addRunningSpending(account, &status.Spending, startTime)
		if status.Blocks(pendingAsk.Size) {
			postponedTime = max(postponedTime, status.GetPeriodEnd())
		}
	}
	return postponedTime
}

// addRunningSpending adds to spending what the account's containers spend from now until endTime or their time limits.
func (e *Engine) addRunningSpending(account *budgetAccount, spending *messages.Spending, endTime messages.Time) {
	if endTime <= e.now || account.allocated.IsZero() {
		return
	}
	for _, p := range e.partitions {
		for _, n := range p.nodes {
			for _, c := range n.containers {
				if slices.Contains(c.appState.userState.meter.budgets, account) {
					spending.Accrue(c.Size, max(0, min(cmp.Or(c.ExpectedEnd, endTime), endTime).Sub(e.now)))
				}
			}
		}
	}
}

// addBudgetViews sets the budget fields of views, which has an entry for every queue.
func (e *Engine) addBudgetViews(views map[*queue]*messages.QueueView) {
	for q, view := range views {
		view.UserBudget = q.UserBudget
	}
	for key, account := range e.metering.budgets.accounts {
		view := views[e.queues[key.queue]]
		if key.user == "" {
			view.Budget = new(e.getBudgetStatus(account))
		} else if account.spent != (spentResources{}) {
			view.SpentUserCount++
		}
	}
}
