//go:build linux

package diskcache

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
)

const (
	entryPrefix      = "entry-"
	lockBaseName     = "lock"
	dataBaseName     = "data"
	manifestBaseName = "manifest"
	// searchOnlyMode lets other accounts traverse a directory, but neither list nor modify it.
	searchOnlyMode = 0o711
)

// entryID is the random number in the name of an entry's directory, and the offset of its lock in the lock file.
type entryID int64

func generateEntryID() entryID { return entryID(rand.Int64N(1 << 62)) }

// manifest is the stored description of a complete entry.
type manifest struct {
	Key         Key         `json:"key"`
	Fingerprint fingerprint `json:"fingerprint"`
	Metadata    []byte      `json:"metadata,omitempty"`
	// BootID limits an entry to the boot in which it was written, unless IsSynced records that its files are on disk.
	IsSynced bool   `json:"is_synced,omitempty"`
	BootID   string `json:"boot_id"`
}

// directory is the cache's directory on disk.
type directory struct {
	path, pathFlag string
	bootID         string

	mu sync.Mutex
	// handle holds a shared flock on the directory, which makes systemd-tmpfiles skip it. lockFile holds one byte-range
	// lock for each entry of this process. Both are nil after close.
	handle, lockFile *os.File
}

func openDirectory(path, pathFlag string) (*directory, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	d := &directory{path: path, pathFlag: pathFlag, bootID: strings.TrimSpace(string(bootID))}
	return d, d.createAndLock()
}

// createAndLock creates the directory if it is missing, and opens handle and lockFile.
func (d *directory) createAndLock() error {
	if err := os.MkdirAll(filepath.Dir(d.path), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(d.path, searchOnlyMode); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if !IsOwnDirectory(d.path) {
		return fmt.Errorf("%s is not a directory of uid %d; remove it, or change %s", d.path, os.Getuid(), d.pathFlag)
	}
	if err := os.Chmod(d.path, searchOnlyMode); err != nil {
		return err
	}
	handle, err := os.Open(d.path)
	if err != nil {
		return err
	}
	lockFile, err := os.OpenFile(filepath.Join(d.path, lockBaseName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		handle.Close()
		return err
	}
	_ = unix.Flock(int(handle.Fd()), unix.LOCK_SH|unix.LOCK_NB) // The lock is only advice to cleaners of /tmp.
	d.closeFiles()
	d.handle, d.lockFile = handle, lockFile
	return nil
}

// IsOwnDirectory reports whether path is a directory, and not a symlink, that this process's account owns.
func IsOwnDirectory(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid()
}

// restoreIfDeleted recreates the directory if an administrator has deleted it or its content.
func (d *directory) restoreIfDeleted() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lockFile == nil {
		return os.ErrClosed
	}
	var status unix.Stat_t
	if err := unix.Fstat(int(d.lockFile.Fd()), &status); err == nil && status.Nlink > 0 && IsOwnDirectory(d.path) {
		return nil
	}
	return d.createAndLock()
}

func (d *directory) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closeFiles()
}

func (d *directory) closeFiles() {
	if d.lockFile != nil {
		d.handle.Close()
		d.lockFile.Close()
		d.handle, d.lockFile = nil, nil
	}
}

func (d *directory) getEntryPath(id entryID) string {
	return filepath.Join(d.path, entryPrefix+strconv.FormatInt(int64(id), 16))
}

func (d *directory) getDataPath(id entryID) string {
	return filepath.Join(d.getEntryPath(id), dataBaseName)
}

func (d *directory) getManifestPath(id entryID) string {
	return filepath.Join(d.getEntryPath(id), manifestBaseName)
}

