package testkit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// Any code change alters the run that a seed generates, so this file has a regression test for each bug that the
// simulation found.

func TestNodeLinkRecoversContainersAfterLostReportRequest(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a").OnLost(messages.LostFail))
	host.Wipe()
	c.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
		_, isReportRequest := m.(*messages.LinkReportRequest)
		return isReportRequest && actor == messages.Apps
	})
	c.Panic(host.Name().Link())
	host.RestartAgent()
	testutil.AssertEqual(t, "cause", app.Wait(leaseTimeout).Cause, messages.CauseLost)
}

func TestQueueParentDoesNotForwardUsageReport(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	c.Submit(Job("a"))
	// The job reports usage before its queue has an actor. A forwarded report could arrive after a newer report.
	c.PanicWhen(1, func(actor messages.Address, _ messages.Message) bool { return actor == messages.Queues })
	restartReports := Watch(c, func(s Sent[*messages.UsageReport]) bool { return s.Message.HasRestarted })
	c.RestartServer()
	testutil.AssertEqual(t, "send count of the first report", len(restartReports.Seen), 1)
	c.CheckAccounts()
}

func TestRetryIsRejectedWhenTasksSucceededBeforeCancel(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a"))
	host.CrashAgent()
	app.Exit(0, 0)
	testutil.RequireNoError(t, app.Cancel())
	host.RestartAgent()
	testutil.AssertEqual(t, "counts", app.Wait(time.Minute).Counts, messages.Counts{Succeeded: 1})
	testutil.AssertContains(t, fmt.Sprint(app.Retry()), "cannot retry")
	c.CheckAtRest()
}

func TestGangStartsOnNodeWithLowStartRate(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").MaxStartsPerSecond(1))
	gang, nextApp := c.Submit(Job("gang").Gang().Tasks(4)), c.Submit(Job("next"))
	testutil.AssertEqual(t, "members", len(gang.Running()), 4)
	c.Advance(3 * time.Second)
	testutil.AssertEqual(t, "processes of the next job while the start rate is exceeded", len(nextApp.Running()), 0)
	c.Advance(2 * time.Second)
	testutil.AssertEqual(t, "processes of the next job", len(nextApp.Running()), 1)
}

func TestPreemptionOfBorrowedContainersFreesQueueHeadroom(t *testing.T) {
	c := New(t, Config(`
partitions: {gpu: {shared: true}}
min_timeout: 1s
queues: [{name: etl, min: 50%, max: 50%, queues: [{name: daily}, {name: adhoc, min: 100%}]}]
`))
	c.Add(Node("g1").CPU(4).Partition("gpu"))
	borrower := c.Submit(Job("borrower").Queue("daily").Tasks(4))
	testutil.AssertEqual(t, "borrowed containers", len(borrower.Running()), 4)
	owner := c.Submit(Job("owner").Queue("adhoc").Partition("gpu"))
	c.Advance(5 * time.Minute)
	testutil.AssertEqual(t, "the owner's processes", len(owner.Running()), 1)
	testutil.AssertEqual(t, "preemptions", borrower.Summary().PreemptionCount, 3)
}

func TestReservationCountedAsUsageCausesNoPreemption(t *testing.T) {
	c := New(t, Config(`
reservations: {mode: capacity}
preemption: {mode: ideal, round_fraction: 1, termination_factor: 1}
queues: [{name: big, min: 10%}, {name: none}]
`))
	c.AddMany(2, Node("n").CPU(4))
	blockingJob := c.Submit(Job("holder").Queue("big").Tasks(2).CPU(3).Mem("20G"))
	waiter := c.Submit(Job("waiter").Queue("none").CPU(2))
	testutil.AssertEqual(t, "reservations", waiter.Summary().ReservationCount, 1)
	c.Advance(5 * time.Minute)
	testutil.AssertEqual(t, "preemptions", blockingJob.Summary().PreemptionCount, 0)

	// A core is free on the other node, but the reservation counts against the cluster's capacity.
	testutil.AssertEqual(t, "reason", c.Submit(Job("small").Queue("none")).Why().Reasons[0].Code, "reserved")
}

func TestRetrySucceedsConcurrentlyWithQueueRemoval(t *testing.T) {
	for seed := range uint64(20) {
		c, _ := newSingleNodeCluster(t, Seed(seed), Config("queues: [old, new]"))
		app := c.Submit(Job("a").Queue("old"))
		app.Exit(0, 1)
		reducedConfig, err := config.Parse("queues: [new]")
		testutil.RequireNoError(t, err)
		c.World().After(0, func() { c.World().Request(messages.Queues, &messages.ApplyConfig{Config: *reducedConfig}, nil) })
		testutil.RequireNoError(t, app.Retry())
		c.Advance(twoHeartbeats)
		testutil.AssertEqual(t, "processes", len(app.Running()), 1)
	}
}

