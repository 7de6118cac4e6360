package trigger_test

import (
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newTwoNodeCluster creates a cluster with the nodes p and q, which reject tasks above a load of 4.
func newTwoNodeCluster(t *testing.T) (c *testkit.Cluster, p, q *testkit.Host) {
	c = testkit.New(t)
	p, q = c.Add(testkit.Node("p").MaxLoad(4)), c.Add(testkit.Node("q").MaxLoad(4))
	p.SetLoad(0)
	q.SetLoad(0)
	c.Advance(30 * time.Second)
	return c, p, q
}

func countStartsOnNode(s *testkit.Schedule, node messages.NodeName) int {
	return len(slices.DeleteFunc(s.Started(), func(task *testkit.Task) bool { return task.Machine.Name() != node }))
}

func listRunsOnNode(s *testkit.Schedule, node messages.NodeName) []messages.Run {
	return slices.DeleteFunc(s.History(), func(run messages.Run) bool { return run.Node != node })
}

func TestOverloadedNodeReleasesRunToOtherNode(t *testing.T) {
	c, p, _ := newTwoNodeCluster(t)
	p.SetLoad(9)
	s := c.Schedule(newMinutelyTrigger(shortJob.PreferHosts("p")))
	c.Advance(3 * time.Minute)
	runs := requireHistory(t, s, "succeeded succeeded succeeded")
	if !slices.Equal(runs[0].RejectingNodes, []messages.NodeName{"p"}) || runs[0].Node != "q" ||
		countStartsOnNode(s, "q") != 3 ||
		countStartsOnNode(s, "p") != 0 {
		t.Errorf("unexpected run history: %v", runs)
	}
	if len(runs[1].RejectingNodes) > 0 {
		t.Errorf("the node did not back off: %s", &runs[1])
	}
}

func TestReleasedRunStartsOnOtherNodeImmediately(t *testing.T) {
	c, p, q := newTwoNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob))
	for _, overloadedNode := range []*testkit.Host{p, q, q, p, p} {
		overloadedNode.SetLoad(9)
		c.Advance(time.Minute)
		overloadedNode.SetLoad(0)
		run, task := s.History()[len(s.Started())-1], s.Started()[len(s.Started())-1]
		if task.Machine.Name() == overloadedNode.Name() || task.Started != run.DueTime {
			t.Fatalf("with %s full, {%s} started at %s", overloadedNode.Name(), &run, task.Started)
		}
	}
	if !slices.ContainsFunc(requireHistory(t, s, "succeeded succeeded succeeded succeeded succeeded"),
		func(run messages.Run) bool { return len(run.RejectingNodes) > 0 }) {
		t.Error("no run was assigned to the overloaded node")
	}
}

func TestRunsAreBalancedAcrossEqualNodes(t *testing.T) {
	c, _, _ := newTwoNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob))
	c.Advance(20 * time.Minute)
	if countStartsOnNode(s, "p") != 10 || countStartsOnNode(s, "q") != 10 {
		t.Errorf("unexpected run counts: %d on node p, %d on node q", countStartsOnNode(s, "p"), countStartsOnNode(s, "q"))
	}
}

func TestRunStaysPendingWhileAllNodesAreOverloaded(t *testing.T) {
	c, p, q := newTwoNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob))
	daemon := c.Schedule(newMinutelyTrigger(testkit.Job("daemon").Runs(time.Second)).EveryNode())
	p.SetLoad(9)
	c.Advance(2 * time.Minute)
	q.SetLoad(9)
	c.Advance(2 * time.Minute)
	pendingJob := requireHistory(t, s, "succeeded succeeded pending skipped")[2]
	if explanation := c.App(pendingJob.App).Why(); !slices.ContainsFunc(explanation.Reasons,
		func(r messages.Reason) bool { return r.Code == "released" }) {
		t.Errorf("the pending reasons are %s, expected the code released", explanation)
	}
	p.SetLoad(0)
	q.SetLoad(0)
	c.Advance(time.Minute)
	runs := requireHistory(t, s, "succeeded succeeded succeeded skipped succeeded")
	if runs[2].DueTime != pendingJob.DueTime ||
		len(s.Started()) != 4 {
		t.Errorf("unexpected run history: %v", runs)
	}
	for node, expected := range map[messages.NodeName]string{"p": "succeeded skipped skipped skipped succeeded",
		"q": "succeeded succeeded succeeded skipped succeeded"} {
		if actual := formatOutcomes(listRunsOnNode(daemon, node)); actual != expected {
			t.Errorf("on %s the history is %q, expected %q", node, actual, expected)
		}
	}
	if countStartsOnNode(daemon, "p") != 2 || countStartsOnNode(daemon, "q") != 4 {
		t.Errorf("unexpected run counts: %d on node p, %d on node q", countStartsOnNode(daemon, "p"), countStartsOnNode(daemon, "q"))
	}
}

func TestEveryNodeTriggerTracksAddedAndRemovedNodes(t *testing.T) {
	c := testkit.New(t)
	s := c.Schedule(newMinutelyTrigger(shortJob.CPU(2).Require("role", "db")).EveryNode())
	c.Advance(70 * time.Second)
	testutil.AssertContains(t, requireHistory(t, s, "skipped")[0].Reason, "no node")

	buildDatabaseNode := func(name messages.NodeName) testkit.NodeBuilder { return testkit.Node(name).Label("role", "db") }
	c.Add(buildDatabaseNode("gpu").Partition("gpu"))
	c.Add(buildDatabaseNode("small").CPU(1))
	c.Add(testkit.Node("web"))
	removedNode := c.Add(buildDatabaseNode("leaving").MaxLoad(1))
	removedNode.SetLoad(9)
	c.Advance(time.Minute)
	removedNode.Drain(messages.Never)
	c.Advance(time.Minute)
	removedNode.Remove()
	c.Advance(time.Minute)
	for node, expected := range map[messages.NodeName]string{"gpu": "succeeded succeeded succeeded",
		"small": "skipped skipped skipped", "web": "", "leaving": "cancelled skipped"} {
		if actual := formatOutcomes(listRunsOnNode(s, node)); actual != expected {
			t.Errorf("on %s the history is %q, expected %q\n%v", node, actual, expected, listRunsOnNode(s, node))
		}
	}
	if firedRuns := s.Fire(); len(firedRuns) != 2 {
		t.Errorf("unexpected runs from Fire: %v", firedRuns)
	}
	c.CheckTriggers()
}

func TestEveryNodeCatchesUpOnAllNodes(t *testing.T) {
	for seed := range uint64(10) {
		c := testkit.New(t, testkit.Seed(seed))
		c.AddMany(5, testkit.Node("n"))
		s := c.Schedule(testkit.Trigger(shortJob).Cron("@hourly").EveryNode())
		c.CrashServer()
		c.Advance(61 * time.Minute)
		c.RestartServer()
		c.Advance(time.Minute)
		requireHistory(t, s, "succeeded succeeded succeeded succeeded succeeded")
	}
}

func TestEveryNodeHistoryRetainsThreeCompleteFirings(t *testing.T) {
	c, _, _ := newTwoNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob).EveryNode().Keep(1))
	c.Advance(20 * time.Minute)
	requireHistory(t, s, "succeeded succeeded succeeded succeeded succeeded succeeded")
}
