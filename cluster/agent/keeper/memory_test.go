//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildAllocationScript returns a script that allocates processCount times size, each in its own process. It then
// appends its pid to the file "pids".
func buildAllocationScript(processCount int, size messages.MiB) string {
	return fmt.Sprintf(": >allocated; for i in $(seq %[1]d); do "+
		"dd if=/dev/zero bs=%[2]dM count=1 | { head -c 1 >>allocated; sleep 600; } & done; "+
		"while [ $(wc -c <allocated) -lt %[1]d ]; do sleep 0.05; done; echo $$ >>pids; ", processCount, size)
}

// smallNodeFixture is a keeper in a memory cgroup of its own.
type smallNodeFixture struct {
	*fixture
	cgroupDirectory string
}

// init keeps tests off the main thread: newSmallNodeFixture moves its thread into a cgroup, and the main thread's
// cgroup is reported as the cgroup of the whole process.
func init() { runtime.LockOSThread() }

// newSmallNodeFixture starts a keeper in a cgroup of 400 MiB, which simulates a small machine. Only cgroup v1 can limit
// a single child process in this way; testkit/vm covers cgroup v2.
func newSmallNodeFixture(t *testing.T, disableCgroups bool) smallNodeFixture {
	t.Parallel()
	ownCgroup := machine.ReadOwnCgroups()[machine.Memory]
	if ownCgroup == "" {
		t.Skip("the memory controller of cgroups version 1 is not mounted")
	}
	dir, err := os.MkdirTemp(ownCgroup, "small-node-")
	if err != nil {
		t.Skipf("this process may not create cgroups: %v", err)
	}
	t.Cleanup(func() { os.Remove(dir) })
	writeSetting := func(path, value string) {
		testutil.RequireNoError(t, os.WriteFile(path, []byte(value), 0))
	}
	writeSetting(dir+"/memory.limit_in_bytes", "400M")
	writeSetting(dir+"/memory.swappiness", "0")
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	writeSetting(dir+"/tasks", "0")
	defer writeSetting(ownCgroup+"/tasks", "0")
	settings := Settings{RunsAsSelf: true, Limits: Limits{DisableCgroups: disableCgroups}}
	return smallNodeFixture{fixture: newFixture(t, settings), cgroupDirectory: dir}
}

// exhaustMemory lowers the node's memory until less than the keeper's reserve is available. The kernel's OOM killer
// does not run: on a loaded machine it can kill further tasks while the processes of the first one free their memory.
func (f smallNodeFixture) exhaustMemory() {
	f.Helper()
	pool, err := machine.ReadMemoryPool(machine.Cgroups{machine.Memory: f.cgroupDirectory})
	testutil.RequireNoError(f, err)
	limit := pool.Total - pool.AvailableBytes + memorySample{MemoryPool: pool}.getReserve()/2
	testutil.RequireNoError(f, os.WriteFile(f.cgroupDirectory+"/memory.limit_in_bytes", fmt.Append(nil, limit), 0))
}

func runOnSmallNodes(t *testing.T, test func(f smallNodeFixture)) {
	t.Parallel()
	t.Run("cgroups", func(t *testing.T) { test(newSmallNodeFixture(t, false)) })
	t.Run("polling", func(t *testing.T) { test(newSmallNodeFixture(t, true)) })
}

// startConcurrentTasks starts two tasks that use 95 MiB each until the file "go" exists: one within its limit, and one
// that has no limit and is 31 MiB above its request.
func (f *fixture) startConcurrentTasks() []messages.ContainerID {
	limitedStart := f.buildShellStart(allocate95MiBScript)
	limitedStart.Container.Size.Mem, limitedStart.Process.EnforceMem = 120, true
	ids := []messages.ContainerID{f.startTask(limitedStart), f.startTask(f.buildShellStart(allocate95MiBScript))}
	f.waitForPIDs(2)
	return ids
}

func (f *fixture) assertConcurrentTasksSucceed(ids []messages.ContainerID) {
	f.Helper()
	f.writeFile("go", "", 0o644)
	for _, id := range ids {
		f.assertResult(id, messages.CauseExit, 0)
	}
}

// waitUntilThirdTaskIsVictim waits until the keeper has measured the third task as the one furthest above its request.
// Before that measurement, the kernel would select by the earlier scores.
func (f *fixture) waitUntilThirdTaskIsVictim() {
	f.Helper()
	pids := f.waitForPIDs(3)
	isVictim := func(pid int) bool { return readFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid)) == "1000\n" }
	f.waitUntil("the victim's score", func() bool { return isVictim(pids[2]) && !slices.ContainsFunc(pids[:2], isVictim) })
}

