package actors

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// ContainerMap maps the ids of one node's containers to values. It stores a sorted slice of jobs, each with a slice
// sorted by serial, which takes less memory than a map and iterates in order. The zero value is empty.
type ContainerMap[T any] struct {
	jobs []jobEntries[T]
}

type jobEntries[T any] struct {
	cluster messages.ClusterID
	app     messages.AppID
	entries []containerEntry[T]
}

type containerEntry[T any] struct {
	serial messages.Serial
	value  T
}

func searchSerial[T any](list []containerEntry[T], serial messages.Serial) (index int, found bool) {
	if len(list) == 0 || list[len(list)-1].serial < serial {
		return len(list), false
	}
	return slices.BinarySearchFunc(list, serial, func(entry containerEntry[T], serial messages.Serial) int {
		return cmp.Compare(entry.serial, serial)
	})
}

// searchJob is a binary search without a callback, which would copy each visited element.
func (m *ContainerMap[T]) searchJob(id messages.ContainerID) (index int, found bool) {
	for end := len(m.jobs); index < end; {
		middle := (index + end) / 2
		switch job := &m.jobs[middle]; {
		case job.cluster == id.Cluster && job.app == id.App:
			return middle, true
		case job.cluster < id.Cluster || job.cluster == id.Cluster && job.app < id.App:
			index = middle + 1
		default:
			end = middle
		}
	}
	return index, false
}

// Find returns a pointer to the value for id, or nil. The pointer is valid until the next Set or Delete.
func (m *ContainerMap[T]) Find(id messages.ContainerID) *T {
	if jobIndex, hasJob := m.searchJob(id); hasJob {
		entries := m.jobs[jobIndex].entries
		if index, found := searchSerial(entries, id.Serial); found {
			return &entries[index].value
		}
	}
	return nil
}

// Set adds or replaces a value.
func (m *ContainerMap[T]) Set(id messages.ContainerID, value T) {
	jobIndex, hasJob := m.searchJob(id)
	if !hasJob {
		m.jobs = slices.Insert(m.jobs, jobIndex, jobEntries[T]{cluster: id.Cluster, app: id.App})
	}
	job := &m.jobs[jobIndex]
	if index, found := searchSerial(job.entries, id.Serial); found {
		job.entries[index].value = value
	} else {
		job.entries = slices.Insert(job.entries, index, containerEntry[T]{id.Serial, value})
	}
}

// Delete removes the value for id, if present.
func (m *ContainerMap[T]) Delete(id messages.ContainerID) {
	jobIndex, hasJob := m.searchJob(id)
	if !hasJob {
		return
	}
	job := &m.jobs[jobIndex]
	if index, found := searchSerial(job.entries, id.Serial); found {
		job.entries = DeleteAt(job.entries, index)
		if len(job.entries) == 0 {
			m.jobs = DeleteAt(m.jobs, jobIndex)
		}
	}
}

// All yields the entries grouped by job, oldest first. The caller must not add or delete entries during the iteration.
func (m *ContainerMap[T]) All(yield func(messages.ContainerID, *T) bool) {
	for _, job := range m.jobs {
		for i := range job.entries {
			id := messages.ContainerID{Cluster: job.cluster, App: job.app, Serial: job.entries[i].serial}
			if !yield(id, &job.entries[i].value) {
				return
			}
		}
	}
}

// DeleteAt removes list[index] by shifting the shorter side, because containers tend to end oldest first.
func DeleteAt[T any](list []T, index int) []T {
	if index >= len(list)/2 {
		return slices.Delete(list, index, index+1)
	}
	copy(list[1:], list[:index])
	clear(list[:1])
	return list[1:]
}

// SizeInterner lets consecutive containers of equal size share one Resources value.
type SizeInterner struct{ lastSize *messages.Resources }

// Intern returns a shared pointer to size. The caller must not modify the value.
func (s *SizeInterner) Intern(size messages.Resources) *messages.Resources {
	if s.lastSize == nil || *s.lastSize != size {
		s.lastSize = new(size)
	}
	return s.lastSize
}
