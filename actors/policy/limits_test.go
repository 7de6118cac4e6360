package policy

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (j *testApp) getUserLimitGiB() messages.MiB {
	j.fixture.refreshIndexes()
	limit, _ := j.fixture.apps[j.id].states[0].userState.getUserLimit()
	return limit.Mem / messages.GiB
}

func TestV16UserLimits(t *testing.T) {
	f := newFixture(t, "queues: [{name: a, min: 8.5%}]", withCapacityDefaults, withUserLimit(50, 2))
	f.addNodes(2, gibibytes(8))
	u0, u1 := f.submitApp("a", "u0", newAsk(2, gibibytes(3))), f.submitApp("a", "u1", newAsk(2, gibibytes(1)))
	listUsages := func() []messages.Resources { return []messages.Resources{u0.getUsage(), u1.getUsage()} }
	f.sendHeartbeats("n0")
	assertElements(t, "the usage per user", listUsages(), gibibytes(3), gibibytes(0))
	f.sendHeartbeats("n0")
	assertElements(t, "the usage per user", listUsages(), gibibytes(3), gibibytes(1))
	testutil.AssertEqual(t, "the limit", u0.getUserLimitGiB(), 3)
	f.sendHeartbeats("n1")
	assertElements(t, "the usage per user", listUsages(), gibibytes(6), gibibytes(1))
}

func TestV17UserLimitTracksActiveUsers(t *testing.T) {
	f := newFixture(t, "queues: [{name: a, min: 100%}]", withCapacityDefaults, withUserLimit(0, 1))
	f.addNodes(1, gibibytes(24))
	firstApp := f.submitApp("a", "u0", newAsk(1, gibibytes(1))).addRunningContainers("n0", 10, gibibytes(1))
	f.submitApp("a", "u1", newAsk(1, gibibytes(1)))
	f.submitApp("a", "u2", newAsk(1, gibibytes(1)))
	testutil.AssertEqual(t, "the limit with three active users", firstApp.getUserLimitGiB(), 4)
	f.submitApp("a", "u3", newAsk(1, gibibytes(1)))
	testutil.AssertEqual(t, "the limit with four active users", firstApp.getUserLimitGiB(), 3)
}

func TestV18QueueMaxAppliesToEveryResource(t *testing.T) {
	f := newFixture(t, "queues: [{name: a, min: 80%, max: 99%}]", withCapacityDefaults, withUserLimit(100, 10),
		func(c *messages.Config) { c.Calculator = messages.ByDominant })
	f.addNodes(1, newResources(100*1024, 100))
	j := f.submitApp("a", "u", newAsk(1, newResources(90*1024, 10)))
	f.sendHeartbeats("n0")
	j.setAsks(newKeyedAsk(1, 1, newResources(10*1024, 10)))
	f.sendHeartbeats("n0")
	testutil.AssertEqual(t, "the running task count", j.countRunningContainers(), 1)
	if reasons := j.getReasons()["queue_limit"]; !strings.Contains(reasons, "mem=90G of its maximum mem=99G") {
		t.Errorf("the reason is %q", reasons)
	}
}

func TestV19MasterLimitsByCapacity(t *testing.T) {
	f := newFixture(t, "queues: [{name: a, min: 10%}]", withCapacityDefaults, withUserLimit(50, 5))
	f.addNodes(10, gibibytes(8))
	getLimits := func() []messages.Resources {
		us := f.apps[1].states[0].userState
		queueLimit, _ := us.leaf.getMasterLimit()
		return []messages.Resources{queueLimit, us.getUserMasterLimit(queueLimit)}
	}
	for _, user := range []messages.UserName{"u0", "u0", "u1", "u1"} {
		f.submitApp("a", user, newMasterAsk(gibibytes(2)))
		f.planUntilIdle()
		if user == "u0" {
			assertElements(t, "the limits with one user", getLimits(), gibibytes(8), gibibytes(4))
		}
	}
	assertElements(t, "the limits with two users", getLimits(), gibibytes(8), gibibytes(2))
	testutil.AssertEqual(t, "the masters", f.getQueueView("a").MasterUsage, gibibytes(6))
	if reasons := f.testApps[3].getReasons()["master_limit"]; !strings.Contains(reasons, "of u1") {
		t.Errorf("the reason is %q", reasons)
	}
	f.testApps[2].finish()
	f.planUntilIdle()
	testutil.AssertEqual(t, "the fourth job's container count", f.testApps[3].countRunningContainers(), 1)
}

