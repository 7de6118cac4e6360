package application_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func assertReason(t *testing.T, app *App, code messages.ReasonCode, substring string) {
	t.Helper()
	reasons := app.Why().Reasons
	if !slices.ContainsFunc(reasons, func(r messages.Reason) bool { return r.Code == code && strings.Contains(r.Message, substring) }) {
		t.Errorf("no reason %s with %q in %v", code, substring, reasons)
	}
}

func getLastResult(task messages.Task) *messages.Result {
	for _, attempt := range slices.Backward(task.Attempts) {
		if attempt.Result != nil {
			return attempt.Result
		}
	}
	return &messages.Result{}
}

func TestRetriesBackOffUntilLimit(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	startTime := c.Now()
	app := c.Submit(Job("flaky").Retries(3).Runs(time.Second).Exits(7))
	c.Advance(1500 * time.Millisecond)
	assertReason(t, app, "retry_delay", "next attempt")
	summary := app.Wait(time.Minute)
	testutil.AssertEqual(t, "the message", summary.Message, "exit code 7")
	testutil.AssertEqual(t, "the start count", len(app.Started()), 4)
	testutil.AssertEqual(t, "the elapsed time", summary.EndTime.Std().Sub(startTime), (4+1+2+4)*time.Second)
	c.CheckAtRest()
}

func TestRetryOfCancelledArraySkipsSucceededTasks(t *testing.T) {
	c := New(t)
	c.Add(Node("n").CPU(2))
	app := c.Submit(Job("array").Tasks(10).Runs(time.Second))
	c.Advance(2500 * time.Millisecond)
	testutil.RequireNoError(t, app.Cancel())
	testutil.AssertEqual(t, "the counts", app.Wait(time.Minute).Counts, messages.Counts{Succeeded: 4, Cancelled: 6})
	testutil.RequireNoError(t, app.Retry())
	testutil.AssertEqual(t, "the counts", app.Wait(time.Minute).Counts, messages.Counts{Succeeded: 10})
	testutil.AssertEqual(t, "the start count", len(app.Started()), 12)
	c.CheckAtRest()
}

func TestJobWithPendingDependencyDoesNotCountTowardRunningLimit(t *testing.T) {
	c := New(t, Config("queues: [{name: default, max_running_apps: 1}]"))
	c.Add(Node("n"))
	runningApp := c.Submit(Job("running"))
	dependency := c.Submit(Job("needed").Runs(time.Second))
	dependent := c.Submit(Job("dependent").After(dependency).Priority(9).Runs(time.Second))
	assertReason(t, dependent, "dependency", dependency.ID.String())
	assertReason(t, dependency, "running_limit", runningApp.ID.String())
	runningApp.Exit(0, 0)
	testutil.AssertEqual(t, "the state", dependent.Wait(time.Minute).State, messages.Succeeded)
}

func TestMoveTransfersQueueUsage(t *testing.T) {
	c := New(t, Config("queues: [{name: small, max: {cpu: 2}}, large]"))
	c.Add(Node("n"))
	app := c.Submit(Job("wide").Queue("small").Tasks(5))
	assertReason(t, app, "queue_limit", "cpu=2 of its maximum cpu=2")
	testutil.RequireNoError(t, app.Move("large"))
	testutil.AssertEqual(t, "the running tasks", len(app.Running()), 5)
	testutil.AssertEqual(t, "the old queue's usage", c.Charged("root.small"), messages.Resources{})
	c.CheckAccounts()
}

func TestPreviousQueueIsRemovableAfterMoveResponse(t *testing.T) {
	c := New(t, Config("queues: [previous, target]"))
	c.Add(Node("n"))
	app := c.Submit(Job("moved").Queue("previous"))
	// The panic discards the job's Flush after the move, so the parent gets only what precedes the response.
	c.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
		isFlush := m == nil
		return actor == app.ID.Address() && isFlush
	})
	nextConfig := testutil.Must(config.Parse("queues: [target]"))
	var moveResponse, applyResponse messages.Message
	moveRequest := &messages.Move{Caller: messages.Caller{User: Admin, IsAdmin: true}, App: app.ID, Queue: "target"}
	c.World().Request(messages.Queues, moveRequest, func(response messages.Message) {
		moveResponse = response
		applyRequest := &messages.ApplyConfig{RequestingUser: Admin, Config: *nextConfig}
		c.World().Request(messages.Queues, applyRequest, func(response messages.Message) { applyResponse = response })
	})
	c.RunUntilIdle()
	for request, response := range map[string]messages.Message{"Move": moveResponse, "ApplyConfig": applyResponse} {
		if _, isDone := response.(*messages.Done); !isDone {
			t.Errorf("the response to %s is %v, expected Done", request, response)
		}
	}
	testutil.AssertEqual(t, "the job's start count", c.Starts(app.ID.Address()), 2)
	c.CheckAccounts()
}

