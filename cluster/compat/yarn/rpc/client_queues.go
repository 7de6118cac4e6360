package rpc

import (
	"context"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// getQueueInfo responds without a queue if none has the name, as YARN does.
func (s *service) getQueueInfo(
	ctx context.Context, _ *api.Caller, request *schema.GetQueueInfoRequest,
) (*schema.GetQueueInfoResponse, error) {
	tree, err := s.GetQueueTree(ctx, messages.ListQueues{})
	if err != nil {
		return nil, err
	}
	path, found := findQueue(tree, request.GetQueue())
	if !found {
		return &schema.GetQueueInfoResponse{}, nil
	}
	info := buildQueueInfo(tree, path)
	if request.GetIncludeChildren() {
		info.Children = listChildQueues(tree, path, request.GetIsRecursive())
	}
	if request.GetIncludeApplications() {
		filter := model.NewFilter()
		filter.Queues, filter.EndedLimit = []messages.QueuePath{path}, 0
		info.Applications, err = s.listApplicationReports(ctx, filter)
	}
	return &schema.GetQueueInfoResponse{Queue: info}, err
}

// findQueue resolves name, which is a path or the last component of exactly one queue's path.
func findQueue(tree *model.QueueTree, name string) (_ messages.QueuePath, found bool) {
	if path := messages.QueuePath(name).GetFullPath(); tree.Settings[path] != nil {
		return path, true
	}
	var matches []messages.QueuePath
	for path := range tree.Settings {
		if path.Name() == name {
			matches = append(matches, path)
		}
	}
	if len(matches) != 1 {
		return "", false
	}
	return matches[0], true
}

func listChildQueues(tree *model.QueueTree, path messages.QueuePath, isRecursive bool) (children []*schema.QueueInfo) {
	for _, childPath := range tree.Children[path] {
		child := buildQueueInfo(tree, childPath)
		if isRecursive {
			child.Children = listChildQueues(tree, childPath, isRecursive)
		}
		children = append(children, child)
	}
	return children
}

// buildQueueInfo describes the queue at path in the default partition, in the form of the Capacity Scheduler.
func buildQueueInfo(tree *model.QueueTree, path messages.QueuePath) *schema.QueueInfo {
	settings, capacities := tree.Settings[path], tree.ComputeCapacities(&tree.Partitions[0], path)
	info := &schema.QueueInfo{
		Name:                    new(path.Name()),
		Path:                    new(string(path)),
		SchedulerType:           new("CapacityScheduler"),
		State:                   schema.QueueState_QUEUE_RUNNING.Enum(),
		Capacity:                new(convertToFraction(capacities.Capacity)),
		MaximumCapacity:         new(convertToFraction(capacities.MaxCapacity)),
		CurrentCapacity:         new(convertToFraction(capacities.UsedCapacity)),
		Weight:                  new(float32(settings.Weight)),
		MaxParallelApplications: new(model.ConvertLimit(settings.MaxRunningApps)),
		AccessibleNodeLabels:    spec.ConvertNames[string](settings.AccessiblePartitions),
		IsPreemptionDisabled:    new(!settings.IsPreemptible),
	}
	if tree.IsStopped(path) {
		info.State = schema.QueueState_QUEUE_STOPPED.Enum()
	}
	if settings.DefaultPartition != "" {
		info.DefaultNodeLabel = new(string(settings.DefaultPartition))
	}
	return info
}
