// Package bench measures the throughput of temporary in-process clusters. It is internal.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxNodes  = 100_000
	maxQueues = 10_000
	maxApps   = 100_000
)

// AllocLoad is a workload whose tasks are allocated to simulated nodes, and never end.
type AllocLoad struct {
	Nodes, Queues, Apps int
	// Users is the number of users who own the jobs. Zero means one.
	Users int
	// Tasks is the total task count of all jobs.
	Tasks int
	// Capacity is the number of tasks that fit on the nodes; the other tasks remain pending. Zero means that every task
	// fits.
	Capacity          int
	Planners, Servers int
	// SubmitFirst starts the timer when all jobs are pending, which excludes submission from the measurement.
	SubmitFirst bool
	// HasGuarantees sets a minimum share on every queue, which makes the planner check for starvation.
	HasGuarantees bool
	// HTTPBatchSize is the number of jobs in each request of the Go client. Zero submits over NATS instead.
	HTTPBatchSize int
	// CPUProfile, if set, receives a CPU profile of the timed part.
	CPUProfile io.Writer
}

// AllocRate is the measured allocation throughput of an AllocLoad.
type AllocRate struct {
	Count     int     `json:"count"`
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`
	// CPUSeconds is the CPU time of the whole process, including the simulated nodes and the client.
	CPUSeconds float64 `json:"cpu_seconds"`
}

// Check returns an error that names the first flag whose value is out of range.
func (l AllocLoad) Check() error {
	checkRange := func(flag string, value, minValue, maxValue int) error {
		if value < minValue || value > maxValue {
			return fmt.Errorf("%s is %d; expected a number from %d to %d", flag, value, minValue, maxValue)
		}
		return nil
	}
	if l.Servers != 0 && l.Servers != 1 && l.Servers != 3 && l.Servers != 5 {
		return fmt.Errorf("--servers is %d; expected 1, 3 or 5", l.Servers)
	}
	return cmp.Or(
		checkRange("--nodes", l.Nodes, 1, maxNodes),
		checkRange("--queues", l.Queues, 1, maxQueues),
		checkRange("--apps", l.Apps, 1, maxApps),
		checkRange("--users", l.Users, 0, l.Apps),
		checkRange("--http-batch", l.HTTPBatchSize, 0, client.MaxBatchJobs),
		checkRange("--tasks", l.Tasks, l.Apps, messages.MaxTasks),
		checkRange("--room", l.Capacity, 0, l.Tasks),
		checkRange("--planners", l.Planners, 0, server.MaxPlanners),
	)
}

func buildQueuePath(index int) messages.QueuePath {
	return messages.QueuePath(fmt.Sprintf("root.q%d", index))
}

func (l AllocLoad) buildConfig() *messages.Config {
	config := messages.DefaultConfig()
	config.Queues, config.MaxPendingAppsPerUser = config.Queues[:1], config.MaxPendingApps
	for i := range l.Queues {
		queue := messages.NewQueue(buildQueuePath(i))
		queue.SubmitAccess.AllowsEveryone = l.HTTPBatchSize > 0 // An admin's "as" does not bypass the submit list.
		if l.HasGuarantees {
			queue.Min.Bounds = []messages.ResourceBound{{IsPercent: true, Percent: 50 / float64(l.Queues)}}
		}
		config.Queues = append(config.Queues, queue)
	}
	return config
}

// Run measures l on a temporary cluster. A grant counts once it is synced to disk and a node has accepted it over
// NATS.
func (l AllocLoad) Run(ctx context.Context) (AllocRate, error) {
	return l.run(ctx, func(*local.Cluster) {})
}

// run is Run with a callback: it calls inspectCluster with the cluster after the last grant.
func (l AllocLoad) run(ctx context.Context, inspectCluster func(*local.Cluster)) (AllocRate, error) {
	countPerNode := (cmp.Or(l.Capacity, l.Tasks) + l.Nodes - 1) / l.Nodes
	targetCount := int64(min(l.Tasks, countPerNode*l.Nodes))
	var startedCount atomic.Int64
	targetReached := make(chan time.Time, 1)
	cluster, err := local.Start(ctx, local.Options{
		Server: server.Options{Config: l.buildConfig(), Planners: l.Planners}, Servers: l.Servers, Nodes: l.Nodes, Simulate: true,
		Node: agent.Description{Amounts: map[messages.ResourceName]int64{
			messages.CPU: int64(countPerNode) * int64(messages.Core), messages.Mem: int64(countPerNode) << 10,
		}},
		OnStart: func(count int) {
			sum := startedCount.Add(int64(count))
			if sum >= targetCount && sum-int64(count) < targetCount {
				targetReached <- time.Now()
			}
		},
	})
	if err != nil {
		return AllocRate{}, err
	}
	defer cluster.Close()
	term, err := cluster.WaitForTerm(ctx)
	if err != nil {
		return AllocRate{}, err
	}
	startLoad, err := l.prepare(ctx, term, cluster.Client)
	if err != nil {
		return AllocRate{}, err
	}
	runtime.GC() // Exclude the garbage of node registration from the measurement.
	if l.CPUProfile != nil {
		if err := pprof.StartCPUProfile(l.CPUProfile); err != nil {
			return AllocRate{}, err
		}
		defer pprof.StopCPUProfile()
	}
	startCPUTime, startTime := readCPUTime(), time.Now()
	if err := startLoad(); err != nil {
		return AllocRate{}, err
	}
	select {
	case endTime := <-targetReached:
		cpuTime := readCPUTime() - startCPUTime
		inspectCluster(cluster)
		seconds := endTime.Sub(startTime).Seconds()
		return AllocRate{
			Count: int(targetCount), Seconds: seconds, PerSecond: float64(targetCount) / seconds,
			CPUSeconds: cpuTime.Seconds(),
		}, nil
	case <-term.Transport.Context().Done():
		return AllocRate{}, fmt.Errorf("the server stopped after %d of %d grants: %w",
			startedCount.Load(), targetCount, context.Cause(term.Transport.Context()))
	case <-ctx.Done():
		return AllocRate{}, fmt.Errorf("the benchmark was interrupted after %d of %d grants",
			startedCount.Load(), targetCount)
	}
}

// readCPUTime returns the user and system CPU time of the process.
func readCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // Getrusage fails only for invalid arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
