package application_test

import (
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestAllocateIsIdempotent(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master())
	allocateRequest := messages.Allocate{Attempt: 1, Asks: []messages.WorkerAsk{Job("worker").Tasks(3).Ask(1)}}
	Query[*messages.Allocation](c, app.ID.Address(), &allocateRequest)
	secondAllocation := Query[*messages.Allocation](c, app.ID.Address(), &allocateRequest)
	testutil.AssertEqual(t, "the workers in the repeated response", len(secondAllocation.ChangedTasks), 3)
	testutil.AssertEqual(t, "the processes", len(app.Running()), 4)
	testutil.AssertEqual(t, "the headroom", secondAllocation.Headroom.CPU, 4*messages.Core)
}

func TestNewAttemptInheritsWorkersOnlyWithKeepContainers(t *testing.T) {
	for _, keepContainers := range []bool{false, true} {
		c := New(t)
		c.Add(Node("n"))
		job, inheritedCount := Job("master").Master().Attempts(2), 0
		if keepContainers {
			job, inheritedCount = job.KeepContainers(), 2
		}
		app := c.Submit(job)
		firstMaster := app.Master()
		firstMaster.Ask(1, Job("worker").Tasks(2))
		firstMaster.Ask(2, Job("never").CPU(100))
		app.Exit(0, 1)
		c.Advance(2 * time.Second)
		if _, err := firstMaster.Allocate(messages.Allocate{}); err == nil {
			t.Error("Allocate succeeded for attempt 1 after it had failed, expected an error")
		}
		testutil.AssertEqual(t, "the inherited workers", len(app.Master().Poll().ChangedTasks), inheritedCount)
		testutil.AssertEqual(t, "the processes", len(app.Running()), 1+inheritedCount)
		testutil.AssertEqual(t, "the pending resources", c.Queue("default").PendingResources, messages.Resources{})
		app.Exit(0, 1)
		testutil.AssertEqual(t, "the message", app.Wait(time.Minute).Message, "its master failed: exit code 1")
		c.CheckAtRest()
	}
}

func TestEveryAllocationListsTasksMarkedForPreemption(t *testing.T) {
	c := New(t, Config("preemption: {grace: 10s}\nqueues: [{name: guaranteed, min: 50%, min_timeout: 0s}, borrower]"))
	c.Add(Node("n"))
	app := c.Submit(Job("master").Queue("borrower").Master())
	master := app.Master()
	master.Ask(1, Job("worker").Tasks(7))
	guaranteedApp := c.Submit(Job("guaranteed").Queue("guaranteed").Tasks(2))
	c.Advance(time.Second)
	for range 2 {
		if markedTasks := master.Poll().MarkedTasks; !slices.Equal(markedTasks, []messages.TaskIndex{6, 7}) {
			t.Fatalf("the marked tasks are %v, expected [6 7]", markedTasks)
		}
	}
	master.Release(7)
	testutil.AssertEqual(t, "the guaranteed tasks after a release", len(guaranteedApp.Running()), 1)
	c.Advance(10 * time.Second)
	testutil.AssertEqual(t, "the guaranteed tasks after the grace", len(guaranteedApp.Running()), 2)
	testutil.AssertEqual(t, "the marked task count", len(master.Poll().MarkedTasks), 0)
	testutil.AssertEqual(t, "the victim's record", getLastResult(master.Workers[6]).Message,
		"preempted for "+guaranteedApp.ID.String())
}

// The node has a high ratio of memory to cpu, so masters would use every core if their limit applied only to memory.
func TestMasterLimitLeavesCapacityForWorkers(t *testing.T) {
	for _, yaml := range []string{"", "policy: fair", "policy: capacity\ncalculator: memory\nqueues: [{name: default, min: 100%}]"} {
		c := New(t, Config(yaml))
		c.Add(Node("n").CPU(4).Mem("1T"))
		var apps []*App
		for range 10 {
			apps = append(apps, c.Submit(Job("master").Master()))
		}
		assertReason(t, apps[9], "master_limit", "masters in queue root.default")
		for _, app := range apps {
			app.Master().Ask(1, Job("worker"))
			testutil.AssertEqual(t, "the master and its worker", len(app.Running()), 2)
			app.Exit(0, 0)
		}
		c.CheckAtRest()
	}
}

func hasReserveDecision(delivery Sent[*messages.Proposal]) bool {
	isReserve := func(d messages.Decision) bool { return d.Action == messages.ActionReserve }
	return slices.ContainsFunc(delivery.Message.Decisions, isReserve)
}

func TestV34ConcurrentPlannersAllocateInThreeQueues(t *testing.T) {
	for planners := 1; planners <= 3; planners++ {
		c := New(t, Planners(planners), Seed(uint64(planners)), Config("queues: [a, b, c]"))
		c.AddMany(10, Node("n").Mem("20G").CPU(100))
		for i, queue := range []messages.QueuePath{"a", "b", "c"} {
			c.Submit(Job("master").Queue(queue).Mem("1G").Master()).Master().Ask(1, Job("worker").Mem("1G").Tasks(20*(i+1)))
		}
		c.Await(15*time.Second, func() bool { return c.Used().Mem == 123*messages.GiB })
		c.Advance(2 * time.Second)
		testutil.AssertEqual(t, "the memory usage", c.Queue("root").UsedResources.Mem, 123*messages.GiB)
		c.CheckAccounts()
	}
}

