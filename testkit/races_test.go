package testkit_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// Each test in this file reproduces a race condition or failure that was reported for another scheduler.

func countEvents(c *Cluster, kind messages.EventKind) (count int) {
	for _, event := range c.Events() {
		if event.Kind == kind {
			count++
		}
	}
	return count
}

func TestEachDueTimeHasOneRecordAcrossFailover(t *testing.T) {
	// crashStep selects when the leader crashes: one second before a due time (-1), at a step after the due time (0 to
	// 60), or one second after the due time (61).
	for crashStep := -1; crashStep <= 61; crashStep++ {
		c, _ := newSingleNodeCluster(t, Seed(uint64(crashStep+1)), CommitDelay(time.Millisecond))
		startTime := messages.TimeOf(c.Now().Truncate(time.Second))
		frequentTrigger := c.Schedule(Trigger(Job("often").Runs(time.Second)).Every(5 * time.Second))
		dailyTrigger := c.Schedule(Trigger(Job("daily")).Cron("0 3 * * *").Zone("America/New_York"))
		dueTime := startTime.Add(10 * time.Second)
		c.World().RunUntil(dueTime.Add(-time.Second))
		switch crashStep {
		case -1:
		case 61:
			c.Advance(2 * time.Second)
		default:
			c.World().RunUntil(dueTime - 1)
			for c.World().Now() < dueTime {
				c.World().Step(dueTime)
			}
			for range crashStep {
				c.World().Step(dueTime.Add(time.Second))
			}
		}
		c.CrashServer()
		c.Advance(12 * time.Second)
		c.RestartServer()
		c.World().RunUntil(startTime.Add(42 * time.Second))

		runs := frequentTrigger.History()
		testutil.AssertEqual(t, "records", len(runs), 8)
		for i, run := range runs {
			testutil.AssertEqual(t, "due time", run.DueTime, startTime.Add(time.Duration(i+1)*5*time.Second))
			if run.State != messages.Succeeded && (run.Reason == "" || i >= 5) {
				t.Fatalf("crash at step %d: unexpected run %s", crashStep, &run)
			}
		}
		testutil.AssertEqual(t, "runs of the daily trigger", len(dailyTrigger.History()), 0)
	}
}

func TestOverflowingAmountsAreRejectedAndQueueMaxIsEnforced(t *testing.T) {
	c := New(t, Config("queues: [{name: default, max: {gpu: 4}}]"))
	c.Add(Node("n1").GPUs(8).Resource("bytes", messages.MaxAmount))
	for _, oversizedResources := range []messages.Resources{{GPU: math.MaxInt64}, {Mem: math.MaxInt64 - 1}, {CPU: math.MinInt64}, {GPU: 5}} {
		_, err := c.TrySubmit(Job("huge").With(func(spec *messages.JobSpec) { spec.Size = oversizedResources }))
		testutil.AssertContains(t, fmt.Sprint(err), "; ")
	}
	_, err := config.Parse("queues: [{name: default, max: {gpu: 9223372036854775807}}]")
	testutil.AssertContains(t, fmt.Sprint(err), "from 0 to")

	// Each job is within the limits, but their total request overflows 64 bits.
	const largeJobCount = 300
	for range largeJobCount {
		c.Submit(Job("large").Tasks(messages.MaxTasks).Resource("bytes", messages.MaxAmount))
	}
	cappedJob := c.Submit(Job("capped").Tasks(messages.MaxTasks).GPUs(1))
	c.RestartServer()
	testutil.AssertEqual(t, "GPUs in use", cappedJob.Used().GPU, 4)
	testutil.AssertEqual(t, "processes", len(c.Running()), 5)
	for name, amount := range c.Queue("default").PendingResources.All() {
		if amount < 0 || name == "bytes" && amount < messages.MaxAmount {
			t.Errorf("pending %s is %d", name, amount)
		}
	}
	c.CheckAccounts()
}

func TestCancelDuringAllocationLeaksNoCapacity(t *testing.T) {
	for seed := range uint64(20) {
		c := New(t, Seed(seed), CommitDelay(time.Millisecond))
		hosts := c.AddMany(3, Node("n").CPU(4))
		blockingJob := c.Submit(Job("filler").Tasks(3).CPU(2).MaxPerNode(1))
		for round := range 12 {
			job := Job("reserver").CPU(4)
			if round%2 == 0 {
				job = Job("gang").Gang().Tasks(4)
			}
			c.World().Request(messages.Queues, &messages.Submit{Caller: messages.Caller{User: Admin}, Spec: job.Spec()}, nil)
			for steps := 0; len(c.Apps()) < round+2 || steps < int(seed)*3+round*8; steps++ {
				c.World().Step(c.World().Now().Add(time.Minute))
			}
			if round == 6 {
				c.World().Request(hosts[0].Name().Link(), &messages.RemoveNode{}, nil)
			}
			testutil.RequireNoError(t, c.Apps()[round+1].Cancel())
			for _, node := range c.Nodes() {
				if node.UsedResources.CPU < 0 || node.ReservedResources.CPU < 0 ||
					!node.UsedResources.Fits(node.Info.Capacity) {
					t.Fatalf("seed %d: %s", seed, &node)
				}
			}
		}
		testutil.RequireNoError(t, blockingJob.Cancel())
		c.Advance(leaseTimeout)
		c.CheckAtRest()
		fullSize := c.Submit(Job("all").Gang().Tasks(2).CPU(4))
		testutil.AssertEqual(t, "processes of a job that needs the whole cluster", len(fullSize.Running()), 2)
	}
}

