package journal

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/messages"
)

// stagedBackupFile is the backup that Restore stages in a data directory for the server's first start.
const stagedBackupFile = "restore.backup"

var (
	errBackupMismatch = errors.New("the cluster already has a journal that was not restored from this backup")
	errInvalidBackup  = errors.New("cannot restore")
)

// Backup writes a consistent image of all state as of one commit to w. Commits continue concurrently.
// exportArtifacts may be nil.
func (t *Term) Backup(w io.Writer, exportArtifacts ArtifactExporter) error {
	if err := t.Err(); err != nil {
		return err
	}
	// The buffer ensures that nothing is written to w if the export fails to start.
	writer := bufio.NewWriter(w)
	if _, err := t.replica.writeImage(writer, true, exportArtifacts); err != nil {
		return err
	}
	return writer.Flush()
}

// Contents counts the entries of a backup.
type Contents struct {
	LiveJobs  int `json:"live_jobs"`
	EndedJobs int `json:"ended_jobs"`
	Triggers  int `json:"triggers"`
	Events    int `json:"events"`
	Uploads   int `json:"uploads"`
}

// Inspect reads backup to its end and counts its entries. It returns an error if this build cannot restore backup.
func Inspect(backup io.Reader) (Contents, error) {
	var contents Contents
	var key messages.Address
	image, err := openImage(backup)
	if err == nil {
		err = image.forEachRecord(func(record messages.Record) error {
			if record.Op == opArtifact {
				contents.Uploads++
				return image.verifyArtifact(record)
			}
			if _, err := record.Decode(); err != nil {
				return newCorruptionError("%v", err)
			}
			isNewActor := record.Key != key && !record.Key.IsParent()
			key = record.Key
			switch {
			case record.Op == messages.OpArchive:
				contents.EndedJobs++
			case record.Op == messages.OpEvent:
				contents.Events++
			case isNewActor && key.Kind == messages.KindApp:
				contents.LiveJobs++
			case isNewActor && key.Kind == messages.KindTrigger && !key.IsDeletedTriggerMonitor():
				contents.Triggers++
			}
			return nil
		})
	}
	switch {
	case errors.Is(err, errNotImage):
		return Contents{}, fmt.Errorf("the file is %w; `heddle backup FILE` creates one", err)
	case errors.Is(err, ErrNewerFormat):
		return Contents{}, fmt.Errorf("the backup was %w; upgrade heddle", err)
	case errors.Is(err, ErrCorrupt):
		return Contents{}, fmt.Errorf("the backup is %w; use another copy", err)
	}
	return contents, err
}

// Save validates backup, and atomically and durably writes it to path. A failed validation leaves path unchanged.
func Save(backup io.Reader, path string) (Contents, error) {
	file, err := atomicfile.Create(path)
	if errors.Is(err, atomicfile.ErrNotRegular) {
		return Contents{}, fmt.Errorf("%w; specify a regular file, or - for standard output", err)
	} else if err != nil {
		return Contents{}, err
	}
	defer file.Discard()
	contents, err := Inspect(io.TeeReader(backup, file))
	if err != nil {
		return contents, err
	}
	return contents, file.Commit()
}

// Restore stages backup in the empty data directory dir. A server that starts in dir creates a new cluster from the
// backup.
func Restore(backup io.Reader, dir string, options RestoreOptions) (Contents, error) {
	entries, err := os.ReadDir(dir)
	isDirMissing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !isDirMissing {
		return Contents{}, err
	}
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			return Contents{}, fmt.Errorf("%s is not empty, and a restore requires an empty directory; "+
				"pass a new --data-dir, "+
				"or rename this directory", dir)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Contents{}, err
	}
	// The options are written first, so that an interruption cannot leave a staged backup without its options.
	optionsPath := filepath.Join(dir, restoreOptionsFile)
	var contents Contents
	err = datadir.Save(optionsPath, options)
	if err == nil {
		contents, err = Save(backup, filepath.Join(dir, stagedBackupFile))
	}
	if err != nil {
		_ = os.Remove(optionsPath)
	}
	if err != nil && isDirMissing {
		_ = os.Remove(dir)
	}
	return contents, err
}

