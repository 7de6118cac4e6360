package api

import (
	"context"

	"github.com/heddle-scheduler/heddle/messages"
)

// PartitionQueues is the state of all queues in one partition.
type PartitionQueues struct {
	Partition messages.Partition
	*messages.QueueList
}

// ListAllQueues lists the queues of the default partition, followed by those of each other partition.
func (s *Server) ListAllQueues(ctx context.Context) ([]PartitionQueues, error) {
	return s.ListQueuesByPartition(ctx, messages.ListQueues{})
}

// ListQueuesByPartition is ListAllQueues with the options of query, whose Partition is ignored.
func (s *Server) ListQueuesByPartition(ctx context.Context, query messages.ListQueues) ([]PartitionQueues, error) {
	partitions := []PartitionQueues{{}}
	for i := 0; i < len(partitions); i++ {
		query.Partition = partitions[i].Partition
		list, err := Ask[*messages.QueueList](ctx, s, messages.PlannerAt(0), new(query))
		if err != nil {
			return nil, err
		}
		if len(list.Queues) == 0 {
			return nil, messages.Fail(messages.CodeUnavailable, "the planner is starting; retry the request")
		}
		partitions[i].QueueList = list
		for _, otherPartition := range list.Partitions {
			if i == 0 && otherPartition != "" {
				partitions = append(partitions, PartitionQueues{Partition: otherPartition})
			}
		}
	}
	return partitions, nil
}
