package machine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	nvidiaSMITimeout = time.Minute
	gpuFilePattern   = "/dev/nvidia[0-9]*"
)

// getGpuListEntryPattern matches a GPU or a MIG instance in the output of nvidia-smi -L.
var getGpuListEntryPattern = messages.CompileLazily(`(?m)^\s*(GPU \d+:|MIG ).*\(UUID: ([^\s)]+)\)`)

// gpuDevice is a physical GPU. Its uuid is empty if only its device file is known.
type gpuDevice struct {
	uuid     string
	migUUIDs []string
}

// GPUInventory lists the NVIDIA GPUs and MIG instances that this process may use.
type GPUInventory struct {
	// Names are distinct entries for CUDA_VISIBLE_DEVICES. Indices are in PCI bus order, as in nvidia-smi.
	Names []string
	// IsDetected is true if the driver or a device file reported a GPU. Otherwise Names is unverified.
	IsDetected bool
	// IsRestricted is true if CUDA_VISIBLE_DEVICES is set.
	IsRestricted bool
	// Devices includes those that Names omits. It is nil if their device numbers are unknown.
	Devices []messages.GPUDevice
}

// DetectGPUs queries the driver with nvidia-smi, which also creates any missing device files. If nvidia-smi returns no
// result, DetectGPUs counts the device files, so the inventory is usable even with a non-nil error.
func DetectGPUs() (GPUInventory, error) {
	devices, err := queryDriver()
	if len(devices) == 0 {
		files, _ := filepath.Glob(gpuFilePattern) // Glob fails only for a malformed pattern.
		devices = make([]gpuDevice, len(files))
	}
	visibleDevices, isRestricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	inventory := GPUInventory{Names: listAllGPUs(devices), IsDetected: len(devices) > 0, IsRestricted: isRestricted}
	if isRestricted {
		inventory.Names = selectVisibleGPUs(devices, visibleDevices)
	}
	if len(devices) > 0 {
		catalog := readDeviceCatalog(devices[0].uuid != "")
		inventory.Devices = catalog.listDevices(devices)
	}
	return inventory, err
}

func runDriverTool(arguments ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), nvidiaSMITimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nvidia-smi", arguments...)
	cmd.WaitDelay = time.Second
	return cmd.CombinedOutput()
}

func queryDriver() ([]gpuDevice, error) {
	output, err := runDriverTool("-L")
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, nil
	case err != nil:
		err = fmt.Errorf("nvidia-smi -L failed (%w): %.300s", err, bytes.TrimSpace(output))
	}
	return parseGPUList(string(output)), err
}

func parseGPUList(listText string) []gpuDevice {
	var devices []gpuDevice
	for _, entry := range getGpuListEntryPattern().FindAllStringSubmatch(listText, -1) {
		if strings.HasPrefix(entry[1], "GPU") {
			devices = append(devices, gpuDevice{uuid: entry[2]})
		} else if len(devices) > 0 {
			parent := &devices[len(devices)-1]
			parent.migUUIDs = append(parent.migUUIDs, entry[2])
		}
	}
	return devices
}

// listGPUNames returns the CUDA_VISIBLE_DEVICES entries for the device at index. It prefers the index, which some
// frameworks require, but CUDA numbers devices differently if any device has MIG instances.
func listGPUNames(devices []gpuDevice, index int) []string {
	switch {
	case len(devices[index].migUUIDs) > 0:
		return devices[index].migUUIDs
	case slices.ContainsFunc(devices, func(device gpuDevice) bool { return len(device.migUUIDs) > 0 }):
		return []string{devices[index].uuid}
	}
	return []string{strconv.Itoa(index)}
}

func listAllGPUs(devices []gpuDevice) []string {
	var names []string
	for index := range devices {
		names = append(names, listGPUNames(devices, index)...)
	}
	return names
}

// selectVisibleGPUs returns the device names that a CUDA_VISIBLE_DEVICES value selects. The result ends before the
// first entry that matches no device or repeats a device.
func selectVisibleGPUs(devices []gpuDevice, visibleDevices string) []string {
	var names []string
	isSelected := func(name string) bool { return slices.Contains(names, name) }
	for entry := range strings.SplitSeq(visibleDevices, ",") {
		resolvedNames := resolveGPUEntry(devices, strings.TrimSpace(entry))
		if len(resolvedNames) == 0 || slices.ContainsFunc(resolvedNames, isSelected) {
			break
		}
		names = append(names, resolvedNames...)
	}
	return names
}

// resolveGPUEntry returns the canonical names for an index, a UUID or a unique prefix of a UUID. It returns entry
// unchanged if devices lacks the information to verify entry.
func resolveGPUEntry(devices []gpuDevice, entry string) []string {
	index, err := strconv.Atoi(entry)
	isIndex := err == nil && index >= 0
	switch {
	case isIndex && len(devices) == 0:
		return []string{strconv.Itoa(index)}
	case isIndex && index < len(devices):
		return listGPUNames(devices, index)
	case !strings.HasPrefix(entry, "GPU-") && !strings.HasPrefix(entry, "MIG-"):
		return nil
	case len(devices) == 0 || devices[0].uuid == "":
		return []string{entry}
	}
	var matches [][]string
	for index, device := range devices {
		if strings.HasPrefix(device.uuid, entry) {
			matches = append(matches, listGPUNames(devices, index))
		}
		for _, uuid := range device.migUUIDs {
			if strings.HasPrefix(uuid, entry) {
				matches = append(matches, []string{uuid})
			}
		}
	}
	if len(matches) != 1 {
		return nil
	}
	return matches[0]
}
