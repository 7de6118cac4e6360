package agent

import (
	"cmp"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/cluster/agent/relay"
	"github.com/heddle-scheduler/heddle/messages"
)

// Description is a node's configuration, as set by the agent's flags. A zero MinFreeMem, MaxLoad or MaxStartsPerSecond
// disables that limit.
type Description struct {
	// Amounts override the detected capacity, or add custom resources.
	Amounts   map[messages.ResourceName]int64 `json:"amounts,omitempty"`
	Rack      messages.Rack                   `json:"rack,omitempty"`
	Partition messages.Partition              `json:"partition,omitempty"`
	Labels    []messages.Label                `json:"labels,omitempty"`
	RunAs     messages.UserName               `json:"run_as,omitempty"`

	// Hostname and YARNPort are how gang members and YARN masters reach the node. Their zero values select defaults.
	Hostname string     `json:"hostname,omitempty"`
	YARNPort relay.Port `json:"yarn_port,omitempty"`

	MinFreeMem         messages.MiB `json:"min_free_mem,omitempty"`
	MaxLoad            float64      `json:"max_load,omitempty"`
	MaxStartsPerSecond float64      `json:"max_starts_per_second,omitempty"`

	Limits keeper.Limits `json:"limits,omitzero"`
}

// Settings returns the node's validated settings. A resource that is not in Amounts has its detected capacity.
func (d Description) Settings(name messages.NodeName, version string) (node.Settings, error) {
	capacity, err := machine.ReadCapacity()
	if _, hasMemoryOverride := d.Amounts[messages.Mem]; err != nil && !hasMemoryOverride {
		return node.Settings{}, err
	}
	for resource, amount := range d.Amounts {
		if err := messages.CheckName("resource", resource); err != nil {
			return node.Settings{}, err
		}
		capacity = capacity.With(resource, amount)
	}
	settings := node.Settings{
		Info: messages.NodeInfo{
			Name: name, Rack: d.Rack, Partition: d.Partition, Labels: d.Labels, Capacity: capacity, Version: version,
			Hostname: d.Hostname,
		},
		MinFreeMem: d.MinFreeMem, MaxLoad: d.MaxLoad, MaxStartsPerSecond: d.MaxStartsPerSecond,
	}
	return settings, cmp.Or(settings.Info.Check(), messages.CheckName("user", cmp.Or(d.RunAs, "none")))
}
