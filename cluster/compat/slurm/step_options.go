package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// jobTimingOptions delay or signal a new job. As in Slurm, they have no effect on a step of an existing one.
const jobTimingOptions = "begin dependency hold signal"

// maxSlotsPerResource bounds the amount of a custom resource that steps can divide. Each unit is one file lock.
const maxSlotsPerResource = 4096

var (
	errInsufficientMemory = errors.New("Memory required by task is not available")      //nolint:staticcheck // Slurm's text.
	errInvalidGRES        = errors.New("Invalid generic resource (gres) specification") //nolint:staticcheck // Slurm's text.
)

// applyOptionsInExistingJob applies the options that a new job would have satisfied at its submission.
func (s *step) applyOptionsInExistingJob(ctx context.Context) error {
	for name := range strings.FieldsSeq(jobTimingOptions) {
		if s.settings.Has(name) {
			s.call.printWarningf("--%s is ignored because nodes are already allocated", name)
		}
	}
	s.environment.SetUnlessEmpty("SLURM_JOB_NAME", s.settings.Get("job-name"))
	s.isExact = s.isExact || s.settings.Has("exclusive")
	if err := cmp.Or(s.checkCustomResources(), s.checkContainerOptions()); err != nil {
		return err
	}
	return s.excludeNodesWithoutFeatures(ctx)
}

func (s *step) checkCustomResources() error {
	for name, amount := range s.customResources {
		switch jobAmount := s.allocation.tasks[0].Resources.Custom[name]; {
		case amount > jobAmount:
			return fmt.Errorf("%w: --gres requests %s:%d, but the job has %d on each node",
				errInvalidGRES, name, amount, jobAmount)
		case jobAmount > maxSlotsPerResource && !s.settings.Has("overlap"):
			return fmt.Errorf("--gres=%s is not supported in a step: the job has %d on each node, and steps can divide "+
				"at most %d; omit it, or pass --overlap", name, jobAmount, maxSlotsPerResource)
		}
	}
	return nil
}

// excludeNodesWithoutFeatures applies --constraint and the type of the GPUs.
func (s *step) excludeNodesWithoutFeatures(ctx context.Context) error {
	if !s.hasFeatures() {
		return nil
	}
	alternatives, err := parseConstraint(s.settings.Get("constraint"))
	if err != nil {
		return err
	}
	nodes, err := s.call.listNodes(ctx)
	if err != nil {
		return err
	}
	matchingNames := map[string]bool{}
	for _, node := range nodes {
		matchingNames[node.Name] = s.matchesFeatures(node, alternatives)
	}
	isMatch := func(name string) bool { return matchingNames[name] }
	otherNames := slices.DeleteFunc(s.allocation.listNodes(), isMatch)
	requiredNames := s.allocation.convertToNodeNames(s.requiredNodes)
	isRequired := func(name string) bool { return slices.Contains(requiredNames, name) }
	if len(otherNames) == len(s.allocation.tasks) || slices.ContainsFunc(otherNames, isRequired) {
		return fmt.Errorf("%w: --constraint or the GPU type excludes %s", errNodeConfiguration,
			strings.Join(otherNames, ","))
	}
	s.excludedNodes = append(s.excludedNodes, otherNames...)
	return nil
}

// checkMemory rejects a layout that needs more memory than the job has requested. A job's default is not a limit.
func (s *step) checkMemory(demand *stepDemand) error {
	variables := s.allocation.variables
	if variables["SLURM_MEM_PER_NODE"]+variables["SLURM_MEM_PER_CPU"]+variables["SLURM_MEM_PER_GPU"] == "" {
		return nil
	}
	for _, node := range s.layout {
		rankCount, jobMemory := len(node.ranks), s.allocation.tasks[node.position].Resources.MemMiB
		if memory := s.computeMemory(demand.countCPUs(rankCount), demand.countGPUs(rankCount)); memory > jobMemory {
			return fmt.Errorf("%w: --%s requests %d MiB on a node, but the job has %d MiB",
				errInsufficientMemory, s.memoryOption, memory, jobMemory)
		}
	}
	return nil
}

// hidesGPUs reports whether the step has requested no GPU explicitly. By default it may use all those of its job.
func (r *request) hidesGPUs() bool { return strings.EqualFold(r.settings.Get("gres"), "none") }

// selectRankGPUs returns the part of a node's gpuPositions that its rank with localIndex may use.
func (r *request) selectRankGPUs(gpuPositions []int, localIndex int) []int {
	switch {
	case r.gpusPerTask > 0:
		return gpuPositions[localIndex*r.gpusPerTask:][:r.gpusPerTask]
	case r.tasksPerGPU > 0:
		return gpuPositions[localIndex/r.tasksPerGPU:][:1]
	}
	return gpuPositions
}

func getNodeCapacity(task client.Task) nodeCapacity {
	return nodeCapacity{countCPUs(task.Resources), int(task.Resources.GPU), task.Resources.Custom}
}
