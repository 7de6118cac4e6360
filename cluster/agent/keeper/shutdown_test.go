//go:build linux

package keeper

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTasksTerminatedBeforeKeeperAtShutdownAreDrained(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		var ids []messages.ContainerID
		for range 10 {
			ids = append(ids, f.startTask(f.buildShellStart("echo $$ >>pids; exec sleep 600")))
		}
		pids, keeperPID := f.waitForPIDs(len(ids)), f.getKeeperPID()
		for _, id := range ids {
			f.waitForPhase(id, messages.PhaseRunning)
		}
		f.close()
		f.sendSignal(keeperPID, unix.SIGSTOP)
		for _, pid := range pids {
			f.sendSignal(pid, unix.SIGTERM)
		}
		f.waitUntil("the tasks' exit", func() bool {
			return !slices.ContainsFunc(pids, func(pid int) bool { return !hasExited(pid) })
		})
		f.sendSignal(keeperPID, unix.SIGTERM)
		f.sendSignal(keeperPID, unix.SIGCONT)
		f.waitUntil("the keeper's exit", func() bool { return hasExited(keeperPID) })
		f.open()
		for _, id := range ids {
			f.assertResult(id, messages.CauseDrained, 143)
		}
	})
}

func TestSIGTERMWithoutShutdownIsReportedAsSignal(t *testing.T) {
	f := newDefaultFixture(t)
	f.assertResult(f.startTask(f.buildShellStart("kill $$")), messages.CauseSignal, 143)
}

func TestStopAllRejectsMissingDataDirectory(t *testing.T) {
	for _, dataDir := range []string{"", filepath.Join(t.TempDir(), "missing")} {
		if StopAllKeepers(t.Context(), dataDir) == nil {
			t.Errorf("%q was accepted", dataDir)
		}
	}
}

func TestStopAllDrainsEveryGeneration(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	var pids []int
	var fixtures []*fixture
	var ids []messages.ContainerID
	for _, name := range []string{"keeper", "keeper.2"} {
		f := &fixture{
			TB: t, workDirectory: t.TempDir(),
			options: Options{Dir: filepath.Join(dataDir, name), Settings: Settings{RunsAsSelf: true}},
		}
		f.open()
		ids = append(ids, f.startTask(f.buildShellStart("echo $$ >>pids; exec sleep 120")))
		pids, fixtures = append(pids, f.waitForPIDs(1)[0], f.getKeeperPID()), append(fixtures, f)
		f.close()
	}
	testutil.RequireNoError(fixtures[0], os.Mkdir(filepath.Join(dataDir, "keeper.3"), 0o700))
	testutil.RequireNoError(fixtures[0], StopAllKeepers(t.Context(), dataDir))
	fixtures[0].assertExited(pids)
	for i, f := range fixtures {
		f.options.StopTasksOnExit = true
		f.open()
		f.assertResult(ids[i], messages.CauseDrained, 143)
		f.close()
	}
}
