package trigger

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// SelectAdmissionFields returns the fields of job that a queue's admission check reads.
func SelectAdmissionFields(job *messages.JobSpec) messages.JobSpec {
	return messages.JobSpec{
		Queue: job.Queue, Size: job.Size, Partition: job.Partition, RequestedTaskCount: job.TaskCount(),
		IsGang: job.IsGang, HasMaster: job.HasMaster,
		Process: messages.Process{Timeout: job.Process.Timeout},
	}
}

// summarizeJob returns the fields of a trigger's job that the parent actor caches.
func summarizeJob(spec *messages.TriggerSpec) messages.JobSpec {
	job := &spec.Job
	summary := SelectAdmissionFields(job)
	summary.Name, summary.Process.Uploads, summary.Notifications = job.Name, job.Process.Uploads, job.Notifications
	if spec.RunsOnEveryNode {
		summary.RequiredLabels, summary.AvoidedHosts = job.RequiredLabels, job.AvoidedHosts
		summary.PreferredHosts, summary.PreferredRacks = job.PreferredHosts, job.PreferredRacks
	}
	return summary
}

// ListPartitions returns the partitions that the runs of spec request, given the cluster's nodes.
func ListPartitions(spec *messages.TriggerSpec, nodes []messages.NodeView) (partitions []messages.Partition) {
	if spec.RunsOnEveryNode {
		for index := range nodes {
			node := &nodes[index].Info
			if !slices.Contains(partitions, node.Partition) && isNodeEligible(&spec.Job, node) {
				partitions = append(partitions, node.Partition)
			}
		}
	}
	if partitions == nil {
		return []messages.Partition{spec.Job.Partition}
	}
	return partitions
}