func TestV20MasterLimitsByShare(t *testing.T) {
	f := newFixture(t, "queues: [{name: capped, weight: 0, max: {mem: 4G, cpu: 4}}, {name: open, "+
		"weight: 0}, {name: other}]",
		func(c *messages.Config) { c.Allocation.Min = newResources(1024, 1) })
	f.addNodes(1, newResources(20480, 20))
	getLimit := func(queue messages.QueuePath) messages.Resources {
		j := f.submitApp(queue, "u", newMasterAsk(newResources(1024, 1)))
		f.refreshIndexes()
		limit, _ := j.getAsk(messages.MasterKey).appState.getLeaf().getMasterLimit()
		return limit
	}
	testutil.AssertEqual(t, "the limit under a maximum", getLimit("capped"), newResources(2048, 2))
	f.submitApp("other", "u").addRunningContainers("n0", 1, newResources(1024, 1))
	testutil.AssertEqual(t, "the limit without a maximum", getLimit("open"), newResources(9728, 10))
}

func TestV28Headroom(t *testing.T) {
	for order, expected := range map[messages.Order]messages.Resources{
		messages.OrderDRF: newResources(2048, 0), messages.OrderFair: newResources(2048, 1),
		messages.OrderFIFO: newResources(2048, 1),
	} {
		testutil.AssertEqual(t, string(order),
			computeFairHeadroom(orderings.findStrategy(order).getTraits().resources, newResources(4096, 2),
				newResources(5120, 3), newResources(2048, 2), newResources(6144, 6)), expected)
	}
}

func TestV29HeadroomExcludesAvoidedNodes(t *testing.T) {
	f := newFixture(t, "")
	f.addNode(messages.NodeInfo{Name: "n1", Capacity: newResources(8192, 8)})
	f.addNode(messages.NodeInfo{Name: "n2", Capacity: newResources(4096, 4)})
	j := f.submitApp("default", "u", newAsk(1, gibibytes(1)))
	headroomAvoiding := func(nodes ...messages.NodeName) messages.Resources {
		j.report.Info.AvoidedNodes = nodes
		j.sendReport()
		return f.GetHeadroom(j.id)
	}
	assertElements(t, "the headrooms", []messages.Resources{
		headroomAvoiding("n1"), headroomAvoiding("n2"), headroomAvoiding(),
	}, newResources(4096, 4), newResources(8192, 8), newResources(12288, 12))
}

func withSharedPartition(c *messages.Config) {
	c.Partitions = []messages.PartitionSettings{{Name: "x", IsShared: true}}
}

func newPercentAmount(value float64) messages.Amount {
	return messages.Amount{Bounds: []messages.ResourceBound{{IsPercent: true, Percent: value}}}
}

