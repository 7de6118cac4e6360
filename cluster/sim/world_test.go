package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/messages"
)

// runJobArray runs taskCount one-hour tasks on nodeCount ten-core nodes, and returns the elapsed time and the step
// count.
func runJobArray(t testing.TB, nodeCount, taskCount int, options sim.Options) (elapsed time.Duration, steps int) {
	var lastEndTime messages.Time
	endedCount := 0
	options.GetOutcome = func(*sim.Task) sim.Outcome { return sim.Outcome{After: time.Hour} }
	options.Hooks = sim.Hooks{
		AfterStep: func() { steps++ },
		OnPanic:   func(actor messages.Address, reason string, _ []byte) { t.Errorf("%s panicked: %s", actor, reason) },
		OnTaskChange: func(task *sim.Task) {
			if task.Result != nil {
				endedCount, lastEndTime = endedCount+1, task.Result.EndTime
			}
		},
	}
	w := sim.New(options)
	for i := range nodeCount {
		capacity := messages.Resources{CPU: 10 * messages.Core, Mem: 10 * messages.GiB}
		info := messages.NodeInfo{Name: messages.NodeName(fmt.Sprint("n", i)), Capacity: capacity}
		w.AddMachine(node.Settings{Info: info})
	}
	spec := messages.JobSpec{RequestedTaskCount: int32(taskCount), Process: messages.Process{Command: []string{"true"}}}
	w.Request(messages.Queues, &messages.Submit{Caller: messages.Caller{User: "ann"}, Spec: spec}, nil)
	for end := w.Now().Add(365 * 24 * time.Hour); endedCount < taskCount && w.Step(end); {
	}
	if endedCount != taskCount {
		t.Fatalf("%d of %d tasks ended", endedCount, taskCount)
	}
	return lastEndTime.Sub(sim.DefaultStart), steps
}

func TestNoHeartbeatsSkipsIdleSteps(t *testing.T) {
	elapsed, steps := runJobArray(t, 2, 40, sim.Options{})
	noHeartbeatElapsed, noHeartbeatSteps := runJobArray(t, 2, 40, sim.Options{NoHeartbeats: true})
	if elapsed != 2*time.Hour || noHeartbeatElapsed != elapsed || noHeartbeatSteps*50 > steps {
		t.Fatalf("with heartbeats %s in %d steps, without them %s in %d", elapsed, steps, noHeartbeatElapsed, noHeartbeatSteps)
	}
}

func TestEffectsAreDeferredUntilCommit(t *testing.T) {
	// Four commits are sequential: the job, the first grant, the first results and the second grant.
	elapsed, _ := runJobArray(t, 1, 20, sim.Options{NoHeartbeats: true, CommitDelay: time.Minute})
	if commitTime := elapsed - 2*time.Hour; commitTime < 4*time.Minute || commitTime%time.Minute != 0 {
		t.Fatalf("the commits took %s, expected a multiple of 1m and at least 4m", commitTime)
	}
}

func BenchmarkHundredThousandTasks(b *testing.B) {
	for b.Loop() {
		runJobArray(b, 1000, 100_000, sim.Options{NoHeartbeats: true})
	}
}
