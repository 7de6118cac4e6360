package policy

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// runPreemptionRounds runs rounds iterations of one second, ends each stopping container, and returns the victim count.
func (f *fixture) runPreemptionRounds(rounds int) (victims int) {
	for range rounds {
		f.planUntilIdle()
		for _, j := range f.testApps {
			if count := j.countContainers(isStopping); count > 0 {
				victims += count
				j.endContainers(isStopping)
			}
		}
		f.planUntilIdle()
		f.advanceClock(time.Second)
	}
	return victims
}

func TestV24PreemptionBetweenSiblings(t *testing.T) {
	starvations := map[string]func(*messages.Queue){
		"share": func(q *messages.Queue) { q.ShareThreshold, q.ShareTimeout = 1, 0 },
		"min": func(q *messages.Queue) {
			q.MinTimeout = 0
			q.Min.Bounds = []messages.ResourceBound{
				{Resource: messages.Mem, Value: 4096}, {Resource: messages.CPU, Value: 4000},
			}
		},
	}
	for name, starvation := range starvations {
		for _, order := range []string{"fair", "drf"} {
			f := newFixture(t, "policy: "+order+"\npreemption: {grace: 0s}\nqueues: [{name: a}, {name: b}]",
				forEachQueue(starvation))
			f.addNodes(2, newResources(4096, 12))
			overShareApp := f.submitApp("a", "u", newAsk(8, newResources(1024, 1)))
			f.planUntilIdle()
			starvedApp := f.submitApp("b", "u", newAsk(4, newResources(2048, 2)))
			f.runPreemptionRounds(30)
			assertElements(t, name+" under "+order+": the tasks",
				[]int{overShareApp.countRunningContainers(), starvedApp.countRunningContainers()}, 4, 2)
		}
	}
}

// newIdealFixture creates queues q0, q1 and so on, with the given guarantees, usage and demand in 1M containers, on one
// 100M node.
func newIdealFixture(t *testing.T, guarantees, usedAmounts, pendingAmounts []int) *fixture {
	yaml := "queues:\n"
	for i, guarantee := range guarantees {
		yaml += fmt.Sprintf("  - {name: q%d, min: %d%%}\n", i, guarantee)
	}
	f := newFixture(t, yaml, withCapacityDefaults, func(c *messages.Config) {
		c.Preemption.Mode, c.Preemption.RoundFraction, c.Preemption.TerminationFactor = messages.PreemptByIdeal, 1, 1
		c.Preemption.GracePeriod, c.Allocation.Min, c.Reservations.Mode = 10*time.Second, newResources(1, 0),
			messages.ReserveOff
	})
	f.addNodes(1, newResources(100, 0))
	for i := range guarantees {
		f.submitApp(messages.QueuePath(fmt.Sprint("q", i)), "u",
			newAsk(int32(pendingAmounts[i]), newResources(1, 0))).addRunningContainers("n0", usedAmounts[i],
			newResources(1, 0))
	}
	f.planUntilIdle()
	return f
}

func (f *fixture) countPerApp(matches func(messages.PlacedContainer) bool) (counts []int) {
	for _, j := range f.testApps {
		counts = append(counts, j.countContainers(matches))
	}
	return counts
}

func TestV25IdealAssignment(t *testing.T) {
	f := newIdealFixture(t, []int{10, 40, 20, 30}, []int{30, 60, 10, 0}, []int{20, 5, 20, 0})
	assertElements(t, "the marks", f.countPerApp(isMarked), 10, 0, 0, 0)
	var idealShares []messages.MiB
	for _, q := range f.root.children {
		idealShares = append(idealShares, f.partitions[0].ensureQueueState(q).idealShare.assignedResources.Mem)
	}
	assertElements(t, "the ideal amounts", idealShares, 20, 60, 20, 0)
}

func TestV26DeadZoneAndImbalance(t *testing.T) {
	assertElements(t, "the marks in the dead zone",
		newIdealFixture(t, []int{40, 40, 20}, []int{39, 43, 21}, []int{10, 0, 0}).countPerApp(isMarked), 0, 0, 0)
	assertElements(t, "the marks when both are over",
		newIdealFixture(t, []int{40, 40, 20}, []int{55, 45, 0}, []int{10, 10, 0}).countPerApp(isMarked), 0, 0, 0)
}

