package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal/blockfile"
)

// VerifyOptions describe a data directory whose broker has not been started.
type VerifyOptions struct {
	Dir string
	// StoreDir is the broker's storage directory.
	StoreDir string
	// IsSingleServer is set if Dir has the only copy of the journal.
	IsSingleServer bool
	// WasUsedBefore is set if a server has previously been started in Dir.
	WasUsedBefore bool
	Log           hclog.Logger
}

// Verify checks a data directory without modifying it. It returns an error if a server must not start in options.Dir,
// and otherwise logs each file that startup will repair. Call Verify before starting the broker, which truncates a
// block file at its first invalid record.
func Verify(options VerifyOptions) error {
	if _, err := computeBackupDigest(options.Dir); err != nil {
		return err
	}
	v := verifier{
		VerifyOptions: options, firstRequired: 1,
		stream: blockfile.Stream{StoreDir: options.StoreDir, Name: StreamName, SubjectPrefix: subjectPrefix},
	}
	v.historyApplied, v.historyErr = history.ReadAppliedSequence(filepath.Join(options.Dir, historyFile))
	v.watermark, v.watermarkErr = readWatermark(options.Dir)
	corruptions, err := v.stream.Scan(v.checkCommit)
	if err == nil {
		err = v.checkStream(corruptions)
	}
	if err != nil {
		return fmt.Errorf("%w. No file in %s was changed", wrapFatalError(err), options.Dir)
	}
	v.logRepairs(corruptions)
	return nil
}

// verifier accumulates the results of scanning the commits on disk.
type verifier struct {
	VerifyOptions
	stream blockfile.Stream

	// historyApplied and watermark are lower bounds of the last durable sequence. Each value is zero if the
	// corresponding error is set.
	historyApplied, watermark Sequence
	historyErr, watermarkErr  error

	// The commits from firstContiguous through lastSequence are all present.
	firstContiguous, lastSequence Sequence
	lastChecksum                  checksum
	// firstRequired is the first sequence after the snapshot that loadSnapshot will select.
	firstRequired Sequence
}

func (v *verifier) checkCommit(sequence uint64, data []byte) error {
	c, err := decodeCommit(Sequence(sequence), data)
	if err != nil {
		return err
	}
	if v.lastSequence == 0 || c.sequence != v.lastSequence+1 {
		v.firstContiguous = c.sequence
	} else if c.previousChecksum != v.lastChecksum {
		return newCorruptionError("commit %d does not match the checksum of the previous commit", c.sequence)
	}
	v.lastSequence, v.lastChecksum = c.sequence, c.checksum
	if c.kind != kindFullSnapshot && c.kind != kindTableSnapshot {
		return nil
	}
	manifest, err := decodeSnapshot(c)
	if err == nil && (manifest.isFull || manifest.Position.Sequence <= v.historyApplied) {
		v.firstRequired = max(v.firstRequired, manifest.Position.Sequence+1)
	}
	return err
}

func (v *verifier) checkStream(corruptions []blockfile.Corruption) error {
	for i := range corruptions {
		if err := v.checkCorruption(&corruptions[i]); err != nil {
			return err
		}
	}
	if v.lastSequence > 0 {
		if err := v.stream.CheckMetadata(); err != nil {
			return newCorruptionError("%v", err)
		}
	}
	// A replica of a replicated stream may lag, and receives the missing commits from the other replicas.
	switch maxApplied := max(v.historyApplied, v.watermark); {
	case v.IsSingleServer && v.lastSequence < maxApplied:
		return newCorruptionError("it ends at commit %d in %s, though this server has stored commit %d", v.lastSequence,
			v.stream.Dir(),
			maxApplied)
	case v.IsSingleServer && v.firstContiguous > v.firstRequired:
		return newCorruptionError("commit %d is missing from %s", v.firstContiguous-1, v.stream.Dir())
	}
	return nil
}

// checkCorruption returns nil if discarding the rest of the block file loses no commit that is still needed.
func (v *verifier) checkCorruption(c *blockfile.Corruption) error {
	isAtEnd := Sequence(c.PreviousSequence) == v.lastSequence
	isSuperseded := v.IsSingleServer && !isAtEnd && v.firstContiguous <= v.firstRequired
	// A replica of a replicated stream is synced lazily, and JetStream rewrites its tail from the Raft log.
	isUnsyncedEnd := !v.IsSingleServer && isAtEnd && c.HasZeroRun
	switch maxApplied := max(v.historyApplied, v.watermark); {
	case isSuperseded || isUnsyncedEnd:
		return nil
	case !isAtEnd || c.HasIntactSuccessor:
		return newCorruptionError("%s, and intact commits follow it", c)
	case v.IsSingleServer && v.lastSequence < maxApplied:
		return newCorruptionError("%s, though this server has stored commit %d", c, maxApplied)
	case v.IsSingleServer && v.historyErr != nil && v.watermarkErr != nil:
		return newCorruptionError("%s, and neither %s nor %s shows how many commits are lost", c, historyFile, watermarkFile)
	}
	return nil
}

func (v *verifier) logRepairs(corruptions []blockfile.Corruption) {
	for _, c := range corruptions {
		message := "discarding an incomplete write at the end of the journal; if no crash or power failure " +
			"interrupted the server, check the disk, as the latest change may be lost"
		if Sequence(c.PreviousSequence) != v.lastSequence {
			message = "discarding corrupt commits that a snapshot has superseded; check the disk, and take a backup"
		}
		v.Log.Warn(message, "file", c.Path, "offset", c.Offset, "after_commit", c.PreviousSequence)
	}
	if v.historyErr != nil && (v.WasUsedBefore || v.lastSequence > 0) {
		v.Log.Warn("rebuilding the history from the journal", "file", filepath.Join(v.Dir, historyFile), "cause", v.historyErr)
	}
	if v.watermarkErr != nil && !errors.Is(v.watermarkErr, fs.ErrNotExist) && v.lastSequence > 0 {
		v.Log.Warn("cannot verify that the journal has its latest commits", "cause", v.watermarkErr)
	}
}
