package spec

import (
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// setAllocationFields copies the allocation and job token settings of job. An allocation of several tasks is a gang.
func setAllocationFields(spec *messages.JobSpec, job *client.Job) {
	spec.IsAllocation = job.Allocation
	spec.IsGang = spec.IsGang || job.Allocation && job.Tasks > 1
	spec.ClientTimeout = time.Duration(job.ClientTimeout)
	spec.Process.NeedsJobToken = job.JobToken
}

// ConvertAllocationFields is the inverse of setAllocationFields.
func ConvertAllocationFields(job *client.Job, spec *messages.JobSpec) {
	job.Allocation = spec.IsAllocation
	job.ClientTimeout = client.Duration(spec.ClientTimeout)
	job.JobToken = spec.Process.NeedsJobToken
}
