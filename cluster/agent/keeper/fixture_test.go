//go:build linux

package keeper

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// fixture is a mock agent that is connected to a real keeper process.
type fixture struct {
	testing.TB
	options Options
	client  Client
	// workDirectory is the working directory of the tasks.
	workDirectory string
	serial        messages.Serial
	nonce         uint64

	mu              sync.Mutex
	statuses        map[messages.ContainerID]messages.ContainerStatus
	snapshot        *messages.KeeperSnapshot
	keeperLostCount int
}

func newFixture(t testing.TB, settings Settings) *fixture {
	settings.Node = "n1"
	// A failed probe of an installed runtime would deliver a KeeperLost at any time.
	settings.OCIRuntime = cmp.Or(settings.OCIRuntime, "/absent")
	f := &fixture{
		TB: t, workDirectory: t.TempDir(), options: Options{Dir: filepath.Join(t.TempDir(), "keeper"), Settings: settings},
	}
	f.open()
	t.Cleanup(func() {
		f.client.Close()
		f.options.StopTasksOnExit = true
		f.open()
		f.close()
	})
	return f
}

// runWithEachIsolation runs test with cgroup isolation, if this process may use cgroups, and with polling.
func runWithEachIsolation(t *testing.T, test func(f *fixture)) {
	t.Parallel()
	t.Run("cgroups", func(t *testing.T) {
		t.Parallel()
		test(newFixture(t, Settings{RunsAsSelf: true}).requireCgroups())
	})
	t.Run("polling", func(t *testing.T) {
		t.Parallel()
		test(newFixture(t, Settings{RunsAsSelf: true, Limits: Limits{DisableCgroups: true}}))
	})
}

func newDefaultFixture(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t, Settings{RunsAsSelf: true})
}

func (f *fixture) requireCgroups() *fixture {
	if f.snapshot.Isolation == "polling" {
		f.Skipf("this process may not create cgroups: %s", readFile(getLogPath(f.options.Dir)))
	}
	return f
}

func (f *fixture) open() *messages.KeeperSnapshot {
	f.Helper()
	client, err := Open(f.options, f.handleMessage)
	testutil.RequireNoError(f, err)
	f.client = client
	return f.attach(messages.Epoch{})
}

func (f *fixture) close() {
	f.Helper()
	testutil.RequireNoError(f, f.client.Close())
}

func (f *fixture) handleMessage(m messages.Message) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var statuses []messages.ContainerStatus
	switch m := m.(type) {
	case *messages.KeeperSnapshot:
		f.snapshot, statuses, f.statuses = m, m.Statuses, map[messages.ContainerID]messages.ContainerStatus{}
	case *messages.KeeperStatusUpdate:
		statuses = m.Statuses
	case *messages.KeeperLost:
		f.keeperLostCount++
	}
	for _, status := range statuses {
		f.statuses[status.ID] = status
	}
}

// waitUntil polls condition with mu held. On a timeout it reports the keeper's log.
func (f *fixture) waitUntil(description string, condition func() bool) {
	f.Helper()
	testutil.WaitUntilNoError(f, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if condition() {
			return nil
		}
		return fmt.Errorf("waiting for %s; the keeper's log: %s", description, readFile(getLogPath(f.options.Dir)))
	})
}

func (f *fixture) attach(epoch messages.Epoch) *messages.KeeperSnapshot {
	f.Helper()
	f.nonce++
	f.client.Send(&messages.Attach{Nonce: f.nonce, Epoch: epoch})
	f.waitUntil("the snapshot", func() bool { return f.snapshot != nil && f.snapshot.Nonce == f.nonce })
	return f.snapshot
}

func (f *fixture) getKeeperPID() int {
	return f.client.(*keeperGroup).currentKeeper.getConnection().pid
}

// crashKeeper kills the keeper, calls beforeRestart, and attaches to a new keeper.
func (f *fixture) crashKeeper(beforeRestart func()) *messages.KeeperSnapshot {
	f.Helper()
	pid := f.getKeeperPID()
	f.sendSignal(pid, unix.SIGSTOP)
	f.close()
	f.sendSignal(pid, unix.SIGKILL)
	f.waitUntil("the keeper's exit", func() bool { return hasExited(pid) })
	beforeRestart()
	return f.open()
}

func (f *fixture) sendSignal(pid int, signal unix.Signal) {
	f.Helper()
	testutil.RequireNoError(f, unix.Kill(pid, signal))
}

// buildShellStart returns a start command that runs script in a container with the next serial.
func (f *fixture) buildShellStart(script string) messages.Start {
	f.serial++
	return messages.Start{
		Container: messages.Container{
			ID:      messages.ContainerID{Cluster: 1, App: 7, Serial: f.serial},
			Attempt: 1, Size: messages.Resources{CPU: messages.Core, Mem: 64},
		},
		Process: &messages.Process{Command: []string{"sh", "-c", script}, SubmitDir: f.workDirectory,
			GracePeriod: time.Second},
	}
}

