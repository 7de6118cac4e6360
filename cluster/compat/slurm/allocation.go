package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch/batch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// unlimitedRetryTimeout makes a command that waits for a job outlast a server outage.
	unlimitedRetryTimeout = messages.MaxDuration
	// pendingNoticeDelay is the time after which srun and salloc report that their job is pending.
	pendingNoticeDelay = 500 * time.Millisecond
)

// allocation is a running job, or a running element of an array.
type allocation struct {
	identity batch.Identity
	// tasks contains one task for each node.
	tasks []client.Task
	// hosts contains the name of each task's node in the variables.
	hosts []string
	// variables contains the job's SLURM_* variables.
	variables launch.Environment
	// image and mounts are those of the job, in which all its steps run.
	image  string
	mounts []client.Mount
}

func (a *allocation) listNodes() []string {
	return mapSlice(a.tasks, func(task client.Task) string { return task.Node })
}

// loadAllocation returns the allocation of a running job.
func (call *invocation) loadAllocation(ctx context.Context, reference syntax.JobReference) (*allocation, error) {
	loader := call.newJobLoader(ctx)
	records, err := loader.loadReference(reference)
	if err != nil {
		return nil, err
	}
	record := records[0]
	if len(records) > 1 || record.isGroup {
		return nil, fmt.Errorf("job %s is an array; name one element, such as %[1]s_0", reference.Job)
	}
	if record.state != stateRunning {
		return nil, fmt.Errorf("job %s is %s, not RUNNING", reference, record.state.name)
	}
	a := &allocation{
		identity:  batch.Identity{Job: record.id, JobName: record.app.Name, User: record.app.User},
		variables: launch.Environment{},
	}
	if record.isElement() {
		a.identity.ArrayIndex, a.tasks = &record.indices[0], []client.Task{*record.task}
	} else {
		a.tasks = loader.getTasks(record.app)
	}
	isJobVariable := newPrefixMatcher(jobVariablePrefixes)
	job := &loader.getDetail(record.app).Job
	a.image, a.mounts = job.Image, job.Mounts
	for name, value := range job.Env {
		if isJobVariable(name, value) {
			a.variables[name] = value
		}
	}
	cpuCounts := mapSlice(a.tasks, func(task client.Task) int { return countCPUs(task.Resources) })
	a.hosts, err = call.loadHosts(ctx, a)
	batch.DescribeAllocation(a.variables, a.identity, a.hosts, cpuCounts)
	return a, cmp.Or(loader.err, err)
}

// acquireAllocation submits job for srun or salloc, and waits until it runs. A job without a command is renewed until
// ctx is done. After a signal or the timeout of --immediate, the job is cancelled. From the submission on, the
// requests of call outlast a server outage.
func (call *invocation) acquireAllocation(ctx context.Context, r *request, job client.Job) (*allocation, error) {
	job.Allocation, job.NoRequeue, job.Scratch = true, true, true
	if job.Image != "" {
		// The steps run in this directory, and not in the job's scratch directory.
		directory, err := resolveWorkingDirectory(r)
		if err != nil {
			return nil, err
		}
		if directory != "/" {
			mountDirectory(&job, directory, false)
		}
	}
	waitCtx, stop := newSignalContext(ctx)
	defer stop()
	id, err := call.submitJob(ctx, r, job)
	if err != nil {
		return nil, err
	}
	call.client.Patience = unlimitedRetryTimeout
	if job.Command == nil {
		// A rejected renewal ends the job, which the step or the wait then reports.
		go func() { _ = call.client.KeepAllocation(ctx, id.GetAppID()) }()
	}
	waitCtx, cancel := r.applyImmediateTimeout(waitCtx)
	defer cancel()
	a, err := call.waitForAllocation(waitCtx, id)
	if err == nil {
		return a, nil
	}
	err = fmt.Errorf("job allocation %s has been revoked: %w", id, cmp.Or(context.Cause(waitCtx), err))
	stop() // A further signal ends this process.
	ctx, cancelTimeout := context.WithTimeout(ctx, client.DefaultPatience)
	defer cancelTimeout()
	_, cancelErr := call.client.Cancel(ctx, id.GetAppID())
	return nil, errors.Join(err, cancelErr)
}

func newSignalContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
}

func (call *invocation) waitForAllocation(ctx context.Context, id syntax.JobID) (*allocation, error) {
	notice := time.AfterFunc(pendingNoticeDelay, func() {
		call.printNoticef("job %s queued and waiting for resources", id)
	})
	app, err := call.client.WaitUntilStarted(ctx, id.GetAppID())
	wasQueued := !notice.Stop()
	if err != nil {
		return nil, err
	}
	if app.State.Ended() {
		return nil, fmt.Errorf("%s: %s", app.State, cmp.Or(app.Message, string(app.Cause)))
	}
	if wasQueued {
		call.printNoticef("job %s has been allocated resources", id)
	}
	return call.loadAllocation(ctx, syntax.JobReference{Job: id})
}

var errNodesBusy = errors.New("Requested nodes are busy") //nolint:staticcheck // Tools match Slurm's text.

// applyImmediateTimeout returns a context that expires when --immediate ends the wait for resources.
func (r *request) applyImmediateTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.immediateTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, r.immediateTimeout, errNodesBusy)
}

func parseImmediateTimeout(timeoutText string) (time.Duration, error) {
	if timeoutText == "" {
		return time.Second, nil
	}
	seconds, err := parseCount(timeoutText)
	return time.Duration(seconds) * time.Second, err
}

// releaseAllocation ends a job that acquireAllocation created, with the exit status that result represents. It waits
// for the end of a server outage, or for a signal.
func (call *invocation) releaseAllocation(ctx context.Context, a *allocation, result error) error {
	ctx, stop := newSignalContext(ctx)
	defer stop()
	var end client.AllocationEnd
	if result != nil {
		end.ExitCode = int32(convertToStatusError(result).status)
	}
	if err := call.client.EndAllocation(ctx, a.identity.Job.GetAppID(), end); err != nil {
		call.printWarningf("cannot release job allocation %s, which expires in one minute: %v", a.identity.Job, err)
	}
	return result
}
