package journal

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

// restoreOptionsFile is in the same directory as stagedBackupFile. If it is missing, all options have their defaults.
const restoreOptionsFile = "restore.json"

// RestoreOptions are the flags of `heddle restore`.
type RestoreOptions struct {
	KeepTokens bool `json:"keep_tokens"`
	Resume     bool `json:"resume"`
}

func loadRestoreOptions(dir string) (RestoreOptions, error) {
	options, err := datadir.Load[RestoreOptions](filepath.Join(dir, restoreOptionsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return RestoreOptions{}, nil
	}
	return options, err
}

// RestoredBackup is the state of a journal that has received all records of a backup and is not yet in use.
type RestoredBackup struct {
	Options RestoreOptions
	// LastEvent is zero if the backup has no event.
	LastEvent messages.Event
	replica   *Replica
}

// Keys lists the actors that have records.
func (b *RestoredBackup) Keys() []messages.Address {
	return slices.Collect(maps.Keys(b.replica.state.table.keys))
}

// Load returns a key's records.
func (b *RestoredBackup) Load(key messages.Address) []messages.Record {
	return b.replica.loadRecords(key)
}

// buildFinalRecords returns the records that Options.FinishRestore appends after the backup's records.
func (r *Replica) buildFinalRecords() ([]messages.Record, error) {
	if r.options.FinishRestore == nil {
		return nil, nil
	}
	options, err := loadRestoreOptions(r.options.Dir)
	if err != nil {
		return nil, err
	}
	events, err := r.history.ListEvents(history.EventQuery{NewestCount: 1})
	if err != nil {
		return nil, err
	}
	backup := &RestoredBackup{Options: options, replica: r}
	if len(events) > 0 {
		backup.LastEvent = events[0]
	}
	return r.options.FinishRestore(backup)
}
