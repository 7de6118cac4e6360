//go:build linux

package keeper

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/output"
	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	recordsFormat = 1
	// staleFile is the name to which the records file is renamed after a failed write.
	staleFile = "records.stale"
	// minCompactionSize is the size below which the records file is never compacted.
	minCompactionSize = 1 << 20
	// recordsHeadroom is the space preallocated beyond compactionSize, for the write that exceeds compactionSize.
	recordsHeadroom = 256 << 10
	// maxEpochSize is the space preallocated for the next version of epochFile.
	maxEpochSize = 1 << 10
)

// recordLog is the records file: a header followed by an append-only log of container records. The file is not synced,
// because it must persist only across a keeper exit; a machine crash ends the history.
type recordLog struct {
	dir    string
	log    hclog.Logger
	header messages.KeeperHeader
	epoch  messages.Epoch
	// file is nil while the log is incomplete and must be rewritten.
	file                 *os.File
	pendingBytes         []byte
	size, compactionSize int
	// isDirectoryLost means that dir was removed or replaced, and may now belong to another keeper.
	isDirectoryLost bool
	// reclaimSpace frees size bytes of the disk by evicting task output. It may be nil.
	reclaimSpace func(size int64)
}

func (r *recordLog) add(record *messages.KeeperRecord) {
	r.pendingBytes = appendFrame(r.pendingBytes, 0, record)
}

// write appends the pending records, or rewrites the file from allRecords if it is incomplete or too large.
func (r *recordLog) write(allRecords iter.Seq[*messages.KeeperRecord]) (err error) {
	isWritable := r.file != nil
	switch {
	case r.isDirectoryLost:
		err, isWritable = fs.ErrNotExist, false
	case !isWritable || r.size > r.compactionSize:
		err = r.rewrite(allRecords)
	case len(r.pendingBytes) > 0:
		_, err = r.file.Write(r.pendingBytes)
		r.size += len(r.pendingBytes)
		if output.IsDiskFull(err) {
			err = r.rewrite(allRecords)
		}
	}
	r.pendingBytes = r.pendingBytes[:0]
	if cap(r.pendingBytes) > 1<<20 {
		r.pendingBytes = nil
	}
	if err != nil && isWritable {
		r.log.Error("cannot write the records, so no task can start", "error", err)
		r.file.Close()
		r.file = nil
		// A Rename error is ignored, because there is no other way to mark the file as incomplete.
		_ = os.Rename(filepath.Join(r.dir, recordsFile), filepath.Join(r.dir, staleFile))
	}
	return err
}

func (r *recordLog) rewrite(allRecords iter.Seq[*messages.KeeperRecord]) error {
	frames := appendFrame(nil, 0, &r.header)
	for record := range allRecords {
		frames = appendFrame(frames, 0, record)
	}
	path := filepath.Join(r.dir, recordsFile)
	file, err := r.replaceFileWithRetry(path, frames, false)
	if err != nil {
		return err
	}
	if r.file != nil {
		r.file.Close()
	}
	os.Remove(filepath.Join(r.dir, staleFile))
	r.file, r.size, r.compactionSize = file, len(frames), max(minCompactionSize, 4*len(frames))
	// Closing the replaced file has just freed the space that is preallocated here.
	prepareSpareFile(path, r.compactionSize+recordsHeadroom)
	preallocate(file, r.compactionSize+recordsHeadroom)
	prepareSpareFile(filepath.Join(r.dir, epochFile), maxEpochSize)
	return nil
}

// replaceFileWithRetry calls replaceFile. If the disk is full, it evicts task output and retries.
func (r *recordLog) replaceFileWithRetry(path string, contents []byte, isDurable bool) (*os.File, error) {
	file, err := replaceFile(path, contents, isDurable)
	if output.IsDiskFull(err) && r.reclaimSpace != nil {
		r.reclaimSpace(int64(len(contents)) + recordsHeadroom)
		return replaceFile(path, contents, isDurable)
	}
	return file, err
}

// replaceFile atomically replaces path with contents, and returns the file open for appending. It writes to the
// preallocated spare of path, because creating a file can fail on a full disk.
func replaceFile(path string, contents []byte, isDurable bool) (*os.File, error) {
	file, err := openSpareFile(path)
	if err != nil {
		return nil, err
	}
	pendingFile := atomicfile.Wrap(file, path)
	defer pendingFile.Discard()
	_, err = pendingFile.Write(contents)
	if err == nil && isDurable {
		err = pendingFile.Sync()
	}
	if err == nil {
		err = pendingFile.Rename()
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

// raiseEpoch stores epoch if it is newer. It syncs the file, because a former leader must still be rejected after a
// reboot.
func (r *recordLog) raiseEpoch(epoch messages.Epoch) error {
	if epoch == (messages.Epoch{}) || epoch.Cluster == r.epoch.Cluster && epoch.Number <= r.epoch.Number {
		return nil
	}
	file, err := r.replaceFileWithRetry(filepath.Join(r.dir, epochFile), appendFrame(nil, 0, &epoch), true)
	if err != nil {
		return err
	}
	file.Close()
	prepareSpareFile(filepath.Join(r.dir, epochFile), maxEpochSize)
	dir, err := os.Open(r.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil {
		return err
	}
	r.epoch = epoch
	return nil
}

// storedState is the state that a previous keeper stored in the directory.
type storedState struct {
	header     messages.KeeperHeader
	epoch      messages.Epoch
	containers map[messages.ContainerID]*messages.KeeperRecord
	// isComplete means that no record is missing or corrupt.
	isComplete bool
}

func readStoredState(dir string) (*storedState, error) {
	p := &storedState{containers: map[messages.ContainerID]*messages.KeeperRecord{}}
	for _, name := range []string{epochFile, staleFile, recordsFile} {
		file, err := os.Open(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		p.isComplete = p.replayFrames(bufio.NewReader(file)) && name == recordsFile && p.header.History != ""
		file.Close()
	}
	if p.header.Format > recordsFormat {
		return nil, fmt.Errorf("a newer Heddle wrote the keeper's records (format %d, this binary reads up to %d); "+
			"run that version, or use an empty --data-dir", p.header.Format, recordsFormat)
	}
	return p, nil
}

// replayFrames applies the frames in r, and reports whether it reached EOF without an error.
func (p *storedState) replayFrames(r io.Reader) bool {
	for {
		_, m, err := readFrame(r)
		switch m := m.(type) {
		case *messages.Epoch:
			p.epoch = *m
		case *messages.KeeperHeader:
			p.header = *m
			clear(p.containers)
		case *messages.KeeperRecord:
			p.containers[m.Status.ID] = m
			if m.Status.Phase == 0 {
				delete(p.containers, m.Status.ID)
			}
		default:
			return errors.Is(err, io.EOF)
		}
	}
}
