package application

import "github.com/heddle-scheduler/heddle/messages"

// spentBudgetIndex holds the first planner's latest SpentBudgets. The key of a queue's total budget has no user.
type spentBudgetIndex map[queueUser]*messages.BudgetStatus

func indexSpentBudgets(list *messages.SpentBudgets) spentBudgetIndex {
	index := make(spentBudgetIndex, len(list.Budgets))
	for i := range list.Budgets {
		budget := &list.Budgets[i]
		index[queueUser{budget.Queue, budget.User}] = budget
	}
	return index
}

// addWaitReason sets the wait reason in summary if a spent budget, and no other reason, blocks the job's pending tasks.
func (index spentBudgetIndex) addWaitReason(summary *messages.AppSummary) {
	listing := summary.Listing
	if len(index) == 0 || listing == nil || listing.WaitReason != "" || summary.Counts.Pending == 0 {
		return
	}
	for queue := summary.Queue; queue != ""; queue = queue.Parent() {
		for _, user := range [...]messages.UserName{"", summary.User} {
			if budget := index[queueUser{queue, user}]; budget != nil && budget.Blocks(listing.TaskSize) {
				summary.Listing = new(*listing) // The directory shares the original.
				summary.Listing.WaitReason = messages.ReasonGPUBudget
				if budget.IsCPUSpent() {
					summary.Listing.WaitReason = messages.ReasonBudget
				}
				return
			}
		}
	}
}
