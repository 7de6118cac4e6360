package planner_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// submitSmallTasks saturates the cluster with small tasks that end at different times.
func submitSmallTasks(c *Cluster) {
	for i := range 5 {
		c.Submit(Job("small").Tasks(100_000).Runs(time.Duration(7+3*i) * time.Second))
		c.Advance(3100 * time.Millisecond)
	}
}

func TestReservationBlocksOneNodeExceptForHigherPriority(t *testing.T) {
	c := New(t)
	c.AddMany(3, Node("n").CPU(4))
	c.Submit(Job("unbounded").Tasks(3).MaxPerNode(1))
	largeJob := c.Submit(Job("large").CPU(4))
	if reservationCount := largeJob.Summary().ReservationCount; reservationCount != 1 {
		t.Fatalf("the large job has %d reservations, expected 1", reservationCount)
	}
	smallJob := c.Submit(Job("small").Tasks(6))
	assertRunningCount(t, smallJob, 6)
	assertRunningCount(t, c.Submit(Job("urgent").Priority(1).CPU(3)), 1)
	addedNode := c.Add(Node("fresh").CPU(4))
	assertRunningCount(t, largeJob, 1)
	if addedNode.Used().CPU != 4*messages.Core || !c.Queue("default").ReservedResources.IsZero() {
		t.Errorf("the new node has %s, and %s is reserved", addedNode.Used(), c.Queue("default").ReservedResources)
	}
}

func TestHigherPriorityReplacesReservation(t *testing.T) {
	c := New(t)
	c.Add(Node("n").CPU(4))
	firstApp := c.Submit(Job("first"))
	largeJob, urgentJob := c.Submit(Job("large").CPU(4)), c.Submit(Job("urgent").CPU(4).Priority(1))
	if largeJob.Summary().ReservationCount != 0 || urgentJob.Summary().ReservationCount != 1 {
		t.Errorf("the reservation counts are %d and %d, expected 0 and 1",
			largeJob.Summary().ReservationCount, urgentJob.Summary().ReservationCount)
	}
	firstApp.Exit(0, 0)
	assertRunningCount(t, urgentJob, 1)
}

func TestSmallTasksDoNotStarveLargeTask(t *testing.T) {
	for _, largeJob := range []JobBuilder{Job("task").CPU(4), Job("gang").Gang().Tasks(3).CPU(4)} {
		c := New(t)
		c.AddMany(4, Node("n").CPU(4))
		submitSmallTasks(c)
		app := c.Submit(largeJob)
		c.Await(20*time.Second, func() bool { return len(app.Running()) > 0 })
	}
}

func TestReservationMovesFromNodeWithUnboundedTask(t *testing.T) {
	for _, largeJob := range []JobBuilder{Job("task").CPU(4), Job("gang").Gang().Tasks(2).CPU(2).Grace(0)} {
		c := New(t)
		c.AddMany(2, Node("n").CPU(4))
		c.Submit(Job("small").Tasks(100_000).Runs(10 * time.Second).PreferHosts("n2").StrictLocality())
		c.Advance(3 * time.Second)
		c.Submit(Job("unbounded").CPU(3))
		app := c.Submit(largeJob)
		c.Await(2*time.Minute, func() bool { return len(app.Running()) > 0 })
	}
}

func TestCompetingGangsRunSequentially(t *testing.T) {
	c := New(t, Seed(1))
	c.AddMany(4, Node("n").CPU(2))
	submitSmallTasks(c)
	var gangs []*App
	for range 3 {
		gangs = append(gangs, c.Submit(Job("gang").Gang().Tasks(3).CPU(2).Runs(30*time.Second)))
	}
	for _, gang := range gangs {
		if summary := gang.Wait(3 * time.Minute); summary.State != messages.Succeeded || len(gang.Started()) != 3 {
			t.Errorf("the gang ended as %+v after %d starts, expected success after 3", summary, len(gang.Started()))
		}
	}
}

func TestBackfillDoesNotDelayGang(t *testing.T) {
	c := New(t, Config("policy: drf"))
	c.AddMany(2, Node("n").CPU(2))
	newTimedJob := func(name string, d time.Duration) JobBuilder {
		return Job(name).Timeout(d).Grace(0).Runs(d - time.Second)
	}
	c.Submit(newTimedJob("running", time.Hour).CPU(2))
	gang := c.Submit(newTimedJob("gang", time.Hour).Gang().Tasks(2).CPU(2))
	estimate := gang.Why().EstimatedStart.Std()
	longJob := c.Submit(newTimedJob("long", 2*time.Hour))
	shortJob := c.Submit(newTimedJob("short", 25*time.Minute).Tasks(8))
	c.Await(2*time.Hour, func() bool { return len(gang.Running()) > 0 })
	delay := estimate.Sub(c.Now())
	if delay != time.Second || len(longJob.Started()) != 0 || len(shortJob.Started()) != 4 {
		t.Errorf("the gang started %s before its estimate, after %d long and %d short tasks; expected 1s, 0 and 4",
			delay, len(longJob.Started()), len(shortJob.Started()))
	}
}

