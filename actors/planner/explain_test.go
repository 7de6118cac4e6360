package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func assertReasons(t *testing.T, app *App, substrings ...string) (explanation string) {
	t.Helper()
	for _, reason := range app.Why().Reasons {
		explanation += reason.Message + "\n"
	}
	testutil.AssertContains(t, explanation, substrings...)
	return explanation
}

func assertEstimatedStart(t *testing.T, c *Cluster, app *App, delay time.Duration) {
	t.Helper()
	expected := messages.TimeOf(c.Now().Add(delay))
	if delay == messages.Never {
		expected = 0
	}
	if actual := app.Why().EstimatedStart; actual != expected {
		t.Errorf("EstimatedStart is %s, expected %s", actual, expected)
	}
}

func startTwoNodeCluster(t *testing.T, yaml string) *Cluster {
	c := New(t, Config(yaml))
	c.AddMany(2, Node("n").CPU(4))
	return c
}

func TestEstimatedStartTimes(t *testing.T) {
	c := startTwoNodeCluster(t, "queues: [{name: guaranteed, min: {cpu: 4}, min_timeout: 10s}, default]")
	c.Submit(Job("borrower").Tasks(8).Timeout(10 * time.Hour))
	assertEstimatedStart(t, c, c.Submit(Job("guaranteed").Queue("guaranteed")), 25*time.Second)

	c = startTwoNodeCluster(t, "")
	spreadJob := c.Submit(Job("spread").Tasks(3).MaxPerNode(1).Timeout(time.Minute).Grace(time.Second))
	assertEstimatedStart(t, c, spreadJob, 61*time.Second)

	c = startTwoNodeCluster(t, "queues: [{name: default, policy: fifo}]")
	c.Submit(Job("throttled").Tasks(100).MaxParallel(8).Timeout(time.Minute))
	assertEstimatedStart(t, c, c.Submit(Job("behind")), messages.Never)
}

func TestExplainOmitsEstimateOnRequest(t *testing.T) {
	c := startTwoNodeCluster(t, "")
	c.Submit(Job("running").Tasks(8).Timeout(time.Minute).Grace(time.Second))
	app := c.Submit(Job("behind"))
	assertEstimatedStart(t, c, app, 61*time.Second)
	explanation := Query[*messages.Explanation](c, app.ID.Address(), &messages.Explain{OmitsEstimate: true})
	if explanation.EstimatedStart != 0 || !slices.Equal(explanation.Reasons, app.Why().Reasons) {
		t.Errorf("the explanation is %v, expected the reasons %v without an estimate", explanation, app.Why().Reasons)
	}
}

func TestPlannerPlansBetweenExpensiveQueries(t *testing.T) {
	const queryCount = 5
	c := startTwoNodeCluster(t, "queues: [{name: default, policy: fifo}]")
	c.Submit(Job("backlog").Tasks(40_000).Timeout(time.Minute))
	query, planner := &messages.Explain{App: c.Submit(Job("behind")).ID}, messages.PlannerAt(0)
	initialStepCount := c.Steps(planner.Kind)
	responseCount := 0
	for range queryCount {
		c.World().Request(planner, query, func(messages.Message) { responseCount++ })
	}
	c.Await(time.Second, func() bool { return responseCount == queryCount })
	// The steps are the queries, a flush with a planning pass for each, and a wake-up between two flushes.
	testutil.AssertEqual(t, "the planner's step count", c.Steps(planner.Kind)-initialStepCount, 3*queryCount-1)
}

func TestExplainReportsWhenPreemptionIsImpossible(t *testing.T) {
	c := startTwoNodeCluster(t, "queues: [{name: guaranteed, min: {cpu: 3}}, {name: default, preemptible: false}]")
	c.Submit(Job("borrower").Tasks(8))
	assertReasons(t, c.Submit(Job("guaranteed").Queue("guaranteed")), "preemption cannot free enough")
	assertReasons(t, c.Submit(Job("large").Queue("guaranteed").CPU(4)), "exceeds the unused guarantee")
}

func TestExplainSuggestsApplicableFix(t *testing.T) {
	c := startTwoNodeCluster(t, "queues: [{name: quarter, max: 25%}, {name: disabled, max_running_apps: 0}, default]")
	assertReasons(t, c.Submit(Job("large").Queue("quarter").CPU(3)), "maximum of queue root.quarter is cpu=2", "reduce the request")
	assertReasons(t, c.Submit(Job("disabled").Queue("disabled")), "is 0", "raise it")
	jobOnN1, jobOnN2 := c.Submit(Job("elsewhere").CPU(4).PreferHosts("n1")), c.Submit(Job("here").CPU(4))
	pinnedJob := c.Submit(Job("pinned").PreferHosts("n2").StrictLocality())
	explanation := assertReasons(t, pinnedJob, "held by "+jobOnN2.ID.String())
	if strings.Contains(explanation, jobOnN1.ID.String()) {
		t.Errorf("the reasons name a job on another node: %s", explanation)
	}
}

func TestInfeasibleJobDoesNotCountTowardRunningLimit(t *testing.T) {
	c := startTwoNodeCluster(t, "queues: [{name: default, max_running_apps: 1}]")
	infeasibleJob, nextJob := c.Submit(Job("unfit").GPUs(1)), c.Submit(Job("next"))
	assertRunningCount(t, nextJob, 1)
	c.Add(Node("gpu").GPUs(1))
	nextJob.Exit(0, 0)
	assertRunningCount(t, infeasibleJob, 1)
}

