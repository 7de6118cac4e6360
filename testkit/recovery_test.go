package testkit_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// twoHeartbeats covers two heartbeat intervals at the default node timeout.
const twoHeartbeats = 7 * time.Second

func newSingleNodeCluster(t *testing.T, options ...Option) (*Cluster, *Host) {
	c := New(t, options...)
	return c, c.Add(Node("n1"))
}

func hasLaunches(s Sent[*messages.NodeCommands]) bool { return len(s.Message.Launches) > 0 }
func hasStatuses(s Sent[*messages.NodeReport]) bool   { return len(s.Message.Statuses) > 0 }

func TestActorRestartsOnlyAfterRecordsAreDurable(t *testing.T) {
	c, _ := newSingleNodeCluster(t, CommitDelay(time.Second))
	isGranting := false
	c.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
		_, isProposal := m.(*messages.Proposal)
		isGranting = isGranting || isProposal && actor.Kind == messages.KindApp
		return isGranting && actor.Kind == messages.KindApp && m == nil
	})
	app := c.Submit(Job("a").Runs(time.Minute).OnLost(messages.LostFail))
	testutil.AssertEqual(t, "incarnations", c.Starts(app.ID.Address()), 2)
	testutil.AssertEqual(t, "state", app.Wait(time.Hour).State, messages.Succeeded)
	testutil.AssertEqual(t, "processes", len(app.Started()), 1)
	testutil.AssertEqual(t, "container", app.Started()[0].Container.ID.Serial, 1)
}

func TestReleasedContainerNeverStarts(t *testing.T) {
	c := New(t)
	host := c.Add(Node("n1").MaxLoad(1))
	host.SetLoad(2)
	reports := Intercept(c, hasStatuses)
	app := c.Submit(Job("a"))
	reports.Stop()
	testutil.AssertEqual(t, "lost reports of the release", len(reports.Seen), 1)

	host.SetLoad(0)
	host.RestartAgent()
	c.Advance(twoHeartbeats)
	testutil.AssertEqual(t, "processes", len(app.Started()), 1)
	testutil.AssertEqual(t, "container", app.Process(0).Container.ID.Serial, 2)
}

func TestUnknownContainerIsLostAfterWipe(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a").OnLost(messages.LostFail))
	c.CrashServer()
	host.Wipe()
	host.RestartAgent()
	c.RestartServer()
	testutil.AssertEqual(t, "cause", app.Wait(leaseTimeout).Cause, messages.CauseLost)
	testutil.AssertEqual(t, "processes", len(app.Started()), 1)
}

func TestContainerUnknownToSameKeeperIsRelaunched(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	commands := Intercept(c, hasLaunches)
	app := c.Submit(Job("a").OnLost(messages.LostFail))
	commands.Stop()
	testutil.AssertEqual(t, "processes before the resync", len(app.Started()), 0)
	host.RestartAgent()
	c.RestartServer()
	testutil.AssertEqual(t, "container", app.Process(0).Container.ID.Serial, 1)
}

func TestNodeIgnoresStaleEpochAfterAgentRestart(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	deposedEpoch := c.World().Epoch()
	c.RestartServer()
	testutil.AssertEqual(t, "epoch on disk", host.Machine().Epoch(), c.World().Epoch())

	c.CrashServer()
	reports, snapshots := Watch[*messages.NodeReport](c, nil), Watch[*messages.NodeSnapshot](c, nil)
	host.RestartAgent()
	sync := &messages.Sync{Epoch: deposedEpoch, Session: 1 << 62, Instance: reports.Seen[0].Message.Instance,
		HeartbeatInterval: time.Second}
	c.Inject(host.Name().Link(), host.Name().Address(), sync)
	testutil.AssertEqual(t, "responses to the old epoch", len(snapshots.Seen), 0)
	sync.Epoch = c.World().Epoch()
	c.Inject(host.Name().Link(), host.Name().Address(), sync)
	testutil.AssertEqual(t, "responses to the latest epoch", len(snapshots.Seen), 1)
}

func TestRestartedNodeLinkKeepsContainersUntilJobReports(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a").Tasks(2).OnLost(messages.LostFail))
	containerUpdates := Intercept[*messages.ExpectedContainers](c, nil)
	c.Panic(host.Name().Link())
	app.Exit(0, 0)
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "processes", len(app.Running()), 1)
	testutil.AssertEqual(t, "records on the node", len(host.Machine().Records()), 2)

	containerUpdates.Stop()
	c.Advance(twoHeartbeats)
	app.Exit(1, 0)
	testutil.AssertEqual(t, "state", app.State(), messages.Succeeded)
	c.CheckAtRest()
}

