package application_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func listRunningIndices(app *App) string {
	var indices []messages.TaskIndex
	for _, task := range app.Running() {
		indices = append(indices, task.Container.Task)
	}
	return messages.NewIndexList(indices).String()
}

func assertOutcome(t *testing.T, app *App, expectedOutcome string) {
	t.Helper()
	summary := app.Wait(time.Minute)
	actualOutcome := summary.State.String() + ", " + summary.Cause.String() + ": " + summary.Message
	testutil.AssertEqual(t, "the outcome", actualOutcome, expectedOutcome)
}

func TestArrayRunsItsIndicesAcrossRestart(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(3))
	app := c.Submit(Job("array").Array("1-9:2,20"))
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(app), "1-5:2")
	app.Exit(3, 7)
	c.RestartServer()
	app.ExitAll(0)
	testutil.AssertEqual(t, "the running tasks after a restart", listRunningIndices(app), "9,20")
	app.ExitAll(0)
	assertOutcome(t, app, "failed, exit: 1 of 6 tasks failed; the first was task 3: exit code 7")
	testutil.AssertEqual(t, "the listed exit code", app.Summary().Listing.ExitCode, 7)
	testutil.AssertEqual(t, "the state of task 20", app.Task(20).State, messages.Succeeded)

	testutil.RequireNoError(t, app.Retry())
	testutil.AssertEqual(t, "the retried tasks", listRunningIndices(app), "3")
}

func TestAfterEachHandlesMillionTasks(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(2))
	prerequisite := c.Submit(Job("prerequisite").Array("1-1999999:2").MaxParallel(1))
	dependent := c.Submit(Job("dependent").Array("1-1999999:2").AfterEach(prerequisite))
	prerequisite.Exit(1, 0)
	testutil.AssertEqual(t, "the running dependent tasks", listRunningIndices(dependent), "1")
	testutil.RequireNoError(t, prerequisite.Cancel())
	dependent.Exit(1, 0)
	assertOutcome(t, dependent, "cancelled, dependency: 999999 of 1000000 tasks were cancelled "+
		"because a prerequisite in app-1 did not succeed")
	testutil.AssertEqual(t, "the cause of the last task", dependent.Task(1999999).CancelCause, messages.CauseDependency)
}

func TestAfterEachFollowsEachPrerequisite(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(16))
	prerequisite := c.Submit(Job("prerequisite").Array("1-4"))
	dependent := c.Submit(Job("dependent").Array("2-5").AfterEach(prerequisite))
	testutil.AssertEqual(t, "the wait reason", dependent.Summary().Listing.WaitReason, messages.ReasonDependency)
	prerequisite.Exit(4, 0)
	c.Panic(prerequisite.ID.Address())
	c.Advance(time.Minute)
	prerequisite.Exit(3, 1)
	testutil.AssertEqual(t, "the cause of task 3", dependent.Task(3).CancelCause, messages.CauseDependency)
	c.RestartServer()
	prerequisite.Exit(2, 0)
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(dependent), "2,4")
	prerequisite.Exit(1, 0)
	dependent.ExitAll(0)
	assertOutcome(t, dependent,
		"cancelled, dependency: 2 of 4 tasks were cancelled because a prerequisite in app-1 did not succeed")

	lateDependent := c.Submit(Job("late").Array("1-5").AfterEach(prerequisite))
	testutil.AssertEqual(t, "the tasks that follow an ended job", listRunningIndices(lateDependent), "1-2,4")

	testutil.RequireNoError(t, prerequisite.Retry())
	testutil.RequireNoError(t, dependent.Retry())
	testutil.RequireNoError(t, lateDependent.Retry())
	prerequisite.Exit(3, 0)
	testutil.AssertEqual(t, "the retried tasks", listRunningIndices(dependent), "3,5")
	testutil.AssertEqual(t, "the tasks of the live dependent", listRunningIndices(lateDependent), "1-5")
}

func TestAfterEachSurvivesLostSubscriptions(t *testing.T) {
	c := New(t)
	c.Add(Node("n1"))
	prerequisite := c.Submit(Job("prerequisite").Tasks(2))
	c.PanicWhen(2, func(_ messages.Address, m messages.Message) bool {
		_, isSubscription := m.(*messages.WatchTasks)
		return isSubscription
	})
	prerequisite.Process(0).Exit(0)
	prerequisite.Process(1).Exit(1)
	dependent := c.Submit(Job("dependent").Tasks(2).AfterEach(prerequisite).Runs(time.Second))
	testutil.AssertEqual(t, "the counts", dependent.Wait(time.Minute).Counts,
		messages.Counts{Succeeded: 1, Cancelled: 1})
}

