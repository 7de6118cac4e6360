package application

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxTasksPerPage = 10_000
	// maxCommandBytesPerPage ends a page early if its tasks have long commands.
	maxCommandBytesPerPage = 4 << 20
)

// BuildDetail returns the API view of a live or archived job.
func BuildDetail(state *messages.AppState) *messages.AppDetail {
	detail := &messages.AppDetail{Summary: state.Summary, Spec: state.Spec, LastExpiredSerial: state.LastExpiredSerial}
	detail.ImagePins = state.ImagePins
	detail.Spec.RequestedTaskCount, detail.Spec.Commands = state.Spec.TaskCount(), nil
	detail.Spec.Queue, detail.Spec.Priority = state.Summary.Queue, state.Summary.Priority
	return detail
}

// TaskSource provides the tasks of a job that have had a container, and the lines of its commands file.
type TaskSource interface {
	// CountTasks returns the number of tasks and their highest index.
	CountTasks() (taskCount int, highestIndex messages.TaskIndex)
	// FindTask returns nil if the task has had no container.
	FindTask(messages.TaskIndex) *messages.Task
	// GetCommand returns false if the job has no commands file.
	GetCommand(messages.TaskIndex) (command string, found bool)
}

// ListArchivedTasks returns the page of an archived job's tasks that query selects. It reads neither state.Tasks nor
// state.Spec.Commands, which source provides.
func ListArchivedTasks(state *messages.AppState, source TaskSource, query *messages.ListTasks) *messages.TaskList {
	view := taskView{state: state, indices: newIndexSpace(state.Spec.Array), TaskSource: source}
	return view.listTasks(query)
}

// liveTasks is the TaskSource of a live job.
type liveTasks struct{ *job }

func (j liveTasks) CountTasks() (int, messages.TaskIndex) {
	return len(j.tasks.list), j.tasks.highestIndex
}

func (j liveTasks) FindTask(index messages.TaskIndex) *messages.Task { return j.tasks.findTask(index) }

func (j liveTasks) GetCommand(index messages.TaskIndex) (string, bool) {
	return j.state.GetCommand(index)
}

func (j *job) listLiveTasks(query *messages.ListTasks) *messages.TaskList {
	view := taskView{state: &j.state, indices: j.tasks.indices, TaskSource: liveTasks{j}}
	return view.listTasks(query)
}

// taskView lists the tasks of a live or archived job.
type taskView struct {
	state   *messages.AppState
	indices indexSpace
	TaskSource
}

func (v *taskView) listTasks(query *messages.ListTasks) *messages.TaskList {
	limit := min(cmp.Or(max(0, int(query.Limit)), maxTasksPerPage), maxTasksPerPage)
	page := &messages.TaskList{}
	startOrdinal, _ := v.indices.searchOrdinal(query.StartIndex)
	endOrdinal := v.getEndOrdinal(query)
	// The API repeats a job's common command in each task.
	commandBytes, commonCommandBytes := 0, (&messages.Process{Command: v.state.Spec.Process.Command}).ProtoSize()
	for ordinal := startOrdinal; ordinal < endOrdinal; ordinal++ {
		task := v.getTask(ordinal)
		if !v.isSelected(&task, query) {
			continue
		}
		if len(page.Tasks) == limit || commandBytes > maxCommandBytesPerPage {
			page.NextIndex = task.Index
			break
		}
		page.Tasks = append(page.Tasks, task)
		if query.IncludesCommands {
			command, found := v.GetCommand(task.Index)
			if found {
				page.Commands = append(page.Commands, command)
			}
			commandBytes += commonCommandBytes + len(command)
		}
	}
	return page
}

// getEndOrdinal returns the ordinal after the last task that query can select.
func (v *taskView) getEndOrdinal(query *messages.ListTasks) messages.TaskOrdinal {
	grantedCount, highestIndex := v.CountTasks()
	hasCancellations := v.state.ClosingRecord != nil || v.state.TaskControl != nil
	matchesUngranted := query.State == 0 || query.State == messages.Pending && v.state.ClosingRecord == nil ||
		query.State == messages.Cancelled && hasCancellations
	if matchesUngranted && !query.IsGrantedOnly && query.Node == "" {
		return messages.TaskOrdinal(max(grantedCount, int(v.state.Spec.TaskCount())))
	}
	highestOrdinal, _ := v.indices.searchOrdinal(highestIndex)
	return highestOrdinal + 1
}

func (v *taskView) getTask(ordinal messages.TaskOrdinal) messages.Task {
	index := v.indices.getIndex(ordinal)
	if task := v.FindTask(index); task != nil {
		return *task
	}
	task := messages.Task{Index: index, State: messages.Pending}
	task.CancelCause = getCancelCause(v.state.TaskControl, ordinal)
	if v.state.ClosingRecord != nil || task.CancelCause != 0 {
		task.State = messages.Cancelled
	}
	return task
}

func (v *taskView) isSelected(task *messages.Task, query *messages.ListTasks) bool {
	if query.State != 0 && task.State != query.State || query.IsGrantedOnly && len(task.Attempts) == 0 {
		return false
	}
	if len(query.Indices) > 0 && !messages.IndexList(query.Indices).Contains(task.Index) {
		return false
	}
	return query.Node == "" || slices.ContainsFunc(task.Attempts, func(attempt messages.TaskAttempt) bool {
		return attempt.Node == query.Node && (attempt.Result == nil || v.state.Summary.State.IsEnded())
	})
}
