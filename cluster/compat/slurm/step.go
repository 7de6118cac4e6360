package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/getopt"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch/batch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

// step is the job step of one srun process.
type step struct {
	*request
	call    *invocation
	command []string

	firstPosition   int
	isExact         bool
	killsOnBadExit  bool
	exitWaitTimeout time.Duration
	directory       string

	allocation *allocation
	// environment contains the variables from which --export selects.
	environment launch.Environment
	// slotDirectory is empty if no other srun process shares the allocation with this one.
	slotDirectory string

	// layout and handle are set once the step has been created.
	layout []stepNode
	handle client.Step
}

func (call *invocation) newStep(settings getopt.Settings, command []string) (*step, error) {
	r, err := parseRequest(settings)
	if err != nil {
		return nil, err
	}
	if settings.Has("pty") && settings.Has("input", "output", "error") {
		return nil, errors.New("--input, --output and --error are incompatible with --pty")
	}
	reader := &valueReader{Settings: settings}
	killMode := readValue(reader, "kill-on-bad-exit", newChoiceParser("", "0", "1"))
	s := &step{
		request: r, call: call, command: command, firstPosition: readValue(reader, "relative", parseCount),
		killsOnBadExit: settings.Has("kill-on-bad-exit") && killMode != "0", isExact: settings.Has("exact"),
		exitWaitTimeout: time.Duration(readValue(reader, "wait", parseCount)) * time.Second,
	}
	if lastSetting, _ := settings.FindLast("gres", "gpus-per-task"); lastSetting.Name == "gres" && r.hidesGPUs() {
		r.gpusPerTask = 0 // The job's SLURM_GPUS_PER_TASK does not apply.
	}
	readValue(reader, "mpi", newChoiceParser(listMPITypes()...))
	s.directory, err = resolveWorkingDirectory(r)
	return s, cmp.Or(reader.err, err)
}

func (s *step) runInAllocation(ctx context.Context) error {
	slots, err := s.createStep(ctx)
	if slots != nil {
		defer slots.Close()
	}
	if err != nil {
		return s.newCreationError(err)
	}
	s.describeStep()
	process := client.StepProcess{
		Command: launch.BuildCommand(s.command), Dir: s.directory, ReplaceEnv: true, TruncateOutput: !s.isAppendMode,
		DisableMPI: s.settings.Get("mpi") == "none", RequireOutputDirectory: true,
	}
	if s.allocation.isOutsideImage() {
		removeHostPathVariables(s.environment)
	}
	process.Env, err = encodeLaunchSpec(launch.Spec{IsStep: true}, s.environment, s.request)
	if err != nil {
		return err
	}
	if s.settings.Has("pty") {
		return s.runOnTerminal(ctx, process)
	}
	return s.runRanks(ctx, process)
}

func (s *step) newCreationError(cause error) error {
	//nolint:staticcheck // Tools match Slurm's text.
	return fmt.Errorf("Unable to create step for job %s: %w", s.allocation.variables["SLURM_JOB_ID"], cause)
}

// createStep sets s.layout and s.handle. If it returns a file, the step's CPUs are reserved until that is closed.
func (s *step) createStep(ctx context.Context) (slots *os.File, err error) {
	s.requiredNodes = s.allocation.convertToNodeNames(s.requiredNodes)
	s.excludedNodes = s.allocation.convertToNodeNames(s.excludedNodes)
	capacities := mapSlice(s.allocation.tasks, getNodeCapacity)
	demand, err := s.computeStepDemand(s.allocation.listNodes(), s.firstPosition, capacities[0].gpuCount)
	if err != nil {
		return nil, err
	}
	if demand.taskCount < s.nodeRange.minimum {
		s.call.warnOfSurplusNodes(demand.taskCount, s.nodeRange.minimum)
	}
	if err := demand.checkGPUs(capacities); err != nil {
		return nil, err
	}
	s.layout = demand.computeLayout(capacities)
	if s.layout == nil {
		return nil, errInsufficientCPUs
	}
	if err := s.checkMemory(&demand); err != nil {
		return nil, err
	}
	for index := range s.layout {
		for position := range demand.countGPUs(len(s.layout[index].ranks)) {
			s.layout[index].gpuPositions = append(s.layout[index].gpuPositions, position)
		}
	}
	if s.slotDirectory != "" && !s.settings.Has("overlap") {
		waitCtx, cancel := s.applyImmediateTimeout(ctx)
		defer cancel()
		s.layout, slots, err = reserveSlots(waitCtx, s.slotDirectory, &demand, capacities)
		if err != nil {
			return nil, err
		}
	}
	taskIndices := mapSlice(s.layout, func(node stepNode) int32 { return s.allocation.tasks[node.position].Index })
	id := s.allocation.identity.Job.GetAppID()
	s.handle, err = s.call.client.CreateStep(ctx, id, client.StepRequest{Tasks: taskIndices})
	return slots, err
}