func TestAcknowledgedCommandsReplaceHeartbeats(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	heartbeats := Watch(c, func(s Sent[*messages.NodeCommands]) bool {
		return len(s.Message.Launches)+len(s.Message.ContainersToForget) == 0
	})
	for range 30 {
		c.Submit(Job("a")).Exit(0, 0)
		c.Advance(time.Second)
	}
	testutil.AssertEqual(t, "heartbeats while the node is busy", len(heartbeats.Seen), 0)
	c.Advance(10 * time.Second)
	testutil.AssertEqual(t, "heartbeats resume afterwards", len(heartbeats.Seen) >= 2, true)
}

func TestJobSendsOnlyDeltasToNodeLink(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	app := c.Submit(Job("a").Tasks(3).MaxParallel(2))
	containerUpdates := Watch[*messages.ExpectedContainers](c, nil)
	app.Exit(0, 0)
	var containers, endedCount int
	for _, sentUpdate := range containerUpdates.Seen {
		containers, endedCount = containers+len(sentUpdate.Message.Containers),
			endedCount+len(sentUpdate.Message.EndedContainers)
	}
	testutil.AssertEqual(t, "containers sent", containers, 1)
	testutil.AssertEqual(t, "ended containers sent", endedCount, 1)
}

func TestNodeLinkRequestsFullStateAfterMissedDelta(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	app := c.Submit(Job("a").Tasks(4).MaxParallel(2))
	droppedMessages := Intercept(c, func(s Sent[*messages.ExpectedContainers]) bool { return len(s.Message.Containers) > 0 })
	app.Exit(0, 0)
	droppedMessages.Stop()
	testutil.AssertEqual(t, "processes after the loss", len(app.Running()), 1)
	app.Exit(1, 0)
	testutil.AssertEqual(t, "processes after the next change", len(app.Running()), 2)
}

func TestNodeLinkResendsResultUntilAcknowledged(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a"))
	statusUpdates := Intercept[*messages.ContainerStatusUpdate](c, nil)
	app.Exit(0, 7)
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "records on the node", len(host.Machine().Records()), 1)

	statusUpdates.Stop()
	testutil.AssertEqual(t, "message", app.Wait(twoHeartbeats).Message, "exit code 7")
	statusUpdates.Release()
	c.CheckAtRest()
}

func TestTasksOfCrashedKeeperAreLostAndRetried(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("a"))
	host.CrashKeeper()
	testutil.AssertEqual(t, "cause of the first attempt", app.Task(0).Attempts[0].Result.Cause, messages.CauseLost)
	testutil.AssertEqual(t, "processes", len(app.Running()), 1)
	testutil.AssertEqual(t, "attempt", app.Process(0).Container.Attempt, 2)
}

func TestRestartedQueueBlocksGrantsUntilAllJobsReport(t *testing.T) {
	c, _ := newSingleNodeCluster(t, Config("queues: [{name: default, max: {cpu: 1}}]"))
	proposals, usageReports := Watch[*messages.Proposal](c, nil), Watch[*messages.UsageReport](c, nil)
	firstApp, secondApp := c.Submit(Job("first")), c.Submit(Job("second"))
	staleProposal, queue := proposals.Seen[0], messages.DefaultQueue.Address()

	responses := Intercept(c, func(s Sent[*messages.UsageReport]) bool { return s.From == firstApp.ID.Address() })
	c.Panic(queue)
	// The first job's stale zero-usage report, sent before its grant, must not count as its response.
	c.Inject(firstApp.ID.Address(), queue, usageReports.Seen[0].Message)
	staleProposal.Message.App = secondApp.ID
	c.Inject(staleProposal.From, queue, staleProposal.Message)
	c.Advance(twoHeartbeats)
	responses.Release()
	testutil.AssertEqual(t, "processes of the second job", len(secondApp.Started()), 0)

	firstApp.Exit(0, 0)
	c.Advance(time.Second)
	testutil.AssertEqual(t, "processes of the second job after capacity is released", len(secondApp.Started()), 1)
	c.CheckAccounts()
}

func TestUsageOfProposalLostInPanicIsReleasedImmediately(t *testing.T) {
	c, _ := newSingleNodeCluster(t, Config("queues: [{name: default, max: {cpu: 1}}]"))
	usageRequests := Watch[*messages.UsageRequest](c, nil)
	c.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
		_, isProposal := m.(*messages.Proposal)
		return isProposal && actor.Kind == messages.KindApp
	})
	startTime := c.Now()
	app := c.Submit(Job("a"))
	if c.Now().Sub(startTime) >= time.Second || len(usageRequests.Seen) == 0 {
		t.Fatalf("after %s the queue had sent %d usage requests, expected at least one within 1s",
			c.Now().Sub(startTime), len(usageRequests.Seen))
	}
	c.CheckAccounts()
	c.Advance(twoHeartbeats)
	testutil.AssertEqual(t, "processes", len(app.Started()), 1)
}

