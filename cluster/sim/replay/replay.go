// Package replay runs a recorded workload through the production actors on a virtual clock, and reports scheduling
// metrics. It is internal.
package replay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/heddle-scheduler/heddle/actors/node"
	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxNodes = 100_000
	// stallTimeout is the maximum wait for a task to start when no task is running and all jobs are submitted.
	stallTimeout = 24 * time.Hour
	// progressIntervalSteps is the number of steps between progress reports and context checks.
	progressIntervalSteps = 1 << 14
)

// Cluster describes the identical nodes on which a workload is replayed.
type Cluster struct {
	Nodes, NodesPerRack int
	Size                messages.Resources
}

// Check returns an error if the node count, rack size or node size is out of range.
func (c *Cluster) Check() error {
	switch {
	case c.Nodes < 1 || c.Nodes > maxNodes:
		return fmt.Errorf("--nodes is %d; expected a number from 1 to %d", c.Nodes, maxNodes)
	case c.NodesPerRack < 1:
		return fmt.Errorf("--nodes-per-rack is %d; expected at least 1", c.NodesPerRack)
	case c.Size.CPU < 1 || c.Size.Mem < 1:
		return fmt.Errorf("--cpu is %s and --mem is %s; both must be positive, such as --cpu 8 --mem 32G",
			c.Size.CPU, c.Size.Mem)
	}
	return c.Size.Check()
}

// replayer is the state of one replay.
type replayer struct {
	cluster     Cluster
	world       *sim.World
	startTime   messages.Time
	nodeNames   []messages.NodeName
	nodeIndices map[messages.NodeName]int

	jobs         []*jobState
	jobsByID     map[messages.AppID]*jobState
	runningTasks map[*sim.Task]*runningTask
	// dueMasters lists the jobs whose master must call Allocate once the simulation is idle.
	dueMasters    []*jobState
	finishedCount int
	lastEventTime messages.Time
	usage         usageSeries
	err           error
}

// jobState is the replay state of one job of the trace.
type jobState struct {
	*trace.Job
	id    messages.AppID
	queue messages.QueuePath
	// failureReason, if set, is the reason why the job is reported as unfinished.
	failureReason   string
	isPlacedByRules bool

	startTime, endTime messages.Time
	remainingTaskCount int
	// isTaskDone is set for a job without a master, and master for a job that requests its tasks stage by stage.
	isTaskDone []bool
	master     *masterState

	coreSeconds                                       float64
	preemptions                                       int
	localityTaskCount, hostLocalCount, rackLocalCount int
}

// runningTask associates a simulated process with its job and trace task.
type runningTask struct {
	job  *jobState
	task *taskState
}

// Run replays workload on cluster under config. It calls progress periodically with the number of finished jobs.
func Run(
	ctx context.Context, workload *trace.Workload, cluster Cluster, config *messages.Config,
	progress func(finishedCount int),
) (*Report, error) {
	// The order in which a master's containers start selects their tasks, and depends on the transfers of their specs.
	useDirectLinks := !slices.ContainsFunc(workload.Jobs, func(job trace.Job) bool { return needsMaster(&job) })
	options := sim.Options{Config: config, UseDirectLinks: useDirectLinks, DiscardRecords: true}
	return runWorkload(ctx, workload, cluster, options, progress)
}

// needsMaster reports whether job has several stages or preferred hosts, which only a master can request.
func needsMaster(job *trace.Job) bool {
	return len(job.Stages) > 1 || len(job.Stages[0].Tasks[0].Hosts) > 0
}

