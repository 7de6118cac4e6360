package application

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxStepKeys bounds the stored idempotency keys. A retry with an older key only skips a step number.
const maxStepKeys = 64

// createStep allocates a step id. The keepers, not the application, have the state of the step's processes.
func (a *App) createStep(m *messages.CreateStep, effects *actors.Effects) messages.Message {
	containers, err := a.listStepContainers(m.Tasks)
	if err != nil {
		return messages.AsFailure(err)
	}
	if !slices.Contains(a.state.StepKeys, m.Key) {
		effects.Record(a, &messages.StepRecorded{Key: m.Key})
	}
	laterStepCount := len(a.state.StepKeys) - 1 - slices.Index(a.state.StepKeys, m.Key)
	return &messages.CreatedStep{Step: a.state.LastStep - messages.StepID(laterStepCount), Containers: containers}
}

func (j *job) applyStepRecorded(m *messages.StepRecorded) {
	keys := j.state.StepKeys
	j.state.StepKeys = append(keys[max(0, len(keys)+1-maxStepKeys):], m.Key)
	j.state.LastStep++
}

// listStepContainers returns the containers of tasks or, if tasks is empty, of all running tasks, in order of index.
func (j *job) listStepContainers(tasks []messages.TaskIndex) ([]messages.StepContainer, error) {
	if !j.isActive() {
		return nil, messages.Fail(messages.CodeConflict, "cannot start a step: %s has ended or is stopping", j.getID())
	}
	tasks = slices.Compact(slices.Sorted(slices.Values(tasks)))
	if len(tasks) == 0 {
		tasks = j.listRunningTasks()
	}
	if len(tasks) == 0 {
		return nil, messages.Fail(messages.CodeConflict,
			"cannot start a step: %s has no running task; `heddle app why %[1]s` shows the reason", j.getID())
	}
	containers := make([]messages.StepContainer, len(tasks))
	for index, task := range tasks {
		c := j.findRunningContainer(task)
		if c == nil {
			return nil, messages.Fail(messages.CodeConflict,
				"cannot start a step: task %d of %s is not running; `heddle app tasks %[2]s` lists the task states",
				task, j.getID())
		}
		containers[index] = messages.StepContainer{Task: task, Node: c.Node, ID: c.id}
	}
	return containers, nil
}

func (j *job) listRunningTasks() (tasks []messages.TaskIndex) {
	for _, c := range j.liveContainers.listContainers() {
		if c.DesiredState == messages.DesiredRunning && !c.isWaiting {
			tasks = append(tasks, c.Task)
		}
	}
	slices.Sort(tasks)
	return tasks
}
