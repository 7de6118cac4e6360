//go:build linux

package keeper

import (
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// signalLoggerScript appends a line to the file "signals" for each USR1 or USR2 of the main process or its child.
const signalLoggerScript = `
log() { trap "echo $1-USR1 >>signals" USR1; trap "echo $1-USR2 >>signals" USR2; }
loop() { echo $1-ready >>signals; while :; do sleep 0.02; done; }
(log child; loop child) 2>/dev/null &
log main; loop main`

func (f *fixture) countSignals(line string) int {
	return strings.Count(readFile(f.getPath("signals")), line)
}

func (f *fixture) waitForSignals(line string, count int) {
	f.Helper()
	f.waitUntil(line, func() bool { return f.countSignals(line) >= count })
}

func (f *fixture) setTimeLimit(id messages.ContainerID, timeLimit time.Duration) {
	f.client.Send(&messages.KeeperCommands{TimeLimits: []messages.ContainerTimeLimit{{ID: id, TimeLimit: timeLimit}}})
}

func TestSignalReachesItsTargetOnce(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTask(f.buildShellStart(signalLoggerScript))
		f.waitForSignals("ready", 2)
		sendSignal := func(request messages.SignalRequest) {
			testutil.Must(f.client.Call(f.Context(), &messages.SignalContainer{Container: id, Request: request}))
		}
		for range 2 {
			sendSignal(messages.SignalRequest{ID: "a", Signal: "USR1", Target: messages.SignalMain})
			f.waitForSignals("main-USR1", 1)
		}
		sendSignal(messages.SignalRequest{ID: "b", Signal: "USR1", Target: messages.SignalSteps})
		sendSignal(messages.SignalRequest{ID: "c", Signal: "USR2", Target: messages.SignalAll})
		f.waitForSignals("USR2", 2)
		testutil.AssertEqual(f, "the deliveries of USR1", f.countSignals("USR1"), 1)
	})
}

func TestChangedTimeLimitMovesTheSignal(t *testing.T) {
	f := newDefaultFixture(t)
	const leadTime = time.Hour
	command := f.buildShellStart(signalLoggerScript)
	command.Process.TimeLimitSignal = &messages.TimeLimitSignal{
		Signal: "USR1", Target: messages.SignalMain, LeadTime: leadTime,
	}
	id := f.startTask(command)
	f.waitForSignals("ready", 2)
	for count := range 2 {
		f.setTimeLimit(id, 2*leadTime)
		f.setTimeLimit(id, leadTime+time.Millisecond)
		f.waitForSignals("main-USR1", count+1)
	}
	f.setTimeLimit(id, time.Millisecond)
	testutil.AssertContains(t, f.assertResult(id, messages.CauseTimeout, 143).Message, "--timeout of 1ms")
	testutil.AssertEqual(t, "the deliveries of USR1", f.countSignals("USR1"), 2)
}

func TestErrorFileSeparatesStandardError(t *testing.T) {
	f := newDefaultFixture(t)
	const script = `echo $HEDDLE_CPUS $HEDDLE_MEM_MIB; echo failure >&2; exit 3`
	command := f.buildShellStart(script)
	command.Container.Size.CPU, command.Process.ErrorPath = 1500, "logs/{app}-{task}.err"
	id := f.startTask(command)
	testutil.AssertEqual(t, "the tail", string(f.assertResult(id, messages.CauseExit, 3).OutputTail), "failure\n")
	stdout, _ := f.readAllOutput(id)
	testutil.AssertEqual(t, "the logged stdout", stdout, "1.5 64\n")
	testutil.AssertEqual(t, "the error file", readFile(f.getPath("logs/app-7-0.err")), "failure\n")

	command = f.buildShellStart(script)
	command.Process.OutputPath, command.Process.ErrorPath = "out", "err"
	f.assertResult(f.startTask(command), messages.CauseExit, 3)
	testutil.AssertEqual(t, "the output file", readFile(f.getPath("out")), "1 64\n")
	testutil.AssertEqual(t, "the error file", readFile(f.getPath("err")), "failure\n")

	command = f.buildShellStart(script)
	command.Process.ErrorPath = "out/err"
	f.assertLaunchFailure(command, "change --error")
}
