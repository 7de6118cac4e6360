//go:build linux

package keeper

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// consumeCPUScript runs until its shell has used 200 ms of CPU time, which is 20 clock ticks.
const consumeCPUScript = `while read -r _ _ _ _ _ _ _ _ _ _ _ _ _ u s _ </proc/$$/stat; [ $((u+s)) -lt 20 ]; do :; done`

func (f *fixture) assertCPUTime(result *messages.Result, minCPUTime time.Duration) {
	f.Helper()
	if maxCPUTime := minCPUTime + 190*time.Millisecond; result.CPUTime < minCPUTime || result.CPUTime > maxCPUTime {
		f.Errorf("the CPU time is %s, expected between %s and %s", result.CPUTime, minCPUTime, maxCPUTime)
	}
}

func TestCPUTimeIncludesChildrenAndOrphansAcrossAgentRestart(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		f.writeFile("consume", consumeCPUScript, 0o644)
		// cat waits for the orphan to close the pipe, but no process of the task reaps it.
		id := f.startTask(f.buildShellStart("sh consume; (sh consume &) | cat; echo $$ >>pids; " + waitScript))
		f.waitForPIDs(1)
		f.close()
		f.open()
		f.writeFile("go", "", 0o644)
		f.assertCPUTime(f.waitForResult(id), 400*time.Millisecond)
		f.assertCPUTime(f.waitForResult(f.startTask(f.buildShellStart("true"))), time.Nanosecond)
	})
}

func TestStepsCountTowardCPUTimeAndPeakMemory(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTask(f.buildIdleStart())
		f.waitForPhase(id, messages.PhaseRunning)
		step := buildShellStep(id, 1, "dd if=/dev/zero of=/dev/null bs=40M count=1; "+consumeCPUScript, 2)
		f.callKeeper(step)
		f.readStep(step)
		f.stopTask(id, messages.CauseCancelled, 0)
		result := f.waitForResult(id)
		f.assertCPUTime(result, 400*time.Millisecond)
		testutil.AssertEqual(t, "whether the peak is at least 40 MiB", result.PeakMem >= 40, true)
	})
}
