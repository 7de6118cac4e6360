package testkit

import (
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Allocation runs the command only in task 0, and makes several tasks a gang. Call it after Tasks.
func (b JobBuilder) Allocation() JobBuilder {
	return b.With(func(spec *messages.JobSpec) { spec.IsAllocation, spec.IsGang = true, spec.TaskCount() > 1 })
}

// ClientAllocation is Allocation without a command. The job is cancelled unless it is renewed within clientTimeout.
func (b JobBuilder) ClientAllocation(clientTimeout time.Duration) JobBuilder {
	return b.Allocation().With(func(spec *messages.JobSpec) {
		spec.Process.Command, spec.ClientTimeout = nil, clientTimeout
	})
}
