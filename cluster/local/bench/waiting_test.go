package bench

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// measuredCluster is a cluster of simulated nodes whose CPU time a benchmark measures.
type measuredCluster struct {
	*local.Cluster
	b            *testing.B
	term         *server.Term
	startedCount atomic.Int64
}

func startMeasuredCluster(b *testing.B, nodeCount int, coreCount messages.Millicores) *measuredCluster {
	server.ConfigureGC()
	debug.FreeOSMemory()
	c, config := &measuredCluster{b: b}, messages.DefaultConfig()
	config.MaxPendingAppsPerUser = config.MaxPendingApps
	c.Cluster = testutil.Must(local.Start(b.Context(), local.Options{
		Server: server.Options{Config: config}, Nodes: nodeCount, Simulate: true,
		Node: agent.Description{Amounts: map[messages.ResourceName]int64{
			messages.CPU: int64(coreCount * messages.Core), messages.Mem: int64(coreCount) << 12,
		}},
		OnStart: func(count int) { c.startedCount.Add(int64(count)) },
	}))
	c.term = testutil.Must(c.WaitForTerm(b.Context()))
	return c
}

func newJobSpec(taskCount int, coreCount messages.Millicores) messages.JobSpec {
	return messages.JobSpec{
		RequestedTaskCount: int32(taskCount), Size: messages.Resources{CPU: coreCount * messages.Core, Mem: 256},
		Process: messages.Process{Command: []string{"true"}, Timeout: time.Hour},
	}
}

// submitAndPlan submits spec, and returns once the planner has seen the job.
func (c *measuredCluster) submitAndPlan(spec messages.JobSpec) messages.AppID {
	id := testutil.Must(submitJob(c.b.Context(), c.term, "bench", spec))
	testutil.Must(c.Client.Why(c.b.Context(), client.AppID(id.String())))
	return id
}

// waitForStarts calls action, and returns once taskCount more tasks have started.
func (c *measuredCluster) waitForStarts(taskCount int, action func()) {
	expected := c.startedCount.Load() + int64(taskCount)
	action()
	for c.startedCount.Load() < expected {
		time.Sleep(5 * time.Millisecond)
	}
}

func (c *measuredCluster) startJob(spec messages.JobSpec, taskCount int) (id messages.AppID) {
	c.waitForStarts(taskCount, func() { id = testutil.Must(submitJob(c.b.Context(), c.term, "bench", spec)) })
	return id
}

func (c *measuredCluster) cancelAndWait(id messages.AppID) {
	testutil.Must(c.term.Ask(c.b.Context(), id.Address(), &messages.Cancel{}))
	testutil.Must(c.Client.Wait(c.b.Context(), client.AppID(id.String())))
}

// measureCPUTime returns the CPU time that the process uses during action.
func measureCPUTime(action func()) time.Duration {
	runtime.GC()
	startTime := readCPUTime()
	action()
	return readCPUTime() - startTime
}

func measureMedian(roundCount int, measure func() time.Duration) time.Duration {
	samples := make([]time.Duration, roundCount)
	for i := range samples {
		samples[i] = measure()
	}
	slices.Sort(samples)
	return samples[roundCount/2]
}

func reportCPUTimes(b *testing.B, baseTime, otherTime time.Duration) {
	b.ReportMetric(baseTime.Seconds()*1000, "base-cpu-ms")
	b.ReportMetric(otherTime.Seconds()*1000, "other-cpu-ms")
	b.ReportMetric(float64(otherTime)/float64(baseTime), "x-base")
}

// BenchmarkWaitingGang compares the CPU time of 8 jobs in another partition, 0.5 s apart, without and with a gang of
// 128 that waits on 2,000 full nodes.
func BenchmarkWaitingGang(b *testing.B) {
	const nodeCount, coreCount = 2000, 128
	c := startMeasuredCluster(b, nodeCount+1, coreCount)
	defer c.Close()
	testutil.RequireNoError(b, c.Client.Relabel(b.Context(), "dev-1", "spare"))
	c.startJob(newJobSpec(nodeCount*coreCount+1000, 1), nodeCount*coreCount)
	unrelatedJob, gang := newJobSpec(1, 1), newJobSpec(128, 1)
	unrelatedJob.Partition, gang.IsGang, gang.Priority = "spare", true, 1
	measureJobs := func() time.Duration {
		return measureCPUTime(func() {
			for range 8 {
				time.Sleep(500 * time.Millisecond)
				c.startJob(unrelatedJob, 1)
			}
		})
	}
	baseTime := measureMedian(3, measureJobs)
	c.submitAndPlan(gang)
	reportCPUTimes(b, baseTime, measureMedian(3, measureJobs))
}

// BenchmarkStuckBacklog compares the CPU time to start and cancel an array of 1,800 on 2,000 nodes, behind 1,000 and
// behind 10,000 jobs that fit the free capacity but exclude the nodes that have it.
func BenchmarkStuckBacklog(b *testing.B) {
	for name, addConstraint := range map[string]func(spec *messages.JobSpec, index int){
		"labels": func(spec *messages.JobSpec, index int) {
			spec.RequiredLabels = []messages.Label{{Key: "id", Value: fmt.Sprint(index)}}
		},
		"host": func(spec *messages.JobSpec, _ int) {
			spec.PreferredHosts, spec.HasStrictLocality = []messages.NodeName{"dev-1"}, true
		},
	} {
		b.Run(name, func(b *testing.B) {
			c := startMeasuredCluster(b, 2000, 32)
			defer c.Close()
			fullNodeJob := newJobSpec(1, 32)
			fullNodeJob.PreferredHosts, fullNodeJob.HasStrictLocality = []messages.NodeName{"dev-1"}, true
			c.startJob(fullNodeJob, 1)
			measureArray := func(firstIndex, jobCount int) time.Duration {
				var group errgroup.Group
				group.SetLimit(submitConcurrency)
				for index := firstIndex; index < jobCount; index++ {
					spec := newJobSpec(1, 1)
					addConstraint(&spec, index)
					group.Go(func() error {
						_, err := submitJob(b.Context(), c.term, "bench", spec)
						return err
					})
				}
				testutil.RequireNoError(b, group.Wait())
				return measureMedian(7, func() time.Duration {
					return measureCPUTime(func() { c.cancelAndWait(c.startJob(newJobSpec(1800, 8), 1800)) })
				})
			}
			reportCPUTimes(b, measureArray(0, 1000), measureArray(1000, 10_000))
		})
	}
}

// BenchmarkGangGrowth compares the CPU time of a gang of 400 with that of a larger one. Each gang needs every node: it
// waits behind an array, and starts when that is cancelled.
func BenchmarkGangGrowth(b *testing.B) {
	measureGang := func(b *testing.B, memberCount, roundCount int) time.Duration {
		return measureMedian(roundCount, func() time.Duration {
			c := startMeasuredCluster(b, memberCount, 64)
			defer c.Close()
			blockingJob, gang := c.startJob(newJobSpec(memberCount, 40), memberCount), newJobSpec(memberCount, 40)
			gang.IsGang = true
			return measureCPUTime(func() {
				c.submitAndPlan(gang)
				c.waitForStarts(memberCount, func() { c.cancelAndWait(blockingJob) })
			})
		})
	}
	for _, memberCount := range []int{4000, 10_000} {
		b.Run(fmt.Sprintf("%dmembers", memberCount), func(b *testing.B) {
			reportCPUTimes(b, measureGang(b, 400, 5), measureGang(b, memberCount, 3))
		})
	}
}
