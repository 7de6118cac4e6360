package messages

import (
	"cmp"
	"slices"
)

// CountTasks returns the number of tasks that have had a container, and their highest index.
func (s *AppState) CountTasks() (taskCount int, highestIndex TaskIndex) {
	if len(s.Tasks) == 0 {
		return 0, 0
	}
	return len(s.Tasks), s.Tasks[len(s.Tasks)-1].Index
}

// FindTask returns the task with index, or nil if it has had no container.
func (s *AppState) FindTask(index TaskIndex) *Task {
	position, found := slices.BinarySearchFunc(s.Tasks, index, func(t Task, i TaskIndex) int {
		return cmp.Compare(t.Index, i)
	})
	if !found {
		return nil
	}
	return &s.Tasks[position]
}

// GetCommand returns the line of the commands file for the task with index, if the job has such a file.
func (s *AppState) GetCommand(index TaskIndex) (command string, found bool) {
	if int(index) >= len(s.Spec.Commands) {
		return "", false
	}
	return s.Spec.Commands[index], true
}
