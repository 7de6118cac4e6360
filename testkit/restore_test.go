package testkit_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	. "github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func isSuspendedReason(reason messages.Reason) bool { return reason.Code == "suspended" }

func TestRestoredJobsTriggersAndNodesWaitForResume(t *testing.T) {
	c, restoredNode := newSingleNodeCluster(t)
	restoredJob := c.Submit(Job("restored"))
	schedule := c.Schedule(Trigger(Job("run").Runs(time.Second)).Every(time.Hour))
	c.RestoreBackup()
	newNode := c.Add(Node("new"))
	newJob := c.Submit(Job("fresh").Tasks(2).CPU(0.5))
	c.Advance(3*time.Hour + time.Minute)
	c.RestartServer()
	c.Advance(time.Minute)

	testutil.AssertEqual(t, "processes of the restored job", len(restoredJob.Running()), 0)
	testutil.AssertEqual(t, "wait reason is suspended",
		slices.ContainsFunc(restoredJob.Why().Reasons, isSuspendedReason), true)
	testutil.AssertEqual(t, "trigger records", len(schedule.History()), 0)
	testutil.AssertEqual(t, "trigger is suspended", schedule.View().IsSuspended, true)
	testutil.AssertEqual(t, "restored node is open", restoredNode.View().IsOpen, false)
	testutil.AssertEqual(t, "processes of the new job", len(newJob.Running()), 2)
	testutil.AssertEqual(t, "processes on the new node", len(newNode.Running()), 2)
	fireRequest := &messages.FireTrigger{Caller: messages.Caller{User: Admin, IsAdmin: true}, IdempotencyKey: "fire"}
	if err := c.Do(schedule.View().Spec.Name.Address(), fireRequest); err == nil ||
		!strings.Contains(err.Error(), "cluster resume") {
		t.Errorf("firing a suspended trigger returned %v", err)
	}

	c.ResumeCluster()
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "processes of the restored job", len(restoredJob.Running()), 1)
	testutil.AssertEqual(t, "restored node is open", restoredNode.View().IsOpen, true)
	testutil.AssertEqual(t, "catch-up jobs under --misfire once", len(schedule.Jobs()), 1)
	c.CheckTriggers()
}

func TestUpdatingSuspendedTriggerSubmitsNoRun(t *testing.T) {
	c, _ := newSingleNodeCluster(t)
	hourlyTrigger := Trigger(Job("paused")).Every(time.Hour)
	pausedTrigger, deletedTrigger := c.Schedule(hourlyTrigger), c.Schedule(Trigger(Job("deleted")).Every(time.Hour))
	c.RestoreBackup()
	c.Advance(2*time.Hour + time.Minute)
	testutil.AssertEqual(t, "update error", pausedTrigger.Update(hourlyTrigger.Every(30*time.Minute)), nil)
	pausedTrigger.Pause()
	testutil.AssertEqual(t, "delete error", deletedTrigger.Delete(), nil)
	c.ResumeCluster()
	c.Advance(2 * time.Hour)
	testutil.AssertEqual(t, "job count", len(c.Apps()), 0)
	testutil.AssertEqual(t, "records for the due times before the update", len(pausedTrigger.History()), 2)
}

func TestReactivationSurvivesPanics(t *testing.T) {
	c, host := newSingleNodeCluster(t)
	app := c.Submit(Job("restored"))
	c.RestoreBackup()
	c.Advance(5 * time.Minute)
	// The job and the node link discard the first notification, and the restore actor discards the request that
	// follows.
	for _, victim := range []messages.Address{app.ID.Address(), host.Name().Link(), messages.Restore} {
		c.PanicWhen(1, func(actor messages.Address, m messages.Message) bool {
			_, isNotification := m.(*messages.Reactivated)
			_, isRequest := m.(*messages.CheckSuspension)
			return actor == victim && (isNotification || isRequest)
		})
	}
	c.ResumeCluster()
	c.Advance(time.Minute)
	testutil.AssertEqual(t, "starts of the restore actor", c.Starts(messages.Restore), 3)
	testutil.AssertEqual(t, "processes", len(app.Running()), 1)
}
