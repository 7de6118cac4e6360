package policy

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var propertySeeds = flag.Uint64("seeds", 150, "number of random clusters on which each property is checked")

// randomCluster is a random queue tree with a random workload, and a model of both that is independent of the engine.
type randomCluster struct {
	*fixture
	random *rand.Rand
	leaves []messages.QueuePath
	infos  []messages.NodeInfo
}

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newRandomCluster(t *testing.T, seed uint64, change func(*randomCluster, *messages.Config)) *randomCluster {
	w := &randomCluster{random: rand.New(rand.NewPCG(seed, 0))}
	w.fixture = newFixture(t, "", func(c *messages.Config) {
		c.Queues, c.Placement = c.Queues[:1], pickRandom(w.random, messages.Spread, messages.Pack)
		w.addRandomQueues(c, messages.RootQueue, 2)
		change(w, c)
	})
	for i := range 1 + w.random.IntN(6) {
		w.addRandomNode(i)
	}
	return w
}

func (w *randomCluster) addRandomNode(i int) {
	info := messages.NodeInfo{
		Name: messages.NodeName(fmt.Sprint("n", i)),
		Capacity: newResources(pickRandom[messages.MiB](w.random, 8, 16, 32)*1024,
			pickRandom[messages.Millicores](w.random, 4, 8)),
	}
	info.Capacity = info.Capacity.With("licence", int64(w.random.IntN(3)))
	info.Capacity.GPU = int64(w.random.IntN(3))
	info.Labels = []messages.Label{{Key: "disk", Value: pickRandom(w.random, "fast", "slow")}}
	w.infos = append(w.infos, info)
	w.addNode(info)
}

func (w *randomCluster) addRandomQueues(c *messages.Config, parent messages.QueuePath, depth int) {
	count := 1 + w.random.IntN(3)
	for i := range count {
		q := messages.NewQueue(parent + messages.QueuePath(fmt.Sprint(".q", i)))
		q.Weight, q.MinTimeout = pickRandom(w.random, 0, 0.5, 1, 1, 3, 1e9), 0
		if w.random.IntN(3) == 0 {
			q.Max = newPercentAmount(float64(30 + w.random.IntN(70)))
		}
		if w.random.IntN(2) == 0 {
			q.Min = newPercentAmount(float64(w.random.IntN(100 / count)))
		}
		if w.random.IntN(5) == 0 {
			q.UserMax.Bounds = []messages.ResourceBound{{Resource: messages.CPU, Value: 5000}}
		}
		q.IsParent = depth > 1 && w.random.IntN(2) == 0
		if !q.IsParent {
			q.Order = pickRandom(w.random, messages.OrderFairShare, messages.OrderDRF, messages.OrderFair,
				messages.OrderFIFO)
			w.leaves = append(w.leaves, q.Path)
		}
		c.Queues = append(c.Queues, q)
		if q.IsParent {
			w.addRandomQueues(c, q.Path, depth-1)
		}
	}
}

func (w *randomCluster) submitRandom() {
	request := newAsk(1+w.random.Int32N(12),
		newResources(pickRandom[messages.MiB](w.random, 512, 1024, 3072, 8192),
			pickRandom[messages.Millicores](w.random, 1, 1, 2, 3)))
	switch w.random.IntN(8) {
	case 0:
		request.Size.GPU = 1
	case 1:
		request.Size = request.Size.With("licence", 1)
	case 2:
		request.RequiredLabels = []messages.Label{{Key: "disk", Value: "fast"}}
	case 3:
		request.MaxPerNode = 1
	}
	w.submitApp(pickRandom(w.random, w.leaves...), pickRandom[messages.UserName](w.random, "ann", "bob"), request)
}

// applyRandomChanges applies one to three random changes, and then plans until idle.
func (w *randomCluster) applyRandomChanges() {
	for range 1 + w.random.IntN(3) {
		switch action := w.random.IntN(20); {
		case action < 7 || len(w.testApps) == 0:
			w.submitRandom()
		case action == 7:
			w.addRandomNode(len(w.infos))
		case action == 8:
			pickRandom(w.random, w.testApps...).finish()
		default:
			pickRandom(w.random, w.testApps...).endContainers(func(messages.PlacedContainer) bool {
				return w.random.IntN(2) == 0
			})
		}
	}
	w.advanceClock(time.Second)
	w.planUntilIdle()
}

