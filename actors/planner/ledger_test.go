package planner_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const meteredConfig = "usage_half_life: 1h\nbudget: {cpu_hours: 1000, period: year}\nqueues: [default, other]"

func assertNear(t *testing.T, description string, actual, expected, tolerance float64) {
	t.Helper()
	if math.Abs(actual-expected) > tolerance {
		t.Errorf("%s is %v, expected %v ± %v", description, actual, expected, tolerance)
	}
}

func listShares(c *Cluster, plannerIndex int, partition messages.Partition) []messages.ShareView {
	query := &messages.GetShares{Queue: messages.RootQueue, Partition: partition}
	return Query[*messages.ShareList](c, messages.PlannerAt(plannerIndex), query).Shares
}

func getSpentCoreSeconds(c *Cluster) float64 { return 3600 * c.Queue("root").Budget.Spending.CPUHours }

func TestUsageAcrossAnOutageEndsWithEachTask(t *testing.T) {
	c := New(t, Config(meteredConfig), NodeTimeout(10*time.Minute))
	c.Add(Node("n").CPU(8).Partition("special"))
	job := Job("job").Partition("special").OnLost(messages.LostFail) // The lease does not freeze such tasks.
	c.Submit(job.User("ann").CPU(4))
	endingJob := c.Submit(job.User("bob").CPU(2).Runs(time.Hour))
	c.Advance(10 * time.Minute)
	c.CrashServer()
	c.Advance(110 * time.Minute)
	c.RestartServer()
	restartTime := c.Now()
	endingJob.Wait(10 * time.Minute)
	reconnectSeconds := c.Now().Sub(restartTime).Seconds()
	assertNear(t, "the spending", getSpentCoreSeconds(c), 4*7200+2*3600+6*reconnectSeconds, 1e-3)
	expectedShares := map[messages.UserName]float64{"ann": 0.5 * 0.75, "bob": 0.25 * 0.25}
	for _, share := range listShares(c, 0, "special") {
		if share.User != "" {
			assertNear(t, "the decayed share of "+string(share.User), share.DecayedShare, expectedShares[share.User],
				1e-6+reconnectSeconds/3600)
			delete(expectedShares, share.User)
		}
	}
	testutil.AssertEqual(t, "the count of unlisted users", len(expectedShares), 0)
}

func TestRestoreAddsNoUsageForTheAgeOfTheBackup(t *testing.T) {
	c := New(t, Config(meteredConfig), NodeTimeout(10*time.Minute))
	c.Add(Node("n").CPU(8))
	c.Submit(Job("job").CPU(2))
	c.Advance(time.Hour)
	c.CrashServer()
	c.Advance(5 * time.Hour)
	c.RestoreBackup()
	assertNear(t, "the spending", getSpentCoreSeconds(c), 2*3600, 1e-3)
}

func TestCrashLosesAtMostOneSecondOfShortTasks(t *testing.T) {
	c := New(t, Config(meteredConfig))
	c.Add(Node("n").CPU(8))
	c.Submit(Job("short").Tasks(8 * 109).Runs(100 * time.Millisecond)).Wait(time.Minute)
	testutil.AssertEqual(t, "the ledger's version", getLedgerVersion(c), 11)
	c.RestartServer()
	assertNear(t, "the spending", getSpentCoreSeconds(c), 8*10, 1e-3)

	c.Advance(time.Minute)
	stepCount := c.Steps(messages.KindLedger) + c.Steps(messages.KindPlanner)
	c.Advance(time.Hour)
	testutil.AssertEqual(t, "the step count after an idle hour",
		c.Steps(messages.KindLedger)+c.Steps(messages.KindPlanner), stepCount)
}

func getLedgerVersion(c *Cluster) uint64 {
	return Query[*messages.Ledger](c, messages.UsageLedger, &messages.GetLedger{}).Version
}

// TestMeteredUsageMatchesTheTasksUnderFaults compares the meters with the run times of the tasks.
func TestMeteredUsageMatchesTheTasksUnderFaults(t *testing.T) {
	const coreCount, plannerCount = 64, 2
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			c := New(t, Config(meteredConfig), Seed(seed), Planners(plannerCount))
			c.AddMany(4, Node("n").CPU(coreCount/4))
			faults := []func(){
				c.RestartServer,
				func() { c.DeposeServer(time.Second) },
				func() { c.Panic(messages.PlannerAt(random.IntN(plannerCount))) },
				func() { c.Panic(messages.UsageLedger) },
				func() { c.PanicAt(messages.KindLedger, 1) },
				func() { _ = c.Apps()[len(c.Apps())-1].Move("other") }, // The job may have ended.
			}
			for range 15 {
				runTime := time.Duration(30+random.IntN(600)) * time.Second
				user := messages.UserName(fmt.Sprint("user", random.IntN(3)))
				c.Submit(Job("job").User(user).Tasks(1 + random.IntN(4)).Runs(runTime))
				c.Advance(time.Duration(random.IntN(100_000)) * time.Millisecond)
				faults[random.IntN(len(faults))]()
			}
			c.Advance(15 * time.Minute)
			var expectedSeconds, expectedShare float64
			getWeight := func(t messages.Time) float64 { return math.Exp2(-c.Now().Sub(t.Std()).Hours()) }
			for _, app := range c.Apps() {
				for _, task := range app.Started() {
					expectedSeconds += task.Result.EndTime.Sub(task.Result.StartTime).Seconds()
					expectedShare += (getWeight(task.Result.EndTime) - getWeight(task.Result.StartTime)) / coreCount
				}
			}
			assertNear(t, "the spending", getSpentCoreSeconds(c), expectedSeconds, expectedSeconds/1000)
			for index := range plannerCount {
				assertNear(t, "the decayed share", listShares(c, index, "")[0].DecayedShare, expectedShare, expectedShare/1000)
			}
		})
	}
}