func TestV30SharedPartitionLendsOnlyToWorkers(t *testing.T) {
	halfOfX := forEachQueue(func(q *messages.Queue) {
		q.Partitions = []messages.PartitionLimits{{Partition: "x", Max: newPercentAmount(50)}}
	})
	f := newFixture(t, "", withCapacityDefaults, withSharedPartition, halfOfX)
	f.addNode(messages.NodeInfo{Name: "lender", Partition: "x", Capacity: gibibytes(10)})
	f.addNode(messages.NodeInfo{Name: "plain", Capacity: gibibytes(10)})
	j := f.submitApp("default", "u", newAsk(10, gibibytes(1)))
	f.planUntilIdle()
	testutil.AssertEqual(t, "the usage of x while the default partition has free capacity",
		f.getQueueViewIn("x", "default").UsedResources, gibibytes(0))
	j.setAsks(newAsk(20, gibibytes(1)))
	f.planUntilIdle()
	testutil.AssertEqual(t, "the usage of x, whose maximum is 5G", f.getQueueViewIn("x", "default").UsedResources,
		gibibytes(10))
	testutil.AssertEqual(t, "the borrowed container count",
		j.countContainers(func(c messages.PlacedContainer) bool { return c.IsBorrowed }), 10)

	leaf := f.submitApp("default", "u", messages.Ask{ContainerCount: 1, Size: gibibytes(1), Partition: "x"})
	j.endContainers(func(c messages.PlacedContainer) bool { return c.IsBorrowed && c.Serial > 14 })
	f.planUntilIdle()
	assertElements(t, "the tasks of x's own job and of the borrower",
		[]int{leaf.countRunningContainers(), j.countRunningContainers()}, 1, 19)

	f = newFixture(t, "", withCapacityDefaults, withSharedPartition)
	f.addNode(messages.NodeInfo{Name: "lender", Partition: "x", Capacity: gibibytes(8)})
	j = f.submitApp("default", "u", newMasterAsk(gibibytes(1)))
	f.planUntilIdle()
	testutil.AssertEqual(t, "the containers", j.countRunningContainers(), 0)
	reasons := j.getReasons()["no_node"]
	if !strings.Contains(reasons, "lender") || !strings.Contains(reasons, "never to a master") {
		t.Errorf("the reason is %q", reasons)
	}
}

func TestV31PartitionChangeMovesUsage(t *testing.T) {
	halfOfGPU := forEachQueue(func(q *messages.Queue) {
		q.Partitions = []messages.PartitionLimits{{Partition: "gpu", Min: newPercentAmount(50)}}
	})
	f := newFixture(t, "", withCapacityDefaults, halfOfGPU)
	info := messages.NodeInfo{Name: "n", Partition: "gpu", Capacity: gibibytes(24)}
	f.addNode(info)
	masterRequest, worker := newMasterAsk(gibibytes(1)), newAsk(1, gibibytes(2))
	masterRequest.Partition, worker.Partition = "gpu", "gpu"
	j := f.submitApp("default", "u", masterRequest, worker)
	f.planUntilIdle()
	testutil.AssertEqual(t, "the guarantee", f.getQueueViewIn("gpu", "default").Min, gibibytes(12))
	testutil.AssertEqual(t, "the queue percent", f.Explain(j.id, nil).QueuePercent, 25)
	info.Partition = "y"
	f.addNode(info)
	y := f.getQueueViewIn("y", "default")
	assertElements(t, "usage in gpu, in y, and by masters", []messages.Resources{
		f.getQueueViewIn("gpu", "default").UsedResources, y.UsedResources, y.MasterUsage,
	}, gibibytes(0), gibibytes(3), gibibytes(1))
}

func TestRunningLimitsAdmitOldestEligibleApp(t *testing.T) {
	f := newFixture(t, "queues: [{name: p, max_running_apps: 2, queues: [{name: a, "+
		"max_running_apps_per_user: 1}, {name: b}]}]")
	f.addNodes(1, gibibytes(100))
	firstApp := f.submitApp("p.a", "ann", newAsk(1, gibibytes(1)))
	sameUser := f.submitApp("p.a", "ann", newAsk(1, gibibytes(1)))
	secondApp, lastApp := f.submitApp("p.b", "ann", newAsk(1, gibibytes(1))),
		f.submitApp("p.a", "bob", newAsk(1, gibibytes(1)))
	f.planUntilIdle()
	assertElements(t, "the running task count", []int{
		firstApp.countRunningContainers(), sameUser.countRunningContainers(), secondApp.countRunningContainers(),
		lastApp.countRunningContainers(),
	}, 1, 0, 1, 0)
	reasons := sameUser.getReasons()["running_limit"]
	if !strings.Contains(reasons, "max_running_apps_per_user is 1") || !strings.Contains(reasons, "max_running_apps is 2") {
		t.Errorf("both limits should be named in %q", reasons)
	}
	secondApp.finish()
	f.planUntilIdle()
	assertElements(t, "the running task count",
		[]int{sameUser.countRunningContainers(), lastApp.countRunningContainers()}, 0, 1)
}
