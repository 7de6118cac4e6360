package rest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// hadoopVersion is the Hadoop release whose response formats are served.
const hadoopVersion = "3.2.0"

type resource struct {
	Memory int64 `json:"memory"`
	VCores int64 `json:"vCores"`
}

// newResource converts r to YARN's form.
func newResource(r messages.Resources) resource {
	return resource{int64(r.Mem), model.ConvertToVirtualCores(r)}
}

// subtract returns r minus o, floored at zero, so that used and available whole cores add up to the total.
func (r resource) subtract(o resource) resource {
	return resource{max(0, r.Memory-o.Memory), max(0, r.VCores-o.VCores)}
}

func (s *service) handleInfo(*http.Request) (any, error) {
	status := s.Status()
	return jsonObject{"clusterInfo": jsonObject{
		"id": s.ID, "startedOn": status.Since.UnixMilli(), "state": "STARTED", "haState": "ACTIVE",
		"resourceManagerVersion": hadoopVersion, "hadoopVersion": hadoopVersion,
		"resourceManagerBuildVersion": strings.TrimSpace("Heddle " + status.Version),
	}}, nil
}

func (s *service) handleMetrics(r *http.Request) (any, error) {
	jobs, err := api.Ask[*messages.AppList](r.Context(), s.Server, messages.Apps, &messages.ListApps{Limit: 1})
	if err != nil {
		return nil, err
	}
	nodes, err := s.ListNodes(r.Context(), "")
	if err != nil {
		return nil, err
	}
	partitions, err := s.ListAllQueues(r.Context())
	if err != nil {
		return nil, err
	}
	var capacity, usedResources, reservedResources messages.Resources
	var runningCount, reservations, pendingCount int64
	states := map[messages.NodeState]int{}
	for i := range nodes {
		node := &nodes[i]
		states[node.State]++
		if isSchedulable(node) {
			capacity = capacity.Add(node.Info.Capacity)
		} else if node.State != messages.NodeLost {
			capacity = capacity.Add(node.UsedResources)
		}
		usedResources, reservedResources, runningCount = usedResources.Add(node.UsedResources),
			reservedResources.Add(node.ReservedResources), runningCount+int64(node.ContainerCount)
	}
	for _, partition := range partitions {
		root := &partition.Queues[0]
		reservations, pendingCount = reservations+int64(root.ReservationCount), pendingCount+root.PendingTasks
	}
	total, allocatedResources, reservedTotal, counts := newResource(capacity), newResource(usedResources),
		newResource(reservedResources), jobs.Totals
	availableResources := total.subtract(allocatedResources)
	return jsonObject{"clusterMetrics": jsonObject{
		"appsSubmitted": counts.GetTotalCount(), "appsCompleted": counts.Succeeded, "appsPending": counts.Pending,
		"appsRunning": counts.Running, "appsFailed": counts.Failed, "appsKilled": counts.Cancelled,
		"reservedMB": reservedTotal.Memory, "availableMB": availableResources.Memory,
		"allocatedMB": allocatedResources.Memory, "totalMB": total.Memory,
		"reservedVirtualCores": reservedTotal.VCores, "availableVirtualCores": availableResources.VCores,
		"allocatedVirtualCores": allocatedResources.VCores, "totalVirtualCores": total.VCores,
		"containersAllocated": runningCount, "containersReserved": reservations, "containersPending": pendingCount,
		"totalNodes": len(nodes), "activeNodes": states[messages.NodeReady], "lostNodes": states[messages.NodeLost],
		"unhealthyNodes": states[messages.NodeUnhealthy], "decommissioningNodes": states[messages.NodeDraining],
		"decommissionedNodes": states[messages.NodeDrained], "rebootedNodes": 0, "shutdownNodes": 0,
		"totalUsedResourcesAcrossPartition": allocatedResources, "totalClusterResourcesAcrossPartition": total,
	}}, nil
}

func isSchedulable(node *messages.NodeView) bool { return node.State == messages.NodeReady }

type nodeInfo struct {
	ID                    string               `json:"id"`
	Rack                  string               `json:"rack"`
	State                 model.NodeState      `json:"state"`
	NodeHostName          messages.NodeName    `json:"nodeHostName"`
	NodeHTTPAddress       string               `json:"nodeHTTPAddress"`
	Version               string               `json:"version"`
	HealthReport          string               `json:"healthReport"`
	LastHealthUpdate      int64                `json:"lastHealthUpdate"`
	NumContainers         int32                `json:"numContainers"`
	NumQueuedContainers   int32                `json:"numQueuedContainers"`
	UsedMemoryMB          int64                `json:"usedMemoryMB"`
	AvailMemoryMB         int64                `json:"availMemoryMB"`
	UsedVirtualCores      int64                `json:"usedVirtualCores"`
	AvailableVirtualCores int64                `json:"availableVirtualCores"`
	MemUtilization        float64              `json:"memUtilization"`
	CPUUtilization        float64              `json:"cpuUtilization"`
	NodeLabels            []messages.Partition `json:"nodeLabels,omitempty"`
	UsedResource          resource             `json:"usedResource"`
	AvailableResource     resource             `json:"availableResource"`
	ResourceUtilization   resourceUtilization  `json:"resourceUtilization"`
	// The opportunistic container fields are always 0, because Heddle has no such containers.
	NumRunningOpportContainers int32 `json:"numRunningOpportContainers"`
	UsedMemoryOpportGB         int64 `json:"usedMemoryOpportGB"`
	UsedVirtualCoresOpport     int64 `json:"usedVirtualCoresOpport"`
}