// computeBackupDigest validates the backup staged in dir, and returns a digest of the backup and its options, or "" if
// no backup is staged.
func computeBackupDigest(dir string) (string, error) {
	path := filepath.Join(dir, stagedBackupFile)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("%w: %w", errInvalidBackup, err)
	}
	defer file.Close()
	options, err := loadRestoreOptions(dir)
	if err != nil {
		return "", fmt.Errorf("%w: %w", errInvalidBackup, err)
	}
	digest := sha256.New()
	if _, err := Inspect(io.TeeReader(file, digest)); err != nil {
		return "", fmt.Errorf("%w %s: %w", errInvalidBackup, path, err)
	}
	if options != (RestoreOptions{}) {
		digest.Write(encodeJSON(options))
	}
	return hex.EncodeToString(digest.Sum(nil)), nil
}

// checkStagedBackup returns the digest of the backup staged in the data directory, or "" if no backup is staged. It
// removes stagedBackupFile once the journal contains all of the backup's records.
func (r *Replica) checkStagedBackup() (_ string, err error) {
	path := filepath.Join(r.options.Dir, stagedBackupFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if r.backupDigest == "" {
		r.backupDigest, err = computeBackupDigest(r.options.Dir)
		if err != nil {
			return "", err
		}
	}
	switch epoch := r.state.Epoch; {
	case r.state.Sequence > 0 && epoch.BackupDigest != r.backupDigest:
		return "", fmt.Errorf("%s is staged for a restore, but %w; restore the same backup, with the same flags, "+
			"into an empty data directory on every server before any starts, "+
			"or remove the file to join the cluster without a restore", path, errBackupMismatch)
	case r.state.Sequence > 0 && !epoch.IsRestoring:
		// Without the backup, a leftover options file has no effect.
		defer os.Remove(filepath.Join(r.options.Dir, restoreOptionsFile))
		return "", os.Remove(path)
	}
	return r.backupDigest, nil
}

// restoreBackup appends the staged backup's records, skipping the records that an earlier attempt appended. The records
// take effect when the next epoch record clears Restoring.
func (r *Replica) restoreBackup(ctx context.Context, backupDigest string) error {
	if backupDigest == "" {
		return messages.Fail(messages.CodeUnavailable,
			"a restore is half done; start a server that has the staged backup to complete it")
	}
	file, err := os.Open(filepath.Join(r.options.Dir, stagedBackupFile))
	if err != nil {
		return err
	}
	defer file.Close()
	image, err := openImage(file)
	if err != nil {
		return err
	}
	if err := r.appendEpoch(ctx, backupDigest, true); err != nil {
		return err
	}

	var buffer bytes.Buffer
	var batch []messages.Record
	flushRecords := func() error {
		if err := r.CheckFreeSpace(minFreeBytesForCommit); err != nil {
			return err
		}
		err := r.writeRecords(ctx, buffer.Bytes(), batch, r.stream.appendCommit)
		buffer.Reset()
		batch = nil
		return err
	}
	skipCount := r.state.restoredCount
	err = image.forEachRecord(func(record messages.Record) error {
		if record.Op == opArtifact {
			return r.restoreArtifact(ctx, image, record, flushRecords)
		}
		skipCount--
		if skipCount >= 0 {
			return nil
		}
		appendRecord(&buffer, &record)
		batch = append(batch, record)
		if buffer.Len() < r.stream.getMaxPayload()/2 {
			return nil
		}
		return flushRecords()
	})
	if err != nil {
		return err
	}
	if err := flushRecords(); err != nil {
		return err
	}
	batch, err = r.buildFinalRecords()
	if err != nil {
		return err
	}
	for i := range batch {
		appendRecord(&buffer, &batch[i])
	}
	return flushRecords()
}