func runWorkload(
	ctx context.Context, workload *trace.Workload, cluster Cluster, options sim.Options, progress func(finishedCount int),
) (*Report, error) {
	r := &replayer{
		cluster: cluster, nodeIndices: map[messages.NodeName]int{},
		jobsByID: map[messages.AppID]*jobState{}, runningTasks: map[*sim.Task]*runningTask{},
	}
	options.NoHeartbeats, options.GetOutcome = true, r.handleTaskStart
	options.Hooks.OnTaskChange = r.handleTaskChange
	options.Hooks.OnPanic = func(actor messages.Address, reason string, _ []byte) {
		r.err = fmt.Errorf("the replay failed: actor %s panicked: %s", actor, reason)
	}
	r.world = sim.New(options)
	for i := range cluster.Nodes {
		name := messages.NodeName("node-" + strconv.Itoa(i))
		r.nodeNames, r.nodeIndices[name] = append(r.nodeNames, name), i
		rack := messages.Rack("rack-" + strconv.Itoa(i/cluster.NodesPerRack))
		r.world.AddMachine(node.Settings{Info: messages.NodeInfo{Name: name, Rack: rack, Capacity: cluster.Size}})
	}
	r.world.RunUntilIdle()
	r.startTime = r.world.Now()
	for i := range workload.Jobs {
		r.jobs = append(r.jobs, &jobState{Job: &workload.Jobs[i]})
	}
	stepCount := 0
	step := func(stepDeadline messages.Time) bool {
		stepCount++
		if stepCount%progressIntervalSteps == 0 {
			progress(r.finishedCount)
			r.err = cmp.Or(r.err, ctx.Err())
		}
		return r.err == nil && r.step(stepDeadline)
	}
	for _, j := range r.jobs {
		submitTime := r.startTime.Add(j.Submit)
		for step(submitTime) {
		}
		if r.err != nil {
			break
		}
		r.world.RunUntil(submitTime)
		r.submitJob(j)
	}
	for r.finishedCount < len(r.jobs) && step(r.getDeadline()) {
	}
	if r.err != nil {
		return nil, r.err
	}
	return r.buildReport(workload), nil
}

func (r *replayer) getDeadline() messages.Time {
	if len(r.runningTasks) > 0 {
		return r.world.Now().Add(2 * messages.MaxDuration)
	}
	return r.lastEventTime.Add(stallTimeout)
}

// step executes one event that is due by deadline. Masters run only when no event is due at the current time, so every
// grant has started.
func (r *replayer) step(deadline messages.Time) bool {
	if r.world.Step(r.world.Now()) {
		return true
	}
	if len(r.dueMasters) == 0 {
		return r.world.Step(deadline)
	}
	j := r.dueMasters[0]
	r.dueMasters = r.dueMasters[1:]
	r.runMaster(j)
	return true
}

// sendRequest sends m to the actor at recipient, and runs the simulation until the response arrives.
func (r *replayer) sendRequest(recipient messages.Address, m messages.Message) (response messages.Message) {
	r.world.Request(recipient, m, func(m messages.Message) { response = m })
	for response == nil && r.world.Step(r.world.Now()) {
	}
	if response == nil {
		r.err = cmp.Or(r.err, fmt.Errorf("the replay failed: actor %s did not respond to %T", recipient, m))
		return messages.AsFailure(r.err)
	}
	return response
}

func (r *replayer) submitJob(j *jobState) {
	r.lastEventTime = r.world.Now()
	submit := &messages.Submit{Caller: messages.Caller{User: j.User, IsAdmin: true}, Spec: r.buildJobSpec(j), DryRun: true}
	if j.Group != "" {
		submit.Caller.Groups = []messages.GroupName{j.Group}
	}
	response := r.sendRequest(messages.Queues, submit)
	if firstFailure, isRejected := response.(*messages.Failure); isRejected && j.Queue != "" {
		// The trace's queue may not exist in the configuration, so retry with the placement rules.
		submit.Spec.Queue, j.isPlacedByRules = "", true
		response = r.sendRequest(messages.Queues, submit)
		if _, isRejected := response.(*messages.Failure); isRejected {
			response = firstFailure
		}
	}
	dryRunResult, isAccepted := response.(*messages.Submitted)
	if !isAccepted {
		j.failureReason, j.isPlacedByRules = response.(*messages.Failure).Message, false
		return
	}
	// App IDs are sequential. The ID is computed in advance, because a task may start before the response arrives.
	j.id, j.queue, submit.DryRun = messages.AppID(len(r.jobsByID)+1), dryRunResult.Spec.Queue, false
	r.jobsByID[j.id] = j
	submission, ok := r.sendRequest(messages.Queues, submit).(*messages.Submitted)
	if !ok || submission.App != j.id {
		r.err = cmp.Or(r.err, fmt.Errorf("the replay failed: job %s was rejected after its dry run succeeded", j.Name))
	}
	if j.master != nil {
		r.scheduleMaster(j)
	}
}

