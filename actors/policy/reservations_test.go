package policy

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (j *testApp) listReservedNodes() (nodes []messages.NodeName) {
	for _, res := range j.report.Reservations {
		nodes = append(nodes, res.Node)
	}
	return nodes
}

func TestV21ReservationThreshold(t *testing.T) {
	f := newFixture(t, "policy: fair", func(c *messages.Config) { c.Reservations.NodeFraction = 0.5 })
	f.addNodes(3, gibibytes(3))
	f.submitApp("default", "u").addRunningContainers("n0", 1, gibibytes(2)).addRunningContainers("n1", 1,
		gibibytes(2)).addRunningContainers("n2",
		1, gibibytes(2))
	j := f.submitApp("default", "u", newAsk(1, gibibytes(2)))
	var counts []int
	for _, node := range []messages.NodeName{"n0", "n1", "n2"} {
		f.sendHeartbeats(node)
		counts = append(counts, len(j.listReservedNodes()))
	}
	assertElements(t, "the reservations", counts, 1, 2, 2)
	f.addNode(messages.NodeInfo{Name: "n3", Capacity: gibibytes(3)})
	f.sendHeartbeats("n3", "n0", "n1", "n2")
	testutil.AssertEqual(t, "the node", j.report.Containers[0].Node, "n3")
	testutil.AssertEqual(t, "the reservations", len(j.listReservedNodes()), 0)
}

func TestV22ReservationsCountAsUsage(t *testing.T) {
	f := newFixture(t, "queues: [{name: a, min: 100%}]", withCapacityDefaults, withUserLimit(100, 1))
	f.addNodes(3, gibibytes(8))
	j := f.submitApp("a", "u", newKeyedAsk(1, 1, gibibytes(2)), newKeyedAsk(5, 2, gibibytes(3)),
		newKeyedAsk(10, 2, gibibytes(5)))
	var usage, reservedMemory, headroom, nodeAllocations []messages.MiB
	for _, node := range []messages.NodeName{"n0", "n0", "n1", "n0", "n2", "n1"} {
		f.sendHeartbeats(node)
		view := f.getQueueView("a")
		usage, reservedMemory = append(usage, (view.UsedResources.Mem+view.ReservedResources.Mem)/1024),
			append(reservedMemory, view.ReservedResources.Mem/1024)
		headroom = append(headroom, f.GetHeadroom(j.id).Mem/1024)
	}
	for _, n := range f.ListNodes(&messages.ListNodes{}).Nodes {
		nodeAllocations = append(nodeAllocations, n.UsedResources.Mem/1024)
	}
	assertElements(t, "the usages", usage, 2, 5, 8, 13, 18, 18)
	assertElements(t, "the reserved amounts", reservedMemory, 0, 0, 0, 5, 5, 0)
	assertElements(t, "the headrooms", headroom[2:], 16, 11, 6, 6)
	assertElements(t, "the usage per node", nodeAllocations, 5, 8, 5)
}

func TestV23MoveReservation(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(3, gibibytes(8))
	f.addNode(messages.NodeInfo{Name: "partitioned", Partition: "x", Capacity: gibibytes(8)})
	f.submitApp("default", "u").addRunningContainers("n0", 1, gibibytes(4)).addRunningContainers("n1", 1,
		gibibytes(4)).addRunningContainers("n2",
		1, gibibytes(4))
	j := f.submitApp("default", "u", newAsk(1, gibibytes(5)))
	competitor := f.submitApp("default", "u", newAsk(1, gibibytes(5)))
	f.sendHeartbeats("n0", "n1")
	assertElements(t, "the competitor's reservations", competitor.listReservedNodes(), "n1")
	nodeReservation := f.nodes["n0"].findNodeReservation()
	moveReservation := func(node messages.NodeName) bool {
		defer func() { f.deliverProposals(f.finalizeProposals()) }()
		return f.moveReservation(nodeReservation, f.nodes[node])
	}
	assertElements(t, "the moves to a reserved node and another partition",
		[]bool{moveReservation("n1"), moveReservation("partitioned")}, false, false)
	assertElements(t, "the reservations", j.listReservedNodes(), "n0")
	testutil.AssertEqual(t, "the move to a peer", moveReservation("n2"), true)
	assertElements(t, "the reservations on the source and the target", []*reservation{
		f.nodes["n0"].findNodeReservation(), f.nodes["n2"].findNodeReservation(),
	}, nil, nodeReservation)
	testutil.AssertEqual(t, "the job's reservation", j.report.Reservations[0],
		messages.Reservation{Node: "n2", Size: gibibytes(5)})
}

