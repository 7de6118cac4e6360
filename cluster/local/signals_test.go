//go:build linux

package local_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestSignalsAndTimeLimitThroughTheClient(t *testing.T) {
	t.Parallel()
	c, ctx, directory := startCluster(t, local.Options{Nodes: 1}).Client, t.Context(), t.TempDir()
	buildCommand := func(name string) []string {
		const script = `for signal in USR1 USR2; do trap "echo $0-$HEDDLE_TASK_INDEX-$signal >>log" $signal; done
			echo $0-$HEDDLE_TASK_INDEX-ready >>log; while :; do sleep 0.02; done`
		return []string{"sh", "-c", script, name}
	}
	readLog := func() string {
		content, _ := os.ReadFile(filepath.Join(directory, "log")) // The file is missing until a task has started.
		return string(content)
	}
	waitForLine := func(line string) {
		testutil.WaitUntil(t, line, func() bool { return strings.Contains(readLog(), line) })
	}
	id := testutil.Must(c.Submit(ctx, client.Job{
		Command: buildCommand("main"), Array: "3,7", Dir: directory,
		Signal: "USR2@1h", SignalTarget: client.SignalSteps,
	})).ID
	waitForLine("main-3-ready")
	waitForLine("main-7-ready")
	step := testutil.Must(c.CreateStep(ctx, id, client.StepRequest{}))
	stepResult := make(chan error, 1)
	go func() {
		process := client.StepProcess{Command: buildCommand("step")}
		_, err := c.RunStep(ctx, step, client.StepOptions{StepProcess: process, Ranks: []client.Rank{{Task: 3}}})
		stepResult <- err
	}()
	waitForLine("step-3-ready")

	testutil.RequireNoError(t, c.Signal(ctx, id, client.SignalRequest{Signal: "usr1", Tasks: "7"}))
	waitForLine("main-7-USR1")
	testutil.AssertError(t, c.Signal(ctx, id, client.SignalRequest{Signal: "USR1", Tasks: "4"}), "no selected task")
	testutil.RequireNoError(t, c.SetTimeout(ctx, id, client.Duration(time.Hour+time.Millisecond)))
	waitForLine("step-3-USR2")
	testutil.RequireNoError(t, c.SetTimeout(ctx, id, client.Duration(time.Millisecond)))
	testutil.AssertEqual(t, "the cause", testutil.Must(c.Wait(ctx, id)).Cause, client.CauseTimeout)
	testutil.RequireNoError(t, <-stepResult)
	testutil.AssertEqual(t, "the delivered signals", strings.Count(readLog(), "USR"), 2)
	testutil.AssertError(t, c.SetTimeout(ctx, id, client.Never), "has ended")
}