func TestLostFinalMessageIsDetectedAtNextHeartbeat(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	commands := Intercept(c, hasLaunches)
	app := c.Submit(Job("a"))
	commands.Stop()
	testutil.AssertEqual(t, "processes while the launch command is lost", len(app.Started()), 0)
	c.Advance(twoHeartbeats)

	reports := Intercept(c, hasStatuses)
	app.Exit(0, 0)
	reports.Stop()
	testutil.AssertEqual(t, "state while the report is lost", app.State(), messages.Running)
	testutil.AssertEqual(t, "state", app.Wait(twoHeartbeats).State, messages.Succeeded)
}

func TestTriggerResendsSubmissionUntilAcknowledged(t *testing.T) {
	for name, triggerResend := range map[string]func(*Cluster){
		"after a restart": (*Cluster).RestartServer,
		"on a timer":      func(c *Cluster) { c.Advance(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := newSingleNodeCluster(t)
			c.Schedule(Trigger(Job("hourly").Runs(time.Second)).Every(time.Hour))
			submissions := Intercept[*messages.Submit](c, nil)
			c.Advance(time.Hour + time.Second)
			submissions.Stop()
			testutil.AssertEqual(t, "jobs while the submission is lost", len(c.Apps()), 0)
			triggerResend(c)
			testutil.AssertEqual(t, "jobs", len(c.Apps()), 1)
			c.Apps()[0].Wait(time.Minute)
			submissions.Release()
			testutil.AssertEqual(t, "jobs after the delayed submissions arrive", len(c.Apps()), 1)
		})
	}
}

func TestSubmissionIsExactlyOnceAcrossServerCrashAtAnyStep(t *testing.T) {
	job := Job("a").Key("k").Runs(time.Second)
	for seed := range uint64(200) {
		c, _ := newSingleNodeCluster(t, Seed(seed), CommitDelay(time.Millisecond))
		var acceptedID messages.AppID
		submit := &messages.Submit{Caller: messages.Caller{User: Admin}, Spec: job.Spec()}
		c.World().Request(messages.Queues, submit, func(m messages.Message) { acceptedID = m.(*messages.Submitted).App })
		for range seed % 50 {
			c.World().Step(c.World().Now().Add(time.Second))
		}
		c.RestartServer()
		app := c.Submit(job)
		testutil.AssertEqual(t, "state", app.Wait(time.Minute).State, messages.Succeeded)
		if duplicate := c.Submit(job); acceptedID != 0 && acceptedID != app.ID || duplicate.ID != app.ID || len(c.Apps()) != 1 {
			t.Fatalf("seed %d: one idempotency key returned %s, %s and %s, expected a single job",
				seed, acceptedID, app.ID, duplicate.ID)
		}
	}
}

func TestRestoreMarksUnfinishedContainersLost(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	app := c.Submit(Job("a"))
	originalProcess := app.Process(0)
	c.World().Restore()
	c.RestartServer()
	c.Advance(twoHeartbeats)
	testutil.AssertEqual(t, "cause of the first attempt", app.Task(0).Attempts[0].Result.Cause, messages.CauseLost)
	if newProcess := app.Process(0); originalProcess.Result == nil ||
		newProcess.Container.ID.Cluster == originalProcess.Container.ID.Cluster {
		t.Fatalf("%s has result %v and %s is running, expected a result and a new cluster id",
			originalProcess.Container.ID, originalProcess.Result, newProcess.Container.ID)
	}
}

func TestOnlyRejectedContainerIsRequeuedWithoutConsumingAttempt(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	host.FailLaunches("no space left on the disk")
	rejectedJob := c.Submit(Job("rejected").OnLost(messages.LostFail))
	host.FailLaunches("")
	c.Await(time.Hour, func() bool { return len(rejectedJob.Running()) == 1 })
	testutil.AssertEqual(t, "attempt", rejectedJob.Process(0).Container.Attempt, 1)

	// The server cannot distinguish a lost command from a lost response.
	host.CutOff()
	unacknowledgedJob := c.Submit(Job("unacknowledged").OnLost(messages.LostFail))
	testutil.AssertEqual(t, "cause", unacknowledgedJob.Wait(2*time.Minute).Cause, messages.CauseLost)
}
