//go:build linux

package isolation

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
)

// cgroupV1 implements cgroup v1, which has a hierarchy for each controller and cannot create a process directly in a
// cgroup. The launcher thread enters the cgroup, forks and leaves, so the task never runs outside its limits.
type cgroupV1 struct {
	// ownTasksFiles are the tasks files of the keeper's own cgroups.
	ownTasksFiles []cachedFile
	oomWatcher    *oomWatcher
	// devicesPrefix is the parent of the cgroups that deny devices. It is empty if their hierarchy is unavailable.
	devicesPrefix string
}

// Writing currentThreadID to a tasks file moves the calling thread without acquiring the kernel's slow global lock.
const currentThreadID = "0"

func newCgroupV1Tree(ownCgroups machine.Cgroups, runID string) (*cgroupTree, error) {
	if ownCgroups[machine.Pids] == "" {
		return nil, errors.New("the cgroup v1 pids controller is not mounted")
	}
	v := &cgroupV1{}
	tree := &cgroupTree{version: v, prefixes: map[machine.Controller]string{}}
	for _, controller := range []machine.Controller{machine.Memory, machine.Pids, machine.CPU} {
		if ownCgroups[controller] != "" {
			tree.prefixes[controller] = filepath.Join(ownCgroups[controller], "heddle-"+runID) + "/"
		}
	}
	// CPU accounting is optional, so a hierarchy that is not delegated does not cause a fallback to polling.
	if directory := ownCgroups[machine.CPUAccounting]; directory != "" &&
		isWritable(directory) && isWritable(directory+"/tasks") {
		tree.prefixes[machine.CPUAccounting] = filepath.Join(directory, "heddle-"+runID) + "/"
	}
	for _, prefix := range tree.listTaskPrefixes() {
		if err := v.createParentCgroup(prefix); err != nil {
			tree.Close()
			return nil, err
		}
	}
	if directory := ownCgroups[machine.Devices]; directory != "" {
		if prefix := filepath.Join(directory, "heddle-"+runID) + "/"; !slices.Contains(tree.listTaskPrefixes(), prefix) {
			v.devicesPrefix, tree.sharedPrefixes = prefix, []string{prefix}
		}
	}
	var err error
	v.oomWatcher, err = newOOMWatcher(ownCgroups[machine.Memory])
	if err != nil {
		tree.Close()
		return nil, err
	}
	return tree, tree.probeLaunch()
}

func isWritable(path string) bool { return unix.Access(path, unix.W_OK) == nil }

func (v *cgroupV1) createParentCgroup(prefix string) error {
	if err := os.Mkdir(prefix, 0o755); err != nil {
		return err
	}
	v.ownTasksFiles = append(v.ownTasksFiles, cachedFile{path: filepath.Join(prefix, "../tasks")})
	_, err := v.ownTasksFiles[len(v.ownTasksFiles)-1].getDescriptor(unix.O_WRONLY)
	return err
}

func (*cgroupV1) name() string { return "cgroup1" }

var cgroupV1Files = memoryFiles{
	peak: "memory.max_usage_in_bytes", currentUsage: "memory.usage_in_bytes", events: "memory.oom_control",
	sharedKey: "total_shmem", residentKeys: []string{"total_rss", "total_shmem"},
}

func (*cgroupV1) getMemoryFiles() memoryFiles { return cgroupV1Files }

func (*cgroupV1) getCPUTimeFile(g *cgroup) (path string, unit time.Duration) {
	if g.tree.prefixes[machine.CPUAccounting] == "" {
		return "", 0
	}
	return g.getFilePath(machine.CPUAccounting, "cpuacct.usage"), time.Nanosecond
}

func (v *cgroupV1) spawn(g *cgroup, path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	if g.deniedDevices != "" {
		if err := v.enterDevicesCgroup(g); err != nil {
			return 0, wrapNodeError(err)
		}
		defer v.leaveDevicesCgroup()
	}
	defer v.returnToOwnCgroups()
	for i := range g.tasksFiles {
		if err := g.tasksFiles[i].write(currentThreadID); err != nil {
			return 0, wrapNodeError(fmt.Errorf("cannot add the thread to the cgroup file %s: %w",
				g.tasksFiles[i].path, err))
		}
	}
	return forkExec(path, argv, attr)
}

func (v *cgroupV1) returnToOwnCgroups() {
	for i := range v.ownTasksFiles {
		_ = v.ownTasksFiles[i].write(currentThreadID) // No limit can prevent a thread's migration.
	}
}

func (*cgroupV1) limitCPU(g *cgroup, limits Limits) error {
	quota := int64(-1)
	if limits.HasStrictCPU {
		quota = computeCPUQuota(limits.CPU)
	}
	err := ignoreNotExist(writeNumber(g.getFilePath(machine.CPU, "cpu.cfs_quota_us"), quota))
	if errors.Is(err, unix.EINVAL) { // An ancestor has a lower quota, which applies instead.
		err = writeNumber(g.getFilePath(machine.CPU, "cpu.cfs_quota_us"), -1)
	}
	return cmp.Or(err, writeNumber(g.getFilePath(machine.CPU, "cpu.shares"), int64(min(max(limits.CPU*1024/1000, 2), 1<<18))))
}

func (v *cgroupV1) limitMemory(g *cgroup, limits Limits) (err error) {
	if limits.Mem > 0 && g.oomSubscription == nil {
		g.oomSubscription, err = v.oomWatcher.subscribe(g)
		if err != nil {
			return err
		}
	}
	size := int64(-1)
	if limits.Mem > 0 {
		size = convertToBytes(limits.Mem)
	}
	// memory.memsw.limit_in_bytes must never be below memory.limit_in_bytes.
	swapLimitPath := g.getFilePath(machine.Memory, "memory.memsw.limit_in_bytes")
	err = cmp.Or(
		ignoreNotExist(writeNumber(swapLimitPath, -1)),
		writeNumber(g.getFilePath(machine.Memory, "memory.limit_in_bytes"), size),
		ignoreNotExist(writeNumber(swapLimitPath, size)))
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%w of %d bytes", ErrOverLimit, size)
	}
	return err
}

func (v *cgroupV1) hasReachedLimit(g *cgroup) bool {
	return g.oomSubscription != nil && v.oomWatcher.hasReachedLimit(g.oomSubscription)
}

func (v *cgroupV1) releaseCgroup(g *cgroup) {
	if g.oomSubscription != nil {
		v.oomWatcher.unsubscribe(g.oomSubscription)
		g.oomSubscription = nil
	}
}

func (*cgroupV1) restoreControllers(int) bool { return false }

func (v *cgroupV1) close() {
	for i := range v.ownTasksFiles {
		v.ownTasksFiles[i].close()
	}
}