func (f *fixture) startTask(command messages.Start) messages.ContainerID {
	f.client.Send(&messages.KeeperCommands{Starts: []messages.Start{command}})
	return command.Container.ID
}

func (f *fixture) stopTask(id messages.ContainerID, cause messages.Cause, gracePeriod time.Duration) {
	f.client.Send(&messages.KeeperCommands{Stops: []messages.Stop{{ID: id, Cause: cause, GracePeriod: gracePeriod}}})
}

func (f *fixture) waitForPhase(id messages.ContainerID, phase messages.Phase) (status messages.ContainerStatus) {
	f.Helper()
	f.waitUntil("the status of "+id.String(), func() bool {
		status = f.statuses[id]
		return status.Phase >= phase
	})
	if status.Phase != phase {
		f.Fatalf("%s is in phase %d, expected %d: %v", id, status.Phase, phase, status.Result)
	}
	return status
}

func (f *fixture) waitForResult(id messages.ContainerID) *messages.Result {
	f.Helper()
	return f.waitForPhase(id, messages.PhaseEnded).Result
}

func (f *fixture) assertResult(id messages.ContainerID, cause messages.Cause, code int32) *messages.Result {
	f.Helper()
	result := f.waitForResult(id)
	if result.Cause != cause || result.ExitCode != code || result.IsRejected {
		f.Fatalf("%s ended as %v, expected %s with code %d", id, result, cause, code)
	}
	return result
}

// assertLaunchFailure starts a task that cannot be executed, and asserts that its message contains the substrings.
func (f *fixture) assertLaunchFailure(command messages.Start, substrings ...string) {
	f.Helper()
	result := f.assertResult(f.startTask(command), messages.CauseLaunchFailed, exitCodeCannotRun)
	testutil.AssertContains(f, result.Message, substrings...)
}

func (f *fixture) readOutput(request *messages.ReadOutput) (*messages.Output, error) {
	response, err := f.client.Call(f.Context(), request)
	output, _ := response.(*messages.Output)
	return output, err
}

// readAllOutput reads a container's output to its end.
func (f *fixture) readAllOutput(id messages.ContainerID) (stdout, stderr string) {
	f.Helper()
	for request := (&messages.ReadOutput{Container: id, ShouldWait: true}); ; {
		output, err := f.readOutput(request)
		testutil.RequireNoError(f, err)
		for _, chunk := range output.Chunks {
			switch {
			case chunk.DroppedBytes > 0:
				stdout += "[dropped]"
			case chunk.IsStderr:
				stderr += string(chunk.Data)
			default:
				stdout += string(chunk.Data)
			}
		}
		request.Offset = output.NextOffset
		if output.IsEnd {
			return stdout, stderr
		}
	}
}

// runToSuccess starts a task, asserts that it exits with code 0, and returns its stdout.
func (f *fixture) runToSuccess(command messages.Start) string {
	f.Helper()
	id := f.startTask(command)
	f.assertResult(id, messages.CauseExit, 0)
	stdout, _ := f.readAllOutput(id)
	return stdout
}

func (f *fixture) getPath(name string) string { return filepath.Join(f.workDirectory, name) }

func (f *fixture) writeFile(name, fileContent string, mode os.FileMode) {
	f.Helper()
	testutil.RequireNoError(f, os.WriteFile(f.getPath(name), []byte(fileContent), mode))
}

// waitForPIDs waits until the file "pids" has at least count lines, and returns their values.
func (f *fixture) waitForPIDs(count int) (pids []int) {
	f.Helper()
	f.waitUntil("the tasks' pids", func() bool { return strings.Count(readFile(f.getPath("pids")), "\n") >= count })
	for field := range strings.FieldsSeq(readFile(f.getPath("pids"))) {
		pid, err := strconv.Atoi(field)
		testutil.RequireNoError(f, err)
		pids = append(pids, pid)
	}
	return pids
}

func (f *fixture) assertExited(pids []int) {
	f.Helper()
	if livePIDs := slices.DeleteFunc(slices.Clone(pids), hasExited); len(livePIDs) > 0 {
		f.Fatalf("of %v, these are still running: %v", pids, livePIDs)
	}
}

func readFile(path string) string {
	contents, _ := os.ReadFile(path)
	return string(contents)
}

const (
	// waitScript waits until the test creates the file "go".
	waitScript = "while [ ! -e go ]; do sleep 0.05; done; "
	// allocate128MiBScript allocates 128 MiB and retains the memory until the task is killed.
	allocate128MiBScript = "dd if=/dev/zero bs=128M count=1 | sleep 600"
	// detachedChildrenScript starts a child that ignores SIGTERM, a child that leaves the session, and an orphan that
	// also clears its environment.
	detachedChildrenScript = `sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 600' &
		setsid sh -c 'echo $$ >>pids; exec sleep 600' &
		(setsid env -i sh -c 'echo $$ >>pids; exec sleep 600' &)
		echo $$ >>pids; `
)
