package testkit

import (
	"fmt"

	"github.com/heddle-scheduler/heddle/messages"
)

// ArriveAtBarrier sends the arrival of a gang member at a PMI barrier, as its keeper does. The member puts one entry,
// whose value is its container id.
func (c *Cluster) ArriveAtBarrier(task *Task, barrier messages.BarrierNumber) {
	group, node := task.Process.PMIGroup, task.Machine.Name()
	c.simulator.Inject(messages.NewEnvelope(node.Keeper(), node.Address(), &messages.PMIArrival{
		Container: task.Container.ID, Group: group.ID, RankCount: group.RankCount,
		Rank: messages.Rank(task.Container.Task), Barrier: barrier,
		Entries: []messages.PMIEntry{{Key: fmt.Sprint(task.Container.Task), Value: task.Container.ID.String()}},
	}))
}

// applyPMIBarrier verifies that a gang's barriers complete in order, with one entry of each member's current attempt.
func (a *auditor) applyPMIBarrier(app *trackedApp, m *messages.PMIBarrier) {
	if m.Group.IsStep() {
		return
	}
	if m.Number != app.getNextBarrier(m.Group) || len(m.Entries) != int(app.spec.TaskCount()) {
		a.reportViolation("%s completed barrier %d of %s with %d entries, expected barrier %d with %d",
			app.id, m.Number, m.Group, len(m.Entries), app.getNextBarrier(m.Group), app.spec.TaskCount())
		return
	}
	for index, entry := range m.Entries {
		if id := app.tasks[messages.TaskIndex(index)].latestContainer.id; entry.Value != id.String() {
			a.reportViolation("barrier %d of %s has an entry of %s, expected %s", m.Number, app.id, entry.Value, id)
		}
	}
	app.lastBarrier = *m
}

func (app *trackedApp) getNextBarrier(group messages.PMIGroupID) messages.BarrierNumber {
	if app.lastBarrier.Group != group {
		return 1
	}
	return app.lastBarrier.Number + 1
}

// arriveAtBarriers makes most running gang members arrive at their next barrier, or repeat their previous arrival.
func (s *simulation) arriveAtBarriers() {
	for _, task := range s.Running() {
		app := s.auditor.apps[task.Container.ID.App]
		if group := task.Process.PMIGroup; app != nil && group != nil && !s.drawOneIn(5) {
			barrier := app.getNextBarrier(group.ID)
			s.ArriveAtBarrier(task, pickItem(s, barrier, barrier, barrier, max(1, barrier-1)))
		}
	}
}
