//go:build linux

package keeper

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// rankResult is the output and the result of one rank.
type rankResult struct {
	stdout, stderr string
	exit           *messages.Result
}

func (f *fixture) buildIdleStart() messages.Start {
	command := f.buildShellStart("exit 1")
	command.Container.IsIdle = true
	return command
}

func buildShellStep(id messages.ContainerID, step messages.StepID, script string, rankCount int) *messages.StartStep {
	request := &messages.StartStep{Container: id, Step: step, Command: []string{"sh", "-c", script}}
	for index := range rankCount {
		request.Ranks = append(request.Ranks, messages.StepRank{Rank: messages.Rank(index)})
	}
	return request
}

// callKeeper repeats request while the response is CodeUnavailable, as the client does.
func (f *fixture) callKeeper(request messages.ContainerRequest) (response messages.Message) {
	f.Helper()
	var err error
	testutil.WaitUntil(f, "the keeper's response", func() bool {
		response, err = f.client.Call(f.Context(), request)
		return err == nil || messages.AsFailure(err).Code != messages.CodeUnavailable
	})
	testutil.RequireNoError(f, err)
	return response
}

// readStep reads and acknowledges the whole stream of step.
func (f *fixture) readStep(step *messages.StartStep) []rankResult {
	f.Helper()
	results := make([]rankResult, len(step.Ranks))
	request := &messages.ReadStream{Container: step.Container, Step: step.Step, ShouldWait: true, MaxBytes: 1 << 20}
	for hasEnded := false; !hasEnded; {
		output := f.callKeeper(request).(*messages.Output)
		for _, chunk := range output.Chunks {
			switch result := &results[chunk.Rank]; {
			case chunk.ExitResult != nil:
				result.exit = chunk.ExitResult
			case chunk.IsStderr:
				result.stderr += string(chunk.Data)
			default:
				result.stdout += string(chunk.Data)
			}
		}
		request.Offset, hasEnded = output.NextOffset, output.IsEnd
	}
	f.callKeeper(&messages.AckStream{Container: step.Container, Step: step.Step, Offset: request.Offset})
	return results
}

func (f *fixture) runStep(step *messages.StartStep) []rankResult {
	f.Helper()
	f.callKeeper(step)
	return f.readStep(step)
}

func TestRanksInheritTheTaskAndHaveTheirOwnResults(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		command := f.buildShellStart("cat /proc/self/cgroup >cgroup; echo $$ >pids; " + waitScript)
		command.Process.Env = []string{"FROM_TASK=task"}
		id := f.startTask(command)
		f.waitForPIDs(1)
		step := buildShellStep(id, 1, `cmp cgroup /proc/self/cgroup; echo run >>runs; read line
			echo $FROM_TASK $FROM_STEP $FROM_RANK $HEDDLE_NODE $HEDDLE_STEP $line
			echo error >&2; exit $HEDDLE_STEP_RANK`, 2)
		step.Env = []string{"FROM_STEP=step", "HEDDLE_NODE=overridden"}
		for index := range step.Ranks {
			step.Ranks[index].Env, step.Ranks[index].AttachStdin = []string{fmt.Sprint("FROM_RANK=", index)}, true
		}
		f.callKeeper(step)
		f.callKeeper(step)
		f.callKeeper(&messages.WriteStdin{Container: id, Step: 1, WriterId: "test", Data: []byte("input\n"), IsEOF: true})
		for index, result := range f.readStep(step) {
			testutil.AssertEqual(f, "stdout", result.stdout, fmt.Sprintf("task step %d n1 0 input\n", index))
			testutil.AssertEqual(f, "stderr", result.stderr, "error\n")
			testutil.AssertEqual(f, "the exit code", result.exit.ExitCode, int32(index))
		}
		f.callKeeper(step)

		replacingStep := buildShellStep(id, 2, "echo $FROM_TASK $HEDDLE_NODE; pwd", 1)
		replacingStep.ReplaceEnv, replacingStep.Dir = true, "/"
		testutil.AssertEqual(f, "stdout with ReplaceEnv", f.runStep(replacingStep)[0].stdout, "n1\n/\n")
		testutil.AssertEqual(f, "the runs after retried requests", readFile(f.getPath("runs")), "run\nrun\n")
		f.writeFile("go", "", 0o644)
		testutil.AssertEqual(f, "the task's message", f.assertResult(id, messages.CauseExit, 0).Message, "")
	})
}

