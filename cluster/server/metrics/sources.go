package metrics

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// Limits on label cardinality. A queue counts once for each partition in which it appears.
const (
	MaxQueues    = 1000
	MaxTriggers  = 2000
	MaxResources = 8
)

func (s Sources) collectJobs(ctx context.Context, samples *sampleList) error {
	list, err := api.Ask[*messages.AppList](ctx, s.API, messages.Apps, &messages.ListApps{Limit: 1})
	for state := messages.Pending; err == nil && state <= messages.Cancelled; state++ {
		family := jobsLive
		if state.IsEnded() {
			family = jobsEnded
		}
		samples.addSample(family, float64(*list.Totals.CounterFor(state)), state.String())
	}
	return err
}

func (s Sources) collectSchedulerCounters(ctx context.Context, samples *sampleList) error {
	counters, err := api.Ask[*messages.SchedulerCounters](ctx, s.API, messages.PlannerAt(0),
		&messages.GetSchedulerCounters{})
	if err != nil {
		return err
	}
	samples.addSample(allocations, float64(counters.GrantCount))
	samples.addSample(releases, float64(counters.ReleaseCount))
	samples.addSample(preemptions, float64(counters.PreemptionCount))
	buckets := map[float64]uint64{}
	for _, bucket := range counters.WaitBuckets {
		buckets[bucket.MaxSeconds] = bucket.WaitCount
	}
	samples.addHistogram(jobWait, counters.WaitCount, counters.WaitSeconds, buckets)
	return nil
}

func (s Sources) collectNodes(ctx context.Context, samples *sampleList) error {
	list, err := api.Ask[*messages.NodeList](ctx, s.API, messages.PlannerAt(0), &messages.ListNodes{})
	if err != nil {
		return err
	}
	counts := map[messages.NodeState]int{
		messages.NodeReady: 0, messages.NodeDraining: 0, messages.NodeDrained: 0, messages.NodeUnhealthy: 0,
		messages.NodeLost: 0,
	}
	for i := range list.Nodes {
		counts[list.Nodes[i].State]++
	}
	for state, count := range counts {
		samples.addSample(nodeCount, float64(count), string(state))
	}
	return nil
}

// addResources adds one sample for cpu (cores), mem (bytes) and each other resource in total, up to MaxResources.
func (s *sampleList) addResources(m *metric, amount, total messages.Resources, labels ...string) {
	s.addSample(m, amount.CPU.Cores(), append(labels, string(messages.CPU))...)
	s.addSample(m, float64(amount.Mem)*(1<<20), append(labels, string(messages.Mem))...)
	count := 2
	total.CPU, total.Mem = 0, 0
	for name := range total.All() {
		count++
		if count <= MaxResources {
			s.addSample(m, float64(amount.Get(name)), append(labels, string(name))...)
		}
	}
}

// queueRow is one queue in one partition.
type queueRow struct {
	*messages.QueueView
	partition *api.PartitionQueues
}

func (r queueRow) getDepth() int { return strings.Count(string(r.Path), ".") }

func (s Sources) collectQueues(ctx context.Context, samples *sampleList) error {
	partitions, err := s.API.ListAllQueues(ctx)
	if err != nil {
		return err
	}
	var rows []queueRow
	for i := range partitions {
		for j := range partitions[i].Queues {
			rows = append(rows, queueRow{&partitions[i].Queues[j], &partitions[i]})
		}
	}
	// The deepest queues are omitted first, because their parents' values include them.
	slices.SortStableFunc(rows, func(a, b queueRow) int { return cmp.Compare(a.getDepth(), b.getDepth()) })
	samples.addSample(omittedSeries, float64(max(0, len(rows)-MaxQueues)), "queues")
	for _, row := range rows[:min(len(rows), MaxQueues)] {
		path, partition := string(row.Path), string(row.partition.Partition)
		if row.Path == messages.RootQueue {
			samples.addResources(capacity, row.partition.TotalResources, row.partition.TotalResources, partition)
		}
		minimum, maximum := row.GetUsableBounds()
		for m, amount := range map[*metric]messages.Resources{
			queueUsed: row.UsedResources, queueReserved: row.ReservedResources, queuePending: row.PendingResources,
			queueShare: row.AttainableShare, queueMin: minimum, queueMax: maximum,
		} {
			samples.addResources(m, amount, row.partition.TotalResources, path, partition)
		}
		samples.addSample(queueTasks, float64(row.PendingTasks), path, partition, messages.Pending.String())
		samples.addSample(queueTasks, float64(row.ContainerCount), path, partition, messages.Running.String())
		if partition == "" {
			samples.addSample(queueJobs, float64(row.PendingApps), path, messages.Pending.String())
			samples.addSample(queueJobs, float64(row.RunningApps), path, messages.Running.String())
			samples.addSample(queueClosed, boolToFloat(row.IsClosed), path)
			samples.addBudgets(row.QueueView)
		}
	}
	return nil
}

func (s *sampleList) addBudgets(queue *messages.QueueView) {
	path := string(queue.Path)
	addBudget := func(resource messages.ResourceName, limitHours, spentHours float64) {
		if limitHours >= 0 {
			s.addSample(budgetLimit, limitHours*time.Hour.Seconds(), path, string(resource))
			s.addSample(budgetSpent, spentHours*time.Hour.Seconds(), path, string(resource))
		}
	}
	if budget := queue.Budget; budget != nil {
		addBudget(messages.CPU, budget.Limit.CPUHours, budget.Spending.CPUHours)
		addBudget(messages.GPU, budget.Limit.GPUHours, budget.Spending.GPUHours)
	}
	if queue.UserBudget != nil {
		s.addSample(spentUsers, float64(queue.SpentUserCount), path)
	}
}

// collectTriggers adds the metrics of the triggers that the caller may list.
func (s Sources) collectTriggers(ctx context.Context, samples *sampleList) error {
	count := 0
	err := s.API.VisitTriggers(ctx, api.GetCaller(ctx).Caller, func(view *messages.TriggerView) error {
		count++
		if count <= MaxTriggers {
			name := string(view.Spec.Name)
			samples.addSample(triggerCreated, view.CreationTime.Sub(0).Seconds(), name)
			samples.addSample(triggerSuccess, view.LastSuccess.Sub(0).Seconds(), name)
			samples.addSample(triggerNext, view.NextDueTime.Sub(0).Seconds(), name)
			samples.addSample(triggerPaused, boolToFloat(view.IsPaused), name)
			samples.addSample(triggerOpenRuns, float64(view.OpenRunCount), name)
		}
		return nil
	})
	if err == nil {
		samples.addSample(omittedSeries, float64(max(0, count-MaxTriggers)), "triggers")
	}
	return err
}
