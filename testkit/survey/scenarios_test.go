//go:build linux

package survey

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/ipc"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const yarnPath = "/ws/v1/cluster"

// BenchmarkSurvey runs each scenario. The comments give the usual sizes.
func BenchmarkSurvey(b *testing.B) {
	for _, scenario := range []struct {
		name string
		run  func(*scenarioRun)
	}{
		{"listings", surveyListings}, {"control", surveyJobControl}, {"arrays", surveyArrays},
		{"dependencies", surveyDependencies}, {"triggers", surveyTriggers}, {"nodes", surveyNodes},
		{"queues", surveyQueues}, {"users", surveyUsers}, {"quotas", surveyQuotas}, {"processes", surveyProcesses},
	} {
		b.Run(scenario.name, func(b *testing.B) { runScenario(b, scenario.run) })
	}
}

// measureRPC measures one call of YARN's client protocol, without the handshake.
func (r *scenarioRun) measureRPC(method string, request, response proto.Message) {
	token := testutil.Must(r.Client.CreateYARNToken(r.b.Context()))
	credential := ipc.Credential{Identifier: []byte(token.Identifier), Password: []byte(token.Password)}
	connection := testutil.Must(ipc.Dial(r.b.Context(), token.RPCAddresses[0], rpc.ClientProtocol, credential))
	defer connection.Close()
	r.measure("RPC "+method, func(ctx context.Context) error { return connection.Call(ctx, method, request, response) })
}

func formatUser(index int) string { return fmt.Sprint("user", index) }

// surveyListings reads 3,000 jobs of 100 users on 100 nodes, first live and then ended.
func surveyListings(r *scenarioRun) {
	r.startSimulatedCluster("queues: [default, other]", 100*r.scale)
	r.measureSubmission("jobs", 3000*r.scale, func(index int) client.Job {
		return client.Job{
			Name: fmt.Sprint("job", index), As: formatUser(index % 100), Timeout: client.Duration(time.Hour),
			Tags: map[string]string{"project": fmt.Sprint(index % 50)},
		}
	})
	r.measureCommands("submit -- true", "slurm sbatch --wrap=true", "submit --dry-run -- true", "status", "why 2999",
		"app show 2999", "app list", "app list --json", "app list --user user7", "app list --queue other",
		"app list --state running", "app list --search job2999", "app list --node dev-7", "__complete cancel 1",
		"slurm squeue", "slurm squeue -u user7", "slurm squeue -j 2999", "slurm squeue -t R", "slurm squeue -w dev-7",
		"slurm squeue -n job2999", "slurm squeue --start", "slurm scontrol show job 2999", "slurm scontrol show job",
		"slurm sacct -a", "usage --by user")
	r.measureRoutes("/v1/apps?limit=1000", "/metrics", "/pages/overview", "/pages/jobs", yarnPath+"/apps",
		yarnPath+"/apps?states=RUNNING&limit=10", yarnPath+"/appstatistics", yarnPath+"/metrics", yarnPath+"/scheduler")
	r.measureRPC("getApplications", &schema.GetApplicationsRequest{}, &schema.GetApplicationsResponse{})
	r.measureCommands("backup state.backup", "restore state.backup --data-dir restored")
	r.measureRestart(100 * r.scale)
	r.measureCommands("cancel --queue default --wait", "app list --all", "app list --all --user user7",
		"app list --all --search job2999", "app list --all --state failed", "app list --since 1h --node dev-7",
		"app export", "slurm sacct -a -X", "slurm sacct -j 2999", "slurm sacct -u user7", "slurm squeue -a",
		"events", "events --last 10", "events --app 7", "events --user user7", "events --node dev-7",
		"events --kind failed", "usage --by tag:project")
	r.measureRoutes("/pages/jobs?all=true", yarnPath+"/apps?user=user7", yarnPath+"/apps?applicationTypes=SPARK",
		yarnPath+"/appstatistics?states=KILLED")
}

// surveyJobControl changes 300 jobs with one command.
func surveyJobControl(r *scenarioRun) {
	r.startSimulatedCluster("", 40*r.scale)
	ids := r.measureSubmission("jobs", 300*r.scale, func(int) client.Job { return client.Job{} })
	for _, commandLine := range []string{
		"app hold", "app release", "slurm scontrol hold", "slurm scontrol release", "slurm scontrol requeue",
		"slurm scancel -s USR1", "slurm scancel",
	} {
		r.measureCommand(commandLine, ids...)
	}
	idList := strings.Join(ids, ",")
	r.measureCommand("slurm sacct -j", idList)
	r.measureCalls("Retry of each", len(ids), func(ctx context.Context, index int) error {
		return r.Client.Retry(ctx, client.AppID(ids[index]))
	})
	r.measureCommand("slurm squeue -j", idList)
	r.measure("wait ID...", func(ctx context.Context) error {
		output, err := r.Run(ctx, append([]string{"wait", "--json", "--timeout", "1ms"}, ids...)...)
		if output != "" {
			return nil // The exit status is 1, because no job has ended.
		}
		return err
	})
	r.measureCommand("cancel --wait", ids...)
	r.measureCalls("Submit of each", len(ids), func(ctx context.Context, _ int) error {
		return getError(r.Client.Submit(ctx, client.Job{Command: []string{"true"}}))
	})
	r.measureCommand("slurm scancel --me")
}

