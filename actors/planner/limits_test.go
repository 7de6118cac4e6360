package planner_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func assertRunningCount(t *testing.T, app *App, expected int) {
	t.Helper()
	if actual := len(app.Running()); actual != expected {
		t.Fatalf("%s runs %d tasks, expected %d; reasons: %v", app.ID, actual, expected, app.Why().Reasons)
	}
}

const userLimitConfigFormat = `
policy: capacity
user_limit: {min_percent: 100, factor: %s}
queues: [{name: default, min: 75%%}, {name: small, min: 25%%}]`

func TestUserLimitAppliesEquallyToGangsAndArrays(t *testing.T) {
	for _, factor := range []string{"1", "2", "unlimited"} {
		yaml := fmt.Sprintf(userLimitConfigFormat, factor)
		arrayTasks := len(startTwoNodeCluster(t, yaml).Submit(Job("array").Queue("small").Tasks(8)).Running())
		assertRunningCount(t, startTwoNodeCluster(t, yaml).Submit(Job("gang").Queue("small").Tasks(arrayTasks).Gang()), arrayTasks)
		if factor == "unlimited" {
			continue
		}
		c := startTwoNodeCluster(t, yaml)
		oversizedJob := c.Submit(Job("gang").Queue("small").Tasks(arrayTasks + 1).Gang())
		c.Advance(time.Minute)
		assertRunningCount(t, oversizedJob, 0)
		assertReasons(t, oversizedJob, "raise user_limit.factor")
		assertRunningCount(t, c.Submit(Job("behind").Queue("small").Tasks(8)), arrayTasks)
	}
}

func TestGangUserLimitIncludesRunningTasks(t *testing.T) {
	c := startTwoNodeCluster(t, fmt.Sprintf(userLimitConfigFormat, "1"))
	firstApp := c.Submit(Job("first").Queue("small"))
	gang := c.Submit(Job("gang").Queue("small").Tasks(3).Gang())
	assertRunningCount(t, gang, 0)
	assertReasons(t, gang, "user_limit now allows")
	firstApp.ExitAll(0)
	assertRunningCount(t, gang, 3)
}

const halfShareUserLimitConfig = "queues: [{name: default, min: 100%, user_limit: {min_percent: 50}}]"

func TestGangAboveUserShareWaitsWhileOtherUserHasPendingTasks(t *testing.T) {
	c := New(t, Config(halfShareUserLimitConfig))
	array := c.Submit(Job("array").As("bob").Tasks(3).MaxPerNode(1))
	gang := c.Submit(Job("gang").As("ann").Tasks(7).Gang())
	c.Add(Node("n").CPU(8))
	assertRunningCount(t, gang, 0)
	array.ExitAll(0)
	assertRunningCount(t, gang, 0)
	array.ExitAll(0)
	assertRunningCount(t, gang, 7)
}

func TestGangsAboveUserShareDoNotDeadlock(t *testing.T) {
	c := New(t, Config(halfShareUserLimitConfig))
	firstApp := c.Submit(Job("first").As("ann").Tasks(8).Gang())
	secondApp := c.Submit(Job("second").As("bob").Tasks(8).Gang())
	c.AddMany(2, Node("n").CPU(4))
	assertRunningCount(t, firstApp, 8)
	firstApp.ExitAll(0)
	assertRunningCount(t, secondApp, 8)
}

func TestPreemptionStopsAtUserLimit(t *testing.T) {
	c := startTwoNodeCluster(t, "queues: [default, {name: guaranteed, min: 100%, min_timeout: 0s, user_limit: {factor: 0.25}}]")
	borrower := c.Submit(Job("borrower").Tasks(8))
	guaranteedJob := c.Submit(Job("guaranteed").Queue("guaranteed").Tasks(8))
	c.Advance(time.Minute)
	assertRunningCount(t, guaranteedJob, 3)
	if actual := borrower.Summary().PreemptionCount; actual != 3 {
		t.Errorf("%d tasks were preempted, expected 3", actual)
	}
}

func TestCreatedQueuesInheritTemplateGuaranteeAtAnyDepth(t *testing.T) {
	const yaml = `
policy: capacity
user_limit: {min_percent: 100, factor: 1}
preemption: {mode: ideal}
rules: [{kind: specified, create: true}]
queues: [{name: main, min: 50%, user_limit: off}, {name: teams, min: 50%, template: {min: 50%}}]`
	for _, path := range []messages.QueuePath{"root.teams.c", "root.teams.a.b"} {
		c := startTwoNodeCluster(t, yaml)
		borrower := c.Submit(Job("borrower").Queue("main").Tasks(8))
		job := c.Submit(Job("job").Queue(path).Tasks(8))
		c.Advance(5 * time.Minute)
		if actual := c.Queue(path).Min.CPU; actual != 2*messages.Core {
			t.Errorf("%s has a min of %d millicores, expected 2000", path, actual)
		}
		assertRunningCount(t, job, 2)
		testutil.RequireNoError(t, borrower.Cancel())
		assertRunningCount(t, job, 3)
	}
}

func TestPercentageMinIsRelativeToNearestAncestorWithMin(t *testing.T) {
	c := startTwoNodeCluster(t, `
queues:
  - {name: team, min: 50%, queues: [{name: group, queues: [{name: leaf, min: 50%}]}]}
  - {name: capped, max: 50%, queues: [{name: leaf, min: 50%}]}`)
	for _, path := range []messages.QueuePath{"root.team.group.leaf", "root.capped.leaf"} {
		if actual := c.Queue(path).Min.CPU; actual != 2*messages.Core {
			t.Errorf("%s has a min of %d millicores, expected 2000", path, actual)
		}
	}
}