func TestQueueRemovalReleasesUsageInParent(t *testing.T) {
	c, _ := newSingleNodeCluster(t, Config("queues: [default, {name: etl, queues: [old, new]}]"))
	droppedProposals := Intercept(c, func(s Sent[*messages.Proposal]) bool { return s.To.Kind == messages.KindApp })
	app := c.Submit(Job("a").Queue("old"))
	droppedProposals.Stop()
	testutil.RequireNoError(t, app.Cancel())
	testutil.AssertEqual(t, "queue usage from the proposal", c.Charged("etl").CPU, messages.Core)
	testutil.RequireNoError(t, c.Apply("queues: [default, {name: etl, queues: [new]}]"))
	c.CheckAtRest()
}

func TestPreemptedCapacityIsGrantedDespiteReservationOnOtherNode(t *testing.T) {
	c := New(t, Config("reservations: {mode: capacity}\nqueues: [{name: starved, min: 25%, min_timeout: 1s}, other]"))
	c.AddMany(2, Node("n").CPU(4).Mem("4G"))
	c.Submit(Job("pinned").Queue("other").CPU(3).Mem("1G").PreferHosts("n1").StrictLocality())
	waiter := c.Submit(Job("waiter").Queue("other").CPU(2).PreferHosts("n1").StrictLocality())
	testutil.AssertEqual(t, "reservations", waiter.Summary().ReservationCount, 1)
	victim := c.Submit(Job("victim").Queue("other").Tasks(4).Mem("1G").PreferHosts("n2").StrictLocality())
	starvedJob := c.Submit(Job("starved").Queue("starved").CPU(2).Mem("1G").AvoidHosts("n1"))
	c.Advance(5 * time.Minute)
	testutil.AssertEqual(t, "processes", len(starvedJob.Running()), 1)
	testutil.AssertEqual(t, "preemptions", victim.Summary().PreemptionCount, 1)
}

func TestRejectedWorkerOfPreviousMasterDoesNotIncreaseAsk(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	brokenHost := c.Add(Node("n2"))
	brokenHost.FailLaunches("its disk is full")
	app := c.Submit(Job("driver").Master().Attempts(2).KeepContainers().PreferHosts("n1").StrictLocality())
	rejections := Intercept(c, func(s Sent[*messages.ContainerStatusUpdate]) bool { return s.Message.Node == "n2" })
	app.Master().Ask(0, Job("worker").PreferHosts("n2").StrictLocality())
	app.Exit(0, 1)
	c.Advance(time.Second)
	app.Master().Ask(0, Job("worker").Tasks(2))
	rejections.Release()
	brokenHost.FailLaunches("")
	c.Advance(time.Hour)
	testutil.AssertEqual(t, "processes of the master and its workers", len(app.Running()), 3)
}

func TestNodeRemovalReachesJobDespiteNodeLinkParentPanic(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a").OnLost(messages.LostFail))
	c.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
		_, isExpectedContainers := m.(*messages.ExpectedContainers)
		return isExpectedContainers && actor == messages.Links
	})
	host.Remove()
	testutil.AssertEqual(t, "cause", app.Wait(leaseTimeout).Cause, messages.CauseLost)
}

func TestLostGangMemberDoesNotStartWhenNodeReconnects(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	runCommands := Intercept(c, func(s Sent[*messages.NodeCommands]) bool {
		return len(s.Message.Containers) > 0 && s.Message.Containers[0].DesiredState == messages.DesiredRunning
	})
	app := c.Submit(Job("a").Tasks(2).Gang())
	host.CutOff()
	runCommands.Stop()
	lostUpdates := Intercept[*messages.ContainerStatusUpdate](c, nil)
	c.Advance(2 * time.Minute)
	testutil.AssertEqual(t, "the node's state", host.View().State, messages.NodeLost)
	host.Reconnect()
	c.Advance(twoHeartbeats)
	testutil.AssertEqual(t, "processes before the job receives the loss", len(host.Running()), 0)
	lostUpdates.Stop()
	c.Advance(twoHeartbeats)
	testutil.AssertEqual(t, "processes of the next attempt", len(app.Running()), 2)
}

func TestNodeLinkReregistersWithParent(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	c.Inject(host.Name().Link(), messages.Links,
		&messages.NodeView{Info: messages.NodeInfo{Name: host.Name()}, IsRemoved: true})
	c.Inject(messages.Links, host.Name().Link(), &messages.ReportRequest{})
	c.Panic(messages.PlannerAt(0))
	c.Advance(twoHeartbeats)
	testutil.AssertEqual(t, "processes", len(c.Submit(Job("a")).Running()), 1)
}

func TestStaleSyncFromBeforeRestoreDoesNotBlockNode(t *testing.T) {
	c := New(t)
	delayedSyncs := Intercept[*messages.Sync](c, nil)
	host := c.Add(Node("n1"))
	delayedSyncs.Stop()
	c.World().Restore()
	c.RestartServer()
	c.Advance(twoHeartbeats)
	delayedSyncs.Release()
	c.Advance(3 * time.Minute)
	testutil.AssertEqual(t, "open", host.View().IsOpen, true)
}