func TestResizeAboveNodeCapacityReservesNothing(t *testing.T) {
	c := startTwoNodeCluster(t, "")
	app := c.Submit(Job("growing"))
	testutil.RequireNoError(t, app.Resize(0, messages.Resources{CPU: 4500}))
	assertReasons(t, app, "too small")
	assertRunningCount(t, c.Submit(Job("others").Tasks(7)), 7)
}

func TestGuaranteePreemptsLargeTasksAndGangs(t *testing.T) {
	for _, borrower := range []JobBuilder{Job("large").CPU(3).Tasks(2), Job("gang").Gang().Tasks(8)} {
		c := startTwoNodeCluster(t, "queues: [{name: guaranteed, min: {cpu: 4}}, default]")
		c.Submit(borrower)
		guaranteedJob := c.Submit(Job("guaranteed").Queue("guaranteed").CPU(2).Tasks(2))
		c.Advance(76 * time.Second)
		assertRunningCount(t, guaranteedJob, 2)
	}
}

func TestStalledGangYieldsWhenOtherQueueShareGrows(t *testing.T) {
	c := startTwoNodeCluster(t, "queues: [{name: short, weight: 1000}, {name: large, weight: 9}, default]")
	shortJob := c.Submit(Job("short").Queue("short"))
	c.Submit(Job("unbounded").Queue("large"))
	c.Submit(Job("gang").Gang().Tasks(2).CPU(4))
	otherApp := c.Submit(Job("other").Queue("large").Tasks(100))
	c.Advance(36 * time.Second)
	assertRunningCount(t, otherApp, 0)
	shortJob.Exit(0, 0)
	assertRunningCount(t, otherApp, 7)
}

func TestStalledGangYieldsToQueueBelowFairShare(t *testing.T) {
	c := startTwoNodeCluster(t, "policy: drf\nqueues: [{name: large, weight: 9}, default]")
	unboundedJob := c.Submit(Job("unbounded"))
	gang := c.Submit(Job("gang").Gang().Tasks(2).CPU(4))
	otherApp := c.Submit(Job("other").Queue("large").Tasks(10_000).Runs(5 * time.Second))
	assertRunningCount(t, otherApp, 0)
	c.Advance(36 * time.Second)
	assertRunningCount(t, otherApp, 7)
	unboundedJob.Exit(0, 0)
	c.Advance(10 * time.Second)
	assertRunningCount(t, gang, 2)
}

func TestExplainNamesEligibleNodeThatIsOutOfService(t *testing.T) {
	for expectedText, removeFromService := range map[string]func(*Cluster, *Host){
		"special (drained)": func(_ *Cluster, h *Host) { h.Drain(time.Minute) },
		"special (lost)": func(c *Cluster, h *Host) {
			h.PowerOff()
			c.Advance(5 * time.Minute)
		},
		"special": func(c *Cluster, h *Host) {
			h.Machine().PauseKeeper(true)
			c.Advance(45 * time.Second)
		},
	} {
		c := startTwoNodeCluster(t, "")
		removeFromService(c, c.Add(Node("special").CPU(8).Label("disk", "ssd")))
		for _, job := range []JobBuilder{
			Job("host").PreferHosts("special").StrictLocality(), Job("label").Require("disk", "ssd"), Job("size").CPU(8),
			Job("gang").Gang().Tasks(3).MaxPerNode(1),
		} {
			app := c.Submit(job)
			if explanation := assertReasons(t, app, expectedText); strings.Contains(explanation, " add ") {
				t.Errorf("%s is advised to add a node: %s", job.Spec().Name, explanation)
			}
			testutil.RequireNoError(t, app.Cancel())
		}
	}
}

func TestFeasibilityCheckReportsExceededMaximum(t *testing.T) {
	c := startTwoNodeCluster(t, `queues: [{name: quarter, max: 25%}, {name: shared, user_max: 25%},
  {name: limited, min: 25%, user_limit: {factor: 1}}, {name: outer, max: 25%, queues: [inner]}, default]`)
	checkJob := func(job JobBuilder) string {
		request := &messages.Explain{Spec: new(job.Spec()), CheckFitOnly: true}
		return fmt.Sprint(Query[*messages.Explanation](c, messages.PlannerAt(0), request).Reasons)
	}
	for queue, expectedText := range map[messages.QueuePath]string{
		"root.quarter": "maximum of queue root.quarter is cpu=2", "root.shared": "user_max of queue root.shared",
		"root.limited": "user_limit of queue root.limited", "root.outer.inner": "maximum of queue root.outer is",
	} {
		testutil.AssertContains(t, checkJob(Job("gang").Queue(queue).CPU(1).Gang().Tasks(4)), expectedText)
		testutil.AssertEqual(t, "the reasons of an array", checkJob(Job("array").Queue(queue).CPU(1).Tasks(4)), "[]")
	}
	testutil.AssertContains(t, checkJob(Job("large").Queue("root.quarter").CPU(3)), "maximum of queue")
	testutil.AssertContains(t, checkJob(Job("whole").Queue("root.quarter").Exclusive()), "maximum of queue")
	testutil.AssertEqual(t, "the reasons without a maximum", checkJob(Job("whole").Queue("root.default").Exclusive()), "[]")
}
