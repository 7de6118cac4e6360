package policy

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const manyQueuesYAML = "queues: [q0, q1, q2, q3, q4, q5, q6, q7, q8, q9, other]\n"

func cores(count messages.Millicores) messages.Resources { return newResources(0, count) }

// newHalfFullCluster returns 20 nodes of 32 cores, each with a task of 16 cores that has no time limit.
func newHalfFullCluster(t *testing.T, yaml string) (f *fixture, service *testApp) {
	f = newFixture(t, yaml)
	f.addNodes(20, newResources(128*messages.GiB, 32))
	service = f.submitApp("q0", "service", messages.Ask{ContainerCount: 20, Size: cores(16), MaxPerNode: 1})
	f.planUntilIdle()
	return f, service
}

func (f *fixture) submitAndPlan(queue messages.QueuePath, user messages.UserName, ask messages.Ask) *testApp {
	j := f.submitApp(queue, user, ask)
	f.planUntilIdle()
	return j
}

func (f *fixture) countReservedNodes(matches func(*testApp) bool) (count int) {
	for _, j := range f.testApps {
		if matches(j) {
			count += len(j.report.Reservations)
		}
	}
	return count
}

func matchAnyApp(*testApp) bool { return true }

func TestReservationLimitsLeaveNodesToOtherJobs(t *testing.T) {
	for _, c := range []struct {
		settings                             string
		userCount, queueCount, expectedCount int
		expectedReason                       string
	}{
		{"", 1, 1, 2,
			"user u0 has reserved 2 of the 20 nodes of the default partition, and reservations.user_fraction"},
		{"", 1, 10, 2, "reservations.user_fraction allows 2"},
		{"", 20, 1, 5, "queue root.q0 has reserved 5 of the 20 nodes"},
		{"", 20, 10, 10, "reservations.total_fraction allows 10"},
		{"reservations: {user_fraction: 20%}", 1, 1, 4, "reservations.user_fraction allows 4"},
		{"policy: drf\nreservations: {user_fraction: 5%}", 1, 1, 1, "reservations.user_fraction allows 1"},
		{"policy: drf", 1, 1, 20, ""},
	} {
		f, _ := newHalfFullCluster(t, manyQueuesYAML+c.settings)
		var lastJob *testApp
		for i := range 20 {
			lastJob = f.submitAndPlan(messages.QueuePath(fmt.Sprint("q", i%c.queueCount)),
				messages.UserName(fmt.Sprint("u", i%c.userCount)), newAsk(1, cores(17)))
		}
		testutil.AssertEqual(t, fmt.Sprintf("the reserved node count of %+v", c), f.countReservedNodes(matchAnyApp),
			c.expectedCount)
		testutil.AssertContains(t, lastJob.getReasons()["reservation_limit"], c.expectedReason)
		smallJob := f.submitAndPlan("other", "bob", newAsk(20, cores(16)))
		testutil.AssertEqual(t, "the small job's task count", smallJob.countRunningContainers(), 20-c.expectedCount)
	}
}

func TestTakeoverEvensOutReservationsOfUsersAndQueues(t *testing.T) {
	f, _ := newHalfFullCluster(t, manyQueuesYAML+"reservations: {user_fraction: 1, total_fraction: 25%}")
	for range 10 {
		f.submitAndPlan("q1", "ann", newAsk(1, cores(17)))
	}
	otherUser, otherQueue := f.submitAndPlan("q1", "bob", newAsk(1, cores(17))),
		f.submitAndPlan("q2", "ann", newAsk(1, cores(17)))
	assertElements(t, "the reservation counts of the first job, another user, another queue and all jobs", []int{
		len(f.testApps[1].report.Reservations), len(otherUser.report.Reservations), len(otherQueue.report.Reservations),
		f.countReservedNodes(matchAnyApp),
	}, 1, 1, 1, 5)
}

func TestExplainReportsMinSizeForMissingReservation(t *testing.T) {
	f, _ := newHalfFullCluster(t, manyQueuesYAML+"reservations: {min_size: {cpu: 20}}")
	testutil.AssertContains(t, f.submitAndPlan("q1", "ann", newAsk(1, cores(17))).getReasons()["reservation_limit"],
		"cpu=17 is below reservations.min_size (cpu=20)")
}

