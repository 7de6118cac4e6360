//go:build linux

package isolation

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
)

// agentCgroup is the leaf cgroup of the agent and its keeper, because a v2 cgroup cannot have both processes and
// children with controllers. The systemd unit file uses the same name.
const agentCgroup = "heddle-agent"

// cgroupV2 implements cgroup v2. It creates task cgroups directly below the agent's cgroup: under older systemd the
// unit disables that cgroup's controllers so that the agent can restart, which an intermediate cgroup would prevent.
type cgroupV2 struct {
	baseDirectory string
	controllers   []string
	// fileIDs is the last result of readFileIDs.
	fileIDs [3]uint64
}

func newCgroupV2Tree(ownCgroups, runID string, agentPID int) (*cgroupTree, error) {
	if ownCgroups == "" {
		return nil, errors.New("no cgroup v2 hierarchy is mounted")
	}
	v := &cgroupV2{baseDirectory: ownCgroups}
	if filepath.Base(ownCgroups) == agentCgroup {
		v.baseDirectory = filepath.Dir(ownCgroups)
	}
	tree := &cgroupTree{version: v, prefixes: map[machine.Controller]string{}}
	availableControllers := readFields(v.baseDirectory + "/cgroup.controllers")
	for _, controller := range []machine.Controller{machine.Memory, machine.Pids, machine.CPU} {
		if slices.Contains(availableControllers, string(controller)) {
			tree.prefixes[controller] = v.baseDirectory + "/heddle-" + runID + "-"
			v.controllers = append(v.controllers, string(controller))
		} else if controller != machine.CPU {
			return nil, fmt.Errorf("the %s controller is not delegated to %s", controller, v.baseDirectory)
		}
	}
	if err := v.enableControllers(agentPID); err != nil {
		return nil, err
	}
	v.fileIDs = v.readFileIDs()
	tree.agentPID.Store(int32(agentPID))
	return tree, tree.probeLaunch()
}

func readFields(path string) []string {
	contents, _ := os.ReadFile(path)
	return strings.Fields(string(contents))
}

// listDisabledControllers returns the controllers that are available but not enabled for the tasks' cgroups.
func (v *cgroupV2) listDisabledControllers() []string {
	availableControllers := readFields(v.baseDirectory + "/cgroup.controllers")
	enabledControllers := readFields(v.baseDirectory + "/cgroup.subtree_control")
	return slices.DeleteFunc(slices.Clone(v.controllers), func(name string) bool {
		return slices.Contains(enabledControllers, name) || !slices.Contains(availableControllers, name)
	})
}

func (v *cgroupV2) enableControllers(agentPID int) error {
	disabledControllers := v.listDisabledControllers()
	if len(disabledControllers) == 0 {
		return nil
	}
	// Only the root cgroup has no cgroup.type, and only it may have both processes and enabled controllers.
	if _, err := os.Stat(v.baseDirectory + "/cgroup.type"); err == nil {
		if err := v.moveAgentToLeaf(agentPID); err != nil {
			return err
		}
	}
	return writeFile(v.baseDirectory+"/cgroup.subtree_control", "+"+strings.Join(disabledControllers, " +"))
}

