package trigger_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestRetriedRunCountsForOverlapAndHistory(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(testkit.Job("load")))
	c.Advance(time.Minute)
	job := s.Jobs()[0]
	job.ExitAll(1)
	testutil.RequireNoError(t, job.Retry())
	c.RestartServer()
	c.Advance(time.Minute)
	runs := requireHistory(t, s, "failed running skipped")
	testutil.AssertContains(t, runs[2].Reason, job.ID.String()+" is still running")
	c.CheckTriggers()

	job.ExitAll(0)
	requireHistory(t, s, "failed succeeded skipped")
	if s.View().LastSuccess == 0 {
		t.Error("the retry's success is not the trigger's last success")
	}
}

func TestRetriedRunIsCancelledWhenNodeIsRemoved(t *testing.T) {
	c, _, pendingJob, _ := setUpPendingRun(t)
	testutil.RequireNoError(t, pendingJob.Cancel())
	testutil.RequireNoError(t, pendingJob.Retry())
	c.Host("p").Drain(messages.Never)
	c.Host("p").Remove()
	c.Advance(61 * time.Second)
	testutil.AssertContains(t, pendingJob.Summary().Message, "node p, which it waited for, was removed")
	c.CheckTriggers()
}
