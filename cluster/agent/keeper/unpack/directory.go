//go:build linux

package unpack

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// CheckSource returns an error if source is in procfs, where "self" would refer to this process and not to the task.
func CheckSource(source *os.File) error {
	var status unix.Statfs_t
	if err := unix.Fstatfs(int(source.Fd()), &status); err != nil {
		return err
	}
	if status.Type == unix.PROC_SUPER_MAGIC {
		return errors.New("files in /proc cannot be uploads")
	}
	return nil
}

// CopyDirectory copies the content of the open directory source. It copies symlinks as links, and skips devices,
// sockets and FIFOs.
func (w *Writer) CopyDirectory(source *os.File) error { return w.copyEntries(source, ".") }

func (w *Writer) copyEntries(directory *os.File, directoryName string) error {
	const batchSize = 256
	for {
		entries, err := directory.ReadDir(batchSize)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return wrapEntryError(directoryName, err)
		}
		for _, entry := range entries {
			name := path.Join(directoryName, entry.Name())
			subdirectory, err := w.copyEntry(directory, name, entry.Type())
			if err != nil {
				return wrapEntryError(name, err)
			}
			if subdirectory == nil {
				continue
			}
			err = w.copyEntries(subdirectory, name)
			subdirectory.Close()
			if err != nil {
				return err
			}
		}
	}
}

// copyEntry copies one entry of directory to name. It returns the open source if the entry is a directory.
func (w *Writer) copyEntry(directory *os.File, name string, entryType fs.FileMode) (*os.File, error) {
	directoryFD, base := int(directory.Fd()), path.Base(name)
	if entryType == fs.ModeSymlink {
		length, err := unix.Readlinkat(directoryFD, base, w.buffer)
		if err != nil {
			return nil, err
		}
		return nil, w.writeSymlink(name, string(w.buffer[:length]))
	}
	if !entryType.IsDir() && !entryType.IsRegular() {
		return nil, w.countEntry()
	}
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Openat(directoryFD, base, flags, 0)
	if err != nil {
		return nil, err
	}
	source := os.NewFile(uintptr(fd), name)
	err = w.copyOpenEntry(source, name, entryType)
	if err == nil && entryType.IsDir() {
		return source, nil
	}
	source.Close()
	return nil, err
}

func (w *Writer) copyOpenEntry(source *os.File, name string, entryType fs.FileMode) error {
	if err := CheckSource(source); err != nil {
		return err
	}
	info, err := source.Stat()
	switch {
	case err != nil:
		return err
	case info.Mode().Type() != entryType:
		return errors.New("the entry was replaced during the copy")
	case info.IsDir():
		return w.writeDirectory(name)
	}
	return w.WriteFile(name, source, info.Mode(), info.ModTime())
}
