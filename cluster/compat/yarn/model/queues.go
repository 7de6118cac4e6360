package model

import (
	"context"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// QueueTree contains the queues' settings and their state in each partition, the default partition first.
type QueueTree struct {
	calculator messages.Calculator
	Settings   map[messages.QueuePath]*messages.Queue
	Children   map[messages.QueuePath][]messages.QueuePath
	Partitions []Partition
}

// Partition is the capacity of one partition and the state of each queue in it.
type Partition struct {
	Name  messages.Partition
	Total messages.Resources
	Views map[messages.QueuePath]messages.QueueView
}

// GetQueueTree returns the queues, with the details that query selects.
func (c Cluster) GetQueueTree(ctx context.Context, query messages.ListQueues) (*QueueTree, error) {
	config, err := api.Ask[*messages.Config](ctx, c.Server, messages.Queues, &messages.GetConfig{})
	if err != nil {
		return nil, err
	}
	lists, err := c.ListQueuesByPartition(ctx, query)
	t := &QueueTree{
		calculator: config.Calculator, Settings: map[messages.QueuePath]*messages.Queue{},
		Children: map[messages.QueuePath][]messages.QueuePath{},
	}
	for i := range config.Queues {
		path := config.Queues[i].Path
		t.Settings[path] = &config.Queues[i]
		t.Children[path.Parent()] = append(t.Children[path.Parent()], path)
	}
	for _, list := range lists {
		p := Partition{list.Partition, list.TotalResources, map[messages.QueuePath]messages.QueueView{}}
		for _, view := range list.Queues {
			p.Views[view.Path] = view
		}
		t.Partitions = append(t.Partitions, p)
	}
	return t, err
}

// ComputePercent returns part as a percentage of total, by the configured resource calculator.
func (t *QueueTree) ComputePercent(part, total messages.Resources) float64 {
	maxFraction := 0.0
	for name, amount := range total.All() {
		if name == messages.Mem || t.calculator != messages.ByMemory {
			maxFraction = max(maxFraction, ComputePercent(part.Get(name), amount))
		}
	}
	return maxFraction
}

// GetGuarantee returns YARN's "capacity" of the queue at path: its min under the capacity order, else its steady share.
func (t *QueueTree) GetGuarantee(p *Partition, path messages.QueuePath) messages.Resources {
	switch parent := t.Settings[path.Parent()]; {
	case parent == nil:
		return p.Total
	case parent.Order == messages.OrderCapacity:
		return p.Views[path].Min
	}
	return p.Views[path].SteadyShare
}

// Capacities are percentages of the parent's capacity or, if absolute, of the partition's.
type Capacities struct {
	Capacity             float64 `json:"capacity"`
	UsedCapacity         float64 `json:"usedCapacity"`
	MaxCapacity          float64 `json:"maxCapacity"`
	AbsoluteCapacity     float64 `json:"absoluteCapacity"`
	AbsoluteUsedCapacity float64 `json:"absoluteUsedCapacity"`
	AbsoluteMaxCapacity  float64 `json:"absoluteMaxCapacity"`
}

// ComputeCapacities returns the capacities of the queue at path in p.
func (t *QueueTree) ComputeCapacities(p *Partition, path messages.QueuePath) Capacities {
	view, guarantee := p.Views[path], t.GetGuarantee(p, path)
	c := Capacities{
		UsedCapacity:         t.ComputePercent(view.UsedResources, guarantee),
		AbsoluteUsedCapacity: t.ComputePercent(view.UsedResources, p.Total),
	}
	if path == messages.RootQueue {
		c.Capacity, c.MaxCapacity, c.AbsoluteCapacity, c.AbsoluteMaxCapacity = 100, 100, 100, 100
		return c
	}
	// A resource without a maximum is unlimited, so the lowest percentage represents the maximum.
	computeLowestPercent := func(maximum, total messages.Resources) float64 {
		minimum := 100.0
		for name, amount := range total.All() {
			minimum = min(minimum, ComputePercent(maximum.Get(name), amount))
		}
		return minimum
	}
	// Use memory alone, because a share of a few GPUs has a much larger rounding error.
	if guarantee.Mem > 0 {
		guarantee = messages.Resources{Mem: guarantee.Mem}
	}
	c.Capacity = t.ComputePercent(guarantee, t.GetGuarantee(p, path.Parent()))
	c.AbsoluteCapacity = t.ComputePercent(guarantee, p.Total)
	c.MaxCapacity = computeLowestPercent(view.Max, p.Views[path.Parent()].Max)
	c.AbsoluteMaxCapacity = computeLowestPercent(view.Max, p.Total)

	// Report a configured percentage exactly, not after rounding to whole MiB.
	parentCapacities, settings := t.ComputeCapacities(p, path.Parent()), t.Settings[path]
	minimum, maximum := settings.Min, settings.Max
	for _, limits := range settings.Partitions {
		if limits.Partition == p.Name {
			minimum, maximum = limits.Min, limits.Max
		}
	}
	parent := t.Settings[path.Parent()]
	usesConfiguredMinimum := parent.Order == messages.OrderCapacity && !parent.IsAutoCreated
	if configuredPercent, ok := getPercentOfParent(minimum); ok && usesConfiguredMinimum {
		c.Capacity, c.AbsoluteCapacity = configuredPercent, configuredPercent*parentCapacities.AbsoluteCapacity/100
	}
	if configuredPercent, ok := getPercentOfParent(maximum); ok {
		c.MaxCapacity = configuredPercent
		c.AbsoluteMaxCapacity = configuredPercent * parentCapacities.AbsoluteMaxCapacity / 100
	}
	return c
}

func getPercentOfParent(a messages.Amount) (float64, bool) {
	if len(a.Bounds) != 1 || a.Bounds[0].Resource != "" || a.Bounds[0].IsRelativeToCluster {
		return 0, false
	}
	return a.Bounds[0].Percent, true
}

// IsStopped reports whether the queue at path or one of its ancestors is closed.
func (t *QueueTree) IsStopped(path messages.QueuePath) bool {
	for ancestor := path; ancestor != ""; ancestor = ancestor.Parent() {
		if t.Settings[ancestor].IsClosed {
			return true
		}
	}
	return false
}

// ComputeUsagePercentages returns job's usage as a percentage of its queue's capacity, and of the cluster's.
func (t *QueueTree) ComputeUsagePercentages(job *messages.AppSummary) (queuePercent, clusterPercent float64) {
	p := &t.Partitions[0]
	return t.ComputePercent(job.UsedResources, t.GetGuarantee(p, job.Queue)), t.ComputePercent(job.UsedResources, p.Total)
}
