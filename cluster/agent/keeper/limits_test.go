//go:build linux

package keeper

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// allocate95MiBScript allocates 95 MiB, writes its pid, and keeps the memory until the file "go" exists.
const allocate95MiBScript = "dd if=/dev/zero bs=95M count=1 | { head -c 1 >/dev/null; echo $$ >>pids; " + waitScript + "}"

func (f *fixture) resizeTask(id messages.ContainerID, size messages.Resources, revision int32) {
	f.Helper()
	f.client.Send(&messages.KeeperCommands{Resizes: []messages.ContainerStatus{{ID: id, Size: size, Revision: revision}}})
	f.waitUntil("the resize", func() bool { return f.statuses[id].Revision == revision && f.statuses[id].Size == size })
}

func TestOnlyTaskOverMemoryLimitIsKilled(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		unlimitedID := f.startTask(f.buildShellStart(allocate95MiBScript))
		f.waitForPIDs(1)
		overLimitStart := f.buildShellStart(allocate128MiBScript)
		overLimitStart.Process.EnforceMem = true
		result := f.waitForResult(f.startTask(overLimitStart))
		if result.Cause != messages.CauseOutOfMemory || result.ExitCode == 0 {
			f.Errorf("the task over its memory ended as %v", result)
		}
		testutil.AssertContains(f, result.Message, "64M", "--mem")
		f.writeFile("go", "", 0o644)
		if peak := f.assertResult(unlimitedID, messages.CauseExit, 0).PeakMem; peak < 90 || peak > 250 {
			f.Errorf("a task that held 95 MiB has a peak of %s", peak)
		}
		nextStart := f.buildShellStart("true")
		nextStart.Process.EnforceMem = true
		peak := f.assertResult(f.startTask(nextStart), messages.CauseExit, 0).PeakMem
		if f.snapshot.Isolation != "polling" && peak > 8 {
			f.Errorf("the next task inherits a peak of %s", peak)
		}
	})
}

func TestOOMDuringLaunchIsNotNodeFault(t *testing.T) {
	f := newDefaultFixture(t).requireCgroups()
	var commands messages.KeeperCommands
	for range 10 {
		command := f.buildShellStart(allocate128MiBScript)
		command.Container.Size.Mem, command.Process.EnforceMem = 1, true
		command.Process.Env = []string{"A=" + strings.Repeat("x", 120_000), "B=" + strings.Repeat("x", 120_000)}
		commands.Starts = append(commands.Starts, command)
	}
	f.client.Send(&commands)
	for _, command := range commands.Starts {
		if result := f.waitForResult(command.Container.ID); result.Cause != messages.CauseOutOfMemory {
			t.Errorf("the result is %v", result)
		}
	}
}

func TestResizeUpdatesLimits(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		command := f.buildShellStart("while [ ! -e grown ]; do sleep 0.05; done; " + allocate95MiBScript)
		command.Process.EnforceMem = true
		id := f.startTask(command)
		f.waitForPhase(id, messages.PhaseRunning)
		f.resizeTask(id, messages.Resources{CPU: messages.Core, Mem: 400}, 1)
		f.writeFile("grown", "", 0o644)
		f.waitForPIDs(1)
		f.waitForPhase(id, messages.PhaseRunning)
		f.resizeTask(id, messages.Resources{CPU: messages.Core, Mem: 32}, 2)
		if result := f.waitForResult(id); result.Cause != messages.CauseOutOfMemory {
			f.Errorf("shrunk below its use, the task ended as %v", result)
		}
	})
}

func TestResizeEnforcesMemoryOnlyForResizedTask(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		resizedStart, sibling := f.buildShellStart(allocate95MiBScript), f.buildShellStart(allocate95MiBScript)
		sibling.Process = nil
		f.client.Send(&messages.KeeperCommands{Starts: []messages.Start{resizedStart, sibling}})
		f.waitForPIDs(2)
		f.waitForPhase(resizedStart.Container.ID, messages.PhaseRunning)
		f.resizeTask(resizedStart.Container.ID, messages.Resources{CPU: messages.Core, Mem: 32}, 1)
		if result := f.waitForResult(resizedStart.Container.ID); result.Cause != messages.CauseOutOfMemory {
			f.Errorf("shrunk below its use, the task ended as %v", result)
		}
		f.writeFile("go", "", 0o644)
		f.assertResult(sibling.Container.ID, messages.CauseExit, 0)
	})
}

func TestTaskCgroupsAreNestedAndLimitCPUAndProcesses(t *testing.T) {
	t.Parallel()
	f := newFixture(t, Settings{RunsAsSelf: true, Limits: Limits{HasStrictCPU: true, MaxProcesses: 10}}).requireCgroups()
	command := f.buildShellStart(waitScript)
	command.Container.Size.CPU = messages.Core / 2
	id := f.startTask(command)
	f.waitForPhase(id, messages.PhaseRunning)
	previousState, err := readStoredState(f.options.Dir)
	testutil.RequireNoError(f, err)
	readSettings := func(names ...string) (values string) {
		for _, prefix := range previousState.header.Cgroups {
			for _, name := range names {
				paths, _ := filepath.Glob(prefix + "[0-9]*/" + name)
				for _, path := range paths {
					values += readFile(path)
				}
			}
		}
		return values
	}
	for _, prefix := range previousState.header.Cgroups {
		isDescendant := false
		for _, ownCgroup := range machine.ReadOwnCgroups() {
			isDescendant = isDescendant ||
				strings.HasPrefix(prefix, strings.TrimSuffix(ownCgroup, "/heddle-agent")+string(filepath.Separator))
		}
		if !isDescendant {
			t.Errorf("%s is outside %v", prefix, machine.ReadOwnCgroups())
		}
	}
	cpuFiles := []string{"cpu.shares", "cpu.cfs_quota_us", "cpu.weight", "cpu.max"}
	previousSettings := readSettings(cpuFiles...)
	f.resizeTask(id, messages.Resources{CPU: messages.Core / 4, Mem: 64}, 1)
	t.Run("CPU", func(t *testing.T) {
		if !hasCPUController() {
			t.Skip("the cpu controller is not available to this process")
		}
		expectedInitialLimits, expectedResizedLimits := "50\n50000 100000\n", "25\n25000 100000\n"
		if f.snapshot.Isolation == "cgroup1" {
			expectedInitialLimits, expectedResizedLimits = "512\n50000\n", "256\n25000\n"
		}
		testutil.AssertEqual(t, "the CPU weight and quota at the start", previousSettings, expectedInitialLimits)
		testutil.AssertEqual(t, "the CPU weight and quota after the resize", readSettings(cpuFiles...),
			expectedResizedLimits)
	})

	forkingTask := f.buildShellStart("for i in $(seq 30); do sleep 600 & echo $i; done")
	f.waitForResult(f.startTask(forkingTask))
	if stdout, _ := f.readAllOutput(forkingTask.Container.ID); strings.Count(stdout, "\n") != 9 {
		t.Errorf("with a limit of 10 processes the task started these children: %q", stdout)
	}
}

// hasCPUController reports whether the cpu controller is available, independently of the keeper's own detection.
func hasCPUController() bool {
	ownCgroups := machine.ReadOwnCgroups()
	if ownCgroups[machine.Memory] != "" {
		return ownCgroups[machine.CPU] != ""
	}
	base := strings.TrimSuffix(ownCgroups[machine.UnifiedController], "/heddle-agent")
	return slices.Contains(strings.Fields(readFile(base+"/cgroup.controllers")), "cpu")
}