func TestStepWritesFilesAndReportsLaunchFailures(t *testing.T) {
	f := newDefaultFixture(t)
	id := f.startTask(f.buildIdleStart())
	f.writeFile("out", "old\n", 0o644)
	f.writeFile("in", "line\n", 0o644)
	step := buildShellStep(id, 1, "cat", 3)
	for index := range step.Ranks {
		step.Ranks[index].StdinPath, step.Ranks[index].StdoutPath = "in", "out"
	}
	step.Ranks[2].StdinPath = "absent"
	testutil.AssertContains(f, f.runStep(step)[2].exit.Message, "cannot read", "absent")
	testutil.AssertEqual(f, "the appended file", readFile(f.getPath("out")), "old\nline\nline\n")
	step.Step, step.TruncateOutput = 2, true
	f.runStep(step)
	testutil.AssertEqual(f, "the truncated file", readFile(f.getPath("out")), "line\nline\n")
	step.Step, step.Command = 3, []string{"no-such-program"}
	testutil.AssertEqual(f, "the exit code", f.runStep(step)[0].exit.ExitCode, exitCodeNotFound)
}

func TestStepOutputExceedsItsWindow(t *testing.T) {
	f := newDefaultFixture(t)
	step := buildShellStep(f.startTask(f.buildIdleStart()), 1, "head -c $((HEDDLE_STEP_RANK * 6000000)) /dev/zero", 3)
	for index, result := range f.runStep(step) {
		testutil.AssertEqual(f, "the length of stdout", len(result.stdout), index*6000000)
	}
}

func TestSignalReachesTheProcessGroupOnce(t *testing.T) {
	f := newDefaultFixture(t)
	id := f.startTask(f.buildIdleStart())
	step := buildShellStep(id, 1, "sleep 600 & echo $! >>pids; wait", 2)
	f.callKeeper(step)
	pids := f.waitForPIDs(2)
	f.callKeeper(&messages.SignalStep{Container: id, Step: 1, Signal: "SIGCONT", Sequence: 1})
	f.callKeeper(&messages.SignalStep{Container: id, Step: 1, Signal: "SIGKILL", Sequence: 1})
	f.callKeeper(&messages.SignalStep{Container: id, Step: 1, Signal: "SIGUSR1", Sequence: 2})
	for _, result := range f.readStep(step) {
		testutil.AssertEqual(f, "the message", result.exit.Message, "ended by SIGUSR1")
	}
	f.assertExited(pids)
}

func TestTaskSignalReachesSteps(t *testing.T) {
	f := newDefaultFixture(t)
	id := f.startTask(f.buildIdleStart())
	step := buildShellStep(id, 1, "echo $$ >>pids; exec sleep 600", 1)
	f.callKeeper(step)
	f.waitForPIDs(1)
	request := messages.SignalRequest{ID: "a", Signal: "USR2", Target: messages.SignalSteps}
	f.callKeeper(&messages.SignalContainer{Container: id, Request: request})
	testutil.AssertEqual(f, "the message", f.readStep(step)[0].exit.Message, "ended by SIGUSR2")
}