// resourceUtilization reports allocated resources, as the planner has no measurements. CPU is in cores.
type resourceUtilization struct {
	NodePhysicalMemoryMB       int64   `json:"nodePhysicalMemoryMB"`
	NodeVirtualMemoryMB        int64   `json:"nodeVirtualMemoryMB"`
	NodeCPUUsage               float64 `json:"nodeCPUUsage"`
	ContainersPhysicalMemoryMB int64   `json:"aggregatedContainersPhysicalMemoryMB"`
	ContainersVirtualMemoryMB  int64   `json:"aggregatedContainersVirtualMemoryMB"`
	ContainersCPUUsage         float64 `json:"containersCPUUsage"`
}

func newResourceUtilization(allocatedResources messages.Resources) resourceUtilization {
	memory, cores := int64(allocatedResources.Mem), float64(allocatedResources.CPU)/float64(messages.Core)
	return resourceUtilization{memory, memory, cores, memory, memory, cores}
}

// formatNodeID returns YARN's host:port node ID. The port is 0, because an agent has no listening port.
func formatNodeID(name messages.NodeName) string {
	if name == "" {
		return ""
	}
	return string(name) + ":0"
}

func buildNodeInfo(node *messages.NodeView) nodeInfo {
	usedResources, capacity := newResource(node.UsedResources), node.Info.Capacity
	info := nodeInfo{
		ID: formatNodeID(node.Info.Name), Rack: model.FormatRack(node.Info.Rack), State: model.GetNodeState(node),
		NodeHostName: node.Info.Name, NodeHTTPAddress: formatNodeID(node.Info.Name), Version: node.Info.Version,
		HealthReport:  node.Reason,
		NumContainers: node.ContainerCount, UsedMemoryMB: usedResources.Memory, UsedVirtualCores: usedResources.VCores,
		MemUtilization: model.ComputePercent(node.UsedResources.Mem, capacity.Mem),
		CPUUtilization: model.ComputePercent(node.UsedResources.CPU, capacity.CPU),
		UsedResource:   usedResources, ResourceUtilization: newResourceUtilization(node.UsedResources),
	}
	if isSchedulable(node) {
		freeResources := newResource(capacity).subtract(usedResources)
		info.AvailMemoryMB, info.AvailableVirtualCores = freeResources.Memory, freeResources.VCores
		info.AvailableResource = freeResources
	}
	if node.State != messages.NodeLost {
		info.LastHealthUpdate = time.Now().UnixMilli() // Node health is evaluated continuously.
	}
	if node.Info.Partition != "" {
		info.NodeLabels = []messages.Partition{node.Info.Partition}
	}
	return info
}

func (s *service) handleNodes(r *http.Request) (any, error) {
	query := queryParser{Values: r.URL.Query()}
	knownStates := []string{"NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONING", "DECOMMISSIONED", "LOST", "REBOOTED", "SHUTDOWN"}
	requestedStates := query.parseEnumList(knownStates, "states")
	if query.err != nil {
		return nil, query.err
	}
	nodes, err := s.ListNodes(r.Context(), "")
	var infos []nodeInfo
	for i := range nodes {
		if requestedStates == nil || slices.Contains(requestedStates, string(model.GetNodeState(&nodes[i]))) {
			infos = append(infos, buildNodeInfo(&nodes[i]))
		}
	}
	return wrapList("nodes", "node", infos), err
}

// wrapList nests items in YARN's two levels, {outerKey: {innerKey: items}}. An empty list has only the outerKey level.
func wrapList[Item any](outerKey, innerKey string, items []Item) jsonObject {
	if len(items) == 0 {
		return jsonObject{outerKey: jsonObject{}}
	}
	return jsonObject{outerKey: jsonObject{innerKey: items}}
}

func (s *service) handleNode(r *http.Request) (any, error) {
	id := r.PathValue("node")
	host, _, hasPort := strings.Cut(id, ":")
	if !hasPort || messages.CheckName("node", host) != nil {
		return nil, messages.Invalid("%.200q is not a node id; use host:port, with any port", id)
	}
	nodes, err := s.ListNodes(r.Context(), messages.NodeName(host))
	if len(nodes) == 0 {
		return nil, cmp.Or[error](err, messages.Fail(messages.CodeNotFound, "nodeId, %.250s, is not found", id))
	}
	return jsonObject{"node": buildNodeInfo(&nodes[0])}, nil
}
