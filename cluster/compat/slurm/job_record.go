package slurm

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch/batch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/messages"
)

// signalExitBase is added to a signal's number to form the exit status of a process that it terminated.
const signalExitBase = 128

// jobRecord is one row of a listing: a job, an array element, or the elements of an array that never started.
type jobRecord struct {
	loader *jobLoader
	app    *client.App
	id     syntax.JobID
	state  jobState
	// indices is nil unless the job is an array.
	indices []syntax.ArrayIndex
	// isGroup reports that indices is printed in brackets.
	isGroup bool
	// task is the task of an array element that has started, or nil.
	task *client.Task
	// isBatchStep marks the row that sacct prints for the batch script.
	isBatchStep bool
	// partition caches the result of getPartition, which sorting calls repeatedly.
	partition string
}

func (r *jobRecord) isElement() bool { return r.indices != nil && !r.isGroup }

// formatID returns 41, 41_3 or 41_[2-5%4].
func (r *jobRecord) formatID() string {
	switch {
	case r.isGroup:
		return r.id.String() + "_[" + r.formatIndices() + "]"
	case r.isElement():
		return r.id.String() + "_" + r.formatIndices()
	}
	return r.id.String()
}

func (r *jobRecord) formatIndices() string {
	switch {
	case r.isGroup:
		return syntax.Array{Indices: r.indices, MaxParallel: r.app.MaxParallel}.String()
	case r.isElement():
		return syntax.FormatIndices(r.indices)
	}
	return "N/A"
}

func (r *jobRecord) formatNumericID() string {
	if r.isElement() {
		return r.id.GetElementID(r.indices[0]).String()
	}
	return r.id.String()
}

func (r *jobRecord) getName() string { return r.app.Name }
func (r *jobRecord) getUser() string { return r.app.User }
func (r *jobRecord) getQOS() string  { return cmp.Or(r.app.Tags[tagQOS], defaultQOS) }

func (r *jobRecord) getAccount() string {
	return cmp.Or(r.app.Tags[tagAccount], trimRootQueue(r.app.Queue))
}

func (r *jobRecord) getPartition() string {
	if r.partition == "" {
		r.partition = cmp.Or(r.app.Tags[tagPartition], r.app.Partition, defaultPartition)
	}
	return r.partition
}

func (r *jobRecord) isBatchJob() bool { return r.app.Tags[tagCommand] == "sbatch" }

// getOutcome returns the times and the result of the job or element. The times are nil while it is pending.
func (r *jobRecord) getOutcome() client.Outcome {
	switch {
	case r.state == statePending:
		return client.Outcome{}
	case r.task != nil:
		return r.task.Outcome
	case r.indices != nil:
		return client.Outcome{Ended: r.app.Ended}
	}
	return client.Outcome{Started: r.app.Started, Ended: r.app.Ended, Cause: r.app.Cause, ExitCode: r.app.ExitCode}
}

// getFirstTask returns the task that runs the batch script.
func (r *jobRecord) getFirstTask() client.Task {
	if r.task != nil {
		return *r.task
	}
	if r.indices == nil {
		if tasks := r.loader.getTasks(r.app); len(tasks) > 0 {
			return tasks[0]
		}
	}
	return client.Task{}
}

func (r *jobRecord) getElapsedTime() time.Duration {
	outcome := r.getOutcome()
	if outcome.Started == nil {
		return 0
	}
	end := r.loader.now
	if r.state.hasEnded() && outcome.Ended != nil {
		end = *outcome.Ended
	}
	return max(0, end.Truncate(time.Second).Sub(outcome.Started.Truncate(time.Second)))
}

func (r *jobRecord) getTimeLimit() time.Duration {
	if r.app.Timeout == 0 || r.app.Timeout == client.Never {
		return syntax.Unlimited
	}
	return time.Duration(r.app.Timeout)
}

// getExpectedEnd returns the end time of a job that has ended, or the time limit of a running one, or nil.
func (r *jobRecord) getExpectedEnd() *time.Time {
	outcome := r.getOutcome()
	if r.state.hasEnded() {
		return outcome.Ended
	}
	if outcome.Started == nil || r.getTimeLimit() == syntax.Unlimited {
		return nil
	}
	return new(outcome.Started.Add(r.getTimeLimit()))
}

// getNodes returns the nodes of the allocation, beginning with the one that runs the batch script.
func (r *jobRecord) getNodes() []string {
	var nodes []string
	switch {
	case r.getOutcome().Started == nil:
	case r.task != nil:
		nodes = []string{r.task.Node}
	case r.app.Counts.Total() == 1 && len(r.app.Nodes) == 1:
		nodes = r.app.Nodes
	default:
		nodes = mapSlice(r.loader.getTasks(r.app), func(task client.Task) string { return task.Node })
	}
	if r.isBatchStep {
		return nodes[:min(1, len(nodes))]
	}
	return nodes
}

func (r *jobRecord) formatNodes() string { return hostlist.CompressHosts(r.getNodes()) }

func (r *jobRecord) getBatchHost() string {
	nodes := r.getNodes()
	return strings.Join(nodes[:min(1, len(nodes))], "")
}

func (r *jobRecord) getNodeCount() int {
	if r.app.Gang && !r.isBatchStep {
		return int(r.app.Counts.Total())
	}
	return 1
}

