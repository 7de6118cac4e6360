//go:build linux

package keeper

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startWithBackgroundProcess starts a task with --wait-children, and waits for its main process to exit with code 3.
func (f *fixture) startWithBackgroundProcess(script string) messages.ContainerID {
	f.Helper()
	command := f.buildShellStart("echo $$ >>pids; setsid sh -c '" + script + "' & exit 3")
	command.Process.WaitForChildren, command.Process.GracePeriod = true, 0
	id := f.startTask(command)
	pid := f.waitForPIDs(1)[0]
	f.waitUntil("the exit of the main process", func() bool { return hasExited(pid) })
	return id
}

func TestWaitChildrenLetsBackgroundProcessFinish(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startWithBackgroundProcess(waitScript + "echo finished")
		// This task's duration exceeds flushTimeout.
		f.assertResult(f.startTask(f.buildShellStart("sleep 600 &")), messages.CauseExit, 0)
		f.writeFile("go", "", 0o644)
		result := f.assertResult(id, messages.CauseExit, 3)
		if stdout, stderr := f.readAllOutput(id); stdout != "finished\n" || stderr != "" || result.Message != "" {
			f.Errorf("the task printed %q and %q, and its message is %q", stdout, stderr, result.Message)
		}
	})
}

func TestWaitChildrenTaskCanBeStopped(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startWithBackgroundProcess("echo $$ >>pids; exec sleep 600")
		pids := f.waitForPIDs(2)
		f.stopTask(id, messages.CausePreempted, time.Second)
		f.assertResult(id, messages.CausePreempted, 3)
		f.assertExited(pids)
	})
}

func TestKilledBackgroundProcessesAreReported(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTask(f.buildShellStart("sleep 600 & sleep 600 &"))
		result := f.assertResult(id, messages.CauseExit, 0)
		_, log := f.readAllOutput(id)
		testutil.AssertContains(f, result.Message, "2 remaining processes were killed", "--wait-children")
		testutil.AssertContains(f, log, result.Message)
		message := f.assertResult(f.startTask(f.buildShellStart("true & wait")), messages.CauseExit, 0).Message
		if message != "" {
			f.Errorf("a task that left no process has the message %q", message)
		}
	})
}

func TestOOMKillDoesNotSuggestWaitChildren(t *testing.T) {
	c := &container{task: &task{}}
	c.remainingProcessCount = 1
	result := &messages.Result{Cause: messages.CauseOutOfMemory, Message: "raise --mem"}
	new(keeper).reportRemainingProcesses(c, result)
	if result.Message != "raise --mem" {
		t.Errorf("the message is %q; expected only the OOM kill", result.Message)
	}
}
