package testkit_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
)

// leaseTimeout is long enough for a lease to expire at the default node timeout, also across a change of leader.
const leaseTimeout = 70 * time.Second

// leaseFixture has one running task on node n1, and an idle node n2 for the task's next attempt. The auditor fails any
// test in which a task executes after it was recorded as lost.
type leaseFixture struct {
	*testkit.Cluster
	t         *testing.T
	host      *testkit.Host
	app       *testkit.App
	firstTask *testkit.Task
}

func newLeaseFixture(t *testing.T, job testkit.JobBuilder) leaseFixture {
	cluster := testkit.New(t, testkit.NodeTimeout(time.Minute))
	host := cluster.Add(testkit.Node("n1"))
	app := cluster.Submit(job)
	cluster.Add(testkit.Node("n2"))
	return leaseFixture{Cluster: cluster, t: t, host: host, app: app, firstTask: host.Running()[0]}
}

func (f leaseFixture) assertState(expectedFrozen bool, expectedStartCount int) {
	f.t.Helper()
	if startCount := len(f.app.Started()); f.firstTask.Frozen != expectedFrozen || startCount != expectedStartCount {
		f.t.Fatalf("frozen=%t after %d starts, expected frozen=%t after %d",
			f.firstTask.Frozen, startCount, expectedFrozen, expectedStartCount)
	}
}

// runPlannedOutage stops the server with no successor, and advances the clock by duration.
func (f leaseFixture) runPlannedOutage(duration time.Duration) {
	f.World().StopServer(time.Second)
	f.Advance(duration)
}

func TestTaskIsFrozenBeforeItIsRequeuedAndIsKilledWithoutResuming(t *testing.T) {
	for name, injectFault := range map[string]func(*testkit.Host){
		"agent crash":  (*testkit.Host).CrashAgent,
		"partition":    (*testkit.Host).CutOff,
		"keeper pause": func(host *testkit.Host) { host.Machine().PauseKeeper(true) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newLeaseFixture(t, testkit.Job("train").Lingers(time.Second))
			injectFault(f.host)
			f.Advance(45 * time.Second)
			f.assertState(false, 1)
			f.Advance(11 * time.Second)
			f.assertState(true, 1)
			f.Advance(20 * time.Second)
			f.assertState(true, 2)

			f.host.Machine().PauseKeeper(false)
			f.host.Reconnect()
			f.host.RestartAgent()
			f.assertState(true, 2)
			if f.firstTask.Result == nil || f.firstTask.Result.Cause != messages.CauseLost {
				t.Fatalf("the first attempt's result is %v, expected lost", f.firstTask.Result)
			}
		})
	}
}

func TestTaskThatFailsOnLossIsNotFrozen(t *testing.T) {
	f := newLeaseFixture(t, testkit.Job("train").OnLost(messages.LostFail))
	f.host.CutOff()
	f.Advance(5 * time.Minute)
	f.assertState(false, 1)
}

func TestTriggerRunIsFrozenUnlessItMayOverlap(t *testing.T) {
	for overlap, expectedFrozen := range map[messages.Overlap]bool{messages.OverlapSkip: true, messages.OverlapAllow: false} {
		cluster := testkit.New(t)
		host := cluster.Add(testkit.Node("n1"))
		cluster.Schedule(testkit.Trigger(testkit.Job("report")).Cron("1 * * * *").Overlap(overlap))
		cluster.Advance(2 * time.Minute)
		host.CutOff()
		cluster.Advance(2 * time.Minute)
		if isFrozen := host.Running()[0].Frozen; isFrozen != expectedFrozen {
			t.Errorf("with --overlap %s: frozen=%t, expected %t", overlap, isFrozen, expectedFrozen)
		}
	}
}