// surveyArrays uses arrays of 10,000 tasks, of which 1,600 run, and a gang of 400.
func surveyArrays(r *scenarioRun) {
	r.startSimulatedCluster("", 200*r.scale)
	taskCount := 10_000 * r.scale
	r.measureCommand("slurm sbatch --wrap=true", fmt.Sprint("--array=1-", taskCount))
	r.measureCommands("app show 1", "why 1", "app tasks 1", "app tasks 1 --json", "app tasks 1 --state running",
		"app tasks 1 --state failed", "slurm squeue", "slurm squeue -r", "slurm squeue -j 1_7", "slurm sacct -j 1",
		"slurm scontrol show job 1_7", "slurm scontrol show job 1", "app signal 1 USR1", "app requeue 1",
		"app hold 1", "app release 1", "cancel 1 --task 7 --wait", "slurm scancel 1_8")
	var elements []string
	for index := range 100 * r.scale {
		elements = append(elements, fmt.Sprint("1_", 10+2*index))
	}
	r.measureCommand("slurm scancel", elements...)
	r.measureCommands("cancel 1 --wait", "app tasks 1 --state cancelled", "slurm sacct -X -j 1", "app retry 1",
		"cancel --mine --wait")
	r.writeLines("commands", "", taskCount, "echo %d")
	r.measureCommands("submit --commands commands", "app show 2", "app tasks 2", "cancel 2 --wait")
	r.measureCommand("slurm sbatch --wrap=true -N", fmt.Sprint(200*r.scale))
	r.measureCommands("slurm squeue -j 3", "slurm scontrol show job 3", "app requeue 3", "cancel 3 --wait")
}

// surveyDependencies uses a chain of 500 jobs, 500 jobs after one, one job after 100, and 500 singletons.
func surveyDependencies(r *scenarioRun) {
	r.startSimulatedCluster("", 10)
	jobCount := 500 * r.scale
	r.measureCommand("submit --hold -- true")
	r.measureCalls("Submit: chain", jobCount, func(ctx context.Context, index int) error {
		job := client.Job{Command: []string{"true"}, After: []client.AppID{client.AppID(fmt.Sprint(index + 1))}}
		return getError(r.Client.Submit(ctx, job))
	})
	lastID := fmt.Sprint(jobCount + 1)
	r.measureCommand("why", lastID)
	r.measureCommands("slurm squeue", "app list")
	r.measure("cancel the chain's first job", func(ctx context.Context) error {
		testutil.Must(r.Client.Cancel(ctx, "1"))
		return getError(r.Client.Wait(ctx, client.AppID(lastID)))
	})
	r.measureCommand("app retry 1 --dependents")
	ids := r.measureSubmission("after one job", jobCount, func(int) client.Job {
		return client.Job{After: []client.AppID{"1"}}
	})
	r.measureSubmission("one job after many", 1, func(int) (job client.Job) {
		for _, id := range ids[:100*r.scale] {
			job.AfterAny = append(job.AfterAny, client.AppID(id))
		}
		return job
	})
	r.measureRestart(10)
	r.measureCommand("cancel --mine --wait")
	ids = r.measureSubmission("singletons", jobCount, func(int) client.Job { return client.Job{Singleton: true} })
	r.measureCommand("cancel --wait", ids...)
}

// surveyTriggers uses 400 triggers of each kind of file.
func surveyTriggers(r *scenarioRun) {
	r.startSimulatedCluster("", 100*r.scale)
	triggerCount := 400 * r.scale
	r.writeLines("crontab", "", triggerCount, "7 3 29 2 * echo %d")
	r.writeLines("set.yaml", "triggers:\n", triggerCount, `- {name: t%d, cron: "7 3 29 2 *", command: ["true"]}`)
	r.measureCommands("trigger import crontab --anywhere", "trigger import crontab --anywhere --prune",
		"trigger apply set.yaml", "trigger apply set.yaml --prune", "trigger list", "trigger list --search t399",
		"trigger show t7", "trigger fire t7", "trigger history t7",
		"trigger create each --every 1d --every-node --cpu 0.1 -- true", "trigger fire each", "trigger history each")
	r.measureRoutes("/v1/triggers", "/pages/triggers/t7", "/metrics")
	r.writeLines("queues.yaml", "queues:\n- default\n", 1, "- q%d")
	r.measureCommand("config apply queues.yaml")
	r.measureRestart(100 * r.scale)
	var names []string
	for index := range triggerCount {
		names = append(names, fmt.Sprint("t", index))
	}
	for _, commandLine := range []string{"trigger pause", "trigger resume", "trigger delete"} {
		r.measureCommand(commandLine, names...)
	}
}

