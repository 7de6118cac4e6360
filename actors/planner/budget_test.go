package planner_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startBudgetCluster starts one node with 8 cores and 2 GPUs, three hours before a month ends.
func startBudgetCluster(t *testing.T, yaml string, options ...Option) *Cluster {
	startTime := time.Date(2024, time.January, 31, 21, 0, 0, 0, time.UTC)
	c := New(t, append(options, Config(yaml), StartAt(startTime), NodeTimeout(10*time.Minute))...)
	c.Add(Node("n").CPU(8).GPUs(2))
	return c
}

func assertListedWaitReason(t *testing.T, c *Cluster, app *App, expected messages.ReasonCode) {
	t.Helper()
	list := Query[*messages.AppList](c, messages.Apps, &messages.ListApps{AfterId: app.ID - 1, BeforeId: app.ID + 1})
	testutil.AssertEqual(t, "the listed wait reason", list.Apps[0].Listing.WaitReason, expected)
}

func TestSpentBudgetBlocksTasksUntilTheNextPeriod(t *testing.T) {
	for _, plannerCount := range []int{1, 3} {
		c := startBudgetCluster(t, "queues: [{name: a, budget: {cpu_hours: 4}, queues: [x, y]}, b]", Planners(plannerCount))
		runningJob := c.Submit(Job("running").Queue("x").CPU(2))
		c.Advance(2*time.Hour - time.Second)
		c.Submit(Job("before").Queue("y").Runs(time.Minute)).Wait(2 * time.Minute)

		blockedJob := c.Submit(Job("blocked").Queue("y").User("bob"))
		assertRunningCount(t, blockedJob, 0)
		assertRunningCount(t, runningJob, 1)
		assertRunningCount(t, c.Submit(Job("other queue").Queue("b")), 1)
		assertReasons(t, blockedJob, "queue root.a has spent 4.05 core-hours this month", "2024-02-01T00:00:00Z")
		assertEstimatedStart(t, c, blockedJob, 59*time.Minute+time.Second)
		assertListedWaitReason(t, c, blockedJob, messages.ReasonBudget)
		for _, actor := range []messages.Address{messages.Apps, messages.PlannerAt(0), messages.UsageLedger} {
			c.Panic(actor)
			c.Advance(time.Second)
			assertListedWaitReason(t, c, blockedJob, messages.ReasonBudget)
		}
		runningJob.ExitAll(0)
		c.RestartServer()

		c.Advance(time.Date(2024, time.February, 1, 0, 0, 0, 0, time.UTC).Sub(c.Now()) - time.Millisecond)
		assertRunningCount(t, blockedJob, 0)
		c.Advance(time.Millisecond)
		assertRunningCount(t, blockedJob, 1)
		assertListedWaitReason(t, c, blockedJob, "")
	}
}

func TestUserBudgetForGPUsBlocksOnlyThatUsersGPUTasks(t *testing.T) {
	c := startBudgetCluster(t, "user_budget: {gpu_hours: 1, period: year}\nqueues: [default, other]")
	c.Submit(Job("spender").User("ann").GPUs(2).Runs(30 * time.Minute)).Wait(time.Hour)
	blockedJob := c.Submit(Job("gpu").User("ann").Queue("other").GPUs(1))
	assertRunningCount(t, blockedJob, 0)
	assertReasons(t, blockedJob, "user ann in queue root has spent 1 GPU-hours this year", "user_budget is 1")
	assertListedWaitReason(t, c, blockedJob, messages.ReasonGPUBudget)
	assertRunningCount(t, c.Submit(Job("cpu").User("ann")), 1)
	assertRunningCount(t, c.Submit(Job("gpu").User("bob").GPUs(1)), 1)
	testutil.AssertEqual(t, "the spent user count", c.Queue("root").SpentUserCount, 1)

	testutil.RequireNoError(t, c.Apply("user_budget: {gpu_hours: 2, period: year}\nqueues: [default, other]"))
	assertRunningCount(t, blockedJob, 1)
}

func TestAddedBudgetIncludesEarlierUsageOfItsPeriod(t *testing.T) {
	c := startBudgetCluster(t, "queues: [{name: a, queues: [old]}, b]")
	c.Submit(Job("across midnight").Queue("old").Runs(4 * time.Hour)).Wait(5 * time.Hour)
	c.RestartServer()
	for period, expectedHours := range map[string]float64{"day": 1, "week": 4, "month": 1, "quarter": 4, "year": 4} {
		testutil.RequireNoError(t,
			c.Apply("queues: [{name: a, budget: {cpu_hours: 0.5, period: "+period+"}, queues: [new]}, b]"))
		assertNear(t, "the spending this "+period, c.Queue("a").Budget.Spending.CPUHours, expectedHours, 1e-6)
	}
	blockedJob, movedJob := c.Submit(Job("blocked").Queue("new")), c.Submit(Job("moved").Queue("new"))
	testutil.RequireNoError(t, movedJob.Move("b"))
	assertRunningCount(t, movedJob, 1)
	assertRunningCount(t, blockedJob, 0)
	testutil.RequireNoError(t, c.Apply("queues: [{name: a, queues: [new]}, b]"))
	assertRunningCount(t, blockedJob, 1)
}

func TestBlockedJobReleasesItsReservationAndItsSlot(t *testing.T) {
	for _, wideJobBuilder := range []JobBuilder{Job("wide").CPU(8), Job("gang").Gang().Tasks(8)} {
		for _, mode := range []string{"fair", "capacity"} {
			c := startBudgetCluster(t, "max_running_apps: 2\nreservations: {mode: "+mode+"}\n"+
				"queues: [{name: a, budget: {cpu_hours: 1}}, b]")
			c.Submit(Job("spender").Queue("a").Timeout(2 * time.Hour))
			c.AddMany(2, Node("small").CPU(0.5)) // Under the mode capacity, a reservation must fit in the free total.
			wideJob := c.Submit(wideJobBuilder.Queue("a"))
			c.Advance(time.Minute)
			if wideJob.Summary().ReservedResources.IsZero() {
				t.Fatal("the wide job has no reservation")
			}
			assertEstimatedStart(t, c, wideJob, 179*time.Minute) // The budget is spent before the node is free.
			c.Advance(time.Hour)
			testutil.AssertEqual(t, "the reservation", wideJob.Summary().ReservedResources, messages.Resources{})
			assertEstimatedStart(t, c, wideJob, 119*time.Minute)
			assertRunningCount(t, c.Submit(Job("other").Queue("b").CPU(7).Runs(time.Minute)), 1)
			c.Advance(119 * time.Minute)
			testutil.AssertEqual(t, "the wide job's state", wideJob.State(), messages.Running)
		}
	}
}

func TestBlockedJobNeitherPreemptsNorBorrows(t *testing.T) {
	for _, mode := range []string{"starvation", "ideal"} {
		c := startBudgetCluster(t, "preemption: {mode: "+mode+"}\npartitions: {spare: {shared: true}}\n"+
			"queues: [{name: a, min: 100%, budget: {cpu_hours: 0}}, b]")
		c.Add(Node("spare").CPU(1).Partition("spare"))
		otherJob := c.Submit(Job("other").Queue("b").Tasks(8))
		blockedJob := c.Submit(Job("blocked").Queue("a"))
		c.Advance(5 * time.Minute)
		assertRunningCount(t, blockedJob, 0)
		testutil.AssertEqual(t, "the preemption count", otherJob.Summary().PreemptionCount, 0)
		assertReasons(t, blockedJob, "has a budget of 0 core-hours")
		testutil.AssertEqual(t, "the estimated start", blockedJob.Why().EstimatedStart, 0)
	}
}
