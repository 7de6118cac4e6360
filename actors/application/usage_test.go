package application_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit" //nolint:staticcheck // The dot import keeps the builder chains short.
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// formatCoreMinutes returns the recorded and live core-minutes of queue in five intervals from firstInterval.
func formatCoreMinutes(c *Cluster, queue messages.QueuePath, firstInterval messages.UsageInterval) string {
	usages := c.Usage()
	for _, job := range testutil.Must(Try[*messages.LiveUsageList](c, messages.Apps, &messages.ListLiveUsage{})).Jobs {
		usages = append(usages[:len(usages):len(usages)], job.Usage)
	}
	var coreMinutes [5]float64
	for i := range coreMinutes {
		interval := firstInterval + messages.UsageInterval(i)
		for _, usage := range usages {
			if usage.Queue == queue {
				coreMinutes[i] += messages.SumUsage(usage.Spans, interval, interval+1).Core / 60
			}
		}
		coreMinutes[i] = math.Round(coreMinutes[i])
	}
	return fmt.Sprint(coreMinutes)
}

func TestUsageIsAttributedToItsIntervalAndQueue(t *testing.T) {
	c := New(t)
	testutil.RequireNoError(t, c.Apply("queues: [{name: a}, {name: b}]"))
	c.Add(Node("n").CPU(8))
	firstInterval := messages.GetUsageInterval(messages.TimeOf(c.Now())) + 1
	advanceToMinute := func(minute time.Duration) {
		c.Advance(firstInterval.GetStartTime().Std().Add(minute * time.Minute).Sub(c.Now()))
	}
	assertCoreMinutes := func(expectedInA, expectedInB string) {
		t.Helper()
		testutil.AssertEqual(t, "the usage of root.a", formatCoreMinutes(c, "root.a", firstInterval), expectedInA)
		testutil.AssertEqual(t, "the usage of root.b", formatCoreMinutes(c, "root.b", firstInterval), expectedInB)
	}
	advanceToMinute(5)
	app := c.Submit(Job("array").Queue("a").Tasks(4).CPU(1))
	advanceToMinute(20)
	for index := 1; index < 4; index++ {
		app.Exit(index, 0)
	}
	advanceToMinute(25)
	assertCoreMinutes("[40 25 0 0 0]", "[0 0 0 0 0]")
	c.RestartServer()
	advanceToMinute(35)
	testutil.RequireNoError(t, app.Move("b"))
	advanceToMinute(40)
	size := app.Used()
	size.CPU = 2 * messages.Core
	testutil.RequireNoError(t, app.Resize(0, size))
	advanceToMinute(50)
	assertCoreMinutes("[40 30 5 0 0]", "[0 0 15 10 0]")
	app.Exit(0, 1)
	advanceToMinute(65)
	testutil.RequireNoError(t, app.Retry())
	advanceToMinute(72)
	assertCoreMinutes("[40 30 5 0 0]", "[0 0 15 10 7]")
	app.Exit(0, 0)
	advanceToMinute(90)
	assertCoreMinutes("[40 30 5 0 0]", "[0 0 15 10 7]")
}

func TestRestoredJobHasNoUsageBetweenBackupAndRestore(t *testing.T) {
	c := New(t)
	c.Add(Node("n"))
	app := c.Submit(Job("long").CPU(1))
	c.Advance(10 * time.Minute)
	c.CrashServer()
	c.Advance(24 * time.Hour)
	c.RestoreBackup()
	testutil.AssertEqual(t, "the core-minutes", math.Round(app.Summary().ResourceSeconds.Core/60), 10)
}

func TestTaskThatEndsDuringAnOutageCountsUntilItsEnd(t *testing.T) {
	c := New(t, NodeTimeout(10*time.Minute))
	c.Add(Node("n1").CPU(2))
	c.Add(Node("n2").CPU(4))
	firstInterval := messages.GetUsageInterval(messages.TimeOf(c.Now())) + 1
	c.Advance(firstInterval.GetStartTime().Std().Sub(c.Now()))
	// The lease does not freeze the tasks of a job with LostFail.
	app := c.Submit(Job("array").Tasks(3).CPU(2).OnLost(messages.LostFail))
	c.Advance(5 * time.Minute)
	c.CrashServer()
	for index := range 2 {
		c.Advance(15 * time.Minute)
		app.Exit(index, 0)
	}
	c.Advance(24 * time.Hour)
	c.RestartServer()
	c.Advance(5 * time.Minute)
	const expectedCoreMinutes = "[90 70 40 30 30]"
	testutil.AssertEqual(t, "the live usage", formatCoreMinutes(c, "root.default", firstInterval), expectedCoreMinutes)

	c.CrashServer()
	c.Advance(20 * time.Minute)
	app.Exit(2, 0)
	c.Advance(3 * time.Hour)
	c.RestartServer()
	testutil.AssertEqual(t, "the job's core-minutes", math.Round(app.Wait(10*time.Minute).ResourceSeconds.Core/60),
		2*(20+35+25*60))
	testutil.AssertEqual(t, "the recorded usage", formatCoreMinutes(c, "root.default", firstInterval),
		expectedCoreMinutes)
	testutil.AssertEqual(t, "the usage after the last task", formatCoreMinutes(c, "root.default", firstInterval+99),
		"[30 0 0 0 0]")
}
