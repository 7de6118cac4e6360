//go:build linux

package isolation

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// getDevicesDirectory returns the cgroup of g in the devices hierarchy. All tasks with equal denied devices share one,
// and a task without any stays in the keeper's, so that a node without GPUs does not use the hierarchy.
func (v *cgroupV1) getDevicesDirectory(g *cgroup) string {
	digest := sha256.Sum256([]byte(g.deniedDevices))
	return fmt.Sprintf("%s%x", v.devicesPrefix, digest[:8])
}

// denyDevices is idempotent. It runs for each process, because systemd removes the empty cgroups of a unit that stops.
func (v *cgroupV1) denyDevices(g *cgroup) error {
	if v.devicesPrefix == "" {
		return errors.New("the cgroup v1 devices controller is not mounted as a separate hierarchy")
	}
	directory := v.getDevicesDirectory(g)
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	for _, number := range g.deniedDevices.listNumbers() {
		if err := writeFile(directory+"/devices.deny", fmt.Sprintf("c %d:%d rwm", number.Major, number.Minor)); err != nil {
			return err
		}
	}
	return nil
}

// enterDevicesCgroup moves the calling thread to the cgroup that denies the devices of g.
func (v *cgroupV1) enterDevicesCgroup(g *cgroup) error {
	if err := v.denyDevices(g); err != nil {
		return err
	}
	return writeFile(v.getDevicesDirectory(g)+"/tasks", currentThreadID)
}

func (v *cgroupV1) leaveDevicesCgroup() {
	// No limit can prevent a thread's migration.
	_ = writeFile(filepath.Join(v.devicesPrefix, "../tasks"), currentThreadID)
}
