package bench

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/messages"
)

const maxSlots = 10_000

// TaskLoad is a job array of real processes that exit immediately.
type TaskLoad struct {
	Tasks int
	// Slots is the maximum number of concurrent tasks on the single node.
	Slots int
}

// TaskRate is the measured task throughput of a TaskLoad.
type TaskRate struct {
	Count     int     `json:"count"`
	Seconds   float64 `json:"seconds"`
	PerSecond float64 `json:"per_second"`
	Slots     int     `json:"slots"`
	Isolation string  `json:"isolation"`
}

// Check returns an error if Tasks or Slots is out of range.
func (l TaskLoad) Check() error {
	if l.Tasks < 1 || l.Tasks > messages.MaxTasks || l.Slots < 1 || l.Slots > maxSlots {
		return fmt.Errorf("--tasks is %d and --slots is %d; expected --tasks from 1 to %d, and --slots from 1 to %d",
			l.Tasks, l.Slots, messages.MaxTasks, maxSlots)
	}
	return nil
}

// Run measures l on a temporary cluster, from submission until the client is notified that every result is durable.
func (l TaskLoad) Run(ctx context.Context) (TaskRate, error) {
	executable, err := exec.LookPath("/bin/true")
	if err != nil {
		executable = "true"
	}
	cluster, err := local.Start(ctx, local.Options{
		Server: server.Options{Log: hclog.NewNullLogger()}, Nodes: 1,
		Node: agent.Description{Amounts: map[messages.ResourceName]int64{
			messages.CPU: int64(l.Slots) * int64(messages.Core), messages.Mem: int64(l.Slots) << 10,
		}},
	})
	if err != nil {
		return TaskRate{}, err
	}
	defer cluster.Close()
	node, err := cluster.Client.Node(ctx, "dev-1")
	if err != nil {
		return TaskRate{}, err
	}
	startTime := time.Now()
	submission, err := cluster.Client.Submit(ctx, client.Job{Command: []string{executable}, Tasks: int32(l.Tasks), SubmitDir: "/"})
	if err != nil {
		return TaskRate{}, err
	}
	app, err := cluster.Client.Wait(ctx, submission.ID)
	if err != nil {
		return TaskRate{}, err
	}
	seconds := time.Since(startTime).Seconds()
	if int(app.Counts.Succeeded) != l.Tasks {
		return TaskRate{}, fmt.Errorf("only %d of %d tasks succeeded: %s", app.Counts.Succeeded, l.Tasks, app.Message)
	}
	return TaskRate{
		Count: l.Tasks, Seconds: seconds, PerSecond: float64(l.Tasks) / seconds, Slots: l.Slots, Isolation: node.Isolation,
	}, nil
}