func TestV27MarksPersistUntilKill(t *testing.T) {
	f := newIdealFixture(t, []int{40, 40, 20}, []int{0, 60, 40}, []int{10, 0, 0})
	assertElements(t, "the marks", f.countPerApp(isMarked), 0, 0, 10)
	f.advanceClock(5000 * time.Millisecond)
	f.planUntilIdle()
	assertElements(t, "the marks at 5 s", f.countPerApp(isMarked), 0, 0, 10)
	assertElements(t, "the kills at 5 s", f.countPerApp(isStopping), 0, 0, 0)
	f.advanceClock(5001 * time.Millisecond)
	f.planUntilIdle()
	assertElements(t, "the kills", f.countPerApp(isStopping), 0, 0, 10)
}

func TestVictimIsUnmarkedWhenDemandEnds(t *testing.T) {
	f := newIdealFixture(t, []int{40, 40, 20}, []int{0, 60, 40}, []int{10, 0, 0})
	f.testApps[0].finish()
	f.advanceClock(time.Second)
	f.planUntilIdle()
	assertElements(t, "the marks", f.countPerApp(isMarked), 0, 0, 0)
}

const halfGuaranteedYAML = "queues: [{name: guaranteed, min: 50%, min_timeout: 0s}, {name: borrower}]"

func TestVictimSelectionPrefersFewestNewestNonMasters(t *testing.T) {
	f := newFixture(t, halfGuaranteedYAML)
	f.addNodes(1, gibibytes(16))
	masterApp := f.submitApp("borrower", "u")
	runLater := func(count int, size messages.MiB) *testApp {
		f.advanceClock(time.Second)
		return f.submitApp("borrower", "u").addRunningContainers("n0", count, gibibytes(size))
	}
	runLater(2, 2)
	newestApp := runLater(1, 2)
	runLater(8, 1)
	f.advanceClock(time.Second)
	masterApp.addContainer(messages.PlacedContainer{Node: "n0", Key: messages.MasterKey, Size: gibibytes(2)})
	masterApp.sendReport()
	f.submitApp("guaranteed", "u", newAsk(1, gibibytes(2)))
	f.planUntilIdle()
	assertElements(t, "the victim count", f.countPerApp(isMarked), 0, 0, 1, 0, 0)
	testutil.AssertEqual(t, "PreemptedFor", newestApp.report.Containers[0].PreemptorId, 5)
}

func TestNoPreemptionIfAskCannotFit(t *testing.T) {
	f := newFixture(t, "queues: [{name: guaranteed, min: 50%, min_timeout: 0s}, {name: borrower}, {name: safe, "+
		"preemptible: false, weight: 0}]")
	f.addNodes(2, gibibytes(4))
	f.submitApp("safe", "u").addRunningContainers("n0", 1, gibibytes(1)).addRunningContainers("n1", 1, gibibytes(1))
	f.submitApp("borrower", "u").addRunningContainers("n0", 3, gibibytes(1)).addRunningContainers("n1", 3, gibibytes(1))
	f.submitApp("guaranteed", "u", newAsk(1, gibibytes(4)))
	testutil.AssertEqual(t, "the victim count", f.runPreemptionRounds(30), 0)
}

func TestGuaranteeIsReclaimedFromSingleTaskApps(t *testing.T) {
	f := newFixture(t, "queues: [{name: team, min: {mem: 6G}, min_timeout: 5s, queues: [{name: a}, "+
		"{name: b}]}, {name: borrower}]")
	f.addNodes(2, gibibytes(4))
	for range 8 {
		f.submitApp("borrower", "u", newAsk(1, gibibytes(1)))
	}
	f.planUntilIdle()
	f.submitApp("team.a", "u", newAsk(10, gibibytes(1)))
	f.submitApp("team.b", "u", newAsk(10, gibibytes(1)))
	testutil.AssertEqual(t, "the victims before the timeout", f.runPreemptionRounds(5), 0)
	testutil.AssertEqual(t, "the victim count", f.runPreemptionRounds(10), 6)
	testutil.AssertEqual(t, "the team's use", f.getQueueView("team").UsedResources, gibibytes(6))
}

func TestGuaranteeIsReclaimedUnderParentAtMax(t *testing.T) {
	f := newFixture(t, "queues: [{name: p, max: {mem: 4G}, queues: [{name: guaranteed, min: {mem: 2G}, "+
		"min_timeout: 0s}, {name: borrower}]}]")
	f.addNodes(2, gibibytes(16))
	f.submitApp("p.borrower", "u", newAsk(10, gibibytes(1)))
	f.planUntilIdle()
	guaranteedApp := f.submitApp("p.guaranteed", "u", newAsk(10, gibibytes(1)))
	testutil.AssertEqual(t, "the victim count", f.runPreemptionRounds(30), 2)
	testutil.AssertEqual(t, "the running task count", guaranteedApp.countRunningContainers(), 2)
}

