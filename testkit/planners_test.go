package testkit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestConcurrentPlannersGrantExactlyRequestedCount(t *testing.T) {
	for planners := 1; planners <= 3; planners++ {
		t.Run(fmt.Sprint(planners), func(t *testing.T) {
			for seed := range uint64(10) {
				c := New(t, Planners(planners), Seed(seed), CommitDelay(time.Duration(seed%2)*time.Millisecond))
				c.AddMany(10, Node("n").CPU(20).Mem("20G"))
				for _, tasks := range []int{21, 41, 61} {
					spec := Job("a").Tasks(tasks).Mem("1G").Spec()
					c.World().Request(messages.Queues, &messages.Submit{Caller: messages.Caller{User: Admin}, Spec: spec}, nil)
				}
				for _, waitDuration := range []time.Duration{twoHeartbeats, time.Minute} {
					c.Advance(waitDuration)
					testutil.AssertEqual(t, "running", c.Used().Mem, 123*messages.GiB)
					testutil.AssertEqual(t, "queue usage", c.Charged("default").Mem, 123*messages.GiB)
					testutil.AssertEqual(t, "listed", c.Queue("default").UsedResources.Mem, 123*messages.GiB)
				}
				for i, app := range c.Apps() {
					testutil.AssertEqual(t, "processes ever started", len(app.Started()), 21+20*i)
				}
			}
		})
	}
}

func TestProposalForRemovedNodeIsRejected(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	proposals := Intercept[*messages.Proposal](c, nil)
	app := c.Submit(Job("a").OnLost(messages.LostFail))
	host.Remove()
	proposals.Release()
	testutil.AssertEqual(t, "state", app.State(), messages.Pending)
	testutil.AssertEqual(t, "attempts", app.Task(0).AttemptCount, 0)
	testutil.AssertEqual(t, "queue usage", c.Charged("default"), messages.Resources{})

	c.Add(Node("n2"))
	c.Advance(time.Second)
	testutil.AssertEqual(t, "node", app.Process(0).Machine.Name(), "n2")
}

func TestProposalForSatisfiedAskIsRejected(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	proposals := Watch(c, func(s Sent[*messages.Proposal]) bool { return s.From.Kind == messages.KindPlanner })
	app := c.Submit(Job("a"))
	proposals.Release()
	testutil.AssertEqual(t, "processes", len(app.Started()), 1)
	c.CheckAccounts()

	app.Exit(0, 0)
	proposals.Release()
	testutil.AssertEqual(t, "processes after the job's end", len(app.Started()), 1)
	c.CheckAtRest()
}

func TestEveryPlannerReservesQueueHeadroomForLargeTask(t *testing.T) {
	for planners := 1; planners <= 3; planners++ {
		c := New(t, Planners(planners), Config(`queues: [{name: a, max: {mem: 8G}}]`))
		c.AddMany(6, Node("n").Mem("16G"))
		for range 8 {
			c.Submit(Job("small").Queue("a").Tasks(1000).MaxParallel(2).Mem("1G").Runs(8 * time.Second))
			c.Advance(1100 * time.Millisecond)
		}
		largeJob := c.Submit(Job("large").Queue("a").Mem("8G").Runs(time.Second))
		c.Advance(25 * time.Second)
		testutil.AssertEqual(t, "state of the large job while small jobs may still overtake it", largeJob.State(),
			messages.Pending)
		c.Advance(time.Minute)
		testutil.AssertEqual(t, fmt.Sprint("the large job under ", planners, " planners"), largeJob.State(),
			messages.Succeeded)
		testutil.AssertEqual(t, "memory usage afterwards", c.Used().Mem, 8*messages.GiB)
	}
}