func (w *randomCluster) getTotalCapacity() (sum messages.Resources) {
	for _, info := range w.infos {
		sum = sum.Add(info.Capacity)
	}
	return sum
}

func (w *randomCluster) sumUsage(matches func(*testApp, messages.PlacedContainer) bool) (sum messages.Resources) {
	for _, j := range w.testApps {
		for _, c := range j.report.Containers {
			if matches(j, c) {
				sum = sum.Add(c.Size)
			}
		}
	}
	return sum
}

func (w *randomCluster) getQueueUsage(path messages.QueuePath, user messages.UserName) messages.Resources {
	return w.sumUsage(func(j *testApp, _ messages.PlacedContainer) bool {
		return j.report.Info.Queue.IsWithin(path) && (user == "" || j.report.Info.User == user)
	})
}

func (w *randomCluster) getFreeOn(info messages.NodeInfo) messages.Resources {
	return info.Capacity.Sub(w.sumUsage(func(_ *testApp, c messages.PlacedContainer) bool { return c.Node == info.Name }))
}

func (w *randomCluster) getBounds(path messages.QueuePath) messages.Bounds {
	return messages.ResolveBounds(w.config.GetChain(path), "", w.getTotalCapacity())
}

// isWithinMaximums reports whether j's queues and user stay within their maximums after allocating extraResources.
func (w *randomCluster) isWithinMaximums(j *testApp, extraResources messages.Resources) bool {
	return !slices.ContainsFunc(w.config.GetChain(j.report.Info.Queue), func(q messages.Queue) bool {
		bounds := w.getBounds(q.Path)
		return !w.getQueueUsage(q.Path, "").Add(extraResources).Fits(bounds.Max) ||
			!w.getQueueUsage(q.Path, j.report.Info.User).Add(extraResources).Fits(bounds.UserMax)
	})
}

func (w *randomCluster) checkMaximums() {
	for _, info := range w.infos {
		if freeResources := w.getFreeOn(info); freeResources != freeResources.Max(messages.Resources{}) {
			w.t.Fatalf("%s is overcommitted: free is %s", info.Name, freeResources)
		}
	}
	for _, j := range w.testApps {
		if !j.report.IsFinished && !w.isWithinMaximums(j, messages.Resources{}) {
			w.t.Fatalf("a maximum of queue %s is exceeded", j.report.Info.Queue)
		}
	}
}

func (w *randomCluster) checkWorkConservation() {
	appByReservedNode := map[messages.NodeName]*testApp{}
	for _, j := range w.testApps {
		for _, node := range j.listReservedNodes() {
			if appByReservedNode[node] != nil {
				w.t.Fatalf("%s is reserved twice", node)
			}
			appByReservedNode[node] = j
		}
	}
	for _, j := range w.testApps {
		for _, request := range j.report.Asks {
			for _, info := range w.infos {
				countOnNode := j.countContainers(func(c messages.PlacedContainer) bool { return c.Node == info.Name })
				isEligible := (request.RequiredLabels == nil || request.RequiredLabels[0] == info.Labels[0]) &&
					(request.MaxPerNode == 0 || countOnNode == 0) &&
					(appByReservedNode[info.Name] == nil || appByReservedNode[info.Name] == j)
				if request.ContainerCount > 0 && isEligible && request.Size.Fits(w.getFreeOn(info)) &&
					w.isWithinMaximums(j, request.Size) {
					w.t.Fatalf("%s is idle while %s requests %s: %v", info.Name, j.id, request.Size, j.getReasons())
				}
			}
		}
	}
}

// checkShares checks the bounds and sums of the fair shares, with a rounding tolerance of one unit per child.
func (w *randomCluster) checkShares() {
	views := w.ListQueues("").Queues
	for _, parent := range views {
		var sum, maxTotal, minMemory messages.MiB
		children := messages.MiB(0)
		for _, child := range views {
			if child.Path.Parent() != parent.Path ||
				w.partitions[0].ensureQueueState(w.queues[child.Path]).activeAppCount == 0 {
				continue
			}
			if !child.Share.Fits(child.Max) || parent.Share.Mem > 0 && child.Share.Mem < child.Min.Mem {
				w.t.Fatalf("the share of %s is out of its bounds: %+v", child.Path, child)
			}
			sum, minMemory, children = sum+child.Share.Mem, minMemory+child.Min.Mem, children+1
			maxTotal += child.Max.Mem
			if child.Weight == 0 {
				maxTotal += child.Min.Mem - child.Max.Mem
			}
		}
		expected := max(min(parent.Share.Mem, maxTotal), minMemory)
		if parent.Share.Mem > 0 && (sum < expected || sum > expected+children) {
			w.t.Fatalf("the shares below %s add up to %d, expected %d", parent.Path, sum, expected)
		}
	}
}

