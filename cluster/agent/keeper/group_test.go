//go:build linux

package keeper

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// upgradeAgent restarts the agent as another version.
func (f *fixture) upgradeAgent(version string) *messages.KeeperSnapshot {
	f.Helper()
	f.close()
	f.options.Version = version
	return f.open()
}

func (f *fixture) forgetContainer(id messages.ContainerID) {
	f.client.Send(&messages.KeeperCommands{ContainersToForget: []messages.ContainerID{id}})
}

func TestUpgradeStartsNewKeeperAndRetiresOlderKeeper(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		finishedStart := f.buildShellStart("echo finished before")
		f.runToSuccess(finishedStart)
		f.forgetContainer(finishedStart.Container.ID)
		runningTask := f.startTask(f.buildShellStart("echo $$ >>pids; echo first; " + waitScript + "echo second; exit 7"))
		f.waitForPIDs(1)
		olderPID, history := f.getKeeperPID(), f.snapshot.History

		f.upgradeAgent("2")
		snapshot := f.upgradeAgent("2") // A second start of the same version adds no keeper.
		if snapshot.History != history || len(snapshot.Statuses) != 1 ||
			!slices.Equal(snapshot.OlderKeeperVersions, []string{""}) {
			f.Fatalf("the snapshot is %v, expected history %s with one task and one older keeper", snapshot, history)
		}
		parent := strings.TrimSpace(f.runToSuccess(f.buildShellStart("echo $PPID")))
		if parent != strconv.Itoa(f.getKeeperPID()) || f.getKeeperPID() == olderPID {
			f.Fatalf("a new task's parent is %s, expected the new keeper %d and not %d", parent, f.getKeeperPID(), olderPID)
		}
		assertLog := func(id messages.ContainerID, expected string) {
			f.Helper()
			if stdout, _ := f.readAllOutput(id); stdout != expected {
				f.Fatalf("the log of %s is %q, expected %q", id, stdout, expected)
			}
		}
		assertLog(finishedStart.Container.ID, "finished before\n")

		f.writeFile("go", "", 0o644)
		f.assertResult(runningTask, messages.CauseExit, 7)
		f.forgetContainer(runningTask)
		f.waitUntil("the older keeper's retirement", func() bool { return f.keeperLostCount > 0 })
		f.assertExited([]int{olderPID})
		assertLog(finishedStart.Container.ID, "finished before\n")
		assertLog(runningTask, "first\nsecond\n")
		if _, err := os.Stat(filepath.Join(f.options.Dir, recordsFile)); err == nil {
			f.Error("the older keeper's records were not removed")
		}
		if snapshot := f.upgradeAgent("2"); snapshot.History != history || len(snapshot.OlderKeeperVersions) != 0 {
			f.Fatalf("the snapshot is %v, expected history %s and no older keeper", snapshot, history)
		}
	})
}

func TestCorruptRecordsOfOlderKeeperChangeHistory(t *testing.T) {
	f := newDefaultFixture(t)
	f.startTask(f.buildShellStart("echo $$ >>pids; " + waitScript))
	pids, olderPID, history := f.waitForPIDs(1), f.getKeeperPID(), f.snapshot.History
	f.upgradeAgent("2")

	f.close()
	f.sendSignal(olderPID, unix.SIGKILL)
	f.waitUntil("the older keeper's exit", func() bool { return hasExited(olderPID) })
	records, err := os.OpenFile(filepath.Join(f.options.Dir, recordsFile), os.O_WRONLY|os.O_APPEND, 0)
	testutil.RequireNoError(f, err)
	_, err = records.WriteString("a truncated frame")
	testutil.RequireNoError(f, err)
	testutil.RequireNoError(f, records.Close())

	if snapshot := f.open(); snapshot.History == history || !slices.Contains(snapshot.EndedHistories, history) {
		t.Fatalf("the history is %s after %v, expected a successor of %s", snapshot.History, snapshot.EndedHistories, history)
	}
	f.assertExited(pids)
}

func TestCommandsAreRoutedToOwningKeeper(t *testing.T) {
	f := newDefaultFixture(t)
	runningTask, heldStart := f.startTask(f.buildShellStart(waitScript)), f.buildShellStart("touch launched")
	heldStart.Container.DesiredState = messages.DesiredHeld
	f.startTask(heldStart)
	f.waitForPhase(runningTask, messages.PhaseRunning)
	f.waitForPhase(heldStart.Container.ID, messages.PhaseHeld)
	f.upgradeAgent("2")

	heldStart.Container.DesiredState = messages.DesiredRunning
	sibling := f.buildShellStart("")
	sibling.Process = nil // sibling inherits the Process of the preceding Start.
	f.client.Send(&messages.KeeperCommands{
		Starts: []messages.Start{heldStart, sibling},
		Stops:  []messages.Stop{{ID: runningTask, Cause: messages.CauseCancelled}},
	})
	f.assertResult(sibling.Container.ID, messages.CauseExit, 0)
	if result := f.waitForResult(heldStart.Container.ID); !result.IsRejected {
		t.Errorf("the older keeper's held container ended with %v, expected a rejection", result)
	}
	if result := f.waitForResult(runningTask); result.Cause != messages.CauseCancelled {
		t.Errorf("the older keeper's task ended with %v, expected cancelled", result)
	}
}

func TestUpgradeAfterDowngradePreservesHistory(t *testing.T) {
	f := newDefaultFixture(t)
	firstTask := f.startTask(f.buildShellStart(waitScript))
	f.waitForPhase(firstTask, messages.PhaseRunning)
	f.upgradeAgent("2")
	f.client.Send(&messages.KeeperCommands{Stops: []messages.Stop{{ID: firstTask, Cause: messages.CauseDrained}}})
	f.waitForResult(firstTask)
	f.forgetContainer(firstTask)
	f.waitUntil("the older keeper's retirement", func() bool { return f.keeperLostCount > 0 })
	newerPID := f.getKeeperPID()
	f.close()
	f.waitUntil("the newer keeper's exit", func() bool { return hasExited(newerPID) })

	// The first release uses only generation 0, in which it begins a new history.
	newerDirectory := generation(1).getDirectory(f.options.Dir)
	testutil.RequireNoError(f, os.Rename(newerDirectory, newerDirectory+".hidden"))
	f.options.Version = "1"
	history := f.open().History
	runningTask := f.startTask(f.buildShellStart(waitScript))
	f.waitForPhase(runningTask, messages.PhaseRunning)
	testutil.RequireNoError(f, os.Rename(newerDirectory+".hidden", newerDirectory))

	if snapshot := f.upgradeAgent("2"); snapshot.History != history {
		t.Errorf("the history is %s, expected %s, under which a task is running", snapshot.History, history)
	}
	f.writeFile("go", "", 0o644)
	f.assertResult(runningTask, messages.CauseExit, 0)
}