func TestUnplannedOutagePausesTasksAndTheirTimeLimits(t *testing.T) {
	f := newLeaseFixture(t, testkit.Job("train").Runs(5*time.Minute).Timeout(6*time.Minute))
	f.CrashServer()
	f.Advance(time.Hour)
	f.assertState(true, 1)
	f.RestartServer()
	f.assertState(false, 1)
	f.Advance(5 * time.Minute)
	if state := f.app.Summary().State; state != messages.Succeeded {
		t.Fatalf("the job's state is %s, expected succeeded", state)
	}
}

func TestPlannedOutageDoesNotPauseTasks(t *testing.T) {
	f := newLeaseFixture(t, testkit.Job("train"))
	f.runPlannedOutage(3 * time.Hour)
	f.assertState(false, 1)

	// The next server replaces the long lease with a normal lease.
	f.RestartServer()
	f.Advance(10 * time.Second)
	f.host.CutOff()
	f.Advance(70 * time.Second)
	f.assertState(true, 2)
}

func TestLongLeaseDelaysRequeueUntilTheNodeIsRemoved(t *testing.T) {
	f := newLeaseFixture(t, testkit.Job("train"))
	f.runPlannedOutage(time.Minute)
	f.host.CutOff()
	f.RestartServer()
	f.Advance(time.Hour)
	f.assertState(false, 1)
	if view := f.host.View(); view.State != messages.NodeLost || view.LeaseExpiryTime.Sub(f.World().Now()) < 22*time.Hour {
		t.Fatalf("the node is %s with a lease until %s, expected lost with a long lease", view.State, view.LeaseExpiryTime)
	}

	f.host.Remove()
	f.Advance(70 * time.Second)
	f.assertState(false, 2)
	isWarning := func(event messages.Event) bool {
		return event.Kind == "node_removed" && strings.Contains(event.Message, "early")
	}
	if !slices.ContainsFunc(f.Events(), isWarning) {
		t.Fatal("no event says that the lease was ended early")
	}
}

func TestNodeThatReturnsWithinItsLongLeaseKeepsItsTasks(t *testing.T) {
	f := newLeaseFixture(t, testkit.Job("train"))
	f.runPlannedOutage(time.Minute)
	f.host.CutOff()
	f.RestartServer()
	f.Advance(time.Hour)
	f.host.Reconnect()
	f.Advance(time.Minute)
	f.assertState(false, 1)
	if f.firstTask.Result != nil {
		t.Fatalf("the task ended with %s", f.firstTask.Result)
	}
}

func TestRebootEndsLongLease(t *testing.T) {
	f := newLeaseFixture(t, testkit.Job("train"))
	f.runPlannedOutage(time.Minute)
	f.host.PowerOff()
	f.RestartServer()
	f.host.RestartAgent()
	f.Advance(15 * time.Second)
	f.assertState(false, 2)
}

func TestRequeueWaitsForTheLeaseOfAnUnreachableNode(t *testing.T) {
	for name, replaceNode := range map[string]func(leaseFixture){
		"name takeover": func(f leaseFixture) { f.Add(testkit.Node("n1")) },
		"node removal":  func(f leaseFixture) { f.host.Remove() },
		"lowered timeout": func(f leaseFixture) {
			f.World().SetNodeTimeout(6 * time.Second)
			f.RestartServer()
		},
		"clock steps": func(f leaseFixture) {
			for range 30 {
				f.StepClock(time.Hour)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newLeaseFixture(t, testkit.Job("train"))
			f.host.CutOff()
			replaceNode(f)
			f.Advance(45 * time.Second)
			f.assertState(false, 1)
			f.Advance(30 * time.Second)
			f.assertState(true, 2)
		})
	}
}

