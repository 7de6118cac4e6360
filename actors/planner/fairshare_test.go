package planner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newFullCluster returns a cluster of one core, and the job that occupies it.
func newFullCluster(t *testing.T, yaml string) (*Cluster, *App) {
	c := New(t, Config(yaml))
	c.Add(Node("n").CPU(1))
	return c, c.Submit(Job("first").User("zoe"))
}

// requireStartOrder ends the running job, and checks that the jobs then start one at a time in the given order.
func requireStartOrder(t *testing.T, runningApp *App, expectedApps ...*App) {
	t.Helper()
	for position, app := range expectedApps {
		runningApp.ExitAll(0)
		if app.State() != messages.Running {
			t.Fatalf("%s is %s, expected it to start at position %d", app.Summary().Name, app.State(), position)
		}
		runningApp = app
	}
}

func TestUserWithOneJobGetsTheNextFreeCore(t *testing.T) {
	c := New(t)
	c.Add(Node("n").CPU(8))
	var annJobs []*App
	for range 12 {
		annJobs = append(annJobs, c.Submit(Job("ann").User("ann").Priority(100).Timeout(time.Minute)))
	}
	bobJob := c.Submit(Job("bob").User("bob").Timeout(72 * time.Hour))
	annJobs[0].ExitAll(0)
	testutil.AssertEqual(t, "the state of the other user's job", bobJob.State(), messages.Running)
}

func TestPastUsageOrdersUsersAndWhyShowsIt(t *testing.T) {
	c, firstJob := newFullCluster(t, "usage_half_life: 1h")
	c.Advance(20 * time.Minute)
	heavyJob := c.Submit(Job("heavy").User("zoe"))
	lightJob := c.Submit(Job("light").User("ann"))
	var text string
	for _, reason := range heavyJob.Why().Reasons {
		text += reason.Message
	}
	const expected = "for zoe, who uses 100.0% of the cluster now and 20.6% on average"
	if !strings.Contains(text, expected) {
		t.Errorf("the reasons are %q, expected them to contain %q", text, expected)
	}
	requireStartOrder(t, firstJob, lightJob, heavyJob)
}

func TestPriorityOrdersOnlyTheOwnersJobs(t *testing.T) {
	c, firstJob := newFullCluster(t, "")
	bobJob := c.Submit(Job("bob").User("bob"))
	plainJob := c.Submit(Job("plain").User("ann"))
	urgentJob := c.Submit(Job("urgent").User("ann").Priority(9))
	requireStartOrder(t, firstJob, bobJob, urgentJob, plainJob)
}

func TestQueueAdministratorsPriorityPassesOtherUsers(t *testing.T) {
	c, firstJob := newFullCluster(t, "queues: [{name: default, submit: ['*'], administer: [ann]}]")
	bobJob := c.Submit(Job("bob").User("bob").Priority(99))
	raisedJob := c.Submit(Job("raised").User("eve"))
	annJob := c.Submit(Job("ann").User("ann").Priority(1))
	testutil.RequireNoError(t, raisedJob.SetPriority(2))
	requireStartOrder(t, firstJob, raisedJob, annJob, bobJob)
}

func TestAdministratorsPriorityDoesNotFollowAJobToAnotherQueue(t *testing.T) {
	c, firstJob := newFullCluster(t,
		"queues: [{name: default, submit: ['*']}, {name: own, submit: ['*'], administer: [ann]}]")
	bobJob := c.Submit(Job("bob").User("bob"))
	annJob := c.Submit(Job("ann").User("ann").Queue("own").Priority(1))
	testutil.RequireNoError(t, c.Do(messages.Queues,
		&messages.Move{Caller: messages.Caller{User: "ann"}, App: annJob.ID, Queue: "default"}))
	requireStartOrder(t, firstJob, bobJob, annJob)
}

func TestShorterJobGoesFirstAmongEqualUsers(t *testing.T) {
	c, firstJob := newFullCluster(t, "")
	longJob := c.Submit(Job("long").User("ann").Timeout(10 * time.Hour))
	mediumJob := c.Submit(Job("medium").User("ann").Timeout(2 * time.Hour))
	shortJob := c.Submit(Job("short").User("bob").Timeout(time.Hour))
	requireStartOrder(t, firstJob, shortJob, mediumJob, longJob)
}

func TestJobWithoutALimitCountsAsItsUsersMeanRunTime(t *testing.T) {
	c, firstJob := newFullCluster(t, "")
	c.Advance(time.Hour)
	firstJob.ExitAll(0)
	runningJob := c.Submit(Job("running").User("ann"))
	longJob := c.Submit(Job("long").User("zoe").Timeout(2 * time.Hour))
	unlimitedJob := c.Submit(Job("unlimited").User("zoe"))
	shortJob := c.Submit(Job("short").User("zoe").Timeout(30 * time.Minute))
	requireStartOrder(t, runningJob, shortJob, unlimitedJob, longJob)
}

func TestRunningSlotsAreSharedBetweenUsers(t *testing.T) {
	c := New(t, Config("queues: [{name: default, submit: ['*'], max_running_apps: 2}]"))
	c.Add(Node("n").CPU(8))
	var annJobs []*App
	for range 4 {
		annJobs = append(annJobs, c.Submit(Job("ann").User("ann").Priority(5)))
	}
	requireStartOrder(t, annJobs[0], c.Submit(Job("bob").User("bob")))
}

func TestPredictedBackfillDelaysAReservationOnlyWithinItsBound(t *testing.T) {
	// The reserving job's aging period is about 6.9 h, so its limit is a delay of 27.7 h.
	for limit, expected := range map[time.Duration]messages.State{
		27 * time.Hour: messages.Running, 28 * time.Hour: messages.Pending, 0: messages.Pending,
	} {
		c := New(t)
		c.Add(Node("n").CPU(2))
		c.Submit(Job("history").User("bob").Runs(time.Minute)).Wait(time.Hour)
		c.Submit(Job("running").User("zoe").Timeout(time.Hour))
		c.Submit(Job("large").User("ann").CPU(2).Timeout(time.Hour))
		testutil.AssertEqual(t, "the state of a job of a user without a history",
			c.Submit(Job("unknown").User("eve").Timeout(2*time.Hour)).State(), messages.Pending)
		c.Submit(Job("other").User("bob").CPU(2).Timeout(48 * time.Hour).Priority(1))
		testutil.AssertEqual(t, "the state of a job with the limit "+limit.String(),
			c.Submit(Job("predicted").User("bob").Timeout(limit)).State(), expected)
	}
}

func TestExplicitDRFIgnoresUsersAndPastUsage(t *testing.T) {
	c, firstJob := newFullCluster(t, "policy: drf")
	c.Advance(10 * time.Minute)
	heavyJob := c.Submit(Job("heavy").User("zoe").Timeout(10 * time.Hour))
	lightJob := c.Submit(Job("light").User("ann").Timeout(time.Minute))
	urgentJob := c.Submit(Job("urgent").User("bob").Priority(1))
	requireStartOrder(t, firstJob, urgentJob, heavyJob, lightJob)
}

func TestSequenceOfGangsDoesNotStarveASiblingQueue(t *testing.T) {
	c := New(t, Config("queues: [gangs, default]"))
	c.AddMany(2, Node("n").CPU(2))
	for range 10 {
		c.Submit(Job("gang").Queue("gangs").Gang().Tasks(2).CPU(2).Timeout(2 * time.Minute).Runs(time.Minute))
	}
	otherJob := c.Submit(Job("other"))
	c.Advance(61 * time.Second)
	testutil.AssertEqual(t, "the state of the other queue's job", otherJob.State(), messages.Running)
}