func (d *directory) listEntries() (ids []entryID) {
	if d.restoreIfDeleted() != nil {
		return nil // The next createEntry reports the error.
	}
	children, _ := os.ReadDir(d.path)
	for _, child := range children {
		digits, hasPrefix := strings.CutPrefix(child.Name(), entryPrefix)
		if id, err := strconv.ParseInt(digits, 16, 64); hasPrefix && err == nil {
			ids = append(ids, entryID(id))
		}
	}
	return ids
}

// lockEntry returns an error if another keeper has locked the entry.
func (d *directory) lockEntry(id entryID) error { return d.setEntryLock(id, unix.F_WRLCK) }

func (d *directory) setEntryLock(id entryID, lockType int16) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lockFile == nil {
		return os.ErrClosed
	}
	return unix.FcntlFlock(d.lockFile.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: lockType, Start: int64(id), Len: 1})
}

// createEntry locks a new entry, and creates its data directory for owner.
func (d *directory) createEntry(id entryID, owner Owner) error {
	if err := d.restoreIfDeleted(); err != nil {
		return err
	}
	if err := d.lockEntry(id); err != nil {
		return fmt.Errorf("cannot lock a file in %s: %w", d.path, err)
	}
	if err := os.Mkdir(d.getEntryPath(id), searchOnlyMode); err != nil {
		return err
	}
	// The umask of the process may be a task's umask.
	if err := os.Chmod(d.getEntryPath(id), searchOnlyMode); err != nil {
		return err
	}
	if err := os.Mkdir(d.getDataPath(id), 0o700); err != nil {
		return err
	}
	if owner.UID == os.Getuid() {
		return nil
	}
	return os.Lchown(d.getDataPath(id), owner.UID, owner.GID)
}

// removeEntry deletes and unlocks an entry. The manifest is deleted first, so that an interrupted removal leaves an
// incomplete entry.
func (d *directory) removeEntry(id entryID) {
	os.Remove(d.getManifestPath(id))
	datadir.RemoveTree(d.getEntryPath(id))
	_ = d.setEntryLock(id, unix.F_UNLCK) // Unlocking fails only after close, which releases all locks.
}

// removeManifestDurably ensures that a power loss during the removal of an entry leaves no manifest.
func (d *directory) removeManifestDurably(id entryID) {
	os.Remove(d.getManifestPath(id))
	if handle, err := os.Open(d.getEntryPath(id)); err == nil {
		_ = handle.Sync() // After a failure, the fingerprint still detects the missing files.
		handle.Close()
	}
}

func (d *directory) removeIfEmpty() {
	if len(d.listEntries()) == 0 {
		os.Remove(filepath.Join(d.path, lockBaseName))
		os.Remove(d.path)
	}
}

func (d *directory) writeManifest(id entryID, content manifest) error {
	content.BootID = d.bootID
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	temporaryPath := d.getManifestPath(id) + ".new"
	if err := os.WriteFile(temporaryPath, data, 0o600); err != nil {
		return err
	}
	return os.Rename(temporaryPath, d.getManifestPath(id))
}

// syncFileSystem writes all modified files of the directory's file system to disk.
func (d *directory) syncFileSystem() error {
	handle, err := os.Open(d.path)
	if err != nil {
		return err
	}
	defer handle.Close()
	return unix.Syncfs(int(handle.Fd()))
}

// readManifest returns the manifest of a complete entry, and the time of the entry's last use.
func (d *directory) readManifest(id entryID) (content manifest, lastUsed time.Time, err error) {
	info, err := os.Stat(d.getManifestPath(id))
	if err != nil {
		return content, lastUsed, err
	}
	content, err = datadir.Load[manifest](d.getManifestPath(id))
	if err == nil && !content.IsSynced && content.BootID != d.bootID {
		err = errors.New("the entry was written before the last reboot")
	}
	return content, info.ModTime(), err
}

// touchManifest stores the time of an entry's last use for the next keeper.
func (d *directory) touchManifest(id entryID) {
	_ = os.Chtimes(d.getManifestPath(id), time.Time{}, time.Now()) // A failure affects only the eviction order.
}
