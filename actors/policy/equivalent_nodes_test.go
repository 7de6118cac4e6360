package policy

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestIdleReservedNodesShareOneSearchOfTheWaitingJobs(t *testing.T) {
	countOfferOperations := func(jobCount int) uint64 {
		const nodeCount = 200
		f := newFixture(t, "queues: [{name: default, policy: fifo}]")
		f.addNodes(nodeCount, cores(1))
		f.submitAndPlan("default", "u", messages.Ask{ContainerCount: 1, Size: cores(1), MaxRuntime: time.Hour})
		f.submitAndPlan("default", "u", messages.Ask{ContainerCount: nodeCount, Size: cores(1), IsGang: true})
		for range jobCount {
			f.submitAndPlan("default", "u", messages.Ask{ContainerCount: nodeCount, Size: cores(1), IsGang: true})
		}
		return f.countOperations(func() {
			f.partitions[0].reservingGang.markPartialNodesChanged()
			pass := allocationPass{Engine: f.Engine, partition: f.partitions[0]}
			pass.offerChangedNodes()
		})
	}
	assertWorkRatio(t, countOfferOperations(2), countOfferOperations(20), 2)
}

func TestAskAtItsMaxPerNodeIsOfferedAnEquivalentNode(t *testing.T) {
	// The nodes are offered in the order of their last grants, so each is first in one case.
	for _, isOwnNodeFirst := range []bool{false, true} {
		f := newFixture(t, "reservations: {mode: off}")
		f.addNodes(2, cores(2))
		fillCore := func(host string) *testApp {
			return f.submitAndPlan("default", "filler",
				messages.Ask{ContainerCount: 1, Size: cores(1), Hosts: newPreferences(host), IsStrict: true})
		}
		fillCore("n1")
		otherFiller := fillCore("n1")
		j := f.submitAndPlan("default", "u", messages.Ask{ContainerCount: 2, Size: cores(1), MaxPerNode: 1})
		ownFiller := fillCore("n0")
		if isOwnNodeFirst {
			f.placement.recordGrant(f.Engine, f.nodes["n1"])
		}
		testutil.AssertEqual(t, "the task count on full nodes", j.countRunningContainers(), 1)
		ownFiller.finish()
		otherFiller.finish()
		f.planUntilIdle()
		testutil.AssertEqual(t, "the task count", j.countRunningContainers(), 2)
	}
}
