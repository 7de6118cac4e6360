package client

import (
	"context"
	"time"
)

// Budget is the state of a queue's budget in the current period or, if User is set, of that user's user_budget.
type Budget struct {
	// Queue is the queue that sets the budget.
	Queue string `json:"queue"`
	User  string `json:"user,omitempty"`
	// Period is "day", "week", "month", "quarter" or "year".
	Period      string    `json:"period"`
	PeriodStart time.Time `json:"period_start"`
	PeriodEnd   time.Time `json:"period_end"`
	// CPUHours and GPUHours are nil for a resource without a limit.
	CPUHours *BudgetHours `json:"cpu_hours,omitempty"`
	GPUHours *BudgetHours `json:"gpu_hours,omitempty"`
}

// BudgetHours is one resource's part of a Budget. Spent can exceed Limit, because running tasks are not stopped.
type BudgetHours struct {
	Limit     float64 `json:"limit"`
	Spent     float64 `json:"spent"`
	Remaining float64 `json:"remaining"`
}

// UserBudget is a queue's budget for each user. Shares returns each user's spending.
type UserBudget struct {
	Period string `json:"period"`
	// CPUHours and GPUHours are nil for a resource without a limit.
	CPUHours *float64 `json:"cpu_hours,omitempty"`
	GPUHours *float64 `json:"gpu_hours,omitempty"`
	// SpentUserCount counts the users who have reached a limit.
	SpentUserCount int32 `json:"spent_users"`
}

// Share is the fair-share state of a user in a leaf queue or, if User is empty, of a queue. Entitlement, Usage and
// DecayedUsage are fractions of the partition, in the dominant resource.
type Share struct {
	Queue string `json:"queue"`
	User  string `json:"user,omitempty"`
	// Policy orders this entry among its siblings. It is empty for the root queue.
	Policy string  `json:"policy,omitempty"`
	Weight float64 `json:"weight"`
	// Entitlement is the share among the siblings that have jobs. For an entry without jobs, it is the share among all
	// sibling queues, or the share that the user would get.
	Entitlement  float64   `json:"entitlement"`
	Used         Resources `json:"used"`
	Usage        float64   `json:"usage"`
	DecayedUsage float64   `json:"decayed_usage"`
	// Standing is the value by which the policy fairshare orders siblings, lowest first.
	Standing float64 `json:"standing"`
	// Rank is the position among the siblings, from 1. It is 0 for the root queue, and for a user without pending tasks
	// under a policy that orders jobs instead of users.
	Rank int32 `json:"rank"`
	// Budgets lists a queue's own budget, or a user's user_budget in the leaf and in each ancestor.
	Budgets []Budget `json:"budgets,omitempty"`
}

// Shares returns the queue at path and its descendants in partition, parents first. The users who have jobs or past
// usage in a leaf follow it, by rank. An empty path means the root queue, and an empty partition the default partition.
func (c *Client) Shares(ctx context.Context, path, partition string) ([]Share, error) {
	query := queryBuilder{}.withString("queue", path).withString("partition", partition).build()
	return Call[[]Share](ctx, c, Request{Path: "/v1/shares", Query: query})
}
