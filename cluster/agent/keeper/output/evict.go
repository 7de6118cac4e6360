package output

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// evictionRatio is the maximum ratio of evicted to added usage for one write. A full disk therefore regains its reserve
// gradually, and another process that consumes all freed space cannot make the store discard all logs at once.
const evictionRatio = 2

// ReclaimSpace evicts logs until size bytes and one file are freed, or until no log is left.
func (s *Store) ReclaimSpace(size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	requiredUsage := usage{resourceBlocks: countBlocks(size), resourceFiles: 1}
	s.evictAmount(requiredUsage, nil, usage{})
}

// restoreDiskReserve evicts enough logs to restore the disk reserve in one step, but at most half of the store.
func (s *Store) restoreDiskReserve() {
	shortage := s.measureShortage(usage{})
	for kind := range resourceCount {
		shortage[kind] = min(shortage[kind], s.diskUsage[kind]/2)
	}
	s.evictAmount(shortage, nil, usage{})
}

// TrimOpenStore restores the disk's reserve from a store that another process has open, as a keeper of the first
// release may have filled the disk. It removes only middle segments, which that process then reports as dropped.
func TrimOpenStore(directory string) error {
	s, err := loadStore(directory)
	if err == nil {
		s.trimLargestLogs()
	}
	return err
}

func (s *Store) trimLargestLogs() {
	target := s.diskUsage[resourceBlocks] - s.measureShortage(usage{})[resourceBlocks]
	logs := s.listLogs()
	slices.SortStableFunc(logs, func(a, b *taskLog) int { return cmp.Compare(len(b.segments), len(a.segments)) })
	for _, l := range logs {
		for len(l.segments) > 2 && s.diskUsage[resourceBlocks] > target {
			s.trimLog(l)
		}
	}
}

// protectDiskReserve evicts logs if storing addedUsage for writer would leave less than the reserve free.
func (s *Store) protectDiskReserve(writer *owner, addedUsage usage) {
	shortage := s.measureShortage(addedUsage)
	for kind := range resourceCount {
		shortage[kind] = min(shortage[kind], evictionRatio*addedUsage[kind])
	}
	s.evictAmount(shortage, writer, addedUsage)
}

// enforceLimits evicts logs until the store, with addedBytes more for writer, is within maxNodeBytes and maxLogs.
// writer may be nil.
func (s *Store) enforceLimits(writer *owner, addedBytes int64) {
	excessUsage := usage{
		resourceBytes: s.diskUsage[resourceBytes] + addedBytes - s.maxNodeBytes,
		resourceLogs:  s.diskUsage[resourceLogs] - maxLogs,
	}
	s.evictAmount(excessUsage, writer, usage{resourceBytes: addedBytes})
}

// evictAmount frees amount, always from the owner with the highest usage of each resource. It stops early if that owner
// is writer and writer has nothing stored, so a large write never evicts another user's smaller logs.
func (s *Store) evictAmount(amount usage, writer *owner, addedUsage usage) {
	initialUsage := s.diskUsage
	for kind := range resourceCount {
		for amount[kind] > 0 && initialUsage[kind]-s.diskUsage[kind] < amount[kind] {
			victim := s.findLargestOwner(kind, writer, addedUsage[kind])
			if victim == nil || victim.diskUsage[kind] == 0 || !s.evictSegmentOrLog(victim, kind) {
				break
			}
		}
	}
}

// evictSegmentOrLog evicts one segment or log of o to free kind: finished logs first, oldest first, then segments of
// the largest running log. It reports whether there was anything to evict.
func (s *Store) evictSegmentOrLog(o *owner, kind resource) bool {
	keepsMarker := kind == resourceBytes || kind == resourceBlocks
	switch {
	case !keepsMarker && len(o.markerOnlyLogs) > 0:
		s.removeLog(popLog(&o.markerOnlyLogs))
	case !keepsMarker && len(o.finishedLogs) > 0:
		s.removeLog(popLog(&o.finishedLogs))
	case len(o.finishedLogs) > 0 && len(o.finishedLogs[0].segments) > 2:
		s.trimLog(o.finishedLogs[0])
	case len(o.finishedLogs) > 0:
		s.emptyLog(popLog(&o.finishedLogs))
	default:
		largestLog := o.findLargestRunningLog()
		if largestLog == nil {
			return false
		}
		s.trimLog(largestLog)
	}
	return true
}

func popLog(queue *[]*taskLog) *taskLog {
	firstLog := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	return firstLog
}

// trimLog drops one segment of l: a middle segment if l has more than two, and otherwise the first.
func (s *Store) trimLog(l *taskLog) {
	index := 0
	if len(l.segments) > 2 {
		index = max(1, len(l.segments)/4)
	}
	s.dropSegment(l, index)
}

// emptyLog replaces a finished log with a marker that records the number of dropped bytes for readers.
func (s *Store) emptyLog(l *taskLog) {
	if l.length == 0 && len(l.segments) > 0 {
		lastSegment := l.segments[len(l.segments)-1]
		remainingOutput := messages.Output{NextOffset: lastSegment.start}
		l.readSegment(lastSegment, &remainingOutput)
		l.length = remainingOutput.NextOffset
	}
	s.dropAllSegments(l)
	s.markDroppedEnd(l)
	l.owner.markerOnlyLogs = append(l.owner.markerOnlyLogs, l)
}

func (s *Store) removeLog(l *taskLog) {
	s.dropAllSegments(l)
	s.addUsage(l.owner, usage{resourceLogs: 1}, -1)
	delete(s.logs, l.id)
	_ = s.raiseMaxPrunedApp(l.id.App) // maxPrunedApp is updated in memory even if the write fails.
}

func (s *Store) dropAllSegments(l *taskLog) {
	for len(l.segments) > 0 {
		s.dropSegment(l, 0)
	}
}

// raiseMaxPrunedApp raises maxPrunedApp to app. It overwrites the file in place, which works on a full disk: a higher
// ID is never shorter.
func (s *Store) raiseMaxPrunedApp(app messages.AppID) error {
	if app <= s.maxPrunedApp {
		return nil
	}
	s.maxPrunedApp = app
	file, err := os.OpenFile(filepath.Join(s.dir, prunedFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(app.String())
	return errors.Join(err, file.Close())
}
