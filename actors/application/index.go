package application

import (
	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// appIndex is the parent's durable state: an entry for every live job, and for the most recent jobs that have ended.
type appIndex struct {
	lastID   messages.AppID
	entries  map[messages.AppID]*messages.AppIndexEntry
	idsByKey map[userKey]messages.AppID
	// inactiveEntries lists the entries that are not live, oldest first. Readers skip an entry that has since been
	// replaced in entries.
	inactiveEntries []*messages.AppIndexEntry
	liveCount       int
	liveCountByUser map[messages.UserName]int32
	specUsage       actors.SpecUsage
	// liveTaskCount is the sum of the live jobs' task counts.
	liveTaskCount int64
	endedCounts   messages.Counts
}

type userKey struct {
	user messages.UserName
	key  string
}

func newAppIndex() appIndex {
	return appIndex{
		entries:         map[messages.AppID]*messages.AppIndexEntry{},
		idsByKey:        map[userKey]messages.AppID{},
		liveCountByUser: map[messages.UserName]int32{},
	}
}

func isLive(entry *messages.AppIndexEntry) bool {
	return entry != nil && entry.State == 0 && !entry.IsIDOnly
}

// Apply applies a checkpoint of the whole index, or one entry.
func (r *appIndex) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.AppIndex:
		*r = newAppIndex()
		for _, entry := range m.Entries {
			r.upsertEntry(&entry)
		}
		r.lastID, r.endedCounts = m.LastID, m.EndedCounts
	case *messages.AppIndexEntry:
		if oldEntry := r.entries[m.ID]; oldEntry != nil && oldEntry.State != 0 {
			*r.endedCounts.CounterFor(oldEntry.State)--
		}
		if m.State != 0 {
			*r.endedCounts.CounterFor(m.State)++
		}
		r.upsertEntry(m)
	}
}

func (r *appIndex) upsertEntry(entry *messages.AppIndexEntry) {
	if oldEntry := r.entries[entry.ID]; isLive(oldEntry) {
		r.liveCount--
		r.specUsage.Add(oldEntry.User, -oldEntry.SpecBytes)
		r.liveTaskCount -= int64(oldEntry.TaskCount)
		r.liveCountByUser[oldEntry.User]--
		if r.liveCountByUser[oldEntry.User] == 0 {
			delete(r.liveCountByUser, oldEntry.User)
		}
	}
	r.entries[entry.ID], r.lastID = entry, max(r.lastID, entry.ID)
	if entry.IdempotencyKey != "" {
		r.idsByKey[userKey{entry.User, entry.IdempotencyKey}] = entry.ID
	}
	if isLive(entry) {
		r.liveCount++
		r.specUsage.Add(entry.User, entry.SpecBytes)
		r.liveTaskCount += int64(entry.TaskCount)
		r.liveCountByUser[entry.User]++
		return
	}
	r.inactiveEntries = append(r.inactiveEntries, entry)
	for ; len(r.entries)-r.liveCount > messages.MaxRetainedJobs; r.inactiveEntries = r.inactiveEntries[1:] {
		if oldestEntry := r.inactiveEntries[0]; r.entries[oldestEntry.ID] == oldestEntry {
			delete(r.entries, oldestEntry.ID)
			if key := (userKey{oldestEntry.User, oldestEntry.IdempotencyKey}); r.idsByKey[key] == oldestEntry.ID {
				delete(r.idsByKey, key)
			}
		}
	}
}

// Checkpoint returns the whole index.
func (r *appIndex) Checkpoint() messages.Message {
	checkpoint := &messages.AppIndex{
		LastID: r.lastID, EndedCounts: r.endedCounts, Entries: make([]messages.AppIndexEntry, 0, len(r.entries)),
	}
	for _, entry := range r.inactiveEntries {
		if r.entries[entry.ID] == entry {
			checkpoint.Entries = append(checkpoint.Entries, *entry)
		}
	}
	for _, id := range r.listLiveIDs() {
		checkpoint.Entries = append(checkpoint.Entries, *r.entries[id])
	}
	return checkpoint
}

func (r *appIndex) listLiveIDs() []messages.AppID {
	liveIDs := make(map[messages.AppID]struct{}, r.liveCount)
	for id, entry := range r.entries {
		if isLive(entry) {
			liveIDs[id] = struct{}{}
		}
	}
	return actors.SortedKeys(liveIDs)
}
