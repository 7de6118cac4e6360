package planner_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func startClusterWithNamedNodes(t *testing.T, yaml string) *Cluster {
	c := New(t, Config(yaml))
	c.Add(Node("left").CPU(4))
	c.Add(Node("right").CPU(4))
	return c
}

func newJobOn(node messages.NodeName) JobBuilder {
	return Job(string(node)).PreferHosts(node).StrictLocality()
}

func TestBlockedJobsDoNotCountTowardRunningLimit(t *testing.T) {
	for _, yaml := range []string{
		"max_running_apps: 6\nqueues: [a, b]",
		"max_running_apps_per_user: 6\nqueues: [a, b]",
		"user_max_running_apps: 6\nqueues: [a, b]",
	} {
		c := startClusterWithNamedNodes(t, yaml)
		for range 8 {
			c.Submit(newJobOn("left").Queue("a"))
		}
		assertRunningCount(t, c.Submit(newJobOn("right").Queue("a")), 1)
		assertRunningCount(t, c.Submit(newJobOn("right").Queue("b")), 1)
		seventhJob := c.Submit(newJobOn("right").Queue("b"))
		assertRunningCount(t, seventhJob, 0)
		assertReasons(t, seventhJob, "runs 6 jobs")
		if actual := c.Queue(messages.RootQueue).RunningApps; actual != 6 {
			t.Errorf("%d jobs run under %q, expected 6", actual, yaml)
		}
	}
}

func TestJobsBlockedByQueueMaxDoNotCountTowardParentRunningLimit(t *testing.T) {
	c := startClusterWithNamedNodes(t, "max_running_apps: 3\nqueues: [{name: capped, max: {cpu: 1}}, default]")
	for range 5 {
		c.Submit(Job("capped").Queue("capped"))
	}
	spec := Job("other").Spec()
	spec.Size.CPU = messages.Core
	dryRun := Query[*messages.Explanation](c, messages.PlannerAt(0), &messages.Explain{Spec: &spec})
	if len(dryRun.Reasons) > 0 {
		t.Errorf("the dry run gives reasons to wait: %v", dryRun.Reasons)
	}
	assertRunningCount(t, c.Submit(Job("other")), 1)
}

func TestJobWithReservationYieldsSlotOnlyToHigherPriority(t *testing.T) {
	c := startClusterWithNamedNodes(t, "queues: [{name: default, max_running_apps: 2}]")
	c.Submit(newJobOn("left"))
	c.Submit(newJobOn("left").CPU(4))
	laterJob := c.Submit(newJobOn("right"))
	assertRunningCount(t, laterJob, 0)
	assertReasons(t, laterJob, "runs 1 jobs", "1 more admitted")
	assertRunningCount(t, c.Submit(newJobOn("right").Priority(1)), 1)
}

func TestDisplacedJobIsNotStarved(t *testing.T) {
	c := startClusterWithNamedNodes(t, "queues: [{name: default, max_running_apps: 1}, other]")
	c.Submit(newJobOn("left").Queue("other").Tasks(1000).Runs(7 * time.Second))
	displacedJob := c.Submit(newJobOn("left"))
	firstApp := c.Submit(newJobOn("right").Runs(10 * time.Second))
	assertRunningCount(t, firstApp, 1)
	for range 20 {
		c.Submit(newJobOn("right").Runs(10 * time.Second))
	}
	c.Advance(15 * time.Second)
	assertRunningCount(t, displacedJob, 1)
}

func TestJobKeepsItsSlotUntilPreemptionServesIt(t *testing.T) {
	for _, mode := range []string{"starvation", "ideal"} {
		c := startClusterWithNamedNodes(t, "preemption: {mode: "+mode+`}
reservations: {mode: off}
queues: [{name: default, min: 50%, max_running_apps: 1}, other]`)
		c.Submit(Job("borrower").Queue("other").Tasks(7))
		guaranteedJob := c.Submit(Job("guaranteed").CPU(3))
		for range 20 {
			c.Submit(Job("small").Runs(10 * time.Second))
		}
		c.Advance(2 * time.Minute)
		assertRunningCount(t, guaranteedJob, 1)
	}
}

func TestJobYieldsItsSlotWhenNoPreemptionFollows(t *testing.T) {
	for _, preemption := range []string{"{mode: ideal}", "{utilization_threshold: 0.9}"} {
		c := startClusterWithNamedNodes(t, "preemption: "+preemption+"\nqueues: [{name: default, min: 50%, max_running_apps: 1}, other]")
		c.Submit(newJobOn("left").Queue("other").Tasks(4))
		c.Submit(newJobOn("left"))
		laterJob := c.Submit(newJobOn("right"))
		c.Advance(time.Second)
		assertRunningCount(t, laterJob, 1)
	}
}

func TestLoweredRunningLimitAppliesToPendingJobs(t *testing.T) {
	c := startClusterWithNamedNodes(t, "")
	blocker := c.Submit(Job("blocker").Tasks(8))
	oldestApp := c.Submit(Job("oldest"))
	newerJob := c.Submit(Job("newer"))
	testutil.RequireNoError(t, c.Apply("max_running_apps: 1"))
	blocker.ExitAll(0)
	assertRunningCount(t, oldestApp, 1)
	assertRunningCount(t, newerJob, 0)
}
