package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/messages"
)

// killWait is Slurm's default delay between SIGTERM and SIGKILL.
const killWait = 30 * time.Second

// buildJob converts r to a job without a command. The job's Env contains only its SLURM_* variables.
func (call *invocation) buildJob(ctx context.Context, r *request, defaultName string) (client.Job, error) {
	job := client.Job{
		Name: cmp.Or(r.settings.Get("job-name"), defaultName), Priority: r.priority,
		Timeout: convertTimeLimit(r.timeLimit), Grace: new(client.Duration(killWait)),
		Umask: readUmask(), JobToken: true, Image: r.image, Mounts: slices.Clone(r.mounts),
		Hold: r.settings.Has("hold"), Begin: r.beginTime, Exclusive: r.settings.Has("exclusive"),
		After: r.dependencies.AfterOK, AfterAny: r.dependencies.AfterAny, AfterEach: r.dependencies.AfterCorresponding,
		Reservation:  r.settings.Get("reservation"),
		AfterFailure: r.dependencies.AfterNotOK, Singleton: r.dependencies.IsSingleton,
		Tags: map[string]string{tagCommand: call.name},
	}
	var err error
	job.SubmitDir, err = os.Getwd()
	if err := cmp.Or(err, call.connectClient()); err != nil {
		return job, err
	}
	if err := call.addMailNotifications(ctx, r.settings, &job); err != nil {
		return job, err
	}
	if r.signal.Name != "" {
		job.Signal = fmt.Sprintf("%s@%s", r.signal.Name, client.Duration(max(time.Second, r.signal.LeadTime)))
		job.SignalTarget = map[bool]client.SignalTarget{
			false: client.SignalSteps, true: client.SignalMain,
		}[r.signal.IsForBatchShell]
	}
	if err := call.selectQueue(ctx, r, &job); err != nil {
		return job, err
	}
	size, err := call.placeJob(ctx, r, &job)
	if err != nil {
		return job, err
	}
	if size.nodeCount > 1 {
		job.Allocation, job.Gang, job.Tasks, job.MaxPerNode = true, true, int32(size.nodeCount), 1
	}
	for key, option := range map[string]string{
		tagComment: "comment", tagConstraint: "constraint", tagDependency: "dependency", tagWCKey: "wckey",
		tagCPUsPerTask: "cpus-per-task",
	} {
		setTag(&job, key, r.settings.Get(option))
	}
	if size.taskCount != size.nodeCount {
		setTag(&job, tagTasks, strconv.Itoa(size.taskCount))
	}
	job.Env = describeRequest(r, &job, size)
	return job, nil
}

func convertTimeLimit(limit time.Duration) client.Duration {
	if limit == syntax.Unlimited {
		return client.Never
	}
	return client.Duration(limit)
}

// readUmask must be called before another goroutine creates a file, because umask(2) modifies the mask to read it.
func readUmask() string {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return messages.NewUmask(fs.FileMode(mask)).String()
}

// resolveWorkingDirectory returns the absolute path of --chdir, or else the current directory.
func resolveWorkingDirectory(r *request) (string, error) {
	return filepath.Abs(r.settings.Get("chdir"))
}

// inheritEnvironment returns this process's variables, without those of any enclosing job, and with jobVariables.
func inheritEnvironment(jobVariables map[string]string) launch.Environment {
	environment := launch.ParseEnvironment(os.Environ())
	removeVariables(environment, jobVariablePrefixes)
	maps.Copy(environment, jobVariables)
	return environment
}

// submitJob submits job. Like Slurm, it rejects a job that fits on no node, which it does by cancelling it.
func (call *invocation) submitJob(ctx context.Context, r *request, job client.Job) (syntax.JobID, error) {
	submission, err := call.client.SubmitAndWarn(ctx, job)
	if err != nil || len(submission.Warnings) == 0 {
		return syntax.ConvertAppID(submission.ID), err
	}
	reason := strings.Join(submission.Warnings, "; ")
	if !call.exceedsAllNodes(ctx, r, job) {
		call.printWarningf("the job waits: %s", reason)
		return syntax.ConvertAppID(submission.ID), nil
	}
	_, err = call.client.Cancel(ctx, submission.ID)
	return 0, errors.Join(fmt.Errorf("%w: %s", errNodeConfiguration, reason), err)
}

// exceedsAllNodes reports whether job is known not to fit even if the drained and lost nodes return.
func (call *invocation) exceedsAllNodes(ctx context.Context, r *request, job client.Job) bool {
	nodes, err := call.listEligibleNodes(ctx, r, cmp.Or(job.Partition, defaultPartition))
	if err != nil {
		return false
	}
	nodeCount := max(1, int(job.Tasks))
	_, err = r.selectShape(nodeRange{nodeCount, nodeCount}, nodes)
	return err != nil
}

// printForecast implements --test-only.
func (call *invocation) printForecast(ctx context.Context, job client.Job) error {
	forecast, err := call.client.DryRun(ctx, job)
	if err != nil {
		return err
	}
	for _, reason := range forecast.Reasons {
		if reason.Code == client.ReasonNoNode {
			return fmt.Errorf("%w: %s", errNodeConfiguration, reason.Message)
		}
	}
	fmt.Fprintf(call.stderr, "%s: Job 0 to start at %s using %d processors on nodes %s in partition %s\n", call.name,
		formatTime(forecast.EstimatedStart, "Unknown"), max(1, int(job.Tasks))*countCPUs(job.Resources),
		replaceEmptyWithNull(strings.Join(forecast.Nodes, ",")), cmp.Or(job.Partition, defaultPartition))
	return nil
}
