package policy

import (
	"math"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

func (f *fixture) assertDecayedShare(path messages.QueuePath, user messages.UserName, expected float64) {
	f.t.Helper()
	actual := f.getDecayedShare(f.ensureMeter(meterKey{queue: path.GetFullPath(), user: user}), f.partitions[0])
	if math.Abs(actual-expected) > 1e-9 {
		f.t.Errorf("the decayed share of user %q in queue %s is %v, expected %v", user, path, actual, expected)
	}
}

func TestMeterAveragesAllocationWithEachQueuesHalfLife(t *testing.T) {
	f := newFixture(t, "usage_half_life: 2h\nqueues: [{name: a, usage_half_life: 1h, queues: [x]}, b]")
	f.addNodes(1, newResources(1024, 8).With("fpga", 2))
	job := f.submitApp("a.x", "alice", newAsk(4, newResources(1, 1)))
	f.submitApp("b", "bob", newAsk(1, newResources(1, 1).With("fpga", 2)))
	f.planUntilIdle()
	f.assertDecayedShare("a.x", "alice", 0)

	f.advanceClock(2 * time.Hour)
	f.assertDecayedShare("a.x", "alice", 0.5*0.75)
	f.assertDecayedShare("a", "", 0.5*0.75)
	f.assertDecayedShare("b", "bob", 0.5)

	job.report.Info.Queue = "root.b"
	job.sendReport()
	f.advanceClock(2 * time.Hour)
	job.finish()
	f.planUntilIdle()
	f.assertDecayedShare("a.x", "alice", 0.5*0.75/4)
	f.assertDecayedShare("b", "alice", 0.5*0.5)
}

func TestMeterIsDeletedOnceNegligible(t *testing.T) {
	f := newFixture(t, "usage_half_life: 1h")
	f.addNodes(1, newResources(1024, 8))
	job := f.submitApp("default", "alice", newAsk(4, newResources(1, 1)))
	f.planUntilIdle()
	f.advanceClock(time.Hour)
	job.finish()
	key := meterKey{queue: messages.DefaultQueue, user: "alice"}
	for _, idleDuration := range []time.Duration{2 * time.Hour, 400 * 24 * time.Hour} {
		if f.metering.meters[key] == nil {
			t.Fatal("the meter was deleted while its usage was not negligible")
		}
		f.advanceClock(idleDuration)
		f.planUntilIdle()
	}
	if f.metering.meters[key] != nil {
		t.Error("the meter still exists after 400 idle days")
	}
}
