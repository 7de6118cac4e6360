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

func newTwoNodeCluster(t *testing.T) *Cluster {
	c := New(t)
	c.Add(Node("n1").CPU(1).Mem("4G"))
	c.Add(Node("n2").CPU(1).Mem("4G"))
	return c
}

func TestAllocationEndsWithTheResultOfTaskZero(t *testing.T) {
	for exitCode, expectedState := range map[int]messages.State{0: messages.Succeeded, 3: messages.Failed} {
		c := newTwoNodeCluster(t)
		app := c.Submit(Job("batch").Tasks(2).Allocation())
		testutil.AssertEqual(t, "whether task 0 is idle", app.Process(0).Container.IsIdle, false)
		testutil.AssertEqual(t, "whether task 1 is idle", app.Process(1).Container.IsIdle, true)
		app.Exit(0, exitCode)
		testutil.AssertEqual(t, "the state", app.Wait(time.Minute).State, expectedState)
		testutil.AssertEqual(t, "whether task 1 succeeded", app.Task(1).State == messages.Succeeded, exitCode == 0)
		testutil.AssertEqual(t, "the usage", c.Used(), messages.Resources{})
	}
}

func TestLostMemberRestartsAllocationOnlyIfItHasACommand(t *testing.T) {
	loseMember := func(job JobBuilder) *App {
		c := newTwoNodeCluster(t)
		app := c.Submit(job)
		host := c.Host(app.Process(1).Machine.Name())
		host.CrashKeeper()
		host.RestartAgent()
		c.Advance(20 * time.Second)
		return app
	}
	app := loseMember(Job("batch").Tasks(2).Allocation())
	testutil.AssertEqual(t, "the attempt of task 0", app.Process(0).Container.Attempt, 2)
	app = loseMember(Job("shell").Tasks(2).ClientAllocation(time.Hour))
	testutil.AssertEqual(t, "the cause", app.Summary().Cause, messages.CauseLost)
	testutil.AssertError(t, app.Retry(), "allocation without a command")
}

func TestClientTimeoutExcludesServerOutages(t *testing.T) {
	c := newTwoNodeCluster(t)
	app := c.Submit(Job("shell").Tasks(2).ClientAllocation(time.Minute))
	pendingApp := c.Submit(Job("pending").ClientAllocation(time.Minute))
	for range 3 {
		c.Advance(40 * time.Second)
		testutil.RequireNoError(t, c.Do(app.ID.Address(), &messages.RenewAllocation{}))
	}
	testutil.AssertEqual(t, "the state of the pending job", pendingApp.State(), messages.Cancelled)
	c.CrashServer()
	c.Advance(5 * time.Minute)
	c.RestartServer()
	c.Advance(50 * time.Second)
	testutil.AssertEqual(t, "the state after the outage", app.State(), messages.Running)
	testutil.AssertContains(t, app.Wait(time.Minute).Message, "did not renew")
	testutil.AssertEqual(t, "the usage", c.Used(), messages.Resources{})
}

func TestClientSetsTheResultOfItsAllocation(t *testing.T) {
	c := newTwoNodeCluster(t)
	end := &messages.EndAllocation{State: messages.Failed, ExitCode: 7}
	app := c.Submit(Job("shell").Tasks(2).ClientAllocation(time.Minute))
	testutil.RequireNoError(t, c.Do(app.ID.Address(), end))
	testutil.AssertEqual(t, "the state", app.Wait(time.Minute).State, messages.Failed)
	testutil.AssertEqual(t, "the exit code of task 0", app.Task(0).Attempts[0].Result.ExitCode, 7)
	testutil.AssertError(t, c.Do(c.Submit(Job("batch").Allocation()).ID.Address(), end), "heddle cancel")
}

func TestStepNumbersAreDurableAndIdempotent(t *testing.T) {
	c := newTwoNodeCluster(t)
	app := c.Submit(Job("batch").Tasks(2).Allocation())
	createStep := func(key string) int32 {
		return Query[*messages.CreatedStep](c, app.ID.Address(), &messages.CreateStep{Key: key}).Step.GetNumber()
	}
	testutil.AssertEqual(t, "the number of step a", createStep("a"), 0)
	testutil.AssertEqual(t, "the number of step b", createStep("b"), 1)
	c.CrashServer()
	c.RestartServer()
	testutil.AssertEqual(t, "the number of step a after a retry", createStep("a"), 0)
	testutil.AssertEqual(t, "the number of step c", createStep("c"), 2)
	request := &messages.CreateStep{Key: "d", Tasks: []messages.TaskIndex{2}}
	_, err := Try[*messages.CreatedStep](c, app.ID.Address(), request)
	testutil.AssertError(t, err, "task 2", "is not running")
}

func TestTriggerRequiresACommand(t *testing.T) {
	job := Job("shell").ClientAllocation(time.Minute).Spec()
	spec := messages.TriggerSpec{Name: "nightly", Timing: messages.Timing{Interval: time.Hour}, Job: job}
	testutil.AssertContains(t, fmt.Sprint(trigger.Check(&spec)), "no command")
}

func TestClientResultDoesNotReplaceTheCauseOfAStop(t *testing.T) {
	const timeout = 30 * time.Minute
	for expectedCause, requestStop := range map[messages.Cause]func(*Cluster){
		messages.CauseTimeout:   func(c *Cluster) { c.Advance(timeout) },
		messages.CausePreempted: func(c *Cluster) { c.Submit(Job("urgent").Queue("guaranteed").Tasks(2)) },
	} {
		for _, taskCount := range []int{1, 2} {
			t.Run(fmt.Sprint(expectedCause, taskCount), func(t *testing.T) {
				c := New(t, Config("queues: [default, {name: guaranteed, min: 100%, min_timeout: 1s}]"))
				c.Add(Node("n1").CPU(float64(taskCount)))
				job := Job("shell").Queue("default").Tasks(taskCount).ClientAllocation(time.Hour).Timeout(timeout)
				app := c.Submit(job.Grace(20 * time.Second).Lingers(10 * time.Second))
				process := app.Process(0)
				requestStop(c)
				c.Await(5*time.Minute, func() bool { return process.Stopping != 0 })
				end := &messages.EndAllocation{State: messages.Failed, ExitCode: 143}
				testutil.RequireNoError(t, c.Do(app.ID.Address(), end))
				summary := app.Wait(time.Minute)
				testutil.AssertEqual(t, "the state", summary.State, messages.Failed)
				testutil.AssertEqual(t, "the cause", summary.Cause, expectedCause)
			})
		}
	}
}
