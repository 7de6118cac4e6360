package testkit_test

import (
	"math"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	shortTaskCount   = 1000
	shortTaskRunTime = 5 * time.Millisecond
)

// chainFixture has one node with two cores. The auditor fails any test in which a chain runs two tasks at once, or
// exceeds a limit.
type chainFixture struct {
	*testkit.Cluster
	t    *testing.T
	host *testkit.Host
}

func newChainFixture(t *testing.T, options ...testkit.Option) chainFixture {
	cluster := testkit.New(t, options...)
	return chainFixture{Cluster: cluster, t: t, host: cluster.Add(testkit.Node("n1").CPU(2))}
}

func buildShortTasks() testkit.JobBuilder {
	return testkit.Job("short").Tasks(shortTaskCount).Runs(shortTaskRunTime)
}

// awaitSuccessor advances until app runs a task that was granted in advance, and returns it.
func (f chainFixture) awaitSuccessor(app *testkit.App) *testkit.Task {
	f.Await(time.Minute, func() bool { return len(app.Running()) > 0 && app.Running()[0].Container.IsSuccessor() })
	return app.Running()[0]
}

// assertEachTaskRanOnce waits for app to succeed, and checks that it started expectedCount processes.
func (f chainFixture) assertEachTaskRanOnce(app *testkit.App, expectedCount int) {
	f.t.Helper()
	testutil.AssertEqual(f.t, "succeeded tasks", app.Wait(time.Hour).Counts.Succeeded, int32(expectedCount))
	testutil.AssertEqual(f.t, "processes", len(app.Started()), expectedCount)
	f.CheckAtRest()
}

func TestShortTasksShareAllocations(t *testing.T) {
	for name, job := range map[string]testkit.JobBuilder{
		"full node": buildShortTasks(), "max-parallel": buildShortTasks().MaxParallel(1),
	} {
		t.Run(name, func(t *testing.T) {
			f := newChainFixture(t, testkit.CommitDelay(time.Millisecond))
			proposals := testkit.Watch[*messages.Proposal](f.Cluster, nil)
			f.assertEachTaskRanOnce(f.Submit(job), shortTaskCount)
			// A proposal is sent twice: to the queue, and to the application.
			if count := len(proposals.Seen) / 2; count > shortTaskCount/10 {
				t.Errorf("%d tasks needed %d proposals, expected at most a tenth", shortTaskCount, count)
			}
		})
	}
}

func TestSuccessorsAreNeitherRunningNorCharged(t *testing.T) {
	f := newChainFixture(t)
	app := f.Submit(buildShortTasks())
	task := f.awaitSuccessor(app)
	testutil.AssertEqual(t, "running tasks", app.Summary().Counts.Running, 2)
	testutil.AssertEqual(t, "used cores", f.host.View().UsedResources.CPU, 2*messages.Core)
	f.CheckAccounts()
	testutil.AssertError(t, app.Resize(int(task.Container.Task), messages.Resources{Mem: 128}), "repeat the request")
}

func TestStepInAllTasksOmitsWaitingSuccessors(t *testing.T) {
	f := newChainFixture(t)
	app := f.Submit(buildShortTasks())
	f.awaitSuccessor(app)
	step, err := testkit.Try[*messages.CreatedStep](f.Cluster, app.ID.Address(), &messages.CreateStep{Key: "key"})
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the step's containers", len(step.Containers), 2)
}

func TestChainYieldsToAnotherUserWithinWindow(t *testing.T) {
	f := newChainFixture(t)
	f.awaitSuccessor(f.Submit(buildShortTasks().As("ann")))
	otherApp := f.Submit(testkit.Job("other").As("bob"))
	f.Await(messages.ChainWindow, func() bool { return len(otherApp.Running()) == 1 })
}

func TestSuccessorsOfLongTaskRunElsewhere(t *testing.T) {
	const longTask = 100
	f := newChainFixture(t, testkit.Behave(func(task *testkit.Task) testkit.Outcome {
		if task.Container.Task == longTask {
			return testkit.Outcome{After: time.Hour}
		}
		return testkit.Outcome{After: shortTaskRunTime}
	}))
	app := f.Submit(buildShortTasks())
	f.Advance(time.Minute)
	testutil.AssertEqual(t, "counts", app.Summary().Counts, messages.Counts{Running: 1, Succeeded: shortTaskCount - 1})
	testutil.AssertEqual(t, "attempts of the next task", app.Task(longTask+1).AttemptCount, 1)
	f.assertEachTaskRanOnce(app, shortTaskCount)
}

