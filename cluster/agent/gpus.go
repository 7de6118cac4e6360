package agent

import (
	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/messages"
)

// GPUNames maps each node to the CUDA_VISIBLE_DEVICES entries of its GPUs, in order of GPU index.
type GPUNames map[messages.NodeName][]string

// AssignGPUs divides the machine's GPUs among nodes, and sets each node's GPU capacity. A --gpu value above the device
// count is lowered to that count, unless the devices are unknown.
// The second result lists all of the machine's devices; a task can open only those that are assigned to it.
func (d Description) AssignGPUs(nodes []node.Settings, log hclog.Logger) (GPUNames, []messages.GPUDevice) {
	limit, hasLimit := d.Amounts[messages.GPU]
	if len(nodes) == 0 || hasLimit && limit == 0 {
		return nil, machine.ListGPUFiles()
	}
	inventory, err := machine.DetectGPUs()
	if err != nil {
		log.Warn("GPUs may be missing; restart once the NVIDIA driver works", "error", err)
	}
	isDeclared := hasLimit && inventory.IsRestricted
	if !inventory.IsDetected && !isDeclared {
		return nil, nil
	}
	if inventory.IsDetected && inventory.Devices == nil {
		log.Warn("tasks can open GPUs that are not theirs, because nvidia-smi -q -x reports no device minor numbers")
	}
	gpuNames := GPUNames{}
	for index, name := range inventory.Names {
		owner := nodes[index%len(nodes)].Info.Name
		if !hasLimit || int64(len(gpuNames[owner])) < limit {
			gpuNames[owner] = append(gpuNames[owner], name)
		}
	}
	for index := range nodes {
		info := &nodes[index].Info
		info.Capacity.GPU = int64(len(gpuNames[info.Name]))
		if info.Capacity.GPU < limit {
			log.Warn("--gpu exceeds the visible GPUs and is lowered, as tasks do not share a GPU",
				"node", info.Name, "requested", limit, "gpus", info.Capacity.GPU)
		}
	}
	return gpuNames, inventory.Devices
}