func TestV35ProposalForFailedAttemptIsRejected(t *testing.T) {
	c := New(t)
	n1, n2 := c.Add(Node("n1").Mem("9G")), c.Add(Node("n2").Mem("9G"))
	app := c.Submit(Job("master").Mem("1G").Master().Attempts(2).KeepContainers().PreferHosts(n1.Name()))
	secondNodeWorker := Job("worker").Mem("5G").PreferHosts(n2.Name()).StrictLocality()
	master := app.Master()
	master.Ask(1, secondNodeWorker)
	staleProposals := Intercept(c, hasReserveDecision)
	master.Ask(1, secondNodeWorker)
	staleProposals.Stop()
	app.Exit(0, 1)
	c.Advance(3 * time.Second)
	// The same ask key is pending again, so only the attempt number identifies the proposal as stale.
	app.Master().Ask(1, Job("worker").Mem("5G").Require("no", "node"))
	testutil.AssertEqual(t, "the intercepted proposals", len(staleProposals.Seen), 1)
	staleProposals.Release()
	testutil.AssertEqual(t, "the resources reserved on n2", n2.View().ReservedResources, messages.Resources{})
	testutil.AssertEqual(t, "the job's reservations", app.Summary().ReservationCount, 0)
}

func TestV36OutdatedReservationIsRejected(t *testing.T) {
	c := New(t, Config("reservations: {mode: capacity}"))
	n1 := c.Add(Node("n1").Mem("9G"))
	firstApp, secondApp := c.Submit(Job("first").Mem("1G").Master()), c.Submit(Job("second").Mem("1G").Master())
	n2 := c.Add(Node("n2").Mem("9G"))
	master, worker := firstApp.Master(), Job("worker").Mem("5G").Timeout(time.Hour)
	master.Ask(1, worker.PreferHosts("n1").StrictLocality())
	master.Ask(2, worker.Timeout(2*time.Hour))
	renewal := Watch(c, hasReserveDecision)
	master.Ask(3, worker)
	renewal.Stop()
	testutil.AssertEqual(t, "the memory reserved on n1", n1.View().ReservedResources.Mem, 5*messages.GiB)
	master.Release(2)
	testutil.AssertEqual(t, "the first job's task on n2", n2.Used().Mem, 5*messages.GiB)
	secondApp.Master().Ask(1, worker.PreferHosts("n1").StrictLocality())
	renewal.Release()
	testutil.AssertEqual(t, "the first job's reservations", firstApp.Summary().ReservationCount, 0)
	testutil.AssertEqual(t, "the second job's reservations", secondApp.Summary().ReservationCount, 1)
	testutil.AssertEqual(t, "the memory reserved on n1", n1.View().ReservedResources.Mem, 5*messages.GiB)
}

func TestV37ProposalForRemovedNodeIsRejected(t *testing.T) {
	for _, isAsVictim := range []bool{false, true} {
		c := New(t)
		n1, n2 := c.Add(Node("n1").Mem("8G")), c.Add(Node("n2").Mem("8G"))
		// The job stays active when n1 is removed, because its master is unmanaged.
		app := c.Submit(Job("master").Unmanaged())
		master, worker := app.Master(), Job("worker").Mem("1G").StrictLocality()
		master.Ask(1, worker.PreferHosts("n1"))
		proposals := Intercept(c, func(delivery Sent[*messages.Proposal]) bool { return delivery.To == app.ID.Address() })
		master.Ask(2, worker.PreferHosts("n1"))
		n1.Remove()
		c.Advance(time.Minute + time.Second) // The worker is lost once the node's lease has expired.
		if proposal := proposals.Seen[0].Message; isAsVictim {
			proposal.Decisions[0].Node, proposal.Decisions[0].NodeGeneration = "n2", n2.View().Generation
			preemption := messages.Decision{Action: messages.ActionPreempt, Node: "n1", Container: 1}
			proposal.Decisions = append(proposal.Decisions, preemption)
		}
		proposals.Release()
		testutil.AssertEqual(t, "the processes on n2", len(n2.Running()), 0)
		testutil.AssertEqual(t, "the pending resources", c.Queue("default").PendingResources.Mem, messages.GiB)
		c.CheckAccounts()
	}
}

func TestAskCanSelectTheDefaultPartition(t *testing.T) {
	c := New(t, Config("queues: [{name: default, accessible_partitions: [gpu]}]"))
	c.Add(Node("plain"))
	c.Add(Node("labelled").Partition("gpu"))
	app := c.Submit(Job("master").Master().Partition("gpu"))
	master := app.Master()
	master.Ask(1, Job("worker"))
	master.Ask(2, Job("worker").Partition(messages.DefaultPartitionName))
	testutil.AssertEqual(t, "the node of the ask without a partition", master.Workers[1].Attempts[0].Node, "labelled")
	testutil.AssertEqual(t, "the node of the ask for the default partition", master.Workers[2].Attempts[0].Node, "plain")
}
