package batch

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/hostlist"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

// ChooseHosts returns the names by which a job's variables refer to its nodes: their hostnames, so that each resolves,
// or else nodeNames if several of the nodes share a machine.
func ChooseHosts(nodeNames, hostnames []string) []string {
	hasDuplicates := len(slices.Compact(slices.Sorted(slices.Values(hostnames)))) < len(hostnames)
	if hasDuplicates && len(nodeNames) == len(hostnames) {
		return nodeNames
	}
	return hostnames
}

// listHosts returns the result of ChooseHosts for the job of a batch script.
func listHosts(e launch.Environment) ([]string, error) {
	hostFile := e["HEDDLE_GANG_HOSTFILE"]
	if hostFile == "" {
		return []string{cmp.Or(e["HEDDLE_HOSTNAME"], e["HEDDLE_NODE"])}, nil
	}
	content, err := os.ReadFile(hostFile)
	return ChooseHosts(strings.Split(e["HEDDLE_GANG_NODES"], ","), strings.Fields(string(content))), err
}

// DescribeAllocation sets the variables that depend on the job's id and on its nodes, which have cpuCounts CPUs.
func DescribeAllocation(e launch.Environment, identity Identity, nodes []string, cpuCounts []int) {
	e.SetNumber(int(identity.GetNumericID()), "SLURM_JOB_ID", "SLURM_JOBID")
	if identity.ArrayIndex != nil {
		e.SetNumber(int(identity.Job), "SLURM_ARRAY_JOB_ID")
		e.SetNumber(int(*identity.ArrayIndex), "SLURM_ARRAY_TASK_ID")
	}
	e.SetNumber(len(nodes), "SLURM_JOB_NUM_NODES", "SLURM_NNODES")
	e["SLURM_JOB_NODELIST"] = hostlist.CompressHosts(nodes)
	e["SLURM_NODELIST"] = e["SLURM_JOB_NODELIST"]
	e["SLURM_JOB_CPUS_PER_NODE"] = syntax.FormatCounts(cpuCounts)
	if e["SLURM_NTASKS"] == "" {
		taskCounts := slices.Clone(cpuCounts)
		for index := range taskCounts {
			taskCounts[index] = max(1, taskCounts[index]/max(1, e.GetNumber("SLURM_CPUS_PER_TASK")))
		}
		e["SLURM_TASKS_PER_NODE"] = syntax.FormatCounts(taskCounts)
	}
}
