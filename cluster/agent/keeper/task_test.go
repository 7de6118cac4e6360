//go:build linux

package keeper

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestResultsAndOutput(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		failingID := f.startTask(f.buildShellStart("echo out; echo err >&2; exit 7"))
		signalledID := f.startTask(f.buildShellStart("kill -USR1 $$"))
		result := f.assertResult(failingID, messages.CauseExit, 7)
		if stdout, stderr := f.readAllOutput(failingID); stdout != "out\n" || stderr != "err\n" {
			f.Errorf("stdout is %q and stderr is %q", stdout, stderr)
		}
		testutil.AssertContains(f, string(result.OutputTail), "out\n", "err\n")
		if result.StartTime == 0 || result.EndTime < result.StartTime || result.PeakMem == 0 {
			f.Errorf("the result lacks its times or its peak: %v", result)
		}
		testutil.AssertContains(f, f.assertResult(signalledID, messages.CauseSignal, 138).Message, "SIGUSR1")
	})
}

func TestEachOfManyTasksRunsOnce(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		var commands messages.KeeperCommands
		var expected []string
		for i := range 200 {
			commands.Starts = append(commands.Starts, f.buildShellStart(fmt.Sprintf("echo %d >>ran; exit %d", i, i)))
			expected = append(expected, fmt.Sprint(i))
		}
		f.client.Send(&commands)
		f.client.Send(&commands)
		for i, command := range commands.Starts {
			f.assertResult(command.Container.ID, messages.CauseExit, int32(i))
		}
		executedTasks := strings.Fields(readFile(f.getPath("ran")))
		slices.Sort(executedTasks)
		slices.Sort(expected)
		if !slices.Equal(executedTasks, expected) {
			f.Errorf("the tasks that ran are %v, expected each once", executedTasks)
		}
	})
}

func TestTaskEnvironmentVariables(t *testing.T) {
	t.Setenv("AGENT_SECRET", "hidden")
	f := newFixture(t, Settings{RunsAsSelf: true, GPUs: []string{"GPU-a", "GPU-b"}})
	f.writeFile("secrets", "\ufeff# keys\r\nexport TOKEN='a $b#c'\r\nBOTH=file\r\n", 0o600)
	command := f.buildShellStart("")
	command.Container.Task, command.Container.Attempt, command.GPUs = 4, 2, []int32{1, 0}
	command.Process.Command, command.Process.EnvFile = []string{"env"}, "secrets"
	command.Process.Env = []string{"HEDDLE_TASK_COUNT=5", "BOTH=flag", "HEDDLE_NODE=forged", "CUDA_VISIBLE_DEVICES=0"}
	env := "\n" + f.runToSuccess(command)
	for _, entry := range []string{
		"HEDDLE_APP_ID=app-7", "HEDDLE_TASK_INDEX=4", "HEDDLE_TASK_ATTEMPT=2", "HEDDLE_TASK_COUNT=5", "HEDDLE_NODE=n1",
		"CUDA_VISIBLE_DEVICES=GPU-b,GPU-a", "TOKEN=a $b#c", "BOTH=file", "PWD=" + f.workDirectory,
	} {
		testutil.AssertContains(f, env, "\n"+entry+"\n")
	}
	testutil.AssertContains(f, env, "\nHOME=/", "\nUSER=", "\nPATH=/")
	for _, unexpectedText := range []string{"AGENT_SECRET", "forged", "BOTH=flag", "GORACE"} {
		if strings.Contains(env, unexpectedText) {
			t.Errorf("the task's environment contains %s", unexpectedText)
		}
	}
	// Signals 32 and 33 are reserved by the C library, and keep the disposition that the test inherited.
	const ignoredSignalsScript = `echo $((0x$(sed -n 's/^SigIgn:.//p' /proc/$$/status) & ~0x180000000))`
	actual := f.runToSuccess(f.buildShellStart(
		`echo "${CUDA_VISIBLE_DEVICES-unset}|"; ls /proc/$$/fd; cat; ` + ignoredSignalsScript))
	if actual != "|\n0\n1\n2\n0\n" {
		t.Errorf("a task without GPUs starts with %q", actual)
	}
}

func TestWorkingDirectory(t *testing.T) {
	f := newDefaultFixture(t)
	testutil.RequireNoError(f, os.Mkdir(f.getPath("sub"), 0o755))
	command := f.buildShellStart("pwd -L")
	command.Process.Dir = f.getPath("sub")
	if f.runToSuccess(command) != f.getPath("sub")+"\n" {
		t.Error("the task ran outside its --chdir")
	}
}

