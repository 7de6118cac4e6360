//go:build linux

package isolation

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newMockCgroup returns a cgroup of version 2 whose files are plain files, with paths relative to its parent.
func newMockCgroup(t *testing.T, files map[string]string) (g *cgroup, base string) {
	base = t.TempDir()
	tree := &cgroupTree{
		version:  &cgroupV2{baseDirectory: base, controllers: []string{"memory", "pids", "cpu"}},
		prefixes: map[machine.Controller]string{machine.Memory: base + "/task-", machine.Pids: base + "/task-"},
	}
	t.Cleanup(tree.pendingRemovals.Wait)
	g, err := tree.acquireCgroup()
	testutil.RequireNoError(t, err)
	g.limits = &Limits{Mem: 100}
	for name, fileContent := range files {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(base, name), []byte(fileContent), 0o600))
	}
	return g, base
}

func TestOnlyEmptyCgroupIsReusedWithoutMemoryPeak(t *testing.T) {
	for usageText, expectedIdleCount := range map[string]int{"4096\n": 1, "83886080\n": 0} {
		g, _ := newMockCgroup(t, map[string]string{"task-1/memory.current": usageText})
		g.Release(false)
		if len(g.tree.idleCgroups) != expectedIdleCount {
			t.Errorf("memory.current=%q leaves %d idle cgroups, expected %d", usageText, len(g.tree.idleCgroups),
				expectedIdleCount)
		}
	}
}

func TestOOMReasonIdentifiesReachedLimit(t *testing.T) {
	for events, expected := range map[string]OOMReason{
		"oom 0\noom_kill 0\n": OOMNone, "oom 1\noom_kill 0\n": OOMNone,
		"oom 1\noom_kill 2\n": OOMTaskLimit, "oom 0\noom_kill 2\n": OOMNodeExhausted,
	} {
		g, _ := newMockCgroup(t, map[string]string{"task-1/memory.events": events})
		if actual := g.Release(true).OOM; actual != expected {
			t.Errorf("memory.events=%q gives reason %d, expected %d", events, actual, expected)
		}
	}
}

func TestDisabledControllersAreRestoredOnlyWhileAgentRuns(t *testing.T) {
	g, base := newMockCgroup(t, map[string]string{
		"cgroup.controllers": "memory pids\n", "cgroup.subtree_control": "", "task-1/memory.max": "",
	})
	readState := func() string {
		g.tree.RestoreControllers()
		g.MeasureMemory(&ProcessTable{})
		return strings.Join(append(readFields(base+"/cgroup.subtree_control"), readFields(base+"/task-1/memory.max")...), " ")
	}
	if actual := readState(); actual != "" {
		t.Errorf("without an agent, %q was written", actual)
	}
	g.tree.agentPID.Store(int32(os.Getpid()))
	if actual, expected := readState(), "+memory +pids 104857600"; actual != expected {
		t.Errorf("with an agent, %q was written, expected %q", actual, expected)
	}
}

func TestSetLimitsErrorIsSingleLine(t *testing.T) {
	g, _ := newMockCgroup(t, nil)
	if err := g.SetLimits(Limits{Mem: 100}); err == nil || strings.Contains(err.Error(), "\n") {
		t.Errorf("the error is %q", err)
	}
}

func TestReusedCgroupReportsOnlyItsOwnCPUTime(t *testing.T) {
	g, base := newMockCgroup(t, map[string]string{
		"task-1/memory.peak": "4096\n", "task-1/cpu.stat": "usage_usec 1500000\nuser_usec 1000000\nsystem_usec 500000\n",
	})
	g.Release(true) // A failed launch is not measured.
	testutil.RequireNoError(t, os.WriteFile(base+"/task-1/cpu.stat", []byte("usage_usec 4000000\nuser_usec 1\n"), 0o600))
	testutil.AssertEqual(t, "the CPU time", testutil.Must(g.tree.acquireCgroup()).MeasureCPUTime().Seconds(), 2.5)
}