func TestCapacityIsReusedOnlyAfterCancelledProcessExits(t *testing.T) {
	for _, shouldRestart := range []bool{false, true} {
		c, host := newSingleNodeCluster(t)
		slowToExit := c.Submit(Job("slow-exit").CPU(8).Grace(30 * time.Second).Lingers(time.Hour))
		nextApp := c.Submit(Job("next").CPU(8))
		if shouldRestart {
			host.RestartAgent()
		}
		testutil.RequireNoError(t, slowToExit.Cancel())
		c.Advance(29 * time.Second)
		testutil.AssertEqual(t, "state within the grace period", slowToExit.State(), messages.Running)
		testutil.AssertEqual(t, "state of the next job within the grace period", nextApp.State(), messages.Pending)
		c.Advance(time.Second)
		testutil.AssertEqual(t, "state", slowToExit.State(), messages.Cancelled)
		testutil.AssertEqual(t, "processes of the next job", len(nextApp.Running()), 1)
	}
}

func TestTaskResultsSurviveAgentCrash(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a").Tasks(4))
	app.Exit(0, 0)
	host.CrashAgent()
	app.Exit(1, 7)
	app.Process(2).Kill(messages.Result{Cause: messages.CauseOutOfMemory, ExitCode: 137})
	c.Advance(30 * time.Second)
	host.RestartAgent()
	c.Advance(time.Hour)

	testutil.AssertEqual(t, "counts", app.Summary().Counts, messages.Counts{Succeeded: 1, Failed: 2, Running: 1})
	testutil.AssertEqual(t, "exit code", app.Task(1).Attempts[0].Result.ExitCode, 7)
	testutil.AssertEqual(t, "cause", app.Task(2).Attempts[0].Result.Cause, messages.CauseOutOfMemory)
	testutil.AssertEqual(t, "processes", len(app.Started()), 4)
}

func TestCloneOfRunningAgentIsRejected(t *testing.T) {
	c, originalHost := newSingleNodeCluster(t)
	app := c.Submit(Job("a"))
	clone := c.Add(Node("n1"))
	c.Advance(2 * time.Minute)
	testutil.AssertContains(t, clone.Machine().Rejected(), `another agent is running as node "n1"`)
	testutil.AssertEqual(t, "processes", len(app.Started()), 1)
	testutil.AssertEqual(t, "processes on the original", len(originalHost.Running()), 1)
	testutil.AssertEqual(t, "nodes", len(c.Nodes()), 1)
}

func TestWipedNodeRejoinsWithSameName(t *testing.T) {
	for _, downtime := range []time.Duration{0, 5 * time.Minute} {
		c, host := newSingleNodeCluster(t)
		app := c.Submit(Job("a").OnLost(messages.LostFail))
		host.Wipe()
		c.Advance(downtime)
		host.RestartAgent()
		testutil.AssertEqual(t, "cause", app.Wait(leaseTimeout).Cause, messages.CauseLost)
		c.Advance(twoHeartbeats)
		testutil.AssertEqual(t, "state", host.View().State, messages.NodeReady)
		testutil.AssertEqual(t, "nodes", len(c.Nodes()), 1)
		testutil.AssertEqual(t, "capacity", c.Queue("root").Max, host.Machine().Info().Capacity)
	}
}

func TestServerOutageDoesNotMarkNodesLost(t *testing.T) {
	for name, outage := range map[string]func(*Cluster){
		"no leader": func(c *Cluster) {
			c.CrashServer()
			c.Advance(10 * time.Minute)
			c.RestartServer()
		},
		"clock step": func(c *Cluster) { c.StepClock(10 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			c := New(t)
			hosts := c.AddMany(3, Node("n"))
			app := c.Submit(Job("long").Tasks(6))
			// This node reconnects near the end of the node timeout, which restarts after the outage.
			hosts[0].CutOff()
			outage(c)
			c.Advance(45 * time.Second)
			hosts[0].Reconnect()
			c.Advance(5 * time.Minute)
			testutil.AssertEqual(t, "nodes lost", countEvents(c, messages.EventNodeLost), 0)
			testutil.AssertEqual(t, "running", len(app.Running()), 6)
			testutil.AssertEqual(t, "started", len(app.Started()), 6)
		})
	}
}

func TestNodeWithFailingLaunchesIsQuarantined(t *testing.T) {
	c := New(t)
	hosts := c.AddMany(3, Node("n"))
	hosts[0].FailLaunches("its scratch disk is read-only")
	app := c.Submit(Job("many").Tasks(400).Runs(time.Second))
	view := hosts[0].View()
	testutil.AssertEqual(t, "state", view.State, messages.NodeUnhealthy)
	testutil.AssertContains(t, view.Reason, "read-only")

	testutil.AssertEqual(t, "counts", app.Wait(time.Minute).Counts, messages.Counts{Succeeded: 400})
	for _, task := range app.Started() {
		testutil.AssertEqual(t, "attempt", task.Container.Attempt, 1)
	}
	if rejectionCount := countEvents(c, "refused"); rejectionCount > 24 {
		t.Fatalf("%d launches failed before the node was quarantined, expected at most 24", rejectionCount)
	}
}
