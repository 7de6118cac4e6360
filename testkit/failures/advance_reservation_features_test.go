package failures

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func assertRunningTaskCount(t *testing.T, app *testkit.App, expectedCount int) {
	t.Helper()
	testutil.AssertEqual(t, "the running tasks of "+app.Summary().Name, len(app.Running()), expectedCount)
}

func TestReservationAppliesToBorrowedNodes(t *testing.T) {
	c := newReservationCluster(t, 1, testkit.Config("partitions: {spare: {shared: true}}\nqueues: [default]"))
	c.Add(testkit.Node("lender").CPU(4).Partition("spare"))
	c.Submit(testkit.Job("filler").CPU(4))
	testutil.RequireNoError(t, c.Reserve("disk", "", time.Hour, time.Hour, "lender"))
	longJob := c.Submit(testkit.Job("long").Timeout(2 * time.Hour))
	shortJob := c.Submit(testkit.Job("short").Timeout(30 * time.Minute))
	unlimitedJob := c.Submit(testkit.Job("unlimited"))
	c.Advance(time.Minute)
	assertWaitsForReservation(t, longJob, "reservation disk")
	assertRunningTaskCount(t, shortJob, 1)
	assertRunningTaskCount(t, unlimitedJob, 1)
	c.Advance(time.Hour)
	testutil.AssertEqual(t, "the tasks on the lender", len(c.Host("lender").Running()), 0)
	c.Advance(time.Hour)
	assertRunningTaskCount(t, longJob, 1)
	assertRunningTaskCount(t, unlimitedJob, 1)
}

func TestNothingIsPreemptedForAJobThatAReservationExcludes(t *testing.T) {
	for _, mode := range []string{"starvation", "ideal"} {
		config := testkit.Config("preemption: {mode: " + mode + "}\nqueues: [{name: a, min: 100%}, b]")
		c := newReservationCluster(t, 1, config)
		victim := c.Submit(testkit.Job("victim").Queue("b").Tasks(4))
		testutil.RequireNoError(t, c.Reserve("course", "ann", time.Hour, time.Hour))
		longJob := c.Submit(testkit.Job("long").Queue("a").Timeout(2 * time.Hour))
		c.Advance(15 * time.Minute)
		testutil.AssertEqual(t, "the preemptions for the long job", victim.Summary().PreemptionCount, 0)
		shortJob := c.Submit(testkit.Job("short").Queue("a").Timeout(20 * time.Minute))
		c.Advance(15 * time.Minute)
		assertRunningTaskCount(t, shortJob, 1)
		testutil.AssertEqual(t, "the preemptions for the short job", victim.Summary().PreemptionCount, 1)

		holderJob := c.Submit(testkit.Job("holder").Queue("b").User("ann").Tasks(4).Reservation("course"))
		c.Advance(80 * time.Minute)
		assertRunningTaskCount(t, holderJob, 4)
		assertRunningTaskCount(t, longJob, 0)
		testutil.AssertEqual(t, "the preemptions in the reservation", holderJob.Summary().PreemptionCount, 0)
		c.Advance(30 * time.Minute)
		assertRunningTaskCount(t, longJob, 1)
	}
}

func TestContainerGrowsBeforeAndAfterAReservation(t *testing.T) {
	c := newReservationCluster(t, 1)
	growContainer := func(app *testkit.App) {
		t.Helper()
		size := app.Used()
		size.CPU += messages.Core
		testutil.RequireNoError(t, app.Resize(0, size))
		testutil.AssertEqual(t, "the size of "+app.Summary().Name, app.Used(), size)
	}
	testutil.RequireNoError(t, c.Reserve("course", "ann", time.Hour, time.Hour))
	otherJob := c.Submit(testkit.Job("other").Timeout(55 * time.Minute))
	holderJob := c.Submit(testkit.Job("holder").User("ann").Reservation("course"))
	c.Advance(50 * time.Minute)
	growContainer(otherJob)
	c.Advance(20 * time.Minute)
	growContainer(holderJob)
	c.Advance(time.Hour)
	growContainer(holderJob)
}

func TestReservationStopsAHeldContainer(t *testing.T) {
	c := newReservationCluster(t, 1)
	app := c.Submit(testkit.Job("master").Master().MasterTimeout(24 * time.Hour))
	c.Add(testkit.Node("workers").CPU(8))
	testutil.RequireNoError(t, c.Reserve("disk", "", 20*time.Minute, time.Hour, "workers"))
	app.Master().AskDeferred(1, testkit.Job("worker").CPU(8), time.Hour)
	testutil.AssertEqual(t, "the held cores", c.Host("workers").View().UsedResources.CPU, 8*messages.Core)
	c.Advance(21 * time.Minute)
	testutil.AssertEqual(t, "the held cores in the reservation", c.Host("workers").View().UsedResources.CPU, 0)
	testutil.AssertEqual(t, "the cause", app.Task(1).Attempts[0].Result.Cause, messages.CauseDrained)
	testutil.AssertEqual(t, "the job's state", app.State(), messages.Running)
}

func TestTriggerRunsInItsReservation(t *testing.T) {
	c := newReservationCluster(t, 2)
	testutil.RequireNoError(t, c.Reserve("course", "@students", 0, time.Hour, "n2"))
	job := testkit.Job("lab").Reservation("course").Runs(time.Minute)
	forbiddenSchedule := c.Schedule(testkit.Trigger(testkit.Job("intruder").Reservation("course").User("bob")).
		Every(25 * time.Minute))
	schedule := c.Schedule(testkit.Trigger(job.User("ann", "students")).Every(25 * time.Minute))
	c.Advance(59 * time.Minute)
	runCount := len(schedule.Jobs())
	testutil.AssertEqual(t, "whether the trigger has run", runCount >= 2, true)
	for _, app := range schedule.Jobs() {
		testutil.AssertEqual(t, "the node", app.Summary().Node, "n2")
	}
	testutil.AssertEqual(t, "the jobs of another user's trigger", len(forbiddenSchedule.Jobs()), 0)
	testutil.AssertContains(t, fmt.Sprint(forbiddenSchedule.History()), "bob may not use")
	c.Advance(time.Hour)
	testutil.AssertEqual(t, "the jobs after the reservation", len(schedule.Jobs()), runCount)
	testutil.AssertContains(t, fmt.Sprint(schedule.History()), "unknown reservation")
}
