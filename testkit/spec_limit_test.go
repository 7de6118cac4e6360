package testkit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // Unqualified builder names keep the tests short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildLargeJob returns a job whose encoded specification is slightly larger than 100,000 bytes.
func buildLargeJob(user messages.UserName) JobBuilder {
	return Job("large").As(user).With(func(spec *messages.JobSpec) {
		spec.Process.Env = []string{"LARGE=" + strings.Repeat("x", 100_000)}
	})
}

func assertLimitError(t *testing.T, err error, expectedText string) {
	t.Helper()
	if err == nil || messages.AsFailure(err).Code != messages.CodeLimit || !strings.Contains(err.Error(), expectedText) {
		t.Errorf("the error is %v, expected a limit on %s", err, expectedText)
	}
}

func TestLiveJobsAreLimitedByServerMemory(t *testing.T) {
	c := New(t, ServerMemory(8*450_000))
	firstApp := c.Submit(buildLargeJob("alice"))
	c.Submit(buildLargeJob("alice"))
	_, err := c.TrySubmit(buildLargeJob("alice"))
	assertLimitError(t, err, "alice's live jobs")
	c.Submit(buildLargeJob("bob"))
	c.Submit(buildLargeJob("bob"))
	c.RestartServer()
	_, err = c.TrySubmit(buildLargeJob("carol"))
	assertLimitError(t, err, "all live jobs")
	testutil.RequireNoError(t, firstApp.Cancel())
	c.Submit(buildLargeJob("carol"))
	assertLimitError(t, firstApp.Retry(), "all live jobs")
}

func TestTasksOfOneJobAreLimitedByServerMemory(t *testing.T) {
	c := New(t, ServerMemory(1<<30))
	c.Submit(Job("array").Tasks(1_000_000))
	_, err := c.TrySubmit(Job("array").Tasks(2_000_000))
	assertLimitError(t, err, "2000000 tasks")
	workers := Job("worker").Tasks(1_500_000).Ask(1)
	_, err = c.Submit(Job("master").Unmanaged()).Master().Allocate(messages.Allocate{Asks: []messages.WorkerAsk{workers}})
	assertLimitError(t, err, "1500001 tasks")
}

func TestTasksOfAllLiveJobsAreLimitedByServerMemory(t *testing.T) {
	c := New(t, ServerMemory(1<<30))
	firstApp := c.Submit(Job("array").Tasks(1 << 20))
	c.RestartServer()
	_, err := c.TrySubmit(Job("array").Tasks(1000))
	assertLimitError(t, err, "1049576 tasks in total")
	c.Submit(Job("small").Tasks(16))
	testutil.RequireNoError(t, firstApp.Cancel())
	c.Submit(Job("array").Tasks(1000))
}

func TestTriggersAreLimitedByServerMemory(t *testing.T) {
	c := New(t, ServerMemory(16*250_000))
	trigger := Trigger(buildLargeJob("alice")).Every(time.Hour)
	secondTrigger := trigger.With(func(spec *messages.TriggerSpec) { spec.Name = "another" })
	firstTrigger := c.Schedule(trigger)
	c.RestartServer()
	_, err := c.TrySchedule(secondTrigger)
	assertLimitError(t, err, "alice's triggers")
	testutil.RequireNoError(t, firstTrigger.Delete())
	c.Schedule(secondTrigger)
}

func TestEveryNodeTriggerSubmitsBoundedCopies(t *testing.T) {
	const nodeCount, maxCopies = 120, 8<<20/100_000 + 1
	c := New(t)
	c.AddMany(nodeCount, Node("n"))
	schedule := c.Schedule(Trigger(buildLargeJob("alice")).Every(time.Hour).EveryNode())
	delayedSubmits := Intercept[*messages.Submit](c, nil)
	schedule.Fire()
	if len(delayedSubmits.Seen) > maxCopies {
		t.Errorf("%d submissions are pending, expected at most %d", len(delayedSubmits.Seen), maxCopies)
	}
	delayedSubmits.Release()
	if runningCount := len(c.Running()); runningCount != nodeCount {
		t.Errorf("%d tasks run, expected %d", runningCount, nodeCount)
	}
}
