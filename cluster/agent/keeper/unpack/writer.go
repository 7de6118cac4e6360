// Package unpack writes an archive, a file or a copy of a directory below a destination directory. It uses the calling
// thread's privileges, never writes through a symlink, and enforces Limits. The package is internal.
package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"
)

const (
	// maxNameBytes reserves space for the destination's path within PATH_MAX.
	maxNameBytes    = 2048
	copyBufferBytes = 256 << 10

	directoryMode  fs.FileMode = 0o755
	fileMode       fs.FileMode = 0o444
	executableMode fs.FileMode = 0o555
)

// Limits bound the output of one Writer.
type Limits struct {
	// MaxBytes limits the total size of the files.
	MaxBytes int64
	// MaxEntries limits the number of entries, including skipped entries and implicit directories.
	MaxEntries int
}

// Writer creates read-only files, links and directories below one directory. It is not safe for concurrent use.
type Writer struct {
	ctx    context.Context
	root   *os.Root
	limits Limits
	// reserveSpace is called before each write. Its error aborts the write.
	reserveSpace func(byteCount int64) error

	byteCount  int64
	entryCount int
	buffer     []byte
	// parent is the open directory with the relative path parentName. Consecutive entries usually share it.
	parent     *os.Root
	parentName string
}

// NewWriter returns a Writer for the existing directory at destination. The Writer calls reserveSpace before it writes
// byteCount bytes, and fails once ctx is done.
func NewWriter(
	ctx context.Context, destination string, limits Limits, reserveSpace func(byteCount int64) error,
) (*Writer, error) {
	root, err := os.OpenRoot(destination)
	if err != nil {
		return nil, err
	}
	return &Writer{
		ctx: ctx, root: root, limits: limits, reserveSpace: reserveSpace, buffer: make([]byte, copyBufferBytes),
	}, nil
}

// Close closes the destination directory.
func (w *Writer) Close() {
	w.closeParent()
	w.root.Close()
}

func (w *Writer) closeParent() {
	if w.parent != nil {
		w.parent.Close()
		w.parent = nil
	}
}

// WriteFile creates the file name with content and the modification time modTime. Of mode, it uses only whether any
// execute bit is set.
func (w *Writer) WriteFile(name string, content io.Reader, mode fs.FileMode, modTime time.Time) error {
	parent, base, err := w.prepareEntry(name)
	if err != nil {
		return err
	}
	permissions := fileMode
	if mode&0o111 != 0 {
		permissions = executableMode
	}
	var file *os.File
	err = replaceEntry(parent, base, func() (err error) {
		file, err = parent.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
		return err
	})
	if err != nil {
		return err
	}
	// The umask may have cleared bits of permissions.
	err = file.Chmod(permissions)
	if err == nil {
		err = w.copyContent(file, content)
	}
	if err != nil {
		file.Close()
		return err
	}
	if permissions == executableMode {
		err = closeExecutable(parent, base, file)
	} else {
		err = file.Close()
	}
	if err != nil {
		return err
	}
	return parent.Chtimes(base, time.Time{}, modTime)
}

