//go:build linux

package keeper

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildStartWithoutDirectory returns a start command whose submit directory does not exist.
func (f *fixture) buildStartWithoutDirectory(script string) messages.Start {
	command := f.buildShellStart(script)
	command.Process.SubmitDir = f.getPath("absent")
	return command
}

// assertKeptFile asserts that result reports a retained fallback directory that contains the file "result".
func (f *fixture) assertKeptFile(result *messages.Result, cause messages.Cause) {
	f.Helper()
	if result.Cause != cause || result.KeptDirectory == "" {
		f.Fatalf("the result is %v; expected the cause %s and a kept directory", result, cause)
	}
	f.Cleanup(func() { os.RemoveAll(result.KeptDirectory) })
	testutil.AssertContains(f, result.Message, result.KeptDirectory, "--scratch", "n1")
	testutil.AssertContains(f, readFile(filepath.Join(result.KeptDirectory, "result")), "42")
}

func (f *fixture) waitUntilRemoved(directory string) {
	f.Helper()
	f.waitUntil("the removal of "+directory, func() bool { return checkDirectoryAccess(directory) != nil })
}

func TestMissingSubmitDirectoryAllowsCommandThatLeavesNoFile(t *testing.T) {
	f := newDefaultFixture(t)
	command := f.buildStartWithoutDirectory("pwd; touch temporary; rm temporary")
	directory := strings.TrimSpace(f.runToSuccess(command))
	_, log := f.readAllOutput(command.Container.ID)
	testutil.AssertContains(f, log, f.getPath("absent"), "runs in "+directory)
	f.waitUntilRemoved(directory)
}

func TestFilesInFallbackDirectoryAreKept(t *testing.T) {
	f := newDefaultFixture(t)
	for _, exit := range []string{"0", "3"} {
		result := f.waitForResult(f.startTask(f.buildStartWithoutDirectory("echo 42 >result; exit " + exit)))
		f.assertKeptFile(result, messages.CauseMissingDirectory)
		testutil.AssertContains(f, result.Message, "exit code "+exit, f.getPath("absent"))
	}
	script := "echo 42 >result; echo $$ >>" + f.getPath("pids") + "; exec sleep 600"
	causes := []messages.Cause{messages.CauseCancelled, messages.CausePreempted, messages.CauseTimeout, messages.CauseLost}
	for index, cause := range causes {
		id := f.startTask(f.buildStartWithoutDirectory(script))
		f.waitForPIDs(index + 1)
		f.waitForPhase(id, messages.PhaseRunning)
		if cause == messages.CauseLost {
			f.crashKeeper(func() {})
		} else {
			f.stopTask(id, cause, time.Second)
		}
		f.assertKeptFile(f.waitForResult(id), cause)
	}
}

func TestScratchDirectoryIsDeletedWithItsFiles(t *testing.T) {
	f := newDefaultFixture(t)
	for _, process := range []messages.Process{
		{UseScratchDir: true, SubmitDir: f.workDirectory}, {UseScratchDir: true, SubmitDir: f.getPath("absent")}, {},
	} {
		command := f.buildShellStart("pwd; mkdir d; touch d/f; chmod 500 d")
		command.Process.UseScratchDir, command.Process.SubmitDir = process.UseScratchDir, process.SubmitDir
		f.waitUntilRemoved(strings.TrimSpace(f.runToSuccess(command)))
	}
}

func TestRelativeOutputNeverGoesToTemporaryDirectory(t *testing.T) {
	f := newDefaultFixture(t)
	for _, process := range []messages.Process{
		{SubmitDir: f.getPath("absent")}, {UseScratchDir: true, SubmitDir: f.getPath("absent")}, {},
	} {
		command := f.buildShellStart("touch " + f.getPath("ran"))
		command.Process.UseScratchDir, command.Process.SubmitDir, command.Process.OutputPath = process.UseScratchDir,
			process.SubmitDir, "out.log"
		f.assertLaunchFailure(command, "--output out.log", "relative")
	}
	if _, err := os.Stat(f.getPath("ran")); err == nil {
		t.Error("a task with an unusable --output was started")
	}

	f.writeFile("vars.env", "WORD=kept", 0o600)
	command := f.buildShellStart("echo $WORD")
	command.Process.UseScratchDir, command.Process.OutputPath, command.Process.EnvFile = true, "out.log", "vars.env"
	f.runToSuccess(command)
	testutil.AssertContains(f, readFile(f.getPath("out.log")), "kept")
}
