package trigger_test

import (
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func countTriggerActors(c *testkit.Cluster) int {
	return len(slices.DeleteFunc(c.World().Addresses(),
		func(a messages.Address) bool { return a.Kind != messages.KindTrigger || a.IsParent() }))
}

// setUpPendingRun creates an every-node trigger whose single firing runs on node q and is pending on the overloaded
// node p.
func setUpPendingRun(t *testing.T) (c *testkit.Cluster, s *testkit.Schedule, pendingJob, runningJob *testkit.App) {
	c, p, _ := newTwoNodeCluster(t)
	p.SetLoad(9)
	s = c.Schedule(testkit.Trigger(testkit.Job("tidy")).Cron("@yearly").EveryNode())
	s.Fire()
	runs := requireHistory(t, s, "pending running")
	return c, s, c.App(runs[0].App), c.App(runs[1].App)
}

func TestPinnedRunIsCancelledWhenNodeIsRemovedOrRepartitioned(t *testing.T) {
	triggerActions := map[string]func(*testkit.Cluster, *testkit.Schedule) error{
		"idle":   func(*testkit.Cluster, *testkit.Schedule) error { return nil },
		"paused": func(_ *testkit.Cluster, s *testkit.Schedule) error { s.Pause(); return nil },
		"updated": func(_ *testkit.Cluster, s *testkit.Schedule) error {
			return s.Update(testkit.Trigger(testkit.Job("tidy")).Cron("@yearly"))
		},
		"deleted": func(_ *testkit.Cluster, s *testkit.Schedule) error { return s.Delete() },
		"deleted before a restart": func(c *testkit.Cluster, s *testkit.Schedule) error {
			defer c.RestartServer()
			return s.Delete()
		},
	}
	nodeChanges := map[string]func(*testkit.Host){
		`has moved to partition "gpu"`: func(d *testkit.Host) { d.Relabel("gpu") },
		"was removed":                  func(d *testkit.Host) { d.Drain(messages.Never); d.Remove() },
	}
	for name, applyAction := range triggerActions {
		for cause, changeNode := range nodeChanges {
			t.Run(name+"/"+cause, func(t *testing.T) {
				c, s, pendingJob, runningJob := setUpPendingRun(t)
				testutil.RequireNoError(t, applyAction(c, s))
				c.Advance(5 * time.Minute)
				if pendingJob.State() != messages.Pending {
					t.Fatalf("the job on the overloaded node is %s, expected pending", pendingJob.State())
				}
				changeNode(c.Host("p"))
				c.Host("q").Relabel("gpu")
				c.Advance(61 * time.Second)
				testutil.AssertContains(t, pendingJob.Summary().Message, "node p, which it waited for, "+cause)
				if pendingJob.State() != messages.Cancelled || runningJob.State() != messages.Running {
					t.Fatalf("the job states are %s and %s, expected cancelled and running", pendingJob.State(),
						runningJob.State())
				}
				runningJob.ExitAll(0)
				c.Advance(61 * time.Second)
				if countTriggerActors(c) != len(c.Triggers()) {
					t.Errorf("%d actors remain for %d triggers", countTriggerActors(c), len(c.Triggers()))
				}
				c.CheckTriggers()
			})
		}
	}
}

func TestDeletionWaitsForPinnedJobIDs(t *testing.T) {
	c, p, _ := newTwoNodeCluster(t)
	p.SetLoad(9)
	daemon := testkit.Trigger(shortJob.PreferHosts("p")).Cron("@yearly").EveryNode()
	s := c.Schedule(daemon)
	responses := testkit.Intercept[*messages.Submitted](c, nil)
	statusUpdates := testkit.Intercept(c, func(m testkit.Sent[*messages.AppSummary]) bool { return m.To.Kind == messages.KindTrigger })
	s.Fire()
	c.World().After(3*time.Second, func() { responses.Stop(); statusUpdates.Stop() })
	testutil.RequireNoError(t, s.Delete())
	c.Schedule(daemon) // The name can be reused immediately.
	p.Relabel("gpu")
	c.Advance(2 * time.Minute)
	if len(s.Jobs()) != 1 || s.Jobs()[0].State() != messages.Cancelled {
		t.Errorf("job count is %d and the first job is %s, expected 1 cancelled job", len(s.Jobs()), s.Jobs()[0].State())
	}
}