func forEachSeed(t *testing.T, run func(*testing.T, uint64)) {
	for seed := range *propertySeeds {
		if !t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { run(t, seed) }) || testing.Short() && seed > 20 {
			return
		}
	}
}

func TestMaximumsWorkConservationAndShareSums(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		w := newRandomCluster(t, seed, func(w *randomCluster, c *messages.Config) {
			c.Preemption.IsEnabled = false
			c.Reservations.Mode = pickRandom(w.random, messages.ReserveOff, messages.ReserveFair)
		})
		for range 30 {
			w.applyRandomChanges()
			w.checkMaximums()
			w.checkWorkConservation()
			w.checkShares()
		}
		for _, j := range w.testApps {
			j.finish()
		}
		w.planUntilIdle()
		testutil.AssertEqual(t, "the remaining totals", w.partitions[0].root.usageTotals, usageTotals{})
	})
}

func TestPreemptionConvergesAndRespectsGuarantees(t *testing.T) {
	victims := 0
	forEachSeed(t, func(t *testing.T, seed uint64) {
		w := newRandomCluster(t, seed, func(w *randomCluster, c *messages.Config) {
			c.Preemption.GracePeriod = time.Second
			c.Preemption.Mode = pickRandom(w.random, messages.PreemptByStarvation, messages.PreemptByIdeal)
			order := pickRandom(w.random, messages.OrderFairShare, messages.OrderDRF, messages.OrderFair,
				messages.OrderCapacity)
			forEachQueue(func(q *messages.Queue) {
				q.ShareTimeout, q.ShareThreshold = pickRandom(w.random, 0, 0, messages.Never), pickRandom(w.random, 0.5, 1)
				if q.IsParent || order == messages.OrderFair && q.Order != messages.OrderFIFO {
					q.Order = order
				}
			})(c)
			c.Queues[0].Order = order
		})
		for range 10 {
			w.submitRandom()
			// A single-task job is not protected by its own fair share.
			for range w.random.IntN(3) {
				w.submitApp(pickRandom(w.random, w.leaves...), "ann",
					newAsk(1, newResources(pickRandom[messages.MiB](w.random, 512, 3072), 1)))
			}
			w.planUntilIdle()
			victims += w.requeueVictims(4)
		}
		w.requeueVictims(100)
		testutil.AssertEqual(t, "the victim count after convergence", w.requeueVictims(30), 0)
	})
	if victims == 0 {
		t.Error("no seed preempted anything")
	}
}

// requeueVictims requests each preempted container again, so that demand stays constant, and returns their count.
func (w *randomCluster) requeueVictims(rounds int) (victims int) {
	for range rounds {
		for _, j := range w.testApps {
			w.checkGuaranteeKept(j)
		}
		for _, j := range w.testApps {
			if count := j.countContainers(isStopping); count > 0 {
				victims, j.report.Asks[0].ContainerCount = victims+count, j.report.Asks[0].ContainerCount+int32(count)
				j.endContainers(isStopping)
			}
		}
		w.advanceClock(time.Second)
		w.planUntilIdle()
		w.checkMaximums()
	}
	return victims
}

func (w *randomCluster) checkGuaranteeKept(victim *testApp) {
	for _, c := range victim.report.Containers {
		if !c.IsStopping {
			continue
		}
		preemptorQueue := w.testApps[c.PreemptorId-1].report.Info.Queue
		for path := victim.report.Info.Queue; !preemptorQueue.IsWithin(path); path = path.Parent() {
			remainingUsage := w.sumUsage(func(j *testApp, otherContainer messages.PlacedContainer) bool {
				return j.report.Info.Queue.IsWithin(path) &&
					(!otherContainer.IsStopping || w.testApps[otherContainer.PreemptorId-1].report.Info.Queue.IsWithin(path))
			})
			if guarantee := w.getBounds(path).Min; isBelowTarget(remainingUsage, guarantee) {
				w.t.Fatalf("%s is left with %s of its guaranteed %s", path, remainingUsage, guarantee)
			}
		}
	}
}
