package output

import (
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// loadStore loads the store in directory without modifying any file.
func loadStore(directory string) (*Store, error) {
	s := &Store{
		dir: directory, measureDisk: measureDisk, maxTaskBytes: DefaultMaxTaskBytes, maxNodeBytes: DefaultMaxNodeBytes,
		logs: map[messages.ContainerID]*taskLog{}, owners: map[messages.UserName]*owner{},
		recentContainers: loadRecentContainers(filepath.Join(directory, recentContainersFile)),
		waiters:          map[messages.ContainerID][]chan struct{}{},
	}
	if err := s.loadOwner(s.ensureOwner(unknownUser)); err != nil {
		return nil, err
	}
	for _, l := range s.listLogs() {
		s.finishLog(l)
	}
	contents, _ := os.ReadFile(filepath.Join(directory, prunedFile)) // prunedFile does not exist until a log is pruned.
	s.maxPrunedApp, _ = messages.ParseAppID(string(contents))
	return s, nil
}

func compareLogs(a, b *taskLog) int { return a.id.Compare(b.id) }

func (s *Store) listLogs() []*taskLog { return slices.SortedFunc(maps.Values(s.logs), compareLogs) }

// loadOwner loads the segments in the directory of o. For the top-level directory, it also loads the other owners.
func (s *Store) loadOwner(o *owner) error {
	entries, err := os.ReadDir(o.directory)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			s.loadSegment(o, entry)
			continue
		}
		escapedUser, isOwner := strings.CutPrefix(entry.Name(), ownerPrefix)
		user, _ := url.PathUnescape(escapedUser)
		if o.user != unknownUser || !isOwner || user == "" || url.PathEscape(user) != escapedUser {
			continue
		}
		if err := s.loadOwner(s.ensureOwner(messages.UserName(user))); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) loadSegment(o *owner, entry os.DirEntry) {
	var id messages.ContainerID
	var start int64
	if _, err := fmt.Sscanf(entry.Name(), "app-%d-%d-%x.%d", &id.App, &id.Serial, &id.Cluster, &start); err != nil {
		return
	}
	// Sscanf also accepts a name with a suffix, such as "….0.bak", which the store could neither read nor remove.
	if start < 0 || entry.Name() != formatSegmentName(id, start) {
		return
	}
	info, err := entry.Info()
	if err != nil {
		return
	}
	if s.logs[id] == nil {
		s.logs[id] = &taskLog{id: id, owner: o}
	}
	if l := s.logs[id]; l.owner == o {
		s.addSegment(l, segment{start: start, size: info.Size()})
	}
}