// closeExecutable closes file, and waits until no child process that is between fork and exec has a copy of its
// descriptor. Executing the file fails with ETXTBSY while such a copy is open.
func closeExecutable(parent *os.Root, base string, file *os.File) error {
	lockErr := syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	if err := file.Close(); err != nil || lockErr != nil {
		return err // A file system without locks is still usable.
	}
	reopenedFile, err := parent.OpenFile(base, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer reopenedFile.Close()
	return syscall.Flock(int(reopenedFile.Fd()), syscall.LOCK_SH)
}

func (w *Writer) copyContent(file *os.File, content io.Reader) error {
	for {
		count, readErr := content.Read(w.buffer)
		if err := w.countBytes(int64(count)); err != nil {
			return err
		}
		if err := w.reserveSpace(int64(count)); err != nil {
			return err
		}
		if _, err := file.Write(w.buffer[:count]); err != nil {
			return err
		}
		if readErr == io.EOF { //nolint:errorlint // The error of a failed download can wrap io.EOF.
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

func (w *Writer) writeDirectory(name string) error {
	if err := w.countEntry(); err != nil {
		return err
	}
	name, err := cleanName(name)
	if err != nil || name == "." {
		return err
	}
	parent, err := w.openParent(path.Dir(name))
	if err != nil {
		return err
	}
	_, err = ensureDirectory(parent, path.Base(name))
	return err
}

// writeSymlink creates a symlink. Any target is allowed, because the Writer follows no symlink when it creates entries.
func (w *Writer) writeSymlink(name, target string) error {
	parent, base, err := w.prepareEntry(name)
	if err != nil {
		return err
	}
	return replaceEntry(parent, base, func() error { return parent.Symlink(target, base) })
}

func (w *Writer) writeHardLink(name, target string) error {
	cleanTarget, err := cleanName(target)
	if err != nil {
		return fmt.Errorf("invalid hard link target %.200q: %w", target, err)
	}
	parent, base, err := w.prepareEntry(name)
	if err != nil {
		return err
	}
	linkName := path.Join(w.parentName, base)
	if linkName == cleanTarget {
		return nil // tar writes this entry for a file that is listed twice.
	}
	return replaceEntry(parent, base, func() error { return w.root.Link(cleanTarget, linkName) })
}

// prepareEntry counts a file or link, creates its parent directories, and returns its parent and its base name.
func (w *Writer) prepareEntry(name string) (parent *os.Root, base string, err error) {
	if err := w.countEntry(); err != nil {
		return nil, "", err
	}
	name, err = cleanName(name)
	if err != nil {
		return nil, "", err
	}
	parent, err = w.openParent(path.Dir(name))
	return parent, path.Base(name), err
}

func cleanName(name string) (string, error) {
	cleanedName := path.Clean(name)
	switch {
	case len(name) > maxNameBytes:
		return "", fmt.Errorf("the path has %d bytes (limit %d)", len(name), maxNameBytes)
	case path.IsAbs(name) || cleanedName == ".." || strings.HasPrefix(cleanedName, "../"):
		return "", errors.New("the path is outside the archive's directory")
	}
	return cleanedName, nil
}

// openParent returns the directory name, and creates it and its ancestors if they are missing.
func (w *Writer) openParent(name string) (*os.Root, error) {
	if w.parent != nil && w.parentName == name {
		return w.parent, nil
	}
	w.closeParent()
	directory, err := w.root.OpenRoot(".")
	if err != nil {
		return nil, err
	}
	for component := range strings.SplitSeq(name, "/") {
		child, err := w.openChildDirectory(directory, component)
		directory.Close()
		if err != nil {
			return nil, err
		}
		directory = child
	}
	w.parent, w.parentName = directory, name
	return directory, nil
}

func (w *Writer) openChildDirectory(parent *os.Root, base string) (*os.Root, error) {
	isCreated, err := ensureDirectory(parent, base)
	if isCreated {
		err = w.countEntry()
	}
	if err != nil {
		return nil, err
	}
	return parent.OpenRoot(base)
}

func ensureDirectory(parent *os.Root, base string) (isCreated bool, err error) {
	info, err := parent.Lstat(base)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = parent.Mkdir(base, directoryMode)
		return err == nil, err
	case err != nil:
		return false, err
	case !info.IsDir():
		return false, fmt.Errorf("the path component %q is a file or a symlink, expected a directory", base)
	}
	return false, nil
}

// replaceEntry calls createEntry, which must fail if base exists. An earlier file or link with that name is removed.
func replaceEntry(parent *os.Root, base string, createEntry func() error) error {
	if err := createEntry(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := parent.Lstat(base); err == nil && info.IsDir() {
		return errors.New("a directory has the same path")
	}
	if err := parent.Remove(base); err != nil {
		return err
	}
	return createEntry()
}

func (w *Writer) countEntry() error {
	w.entryCount++
	if w.entryCount > w.limits.MaxEntries {
		return fmt.Errorf("the content exceeds the limit of %d entries", w.limits.MaxEntries)
	}
	if err := w.ctx.Err(); err != nil {
		return err
	}
	const bytesPerEntry = 4096 // An estimate of the space that a directory or a partial block occupies.
	return w.reserveSpace(bytesPerEntry)
}

func (w *Writer) countBytes(byteCount int64) error {
	if byteCount > w.limits.MaxBytes-w.byteCount {
		return fmt.Errorf("the content exceeds the limit of %d bytes", w.limits.MaxBytes)
	}
	w.byteCount += byteCount
	return w.ctx.Err()
}

func wrapEntryError(name string, err error) error {
	if pathError, isPathError := errors.AsType[*fs.PathError](err); isPathError {
		err = pathError.Err
	}
	return fmt.Errorf("entry %.200q: %w", name, err)
}
