//go:build linux

package keeper

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestResultsPersistAcrossAgentRestart(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		history := f.snapshot.History
		finishedTask := f.startTask(f.buildShellStart("echo done >>ran"))
		f.waitForResult(finishedTask)
		overLimitStart := f.buildShellStart("echo $$ >>pids; " + waitScript + allocate128MiBScript)
		overLimitStart.Process.EnforceMem = true
		failingID := f.startTask(f.buildShellStart("echo $$ >>pids; " + waitScript + "echo while away; exit 7"))
		overLimitID := f.startTask(overLimitStart)
		pids := f.waitForPIDs(2)
		longRunningID := f.startTask(f.buildShellStart("while [ ! -e end ]; do sleep 0.05; done"))
		f.waitForPhase(longRunningID, messages.PhaseRunning)
		f.close()
		f.writeFile("go", "", 0o644)
		f.waitUntil("two tasks' end", func() bool { return hasExited(pids[0]) && hasExited(pids[1]) })

		if snapshot := f.open(); snapshot.History != history || len(snapshot.Statuses) != 4 {
			f.Fatalf("the snapshot after the agent's restart is %v, expected the same history and 4 containers", snapshot)
		}
		f.assertResult(finishedTask, messages.CauseExit, 0)
		testutil.AssertContains(f, string(f.assertResult(failingID, messages.CauseExit, 7).OutputTail), "while away")
		if result := f.waitForResult(overLimitID); result.Cause != messages.CauseOutOfMemory {
			f.Errorf("the task over its memory limit ended as %v", result)
		}
		f.waitForPhase(longRunningID, messages.PhaseRunning)
		f.writeFile("end", "", 0o644)
		f.assertResult(longRunningID, messages.CauseExit, 0)
	})
}

func TestIdleKeeperExitsAndPersistsUnacknowledgedResults(t *testing.T) {
	f := newDefaultFixture(t)
	history, pid := f.snapshot.History, f.getKeeperPID()
	startWithoutOutput, startWithOutput := f.buildShellStart("true"), f.buildShellStart("echo kept")
	lastStart := f.buildShellStart("echo again >>ran; " + waitScript)
	f.runToSuccess(startWithoutOutput)
	f.runToSuccess(startWithOutput)
	f.client.Send(&messages.KeeperCommands{
		Starts: []messages.Start{lastStart},
		ContainersToForget: []messages.ContainerID{startWithoutOutput.Container.ID, startWithOutput.Container.ID,
			lastStart.Container.ID},
	})
	f.waitForPhase(lastStart.Container.ID, messages.PhaseRunning)
	f.close()
	f.writeFile("go", "", 0o644)
	f.waitUntil("the keeper's end", func() bool { return hasExited(pid) })

	if snapshot := f.open(); snapshot.History != history || len(snapshot.Statuses) != 1 {
		t.Fatalf("the next keeper's snapshot is %v, expected the same history and 1 container", snapshot)
	}
	f.startTask(lastStart)
	f.runToSuccess(f.buildShellStart("true"))
	f.assertResult(lastStart.Container.ID, messages.CauseExit, 0)
	if stdout, _ := f.readAllOutput(startWithOutput.Container.ID); stdout != "kept\n" ||
		readFile(f.getPath("ran")) != "again\n" {
		t.Errorf("the forgotten task's output is %q, and the other ran as %q", stdout, readFile(f.getPath("ran")))
	}
	if output, err := f.readOutput(&messages.ReadOutput{Container: startWithoutOutput.Container.ID}); err != nil ||
		!output.IsEnd {
		t.Errorf("the log of the task without output is %v (error %v), expected its end", output, err)
	}
}

func TestRejectedContainerNeverStarts(t *testing.T) {
	f := newDefaultFixture(t)
	command := f.buildShellStart("touch ran")
	rejection := messages.ContainerStatus{
		ID: command.Container.ID, Phase: messages.PhaseEnded,
		Result: &messages.Result{IsRejected: true, IsRejectedByLimiter: true},
	}
	f.client.Send(&messages.KeeperCommands{Rejections: []messages.ContainerStatus{rejection}})
	f.waitForResult(command.Container.ID)
	f.crashKeeper(func() {})
	f.startTask(command)
	f.runToSuccess(f.buildShellStart("sleep 0.1; test ! -e ran"))
	if result := f.waitForResult(command.Container.ID); !result.IsRejectedByLimiter {
		t.Errorf("the result is %v, expected the original rejection", result)
	}
}

