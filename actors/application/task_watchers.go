package application

import (
	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// hasIndependentTasks reports whether a task's end is final. A gang's members restart together, and a master's workers
// have no stable indices, so a per-task dependency on either waits for the whole job.
func (j *job) hasIndependentTasks() bool { return !j.getSpec().IsGang && !j.getSpec().HasMaster }

// handleWatchTasks sends the outcomes of all ended tasks to requester, and subscribes it if it is a job.
func (a *App) handleWatchTasks(requester messages.Address, effects *actors.Effects) {
	if requester.Kind == messages.KindApp {
		setMapEntry(&a.dependentIDs, messages.AppID(requester.ID), struct{}{})
		a.tasks.isWatched = true
	}
	effects.Send(requester, a.buildTaskOutcomes(a.listEndedTasks()))
}

// sendTaskOutcomes reports to the dependent jobs the tasks that have ended since the last call, or the job's end.
func (a *App) sendTaskOutcomes(effects *actors.Effects) {
	if len(a.dependentIDs) == 0 || len(a.tasks.endedTasks) == 0 && !a.hasEnded() {
		return
	}
	outcomes := a.buildTaskOutcomes(a.tasks.endedTasks)
	a.tasks.endedTasks = nil
	sendToApps(actors.SortedKeys(a.dependentIDs), outcomes, effects)
	if a.hasEnded() {
		a.dependentIDs = nil
	}
}

func (j *job) listEndedTasks() (indices []messages.TaskIndex) {
	for position := range j.tasks.list {
		if task := &j.tasks.list[position]; task.State.IsEnded() {
			indices = append(indices, task.Index)
		}
	}
	if control := j.state.TaskControl; control != nil {
		for _, cancelledTasks := range []ordinalSet{control.UserCancelledTasks, control.DependencyCancelledTasks} {
			for ordinal := range cancelledTasks.iterateOrdinals() {
				indices = append(indices, j.tasks.indices.getIndex(ordinal))
			}
		}
	}
	return indices
}

// buildTaskOutcomes reports the tasks with indices, except those that a retry has made pending again.
func (j *job) buildTaskOutcomes(indices []messages.TaskIndex) *messages.TaskOutcomes {
	outcomes := &messages.TaskOutcomes{App: j.getID()}
	if j.hasEnded() {
		outcomes.FinalState = j.state.Summary.State
	}
	if !j.hasIndependentTasks() {
		return outcomes
	}
	var succeededTasks, unsuccessfulTasks []messages.TaskIndex
	for _, index := range indices {
		ordinal, _ := j.tasks.findOrdinal(index)
		switch task := j.tasks.findTask(index); {
		case task != nil && task.State == messages.Succeeded:
			succeededTasks = append(succeededTasks, index)
		case task != nil && task.State.IsEnded(), getCancelCause(j.state.TaskControl, ordinal) != 0:
			unsuccessfulTasks = append(unsuccessfulTasks, index)
		}
	}
	outcomes.SucceededTasks = messages.NewIndexList(succeededTasks)
	outcomes.UnsuccessfulTasks = messages.NewIndexList(unsuccessfulTasks)
	return outcomes
}

// addSucceededTasks adds to the final summary of a partly successful job the tasks that the parent must retain.
func (j *job) addSucceededTasks(summary *messages.AppSummary) {
	if !j.hasEnded() || summary.State == messages.Succeeded || summary.Counts.Succeeded == 0 {
		return
	}
	listing := *summary.Listing
	listing.SucceededTasks = j.buildTaskOutcomes(j.listEndedTasks()).SucceededTasks
	summary.Listing = &listing
}

// buildArchivedOutcomes returns the outcomes of a job that has no actor. A job that is no longer retained counts as
// failed.
func (p *Parent) buildArchivedOutcomes(id messages.AppID) *messages.TaskOutcomes {
	entry := p.entries[id]
	if entry == nil || entry.IsIDOnly {
		return &messages.TaskOutcomes{App: id, FinalState: messages.Failed}
	}
	return &messages.TaskOutcomes{App: id, FinalState: entry.State, SucceededTasks: entry.SucceededTasks}
}

// sendFinalOutcomes sends the outcomes of the ended job id to the jobs among watchers. Its actor may still exist, but a
// panic can drop their WatchTasks, and TaskWatchersLost no longer reaches them.
func (p *Parent) sendFinalOutcomes(id messages.AppID, watchers []messages.Address, effects *actors.Effects) {
	for _, watcher := range watchers {
		if watcher.Kind == messages.KindApp {
			effects.SendAs(id.Address(), watcher, p.buildArchivedOutcomes(id))
		}
	}
}