func TestStepEndsWithItsContainer(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		mainID, idleID := f.startTask(f.buildShellStart(waitScript)), f.startTask(f.buildIdleStart())
		mainStep := buildShellStep(mainID, 1, "echo $$ >>pids; exec sleep 600", 1)
		idleStep := buildShellStep(idleID, 1, `trap "" TERM; echo $$ >>pids; exec env -i sleep 600`, 1)
		f.callKeeper(mainStep)
		f.callKeeper(idleStep)
		pids := f.waitForPIDs(2)
		f.writeFile("go", "", 0o644)
		f.assertResult(mainID, messages.CauseExit, 0)
		f.stopTask(idleID, messages.CausePreempted, time.Millisecond)
		f.assertResult(idleID, messages.CausePreempted, 0)
		f.assertExited(pids)
		testutil.AssertEqual(f, "the cause after an exit", f.readStep(mainStep)[0].exit.Cause, messages.CauseCancelled)
		testutil.AssertEqual(f, "the cause after a stop", f.readStep(idleStep)[0].exit.Cause, messages.CausePreempted)
		_, err := f.client.Call(f.Context(), buildShellStep(idleID, 2, "true", 1))
		testutil.AssertError(f, err, "has ended")
	})
}

func TestExpiredLeaseFreezesSteps(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		f.grantLease(time.Hour)
		exemptStart := f.buildShellStart(buildTickingScript("exempt"))
		exemptStart.Process.IsLeaseExempt = true
		f.startTask(exemptStart)
		step := buildShellStep(f.startTask(f.buildIdleStart()), 1, buildTickingScript("covered"), 1)
		f.callKeeper(step)
		f.waitForTicks("covered", 4)
		f.grantLease(time.Millisecond)
		f.waitUntilFrozen()
		f.grantLease(time.Hour)
		f.waitForTicks("covered", 4)
		f.writeFile("go", "", 0o644)
		testutil.AssertEqual(f, "the exit code", f.readStep(step)[0].exit.ExitCode, 0)
	})
}

func TestTerminalStepIsHungUpWhenItsContainerStops(t *testing.T) {
	f := newDefaultFixture(t)
	id := f.startTask(f.buildIdleStart())
	step := buildShellStep(id, 1, `trap "" TERM; seq 20000; stty size </dev/tty; echo $$ >pids; exec sleep 600`, 1)
	step.Terminal = &messages.WindowSize{Rows: 30, Columns: 100}
	f.callKeeper(step)
	f.waitForPIDs(1)
	f.stopTask(id, messages.CauseCancelled, time.Hour)
	result := f.readStep(step)[0]
	testutil.AssertEqual(f, "the exit code", result.exit.ExitCode, exitCodeSignalBase+1)
	testutil.AssertEqual(f, "the line count", strings.Count(result.stdout, "\r\n"), 20001)
	testutil.AssertContains(f, result.stdout, "20000\r\n30 100\r\n")
}

func TestStepAndBinaryAreUsableByTheTaskAccount(t *testing.T) {
	f, user, _ := newTwoAccountFixture(t, Settings{})
	command := f.buildIdleStart()
	command.Process.User, command.Process.NeedsJobToken = messages.UserName(user.name), true
	command.Container.JobToken = "secret"
	script := `id -un; test -x "$HEDDLE_BIN" && wc -c <"$HEDDLE_BIN"; grep -c secret "$HEDDLE_CONTEXT"`
	result := f.runStep(buildShellStep(f.startTask(command), 1, script, 1))[0]
	binarySize := testutil.Must(os.Stat(ownBinaryLink)).Size()
	expectedOutput := fmt.Sprintf("%s\n%d\n1\n", user.name, binarySize)
	testutil.AssertEqual(f, "the output", result.stdout+result.stderr, expectedOutput)
}

func TestRankThatExceedsTheMemoryLimitReportsTheCause(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		command := f.buildIdleStart()
		command.Process.EnforceMem, command.Container.Size.Mem = true, 30
		step := buildShellStep(f.startTask(command), 1, "exec dd if=/dev/zero of=/dev/null bs=100M count=10000", 1)
		testutil.AssertEqual(f, "the cause", f.runStep(step)[0].exit.Cause, messages.CauseOutOfMemory)
	})
}