// surveyNodes uses 1,000 busy nodes and 50 advance reservations.
func surveyNodes(r *scenarioRun) {
	nodeCount := 1000 * r.scale
	r.startSimulatedCluster("", nodeCount)
	r.measureCommand("slurm sbatch --wrap=true -c 4 -t 60", fmt.Sprint("--array=1-", nodeCount))
	r.measureCommands("node list", "node list --json", "node list --state lost", "node list --search dev-999",
		"node show dev-7", "node drain dev-7", "node resume dev-7", "__complete node show d", "status", "slurm sinfo",
		"slurm sinfo -N -l", "slurm sinfo -n dev-7", "slurm scontrol show node dev-7", "slurm scontrol show node",
		"slurm scontrol show partition", "slurm sbatch -w dev-7 --wrap=true", "slurm sbatch -x dev-7 --wrap=true")
	r.measureCommand("slurm scontrol update state=drain reason=test", fmt.Sprintf("nodename=dev-[1-%d]", nodeCount/10))
	r.measureCommand("slurm scontrol update state=resume", fmt.Sprintf("nodename=dev-[1-%d]", nodeCount/10))
	r.measureRoutes("/pages/nodes", "/pages/overview", "/metrics", yarnPath+"/nodes", yarnPath+"/metrics")
	r.measureRPC("getClusterNodes", &schema.GetClusterNodesRequest{}, &schema.GetClusterNodesResponse{})
	r.measureRPC("getClusterMetrics", &schema.GetClusterMetricsRequest{}, &schema.GetClusterMetricsResponse{})
	r.measureCalls("CreateReservation of each", 50*r.scale, func(ctx context.Context, index int) error {
		return getError(r.Client.CreateReservation(ctx, client.ReservationRequest{
			Name: fmt.Sprint("r", index), Start: time.Now().Add(24 * time.Hour), Duration: client.Duration(time.Hour),
			Nodes: []string{fmt.Sprint("dev-", index+1)}, Maintenance: true,
		}))
	})
	r.measureCommands("reservation create all --start 2d --duration 1h --all-nodes --maintenance", "reservation list",
		"slurm scontrol show reservation", "node list --state ready", "reservation delete all")
}

// surveyQueues uses 500 queues, each with one job.
func surveyQueues(r *scenarioRun) {
	queueCount := 500 * r.scale
	r.startSimulatedCluster("", 100)
	r.writeLines("queues.yaml", "queues:\n- default\n", queueCount, "- {name: q%d, max: {cpu: 16}, min: {cpu: 0.1}}")
	r.writeLines("changed.yaml", "queues:\n- default\n", queueCount,
		"- {name: q%d, budget: {cpu_hours: 99, period: month}}")
	r.writeLines("fair.xml", "<allocations>\n", queueCount, `<queue name="q%d"><weight>2</weight></queue>`)
	file := testutil.Must(os.OpenFile(filepath.Join(r.Dir, "fair.xml"), os.O_APPEND|os.O_WRONLY, 0))
	testutil.Must(file.WriteString("</allocations>"))
	testutil.RequireNoError(r.b, file.Close())
	r.measureCommands("config import fair.xml", "config check queues.yaml", "config plan queues.yaml",
		"config apply queues.yaml")
	r.measureSubmission("jobs", queueCount, func(index int) client.Job {
		return client.Job{Queue: fmt.Sprint("q", index)}
	})
	r.measureCommands("config apply changed.yaml", "config show", "config show --resolved", "queue list",
		"queue show q7", "queue shares", "queue close q7", "queue open q7", "app move 1 q7", "why 499",
		"submit --queue q7 -- true", "slurm sbatch -p q7 --wrap=true", "app list --queue q7", "slurm sinfo",
		"slurm scontrol show partition", "slurm squeue", "usage --by queue", "__complete queue show q")
	r.measureRoutes("/pages/queues", "/pages/overview", "/metrics", yarnPath+"/scheduler")
	request := &schema.GetQueueInfoRequest{
		Queue: new("root"), IncludeChildren: new(true), IsRecursive: new(true), IncludeApplications: new(true),
	}
	r.measureRPC("getQueueInfo", request, &schema.GetQueueInfoResponse{})
	r.measureRestart(100)
}

