package api

import (
	"cmp"
	"context"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

type sharesInput struct {
	Queue     string `query:"queue" maxLength:"1000" doc:"Includes its descendant queues. The default is root."`
	Partition string `query:"partition" maxLength:"200"`
}

func (s *Server) listShares(ctx context.Context, _ *Caller, input *sharesInput) ([]client.Share, error) {
	path, exists, err := s.resolveQueueName(ctx, messages.QueuePath(input.Queue))
	if err != nil {
		return nil, err
	}
	if !exists {
		return nil, newUnknownQueueError(path)
	}
	list, err := Ask[*messages.ShareList](ctx, s, messages.PlannerAt(0),
		&messages.GetShares{Queue: cmp.Or(path, messages.RootQueue), Partition: spec.ParsePartition(input.Partition)})
	if err != nil {
		return nil, err
	}
	return mapSlice(list.Shares, convertShare), nil
}

func convertShare(view *messages.ShareView) client.Share {
	return client.Share{
		Queue: string(view.Queue), User: string(view.User), Policy: string(view.Order), Weight: view.Weight,
		Entitlement: view.EntitledShare, Used: ConvertResources(view.UsedResources), Usage: view.CurrentShare,
		DecayedUsage: view.DecayedShare, Standing: view.Standing, Rank: view.Rank,
		Budgets: mapSlice(view.Budgets, convertBudget),
	}
}

func convertBudget(status *messages.BudgetStatus) client.Budget {
	convertHours := func(limit, spent float64) *client.BudgetHours {
		if limit < 0 {
			return nil
		}
		return &client.BudgetHours{Limit: limit, Spent: spent, Remaining: max(0, limit-spent)}
	}
	return client.Budget{
		Queue: string(status.Queue), User: string(status.User), Period: string(status.Limit.Period),
		PeriodStart: status.Spending.PeriodStart.Std(), PeriodEnd: status.GetPeriodEnd().Std(),
		CPUHours: convertHours(status.Limit.CPUHours, status.Spending.CPUHours),
		GPUHours: convertHours(status.Limit.GPUHours, status.Spending.GPUHours),
	}
}

func convertQueueBudget(view *messages.QueueView) *client.Budget {
	if view.Budget == nil {
		return nil
	}
	return new(convertBudget(view.Budget))
}

func convertUserBudget(view *messages.QueueView) *client.UserBudget {
	limit := view.UserBudget
	if limit == nil {
		return nil
	}
	convertLimit := func(hours float64) *float64 {
		if hours < 0 {
			return nil
		}
		return &hours
	}
	return &client.UserBudget{
		Period: string(limit.Period), CPUHours: convertLimit(limit.CPUHours), GPUHours: convertLimit(limit.GPUHours),
		SpentUserCount: view.SpentUserCount,
	}
}
