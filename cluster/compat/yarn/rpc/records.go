package rpc

import (
	"cmp"
	"math"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxAppID is the largest job id that fits YARN's 32-bit application number.
	maxAppID messages.AppID = math.MaxInt32
	// masterContainerNumber is the number of a master's container within its attempt.
	masterContainerNumber = 1
)

// YARN's names of the built-in resources.
const (
	memoryResource = "memory-mb"
	coresResource  = "vcores"
	gpuResource    = "yarn.io/gpu"
)

func (s *service) buildApplicationID(id messages.AppID) *schema.ApplicationID {
	return &schema.ApplicationID{Id: new(int32(id)), ClusterTimestamp: new(int64(s.ID))}
}

func (s *service) buildAttemptID(id messages.AppID, attempt messages.Attempt) *schema.AttemptID {
	return &schema.AttemptID{ApplicationId: s.buildApplicationID(id), Attempt: new(int32(attempt))}
}

// parseApplicationID is the inverse of buildApplicationID. It rejects a nil id, and the id of another cluster.
func (s *service) parseApplicationID(id *schema.ApplicationID) (messages.AppID, error) {
	if id.GetClusterTimestamp() != int64(s.ID) || id.GetId() <= 0 {
		return 0, ipc.NewException(classApplicationNotFound,
			"application_%d_%04d is not an application of this cluster, whose ids have the form %s",
			id.GetClusterTimestamp(), id.GetId(), s.ID.FormatApplicationID(1))
	}
	return messages.AppID(id.GetId()), nil
}

// buildNodeID returns the address of the node's relay. The port is 0 if the node has no relay.
func buildNodeID(node *messages.NodeInfo) *schema.NodeID {
	return &schema.NodeID{Host: new(cmp.Or(node.Hostname, string(node.Name))), Port: new(node.YARNPort)}
}

func buildPriority(priority messages.Priority) *schema.Priority {
	return &schema.Priority{Value: new(int32(priority))}
}

// buildResource returns resources in YARN's form, with the CPU rounded up to whole cores.
func buildResource(resources messages.Resources) *schema.Resource {
	result := &schema.Resource{
		MemoryMib:    new(int64(resources.Mem)),
		VirtualCores: new(int32(min(model.ConvertToVirtualCores(resources), math.MaxInt32))),
	}
	for name, amount := range resources.All() {
		if name != messages.CPU && name != messages.Mem {
			value := &schema.ResourceValue{Name: new(formatResourceName(name)), Value: new(amount)}
			result.Values = append(result.Values, value)
		}
	}
	return result
}

// formatResourceName returns YARN's name of a resource other than CPU and memory.
func formatResourceName(name messages.ResourceName) string {
	if name == messages.GPU {
		return gpuResource
	}
	return string(name)
}

// listResourceTypes describes memory, cores and each other resource that is in availableResources.
func listResourceTypes(availableResources messages.Resources) []*schema.ResourceType {
	newType := func(name, units string) *schema.ResourceType {
		return &schema.ResourceType{Name: &name, Units: &units, Kind: schema.ResourceKind_COUNTABLE.Enum()}
	}
	types := []*schema.ResourceType{newType(memoryResource, "Mi"), newType(coresResource, "")}
	for _, value := range buildResource(availableResources).Values {
		types = append(types, newType(value.GetName(), ""))
	}
	return types
}