func (s *step) countRanks() (rankCount int) {
	for _, node := range s.layout {
		rankCount += len(node.ranks)
	}
	return rankCount
}

// describeStep adds the variables that all ranks have in common to s.environment.
func (s *step) describeStep() {
	e := s.environment
	e.SetNumber(int(s.handle.Number), "SLURM_STEP_ID", "SLURM_STEPID")
	e.SetNumber(len(s.layout), "SLURM_STEP_NUM_NODES")
	e.SetNumber(s.countRanks(), "SLURM_STEP_NUM_TASKS")
	e["SLURM_STEP_NODELIST"] = hostlist.CompressHosts(mapSlice(s.layout, s.getHost))
	rankCounts := mapSlice(s.layout, func(node stepNode) int { return len(node.ranks) })
	e["SLURM_STEP_TASKS_PER_NODE"] = syntax.FormatCounts(rankCounts)
	if s.cpusPerTask > 0 {
		e.SetNumber(s.cpusPerTask, "SLURM_CPUS_PER_TASK")
	}
	if !s.settings.Has("preserve-env") {
		e.SetNumber(s.countRanks(), "SLURM_NTASKS", "SLURM_NPROCS")
		e.SetNumber(len(s.layout), "SLURM_NNODES")
		e["SLURM_TASKS_PER_NODE"] = e["SLURM_STEP_TASKS_PER_NODE"]
	}
}

func (s *step) getHost(node stepNode) string { return s.allocation.hosts[node.position] }

// stepRank is one task of a step.
type stepRank struct {
	client.Rank
	identity batch.Identity
}

// listRanks returns the tasks of the step, in order of rank.
func (s *step) listRanks() []stepRank {
	ranks := make([]stepRank, s.countRanks())
	for nodeIndex, node := range s.layout {
		task := s.allocation.tasks[node.position]
		cpuCount := countCPUs(task.Resources)
		if s.cpusPerTask+s.cpusPerGPU > 0 || s.isExact {
			cpuCount = min(cpuCount, max(len(node.ranks)*max(1, s.cpusPerTask), s.cpusPerGPU*len(node.gpuPositions)))
		}
		nodeVariables := launch.Environment{"SLURM_GTIDS": joinNumbers(node.ranks), "SLURMD_NODENAME": s.getHost(node)}
		nodeVariables.SetNumber(nodeIndex, "SLURM_NODEID")
		nodeVariables.SetNumber(cpuCount, "SLURM_CPUS_ON_NODE")
		for localIndex, rank := range node.ranks {
			variables := maps.Clone(nodeVariables)
			variables.SetNumber(rank, "SLURM_PROCID")
			variables.SetNumber(localIndex, "SLURM_LOCALID")
			if gpuPositions := s.selectRankGPUs(node.gpuPositions, localIndex); len(gpuPositions) > 0 || s.hidesGPUs() {
				variables[launch.GPUPositionsVariable] = joinNumbers(gpuPositions)
			}
			identity := s.allocation.identity
			identity.Step = strconv.Itoa(int(s.handle.Number))
			identity.Node, identity.NodeIndex, identity.Rank = task.Node, nodeIndex, rank
			ranks[rank] = stepRank{client.Rank{Task: task.Index, Env: variables}, identity}
		}
	}
	return ranks
}

func joinNumbers(numbers []int) string { return strings.Join(mapSlice(numbers, strconv.Itoa), ",") }

func (s *step) runOnTerminal(ctx context.Context, process client.StepProcess) error {
	ranks := s.listRanks()
	if len(ranks) > 1 {
		s.call.printWarningf("--pty starts only task 0 of %d", len(ranks))
	}
	maps.Copy(process.Env, ranks[0].Env)
	if s.timeLimit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.timeLimit, errStepTimeLimit)
		defer cancel()
	}
	exit, err := s.call.client.RunTerminal(ctx, s.handle, client.TerminalOptions{
		StepProcess: process, Task: ranks[0].Task, Stdin: os.Stdin, Stdout: s.call.stdout,
	})
	if err != nil {
		return err
	}
	return s.reportExits(ranks, []client.RankExit{exit})
}
