package model

import (
	"cmp"
	"context"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// NodeState is the name of a value of YARN's NodeState.
type NodeState string

var nodeStates = map[messages.NodeState]NodeState{
	messages.NodeReady: "RUNNING", messages.NodeUnhealthy: "UNHEALTHY", messages.NodeLost: "LOST",
	messages.NodeDraining: "DECOMMISSIONING", messages.NodeDrained: "DECOMMISSIONED",
}

// GetNodeState returns YARN's state of node.
func GetNodeState(node *messages.NodeView) NodeState { return nodeStates[node.State] }

// FormatRack returns YARN's name of rack, which is a path.
func FormatRack(rack messages.Rack) string {
	return "/" + strings.TrimPrefix(string(cmp.Or(rack, "default-rack")), "/")
}

// ListNodes returns the node with name, or all nodes if name is empty.
func (c Cluster) ListNodes(ctx context.Context, name messages.NodeName) ([]messages.NodeView, error) {
	list, err := api.Ask[*messages.NodeList](ctx, c.Server, messages.PlannerAt(0), &messages.ListNodes{Name: name})
	if err != nil {
		return nil, err
	}
	return list.Nodes, nil
}

// GetMaximumCapability returns the largest amount of each resource that a container can have, in whole cores.
func (c Cluster) GetMaximumCapability(ctx context.Context) (messages.Resources, error) {
	var maxCapability messages.Resources
	config, err := api.Ask[*messages.Config](ctx, c.Server, messages.Queues, &messages.GetConfig{})
	if err != nil {
		return maxCapability, err
	}
	nodes, err := c.ListNodes(ctx, "")
	if err != nil {
		return maxCapability, err
	}
	for i := range nodes {
		if nodes[i].State != messages.NodeLost {
			maxCapability = maxCapability.Max(nodes[i].Info.Capacity)
		}
	}
	maxCapability = maxCapability.Combine(config.Allocation.Max,
		func(node, allowedAmount int64) int64 { return cmp.Or(min(node, allowedAmount), node, allowedAmount) })
	maxCapability.CPU -= maxCapability.CPU % messages.Core
	return maxCapability, nil
}
