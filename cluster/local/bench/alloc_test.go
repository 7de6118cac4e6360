package bench

import (
	"fmt"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestAllocLoadCountMatchesClusterUsage(t *testing.T) {
	for _, c := range []struct {
		load     AllocLoad
		expected int
	}{
		{AllocLoad{Nodes: 7, Queues: 3, Apps: 5, Tasks: 101}, 101},
		{AllocLoad{Nodes: 10, Queues: 2, Apps: 40, Tasks: 400, Capacity: 30, SubmitFirst: true, HasGuarantees: true}, 30},
		{AllocLoad{Nodes: 7, Queues: 3, Apps: 20, Users: 6, Tasks: 33}, 33},
		{AllocLoad{Nodes: 7, Queues: 3, Apps: 20, Users: 6, Tasks: 33, HTTPBatchSize: 7, SubmitFirst: true}, 33},
	} {
		usedCores, owners := 0, map[string]bool{}
		rate, err := c.load.run(t.Context(), func(cluster *local.Cluster) {
			for node, err := range cluster.Client.Nodes(t.Context(), client.NodeQuery{}) {
				testutil.RequireNoError(t, err)
				usedCores += int(node.Used.CPU)
			}
			for job, err := range cluster.Client.Apps(t.Context(), client.AppQuery{}) {
				testutil.RequireNoError(t, err)
				if !job.Master {
					owners[job.User] = true
				}
			}
		})
		testutil.AssertEqual(t, "user count", len(owners), max(1, c.load.Users))
		if err != nil || rate.Count != c.expected || usedCores != c.expected || rate.PerSecond <= 0 {
			t.Errorf("%+v returned %+v, %v, with %d cores in use; expected %d", c.load, rate, err, usedCores, c.expected)
		}
	}
}

func TestAllocLoadErrorNamesInvalidFlag(t *testing.T) {
	err := AllocLoad{Nodes: 1, Queues: 1, Apps: 5, Tasks: 4}.Check()
	testutil.AssertError(t, err, "--tasks is 4; expected a number from 5")
}

// measureMedianRates runs loads interleaved, so that noise affects them equally, and returns the median rate of each.
func measureMedianRates(b *testing.B, rounds int, loads ...AllocLoad) []float64 {
	server.ConfigureGC()
	rates := make([][]float64, len(loads))
	for range rounds * b.N {
		for i, load := range loads {
			// Release the heap to the OS, so that a small load does not reuse the heap pages of a preceding large load.
			debug.FreeOSMemory()
			rate, err := load.Run(b.Context())
			testutil.RequireNoError(b, err)
			rates[i] = append(rates[i], rate.PerSecond)
		}
	}
	medianRates := make([]float64, len(loads))
	for i := range rates {
		slices.Sort(rates[i])
		medianRates[i] = rates[i][len(rates[i])/2]
	}
	return medianRates
}

func compareLoads(b *testing.B, rounds int, base, otherLoad AllocLoad) {
	rates := measureMedianRates(b, rounds, base, otherLoad)
	b.ReportMetric(rates[0], "base/s")
	b.ReportMetric(rates[1], "other/s")
	b.ReportMetric(rates[1]/rates[0], "x-base")
}

func BenchmarkAlloc(b *testing.B) {
	for _, nodes := range []int{500, 2000, 5000} {
		b.Run(fmt.Sprintf("%dnodes", nodes), func(b *testing.B) {
			compareLoads(b, 5, AllocLoad{Nodes: nodes, Queues: 2, Apps: 2, Tasks: 10_000},
				AllocLoad{Nodes: nodes, Queues: 100, Apps: 10_000, Tasks: 10_000})
		})
	}
}

func BenchmarkThousandQueuesVersusTwo(b *testing.B) {
	twoQueues := AllocLoad{Nodes: 2000, Queues: 2, Apps: 10_000, Tasks: 100_000, SubmitFirst: true}
	thousandQueues := twoQueues
	thousandQueues.Queues = 1000
	compareLoads(b, 3, twoQueues, thousandQueues)
}

func BenchmarkThousandUsersVersusOne(b *testing.B) {
	for name, oneUser := range map[string]AllocLoad{
		"one-task jobs": {Nodes: 2000, Queues: 100, Apps: 10_000, Tasks: 10_000},
		"arrays":        {Nodes: 2000, Queues: 2, Apps: 2000, Tasks: 100_000, SubmitFirst: true},
	} {
		b.Run(name, func(b *testing.B) {
			thousandUsers := oneUser
			thousandUsers.Users = 1000
			compareLoads(b, 5, oneUser, thousandUsers)
		})
	}
}

func BenchmarkHTTPBatchesVersusNATS(b *testing.B) {
	overNATS := AllocLoad{Nodes: 2000, Queues: 100, Apps: 10_000, Tasks: 10_000}
	overHTTP := overNATS
	overHTTP.HTTPBatchSize = client.MaxBatchJobs
	compareLoads(b, 5, overNATS, overHTTP)
}

func BenchmarkStarvationCheckOverhead(b *testing.B) {
	loadWithoutGuarantees := AllocLoad{Nodes: 2000, Queues: 2, Apps: 2, Tasks: 100_000}
	loadWithGuarantees := loadWithoutGuarantees
	loadWithGuarantees.HasGuarantees = true
	compareLoads(b, 7, loadWithoutGuarantees, loadWithGuarantees)
}

func BenchmarkThreeServersVersusOne(b *testing.B) {
	singleServer := AllocLoad{Nodes: 2000, Queues: 2, Apps: 2, Tasks: 10_000}
	threeServers := singleServer
	threeServers.Servers = 3
	compareLoads(b, 3, singleServer, threeServers)
}

func BenchmarkTenfoldNodeCount(b *testing.B) {
	for _, c := range []struct{ nodeCount, tasksPerNode, capacityPerNode int }{
		{20_000, 50, 10}, {20_000, 50, 50}, {100_000, 10, 10},
	} {
		b.Run(fmt.Sprintf("%dnodes-%dpernode", c.nodeCount, c.capacityPerNode), func(b *testing.B) {
			buildLoad := func(nodes int) AllocLoad {
				return AllocLoad{
					Nodes: nodes, Queues: 2, Apps: 2, Tasks: c.tasksPerNode * nodes, Capacity: c.capacityPerNode * nodes,
				}
			}
			compareLoads(b, 5, buildLoad(c.nodeCount/10), buildLoad(c.nodeCount))
		})
	}
}