// Jobs that can never start fill the reservation limits, and precede the large jobs. A stream of small tasks refills
// every core that becomes free. Each large job must start, and the limits must hold at every step.
func TestReservationLimitsHoldAndStarveNoLargeTask(t *testing.T) {
	const nodeCount, step, maxWait = 12, time.Minute, 12 * time.Hour
	for seed := range min(*propertySeeds, 24) {
		random := rand.New(rand.NewPCG(seed, 1))
		f := newFixture(t, manyQueuesYAML)
		pools := [][]messages.Label{{{Key: "pool", Value: "services"}}, {{Key: "pool", Value: "batch"}}}
		for i := range nodeCount {
			f.addNode(messages.NodeInfo{
				Name: messages.NodeName(fmt.Sprint("n", i)), Capacity: cores(4), Labels: pools[i/(nodeCount-3)],
			})
		}
		f.submitAndPlan("other", "service",
			messages.Ask{ContainerCount: nodeCount - 3, Size: cores(2), MaxPerNode: 1, RequiredLabels: pools[0]})
		stream := f.submitAndPlan("other", "stream", newAsk(1_000_000, cores(1)))
		userCount, queueCount := 1+random.IntN(8), 1+random.IntN(4)
		submitLargeJob := func(pool []messages.Label) *testApp {
			return f.submitAndPlan(messages.QueuePath(fmt.Sprint("q", random.IntN(queueCount))),
				messages.UserName(fmt.Sprint("u", random.IntN(userCount))),
				messages.Ask{ContainerCount: 1, Size: cores(3 + messages.Millicores(random.IntN(2))),
					RequiredLabels: pool})
		}
		for range pickRandom(random, 0, 10, 60) {
			submitLargeJob(pools[0])
		}
		waitingJobs := map[*testApp]bool{}
		for elapsed := time.Duration(0); elapsed < 30*step || len(waitingJobs) > 0; elapsed += step {
			if elapsed > maxWait {
				t.Fatalf("seed %d: %d large jobs have not started after %s", seed, len(waitingJobs), maxWait)
			}
			if elapsed < 30*step && random.IntN(5) == 0 {
				waitingJobs[submitLargeJob(pools[1])] = true
			}
			f.advanceClock(step)
			// Each node frees at most one core in a step, so only a reservation lets a large task fit.
			hasFreedCore := map[messages.NodeName]bool{}
			stream.endContainers(func(c messages.PlacedContainer) bool {
				shouldEnd := !hasFreedCore[c.Node] && f.now.Sub(c.GrantTime) >= time.Duration(1+c.Serial%5)*step
				hasFreedCore[c.Node] = hasFreedCore[c.Node] || shouldEnd
				return shouldEnd
			})
			f.planUntilIdle()
			f.checkIdleNodesAreWithinLimits(nodeCount)
			for _, j := range f.testApps {
				if waitingJobs[j] && j.hasStarted() {
					delete(waitingJobs, j)
					j.finish()
				}
			}
		}
	}
}

// checkIdleNodesAreWithinLimits checks the default limits, and that only reserved nodes have a free core.
func (f *fixture) checkIdleNodesAreWithinLimits(nodeCount int) {
	f.t.Helper()
	for _, j := range f.testApps {
		if len(j.report.Reservations) == 0 {
			continue
		}
		info := j.report.Info
		userCount := f.countReservedNodes(func(otherJob *testApp) bool {
			return otherJob.report.Info.User == info.User
		})
		queueCount := f.countReservedNodes(func(otherJob *testApp) bool {
			return otherJob.report.Info.Queue == info.Queue
		})
		if userCount > (nodeCount+9)/10 || queueCount > (nodeCount+3)/4 {
			f.t.Fatalf("user %s has reserved %d of %d nodes, and queue %s %d", info.User, userCount, nodeCount,
				info.Queue, queueCount)
		}
	}
	idleCount := 0
	for _, n := range f.nodes {
		if n.getFreeResources().CPU > 0 {
			idleCount++
		}
	}
	if reservedCount := f.countReservedNodes(matchAnyApp); idleCount > reservedCount || reservedCount > nodeCount/2 {
		f.t.Fatalf("%d of %d nodes have a free core, and %d are reserved", idleCount, nodeCount, reservedCount)
	}
}

