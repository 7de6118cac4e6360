package queue

import (
	"github.com/heddle-scheduler/heddle/messages"
)

// Admission applies one configuration's placement rules and queue settings to jobs, for callers other than the Parent
// actor.
type Admission struct {
	configuredTree *tree
	// allOpen is the same tree with no queue closed.
	allOpen *tree
}

// NewAdmission returns the Admission for config.
func NewAdmission(config *messages.Config) Admission {
	storedTree := &messages.QueueTree{DeclaredConfig: *config}
	admission := Admission{configuredTree: newTree(storedTree), allOpen: newTree(storedTree)}
	for index := range admission.allOpen.config.Queues {
		admission.allOpen.config.Queues[index].IsClosed = false
	}
	return admission
}

// CheckJob returns the error with which a submission of job by owner would be rejected, or nil. The code is
// CodeConflict if the only cause is a closed queue.
func (a Admission) CheckJob(owner messages.Caller, job messages.JobSpec) error {
	for _, candidate := range []*tree{a.allOpen, a.configuredTree} {
		if _, err := candidate.admitJob(&messages.Submit{Caller: owner, Spec: job}); err != nil {
			return err
		}
	}
	return nil
}
