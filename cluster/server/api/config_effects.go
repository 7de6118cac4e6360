package api

import (
	"context"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors/policy"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxListedVictims bounds the number of preempted tasks that a plan lists.
const maxListedVictims = 1000

// simulateConfig adds to plan the effects that newConfig would have on the current workload.
func (s *Server) simulateConfig(ctx context.Context, newConfig *messages.Config, plan *client.ConfigPlan) error {
	currentConfig, err := s.getCurrentConfig(ctx)
	if err != nil {
		return err
	}
	snapshot, err := Ask[*messages.Snapshot](ctx, s, messages.PlannerAt(0), &messages.GetSnapshot{})
	if err != nil {
		return err
	}
	for _, queue := range currentConfig.Queues {
		if queue.IsAutoCreated && newConfig.GetChain(queue.Path) == nil && newConfig.GetChain(queue.Path.Parent()) != nil {
			newConfig.Queues = append(newConfig.Queues, queue)
		}
	}
	now := messages.TimeOf(time.Now())
	currentEngine := policy.RestoreEngine(snapshot, currentConfig, now)
	nextEngine, victims := policy.SimulateConfig(snapshot, newConfig, now)
	for _, partition := range currentEngine.ListQueues("").Partitions {
		previousViews := map[messages.QueuePath]messages.QueueView{}
		for _, view := range currentEngine.ListQueues(partition).Queues {
			previousViews[view.Path] = view
		}
		for _, view := range nextEngine.ListQueues(partition).Queues {
			previousView := previousViews[view.Path]
			previousShare, share := previousView.AttainableShare, view.AttainableShare
			if view.IsLeaf && (view.UsedResources != previousView.UsedResources || share != previousShare) {
				plan.Effects = append(plan.Effects, client.QueueEffect{
					Queue: string(view.Path), Partition: string(partition),
					ShareBefore: ConvertResources(previousShare), ShareAfter: ConvertResources(share),
					Gains: ConvertResources(view.UsedResources.ExcessOver(previousView.UsedResources)),
					Loses: ConvertResources(previousView.UsedResources.ExcessOver(view.UsedResources)),
				})
			}
		}
	}
	plan.Preemptions, plan.Warnings = len(victims), nextEngine.ListWarnings()
	plan.Victims, err = s.describeVictims(ctx, victims[:min(len(victims), maxListedVictims)])
	return err
}

func (s *Server) describeVictims(
	ctx context.Context, victims []policy.Victim,
) (descriptions []client.Victim, err error) {
	runningTasks := map[messages.AppID][]messages.Task{}
	for _, victim := range victims {
		if _, isCached := runningTasks[victim.App]; !isCached {
			runningTasks[victim.App], err = s.listRunningTasks(ctx, victim.App)
			if err != nil {
				return nil, err
			}
		}
		tasks := runningTasks[victim.App]
		index := slices.IndexFunc(tasks, func(t messages.Task) bool {
			return len(t.Attempts) > 0 && t.Attempts[len(t.Attempts)-1].Container.Serial == victim.Serial
		})
		if index >= 0 {
			descriptions = append(descriptions, client.Victim{
				App: client.AppID(victim.App.String()), Task: int32(tasks[index].Index), Queue: string(victim.Queue),
				Node: string(victim.Node), For: client.AppID(victim.PreemptorId.String()),
			})
		}
	}
	return descriptions, nil
}

// listRunningTasks returns the running tasks of job id, or none if the job has ended.
func (s *Server) listRunningTasks(ctx context.Context, id messages.AppID) (tasks []messages.Task, err error) {
	for query := (messages.ListTasks{State: messages.Running}); ; {
		page, err := Ask[*messages.TaskList](ctx, s, id.Address(), &query)
		if HasCode(err, messages.CodeEnded) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		tasks, query.StartIndex = append(tasks, page.Tasks...), page.NextIndex
		if page.NextIndex == 0 {
			return tasks, nil
		}
	}
}