// measureTaskEnds cancels the first 50 tasks of job 1 one at a time, so that each end has its own scheduling pass.
func (r *scenarioRun) measureTaskEnds() {
	r.measureCalls("50 task ends", 50, func(ctx context.Context, index int) error {
		_, err := r.Client.CancelTasks(ctx, "1", fmt.Sprint(index))
		r.waitUntilIdle()
		return err
	})
}

// surveyUsers uses 1,000 users with budgets, who each have a token and three waiting jobs of mixed sizes.
func surveyUsers(r *scenarioRun) {
	userCount := 1000 * r.scale
	r.startSimulatedCluster("queues: [{name: default, user_budget: {cpu_hours: 1000, period: month}}]", 100)
	r.measureCommand("submit --tasks 800 --timeout 1h -- true")
	r.measureSubmission("mixed sizes", 3*userCount, func(index int) client.Job {
		return client.Job{
			As: formatUser(index % userCount), Timeout: client.Duration(time.Duration(1+index%17) * time.Hour),
			Resources: client.Resources{CPU: float64(1 + index%7), MemMiB: int64(1+index%11) << 10},
		}
	})
	r.measureTaskEnds()
	r.measureCommands("why 2999", "queue shares", "queue show default", "usage --by user", "cancel 1 --wait")
	r.measureRoutes("/pages/queues", "/metrics", yarnPath+"/scheduler")
	r.measureRestart(100)
	r.measureCalls("CreateToken of each", userCount, func(ctx context.Context, index int) error {
		return getError(r.Client.CreateToken(ctx, client.TokenRequest{User: formatUser(index)}))
	})
	r.measureCommands("token list", "token revoke user7")
}

// surveyQuotas uses 3,000 jobs that wait for a queue's max, and as many that wait for a user's.
func surveyQuotas(r *scenarioRun) {
	r.startSimulatedCluster("queues: [{name: default, max: {cpu: 100}}, {name: other, user_max: {cpu: 4}}, "+
		"{name: few, max_running_apps: 4}]", 100)
	r.measureCommand("submit --tasks 100 -- true")
	for _, queue := range []string{"default", "other", "few"} {
		r.measureSubmission("queue "+queue, 3000*r.scale, func(index int) client.Job {
			return client.Job{
				Queue: queue, As: formatUser(index % 20), Resources: client.Resources{CPU: float64(1 + index%3)},
			}
		})
	}
	r.measureTaskEnds()
	r.measureCommands("why 2999", "slurm squeue")
}

// surveyProcesses uses real processes: 20 MB or 1,000 files to upload, 200 tasks' logs, and steps of 20 ranks.
func surveyProcesses(r *scenarioRun) {
	r.startCluster("", "--cpu", "256", "--mem", "256G")
	file := testutil.Must(os.Create(filepath.Join(r.Dir, "large")))
	testutil.Must(io.CopyN(file, rand.Reader, int64(r.scale)*20e6))
	testutil.RequireNoError(r.b, file.Close())
	testutil.RequireNoError(r.b, os.Mkdir(filepath.Join(r.Dir, "tree"), 0o700))
	var uploadFlags []string
	for index := range 1000 * r.scale {
		name := fmt.Sprint("tree/", index)
		r.writeLines(name, name, 100, "%d")
		if index%20 == 0 {
			uploadFlags = append(uploadFlags, "--upload="+name)
		}
	}
	r.measureCommands("run --upload large -- true", "run --upload large -- echo cached", "run --upload tree -- true",
		"run --upload tree -- echo cached")
	r.measure("run --upload FILE... -- true", func(ctx context.Context) error {
		return getError(r.Run(ctx, append(append([]string{"run"}, uploadFlags...), "--", "true")...))
	})
	r.measureCommand("upload list")
	r.measureCommand("run -- seq", fmt.Sprint(500_000*r.scale))
	r.measureCommands("logs 6", "logs 6 --label")
	r.measure("run --tasks N -- echo", func(ctx context.Context) error {
		return getError(r.Run(ctx, "run", "--tasks", fmt.Sprint(200*r.scale), "--", "echo"))
	})
	r.measureCommands("logs 7", "logs 7 --follow", "logs 7 --task 199", "submit -- sleep 600", "exec 8 -- true")
	r.measure("srun -n N true", func(ctx context.Context) error {
		return getError(r.Run(ctx, "slurm", "srun", "-n", fmt.Sprint(20*r.scale), "true"))
	})
	r.measureCommand("cancel 8 --wait")
	testutil.RequireNoError(r.b, r.Servers[0].Stop(r.b.Context())) // A kill would leave the keeper running.
}
