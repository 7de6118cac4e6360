//go:build linux

package isolation

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/messages"
)

// The memory devices /dev/zero and /dev/full are the placeholders, because every account can open them.
var (
	zeroDevice = messages.DeviceNumber{Major: 1, Minor: 5}
	fullDevice = messages.DeviceNumber{Major: 1, Minor: 7}
)

// assertAccessibleDevices starts a shell with spawn, and compares the devices that it can open with expected.
func assertAccessibleDevices(t *testing.T, spawn func(string, []string, *syscall.ProcAttr) (int, error), expected string) {
	t.Helper()
	outputPath := filepath.Join(t.TempDir(), "output")
	script := `for name in null zero full; do (: </dev/$name) 2>/dev/null && printf '%s ' $name; done >"$0"`
	pid, err := spawn("/bin/sh", []string{"sh", "-c", script, outputPath}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{}})
	if err != nil {
		t.Fatal(err)
	}
	for _, err = unix.Wait4(pid, nil, 0, nil); err == unix.EINTR; { //nolint:errorlint // Wait4 returns a bare errno.
		_, err = unix.Wait4(pid, nil, 0, nil)
	}
	if actual, _ := os.ReadFile(outputPath); string(actual) != expected {
		t.Errorf("the process can open %q, expected %q", actual, expected)
	}
}

// assertDeviceDenial runs tasks with different denied devices in sequence, so that they reuse cgroups.
func assertDeviceDenial(t *testing.T, tree *cgroupTree) {
	defer tree.Close()
	if err := CheckDeviceDenial(tree); err != nil {
		t.Skipf("this process cannot deny devices: %v", err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, test := range []struct {
		deniedDevices []messages.DeviceNumber
		expected      string
	}{
		{[]messages.DeviceNumber{zeroDevice}, "null full "},
		{[]messages.DeviceNumber{fullDevice}, "null zero "},
		{nil, "null zero full "},
		{[]messages.DeviceNumber{fullDevice, zeroDevice}, "null "},
	} {
		limits := Limits{CPU: 1000, Processes: 64, DeniedDevices: NewDeviceSet(test.deniedDevices)}
		sandbox, err := tree.CreateSandbox("", limits)
		if err != nil {
			t.Fatal(err)
		}
		assertAccessibleDevices(t, sandbox.SpawnStep, test.expected)
		assertAccessibleDevices(t, sandbox.Spawn, test.expected)
		sandbox.Release(false)
	}
	for _, path := range []string{"/dev/zero", "/dev/full"} {
		if err := unix.Access(path, unix.R_OK); err != nil {
			t.Errorf("the launcher thread cannot access %s: %v", path, err)
		}
	}
}

func generateRunID() string { return fmt.Sprintf("device-test-%d", os.Getpid()) }

func TestCgroupV1DeniesDevices(t *testing.T) {
	ownCgroups := machine.ReadOwnCgroups()
	if ownCgroups[machine.Memory] == "" {
		t.Skip("this machine does not use cgroup v1")
	}
	tree, err := newCgroupV1Tree(ownCgroups, generateRunID())
	if err != nil {
		t.Skipf("this process cannot create cgroups: %v", err)
	}
	assertDeviceDenial(t, tree)
	for _, prefix := range tree.Cgroups() {
		if _, err := os.Stat(prefix); err == nil {
			t.Errorf("the cgroup %s still exists after Close", prefix)
		}
	}
}

// TestCgroupV2DeniesDevices needs no controller, so it also runs in the unified hierarchy of a hybrid layout.
func TestCgroupV2DeniesDevices(t *testing.T) {
	directory := machine.ReadOwnCgroups()[machine.UnifiedController]
	if directory == "" {
		t.Skip("no cgroup v2 hierarchy is mounted")
	}
	tree := &cgroupTree{
		version:  &cgroupV2{},
		prefixes: map[machine.Controller]string{machine.Pids: directory + "/heddle-" + generateRunID() + "-"},
	}
	defer tree.Close()
	if err := CheckDeviceDenial(tree); err != nil {
		t.Skipf("this process cannot deny devices: %v", err)
	}
	g, err := tree.acquireCgroup()
	if err != nil {
		t.Fatal(err)
	}
	g.deniedDevices = NewDeviceSet([]messages.DeviceNumber{zeroDevice, fullDevice})
	assertAccessibleDevices(t, g.Spawn, "null ")
	g.deniedDevices = NewDeviceSet([]messages.DeviceNumber{fullDevice})
	assertAccessibleDevices(t, g.Spawn, "null zero ")
	g.remove() // SpawnStep recreates a cgroup that systemd has removed.
	assertAccessibleDevices(t, g.SpawnStep, "null zero ")
}
