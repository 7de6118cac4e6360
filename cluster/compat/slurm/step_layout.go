package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// errInsufficientCPUs is the error for a step that does not fit in the CPUs and GPUs that it may use.
var errInsufficientCPUs = errors.New("More processors requested than permitted") //nolint:staticcheck // Slurm's text.

// nodeCapacity contains the resources of one node of an allocation that a step may use.
type nodeCapacity struct {
	cpuCount, gpuCount int
	customAmounts      map[string]int64
}

// stepNode is one node of a step.
type stepNode struct {
	// position is the node's index in the allocation.
	position int
	ranks    []int
	// gpuPositions are indices into the GPUs that the job has on the node. It is empty if the step may use all.
	gpuPositions []int
}

// stepDemand describes the tasks that a step needs to place.
type stepDemand struct {
	*request
	// positions lists the nodes that the step may use, beginning with those that it must use.
	positions []int
	nodeRange nodeRange
	taskCount int
	// defaultGPUCount is the number of GPUs on each node of a step that has only an option per GPU.
	defaultGPUCount int
}

// computeStepDemand applies Slurm's defaults: all nodes of the job, and one task on each. The job has
// jobGPUCount GPUs on each node.
func (r *request) computeStepDemand(nodes []string, firstPosition, jobGPUCount int) (stepDemand, error) {
	demand := stepDemand{request: r, nodeRange: r.nodeRange}
	hasGPUCount := r.gpusPerNode+r.gpusPerJob+r.gpusPerTask > 0 || r.tasksPerGPU > 0 && r.taskCount > 0
	if !hasGPUCount && r.cpusPerGPU+r.tasksPerGPU > 0 {
		demand.defaultGPUCount = jobGPUCount
	}
	for _, name := range r.requiredNodes {
		if !slices.Contains(nodes, name) {
			return demand, fmt.Errorf("%w: node %.100q is not in the job's allocation", errNodeConfiguration, name)
		}
	}
	var optionalPositions []int
	for position, name := range nodes {
		switch {
		case slices.Contains(r.requiredNodes, name):
			demand.positions = append(demand.positions, position)
		case position >= firstPosition && !slices.Contains(r.excludedNodes, name):
			optionalPositions = append(optionalPositions, position)
		}
	}
	demand.positions = append(demand.positions, optionalPositions...)
	switch requiredCount := len(r.requiredNodes); {
	case r.nodeRange.minimum > 0:
	case requiredCount > 0:
		demand.nodeRange = nodeRange{requiredCount, requiredCount}
	default:
		demand.nodeRange = nodeRange{1, len(demand.positions)}
	}
	if min(demand.nodeRange.minimum, cmp.Or(r.taskCount, math.MaxInt)) > len(demand.positions) {
		return demand, fmt.Errorf("only allocated %d nodes, asked for %d",
			len(demand.positions), demand.nodeRange.minimum)
	}
	maxNodeCount := min(demand.nodeRange.maximum, len(demand.positions))
	gpuCount := max(r.gpusPerJob, maxNodeCount*max(r.gpusPerNode, demand.defaultGPUCount))
	demand.taskCount = cmp.Or(r.taskCount, maxNodeCount*r.tasksPerNode, gpuCount*r.tasksPerGPU, maxNodeCount)
	if r.taskCount == 0 {
		demand.nodeRange.minimum = maxNodeCount
	}
	demand.nodeRange = nodeRange{min(demand.nodeRange.minimum, demand.taskCount), min(maxNodeCount, demand.taskCount)}
	if len(r.requiredNodes) >= demand.nodeRange.maximum {
		demand.positions = demand.positions[:len(r.requiredNodes)]
	}
	return demand, nil
}

// countGPUs returns the number of GPUs that taskCount tasks on one node request.
func (d *stepDemand) countGPUs(taskCount int) int {
	gpuCount := max(d.gpusPerNode, d.defaultGPUCount, d.gpusPerTask*taskCount,
		divideRoundingUp(d.gpusPerJob, d.nodeRange.maximum))
	if d.tasksPerGPU > 0 {
		return max(gpuCount, divideRoundingUp(taskCount, d.tasksPerGPU))
	}
	return gpuCount
}

// checkGPUs rejects a demand for more GPUs than any node has, even with one task on it.
func (d *stepDemand) checkGPUs(capacities []nodeCapacity) error {
	maxGPUCount := slices.Max(mapSlice(capacities, func(capacity nodeCapacity) int { return capacity.gpuCount }))
	if d.nodeRange.maximum > 0 && d.countGPUs(1) > maxGPUCount {
		return fmt.Errorf("%w: the step requests %d GPUs on a node, but the job has %d",
			errInvalidGRES, d.countGPUs(1), maxGPUCount)
	}
	return nil
}

// countCPUs returns the number of CPUs that taskCount tasks on one node occupy.
func (d *stepDemand) countCPUs(taskCount int) int {
	if d.settings.Has("overcommit") {
		return 0
	}
	return max(taskCount*max(1, d.cpusPerTask), d.cpusPerGPU*d.countGPUs(taskCount))
}

func (d *stepDemand) fitsOnNode(taskCount int, capacity nodeCapacity) bool {
	for name, amount := range d.customResources {
		if amount > capacity.customAmounts[name] {
			return false
		}
	}
	return taskCount <= cmp.Or(d.tasksPerNode, math.MaxInt) && d.countCPUs(taskCount) <= capacity.cpuCount &&
		d.countGPUs(taskCount) <= capacity.gpuCount
}

// computeLayout spreads the tasks evenly over as many nodes as possible. It returns nil if they do not fit.
func (d *stepDemand) computeLayout(capacities []nodeCapacity) []stepNode {
	positions := slices.DeleteFunc(slices.Clone(d.positions), func(position int) bool {
		return !d.fitsOnNode(1, capacities[position])
	})
	requiredCount := min(len(d.requiredNodes), d.nodeRange.maximum)
	hasRequiredNodes := len(d.requiredNodes) > d.nodeRange.maximum ||
		len(positions) >= requiredCount && slices.Equal(positions[:requiredCount], d.positions[:requiredCount])
	if len(positions) < d.nodeRange.minimum || !hasRequiredNodes {
		return nil
	}
	slices.SortStableFunc(positions[min(requiredCount, len(positions)):], func(a, b int) int {
		return cmp.Compare(capacities[b].cpuCount, capacities[a].cpuCount)
	})
	positions = positions[:min(len(positions), d.nodeRange.maximum)]
	slices.Sort(positions)
	nodes := mapSlice(positions, func(position int) stepNode { return stepNode{position: position} })
	for rank := 0; rank < d.taskCount; {
		firstRank := rank
		for index := range nodes {
			node := &nodes[index]
			if rank < d.taskCount && d.fitsOnNode(len(node.ranks)+1, capacities[node.position]) {
				node.ranks = append(node.ranks, rank)
				rank++
			}
		}
		if rank == firstRank {
			return nil
		}
	}
	if !d.isCyclic {
		renumberInBlocks(nodes)
	}
	return nodes
}

// renumberInBlocks gives each node consecutive ranks.
func renumberInBlocks(nodes []stepNode) {
	rank := 0
	for _, node := range nodes {
		for index := range node.ranks {
			node.ranks[index] = rank
			rank++
		}
	}
}
