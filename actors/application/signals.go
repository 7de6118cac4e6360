package application

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// acceptSignal records the request m, and returns its SignalRecipients or a Failure. The API server sends the signal,
// and each keeper ignores a request id that it has served.
func (a *App) acceptSignal(now messages.Time, m *messages.SignalTasks, effects *actors.Effects) messages.Message {
	containers, err := a.selectRunningContainers(m.Tasks)
	if err != nil {
		return messages.AsFailure(err)
	}
	isSameRequest := func(acceptedSignal messages.SignalAccepted) bool { return acceptedSignal.ID == m.Request.ID }
	if index := slices.IndexFunc(a.state.AcceptedSignals, isSameRequest); index >= 0 {
		lastSerial := a.state.AcceptedSignals[index].LastSerial
		return groupByNode(slices.DeleteFunc(containers, func(c *container) bool { return c.Serial > lastSerial }))
	}
	switch {
	case a.hasEnded():
		return messages.AsFailure(newEndedError(a.getID()))
	case len(containers) == 0:
		return messages.Fail(messages.CodeConflict,
			"no selected task of %s is running; `heddle app tasks %s` lists the task states", a.getID(), a.getID())
	}
	tasks := make([]messages.TaskIndex, len(containers))
	for i, c := range containers {
		tasks[i] = c.Task
	}
	message := fmt.Sprintf("SIG%s to %s (target: %s)", m.Request.Signal, formatTaskRange(tasks), m.Request.Target)
	a.emitEvent(now, messages.Event{Kind: "signalled", RequestingUser: m.RequestingUser, Message: message}, effects)
	effects.Record(a, &messages.SignalAccepted{ID: m.Request.ID, LastSerial: a.state.LastSerial})
	return groupByNode(containers)
}

// selectRunningContainers returns the containers of the running tasks in the index list taskList, or of all running
// tasks if taskList is empty. A task in its grace period is running.
func (j *job) selectRunningContainers(taskList string) (containers []*container, err error) {
	var indices messages.IndexList
	if taskList != "" {
		indices, err = messages.ParseIndexList(taskList)
		if err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(j.liveContainers.listContainers(), func(c *container) bool {
		return j.tasks.findTask(c.Task).State != messages.Running || indices != nil && !indices.Contains(c.Task)
	}), nil
}

func groupByNode(containers []*container) *messages.SignalRecipients {
	idsByNode := map[messages.NodeName][]messages.ContainerID{}
	for _, c := range containers {
		idsByNode[c.Node] = append(idsByNode[c.Node], c.id)
	}
	response := &messages.SignalRecipients{}
	for _, node := range actors.SortedKeys(idsByNode) {
		response.Recipients = append(response.Recipients,
			messages.SignalRecipient{Node: node, Containers: idsByNode[node]})
	}
	return response
}

func (j *job) applySignalAccepted(m *messages.SignalAccepted) {
	j.state.AcceptedSignals = messages.AppendSignalRequest(j.state.AcceptedSignals, *m)
}