func TestPreemptionStopsWhenNoEvenSplitExists(t *testing.T) {
	for _, weights := range [][2]string{{"1", "1"}, {"0", "1"}, {"0", "0"}, {"1000000", "1"}, {"1", "1000000"}} {
		const yaml = "share_timeout: 1s\nshare_threshold: 1\nqueues: [{name: a, weight: %s}, {name: b, weight: %s}]"
		c := New(t, Config(fmt.Sprintf(yaml, weights[0], weights[1])))
		c.AddMany(3, Node("n").CPU(7))
		firstApp := c.Submit(Job("first").Queue("a").CPU(2).Tasks(100).Lingers(time.Hour))
		secondApp := c.Submit(Job("second").Queue("b").CPU(3).Tasks(100).Lingers(time.Hour))
		c.Advance(2 * time.Minute)
		countStarts := func() int { return len(firstApp.Started()) + len(secondApp.Started()) }
		initialStartCount := countStarts()
		c.Advance(10 * time.Minute)
		if countStarts() != initialStartCount || len(firstApp.Started()) != 9 && len(secondApp.Running()) == 0 {
			t.Errorf("weights %v: the start count went from %d to %d, expected a steady state",
				weights, initialStartCount, countStarts())
		}
		preemptionCount := firstApp.Summary().PreemptionCount
		if preemptionCount > 0 && len(secondApp.Running()) == 0 || secondApp.Summary().PreemptionCount > 0 {
			t.Errorf("weights %v: %d tasks were preempted to run %d tasks", weights, preemptionCount,
				len(secondApp.Running()))
		}
	}
}

func TestGuaranteeIsRestoredWithinTimeoutPlusGracePeriod(t *testing.T) {
	c := New(t, Config("queues: [{name: guaranteed, min: {cpu: 6}}, borrower]"))
	c.AddMany(2, Node("n").CPU(4))
	borrower := c.Submit(Job("borrower").Queue("borrower").Tasks(20).Grace(time.Hour).Lingers(time.Hour))
	c.Advance(time.Second)
	guaranteedJob := c.Submit(Job("guaranteed").Queue("guaranteed").CPU(2).Tasks(20))
	c.Advance(time.Minute - time.Second)
	assertReasons(t, guaranteedJob, "preemption starts in 1s")
	c.Advance(16 * time.Second)
	assertRunningCount(t, guaranteedJob, 3)
	if summary := borrower.Summary(); summary.Counts != (messages.Counts{Running: 2, Pending: 18}) ||
		summary.PreemptionCount != 6 {
		t.Errorf("the borrower has %+v, expected 2 running, 18 pending and 6 preemptions", summary)
	}
}

func TestQueueWithLiveJobsCannotBeRemoved(t *testing.T) {
	const originalConfig = "queues: [busy, other]"
	c := New(t, Config(originalConfig))
	c.Add(Node("n").CPU(1))
	runningJob, waitingJob := c.Submit(Job("running").Queue("busy")), c.Submit(Job("waiting").Queue("busy"))
	for _, yaml := range []string{"queues: [other, new]", "queues: [{name: busy, queues: [child]}, other, new]"} {
		testutil.AssertError(t, c.Apply(yaml), runningJob.ID.String(), waitingJob.ID.String())
		testutil.AssertEqual(t, "the queue count after a rejected configuration", len(c.Queues()), 3)
	}
	c.RestartServer()
	runningJob.Exit(0, 0)
	waitingJob.Exit(0, 0)
	for _, yaml := range []string{"queues: [other]", originalConfig} {
		testutil.RequireNoError(t, c.Apply(yaml))
	}
	c.Advance(time.Hour)
	assertRunningCount(t, c.Submit(Job("later").Queue("busy")), 1)
}

func TestExplainListsAllBlockingReasons(t *testing.T) {
	c := New(t, Config("queues: [{name: team, max: {cpu: 4}, user_max: {cpu: 3}}]"))
	c.Add(Node("n").CPU(5))
	c.Add(Node("drained").CPU(5)).Drain(messages.Never)
	blocker := c.Submit(Job("holder").Queue("team").As("ann").CPU(3))
	reasons := map[messages.ReasonCode]string{}
	for _, reason := range c.Submit(Job("blocked").Queue("team").As("ann").CPU(3)).Why().Reasons {
		reasons[reason.Code] = reason.Message
	}
	for _, code := range []messages.ReasonCode{"queue_limit", "user_limit", "no_room"} {
		if !strings.Contains(reasons[code], blocker.ID.String()+" of ann") {
			t.Errorf("%s does not name the blocking job: %v", code, reasons)
		}
	}
	if !strings.Contains(reasons["node_closed"], "drained") {
		t.Errorf("the drained node is not named: %v", reasons)
	}
}
