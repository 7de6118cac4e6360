package application_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func withCommand(words ...string) JobBuilder {
	return Job("worker").With(func(s *messages.JobSpec) { s.Process.Command = words })
}

func TestAllocatedContainerCountsAsUsageAndStartsOnce(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master())
	master := app.Master()
	allocation := master.AskDeferred(1, Job("worker").Tasks(2), time.Minute)
	testutil.AssertEqual(t, "the granted tasks", fmt.Sprint(allocation.GrantedTasks), "[1 2]")
	testutil.AssertEqual(t, "the processes before the launch", len(app.Running()), 1)
	testutil.AssertEqual(t, "the queue's usage", c.Queue("default").UsedResources.CPU, 3*messages.Core)
	assertReason(t, app, "launch", "2 containers are allocated")

	for range 2 {
		testutil.RequireNoError(t, master.Launch(withCommand("executor", "1"), 1))
		c.RestartServer()
	}
	testutil.RequireNoError(t, master.Launch(withCommand("executor", "2"), 2))
	testutil.AssertEqual(t, "the started processes", len(app.Started()), 3)
	testutil.AssertEqual(t, "the first command", fmt.Sprint(app.Process(1).Process.Command), "[executor 1]")
	testutil.AssertEqual(t, "the second command", fmt.Sprint(app.Process(2).Process.Command), "[executor 2]")
	testutil.AssertError(t, master.Launch(withCommand("other"), 1), "already started")
	testutil.AssertError(t, master.Launch(withCommand("other"), 0), "not a worker")

	app.Exit(1, 0)
	testutil.RequireNoError(t, master.Launch(withCommand("executor", "1"), 1))
	testutil.AssertEqual(t, "the started processes after a late retry", len(app.Started()), 3)
	app.Exit(0, 0)
	testutil.AssertEqual(t, "the final state", app.Wait(time.Minute).State, messages.Succeeded)
	c.CheckAtRest()
}

func TestLaunchWithOtherUploadsIsNotARetry(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master())
	app.Master().AskDeferred(1, Job("worker"), time.Minute)
	launchWorker := func(nodePath string, isStandalone bool) error {
		return c.Do(app.ID.Address(), &messages.LaunchWorkers{
			Attempt: 1, Tasks: []messages.TaskIndex{1}, Command: []string{"map"},
			Uploads: []messages.Upload{{Name: "input", NodePath: nodePath}}, IsStandalone: isStandalone,
		})
	}
	for range 2 {
		testutil.RequireNoError(t, launchWorker("/shard1", false))
	}
	testutil.AssertError(t, launchWorker("/shard2", false), "already started")
	testutil.AssertError(t, launchWorker("/shard1", true), "already started")
}

func TestAllocatedContainerExpiresAcrossARestart(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master())
	master := app.Master()
	master.AskDeferred(1, Job("worker").Tasks(3), time.Minute)
	c.Advance(30 * time.Second)
	c.RestartServer()
	testutil.RequireNoError(t, master.Launch(withCommand("executor"), 1))
	master.Release(2)
	c.Advance(31 * time.Second)
	master.Poll()
	testutil.AssertEqual(t, "the released container's message", getLastResult(master.Workers[2]).Message,
		"released before its master launched it")
	testutil.AssertEqual(t, "the expired container's message", getLastResult(master.Workers[3]).Message,
		"expired: its master did not launch it within 1m")
	testutil.AssertEqual(t, "the queue's usage", c.Queue("default").UsedResources.CPU, 2*messages.Core)
	testutil.AssertError(t, master.Launch(withCommand("executor"), 3), "expired")
	testutil.AssertEqual(t, "the started processes", len(app.Started()), 2)
}

func TestRejectedLaunchStartsNoContainer(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master())
	master := app.Master()
	master.AskDeferred(1, Job("worker").Tasks(2), time.Minute)
	master.Release(2)
	testutil.AssertError(t, master.Launch(withCommand("executor"), 1, 2), "no longer allocated")
	testutil.AssertEqual(t, "the started processes", len(app.Started()), 1)
}

func TestTimeLimitCountsFromTheAllocation(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master())
	master := app.Master()
	master.AskDeferred(1, Job("worker").Timeout(time.Minute), 10*time.Minute)
	c.Advance(40 * time.Second)
	testutil.RequireNoError(t, master.Launch(withCommand("executor"), 1))
	c.Advance(21 * time.Second)
	master.Poll()
	testutil.AssertEqual(t, "the cause", getLastResult(master.Workers[1]).Cause, messages.CauseTimeout)
}

func TestStandaloneWorkerOmitsTheJobsEnvironment(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master().With(func(s *messages.JobSpec) { s.Process.Env = []string{"SECRET=1"} }))
	app.Master().AskDeferred(1, Job("worker").Tasks(2), time.Minute)
	for task, isStandalone := range []bool{false, true} {
		testutil.RequireNoError(t, c.Do(app.ID.Address(), &messages.LaunchWorkers{
			Attempt: 1, Tasks: []messages.TaskIndex{messages.TaskIndex(task + 1)},
			Command: []string{"executor"}, Env: []string{"OWN=1"}, IsStandalone: isStandalone,
		}))
		env := app.Process(task + 1).Process.Env
		testutil.AssertEqual(t, "whether OWN is set", slices.Contains(env, "OWN=1"), true)
		testutil.AssertEqual(t, "whether SECRET is set", slices.Contains(env, "SECRET=1"), !isStandalone)
	}
}

func TestListAsksReturnsTheCountsAtTheCursor(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("master").Master())
	master := app.Master()
	master.AskDeferred(1, Job("worker").Tasks(10), time.Minute)
	for cursor, expectedCount := range map[uint64]int32{0: 10, master.Cursor: 3} {
		list := Query[*messages.AskList](c, app.ID.Address(), &messages.ListAsks{Attempt: 1, Cursor: cursor})
		testutil.AssertEqual(t, "the ask's count", list.Asks[0].Ask.ContainerCount, expectedCount)
	}
}