// getNodeResources returns the resources that the job has, or requests, on each of its nodes.
func (r *jobRecord) getNodeResources() client.Resources {
	if r.app.Exclusive && r.getOutcome().Started != nil {
		return r.getFirstTask().Resources
	}
	return r.app.TaskResources
}

func countCPUs(resources client.Resources) int { return int(math.Ceil(resources.CPU)) }

func (r *jobRecord) getCPUCount() int { return r.getNodeCount() * countCPUs(r.getNodeResources()) }

func (r *jobRecord) formatTaskCount() string {
	return cmp.Or(r.app.Tags[tagTasks], strconv.Itoa(r.getNodeCount()))
}

func (r *jobRecord) formatCPUsPerTask() string { return cmp.Or(r.app.Tags[tagCPUsPerTask], "1") }

func (r *jobRecord) formatNodeMemory() string {
	return syntax.FormatMemory(messages.MiB(r.app.TaskResources.MemMiB))
}

// formatTRES returns the total resources of the job, such as cpu=4,gres/gpu=1,mem=8G,node=2.
func (r *jobRecord) formatTRES() string {
	resources, nodeCount := r.getNodeResources(), int64(r.getNodeCount())
	tresText := fmt.Sprintf("cpu=%d", r.getCPUCount())
	for _, resource := range listGRES(resources) {
		tresText += fmt.Sprintf(",gres/%s=%d", resource.name, resource.count*nodeCount)
	}
	memory := syntax.FormatMemory(messages.MiB(resources.MemMiB * nodeCount))
	return fmt.Sprintf("%s,mem=%s,node=%d", tresText, memory, nodeCount)
}

type genericResource struct {
	name  string
	count int64
}

func listGRES(resources client.Resources) []genericResource {
	var list []genericResource
	if resources.GPU > 0 {
		list = append(list, genericResource{"gpu", resources.GPU})
	}
	for _, name := range slices.Sorted(maps.Keys(resources.Custom)) {
		list = append(list, genericResource{name, resources.Custom[name]})
	}
	return list
}

// formatGRES returns a list such as gpu:2,fpga:1, in which prefix precedes each name.
func formatGRES(resources client.Resources, prefix string) string {
	return strings.Join(mapSlice(listGRES(resources), func(resource genericResource) string {
		return fmt.Sprintf("%s%s:%d", prefix, resource.name, resource.count)
	}), ",")
}

// formatExitCode returns STATUS:SIGNAL.
func (r *jobRecord) formatExitCode() string {
	outcome := r.getOutcome()
	wasStopped := r.state != stateFailed && r.state != stateCompleted
	switch {
	case r.state == stateOutOfMemory:
		return "0:125"
	case outcome.ExitCode == nil || !r.state.hasEnded() || wasStopped && !r.isBatchStep:
		return "0:0"
	case outcome.Cause != client.CauseExit && *outcome.ExitCode > signalExitBase:
		return fmt.Sprintf("0:%d", *outcome.ExitCode-signalExitBase)
	}
	return fmt.Sprintf("%d:0", *outcome.ExitCode)
}

// getReason returns the reason for the job's state, under Slurm's name for it.
func (r *jobRecord) getReason() string {
	switch r.state {
	case statePending:
		return r.getPendingReason()
	case stateFailed:
		return "NonZeroExitCode"
	case stateTimeout:
		return "TimeLimit"
	case stateOutOfMemory:
		return "OutOfMemory"
	case stateNodeFail:
		return "NodeDown"
	}
	if r.app.Cause == client.CauseDependency {
		return "DependencyNeverSatisfied"
	}
	return "None"
}

func (r *jobRecord) getPendingReason() string {
	switch r.app.WaitReason {
	case client.ReasonHeld:
		return "JobHeldUser"
	case client.ReasonBegin:
		return "BeginTime"
	case client.ReasonDependency:
		return "Dependency"
	case client.ReasonBudget:
		return "AssocGrpCPUMinutesLimit"
	case client.ReasonGPUBudget:
		return "AssocGrpGRESMinutes"
	}
	if r.app.MaxParallel > 0 && r.app.Counts.Running >= r.app.MaxParallel {
		return "JobArrayTaskLimit"
	}
	return "Resources"
}

// getLaunchSpec returns the job's paths. They are empty unless the caller is the job's owner or an admin.
func (r *jobRecord) getLaunchSpec() launch.Spec {
	job := r.loader.getDetail(r.app).Job
	spec, err := launch.DecodeSpec(job.Env)
	if err != nil {
		return launch.Spec{Directory: cmp.Or(job.Dir, job.SubmitDir), ScriptPath: strings.Join(job.Command, " ")}
	}
	return spec
}

// expandPath returns the absolute path that a file name pattern of the job's batch script denotes.
func (r *jobRecord) expandPath(pattern string) string {
	if pattern == "" {
		return ""
	}
	identity := batch.Identity{Job: r.id, JobName: r.app.Name, User: r.app.User, Node: cmp.Or(r.getBatchHost(), "%N")}
	if r.isElement() {
		identity.ArrayIndex = &r.indices[0]
	}
	return identity.ExpandPath(r.getLaunchSpec().Directory, pattern)
}

// formatTime formats a time in the local zone, or returns placeholder if it is nil.
func formatTime(value *time.Time, placeholder string) string {
	if value == nil {
		return placeholder
	}
	return value.Local().Format(syntax.TimeLayout)
}

func replaceEmptyWithNull(fieldValue string) string { return cmp.Or(fieldValue, "(null)") }
