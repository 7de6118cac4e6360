package policy

import (
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// countStartedApps counts the unfinished, started applications of user below path. An empty user matches all users.
func (w *randomCluster) countStartedApps(path messages.QueuePath, user messages.UserName) (count int32) {
	for _, j := range w.testApps {
		if info := &j.report.Info; info.HasStarted && info.Queue.IsWithin(path) && (user == "" || info.User == user) {
			count++
		}
	}
	return count
}

// countFreeSlots returns the number of free slots under the tightest running limit that applies to j.
func (w *randomCluster) countFreeSlots(j *testApp) int32 {
	info := &j.report.Info
	freeSlotCount := w.config.UserMaxRunningApps - w.countStartedApps(messages.RootQueue, info.User)
	for _, q := range w.config.GetChain(info.Queue) {
		freeSlotCount = min(freeSlotCount, q.MaxRunningApps-w.countStartedApps(q.Path, ""),
			q.MaxRunningAppsPerUser-w.countStartedApps(q.Path, info.User))
	}
	return freeSlotCount
}

// hasPinnedJob reports whether an application keeps its slot to avoid starvation, which may leave a node idle.
func (w *randomCluster) hasPinnedJob() bool {
	for a := range w.admission.unstartedApps {
		if a.slot.missedStart {
			return true
		}
	}
	return false
}

func TestRunningLimitsCountOnlyStartedApps(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		w := newRandomCluster(t, seed, func(w *randomCluster, c *messages.Config) {
			c.Preemption.IsEnabled, c.Reservations.Mode = false, messages.ReserveOff
			c.UserMaxRunningApps = pickRandom[int32](w.random, 3, 100)
			for i := range c.Queues {
				c.Queues[i].MaxRunningApps = pickRandom[int32](w.random, 2, 4, 100, 100)
				c.Queues[i].MaxRunningAppsPerUser = pickRandom[int32](w.random, 1, 3, 100, 100)
			}
		})
		for range 30 {
			w.applyRandomChanges()
			for _, j := range w.testApps {
				if j.report.IsFinished {
					continue
				}
				freeSlots := w.countFreeSlots(j)
				if freeSlots < 0 {
					t.Fatalf("a limit on the jobs of %s is exceeded by %d", j.report.Info.Queue, -freeSlots)
				}
				if freeSlots > 0 && !j.report.Info.HasStarted && !w.hasPinnedJob() && w.canStartNow(w.apps[j.id]) {
					t.Fatalf("%s waits with %d free slots and free capacity on a node: %v", j.id, freeSlots, j.getReasons())
				}
			}
		}
		for _, j := range w.testApps {
			j.finish()
		}
		w.planUntilIdle()
		testutil.AssertEqual(t, "the count of tracked jobs",
			len(w.admission.unstartedApps)+len(w.admission.displacedApps)+len(w.admission.queues), 0)
	})
}
