//go:build linux

package oci

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"
)

// Devices are the changes to a container that the Container Device Interface (CDI) specifies for its GPUs.
type Devices struct {
	// Env is added to the image's environment.
	Env    []string
	mounts []specs.Mount
	hooks  *specs.Hooks
}

// ResolveGPUs finds each GPU in the CDI specs of specDirectories, or of the standard directories if that is empty. An
// element of gpus lists the names of one GPU in order of preference.
func ResolveGPUs(specDirectories []string, gpus [][]string) (*Devices, error) {
	if len(specDirectories) == 0 {
		specDirectories = cdi.DefaultSpecDirs
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(specDirectories...), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, err
	}
	var qualifiedNames []string
	hostPaths := map[string]string{}
	for _, names := range gpus {
		device := findGPU(cache, names)
		if device == nil {
			return nil, newMissingDeviceError(cache, specDirectories, names)
		}
		qualifiedNames = append(qualifiedNames, device.GetQualifiedName())
		for _, node := range slices.Concat(device.GetSpec().ContainerEdits.DeviceNodes, device.ContainerEdits.DeviceNodes) {
			hostPaths[node.Path] = cmp.Or(node.HostPath, node.Path)
		}
	}
	edits := &specs.Spec{Process: &specs.Process{}, Linux: &specs.Linux{}}
	if _, err := cache.InjectDevices(edits, qualifiedNames...); err != nil {
		return nil, fmt.Errorf("cannot apply the CDI devices %s: %w", strings.Join(qualifiedNames, ", "), err)
	}
	devices := &Devices{Env: edits.Process.Env, mounts: edits.Mounts, hooks: edits.Hooks}
	// A user namespace cannot create device nodes, and runc's fallback ignores a node's hostPath.
	for _, node := range edits.Linux.Devices {
		devices.mounts = append(devices.mounts, newBindMount(hostPaths[node.Path], node.Path, false))
	}
	return devices, nil
}

// findGPU returns the device of the class "gpu" that has one of names. It prefers the vendor nvidia.com.
func findGPU(cache *cdi.Cache, names []string) *cdi.Device {
	for _, vendor := range append([]string{"nvidia.com"}, cache.ListVendors()...) {
		for _, name := range names {
			if device := cache.GetDevice(vendor + "/gpu=" + name); device != nil {
				return device
			}
		}
	}
	return nil
}

func newMissingDeviceError(cache *cdi.Cache, specDirectories, names []string) error {
	err := fmt.Errorf("no CDI spec in %s has the GPU %s; create one with "+
		"`nvidia-ctk cdi generate --output /etc/cdi/nvidia.yaml`",
		strings.Join(specDirectories, " or "), strings.Join(names, " or "))
	specErrors := cache.GetErrors()
	for _, path := range slices.Sorted(maps.Keys(specErrors)) {
		err = fmt.Errorf("%w; %s is unusable: %w", err, path, errors.Join(specErrors[path]...))
	}
	return err
}
