package testkit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func submitWithStdin(c *Cluster) *App {
	return c.Submit(Job("filter").Retries(3).With(func(spec *messages.JobSpec) {
		spec.Process.AttachStdin, spec.Process.AttachOutput = true, true
	}))
}

func openStdin(c *Cluster, app *App, task *Task) error {
	return c.Do(app.ID.Address(), &messages.OpenStdin{Container: task.Container.ID, Node: task.Machine.Info().Name})
}

func TestTaskThatReadStdinFailsInsteadOfRunningAgain(t *testing.T) {
	for _, cause := range []messages.Cause{messages.CauseExit, messages.CauseDrained, messages.CausePreempted} {
		c, _ := newSingleNodeCluster(t)
		app := submitWithStdin(c)
		for _, consumedBytes := range []int64{0, 1} {
			task := app.Process(0)
			testutil.AssertEqual(t, "the error of OpenStdin", openStdin(c, app, task), nil)
			task.StdinBytes = consumedBytes
			task.Kill(messages.Result{Cause: cause, ExitCode: 1})
			c.Advance(5 * time.Second)
		}
		testutil.AssertEqual(t, "the state", app.State(), messages.Failed)
		testutil.AssertEqual(t, "the attempts", len(app.Started()), 2)
		testutil.AssertContains(t, app.Summary().Message, "it has consumed stdin")
		if app.Retry() == nil {
			t.Errorf("%s: a user's retry was accepted", cause)
		}
	}
}

func TestLostTaskRunsAgainOnlyIfNoStdinWasSent(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := submitWithStdin(c)
	loseTask := func() {
		host.CrashKeeper()
		host.RestartAgent()
		c.Advance(5 * time.Second)
	}
	firstTask := app.Process(0)
	loseTask()
	code := messages.AsFailure(openStdin(c, app, firstTask)).Code
	testutil.AssertEqual(t, "the code of OpenStdin for the lost container", code, messages.CodeEnded)

	testutil.AssertEqual(t, "the error of OpenStdin", openStdin(c, app, app.Process(0)), nil)
	c.CrashServer()
	c.RestartServer()
	c.Advance(5 * time.Second)
	loseTask()
	testutil.AssertEqual(t, "the state", app.State(), messages.Failed)
	testutil.AssertEqual(t, "the attempts", len(app.Started()), 2)
}

func TestOnlyTasksWithAClientHaveAttachedOutput(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	app := c.Submit(Job("master").Master().With(func(spec *messages.JobSpec) { spec.Process.AttachOutput = true }))
	app.Master().Ask(0, Job("worker"))
	testutil.AssertEqual(t, "the master's AttachOutput", app.Process(0).Process.AttachOutput, true)
	testutil.AssertEqual(t, "the worker's AttachOutput", app.Process(1).Process.AttachOutput, false)

	app.Exit(0, 1)
	app.Wait(time.Minute)
	testutil.AssertEqual(t, "the error of a retry", app.Retry(), nil)
	testutil.AssertEqual(t, "AttachOutput after the retry", app.Process(0).Process.AttachOutput, false)
}

func TestTriggerCannotAttach(t *testing.T) {
	spec := messages.TriggerSpec{Name: "nightly", Timing: messages.Timing{Interval: time.Hour}, Job: Job("filter").Spec()}
	spec.Job.Process.AttachStdin = true
	testutil.AssertContains(t, fmt.Sprint(trigger.Check(&spec)), "omit attach_output and attach_stdin")
}
