package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newOccupiedNode returns a fixture with one node of 4 cores, and the job of the user zoe that fills it.
func newOccupiedNode(t *testing.T, yaml string) (*fixture, *testApp) {
	f := newFixture(t, yaml)
	f.addNodes(1, cores(4))
	return f, f.submitAndPlan("default", "zoe", newAsk(4, cores(1)))
}

func (f *fixture) planFor(duration time.Duration) {
	for range duration / time.Hour {
		f.advanceClock(time.Hour)
		f.planUntilIdle()
	}
}

func (f *fixture) reconfigure(yaml string) {
	settings, err := ParseConfig(yaml)
	if err != nil {
		f.t.Fatal(err)
	}
	f.Configure(settings)
	f.planUntilIdle()
}

// restartEngine replaces the engine by one that loads its ledger, nodes and reports after clockStep.
func (f *fixture) restartEngine(clockStep time.Duration) {
	oldEngine := f.Engine
	f.Engine = New(Role{Planners: 1, Incarnation: oldEngine.role.Incarnation + 1}, oldEngine.config)
	f.AdvanceClock(oldEngine.now.Add(clockStep))
	f.LoadLedger(oldEngine.buildLedger(oldEngine.listMeters()), 0)
	for _, n := range oldEngine.nodes {
		f.addNode(n.view.Info)
	}
	for _, j := range f.testApps {
		j.sendReport()
	}
	f.planUntilIdle()
}

func (j *testApp) isPromoted() bool { return j.getAsk(0).appState.aging.isPromoted }

func TestSpentBudgetPausesTheWaitForPromotion(t *testing.T) {
	const spentBudget = "queues: [{name: default, user_budget: {cpu_hours: 0}}]"
	f, _ := newOccupiedNode(t, "")
	job := f.submitAndPlan("default", "zoe", newAsk(1, cores(1)))
	blockByBudget := func() {
		f.reconfigure(spentBudget)
		f.planFor(100 * time.Hour)
		f.reconfigure("")
	}
	f.planFor(30 * time.Hour)
	blockByBudget()
	f.planFor(9 * time.Hour)
	testutil.AssertEqual(t, "isPromoted after 39 unblocked hours", job.isPromoted(), false)
	f.planFor(time.Hour)
	testutil.AssertEqual(t, "isPromoted after 40 unblocked hours", job.isPromoted(), true)

	meter := job.getAsk(0).appState.userState.meter
	paidTime := meter.promotionsPaidTime
	blockByBudget()
	testutil.AssertEqual(t, "isPromoted after the second block", job.isPromoted(), true)
	testutil.AssertEqual(t, "promotionsPaidTime after the second block", meter.promotionsPaidTime, paidTime)
}

func TestUnusedPromotionSurvivesRestartAndUsedOneStaysCharged(t *testing.T) {
	f, runningJob := newOccupiedNode(t, "usage_half_life: 1h") // The user is then too heavy for a free promotion.
	expensiveAsk := messages.Ask{ContainerCount: 1, Size: cores(4), MaxRuntime: 200 * day}
	firstJob := f.submitAndPlan("default", "zoe", expensiveAsk)
	secondJob := f.submitAndPlan("default", "zoe", expensiveAsk)
	f.planFor(41 * time.Hour)
	for range 2 {
		f.restartEngine(time.Minute)
		assertElements(t, "the promotions", []bool{firstJob.isPromoted(), secondJob.isPromoted()}, true, false)
	}
	runningJob.finish()
	f.planUntilIdle()
	testutil.AssertEqual(t, "the promoted job's task count", firstJob.countRunningContainers(), 1)
	f.restartEngine(time.Minute)
	testutil.AssertEqual(t, "isPromoted of the indebted user's job", secondJob.isPromoted(), false)
}

func TestBackwardClockStepDoesNotPostponePromotions(t *testing.T) {
	f, _ := newOccupiedNode(t, "")
	f.advanceClock(365 * day)
	cancelledJob := f.submitAndPlan("default", "zoe", newAsk(1, cores(1)))
	f.planFor(41 * time.Hour)
	cancelledJob.finish()
	job := f.submitAndPlan("default", "zoe", newAsk(1, cores(1)))
	f.restartEngine(-365 * day)
	f.planFor(40 * time.Hour)
	testutil.AssertEqual(t, "isPromoted 40 hours after the step", job.isPromoted(), true)
}