func (r *replayer) buildJobSpec(j *jobState) messages.JobSpec {
	spec := messages.JobSpec{Queue: j.Queue, Priority: j.Priority, Process: messages.Process{Timeout: j.TimeLimit}}
	stage := &j.Stages[0]
	if needsMaster(j.Job) {
		j.master, j.remainingTaskCount = newMaster(j.Job), j.TaskCount()
		spec.HasMaster, spec.IsUnmanaged = true, true
		return spec
	}
	spec.Process.Command, spec.Size, spec.RequestedTaskCount = []string{"task"}, stage.Size, int32(len(stage.Tasks))
	spec.IsGang, spec.MaxParallel = j.IsGang, j.MaxParallel
	if nodeSize := r.cluster.Size; j.IsDivisible {
		members := (spec.Size.CPU + nodeSize.CPU - 1) / nodeSize.CPU
		spec.Size = spec.Size.Map(func(amount int64) int64 { return (amount + int64(members) - 1) / int64(members) }).Min(nodeSize)
		spec.RequestedTaskCount, spec.IsGang = int32(min(members, messages.MaxGang+1)), members > 1
	}
	j.isTaskDone, j.remainingTaskCount = make([]bool, spec.RequestedTaskCount), int(spec.RequestedTaskCount)
	return spec
}

func (r *replayer) handleTaskStart(t *sim.Task) sim.Outcome {
	j := r.jobsByID[t.Container.ID.App]
	run := &runningTask{job: j}
	r.runningTasks[t], r.lastEventTime = run, t.Started
	j.startTime = cmp.Or(j.startTime, t.Started)
	r.usage.recordChange(t.Started, t.Container.Size.CPU)
	if j.master != nil {
		run.task = r.assignTask(j, t)
		if run.task == nil {
			return sim.Outcome{}
		}
		return sim.Outcome{After: run.task.RunTime, Linger: messages.Never}
	}
	index, tasks := int(t.Container.Task), j.Stages[0].Tasks
	if j.isTaskDone[index] {
		j.isTaskDone[index], j.remainingTaskCount = false, j.remainingTaskCount+1 // The task's gang has restarted.
	}
	return sim.Outcome{After: tasks[min(index, len(tasks)-1)].RunTime, Linger: messages.Never}
}

func (r *replayer) handleTaskChange(t *sim.Task) {
	run := r.runningTasks[t]
	if t.Result == nil || run == nil {
		return
	}
	delete(r.runningTasks, t)
	j, now := run.job, r.world.Now()
	r.lastEventTime = now
	r.usage.recordChange(now, -t.Container.Size.CPU)
	j.coreSeconds += t.Container.Size.CPU.Cores() * now.Sub(t.Started).Seconds()
	if t.Result.Cause == messages.CausePreempted {
		j.preemptions++
	}
	if t.Result.Cause == messages.CauseTimeout {
		j.failureReason = "a task exceeded its time limit of " + messages.FormatDuration(t.Process.Timeout)
	}
	isFinal := t.Result.Cause != messages.CausePreempted && t.Result.Cause != messages.CauseCancelled
	switch {
	case j.master != nil && run.task == nil:
		return
	case j.master != nil:
		r.handleTaskEnd(j, run.task, isFinal)
	case isFinal:
		j.isTaskDone[t.Container.Task] = true
	}
	if !isFinal {
		return
	}
	j.remainingTaskCount--
	if j.remainingTaskCount != 0 {
		return
	}
	r.finishedCount++
	if j.failureReason == "" {
		j.endTime = now
	}
}