func TestLaunchFailureMessagesIncludeCause(t *testing.T) {
	f := newDefaultFixture(t)
	f.writeFile("plain", "echo hi\n", 0o644)
	f.writeFile("bare", "echo hi\n", 0o755)
	f.writeFile("dos", "#!/bin/sh\r\necho hi\r\n", 0o755)
	f.writeFile("bad.env", "A=1\nhunter2\n", 0o600)
	testutil.RequireNoError(f, unix.Mkfifo(f.getPath("fifo"), 0o600))
	for _, c := range []struct {
		process messages.Process
		code    int32
		message string
	}{
		{messages.Process{Command: []string{"no-such-program"}}, 127, "--env PATH"},
		{messages.Process{Command: []string{"echo hi"}}, 127, "sh -c"},
		{messages.Process{Command: []string{"./absent"}}, 127, f.getPath("absent")},
		{messages.Process{Command: []string{"./plain"}}, 126, "chmod +x"},
		{messages.Process{Command: []string{"./bare"}}, 126, "#!/bin/sh"},
		{messages.Process{Command: []string{"./dos"}}, 127, "carriage return"},
		{messages.Process{}, 126, "no command"},
		{messages.Process{Command: []string{"true"}, Dir: "/no/such/dir"}, 126, "--chdir"},
		{messages.Process{Command: []string{"true"}, EnvFile: "bad.env"}, 126, "line 2 is not KEY=VALUE"},
		{messages.Process{Command: []string{"true"}, EnvFile: "fifo"}, 126, "not a regular file"},
		{messages.Process{Command: []string{"true"}, OutputPath: "fifo"}, 126, "--output"},
		{messages.Process{Command: []string{"true"}, OutputPath: "plain/log"}, 126, "--output"},
	} {
		command := f.buildShellStart("")
		c.process.SubmitDir, command.Process = f.workDirectory, &c.process
		result := f.assertResult(f.startTask(command), messages.CauseLaunchFailed, c.code)
		_, loggedStderr := f.readAllOutput(command.Container.ID)
		testutil.AssertContains(f, result.Message, c.message)
		testutil.AssertContains(f, loggedStderr, result.Message)
		if strings.Contains(result.Message, "hunter2") {
			t.Errorf("%q includes a value from the --env-file", result.Message)
		}
	}
}

func TestMissingTempDirectoryIsNodeFault(t *testing.T) {
	missingDirectory := filepath.Join(t.TempDir(), "missing")
	t.Setenv("TMPDIR", missingDirectory)
	f := newFixture(t, Settings{RunsAsSelf: true})
	command := f.buildShellStart("true")
	command.Process.SubmitDir = ""
	result := f.waitForResult(f.startTask(command))
	if !result.IsRejected || !result.IsNodeFault || !strings.Contains(result.Message, missingDirectory) {
		t.Errorf("with a missing TMPDIR the result is %v, expected a node fault", result)
	}
}

func TestOutputFile(t *testing.T) {
	f := newDefaultFixture(t)
	for range 2 {
		command := f.buildShellStart("echo out; echo err >&2; exit 1")
		command.Process.OutputPath, command.Container.Task = "logs/{app}-{task}.log", 3
		testutil.AssertContains(f, string(f.assertResult(f.startTask(command), messages.CauseExit, 1).OutputTail),
			"out\nerr\n")
		_, notice := f.readAllOutput(command.Container.ID)
		testutil.AssertContains(f, notice, f.getPath("logs/app-7-3.log"))
	}
	if actual := readFile(f.getPath("logs/app-7-3.log")); actual != "out\nerr\nout\nerr\n" {
		t.Errorf("two attempts wrote %q", actual)
	}
}

func TestMasterContext(t *testing.T) {
	t.Parallel()
	f := newFixture(t, Settings{RunsAsSelf: true, Servers: []string{"http://127.0.0.1:7460"}, CA: "pem"})
	command := f.buildShellStart(`stat -c '%a %n' "$HEDDLE_CONTEXT"; cat "$HEDDLE_CONTEXT"`)
	command.Container.MasterToken = "secret"
	firstLine, contextText, _ := strings.Cut(f.runToSuccess(command), "\n")
	mode, path, _ := strings.Cut(firstLine, " ")
	var actual client.Context
	testutil.RequireNoError(f, json.Unmarshal([]byte(contextText), &actual))
	expected := client.Context{Servers: f.options.Servers, Token: "secret", CA: "pem"}
	if !reflect.DeepEqual(actual, expected) || mode != "600" {
		t.Errorf("the context is %v, with mode %s", actual, mode)
	}
	f.waitUntil("the context's removal", func() bool { return readFile(path) == "" })
}

func TestOutputIsReadableWhileTaskRuns(t *testing.T) {
	f := newDefaultFixture(t)
	command := f.buildShellStart("echo early; " + waitScript + "echo late")
	request := &messages.ReadOutput{Container: command.Container.ID}
	output, err := f.readOutput(request)
	if err != nil || output.IsEnd {
		t.Fatalf("before the task has arrived its output is %v, %v", output, err)
	}
	f.startTask(command)
	for request.ShouldWait = true; len(output.Chunks) == 0; {
		output, err = f.readOutput(request)
		testutil.RequireNoError(f, err)
	}
	if string(output.Chunks[0].Data) != "early\n" || output.IsEnd {
		t.Errorf("the running task's output is %v", output)
	}
	f.writeFile("go", "", 0o644)
	if stdout, _ := f.readAllOutput(command.Container.ID); stdout != "early\nlate\n" {
		t.Errorf("the complete output is %q", stdout)
	}
}

