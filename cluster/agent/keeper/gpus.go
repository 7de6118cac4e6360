//go:build linux

package keeper

import (
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

// assignGPUs returns the device name for each GPU index of c. The caller must hold k.mu. The mapping from indices to
// devices can change when the agent restarts, so a device that another task still uses is replaced with a free device.
// If no device is free, the result has fewer entries than c has indices.
func (k *keeper) assignGPUs(c *container) []string {
	indices, deviceNames := c.startCommand.GPUs, c.settings.GPUs
	if len(indices) == 0 {
		return nil
	}
	isHeld := map[string]bool{}
	for _, otherContainer := range k.containers {
		if otherContainer.task != nil {
			for _, name := range otherContainer.gpuNames {
				isHeld[name] = true
			}
		}
	}
	var names []string
	for _, index := range indices {
		candidates := []string{strconv.Itoa(int(index))}
		if len(deviceNames) > 0 {
			candidates = slices.Concat(deviceNames[min(int(index), len(deviceNames)):], deviceNames)
		}
		freeIndex := slices.IndexFunc(candidates, func(name string) bool { return !isHeld[name] })
		if freeIndex < 0 {
			break
		}
		isHeld[candidates[freeIndex]] = true
		names = append(names, candidates[freeIndex])
	}
	return names
}

// selectDeniedDevices returns the GPU devices that t does not need. The caller must hold k.mu.
func (k *keeper) selectDeniedDevices(t *task) isolation.DeviceSet {
	if len(t.settings.GPUDevices) == 0 {
		return ""
	}
	if k.canDenyDevices == nil {
		err := isolation.CheckDeviceDenial(k.isolation)
		if err != nil {
			k.log.Warn("tasks can open GPUs that are not theirs; denying them needs a root agent and cgroups", "error", err)
		}
		k.canDenyDevices = new(err == nil)
	}
	if !*k.canDenyDevices {
		return ""
	}
	var ownNumbers, otherNumbers []messages.DeviceNumber
	for _, device := range t.settings.GPUDevices {
		if slices.Contains(t.gpuNames, device.Name) {
			ownNumbers = append(ownNumbers, device.DeviceNumbers...)
		} else {
			otherNumbers = append(otherNumbers, device.DeviceNumbers...)
		}
	}
	// The MIG instances of one GPU share its device file.
	isOwn := func(number messages.DeviceNumber) bool { return slices.Contains(ownNumbers, number) }
	return isolation.NewDeviceSet(slices.DeleteFunc(otherNumbers, isOwn))
}

// listVisibleGPUs returns the entries of CUDA_VISIBLE_DEVICES. CUDA numbers only the devices that a process can open,
// so the indices count from 0 if the other devices are denied, or are absent from the task's image.
func (t *task) listVisibleGPUs() []string {
	names := slices.Clone(t.gpuNames)
	if t.deniedDevices == "" && t.process.Image == nil {
		return names
	}
	for index, name := range names {
		if _, err := strconv.Atoi(name); err == nil {
			names[index] = strconv.Itoa(index)
		}
	}
	return names
}

// buildGPUVariables returns the variables that restrict CUDA to the task's devices.
func (t *task) buildGPUVariables() (environment, error) {
	variables := environment{"CUDA_VISIBLE_DEVICES=" + strings.Join(t.listVisibleGPUs(), ",")}
	switch {
	case len(t.gpuNames) < len(t.startCommand.GPUs):
		return nil, newNodeError("insufficient free GPUs: requested %d, free %d",
			len(t.startCommand.GPUs), len(t.gpuNames))
	case len(t.gpuNames) > 0:
		// Without PCI_BUS_ID order, an index would identify different devices in different tasks.
		variables = append(variables, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	return variables, nil
}
