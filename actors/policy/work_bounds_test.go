package policy

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// These tests bound the engine's work by Engine.operationCount, which does not depend on the machine.

func (f *fixture) countOperations(action func()) uint64 {
	firstCount := f.operationCount
	action()
	return f.operationCount - firstCount
}

func assertWorkRatio(t *testing.T, baseCount, otherCount uint64, maxRatio float64) {
	t.Helper()
	t.Logf("%d and %d operations", baseCount, otherCount)
	if baseCount == 0 || float64(otherCount) > maxRatio*float64(baseCount) {
		t.Errorf("the operation count is %d, expected at most %g times %d", otherCount, maxRatio, baseCount)
	}
}

func TestWaitingGangAddsNoWorkToUnrelatedJobs(t *testing.T) {
	const nodeCount, coreCount = 200, 16
	f := newFixture(t, "")
	f.addNodes(nodeCount, cores(coreCount))
	f.addNode(messages.NodeInfo{Name: "spare", Partition: "spare", Capacity: cores(1)})
	f.submitAndPlan("default", "u",
		messages.Ask{ContainerCount: nodeCount * coreCount, Size: cores(1), MaxRuntime: 9 * time.Hour})
	runUnrelatedJobs := func() {
		for range 50 {
			f.advanceClock(time.Minute)
			j := f.submitAndPlan("default", "u", messages.Ask{ContainerCount: 1, Size: cores(1), Partition: "spare"})
			testutil.AssertEqual(t, "the unrelated job's task count", j.countRunningContainers(), 1)
			j.finish()
		}
	}
	baseCount := f.countOperations(runUnrelatedJobs)
	gang := f.submitAndPlan("default", "u", messages.Ask{ContainerCount: 4 * coreCount, Size: cores(1), IsGang: true})
	testutil.AssertEqual(t, "the gang's reservation count", len(gang.report.Reservations), 4)
	runUnrelatedJobs() // The first plans review the new reservations.
	assertWorkRatio(t, baseCount, f.countOperations(runUnrelatedJobs), 1.5)
}

func TestGangReviewRateFallsWithItsCost(t *testing.T) {
	const nodeCount, coreCount = 1000, 64
	f := newFixture(t, "")
	f.addNodes(nodeCount, cores(coreCount))
	f.addNode(messages.NodeInfo{Name: "memory", Capacity: gibibytes(1)})
	f.submitAndPlan("default", "u",
		messages.Ask{ContainerCount: nodeCount * coreCount, Size: cores(1), MaxRuntime: time.Hour})
	searchCount := f.countOperations(func() {
		f.submitAndPlan("default", "u", messages.Ask{ContainerCount: coreCount, Size: cores(1), IsGang: true})
	})
	assertWorkRatio(t, searchCount, f.countOperations(func() {
		for range 20 {
			f.advanceClock(time.Second)
			f.submitAndPlan("default", "u", newAsk(1, gibibytes(1))).finish()
		}
	}), 4)
}

func newLabels(key string, value any) []messages.Label {
	return []messages.Label{{Key: key, Value: fmt.Sprint(value)}}
}