func TestRetryThatDependencyWouldCancelIsRejected(t *testing.T) {
	c := New(t)
	c.Add(Node("n1"))
	prerequisite := c.Submit(Job("prerequisite"))
	dependent := c.Submit(Job("dependent").After(prerequisite))
	prerequisite.Exit(0, 1)
	dependent.Wait(time.Minute)
	testutil.AssertContains(t, messages.AsFailure(dependent.Retry()).Message, "app-1 did not succeed")
	testutil.RequireNoError(t, prerequisite.Retry())
	testutil.RequireNoError(t, dependent.Retry())
}

func TestHoldBlocksOnlyPendingTasks(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(2))
	app := c.Submit(Job("array").Tasks(3).Hold())
	testutil.AssertEqual(t, "the reason", app.Why().Reasons[0].Code, messages.ReasonHeld)
	testutil.RequireNoError(t, app.Release())
	testutil.RequireNoError(t, app.Hold())
	c.RestartServer()
	app.Exit(0, 0)
	testutil.AssertEqual(t, "the running tasks while held", listRunningIndices(app), "1")
	testutil.RequireNoError(t, app.Release())
	testutil.AssertEqual(t, "the running tasks after the release", listRunningIndices(app), "1-2")
}

func TestJobStartsAtItsBeginTime(t *testing.T) {
	c := New(t)
	c.Add(Node("n1"))
	beginTime := c.Now().Add(time.Hour)
	app := c.Submit(Job("late").Begin(beginTime))
	c.RestartServer()
	c.Advance(beginTime.Sub(c.Now()) - time.Second)
	testutil.AssertEqual(t, "the wait reason", app.Summary().Listing.WaitReason, messages.ReasonBegin)
	testutil.AssertEqual(t, "the running tasks before the begin time", listRunningIndices(app), "")
	c.Advance(2 * time.Second)
	testutil.AssertEqual(t, "the running tasks after the begin time", listRunningIndices(app), "0")
}

func TestCancelledTasksDetermineOutcome(t *testing.T) {
	for exitCode, expectedOutcome := range []string{
		"cancelled, cancelled: 3 of 5 tasks were cancelled by " + string(Admin),
		"failed, exit: 2 of 5 tasks failed (3 cancelled); the first was task 2: exit code 1",
	} {
		c := New(t)
		c.Add(Node("n1").CPU(2))
		app := c.Submit(Job("array").Tasks(5).MaxParallel(2))
		testutil.RequireNoError(t, app.Hold())
		testutil.RequireNoError(t, app.Requeue(1))
		c.Advance(time.Second)
		// Task 0 is running, task 1 is pending after an attempt, and task 3 has never started.
		testutil.RequireNoError(t, app.CancelTasks(0, 1, 3, 99))
		c.RestartServer()
		testutil.RequireNoError(t, app.Release())
		c.Advance(time.Second)
		testutil.AssertEqual(t, "the running tasks", listRunningIndices(app), "2,4")
		testutil.AssertEqual(t, "the code for an unknown task", messages.AsFailure(app.CancelTasks(5)).Code,
			messages.CodeNotFound)
		app.ExitAll(exitCode)
		assertOutcome(t, app, expectedOutcome)
		testutil.RequireNoError(t, app.Retry())
		testutil.AssertEqual(t, "the retried tasks", listRunningIndices(app), "0-1")
	}
}

func TestRequeueIgnoresExitCodeAndRepeatedRequest(t *testing.T) {
	for _, exitCode := range []int{0, 255} {
		c := New(t)
		c.Add(Node("n1"))
		app := c.Submit(Job("checkpoint").Lingers(time.Hour))
		request := &messages.Requeue{RequestingUser: Admin, RequestID: 7}
		testutil.RequireNoError(t, c.Do(app.ID.Address(), request))
		app.Exit(0, exitCode)
		c.RestartServer()
		testutil.RequireNoError(t, c.Do(app.ID.Address(), request))
		c.Advance(time.Minute)
		task := app.Task(0)
		testutil.AssertEqual(t, "the attempt count", task.AttemptCount, 2)
		testutil.AssertEqual(t, "the failure count", task.FailureCount, 0)
		testutil.AssertEqual(t, "the cause of attempt 1", task.Attempts[0].Result.Cause, messages.CauseRequeued)
		app.Exit(0, 0)
		assertOutcome(t, app, "succeeded, exit: ")
	}
}