// moveAgentToLeaf moves the agent and its children to agentCgroup. It fails if the cgroup contains any other process.
func (v *cgroupV2) moveAgentToLeaf(agentPID int) error {
	pids := readCgroupPIDs(v.baseDirectory)
	for _, pid := range pids {
		if p, exists := readProcess(pid); exists && pid != agentPID && p.parentPID != agentPID {
			return fmt.Errorf("other processes share the cgroup %s; "+
				"start the agent from its systemd unit, or with systemd-run --scope -p Delegate=yes", v.baseDirectory)
		}
	}
	leaf := filepath.Join(v.baseDirectory, agentCgroup)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	for _, pid := range append(pids, os.Getpid()) {
		if err := writeFile(leaf+"/cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// restoreControllers re-enables disabled controllers. systemd disables the controllers of a unit without Delegate= at
// each reload. Before systemd 254, the unit also disables them when the agent stops; in that case the controllers must
// remain disabled until the next agent has started.
func (v *cgroupV2) restoreControllers(agentPID int) bool {
	isRestored := false
	if len(v.listDisabledControllers()) > 0 {
		p, exists := readProcess(agentPID)
		if !exists || p.isZombie || v.enableControllers(agentPID) != nil {
			return false
		}
		isRestored = true
	}
	previousIDs := v.fileIDs
	v.fileIDs = v.readFileIDs()
	return isRestored || v.fileIDs != previousIDs
}

// readFileIDs returns the inode number of one file of each controller. The kernel recreates the files when a controller
// is enabled, so a changed inode number indicates that another keeper has re-enabled the controller.
func (v *cgroupV2) readFileIDs() (ids [3]uint64) {
	for i, name := range []string{"memory.max", "pids.max", "cpu.weight"} {
		var info unix.Stat_t
		if unix.Stat(filepath.Join(v.baseDirectory, agentCgroup, name), &info) == nil {
			ids[i] = info.Ino
		}
	}
	return ids
}

// hasReachedLimit requires both an "oom" and an "oom_kill" event, because an allocation can fail at the limit without a
// kill. The "oom" event is counted in the cgroup whose limit was reached, and not in its descendants.
func (*cgroupV2) hasReachedLimit(g *cgroup) bool {
	events := g.getFilePath(machine.Memory, cgroupV2Files.events)
	return g.limits.Mem > 0 && sumFileValues(events, "oom") > 0 && sumFileValues(events, "oom_kill") > 0
}

func (*cgroupV2) releaseCgroup(*cgroup) {}

func (*cgroupV2) name() string { return "cgroup2" }

var cgroupV2Files = memoryFiles{
	peak: "memory.peak", currentUsage: "memory.current", events: "memory.events",
	sharedKey: "shmem", residentKeys: []string{"anon", "shmem"},
}

func (*cgroupV2) getMemoryFiles() memoryFiles { return cgroupV2Files }

// getCPUTimeFile returns cpu.stat, which starts with usage_usec and exists even without the cpu controller.
func (*cgroupV2) getCPUTimeFile(g *cgroup) (path string, unit time.Duration) {
	return g.getFilePath(machine.Pids, "cpu.stat"), time.Microsecond
}

func (v *cgroupV2) spawn(g *cgroup, path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	// The filter is attached for each process, because systemd may have removed the cgroup since the previous one.
	if g.deniedDevices != "" {
		if err := v.denyDevices(g); err != nil {
			return 0, wrapNodeError(err)
		}
	}
	dir, err := unix.Open(g.getDirectory(machine.Pids), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, wrapNodeError(err)
	}
	defer unix.Close(dir)
	attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, dir
	pid, err := forkExec(path, argv, attr)
	if errors.Is(err, unix.ENODEV) { // The cgroup was removed after it was opened.
		return 0, wrapNodeError(err)
	}
	return pid, err
}

func (*cgroupV2) limitCPU(g *cgroup, limits Limits) error {
	quota := "max"
	if limits.HasStrictCPU {
		quota = strconv.FormatInt(computeCPUQuota(limits.CPU), 10)
	}
	return cmp.Or(
		ignoreNotExist(writeFile(g.getFilePath(machine.CPU, "cpu.max"), quota)),
		writeNumber(g.getFilePath(machine.CPU, "cpu.weight"), int64(min(max(limits.CPU/10, 1), 10_000))))
}

func (*cgroupV2) limitMemory(g *cgroup, limits Limits) error {
	size, swap := "max", "max"
	if limits.Mem > 0 {
		size, swap = strconv.FormatInt(convertToBytes(limits.Mem), 10), "0"
	}
	return cmp.Or(
		writeFile(g.getFilePath(machine.Memory, "memory.oom.group"), "1"),
		ignoreNotExist(writeFile(g.getFilePath(machine.Memory, "memory.swap.max"), swap)),
		writeFile(g.getFilePath(machine.Memory, "memory.max"), size))
}

func (*cgroupV2) close() {}