func TestStuckBacklogAddsNoWorkToUnrelatedArray(t *testing.T) {
	const openNodeCount, busyNodeCount = 50, 50
	openPool, busyPool := newLabels("pool", "open"), newLabels("pool", "busy")
	getBusyNode := func(index int) string { return fmt.Sprint("busy", index%busyNodeCount) }
	shapes := map[string]func(j *testApp, ask *messages.Ask, index int){
		"missing label": func(_ *testApp, ask *messages.Ask, _ int) { ask.RequiredLabels = newLabels("disk", "ssd") },
		"busy label":    func(_ *testApp, ask *messages.Ask, _ int) { ask.RequiredLabels = busyPool },
		"distinct labels": func(_ *testApp, ask *messages.Ask, index int) {
			ask.RequiredLabels = append(newLabels("os", "linux"), newLabels("name", getBusyNode(index))...)
		},
		"distinct hosts": func(_ *testApp, ask *messages.Ask, index int) {
			ask.Hosts, ask.IsStrict = newPreferences(getBusyNode(index), getBusyNode(index/busyNodeCount+1)), true
		},
		"distinct avoided hosts": func(j *testApp, _ *messages.Ask, index int) {
			j.report.Info.AvoidedNodes = []messages.NodeName{messages.NodeName(fmt.Sprint("absent", index))}
			for i := range openNodeCount {
				j.report.Info.AvoidedNodes = append(j.report.Info.AvoidedNodes,
					messages.NodeName(fmt.Sprint("open", i)))
			}
		},
		"label and max per node": func(_ *testApp, ask *messages.Ask, _ int) {
			ask.RequiredLabels, ask.MaxPerNode = busyPool, 1
		},
		"gangs with a label": func(_ *testApp, ask *messages.Ask, _ int) {
			ask.RequiredLabels, ask.IsGang, ask.ContainerCount = busyPool, true, 2
		},
		"labels among large tasks": func(_ *testApp, ask *messages.Ask, index int) {
			if ask.Size = cores(17); index%2 == 0 {
				ask.Size, ask.RequiredLabels = cores(1), busyPool
			}
		},
	}
	countArrayOperations := func(t *testing.T, addConstraint func(*testApp, *messages.Ask, int), jobCount int) uint64 {
		// Without reservations, the count has no constant part that could hide a growth.
		f := newFixture(t, "reservations: {mode: off}\nqueues: [{name: default, max: {mem: 50%}}]")
		service := f.submitApp("default", "service")
		addNode := func(name string, pool []messages.Label, usedCores messages.Millicores) {
			labels := append(append(newLabels("os", "linux"), newLabels("name", name)...), pool...)
			f.addNode(messages.NodeInfo{Name: messages.NodeName(name), Capacity: newResources(1024, 32),
				Labels: labels})
			service.addRunningContainers(messages.NodeName(name), 1, cores(usedCores))
		}
		for i := range openNodeCount {
			addNode(fmt.Sprint("open", i), openPool, 16)
			addNode(getBusyNode(i), busyPool, 32)
		}
		for index := range jobCount {
			j, ask := f.submitApp("default", messages.UserName(fmt.Sprint("u", index/2))), newAsk(1, cores(1))
			addConstraint(j, &ask, index)
			j.setAsks(ask)
		}
		f.planUntilIdle()
		return f.countOperations(func() {
			// The array is constrained too, and has more tasks than fit, so that it is blocked and waits for offers.
			array := f.submitAndPlan("default", "array",
				messages.Ask{ContainerCount: 4 * openNodeCount, Size: cores(8), RequiredLabels: openPool})
			array.endContainers(func(messages.PlacedContainer) bool { return true })
			f.planUntilIdle()
			testutil.AssertEqual(t, "the array's task count", array.countRunningContainers(), 2*openNodeCount)
			array.finish()
			f.planUntilIdle()
		})
	}
	for name, addConstraint := range shapes {
		t.Run(name, func(t *testing.T) {
			assertWorkRatio(t, countArrayOperations(t, addConstraint, 100),
				countArrayOperations(t, addConstraint, 1000), 1.5)
		})
	}
}

func TestGangStartWorkIsLinear(t *testing.T) {
	countGangOperations := func(memberCount int) uint64 {
		f := newFixture(t, "")
		f.addNodes(memberCount, cores(64))
		blockingJobs := make([]*testApp, memberCount)
		for i := range blockingJobs {
			blockingJobs[i] = f.submitApp("default", "u",
				messages.Ask{ContainerCount: 1, Size: cores(40), MaxRuntime: time.Hour})
		}
		f.planUntilIdle()
		return f.countOperations(func() {
			gang := f.submitAndPlan("default", "u",
				messages.Ask{ContainerCount: int32(memberCount), Size: cores(40), IsGang: true})
			for _, j := range blockingJobs {
				j.finish()
				f.planUntilIdle()
			}
			testutil.AssertEqual(t, "the gang's task count", gang.countRunningContainers(), memberCount)
		})
	}
	assertWorkRatio(t, countGangOperations(100), countGangOperations(1000), 12)
}

func TestBlockingAllAsksTakesWorkProportionalToTheirNumber(t *testing.T) {
	countWork := func(userCount int) uint64 {
		f := newFixture(t, "")
		f.addNodes(1, cores(2))
		f.submitAndPlan("default", "service", newAsk(1, cores(1)))
		f.submitAndPlan("default", "holder", newAsk(1, cores(2)))
		// Each user's first job is too large for the free core, and the others find it reserved.
		for i := range 4 * userCount {
			size := cores(1)
			if i < userCount {
				size = cores(2)
			}
			f.submitApp("default", messages.UserName(fmt.Sprint("user", i%userCount)), newAsk(1, size))
		}
		return f.countOperations(f.planUntilIdle)
	}
	assertWorkRatio(t, countWork(500), countWork(2000), 4)
}