func TestNewKeeperKillsOrphanedProcesses(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		history := f.snapshot.History
		command := f.buildShellStart(strings.Replace(detachedChildrenScript, "env -i", "", 1) + "wait")
		id := f.startTask(command)
		pids := f.waitForPIDs(4)
		f.waitForPhase(id, messages.PhaseRunning)
		f.sendSignal(f.getKeeperPID(), unix.SIGKILL)
		f.waitUntil("KeeperLost", func() bool { return f.keeperLostCount == 1 })
		f.startTask(f.buildShellStart("touch too-early"))
		if snapshot := f.attach(messages.Epoch{}); snapshot.History != history || len(snapshot.Statuses) != 1 {
			f.Errorf("the new keeper's snapshot is %v, expected the same history and 1 container", snapshot)
		}
		f.assertResult(id, messages.CauseLost, 0)
		f.assertExited(pids)
	})
}

func TestHighestEpochIsPersisted(t *testing.T) {
	f := newDefaultFixture(t)
	f.attach(messages.Epoch{Cluster: 1, Number: 5})
	f.attach(messages.Epoch{Cluster: 1, Number: 4})
	if actual := f.crashKeeper(func() {}).Epoch; actual.Number != 5 {
		t.Errorf("the epoch is %v", actual)
	}
	restoredEpoch := messages.Epoch{Cluster: 2, Number: 1}
	if actual := f.attach(restoredEpoch).Epoch; actual != restoredEpoch {
		t.Errorf("after a restore the epoch is %v", actual)
	}
}

func TestNewAgentDisconnectsPreviousAgent(t *testing.T) {
	f := newDefaultFixture(t)
	id := f.startTask(f.buildShellStart(waitScript))
	f.waitForPhase(id, messages.PhaseRunning)
	f.close()
	previousConn, err := connectToKeeper(t.Context(), f.options)
	testutil.RequireNoError(f, err)
	previousConn.send(0, &messages.Attach{})
	_, _, err = previousConn.receive()
	testutil.RequireNoError(f, err)
	f.open()
	previousConn.send(0, &messages.KeeperCommands{Stops: []messages.Stop{{ID: id}}})
	if _, m, err := previousConn.receive(); err == nil {
		t.Errorf("the old agent still receives %v", m)
	}
	f.writeFile("go", "", 0o644)
	f.assertResult(id, messages.CauseExit, 0)
}

func TestHistoryChangesWhenRecordsMayBeMissing(t *testing.T) {
	for name, corruptRecords := range map[string]func(f *fixture, path string){
		"reboot": func(f *fixture, path string) {
			previousState, err := readStoredState(f.options.Dir)
			testutil.RequireNoError(f, err)
			_, inodeFields, _ := strings.Cut(previousState.header.DirectoryID, " ")
			previousState.header.DirectoryID = "another boot " + inodeFields
			rewrittenLog := recordLog{dir: f.options.Dir, header: previousState.header}
			testutil.RequireNoError(f, rewrittenLog.rewrite(func(yield func(*messages.KeeperRecord) bool) {
				for _, record := range previousState.containers {
					yield(record)
				}
			}))
		},
		"torn end": func(f *fixture, path string) {
			testutil.RequireNoError(f, os.WriteFile(path, []byte(readFile(path)+"torn"), 0o600))
		},
		"failed write": func(f *fixture, path string) {
			testutil.RequireNoError(f, os.Rename(path, filepath.Join(f.options.Dir, staleFile)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, Settings{RunsAsSelf: true, Limits: Limits{DisableCgroups: true}})
			history := f.snapshot.History
			endedID, heldStart := f.startTask(f.buildShellStart("exit 3")), f.buildShellStart("true")
			heldStart.Container.DesiredState = messages.DesiredHeld
			f.waitForResult(endedID)
			f.waitForPhase(f.startTask(heldStart), messages.PhaseHeld)
			beforeRestart := func() { corruptRecords(f, filepath.Join(f.options.Dir, recordsFile)) }
			if f.crashKeeper(beforeRestart).History == history {
				t.Error("the history is unchanged, expected a new one")
			}
			f.assertResult(endedID, messages.CauseExit, 3)
			f.assertResult(heldStart.Container.ID, messages.CauseLost, 0)
		})
	}
}

