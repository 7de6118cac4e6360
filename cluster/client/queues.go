package client

import (
	"context"
	"net/http"
)

// Queue is one queue's state in one partition.
type Queue struct {
	Path string `json:"path"`
	// State is "open" or "closed".
	State string `json:"state"`
	// Leaf reports that the queue contains jobs, not child queues.
	Leaf   bool    `json:"leaf"`
	Policy string  `json:"policy"`
	Weight float64 `json:"weight"`

	Used     Resources `json:"used"`
	Reserved Resources `json:"reserved"`
	Pending  Resources `json:"pending"`
	// Share is the queue's fair share among active queues, and SteadyShare its fair share among all queues. Where
	// the Min of siblings adds up to more than their parent's share, they divide it in proportion to Min.
	Share       Resources `json:"share"`
	SteadyShare Resources `json:"steady_share"`
	Min         Resources `json:"min"`
	Max         Resources `json:"max"`
	MasterUsed  Resources `json:"master_used"`
	// IsBarred reports that the queue may not use the partition. Min and Max are then zero.
	IsBarred bool `json:"barred,omitempty"`

	// RunningApps and PendingApps count the jobs that name, request or use the partition.
	RunningApps  int32 `json:"running_apps"`
	PendingApps  int32 `json:"pending_apps"`
	Containers   int32 `json:"containers"`
	PendingTasks int64 `json:"pending_tasks"`
	Reservations int32 `json:"reservations"`

	// Budget and UserBudget cover all partitions. Each is nil if the queue sets none.
	Budget     *Budget     `json:"budget,omitempty"`
	UserBudget *UserBudget `json:"user_budget,omitempty"`
}

// QueueList is the queues of one partition, parents first.
type QueueList struct {
	Queues []Queue `json:"queues"`
	// Total is the capacity of the partition.
	Total Resources `json:"total"`
	// Partitions lists all partitions of the cluster.
	Partitions []string `json:"partitions"`
}

// Queues returns the state of each queue in partition. An empty partition means the default partition.
func (c *Client) Queues(ctx context.Context, partition string) (QueueList, error) {
	return Call[QueueList](ctx, c, Request{Path: "/v1/queues", Query: queryBuilder{}.withString("partition", partition).build()})
}

// CloseQueue makes the queue at path, and its descendants, reject new jobs. Existing jobs are unaffected.
func (c *Client) CloseQueue(ctx context.Context, path string) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: "/v1/queues/" + escapePathSegment(path) + "/close", Repeatable: true})
}

// OpenQueue undoes CloseQueue.
func (c *Client) OpenQueue(ctx context.Context, path string) error {
	return c.Do(ctx, Request{Method: http.MethodPost, Path: "/v1/queues/" + escapePathSegment(path) + "/open", Repeatable: true})
}