func TestPreemptionForGangIsAtomic(t *testing.T) {
	for members, victims := range map[int32]int{4: 4, 5: 0} {
		f := newFixture(t, halfGuaranteedYAML)
		f.addNodes(4, gibibytes(2))
		f.submitApp("borrower", "u", newAsk(8, gibibytes(1)))
		f.planUntilIdle()
		gang := f.submitApp("guaranteed", "u", messages.Ask{ContainerCount: members, Size: gibibytes(1), IsGang: true})
		testutil.AssertEqual(t, "the victim count", f.runPreemptionRounds(30), victims)
		testutil.AssertEqual(t, "the members", gang.countRunningContainers(), victims)
	}
}

func TestFairOrderSelectsVictimsByMemoryOnly(t *testing.T) {
	for name, c := range map[string]struct {
		queue             string
		victim, preemptor messages.QueuePath
	}{
		"jobs in order":      {"{name: p, policy: fifo}", "p", "p"},
		"queues by capacity": {"{name: p, policy: capacity, queues: [a, b]}", "p.a", "p.b"},
	} {
		f := newFixture(t, "policy: fair\nshare_timeout: 1s\nqueues: ["+c.queue+"]")
		f.addNodes(1, newResources(100*messages.GiB, 4))
		f.submitApp(c.victim, "u").addRunningContainers("n0", 4, newResources(15*messages.GiB, 1))
		f.submitApp(c.preemptor, "u", newAsk(1, newResources(messages.GiB, 1)))
		testutil.AssertEqual(t,
			"among "+name+", the victims of a job that they would leave below its share of memory",
			f.runPreemptionRounds(30), 0)
	}
}

func TestNoPreemptionBetweenQueuesAtFairShare(t *testing.T) {
	f := newFixture(t, "share_timeout: 1s\nqueues: [{name: a, policy: fifo}, {name: b, policy: fifo}, "+
		"{name: protected, preemptible: false}]")
	f.addNodes(1, gibibytes(12))
	f.submitApp("protected", "u").addRunningContainers("n0", 2, gibibytes(1))
	for _, queue := range []messages.QueuePath{"a", "a", "b", "b", "b"} {
		f.submitApp(queue, "u").addRunningContainers("n0", 1, gibibytes(2))
	}
	f.submitApp("a", "u", newAsk(1, gibibytes(2)))
	testutil.AssertEqual(t, "the victim count", f.runPreemptionRounds(30), 0)
}

func TestSingleUnitShareIsNotRoundedToZero(t *testing.T) {
	f := newFixture(t, "share_timeout: 1s\nqueues: [a]")
	f.addNodes(1, newResources(100*messages.GiB, 100).With(messages.GPU, 3))
	size := newResources(messages.GiB, 1).With(messages.GPU, 1)
	f.submitApp("a", "u").addRunningContainers("n0", 1, gibibytes(1))
	f.submitApp("a", "u").addRunningContainers("n0", 2, size)
	f.submitApp("a", "u").addRunningContainers("n0", 1, size).setAsks(newAsk(5, size))
	testutil.AssertEqual(t, "the victims of a job that has its share of the GPUs", f.runPreemptionRounds(30), 0)
}

func TestNoPreemptionThatWouldBeReversed(t *testing.T) {
	f := newFixture(t, "share_timeout: 1s\nqueues: [{name: a, min: {cpu: 3}}, {name: b, min: {cpu: 3}}, {name: gpus}]")
	f.addNodes(1, newResources(100*messages.GiB, 6).With(messages.GPU, 3))
	for _, queue := range []messages.QueuePath{"a", "a", "a", "a", "a", "b"} {
		f.submitApp(queue, "u").addRunningContainers("n0", 1, newResources(messages.GiB, 1))
	}
	f.submitApp("gpus", "u", newAsk(1, newResources(messages.GiB, 1).With(messages.GPU, 1)))
	testutil.AssertEqual(t, "the victims for a queue with no share of the cores", f.runPreemptionRounds(30), 0)
}

func TestNoPreemptionIfUserLimitWouldBlockPreemptor(t *testing.T) {
	f := newFixture(t, "share_timeout: 1s\nshare_threshold: 1\nqueues: [{name: a, min: 10%, policy: fifo}]",
		withUserLimit(50, -1))
	f.addNodes(1, gibibytes(10))
	firstApp := f.submitApp("a", "ann").addRunningContainers("n0", 1, gibibytes(5))
	f.submitApp("a", "bob").addRunningContainers("n0", 5, gibibytes(1))
	firstApp.setAsks(newAsk(1, gibibytes(2)))
	testutil.AssertEqual(t, "the victim count", f.runPreemptionRounds(30), 0)
}
