package output

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// Import moves the logs, the recent containers and maxPrunedApp of the closed store in directory, which must be on the
// same file system, into this store, and removes directory. It can be repeated after a crash or an error. It does
// nothing if directory does not exist.
func (s *Store) Import(directory string) error {
	source, err := loadStore(directory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = s.importStore(source)
	}
	if err != nil {
		return fmt.Errorf("cannot import the task output in %s: %w", directory, err)
	}
	return nil
}

func (s *Store) importStore(source *Store) error {
	// s.mu is acquired separately for each log, so that running tasks can write output during the import.
	for _, l := range source.listLogs() {
		if err := s.importLog(l); err != nil {
			return err
		}
	}
	if err := s.finishImport(source); err != nil {
		return err
	}
	return os.RemoveAll(source.dir)
}

// importLog moves the segments of source into this store. It merges them with an existing log of the same ID, which an
// interrupted import leaves.
func (s *Store) importLog(source *taskLog) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.logs[source.id]
	if target == nil {
		target = &taskLog{id: source.id, owner: s.ensureOwner(source.owner.user)}
	}
	err := os.MkdirAll(target.owner.directory, 0o700)
	for _, sourceSegment := range source.segments {
		if err == nil {
			err = os.Rename(source.getPath(sourceSegment.start), target.getPath(sourceSegment.start))
		}
		if err == nil {
			s.addSegment(target, sourceSegment)
		}
	}
	if s.logs[source.id] == nil && len(target.segments) > 0 {
		s.logs[source.id] = target
		s.finishLog(target)
	}
	s.notifyReaders(source.id)
	return err
}

func (s *Store) finishImport(source *Store) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.owners {
		slices.SortFunc(o.finishedLogs, compareLogs)
		slices.SortFunc(o.markerOnlyLogs, compareLogs)
	}
	s.restoreDiskReserve()
	s.enforceLimits(nil, 0)
	s.recentContainers.merge(&source.recentContainers)
	return errors.Join(s.raiseMaxPrunedApp(source.maxPrunedApp), s.saveRecentContainers())
}