func TestChainSurvivesRestarts(t *testing.T) {
	for name, restart := range map[string]func(f chainFixture){
		"agent":  func(f chainFixture) { f.host.CrashAgent(); f.host.RestartAgent() },
		"server": func(f chainFixture) { f.CrashServer(); f.RestartServer() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newChainFixture(t)
			app := f.Submit(buildShortTasks())
			f.awaitSuccessor(app)
			restart(f)
			f.assertEachTaskRanOnce(app, shortTaskCount)
		})
	}
}

func TestCancelledSuccessorNeverStarts(t *testing.T) {
	f := newChainFixture(t)
	app := f.Submit(buildShortTasks())
	testutil.RequireNoError(t, app.CancelTasks(f.awaitSuccessor(app).Container.Task+2))
	f.assertEachTaskRanOnce(app, shortTaskCount-1)
}

func TestNoSuccessorStartsWhereChainsAreUnsafe(t *testing.T) {
	for name, submit := range map[string]func(f chainFixture) *testkit.App{
		"on-lost fail": func(f chainFixture) *testkit.App { return f.Submit(buildShortTasks().OnLost(messages.LostFail)) },
		"job token": func(f chainFixture) *testkit.App {
			return f.Submit(buildShortTasks().With(func(spec *messages.JobSpec) { spec.Process.NeedsJobToken = true }))
		},
		"older agent": func(f chainFixture) *testkit.App {
			f.host.Machine().SetMissingFeatures(messages.FeatureChains)
			f.host.CrashAgent()
			f.host.RestartAgent()
			return f.Submit(buildShortTasks())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newChainFixture(t)
			app := submit(f)
			f.assertEachTaskRanOnce(app, shortTaskCount)
			for _, task := range app.Started() {
				if task.Container.IsSuccessor() {
					t.Fatalf("%s started as a successor", task.Container.ID)
				}
			}
		})
	}
}

func TestChainIsChargedAsOneContainerDuringOutage(t *testing.T) {
	const (
		configText    = "budget: {cpu_hours: 1000, period: year}\nqueues: [default]"
		firstTaskTime = time.Minute
		outageTime    = time.Minute
		reconnectTime = 20 * time.Second
	)
	for name, testCase := range map[string]struct{ hasLongHead, hasLongSuccessor bool }{
		"all tasks end":             {},
		"the first task is running": {hasLongHead: true},
		"a successor is running":    {hasLongSuccessor: true},
	} {
		t.Run(name, func(t *testing.T) {
			var isLongTaskDue bool
			selectOutcome := func(task *testkit.Task) testkit.Outcome {
				switch {
				case task.Container.Task == 0:
					return testkit.Outcome{After: firstTaskTime}
				case isLongTaskDue && task.Container.IsSuccessor() == testCase.hasLongSuccessor:
					isLongTaskDue = false
					return testkit.Outcome{After: time.Hour}
				}
				return testkit.Outcome{After: shortTaskRunTime}
			}
			f := newChainFixture(t, testkit.Config(configText), testkit.NodeTimeout(10*time.Minute),
				testkit.Behave(selectOutcome))
			app := f.Submit(buildShortTasks().MaxParallel(1))
			f.Advance(firstTaskTime + 100*shortTaskRunTime)
			f.awaitSuccessor(app)
			expectedTime := firstTaskTime
			if testCase.hasLongHead || testCase.hasLongSuccessor {
				isLongTaskDue, expectedTime = true, firstTaskTime+outageTime+reconnectTime
			}
			f.Await(time.Minute, func() bool { return !testCase.hasLongHead || !isLongTaskDue })
			testutil.RequireNoError(t, app.Hold())
			f.CrashServer()
			f.Advance(outageTime)
			f.RestartServer()
			f.Advance(reconnectTime)
			if seconds := app.Summary().ResourceSeconds.Core; math.Abs(seconds-expectedTime.Seconds()) > 2 {
				t.Errorf("the job used %g core-seconds, expected %s", seconds, expectedTime)
			}
			// The ledger also charges for the time until the node has reconnected.
			excessSeconds := 3600*f.Queue("root").Budget.Spending.CPUHours - expectedTime.Seconds()
			if excessSeconds < -2 || excessSeconds > reconnectTime.Seconds() {
				t.Errorf("the ledger exceeds the expected %s by %g core-seconds", expectedTime, excessSeconds)
			}
		})
	}
}
