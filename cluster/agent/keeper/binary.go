//go:build linux

package keeper

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	binaryVariable = "HEDDLE_BIN"
	ownBinaryLink  = "/proc/self/exe"
)

// sharedBinary provides the keeper's executable to tasks with a job token.
type sharedBinary struct {
	mu sync.Mutex
	// copyPath is empty until an account needs a copy. copyInfo identifies that file.
	copyPath string
	copyInfo os.FileInfo
}

// getPath returns a path at which user can execute the keeper's binary: the installed file, or else a copy below
// tempDirectory. The goroutine must be locked to its thread.
func (b *sharedBinary) getPath(user *account, tempDirectory, runID string) (string, error) {
	ownInfo, statErr := os.Stat(ownBinaryLink)
	installedPath, linkErr := os.Readlink(ownBinaryLink)
	if err := errors.Join(statErr, linkErr); err != nil {
		return "", newNodeError("cannot find the keeper's binary: %w", err)
	}
	if user.canExecute(installedPath, ownInfo) {
		return installedPath, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// The copy is checked for each task, because a cleaner of temporary files may have removed it.
	if b.copyPath != "" && user.canExecute(b.copyPath, b.copyInfo) {
		return b.copyPath, nil
	}
	directory, err := os.MkdirTemp(tempDirectory, getBinaryDirectoryPrefix(runID))
	if err != nil {
		return "", newNodeError("cannot create a directory for %s: %w", binaryVariable, err)
	}
	path := filepath.Join(directory, "heddle")
	info, err := copyOwnBinary(path)
	if err == nil && !user.canExecute(path, info) {
		err = errors.New("the binary is not executable; install heddle in /usr/local/bin, or change the agent's TMPDIR")
	}
	if err != nil {
		os.RemoveAll(directory)
		return "", newNodeError("cannot provide %s as %s to %s: %w", path, binaryVariable, user.name, err)
	}
	b.copyPath, b.copyInfo = path, info
	return path, nil
}

func getBinaryDirectoryPrefix(runID string) string { return "heddle-bin-" + runID + "-" }

// removeBinaryCopies removes the copies that the keeper process with runID has made.
func removeBinaryCopies(tempDirectory, runID string) {
	if tempDirectory == "" {
		tempDirectory = os.TempDir()
	}
	directories, _ := filepath.Glob(filepath.Join(tempDirectory, getBinaryDirectoryPrefix(runID)+"*"))
	for _, directory := range directories {
		if info, err := os.Lstat(directory); err == nil && getOwnerID(info) == os.Getuid() {
			os.RemoveAll(directory)
		}
	}
}

func getOwnerID(info os.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// copyOwnBinary writes the running executable to path, and lets every account execute it.
func copyOwnBinary(path string) (os.FileInfo, error) {
	source, err := os.Open(ownBinaryLink)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	// A concurrent fork would inherit the descriptor, and exec fails with ETXTBSY while a file is open for writing.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	destination, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return nil, err
	}
	_, copyErr := io.Copy(destination, source)
	err = errors.Join(copyErr, destination.Close(), os.Chmod(path, 0o755), os.Chmod(filepath.Dir(path), 0o755))
	if err != nil {
		return nil, err
	}
	return os.Stat(path)
}

// canExecute reports whether path is the file expectedInfo, and the account may execute it.
func (a *account) canExecute(path string, expectedInfo os.FileInfo) (isExecutable bool) {
	_ = a.impersonate(func() error { // After an error, isExecutable is false.
		info, err := os.Stat(path)
		// An inode number can be reused, so the owner is compared too.
		isExpectedFile := err == nil && os.SameFile(info, expectedInfo) && getOwnerID(info) == getOwnerID(expectedInfo)
		isExecutable = isExpectedFile && unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS) == nil
		return nil
	})
	return isExecutable
}