func TestMemoryPressureKillsTaskFurthestAboveRequest(t *testing.T) {
	runOnSmallNodes(t, func(f smallNodeFixture) {
		otherTasks := f.startConcurrentTasks()
		// Each process is smaller than the keeper and than the other tasks.
		id := f.startTask(f.buildShellStart(buildAllocationScript(14, 8) + "wait"))
		f.waitUntilThirdTaskIsVictim()
		f.exhaustMemory()
		result := f.assertResult(id, messages.CauseOutOfMemory, 137)
		testutil.AssertContains(f, result.Message, "node n1 ran out of memory", "requested 64M", "--mem")
		f.assertConcurrentTasksSucceed(otherTasks)
	})
}

func TestKernelSelectsSameVictimWhileKeeperIsStopped(t *testing.T) {
	runOnSmallNodes(t, func(f smallNodeFixture) {
		otherTasks := f.startConcurrentTasks()
		growScript := "while [ ! -e grow ]; do sleep 0.05; done; " +
			"dd if=/dev/zero of=/dev/null bs=90M count=1; echo >killed; sleep 600"
		f.startTask(f.buildShellStart(buildAllocationScript(3, 45) + growScript))
		f.waitUntilThirdTaskIsVictim()
		keeperPID := f.getKeeperPID()
		f.sendSignal(keeperPID, unix.SIGSTOP)
		f.writeFile("grow", "", 0o644)
		f.waitUntil("the kernel's kill", func() bool { return readFile(f.getPath("killed")) != "" })
		f.sendSignal(keeperPID, unix.SIGCONT)
		f.assertConcurrentTasksSucceed(otherTasks)
	})
}

func TestNodeOOMMessageReportsTaskWithinLimit(t *testing.T) {
	f := newSmallNodeFixture(t, false)
	command := f.buildShellStart("dd if=/dev/zero of=/dev/null bs=500M count=1")
	command.Container.Size.Mem, command.Process.EnforceMem = 1000, true
	result := f.assertResult(f.startTask(command), messages.CauseOutOfMemory, 137)
	testutil.AssertContains(f, result.Message, "node n1 ran out of memory", "within its --mem of 1000M")
}

func TestChildOOMKillsWholeTask(t *testing.T) {
	f := newDefaultFixture(t).requireCgroups()
	for range 5 {
		command := f.buildShellStart("dd if=/dev/zero of=/dev/null bs=300M count=1; touch continued")
		command.Process.EnforceMem = true
		testutil.AssertContains(f, f.assertResult(f.startTask(command), messages.CauseOutOfMemory, 137).Message,
			"more than its 64M")
	}
	if _, err := os.Stat(f.getPath("continued")); err == nil {
		t.Error("the script ran its next command")
	}
}

func TestSharedMemoryFilesDoNotCountAgainstNextTask(t *testing.T) {
	f := newDefaultFixture(t).requireCgroups()
	leftoverPath := filepath.Join("/dev/shm", "heddle-test-"+generateRandomID())
	t.Cleanup(func() { os.Remove(leftoverPath) })
	f.runToSuccess(f.buildShellStart("head -c 6M /dev/zero >" + leftoverPath))
	command := f.buildShellStart("dd if=/dev/zero of=/dev/null bs=20M count=1")
	command.Container.Size.Mem, command.Process.EnforceMem = 25, true
	f.runToSuccess(command)
}

func TestLaunchSucceedsAfterIdleCgroupsAreRemoved(t *testing.T) {
	f := newDefaultFixture(t).requireCgroups()
	f.runToSuccess(f.buildShellStart("true"))
	previousState, err := readStoredState(f.options.Dir)
	testutil.RequireNoError(f, err)
	for _, prefix := range previousState.header.Cgroups {
		dirs, _ := filepath.Glob(prefix + "[0-9]*")
		for _, dir := range dirs {
			testutil.RequireNoError(f, unix.Rmdir(dir))
		}
		// The parent in the devices hierarchy exists only on a node with GPUs.
		if _, err := os.Stat(prefix); err == nil && strings.HasSuffix(prefix, "/") {
			testutil.RequireNoError(f, unix.Rmdir(prefix))
		}
	}
	f.runToSuccess(f.buildShellStart("true"))
}
