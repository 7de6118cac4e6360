package slurm

import (
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

// groupByJob returns the references of each job, in the order of the jobs' first references.
func groupByJob(references []syntax.JobReference) (groups [][]syntax.JobReference) {
	groupIndices := map[syntax.JobID]int{}
	for _, reference := range references {
		index, exists := groupIndices[reference.Job]
		if !exists {
			index, groups = len(groups), append(groups, nil)
			groupIndices[reference.Job] = index
		}
		groups[index] = append(groups[index], reference)
	}
	return groups
}

// changeConcurrently calls changeJob for each of references, even after an error. Only the calls for one job are
// sequential.
func changeConcurrently(references []syntax.JobReference, changeJob func(syntax.JobReference) error) error {
	return parallel.ForEach(groupByJob(references), func(group []syntax.JobReference) error {
		return parallel.ForEachInOrder(group, changeJob)
	})
}
