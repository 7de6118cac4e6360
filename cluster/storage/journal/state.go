package journal

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Leadership identifies the active server and its epoch.
type Leadership struct {
	Epoch messages.Epoch
	// Address is the server's Options.Address.
	Address   string
	StartTime time.Time
}

// epochRecord is the payload of the commit that begins an epoch.
type epochRecord struct {
	Cluster   messages.ClusterID `json:"cluster"`
	Number    uint64             `json:"number"`
	Address   string             `json:"address"`
	StartTime time.Time          `json:"since"`
	// ProcessID distinguishes two server processes with the same address.
	ProcessID string `json:"process"`
	// BackupDigest is the digest of the backup from which the cluster was restored, if any.
	BackupDigest string `json:"origin,omitempty"`
	// IsRestoring is set while the backup is only partially appended to the journal.
	IsRestoring bool `json:"restoring,omitempty"`
}

func (c epochRecord) toLeadership() Leadership {
	return Leadership{Epoch: messages.Epoch{Cluster: c.Cluster, Number: c.Number}, Address: c.Address,
		StartTime: c.StartTime}
}

// position is the replay state after a commit, excluding the table and the history.
type position struct {
	Sequence Sequence    `json:"sequence"`
	Checksum checksum    `json:"checksum"`
	Epoch    epochRecord `json:"claim"`
	// ReplayCost is the cost of replaying all commits so far, in bytes.
	ReplayCost int64 `json:"weight"`
	// FullSnapshotCost is the ReplayCost at the latest full snapshot, and FullSnapshotBytes is that snapshot's size.
	FullSnapshotCost  int64 `json:"full_weight"`
	FullSnapshotBytes int64 `json:"full_bytes"`
}

// commitReplayCost and recordReplayCost are the fixed costs, in bytes, of replaying one commit and one record.
const (
	commitReplayCost = 512
	recordReplayCost = 32
)

// table stores each live key's latest checkpoint and subsequent changes. A key's slice is only appended to or replaced,
// so a shallow copy of the map is a snapshot.
type table struct {
	keys  map[messages.Address][]messages.Record
	bytes int64
}

func newTable() table { return table{keys: map[messages.Address][]messages.Record{}} }

func (t *table) applyRecord(record messages.Record) {
	if record.Op == messages.OpCheckpoint || record.Op == messages.OpDelete {
		for _, oldRecord := range t.keys[record.Key] {
			t.bytes -= int64(len(oldRecord.Body)) + recordReplayCost
		}
		delete(t.keys, record.Key)
	}
	if record.Op == messages.OpCheckpoint || record.Op == messages.OpChange {
		t.keys[record.Key] = append(t.keys[record.Key], record)
		t.bytes += int64(len(record.Body)) + recordReplayCost
	}
}

// replayState is the result of replaying the stream.
type replayState struct {
	position
	// lastComplete is the latest position that is not inside a batch of records that spans several commits.
	lastComplete position
	table        table
	// snapshotCost is the ReplayCost at the latest snapshot of either kind.
	snapshotCost int64
	hasResigned  bool
	// fragments accumulates a batch of records that spans several commits.
	fragments []byte
	// restoredCount is the number of records that were appended from a backup.
	restoredCount int
	// format is the format version of the latest commit.
	format uint16
}

// replayCommit decodes and applies a commit that was read from the stream. After an error, the state is unchanged.
func (r *Replica) replayCommit(sequence Sequence, data []byte) error {
	c, err := decodeCommit(sequence, data)
	if err != nil {
		return err
	}
	if c.previousChecksum != r.state.Checksum {
		return newCorruptionError("commit %d does not match the checksum of the previous commit", sequence)
	}
	var records []messages.Record
	if c.kind == kindRecords {
		records, err = decodeRecords(append(r.state.fragments, c.payload...))
		if err != nil {
			return err
		}
	}
	if err := r.applyCommit(c, records); err != nil {
		return err
	}
	switch c.kind {
	case kindFragment:
		r.state.fragments = append(r.state.fragments, c.payload...)
	case kindTableSnapshot, kindFullSnapshot:
		// A restart can load a snapshot only if the history on disk has reached the snapshot's position.
		if err := r.history.Flush(); err != nil {
			r.log.Warn("the history lags behind the journal", "error", err)
		}
	}
	return nil
}

// applyCommit applies the durable commit c, and the records that it completes.
func (r *Replica) applyCommit(c commit, records []messages.Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.state
	switch c.kind {
	case kindEpoch:
		var nextEpoch epochRecord
		if err := json.Unmarshal(c.payload, &nextEpoch); err != nil {
			return newCorruptionError("the epoch in commit %d cannot be decoded (%v)", c.sequence, err)
		}
		s.Epoch, s.hasResigned, s.fragments = nextEpoch, false, nil
	case kindRecords:
		s.fragments = nil
		for _, record := range records {
			s.table.applyRecord(record)
		}
		if s.Epoch.IsRestoring {
			s.restoredCount += len(records)
		}
	case kindResign:
		s.hasResigned = true
	case kindTableSnapshot, kindFullSnapshot:
		manifest, err := decodeSnapshot(c)
		if err != nil {
			return err
		}
		s.snapshotCost = manifest.Position.ReplayCost
		if manifest.isFull {
			s.FullSnapshotCost, s.FullSnapshotBytes = manifest.Position.ReplayCost, manifest.Bytes
		}
	case kindFragment, kindSnapshotChunk:
	default:
		return fmt.Errorf("%w: unknown commit kind %d", ErrNewerFormat, c.kind)
	}
	s.Sequence, s.Checksum, s.format = c.sequence, c.checksum, c.format
	s.ReplayCost += int64(len(c.payload)) + commitReplayCost
	if c.kind != kindFragment {
		s.lastComplete = s.position
	}
	r.updateLease(c.kind)
	r.history.Add(c.sequence, records)
	return nil
}

func (r *Replica) loadRecords(key messages.Address) []messages.Record {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Clip(r.state.table.keys[key])
}

func encodeJSON[T epochRecord | snapshot | RestoreOptions](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
