//go:build linux

package keeper

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// sharedSpecs stores one copy of each shared spec for all the tasks that use it. It is guarded by keeper.mu.
type sharedSpecs struct {
	table  messages.SpecTable
	usages map[messages.SpecKey]*specUsage
}

// specUsage is the reference count and the shared state of one spec's tasks on this node.
type specUsage struct {
	taskCount int
	hostFile  hostFile
}

// dropUnusedSpecs removes each element of specs that no task has acquired.
func (s *sharedSpecs) dropUnusedSpecs(specs []messages.SharedSpec) {
	for _, spec := range specs {
		if s.usages[spec.Key] == nil {
			delete(s.table, spec.Key)
		}
	}
}

// acquireSpecs increments the reference count of each spec of t, which retains the spec until releaseSpecs.
func (s *sharedSpecs) acquireSpecs(t *task) {
	container := &t.startCommand.Container
	for key := range container.EachSpecKey {
		if s.usages == nil {
			s.usages = map[messages.SpecKey]*specUsage{}
		}
		if s.usages[key] == nil {
			s.usages[key] = &specUsage{}
		}
		s.usages[key].taskCount++
	}
	if usage := s.usages[container.JobSpec]; usage != nil {
		t.hostFile = &usage.hostFile
	}
}

// releaseSpecs decrements the reference count of each spec of c. The directory of a shared host file remains in
// c.Temporary for removal only if c is the last task that uses the file.
func (s *sharedSpecs) releaseSpecs(c *container) {
	if c.task == nil {
		return
	}
	for key := range c.startCommand.Container.EachSpecKey {
		usage := s.usages[key]
		usage.taskCount--
		directory := usage.hostFile.getDirectory()
		c.TemporaryDirectories = slices.DeleteFunc(c.TemporaryDirectories, func(otherDirectory string) bool {
			return otherDirectory == directory
		})
		if usage.taskCount > 0 {
			continue
		}
		delete(s.usages, key)
		delete(s.table, key)
		if directory != "" {
			c.TemporaryDirectories = append(c.TemporaryDirectories, directory)
		}
	}
}
