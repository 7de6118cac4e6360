package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

//nolint:staticcheck // Tools match Slurm's text.
var errNodeConfiguration = errors.New("Requested node configuration is not available")

// shape is the size of an allocation. All its nodes contribute the same resources.
type shape struct {
	nodeCount, taskCount int
	nodeResources        client.Resources
}

// getNodeRange returns the numbers of nodes that can satisfy r.
func (r *request) getNodeRange() (nodeRange, error) {
	bounds := r.nodeRange
	if bounds.minimum == 0 {
		bounds = nodeRange{1, max(1, r.taskCount, r.gpusPerJob)}
	}
	if requiredCount := len(r.requiredNodes); requiredCount > 0 {
		if r.nodeRange.minimum > requiredCount || r.nodeRange.maximum > 0 && r.nodeRange.maximum < requiredCount {
			return bounds, fmt.Errorf("--nodelist names %d nodes, but --nodes is %s; it must name all nodes of the job",
				requiredCount, r.settings.Get("nodes"))
		}
		bounds = nodeRange{requiredCount, requiredCount}
	}
	if r.taskCount == 0 {
		return bounds, nil
	}
	if r.taskCount < len(r.requiredNodes) {
		return bounds, fmt.Errorf("--nodelist names %d nodes, but --ntasks is %d", len(r.requiredNodes), r.taskCount)
	}
	bounds = nodeRange{min(bounds.minimum, r.taskCount), min(bounds.maximum, r.taskCount)}
	if r.tasksPerNode > 0 {
		bounds.minimum = max(bounds.minimum, divideRoundingUp(r.taskCount, r.tasksPerNode))
	}
	if bounds.minimum > bounds.maximum {
		return bounds, fmt.Errorf("--ntasks=%d exceeds --ntasks-per-node=%d on %d nodes",
			r.taskCount, r.tasksPerNode, bounds.maximum)
	}
	return bounds, nil
}

// computeShape returns the allocation that satisfies r with nodeCount nodes.
func (r *request) computeShape(nodeCount int) shape {
	gpuCount := max(r.gpusPerNode, divideRoundingUp(r.gpusPerJob, nodeCount))
	taskCount := cmp.Or(r.taskCount, r.tasksPerNode*nodeCount, r.tasksPerGPU*gpuCount*nodeCount, nodeCount)
	if r.taskCount+r.tasksPerNode == 0 && r.gpusPerTask > 0 {
		taskCount = max(taskCount, gpuCount*nodeCount/r.gpusPerTask)
	}
	tasksPerNode := divideRoundingUp(taskCount, nodeCount)
	gpuCount = max(gpuCount, r.gpusPerTask*tasksPerNode)
	if r.tasksPerGPU > 0 {
		gpuCount = max(gpuCount, divideRoundingUp(tasksPerNode, r.tasksPerGPU))
	}
	cpuCount := max(1, r.cpusPerTask)
	if !r.settings.Has("overcommit") {
		cpuCount *= tasksPerNode
	}
	cpuCount = max(cpuCount, r.minCPUs, r.cpusPerGPU*gpuCount)
	return shape{nodeCount, taskCount, client.Resources{
		CPU: float64(cpuCount), MemMiB: r.computeMemory(cpuCount, gpuCount), GPU: int64(gpuCount),
		Custom: r.customResources,
	}}
}

// computeMemory returns the MiB that r requests on a node where it uses cpuCount CPUs and gpuCount GPUs.
func (r *request) computeMemory(cpuCount, gpuCount int) int64 {
	factor := map[string]int{"mem": 1, "mem-per-cpu": cpuCount, "mem-per-gpu": gpuCount}[r.memoryOption]
	return int64(min(float64(r.memory)*float64(factor), messages.MaxAmount+1))
}

// selectShape returns the shape with the fewest nodes in bounds that fits on nodes.
func (r *request) selectShape(bounds nodeRange, nodes []client.Node) (shape, error) {
	for nodeCount := bounds.minimum; nodeCount <= min(bounds.maximum, len(nodes)); nodeCount++ {
		candidate := r.computeShape(nodeCount)
		var memorySizes []int64
		for index := range nodes {
			if hasCapacity(nodes[index].Capacity, candidate.nodeResources) {
				memorySizes = append(memorySizes, nodes[index].Capacity.MemMiB)
			}
		}
		if len(memorySizes) < nodeCount {
			continue
		}
		if r.needsAllMemory() {
			candidate.nodeResources.MemMiB = slices.Min(memorySizes)
		}
		return candidate, nil
	}
	return shape{}, fmt.Errorf("%w: %d eligible nodes, none or too few with %s", errNodeConfiguration,
		len(nodes), r.computeShape(bounds.minimum).nodeResources)
}

func (r *request) needsAllMemory() bool { return r.memoryOption != "" && r.memory == 0 }

func hasCapacity(capacity, size client.Resources) bool {
	for name, amount := range size.Custom {
		if capacity.Custom[name] < amount {
			return false
		}
	}
	return capacity.CPU >= size.CPU && capacity.MemMiB >= size.MemMiB && capacity.GPU >= size.GPU
}

func divideRoundingUp(dividend, divisor int) int { return (dividend + divisor - 1) / divisor }

// distributeEvenly returns the number of tasks on each of nodeCount nodes. The first nodes get the remainder.
func distributeEvenly(taskCount, nodeCount int) []int {
	counts := slices.Repeat([]int{taskCount / nodeCount}, nodeCount)
	for index := range taskCount % nodeCount {
		counts[index]++
	}
	return counts
}
