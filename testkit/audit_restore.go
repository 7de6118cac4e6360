package testkit

import (
	"github.com/heddle-scheduler/heddle/messages"
)

// trackedRestore describes the latest restore of a backup.
type trackedRestore struct {
	// suspendedActors is derived from the auditor's own state, not from the list in RestoreState.
	suspendedActors map[messages.Address]bool
	jobIDFloor      messages.AppID
}

// checkRestore verifies that no suspended actor starts work, and that new job ids exceed jobIDFloor.
func (a *auditor) checkRestore(record *messages.Record, m messages.Message) {
	restoreState := &a.restore
	if record.Op == messages.OpArchive {
		return
	}
	switch m := m.(type) {
	case *messages.RestoreState:
		// A checkpoint repeats the same JobIDFloor, whereas each restore increases JobIDFloor.
		if m.JobIDFloor != restoreState.jobIDFloor {
			a.applyRestore(m)
		}
	case *messages.Reactivated:
		restoreState.suspendedActors = nil
	case *messages.ReactivateNode:
		delete(restoreState.suspendedActors, m.Name.Link())
	case *messages.AppState:
		if id := m.Summary.ID; a.apps[id] == nil && !a.reservedIDs[id] && id <= restoreState.jobIDFloor {
			a.reportViolation("%s was issued after a restore whose job id floor is %s", id, restoreState.jobIDFloor)
		}
	case *messages.Granted:
		for i := range m.Grants {
			if node := m.Grants[i].Node; restoreState.suspendedActors[record.Key] ||
				restoreState.suspendedActors[node.Link()] {
				a.reportViolation("%s was granted a container on %s while either was suspended", record.Key, node)
			}
		}
	case *messages.TriggerState:
		if a.triggers[m.Settings.Spec.Name] == nil {
			delete(restoreState.suspendedActors, record.Key) // A new trigger has reused the name of a deleted trigger.
		}
	case *messages.Run:
		if m.Stage == messages.StageSubmitting && restoreState.suspendedActors[record.Key] {
			a.reportViolation("%s submitted run %d while it was suspended", record.Key, m.Number)
		}
	}
}

func (a *auditor) applyRestore(state *messages.RestoreState) {
	suspendedActors := map[messages.Address]bool{}
	for _, app := range a.appsInOrder {
		if app.id >= state.JobIDFloor {
			a.reportViolation("the job id floor of a restore is %s, but %s already exists", state.JobIDFloor, app.id)
		}
		if app.archivedState == nil {
			suspendedActors[app.id.Address()] = true
		}
	}
	for name := range a.triggers {
		suspendedActors[name.Address()] = true
	}
	for name := range a.nodes {
		suspendedActors[name.Link()] = true
	}
	if !state.IsSuspended() {
		suspendedActors = nil
	}
	a.restore = trackedRestore{suspendedActors: suspendedActors, jobIDFloor: state.JobIDFloor}
}
