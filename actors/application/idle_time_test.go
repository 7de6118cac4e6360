package application_test

import (
	"testing"
	"time"

	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestIdleDurationCoversBackoffAndTimeBeforeRetry(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("flaky").Retries(1).Runs(10 * time.Second).Exits(7))
	testutil.AssertEqual(t, "the idle duration of the backoff", app.Wait(time.Minute).IdleDuration, time.Second)

	c.Advance(5 * time.Minute)
	testutil.RequireNoError(t, app.Retry())
	summary := app.Wait(time.Minute)
	testutil.AssertEqual(t, "the run time", summary.EndTime.Sub(summary.StartTime)-summary.IdleDuration, 40*time.Second)
	testutil.AssertEqual(t, "the idle start time of the ended job", summary.IdleStartTime, 0)
	c.CheckAtRest()
}