func TestUnresponsiveKeeperMakesItsNodeUnhealthyAndThenLost(t *testing.T) {
	cluster := testkit.New(t)
	host := cluster.Add(testkit.Node("n1"))
	host.Machine().PauseKeeper(true)
	app := cluster.Submit(testkit.Job("train"))
	cluster.Add(testkit.Node("n2"))
	cluster.Advance(15 * time.Second)
	if view := host.View(); view.State != messages.NodeUnhealthy || !strings.Contains(view.Reason, "keeper") {
		t.Fatalf("the node is %s (%q), expected unhealthy because of its keeper", view.State, view.Reason)
	}
	cluster.Advance(time.Minute)
	if state := host.View().State; state != messages.NodeLost {
		t.Fatalf("the node is %s, expected lost", state)
	}

	// The keeper now reads the command to start the task, under a lease that has expired.
	host.Machine().PauseKeeper(false)
	cluster.Advance(15 * time.Second)
	if startedTasks := app.Started(); len(startedTasks) != 1 || startedTasks[0].Machine.Name() != "n2" || host.View().State != messages.NodeReady {
		t.Fatalf("the task started %d times and n1 is %s, expected one start on n2 and a ready node",
			len(startedTasks), host.View().State)
	}
}

func TestJobIsNotPlacedOnNodeWithoutRequiredFeature(t *testing.T) {
	cluster := testkit.New(t)
	host := cluster.Add(testkit.Node("old"))
	host.Machine().SetMissingFeatures(messages.AllFeatures)
	host.RestartAgent()
	privateJob := cluster.Submit(testkit.Job("private").With(func(spec *messages.JobSpec) {
		spec.Process.Umask = messages.NewUmask(0o077)
	}))
	plainJob := cluster.Submit(testkit.Job("plain"))
	if len(privateJob.Started()) != 0 || len(plainJob.Started()) != 1 {
		t.Fatalf("%d tasks with a umask and %d without have started, expected 0 and 1",
			len(privateJob.Started()), len(plainJob.Started()))
	}
	if reason := privateJob.Why().Reasons[0].Message; !strings.Contains(reason, "--umask") {
		t.Fatalf("the reason %q does not name the feature", reason)
	}

	host.Machine().SetMissingFeatures(0)
	host.RestartAgent()
	if len(privateJob.Started()) != 1 {
		t.Fatal("the job did not start after the node's upgrade")
	}
}

// The agent acknowledges each job's shared spec in a separate report that has no lease request.
func TestReportsWithoutALeaseRequestDoNotReplaceHeartbeats(t *testing.T) {
	cluster := testkit.New(t, testkit.NodeTimeout(time.Minute))
	host := cluster.Add(testkit.Node("n1"))
	host.Machine().PauseKeeper(true)
	addLargeArgument := func(spec *messages.JobSpec) {
		spec.Process.Command = append(spec.Process.Command, strings.Repeat("x", 8<<10))
	}
	for range 20 {
		cluster.Submit(testkit.Job("train").CPU(0.1).Mem("16M").With(addLargeArgument))
		cluster.Advance(time.Second)
	}
	if view := host.View(); view.State != messages.NodeUnhealthy {
		t.Fatalf("the node is %s (%q), expected unhealthy because of its keeper", view.State, view.Reason)
	}
}

// Another member's failure restarts the whole gang, including a member that is lost meanwhile.
func TestGangMemberThatFailsOnLossIsFrozenBeforeItsGangRestarts(t *testing.T) {
	cluster := testkit.New(t, testkit.NodeTimeout(time.Minute))
	host, peer := cluster.Add(testkit.Node("n1")), cluster.Add(testkit.Node("n2"))
	app := cluster.Submit(testkit.Job("train").Gang().Tasks(2).MaxPerNode(1).Retries(1).OnLost(messages.LostFail))
	cluster.Add(testkit.Node("n3"))
	member := host.Running()[0]
	host.CutOff()
	peer.Running()[0].Exit(1)
	cluster.Advance(2 * time.Minute)
	if startCount := len(app.Started()); !member.Frozen || startCount != 4 {
		t.Fatalf("frozen=%t after %d starts, expected frozen=true after 4", member.Frozen, startCount)
	}
}
