package slurm

import (
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// The keys of the tags that store the attributes of a job that only Slurm has. Listings include them.
const (
	tagAccount    = "slurm.account"
	tagComment    = "slurm.comment"
	tagConstraint = "slurm.constraint"
	tagDependency = "slurm.dependency"
	tagPartition  = "slurm.partition"
	tagQOS        = "slurm.qos"
	tagWCKey      = "slurm.wckey"
	// tagTasks and tagCPUsPerTask are set only if the job specifies them.
	tagTasks       = "slurm.ntasks"
	tagCPUsPerTask = "slurm.cpus-per-task"
	// tagCommand is the Slurm command that submitted the job.
	tagCommand = "slurm"
)

// setTag sets the tag key of job unless value is empty. It truncates value to the length limit of a tag.
func setTag(job *client.Job, key, value string) {
	value = messages.Printable(value)
	if value != "" {
		job.Tags[key] = strings.ToValidUTF8(value[:min(len(value), messages.MaxNameLength)], "")
	}
}
