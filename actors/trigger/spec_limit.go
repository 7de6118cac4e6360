package trigger

import (
	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// specMemoryDivisor is the ratio of the server's memory to the limit for the triggers' job specifications.
	specMemoryDivisor = 16
	// maxSubmissionBytes bounds the total size of the job specifications in a trigger's unacknowledged submissions.
	maxSubmissionBytes = 8 << 20
)

// storeView stores the latest view of a trigger, and updates specUsage with its size.
func (p *Parent) storeView(e *cachedTrigger, view *messages.TriggerView) {
	p.specUsage.Add(e.Owner, view.SpecBytes-e.specBytes)
	e.specBytes = view.SpecBytes
	e.setView(view)
}

// checkSpecMemory returns an error if drafts would exceed the memory limit for the triggers' job specifications.
func (p *Parent) checkSpecMemory(drafts []messages.TriggerDraft) error {
	var addedUsage actors.SpecUsage
	for i := range drafts {
		draft := &drafts[i]
		owner, addedBytes := draft.Owner.User, draft.Spec.Job.EstimateMemory()
		if existingEntry := p.entries[draft.Spec.Name]; existingEntry != nil {
			owner, addedBytes = existingEntry.Owner, addedBytes-existingEntry.specBytes
		}
		addedUsage.Add(owner, addedBytes)
	}
	return p.specUsage.CheckAddition(&addedUsage, p.cluster.MemoryBytes/specMemoryDivisor, "triggers")
}

// sendPendingRequests calls sendRunRequests for the open runs. To throttle an every-node firing, it submits only the
// oldest runs that fit in maxSubmissionBytes; the remaining runs are submitted as responses arrive.
func (t *Trigger) sendPendingRequests(now messages.Time, effects *actors.Effects) {
	var runBytes, submittedBytes int64
	for _, run := range t.state.OpenRuns {
		if run.Stage == messages.StageSubmitting {
			if submittedBytes >= maxSubmissionBytes {
				continue
			}
			if runBytes == 0 {
				runBytes = t.getSpec().Job.EstimateMemory()
			}
			submittedBytes += runBytes
		}
		t.sendRunRequests(now, run, effects)
	}
}