func TestUserMaxStarvesNoLargeTask(t *testing.T) {
	configs := []string{
		"queues: [{name: p, queues: [{name: a, user_max: {mem: 10G}}, b]}]",
		"queues: [{name: p, user_max: {mem: 10G}, queues: [a, b]}]",
		"queues: [{name: p, max: {mem: 12G}, queues: [{name: a, user_max: {mem: 10G}}, b]}]",
	}
	for seed := range min(*propertySeeds, 36) {
		random := rand.New(rand.NewPCG(seed, 2))
		configIndex := random.IntN(len(configs))
		f := newFixture(t, pickRandom(random, "", "policy: drf\n", "policy: fair\n")+configs[configIndex])
		f.addNodes(2, gibibytes(100))
		taskDuration := pickRandom(random, 10*time.Second, 10*time.Minute, time.Hour)
		s := f.startTaskStream("p.a", taskDuration)
		largeQueue := messages.QueuePath("p.a")
		if configIndex == 1 {
			largeQueue = "p.b"
		}
		ask := pickRandom(random, newAsk(1, gibibytes(6)), newAsk(1, gibibytes(10)),
			messages.Ask{ContainerCount: 3, Size: gibibytes(2), IsGang: true})
		largeJob := f.submitApp(largeQueue, "small", ask)
		elapsed, maximum := s.runUntil(100*taskDuration, largeJob.hasStarted), time.Minute+3*taskDuration
		if elapsed > maximum {
			t.Errorf("seed %d: %d of %s waited %s; expected at most %s",
				seed, ask.ContainerCount, ask.Size, elapsed, maximum)
		}
		largeJob.finish()
		f.planUntilIdle()
		testutil.AssertEqual(t, "the small task count after the large job finishes", s.countRunningContainers(), 10)
	}
}

func TestUserMaxReservationBlocksOnlyItsUser(t *testing.T) {
	f := newFixture(t, "queues: [{name: a, user_max: {mem: 10G}}]")
	f.addNodes(2, gibibytes(100))
	s := f.startTaskStream("a", 10*time.Minute)
	largeJob := f.submitApp("a", "small", newAsk(1, gibibytes(8)))
	s.runUntil(time.Hour, func() bool { return s.countRunningContainers() == 8 })
	testutil.AssertContains(t, s.getReasons()["queue_order"],
		"reserves capacity under the user_max of small for "+largeJob.id.String())
	urgentJob := f.submitApp("a", "small")
	urgentJob.report.Info.Priority = 1
	urgentJob.setAsks(newAsk(1, gibibytes(1)))
	otherUser := f.submitAndPlan("a", "other", newAsk(10, gibibytes(1)))
	assertElements(t, "the task counts of the stream, a higher priority and another user", []int{
		s.countRunningContainers(), urgentJob.countRunningContainers(), otherUser.countRunningContainers(),
	}, 8, 1, 10)
}

func TestStalledGangYieldsToOtherUsersAndDoesNotStarve(t *testing.T) {
	for _, taskDuration := range []time.Duration{10 * time.Second, 10 * time.Minute, time.Hour} {
		f := newFixture(t, "")
		f.addNodes(1, gibibytes(20))
		service := f.submitAndPlan("default", "service", newAsk(1, gibibytes(15)))
		gang := f.submitAndPlan("default", "gang", messages.Ask{ContainerCount: 20, Size: gibibytes(1), IsGang: true})
		s := taskStream{f.submitAndPlan("default", "small", newAsk(100_000, gibibytes(1))), taskDuration}
		testutil.AssertEqual(t, "the small task count before the stall", s.countRunningContainers(), 0)
		for !s.hasStarted() && f.now.Sub(gang.report.Info.SubmitTime) < time.Minute {
			_, delay := f.Plan()
			f.advanceClock(min(delay, time.Minute))
			f.planUntilIdle()
		}
		testutil.AssertEqual(t, "the small task count during the stall", s.countRunningContainers(), 5)
		service.finish()
		if elapsed := s.runUntil(100*taskDuration, gang.hasStarted); elapsed > 4*taskDuration {
			t.Errorf("behind tasks of %s the gang waited %s; expected at most %s",
				taskDuration, elapsed, 4*taskDuration)
		}
	}
}
