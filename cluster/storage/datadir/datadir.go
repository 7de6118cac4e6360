// Package datadir locks the data directory of a server or an agent, and stores its private files. It is internal.
package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/cluster/storage/atomicfile"
)

// Lock creates dir if it is missing, and locks it until the result is closed or the process exits.
func Lock(dir string, mode fs.FileMode) (io.Closer, error) {
	return LockVerifiedDirectory(dir, mode, func() error { return nil })
}

// LockVerifiedDirectory is like Lock, and calls verifyDirectory with the lock held. If verifyDirectory fails, no file
// has been written.
func LockVerifiedDirectory(dir string, mode fs.FileMode, verifyDirectory func() error) (io.Closer, error) {
	// Parent directories are world-accessible, so that an agent's tasks can reach their own directories.
	err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o755)
	if err == nil {
		err = os.MkdirAll(dir, mode)
	}
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the data directory %s: %w; choose another with --data-dir", dir, err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		defer file.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("cannot lock the data directory %s: %w; choose one on a local disk with --data-dir", dir, err)
		}
		var ownerPID int
		_, _ = fmt.Fscan(file, &ownerPID)
		return nil, fmt.Errorf("the data directory %s is in use by another Heddle process (pid %d); stop that process, "+
			"or choose another with --data-dir", dir, ownerPID)
	}
	if err := verifyDirectory(); err != nil {
		return nil, errors.Join(err, fileLock{file}.Close())
	}
	// The pid is only diagnostic, so a write error on a full disk is ignored.
	_, _ = fmt.Fprintf(file, "%-10d\n", os.Getpid())
	return fileLock{file}, nil
}

type fileLock struct{ file *os.File }

// Close unlocks explicitly before closing, because a child process between fork and exec shares the open file.
func (l fileLock) Close() error {
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}

// Save atomically and durably writes value to path as JSON, with mode 0600.
func Save[Value any](path string, value Value) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if existingData, err := os.ReadFile(path); err == nil && bytes.Equal(existingData, data) {
		return os.Chmod(path, 0o600) // A restart must not require free disk space.
	}
	return atomicfile.Write(path, data)
}

// Load is the inverse of Save.
func Load[Value any](path string) (Value, error) {
	var value Value
	data, err := ReadText(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("cannot decode %s as a Heddle JSON file: %w", path, err)
	}
	return value, nil
}

// ReadText reads a text file of at most 1 MiB as UTF-8, with or without a byte-order mark. It preserves line ends.
func ReadText(path string) ([]byte, error) {
	const maxBytes = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(textfile.NewReader(file), maxBytes+1))
	if len(data) > maxBytes {
		return nil, fmt.Errorf("%s exceeds the size limit of %d MiB; check the path", path, maxBytes>>20)
	}
	return data, err
}
