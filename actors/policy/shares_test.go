package policy

import (
	"testing"

	"github.com/heddle-scheduler/heddle/actors/policy/treap"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestV7ComputeShares(t *testing.T) {
	equalWeights := []float64{1, 1, 1, 1}
	unequalWeights := []float64{2, 1, 1, 0.5}
	zeroAmounts := make([]int64, 4)
	unboundedLimits := []int64{1000, 1000, 1000, 1000}
	for _, c := range []struct {
		total               int64
		weights             []float64
		mins, maxes, shares []int64
	}{
		{40, equalWeights, zeroAmounts, unboundedLimits, []int64{10, 10, 10, 10}},
		{40, equalWeights, zeroAmounts, []int64{100, 50, 11, 3}, []int64{13, 13, 11, 3}},
		{40, equalWeights, []int64{20, 18, 0, 2}, unboundedLimits, []int64{20, 18, 0, 2}},
		{45, unequalWeights, zeroAmounts, unboundedLimits, []int64{20, 10, 10, 5}},
		{45, unequalWeights, zeroAmounts, []int64{10, 11, 30, 20}, []int64{10, 11, 16, 8}},
		{45, unequalWeights, []int64{20, 0, 5, 15}, unboundedLimits, []int64{20, 5, 5, 15}},
		{40, []float64{1e-300, 1e300, 0, 1}, zeroAmounts, []int64{1000, 10, 1000, 20}, []int64{10, 10, 0, 20}},
	} {
		shareInputs := make([]shareInput, 4)
		for i := range shareInputs {
			shareInputs[i] = shareInput{c.weights[i], c.mins[i], c.maxes[i]}
		}
		assertElements(t, "the shares", computeShares(c.total, shareInputs), c.shares...)
	}
}

func (f *fixture) getMemoryShares(paths ...messages.QueuePath) (shares []messages.MiB) {
	for _, path := range paths {
		shares = append(shares, f.getQueueView(path).Share.Mem)
	}
	return shares
}

func (f *fixture) activateQueues(paths ...messages.QueuePath) {
	for _, path := range paths {
		f.submitApp(path, "u", newAsk(1, gibibytes(1)))
	}
}

func TestV8SharesRoundUpAndWeightZeroGetsItsMinimum(t *testing.T) {
	f := newFixture(t, "policy: fair\nqueues: [{name: a}, {name: b}, {name: c}]")
	f.addNodes(1, gibibytes(10))
	f.activateQueues("a", "b", "c")
	assertElements(t, "the shares", f.getMemoryShares("a", "b", "c"), 3414, 3414, 3414)

	f = newFixture(t, "policy: fair\nqueues: [{name: a, weight: 0, min: {mem: 1M}}, {name: b, weight: 0, min: {mem: 1M}}]")
	f.addNodes(1, gibibytes(8))
	f.activateQueues("a", "b")
	assertElements(t, "the shares", f.getMemoryShares("a", "b"), 1, 1)
}

func TestV9InstantaneousAndSteadyShares(t *testing.T) {
	f := newFixture(t, `
policy: fair
queues:
  - {name: default}
  - {name: A, weight: 8, queues: [{name: A1}, {name: A2}, {name: A3}, {name: A4}]}
  - {name: B, queues: [{name: B1}, {name: B2}]}`)
	f.addNodes(1, gibibytes(16))
	checkSteady := func() {
		assertElements(t, "the steady shares", []messages.MiB{
			f.getQueueView("A.A1").SteadyShare.Mem, f.getQueueView("A.A4").SteadyShare.Mem,
			f.getQueueView("B.B2").SteadyShare.Mem,
		}, 3277, 3277, 819)
	}
	f.activateQueues("A.A1")
	assertElements(t, "the shares", f.getMemoryShares("A.A1", "A.A2"), 16384, 0)
	checkSteady()
	f.activateQueues("A.A2", "B.B1", "default")
	assertElements(t, "the shares", f.getMemoryShares("A.A1", "A.A2", "B.B1"), 6554, 6554, 1638)
	checkSteady()
}

func TestV10FairOrder(t *testing.T) {
	x := computeFairRank(&rankInput{
		usedResources: newResources(8, 0), min: newResources(10, 0), demand: newResources(1000, 0), weight: 1,
	})
	y := computeFairRank(&rankInput{
		usedResources: newResources(50, 0), min: newResources(100, 0), demand: newResources(1000, 0), weight: 1,
	})
	testutil.AssertEqual(t, "Y before X", y.Less(&x), true)
	testutil.AssertEqual(t, "the size-based weight", getSizeBasedWeight(newResources(1023, 0)), 10)
}

func TestV11DominantResourceOrder(t *testing.T) {
	for _, pair := range [][2]rankInput{
		{{usedResources: newResources(4000, 3), weight: 1}, {usedResources: newResources(2000, 5), weight: 1}},
		{{usedResources: newResources(2000, 5), min: newResources(0, 6), weight: 1},
			{usedResources: newResources(4000, 3), weight: 1}},
		{{usedResources: newResources(3000, 1), weight: 2}, {usedResources: newResources(2000, 1), weight: 1}},
	} {
		x, y := computeDRFRank(&pair[0], newResources(8000, 8)), computeDRFRank(&pair[1], newResources(8000, 8))
		if !x.Less(&y) {
			t.Errorf("%+v does not sort before %+v", pair[0], pair[1])
		}
	}
}

func TestV12DominantResourceFairness(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(1, newResources(18*1024, 9))
	a := f.submitApp("default", "a", newAsk(100, newResources(4096, 1)))
	b := f.submitApp("default", "b", newAsk(100, newResources(1024, 3)))
	f.planUntilIdle()
	assertElements(t, "the running task count", []int{a.countRunningContainers(), b.countRunningContainers()}, 3, 2)
}

func TestV13OffersFollowQueueHierarchy(t *testing.T) {
	f := newFixture(t, "policy: fair\nqueues: [{name: F, policy: fifo}, {name: P, queues: [{name: a}, {name: b}]}]")
	f.addNodes(2, newResources(8192, 8))
	for _, queue := range []messages.QueuePath{"F", "P.a", "P.b", "F"} {
		f.submitApp(queue, "u", newAsk(4, newResources(1024, 1)))
	}
	for _, expected := range [][]int{{2, 1, 1, 0}, {4, 2, 2, 0}, {4, 3, 3, 2}, {4, 4, 4, 4}} {
		f.sendHeartbeats("n0", "n1", "n0", "n1")
		assertElements(t, "the running task count", []int{
			f.testApps[0].countRunningContainers(), f.testApps[1].countRunningContainers(),
			f.testApps[2].countRunningContainers(),
			f.testApps[3].countRunningContainers(),
		}, expected...)
	}
}

func TestV15FirstInFirstOut(t *testing.T) {
	f := newFixture(t, "reservations: {mode: off}\nqueues: [{name: default, policy: fifo}]")
	f.addNodes(1, gibibytes(8))
	olderApp := f.submitApp("default", "u", newAsk(3, gibibytes(3)))
	newerApp := f.submitApp("default", "u", newAsk(4, gibibytes(1)))
	f.planUntilIdle()
	assertElements(t, "the running task count",
		[]int{olderApp.countRunningContainers(), newerApp.countRunningContainers()}, 2, 2)
	testutil.AssertEqual(t, "the headroom", f.GetHeadroom(newerApp.id), gibibytes(0))
}

func TestCapacityOrder(t *testing.T) {
	orderedRanks := []treap.Rank{
		computeCapacityRank(0.1, 0.5, 9), // This queue is below its guarantee and has a priority.
		computeCapacityRank(0, 0.5, 0),   // With zero usage, the larger guarantee is first.
		computeCapacityRank(0, 0.2, 0),
		computeCapacityRank(0.1, 0.2, 0),
		computeCapacityRank(0.9, 0.3, 9), // Priority does not overtake queues below their guarantee.
		computeCapacityRank(0.4, 0.3, 0),
		computeCapacityRank(0, 0, 0),
	}
	for i := range orderedRanks[1:] {
		if !orderedRanks[i].Less(&orderedRanks[i+1]) {
			t.Errorf("rank %d does not sort before the next", i)
		}
	}
}

func TestHeadroomOfInactiveAppAssumesActiveShare(t *testing.T) {
	f := newFixture(t, "queues: [a, b]")
	f.addNodes(1, newResources(16*messages.GiB, 16))
	idleApp := f.submitApp("a", "u")
	testutil.AssertEqual(t, "the headroom on an idle cluster", f.GetHeadroom(idleApp.id), newResources(16*messages.GiB, 16))
	f.submitApp("b", "u").addRunningContainers("n0", 1, newResources(messages.GiB, 1))
	testutil.AssertEqual(t, "the headroom beside another queue", f.GetHeadroom(idleApp.id), newResources(8*messages.GiB, 8))
	testutil.AssertEqual(t, "that queue's share", f.getQueueView("b").Share, newResources(16*messages.GiB, 16))
}