func TestRequeueRestartsWholeGang(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(3))
	app := c.Submit(Job("gang").Gang().Tasks(3))
	app.Exit(0, 0)
	testutil.RequireNoError(t, app.Requeue(1))
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(app), "0-2")
	testutil.AssertEqual(t, "the number of starts", len(app.Started()), 6)
	testutil.AssertEqual(t, "the code for cancelling a member", messages.AsFailure(app.CancelTasks(1)).Code,
		messages.CodeConflict)
}

func TestNoRequeueFailsEvictedTask(t *testing.T) {
	for expectedCause, evictTask := range map[messages.Cause]func(*Cluster){
		messages.CausePreempted: func(c *Cluster) { c.Submit(Job("preemptor").Queue("guaranteed")) },
		messages.CauseDrained:   func(c *Cluster) { c.Host("n1").Drain(time.Second) },
		messages.CauseLost:      func(c *Cluster) { c.Host("n1").PowerOff() },
	} {
		c := New(t, Config("preemption: {grace: 1s}\n"+
			"queues: [{name: guaranteed, min: 100%, min_timeout: 0s}, borrower]"))
		c.Add(Node("n1").CPU(1))
		app := c.Submit(Job("victim").Queue("borrower").NoRequeue().Retries(2))
		evictTask(c)
		summary := app.Wait(time.Hour)
		testutil.AssertEqual(t, "the state", summary.State, messages.Failed)
		testutil.AssertEqual(t, "the cause", summary.Cause, expectedCause)
	}
}

func TestAfterFailureRunsOnlyIfItsDependencyDidNotSucceed(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(8))
	failedApp, cancelledApp, succeededApp := c.Submit(Job("a")), c.Submit(Job("b")), c.Submit(Job("c"))
	dependent := c.Submit(Job("dependent").AfterFailure(failedApp).AfterFailure(cancelledApp))
	unusedDependent := c.Submit(Job("unused").AfterFailure(succeededApp))
	failedApp.Exit(0, 1)
	succeededApp.Exit(0, 0)
	assertOutcome(t, unusedDependent, "cancelled, dependency: its dependency app-3 did not fail")
	testutil.AssertError(t, unusedDependent.Retry(), "app-3 succeeded")
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(dependent), "")
	testutil.RequireNoError(t, cancelledApp.Cancel())
	cancelledApp.Wait(time.Minute)
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(dependent), "0")
}

func TestRetryOfSelectedTasksLeavesTheOthersEnded(t *testing.T) {
	c := New(t)
	c.Add(Node("n1").CPU(3))
	app := c.Submit(Job("array").Array("10-15"))
	selectTasks := func(indices ...messages.TaskIndex) messages.RetryScope {
		return messages.RetryScope{Tasks: messages.NewIndexList(indices)}
	}
	testutil.RequireNoError(t, app.Hold())
	app.Exit(10, 0)
	app.Exit(11, 1)
	testutil.RequireNoError(t, app.Cancel())
	app.Wait(time.Minute)
	testutil.AssertError(t, app.RetryTasks(selectTasks(10)), "cannot retry task 10")
	testutil.AssertError(t, app.RetryTasks(selectTasks(9)), "has no task 9")

	testutil.RequireNoError(t, app.RetryTasks(selectTasks(10, 14)))
	c.RestartServer()
	testutil.RequireNoError(t, app.Release())
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(app), "14")
	testutil.RequireNoError(t, app.RetryTasks(selectTasks(11)))
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(app), "11,14")
	app.Exit(11, 0)
	app.Exit(14, 0)
	testutil.AssertEqual(t, "the counts", app.Wait(time.Minute).Counts, messages.Counts{Succeeded: 3, Cancelled: 3})

	testutil.RequireNoError(t, app.RetryTasks(messages.RetryScope{ShouldHold: true}))
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(app), "")
	testutil.RequireNoError(t, app.Release())
	testutil.AssertEqual(t, "the running tasks", listRunningIndices(app), "12-13,15")
}