func TestOutputOverLimitKeepsHeadAndTail(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	f := newFixture(t, Settings{RunsAsSelf: true, Limits: Limits{TaskOutput: limit}})
	verboseTask := f.startTask(f.buildShellStart("echo first; head -c 200000000 /dev/zero; echo last; exit 3"))
	if actual := f.runToSuccess(f.buildShellStart("echo quiet")); actual != "quiet\n" {
		t.Errorf("the concurrent task printed %q", actual)
	}
	tail := f.assertResult(verboseTask, messages.CauseExit, 3).OutputTail
	stdout, _ := f.readAllOutput(verboseTask)
	hasHeadAndTail := strings.HasPrefix(stdout, "first\n") && strings.HasSuffix(stdout, "last\n")
	if len(stdout) > limit || !hasHeadAndTail || !strings.Contains(stdout, "[dropped]") {
		t.Errorf("%d bytes were stored, expected the head, a gap marker and the tail within the limit", len(stdout))
	}
	if len(tail) != tailSize || !strings.HasSuffix(stdout, string(tail)) {
		t.Errorf("the tail is %q", tail)
	}
}

func TestTaskIsStoppedAtItsTimeout(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		command := f.buildShellStart("sleep 600")
		command.Process.Timeout, command.Process.GracePeriod = 100*time.Millisecond, messages.Never
		result := f.assertResult(f.startTask(command), messages.CauseTimeout, 143)
		testutil.AssertContains(f, result.Message, "100ms")
	})
}

func TestTaskCanExitDuringGracePeriod(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTask(
			f.buildShellStart(`trap 'sleep 0.3; echo saved; exit 0' TERM; echo $$ >>pids; while :; do sleep 0.1; done`))
		f.waitForPIDs(1)
		f.stopTask(id, messages.CausePreempted, testutil.Timeout)
		f.assertResult(id, messages.CausePreempted, 0)
		stdout, _ := f.readAllOutput(id)
		testutil.AssertContains(f, stdout, "saved")
	})
}

func TestStopKillsEveryDescendant(t *testing.T) {
	for _, shouldRestart := range []bool{false, true} {
		t.Run(fmt.Sprint("agent restarts=", shouldRestart), func(t *testing.T) {
			runWithEachIsolation(t, func(f *fixture) {
				id := f.startTask(f.buildShellStart(detachedChildrenScript + "wait"))
				pids := f.waitForPIDs(4)
				time.Sleep(30 * time.Millisecond) // Process start times in /proc have a resolution of 10 ms.
				otherTask := f.startTask(f.buildShellStart(waitScript))
				f.waitForPhase(otherTask, messages.PhaseRunning)
				if shouldRestart {
					f.close()
					f.open()
				}
				stopTime := time.Now()
				f.stopTask(id, messages.CauseCancelled, 300*time.Millisecond)
				result := f.waitForResult(id)
				if result.Cause != messages.CauseCancelled || time.Since(stopTime) < 300*time.Millisecond {
					f.Errorf("after %s the result is %v", time.Since(stopTime), result)
				}
				f.assertExited(pids)
				f.writeFile("go", "", 0o644)
				f.assertResult(otherTask, messages.CauseExit, 0)
			})
		})
	}
}

func TestRemainingProcessesAreKilledAfterMainProcessExits(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTask(f.buildShellStart(detachedChildrenScript + waitScript + "exit 5"))
		pids := f.waitForPIDs(4)
		f.writeFile("go", "", 0o644)
		f.assertResult(id, messages.CauseExit, 5)
		f.assertExited(pids)
	})
}

func TestHeldContainers(t *testing.T) {
	f := newDefaultFixture(t)
	releasedStart, droppedStart := f.buildShellStart("echo released >>ran"), f.buildShellStart("echo dropped >>ran")
	for _, command := range []messages.Start{releasedStart, droppedStart} {
		command.Container.DesiredState, command.GPUs = messages.DesiredHeld, []int32{3}
		f.waitForPhase(f.startTask(command), messages.PhaseHeld)
	}
	f.crashKeeper(func() {})
	status := f.waitForPhase(releasedStart.Container.ID, messages.PhaseHeld)
	if !slices.Equal(status.GPUs, []int32{3}) || readFile(f.getPath("ran")) != "" {
		t.Errorf("a held container was recovered as %v, or ran", status)
	}
	f.stopTask(droppedStart.Container.ID, messages.CauseCancelled, 0)
	f.startTask(droppedStart)
	f.runToSuccess(releasedStart)
	result := f.waitForResult(droppedStart.Container.ID)
	if !result.IsRejected || readFile(f.getPath("ran")) != "released\n" {
		t.Errorf("the stopped container ended as %v, and these tasks ran: %s", result, readFile(f.getPath("ran")))
	}
}