func TestPeriodicUsageRecordsSumToJobTotal(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("long").CPU(2).Runs(150 * time.Minute))
	c.Advance(61 * time.Minute)
	testutil.AssertEqual(t, "the usage record count after an hour", len(c.Usage()), 1)
	c.RestartServer()
	testutil.AssertEqual(t, "the job's core seconds", app.Wait(2*time.Hour).ResourceSeconds.Core, 18000)
	recordedSeconds := 0.0
	for _, usage := range c.Usage() {
		recordedSeconds += usage.ResourceSeconds.Core
	}
	testutil.AssertEqual(t, "the recorded core seconds", recordedSeconds, 18000)
}

func TestGangMemberFailureRestartsAllMembers(t *testing.T) {
	c := New(t)
	c.AddMany(3, Node("n"))
	gang := c.Submit(Job("gang").Gang().Tasks(3).MaxPerNode(1).Retries(1))
	gang.Exit(0, 0)
	gang.Exit(1, 1)
	testutil.AssertEqual(t, "the members after a failure", len(gang.Running()), 0)
	testutil.AssertEqual(t, "the result message of task 2", getLastResult(gang.Task(2)).Message, "stopped with the rest of its gang")
	c.Advance(2 * time.Second)
	testutil.AssertEqual(t, "the members of the second attempt", len(gang.Running()), 3)
	gang.Exit(2, 1)
	testutil.AssertEqual(t, "the counts", gang.Wait(time.Minute).Counts, messages.Counts{Failed: 1, Cancelled: 2})
	c.CheckAtRest()
}

func TestGangStartsOnlyAfterAllNodesAccept(t *testing.T) {
	c := New(t)
	hosts := c.AddMany(2, Node("n"))
	hosts[1].CutOff()
	gang := c.Submit(Job("gang").Gang().Tasks(2).MaxPerNode(1).Runs(time.Second))
	assertReason(t, gang, "gang", "1 members have accepted")
	c.Advance(40 * time.Second)
	testutil.AssertEqual(t, "the start count", len(gang.Started()), 0)
	hosts[1].Reconnect()
	testutil.AssertEqual(t, "the state", gang.Wait(time.Minute).State, messages.Succeeded)
	testutil.AssertEqual(t, "the start count", len(gang.Started()), 2)
}

func TestResizeGrowsAndShrinksRunningTask(t *testing.T) {
	c := New(t)
	host := c.Add(Node("n").Mem("8G"))
	app, otherApp := c.Submit(Job("elastic").Mem("1G")), c.Submit(Job("neighbour").Mem("2G"))
	testutil.RequireNoError(t, app.Resize(0, messages.Resources{Mem: 7 * messages.GiB}))
	testutil.AssertEqual(t, "the reserved resources", app.Summary().ReservedResources,
		messages.Resources{Mem: 6 * messages.GiB})
	otherApp.Exit(0, 0)
	testutil.AssertEqual(t, "the grown size", host.Used().Mem, 7*messages.GiB)
	testutil.RequireNoError(t, app.Resize(0, messages.Resources{Mem: messages.GiB}))
	testutil.AssertEqual(t, "the shrunk size", host.Used().Mem, messages.GiB)
	testutil.AssertEqual(t, "the queue's usage", c.Queue("default").UsedResources.Mem, messages.GiB)
	testutil.AssertEqual(t, "the start count", len(app.Started()), 1)
}

func TestMoveEnforcesTargetQueueLimits(t *testing.T) {
	c := New(t, Config("queues: [{name: small, max: {cpu: 2}}, {name: short, max_timeout: 2s}, {name: few, max_apps: 1}, "+
		"{name: one, max_running_apps: 1}, {name: used, max: {cpu: 3}}, default]"))
	c.Add(Node("n"))
	for _, queue := range []messages.QueuePath{"few", "one", "used"} {
		c.Submit(Job("resident").Queue(queue))
	}
	app := c.Submit(Job("mover").CPU(3))
	expectedErrors := map[messages.QueuePath]string{
		"small": "above its max", "short": "at most 2s", "few": "live jobs",
		"one": "running jobs", "used": "above its max",
	}
	for queue, expected := range expectedErrors {
		testutil.AssertError(t, app.Move(queue), expected)
	}
	testutil.AssertEqual(t, "the queue", app.Summary().Queue, messages.DefaultQueue)
	testutil.RequireNoError(t, c.Apply("queues: [few, one, used, default]"))
}
