package testkit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const nestedQueues = `
queues:
  - {name: etl, max: {cpu: 3}, queues: [daily, adhoc]}
  - {name: default}
`

// runWorkload exercises every actor kind across a server restart, and verifies that each task ran once.
func runWorkload(t *testing.T, c *Cluster) {
	c.AddMany(2, Node("n").CPU(2))
	testutil.RequireNoError(t, c.Apply(nestedQueues))
	oneTimeTrigger := c.Schedule(Trigger(Job("once").Runs(time.Second)).At(c.Now().Add(2 * time.Second)))
	array := c.Submit(Job("array").Queue("etl.daily").Tasks(4).Runs(time.Second))
	gang := c.Submit(Job("gang").Queue("etl.adhoc").Tasks(3).Gang().Runs(time.Second).After(array))
	c.RestartServer()
	gang.Wait(5 * time.Minute)
	c.Await(time.Minute, func() bool { return len(c.Apps()) == 3 })

	tasks := map[string]int{"array": 4, "gang": 3, "once": 1}
	for _, app := range c.Apps() {
		summary := app.Wait(time.Minute)
		testutil.AssertEqual(t, "state of "+summary.Name, summary.State, messages.Succeeded)
		testutil.AssertEqual(t, "processes of "+summary.Name, len(app.Started()), tasks[summary.Name])
	}
	c.Await(time.Minute, func() bool { return oneTimeTrigger.History()[0].State == messages.Succeeded })
	c.Advance(twoHeartbeats)
	c.CheckAtRest()
}

func TestPanicAtAnyStepRestartsOnlyFailedActor(t *testing.T) {
	for _, kind := range []messages.Kind{
		messages.KindApp, messages.KindQueue, messages.KindLink, messages.KindNode, messages.KindPlanner, messages.KindTrigger,
	} {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			baseline := New(t)
			initialStepCount := baseline.Steps(kind)
			runWorkload(t, baseline)
			steps, stride := baseline.Steps(kind)-initialStepCount, 1
			if testing.Short() {
				stride = 7
			}
			for step := 1; step <= steps; step += stride {
				runWorkloadWithPanic(t, kind, step)
			}
			t.Logf("%d steps", steps)
		})
	}
}

func runWorkloadWithPanic(t *testing.T, kind messages.Kind, step int) {
	defer func() {
		if t.Failed() {
			t.Logf("the panic was at step %d", step)
		}
	}()
	c := New(t)
	var victim messages.Address
	var restartedActors []messages.Address
	panicStep := c.Steps(kind) + step
	c.PanicWhen(1, func(actor messages.Address, _ messages.Message) bool {
		victim = actor
		return actor.Kind == kind && c.Steps(kind) == panicStep
	})
	c.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
		if startedMessage, ok := m.(*messages.Started); ok && startedMessage.CrashCount > 0 {
			restartedActors = append(restartedActors, actor)
		}
		return false
	})
	runWorkload(t, c)
	testutil.AssertEqual(t, "restarted", fmt.Sprint(restartedActors), fmt.Sprint([]messages.Address{victim}))
}

func TestJobFailsWithPanicMessageWhenActorCrashLoops(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	c.PanicWhen(1000, func(actor messages.Address, m messages.Message) bool {
		proposal, ok := m.(*messages.Proposal)
		return ok && proposal.App == 1 && len(proposal.Decisions) > 0 && actor.Kind == messages.KindApp
	})
	crashingJob, otherApp := c.Submit(Job("crashing")), c.Submit(Job("other").Runs(time.Second))
	summary := crashingJob.Wait(10 * time.Minute)
	testutil.AssertEqual(t, "state", summary.State, messages.Failed)
	testutil.AssertContains(t, summary.Message, "injected panic")
	testutil.AssertEqual(t, "state of the other job", otherApp.Wait(time.Minute).State, messages.Succeeded)
	c.Advance(twoHeartbeats)
	c.CheckAtRest()
}