func TestBacklogThatHadNoNodeGetsNoFreePromotions(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(1, cores(1))
	var backlog []*testApp
	for range 100 {
		backlog = append(backlog, f.submitAndPlan("default", "ann", newAsk(1, cores(4))))
	}
	f.planFor(50 * time.Hour)
	f.advanceClock(agingInterval)
	f.addNode(messages.NodeInfo{Name: "large", Capacity: cores(4)})
	f.planFor(time.Hour)
	promotedCount := 0
	for _, job := range backlog {
		if job.countRunningContainers() > 0 || job.isPromoted() {
			promotedCount++
		}
	}
	if promotedCount < 2 || promotedCount > len(backlog)/3 {
		t.Errorf("%d of %d jobs are promoted, expected as many as the debt allows", promotedCount, len(backlog))
	}
}

func TestOldBacklogTakesRunningSlotsOnlyWithinItsDebt(t *testing.T) {
	f, runningJob := newOccupiedNode(t, "queues: [{name: default, max_running_apps: 1}]")
	var backlog []*testApp
	for range 100 {
		backlog = append(backlog, f.submitAndPlan("default", "zoe", newAsk(1, cores(1))))
	}
	f.planFor(50 * time.Hour)
	newJob := f.submitAndPlan("default", "ann", newAsk(1, cores(1)))
	for _, nextJob := range backlog[:maxPromotionDebt/minPromotionCost+2] {
		runningJob.finish()
		f.planUntilIdle()
		runningJob = nextJob
	}
	testutil.AssertEqual(t, "the new user's task count", newJob.countRunningContainers(), 1)
}

func TestUserWithALongRunningJobGetsAnotherSlotByPromotion(t *testing.T) {
	f := newFixture(t, "queues: [{name: default, max_running_apps: 2}]")
	f.addNodes(1, cores(4))
	submitJob := func(user messages.UserName) *testApp { return f.submitAndPlan("default", user, newAsk(1, cores(1))) }
	submitJob("ann")
	runningJob, waitingJob := submitJob("bob"), submitJob("ann")
	for range promotionAge / time.Hour {
		testutil.AssertEqual(t, "the task count before the promotion", waitingJob.countRunningContainers(), 0)
		nextJob := submitJob("bob")
		f.advanceClock(time.Hour)
		runningJob.finish()
		f.planUntilIdle()
		runningJob = nextJob
	}
	testutil.AssertEqual(t, "the task count after the promotion", waitingJob.countRunningContainers(), 1)
}

func TestStartEstimateCountsTheTasksOfALighterUsersArray(t *testing.T) {
	for taskCount, expectedWait := range map[int32]time.Duration{20: 5 * time.Hour, 1000: 41 * time.Hour} {
		f, pastJob := newOccupiedNode(t, "")
		f.advanceClock(30 * day)
		pastJob.finish()
		arrayAsk := messages.Ask{ContainerCount: taskCount, Size: cores(1), MaxRuntime: time.Hour}
		array := f.submitAndPlan("default", "ann", arrayAsk)
		job, submitTime := f.submitAndPlan("default", "zoe", newAsk(1, cores(1))), f.now
		estimatedWait := f.Explain(job.id, nil).EstimatedStart.Sub(submitTime)
		for job.countRunningContainers() == 0 {
			f.advanceClock(time.Hour)
			array.endContainers(func(messages.PlacedContainer) bool { return true })
			f.planUntilIdle()
		}
		testutil.AssertEqual(t, "the estimated wait", estimatedWait, expectedWait)
		if wait := f.now.Sub(submitTime); wait > estimatedWait || wait < estimatedWait-time.Hour {
			t.Errorf("the wait behind %d tasks is %s, and the estimate was %s", taskCount, wait, estimatedWait)
		}
	}
}

func TestWhyComparesWithACompetitorThatCanRun(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(1, cores(4))
	f.submitAndPlan("default", "eve", newAsk(1, cores(64)))
	f.submitAndPlan("default", "zoe", newAsk(4, cores(1)))
	competitor := f.submitAndPlan("default", "ann", newAsk(1, cores(1)))
	reason := f.submitAndPlan("default", "zoe", newAsk(1, cores(1))).getReasons()["fair_share"]
	if expected := "another user, " + competitor.id.String(); !strings.Contains(reason, expected) {
		t.Errorf("the reason is %q, expected it to contain %q", reason, expected)
	}
}

func TestSharesNameTheDefaultPolicies(t *testing.T) {
	f, _ := newOccupiedNode(t, "")
	var orders []messages.Order
	for _, view := range f.ListShares(&messages.GetShares{Queue: messages.DefaultQueue}).Shares {
		orders = append(orders, view.Order)
	}
	assertElements(t, "the policies of the queue and its user", orders, messages.OrderDRF, messages.OrderFairShare)
}
