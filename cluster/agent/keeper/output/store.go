// Package output stores the stdout and stderr of tasks on their node, within size limits. It is internal.
//
// A task's output is a sequence of segment files, each named for the offset of its first byte, in a subdirectory for
// the task's user. A gap between two segments is dropped output, and an empty last segment marks a gap at the end. A
// task without output has no file.
package output

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/heddle-scheduler/heddle/messages"
)

// These constants are the default size limits, in bytes on disk.
const (
	DefaultMaxTaskBytes = 64 << 20
	DefaultMaxNodeBytes = 2 << 30
)

const (
	// maxLogs limits the files and the memory that many small logs use.
	maxLogs = 100_000
	// prunedFile stores maxPrunedApp, the highest app ID with a log that was removed without a marker.
	prunedFile = "pruned"
	// recentContainersFile stores the serialized recentContainers.
	recentContainersFile = "visitors"
)

// Store stores the task output of one node. It is safe for concurrent use.
type Store struct {
	dir string
	// measureDisk is replaced in tests.
	measureDisk func(directory string) (diskSpace, error)

	mu                         sync.Mutex
	maxTaskBytes, maxNodeBytes int64
	diskUsage                  usage
	logs                       map[messages.ContainerID]*taskLog
	owners                     map[messages.UserName]*owner
	maxPrunedApp               messages.AppID
	recentContainers           recentContainers
	waiters                    map[messages.ContainerID][]chan struct{}
	// chunkBuffer is reused by each Append.
	chunkBuffer []byte
}

// Open loads the logs in dir and treats every log as ended. If the logs have filled the disk, Open evicts enough output
// for the keeper to write its records.
func Open(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s, err := loadStore(dir)
	if err != nil {
		return nil, err
	}
	s.restoreDiskReserve()
	return s, nil
}

// SetLimits sets the maximum bytes stored for one task and for the node. Zero selects the default.
func (s *Store) SetLimits(maxTaskBytes, maxNodeBytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxNodeBytes = cmp.Or(maxNodeBytes, DefaultMaxNodeBytes)
	s.maxTaskBytes = min(cmp.Or(maxTaskBytes, DefaultMaxTaskBytes), s.maxNodeBytes)
	s.enforceLimits(nil, 0)
}

// BeginLog registers the log of container id. Readers of the log then wait for output until EndLog is called.
func (s *Store) BeginLog(id messages.ContainerID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logs[id] == nil {
		s.logs[id] = &taskLog{id: id, owner: s.ensureOwner(unknownUser)}
	}
	s.recentContainers.add(id)
}

// SetOwner attributes the output of container id to user. It must be called after BeginLog and before the first Append.
func (s *Store) SetOwner(id messages.ContainerID, user messages.UserName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.logs[id]; l != nil && !l.hasEnded && l.length == 0 {
		l.owner = s.ensureOwner(user)
	}
}

// Close saves the recent containers for the next store in this directory.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saveRecentContainers()
}

func (s *Store) saveRecentContainers() error {
	return s.recentContainers.save(filepath.Join(s.dir, recentContainersFile))
}

// EndLog marks the log of a container as complete, and wakes its readers.
func (s *Store) EndLog(id messages.ContainerID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.logs[id]
	if l == nil || l.hasEnded {
		return
	}
	l.closeSegment()
	s.notifyReaders(id)
	if l.length == 0 {
		delete(s.logs, id)
		return
	}
	if l.storedEnd < l.length {
		s.markDroppedEnd(l)
	}
	delete(l.owner.runningLogs, id)
	s.finishLog(l)
	s.enforceLimits(nil, 0)
}

// finishLog queues a log for eviction.
func (s *Store) finishLog(l *taskLog) {
	l.hasEnded = true
	s.addUsage(l.owner, usage{resourceLogs: 1}, 1)
	if l.countBytes() == 0 {
		l.owner.markerOnlyLogs = append(l.owner.markerOnlyLogs, l)
	} else {
		l.owner.finishedLogs = append(l.owner.finishedLogs, l)
	}
}

// addSegment adds newSegment to l and to the usage. It replaces a segment with the same start, whose file has been
// overwritten.
func (s *Store) addSegment(l *taskLog, newSegment segment) {
	index, found := slices.BinarySearchFunc(l.segments, newSegment.start, func(otherSegment segment, start int64) int {
		return cmp.Compare(otherSegment.start, start)
	})
	if !found {
		l.segments = slices.Insert(l.segments, index, segment{start: newSegment.start})
		s.addUsage(l.owner, l.segments[index].getUsage(), 1)
	}
	s.resizeSegment(l, index, newSegment.size)
}

func (s *Store) resizeSegment(l *taskLog, index int, size int64) {
	s.addUsage(l.owner, l.segments[index].getUsage(), -1)
	l.segments[index].size = size
	s.addUsage(l.owner, l.segments[index].getUsage(), 1)
}

func (s *Store) dropSegment(l *taskLog, index int) {
	if index == len(l.segments)-1 {
		l.closeSegment()
		l.storedEnd = 0
	}
	os.Remove(l.getPath(l.segments[index].start))
	s.addUsage(l.owner, l.segments[index].getUsage(), -1)
	l.segments = slices.Delete(l.segments, index, index+1)
}

func (s *Store) notifyReaders(id messages.ContainerID) {
	for _, waiter := range s.waiters[id] {
		close(waiter)
	}
	delete(s.waiters, id)
}