func TestCopiedDirectoryDoesNotAffectOriginalKeeper(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTask(f.buildShellStart(waitScript))
		f.waitForPhase(id, messages.PhaseRunning)
		clone := &fixture{TB: f.TB, options: f.options}
		clone.options.Dir, clone.options.StopTasksOnExit = filepath.Join(f.TempDir(), strings.Repeat("long", 40)), true
		testutil.RequireNoError(f, exec.Command("cp", "-a", f.options.Dir, clone.options.Dir).Run())
		if clone.open().History == f.snapshot.History {
			f.Error("the copy has the original's history")
		}
		clone.close()
		f.writeFile("go", "", 0o644)
		f.assertResult(id, messages.CauseExit, 0)
	})
}

func TestDirectoryDeletionStopsTasksAndResetsHistory(t *testing.T) {
	f := newDefaultFixture(t)
	history := f.snapshot.History
	f.waitForPhase(f.startTask(f.buildShellStart("echo $$ >>pids; sleep 600")), messages.PhaseRunning)
	pids := append(f.waitForPIDs(1), f.getKeeperPID())
	f.close()
	testutil.RequireNoError(f, os.RemoveAll(f.options.Dir))
	if snapshot := f.open(); snapshot.History == history || len(snapshot.Statuses) > 0 {
		t.Errorf("the snapshot after the deletion is %v, expected a new history and no containers", snapshot)
	}
	f.waitUntil("the end of the old keeper and its task", func() bool { return hasExited(pids[0]) && hasExited(pids[1]) })
	if snapshot := f.crashKeeper(func() {}); len(snapshot.Statuses) > 0 {
		t.Errorf("the old keeper wrote into the new one's directory: %v", snapshot)
	}
}

func TestCloseStopsTasksWithStopTasksOnExit(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		f.close()
		f.options.StopTasksOnExit = true
		f.open()
		id := f.startTask(f.buildShellStart(detachedChildrenScript + "wait"))
		pids := append(f.waitForPIDs(4), f.getKeeperPID())
		previousState, err := readStoredState(f.options.Dir)
		testutil.RequireNoError(f, err)
		f.close()
		f.assertExited(pids)
		for _, prefix := range previousState.header.Cgroups {
			if remainingCgroups, _ := filepath.Glob(strings.TrimSuffix(prefix, "/") + "*"); len(remainingCgroups) > 0 {
				f.Errorf("cgroups are left: %v", remainingCgroups)
			}
		}
		f.open()
		if result := f.waitForResult(id); result.Cause != messages.CauseDrained {
			f.Errorf("the result is %v", result)
		}
	})
}

func TestRecordsAreCompactedAndMarkedStaleOnWriteError(t *testing.T) {
	recordsLog := &recordLog{dir: t.TempDir(), log: hclog.NewNullLogger(), header: messages.KeeperHeader{History: "h"}}
	result := &messages.Result{OutputTail: make([]byte, minCompactionSize/16)}
	record := &messages.KeeperRecord{Status: messages.ContainerStatus{Phase: messages.PhaseEnded, Result: result}}
	allRecords := slices.Values([]*messages.KeeperRecord{record})
	assertWrite := func(description string, isComplete bool) {
		t.Helper()
		recordsLog.add(record)
		err := recordsLog.write(allRecords)
		previousState, _ := readStoredState(recordsLog.dir)
		if (err == nil) != isComplete || previousState.isComplete != isComplete || len(previousState.containers) != 1 {
			t.Fatalf("%s: the write returned %v, and isComplete=%v", description, err, previousState.isComplete)
		}
	}
	for range 24 {
		assertWrite("in use", true)
	}
	if size := len(readFile(filepath.Join(recordsLog.dir, recordsFile))); size > minCompactionSize {
		t.Errorf("the records have grown to %d bytes", size)
	}
	recordsLog.file.Close()
	assertWrite("with a broken file", false)
	assertWrite("afterwards", true)
}

func FuzzRecords(f *testing.F) {
	record := &messages.KeeperRecord{Status: messages.ContainerStatus{Phase: messages.PhaseHeld}}
	completeFrames := appendFrame(appendFrame(nil, 0, &messages.KeeperHeader{History: "h"}), 0, record)
	f.Add([]byte{}, uint(3))
	f.Add(completeFrames[:20], uint(40))
	f.Fuzz(func(t *testing.T, randomBytes []byte, bitIndex uint) {
		p := storedState{containers: map[messages.ContainerID]*messages.KeeperRecord{}}
		p.replayFrames(bytes.NewReader(randomBytes))
		corruptFrames := slices.Clone(completeFrames)
		corruptFrames[bitIndex/8%uint(len(completeFrames))] ^= 1 << (bitIndex % 8)
		if p.replayFrames(bytes.NewReader(corruptFrames)) {
			t.Error("a flipped bit was not detected")
		}
	})
}
