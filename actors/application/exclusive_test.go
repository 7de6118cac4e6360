package application_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestExclusiveTaskIsAsLargeAsItsNode(t *testing.T) {
	for _, b := range []JobBuilder{Job("array"), Job("gang").Gang()} {
		c := New(t)
		c.Add(Node("tiny").CPU(1).Mem("1G"))
		c.Add(Node("small").CPU(2).Mem("4G"))
		c.Add(Node("large").CPU(8).Mem("16G").GPUs(2))
		app := c.Submit(b.Tasks(2).CPU(2).Exclusive().Runs(time.Hour))
		expectedUsage := messages.Resources{CPU: 10 * messages.Core, Mem: 20 * messages.GiB, GPU: 2}
		testutil.AssertEqual(t, "the usage", app.Used(), expectedUsage)
		testutil.AssertEqual(t, "the queue's usage", c.Charged("root.default"), expectedUsage)
		testutil.AssertEqual(t, "the core hours", int(app.Wait(2*time.Hour).ResourceSeconds.Core/3600), 10)
	}
}

func TestExclusiveTaskReservesNodeAndAllowsBackfill(t *testing.T) {
	for _, b := range []JobBuilder{Job("single"), Job("gang").Gang()} {
		c := New(t)
		c.Add(Node("n1").CPU(4))
		c.Submit(Job("occupant").Timeout(time.Hour).Runs(50 * time.Minute))
		app := c.Submit(b.Exclusive())
		unlimitedJob := c.Submit(Job("unlimited"))
		shortJob := c.Submit(Job("short").Timeout(10 * time.Minute).Runs(time.Minute))
		testutil.AssertEqual(t, "the state of the job that can backfill", shortJob.State(), messages.Running)
		c.Advance(51 * time.Minute)
		testutil.AssertEqual(t, "the state of the exclusive job", app.State(), messages.Running)
		testutil.AssertEqual(t, "the state of the job without a time limit", unlimitedJob.State(), messages.Pending)
	}
}

func TestExclusiveTaskWaitsForLimitToAllowLargerNode(t *testing.T) {
	c := New(t, Config("queues: [{name: limited, max: {cpu: 8}}, unlimited]"))
	c.Add(Node("small").CPU(2))
	c.Submit(Job("occupant").Queue("unlimited"))
	sibling := c.Submit(Job("sibling").Queue("limited"))
	c.Add(Node("large").CPU(8))
	app := c.Submit(Job("exclusive").Queue("limited").Exclusive())
	testutil.AssertEqual(t, "the state at the limit", app.State(), messages.Pending)
	testutil.AssertContains(t, app.Why().String(), "do not allow the capacity of large")
	sibling.Exit(0, 0)
	testutil.AssertEqual(t, "the cores after the limit allows them", app.Used().CPU, 8*messages.Core)
}

func TestExclusiveGangSelectsNodesWithinLimit(t *testing.T) {
	c := New(t, Config("queues: [{name: limited, max: {cpu: 10}}]"))
	c.Add(Node("a").CPU(8))
	c.Add(Node("b").CPU(8))
	c.Add(Node("c").CPU(2))
	app := c.Submit(Job("gang").Queue("limited").Gang().Tasks(2).Exclusive())
	testutil.AssertEqual(t, "the cores", app.Used().CPU, 10*messages.Core)
}

func TestPreemptionFreesWholeNodeForExclusiveTask(t *testing.T) {
	c := New(t, Config("preemption: {grace: 1s}\nqueues: [{name: guaranteed, min: 100%, min_timeout: 0s}, borrower]"))
	c.Add(Node("n1").CPU(4))
	c.Submit(Job("victim").Queue("borrower").Tasks(4))
	app := c.Submit(Job("exclusive").Queue("guaranteed").Exclusive())
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "the cores", app.Used().CPU, 4*messages.Core)
}

func TestBackfillDoesNotDelayAnExclusiveGang(t *testing.T) {
	for _, b := range []JobBuilder{Job("shared"), Job("exclusive").Exclusive()} {
		c := New(t)
		c.Add(Node("n1").CPU(4))
		c.Submit(Job("occupant").Timeout(time.Hour).Grace(0))
		c.Add(Node("n2").CPU(4))
		gang := c.Submit(Job("gang").Gang().Tasks(2).Exclusive())
		longJob := c.Submit(b.Grace(0).Timeout(2 * time.Hour))
		shortJob := c.Submit(b.Grace(0).Timeout(10 * time.Minute))
		testutil.AssertEqual(t, "the state of the short job", shortJob.State(), messages.Running)
		testutil.AssertError(t, shortJob.SetTimeout(61*time.Minute), "would delay "+gang.ID.String())
		testutil.RequireNoError(t, shortJob.SetTimeout(59*time.Minute))
		c.Advance(time.Hour + time.Second)
		testutil.AssertEqual(t, "the state of the gang", gang.State(), messages.Running)
		testutil.AssertEqual(t, "the state of the long job", longJob.State(), messages.Pending)
	}
}
