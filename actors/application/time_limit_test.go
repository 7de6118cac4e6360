package application_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // It shortens the builder chains.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestChangedTimeLimitAppliesToRunningAndPendingTasks(t *testing.T) {
	c := New(t, Config("queues: [{name: default, max_timeout: 1h}]"))
	c.Add(Node("n").CPU(1))
	app := c.Submit(Job("array").Tasks(2).Timeout(time.Minute))
	testutil.AssertError(t, app.SetTimeout(2*time.Hour), "allows at most 1h")
	testutil.AssertError(t, app.SetTimeout(messages.Never), "allows at most 1h")
	testutil.AssertError(t, app.SetTimeout(0), "must be positive")
	testutil.RequireNoError(t, app.SetTimeout(10*time.Minute))
	c.Advance(9 * time.Minute)
	testutil.AssertEqual(t, "the state after 9 minutes", app.Task(0).State, messages.Running)
	c.Advance(2 * time.Minute)
	testutil.AssertEqual(t, "the cause", getLastResult(app.Task(0)).Cause, messages.CauseTimeout)
	testutil.AssertEqual(t, "the next task's limit", app.Process(1).GetTimeLimit(), 10*time.Minute)

	testutil.RequireNoError(t, app.SetTimeout(time.Second))
	testutil.AssertEqual(t, "the job's cause", app.Wait(time.Second).Cause, messages.CauseTimeout)
	c.CheckAtRest()
}

func TestChangedTimeLimitReachesADisconnectedNodeAfterAFailover(t *testing.T) {
	c := New(t)
	host := c.Add(Node("n"))
	app := c.Submit(Job("long").Timeout(time.Minute))
	host.CutOff()
	testutil.RequireNoError(t, app.SetTimeout(messages.Never))
	c.RestartServer()
	host.CrashAgent()
	host.Reconnect()
	host.RestartAgent()
	c.Advance(time.Hour)
	testutil.AssertEqual(t, "the limit", app.Process(0).GetTimeLimit(), messages.Never)
	testutil.AssertEqual(t, "the started processes", len(app.Started()), 1)
}

// startBackfilledJob returns a job that runs for at most 10 minutes ahead of a reservation that starts in one hour.
func startBackfilledJob(t *testing.T) (c *Cluster, backfilledApp, reservingApp *App) {
	c = New(t, Config("policy: drf")) // Under fairshare, a shorter job could take the reservation over.
	c.Add(Node("n").CPU(4))
	c.Submit(Job("first").CPU(2).Timeout(time.Hour).Grace(0))
	reservingApp = c.Submit(Job("large").CPU(4))
	backfilledApp = c.Submit(Job("short").CPU(1).Timeout(10 * time.Minute).Grace(0))
	testutil.AssertEqual(t, "the reservations", reservingApp.Summary().ReservationCount, 1)
	testutil.AssertEqual(t, "the backfilled job's state", backfilledApp.State(), messages.Running)
	return c, backfilledApp, reservingApp
}

func TestExtensionMustNotDelayAReservation(t *testing.T) {
	c, backfilledApp, reservingApp := startBackfilledJob(t)
	for _, timeout := range []time.Duration{61 * time.Minute, messages.Never} {
		testutil.AssertError(t, backfilledApp.SetTimeout(timeout), "would delay "+reservingApp.ID.String(), "node n")
	}
	testutil.AssertEqual(t, "the limit after a rejection", backfilledApp.Process(0).GetTimeLimit(), 10*time.Minute)
	testutil.RequireNoError(t, backfilledApp.SetTimeout(59*time.Minute))
	c.Advance(time.Hour + time.Second)
	testutil.AssertEqual(t, "the reserving job's state", reservingApp.State(), messages.Running)
}

func TestExtendedPendingJobIsNotBackfilledUnderItsOldLimit(t *testing.T) {
	c, backfilledApp, _ := startBackfilledJob(t)
	pendingApp := c.Submit(Job("pending").CPU(2).Timeout(10 * time.Minute))
	reviews := Intercept(c, func(Sent[*messages.TimeLimitReview]) bool { return true })
	c.World().Request(pendingApp.ID.Address(),
		&messages.SetTimeLimit{Timeout: 2 * time.Hour, Queue: "root.default"}, nil)
	c.RunUntilIdle()
	backfilledApp.Exit(0, 0)
	testutil.AssertEqual(t, "the state before the review arrives", pendingApp.State(), messages.Pending)
	reviews.Release()
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "the state after the review", pendingApp.State(), messages.Pending)
	testutil.RequireNoError(t, pendingApp.SetTimeout(5*time.Minute))
	c.RunUntilIdle()
	testutil.AssertEqual(t, "the state under a short limit", pendingApp.State(), messages.Running)
}

func TestForecastUsesAnApprovedLimitBeforeItIsRecorded(t *testing.T) {
	c := New(t)
	c.Add(Node("n").CPU(1))
	app := c.Submit(Job("running").Timeout(time.Hour).Grace(0))
	reviews := Intercept(c, func(Sent[*messages.TimeLimitReview]) bool { return true })
	c.World().Request(app.ID.Address(), &messages.SetTimeLimit{Timeout: 3 * time.Hour, Queue: "root.default"}, nil)
	c.RunUntilIdle()
	waitingApp := c.Submit(Job("waiting"))
	getWaitTime := func() time.Duration { return waitingApp.Why().EstimatedStart.Std().Sub(c.Now()).Round(time.Minute) }
	testutil.AssertEqual(t, "the wait before the record", getWaitTime(), 3*time.Hour)
	reviews.Release()
	c.RunUntilIdle()
	testutil.AssertEqual(t, "the wait after the record", getWaitTime(), 3*time.Hour)
}

func TestTimeLimitOfATaskOnAnOlderNodeCannotChange(t *testing.T) {
	c := New(t)
	host := c.Add(Node("n"))
	host.Machine().SetMissingFeatures(messages.FeatureTimeLimitUpdate)
	host.CrashAgent()
	host.RestartAgent()
	testutil.AssertError(t, c.Submit(Job("old")).SetTimeout(time.Hour), "node n", "older version")
}