func newGrowthAsk(serial messages.Serial, node string, sizeIncrease messages.Resources) messages.Ask {
	return messages.Ask{
		Key: messages.GrowthKey(serial), ResizedSerial: serial, ContainerCount: 1, Size: sizeIncrease,
		Hosts:    newPreferences(node),
		IsStrict: true,
	}
}

func TestV32ResizeAllocatesOnSameNode(t *testing.T) {
	f := newFixture(t, "", withCapacityDefaults)
	f.addNodes(1, gibibytes(20))
	f.submitApp("default", "u", newGrowthAsk(1, "n0", gibibytes(2))).addRunningContainers("n0", 1, gibibytes(1))
	testutil.AssertEqual(t, "the pending amount", f.getQueueView("default").PendingResources, gibibytes(2))
	f.sendHeartbeats("n0")
	testutil.AssertEqual(t, "the free capacity", f.nodes["n0"].getFreeResources(), gibibytes(17))
}

func TestV33ResizeReservesNode(t *testing.T) {
	f := newFixture(t, "", withCapacityDefaults)
	f.addNodes(2, gibibytes(8))
	j := f.submitApp("default", "u", newGrowthAsk(1, "n0", gibibytes(6))).addRunningContainers("n0", 1,
		gibibytes(1)).addRunningContainers("n0", 1, gibibytes(2))
	f.sendHeartbeats("n0")
	view := f.getQueueView("default")
	assertElements(t, "reserved, pending, used and counted usage", []messages.Resources{
		view.ReservedResources, view.PendingResources, j.getUsage(), f.partitions[0].root.getUsage(),
	}, gibibytes(6), gibibytes(6), gibibytes(3), gibibytes(9))
	j.endContainers(func(c messages.PlacedContainer) bool { return c.Serial == 2 })
	f.sendHeartbeats("n0")
	assertElements(t, "the size, reserved and free", []messages.Resources{
		j.findContainer(1).Size, f.getQueueView("default").ReservedResources, f.nodes["n0"].getFreeResources(),
	}, gibibytes(7), gibibytes(0), gibibytes(1))
}

func TestUniformTaskSizesCreateNoReservations(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(4, gibibytes(4))
	for range 40 {
		f.submitApp("default", "u", newAsk(1, gibibytes(1)))
	}
	f.planUntilIdle()
	testutil.AssertEqual(t, "the reservations", f.getQueueView("default").ReservationCount, 0)
}

func TestBackfillRequiresTimeLimitBeforeReservedStart(t *testing.T) {
	f := newFixture(t, "")
	f.addNodes(1, gibibytes(4))
	submitWithLimit := func(size messages.MiB, limit time.Duration) *testApp {
		j := f.submitApp("default", "u", messages.Ask{ContainerCount: 1, Size: gibibytes(size), MaxRuntime: limit})
		f.planUntilIdle()
		return j
	}
	firstApp, largeApp := submitWithLimit(1, time.Hour), submitWithLimit(4, 0)
	unlimitedJob := submitWithLimit(1, 0)
	longJob, shortJob := submitWithLimit(1, 61*time.Minute), submitWithLimit(1, time.Hour)
	assertElements(t, "the running task count", []int{
		largeApp.countRunningContainers(), unlimitedJob.countRunningContainers(), longJob.countRunningContainers(),
		shortJob.countRunningContainers(),
	}, 0, 0, 0, 1)
	testutil.AssertEqual(t, "the estimate", f.Explain(largeApp.id, nil).EstimatedStart, f.now.Add(time.Hour))
	testutil.AssertEqual(t, "the estimate behind a task without a limit", f.Explain(longJob.id, nil).EstimatedStart, 0)
	f.advanceClock(time.Hour)
	firstApp.finish()
	shortJob.finish()
	f.planUntilIdle()
	testutil.AssertEqual(t, "the large job's tasks", largeApp.countRunningContainers(), 1)
}
