package rpc

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

func (s *service) getClusterMetrics(
	ctx context.Context, _ *api.Caller, _ *schema.GetClusterMetricsRequest,
) (*schema.GetClusterMetricsResponse, error) {
	nodes, err := s.ListNodes(ctx, "")
	if err != nil {
		return nil, err
	}
	counts := map[messages.NodeState]int32{}
	for i := range nodes {
		counts[nodes[i].State]++
	}
	return &schema.GetClusterMetricsResponse{Metrics: &schema.ClusterMetrics{
		NodeCount:            new(int32(len(nodes)) - counts[messages.NodeLost] - counts[messages.NodeDrained]),
		ActiveNodes:          new(counts[messages.NodeReady]),
		UnhealthyNodes:       new(counts[messages.NodeUnhealthy]),
		LostNodes:            new(counts[messages.NodeLost]),
		DecommissioningNodes: new(counts[messages.NodeDraining]),
		DecommissionedNodes:  new(counts[messages.NodeDrained]),
	}}, nil
}

func (s *service) getClusterNodes(
	ctx context.Context, _ *api.Caller, request *schema.GetClusterNodesRequest,
) (*schema.GetClusterNodesResponse, error) {
	nodes, err := s.ListNodes(ctx, "")
	if err != nil {
		return nil, err
	}
	states := slices.Compact(slices.Sorted(slices.Values(request.States)))
	response := &schema.GetClusterNodesResponse{}
	for i := range nodes {
		report := buildNodeReport(&nodes[i])
		if _, isRequested := slices.BinarySearch(states, report.GetState()); isRequested || len(states) == 0 {
			response.Reports = append(response.Reports, report)
		}
	}
	return response, nil
}

func buildNodeReport(node *messages.NodeView) *schema.NodeReport {
	id := buildNodeID(&node.Info)
	report := &schema.NodeReport{
		NodeId:         id,
		HttpAddress:    new(net.JoinHostPort(id.GetHost(), "0")), // An agent serves no HTTP.
		Rack:           new(model.FormatRack(node.Info.Rack)),
		State:          schema.NodeState(schema.NodeState_value["NODE_"+string(model.GetNodeState(node))]).Enum(),
		UsedResources:  buildResource(node.UsedResources),
		Capability:     buildResource(node.Info.Capacity),
		ContainerCount: new(node.ContainerCount),
		HealthReport:   new(node.Reason),
	}
	if node.State != messages.NodeLost {
		report.LastHealthReportTime = new(time.Now().UnixMilli()) // Node health is evaluated continuously.
	}
	if node.Info.Partition != "" {
		report.Labels = []string{string(node.Info.Partition)}
	}
	return report
}

func (s *service) getResourceTypeInfo(
	ctx context.Context, _ *api.Caller, _ *schema.GetResourceTypeInfoRequest,
) (*schema.GetResourceTypeInfoResponse, error) {
	maximum, err := s.GetMaximumCapability(ctx)
	if err != nil {
		return nil, err
	}
	return &schema.GetResourceTypeInfoResponse{ResourceTypes: listResourceTypes(maximum)}, nil
}
