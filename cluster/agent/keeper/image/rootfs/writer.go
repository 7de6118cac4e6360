//go:build linux

// Package rootfs applies the layers of an OCI image to one directory. The package is internal.
//
// A Writer uses the calling thread's privileges. It resolves symlinks itself, as if the directory were "/", and passes
// only single path components to the kernel, with flags that follow no symlink. Therefore neither a layer nor a process
// that modifies the tree concurrently can redirect an operation with a symlink.
//
// The caller's account owns every file. Owners, setuid and setgid bits, device nodes and extended attributes are
// dropped. The owner can read every file and modify every directory, as root can in the image.
package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	copyBufferBytes = 256 << 10
	// entryOverheadBytes is an estimate of the space that a directory or a partial block occupies.
	entryOverheadBytes = 4096
	maxNameBytes       = 4096

	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
	// permissionMask selects the permission bits and the sticky bit.
	permissionMask = 0o1777
)

// ErrLimit marks layers that exceed a limit.
var ErrLimit = errors.New("limit exceeded")

// Writer creates a root file system. It is not safe for concurrent use.
type Writer struct {
	root   *directory
	rootFD int
	// layer is the number of the current layer, starting at 1.
	layer layerNumber

	entryCount, maxEntryCount int
	reserveSpace              func(byteCount int64) error
	buffer                    []byte

	// parent is the open directory with the path parentName, or nil. Consecutive entries usually share it.
	parent     *cursor
	parentName string
	// deviceNames contains the paths of the dropped device nodes, to which hard links can refer.
	deviceNames map[string]bool
}

// Create creates the directory rootPath, whose parent must not be a symlink. The Writer accepts maxEntryCount entries
// and implicit directories. It calls reserveSpace before it writes byteCount bytes, and fails with that call's error.
func Create(rootPath string, maxEntryCount int, reserveSpace func(byteCount int64) error) (*Writer, error) {
	parentFD, err := openDirectory(unix.AT_FDCWD, path.Dir(rootPath))
	if err != nil {
		return nil, err
	}
	defer unix.Close(parentFD)
	rootFD, err := createDirectory(parentFD, path.Base(rootPath))
	if err != nil {
		return nil, err
	}
	return &Writer{
		root: &directory{}, rootFD: rootFD, maxEntryCount: maxEntryCount, reserveSpace: reserveSpace,
		buffer: make([]byte, copyBufferBytes), deviceNames: map[string]bool{},
	}, nil
}

// Close closes the Writer's descriptors.
func (w *Writer) Close() {
	w.closeParent()
	unix.Close(w.rootFD)
}

// ApplyLayer applies the uncompressed tar archive of the next layer.
func (w *Writer) ApplyLayer(archive io.Reader) error {
	w.layer++
	w.closeParent()
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if err == io.EOF { //nolint:errorlint // Only io.EOF itself is the end of the archive.
			return nil
		}
		if err != nil {
			return fmt.Errorf("cannot read the tar archive: %w", err)
		}
		if err := w.applyEntry(header, reader); err != nil {
			return fmt.Errorf("entry %.200q: %w", header.Name, err)
		}
	}
}

// Finish sets the modification times of the directories. Call it after the last layer.
func (w *Writer) Finish() error { return w.root.restoreTimes(w.rootFD) }

func (w *Writer) applyEntry(header *tar.Header, content io.Reader) error {
	if err := w.countEntry(); err != nil {
		return err
	}
	if len(header.Name) > maxNameBytes || len(header.Linkname) > maxNameBytes {
		return unix.ENAMETOOLONG
	}
	name := path.Join("/", header.Name)
	parentName, base := path.Split(name)
	switch {
	case header.Typeflag == tar.TypeXGlobalHeader || strings.Contains(parentName, "/"+whiteoutPrefix):
		return nil // AUFS stores its metadata in directories such as .wh..wh.plnk.
	case strings.HasPrefix(base, whiteoutPrefix):
		return w.applyWhiteout(parentName, base)
	case name == "/" && header.Typeflag == tar.TypeDir:
		return w.root.setAttributes(w.rootFD, header)
	case name == "/":
		return errors.New("the root must be a directory")
	}
	parent, err := w.openParent(parentName)
	if err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		return w.writeDirectory(parent, base, header)
	}
	delete(w.deviceNames, name)
	parent.recordFile(base, w.layer)
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		err = w.writeFile(parent, base, header, content)
	case tar.TypeSymlink:
		err = w.replaceEntry(parent, base, func() error { return unix.Symlinkat(header.Linkname, parent.fd, base) })
	case tar.TypeFifo:
		mode := unix.S_IFIFO | getFileMode(header)
		err = w.replaceEntry(parent, base, func() error { return unix.Mknodat(parent.fd, base, mode, 0) })
	case tar.TypeLink:
		return w.writeHardLink(parent, name, path.Join("/", header.Linkname))
	case tar.TypeChar, tar.TypeBlock:
		return w.dropDevice(parent, name)
	default:
		return fmt.Errorf("unsupported type %q", header.Typeflag)
	}
	if err != nil {
		return err
	}
	return setModificationTime(parent.fd, base, header.ModTime)
}

func (w *Writer) countEntry() error {
	w.entryCount++
	if w.entryCount > w.maxEntryCount {
		return fmt.Errorf("%w: the layers have more than %d entries", ErrLimit, w.maxEntryCount)
	}
	return w.reserveSpace(entryOverheadBytes)
}

func (w *Writer) writeDirectory(parent *cursor, base string, header *tar.Header) error {
	child, fd, err := w.ensureDirectory(parent, base)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	child.recordLayer(w.layer)
	return child.setAttributes(fd, header)
}

func getFileMode(header *tar.Header) uint32 { return uint32(header.Mode)&permissionMask | unix.S_IRUSR }

func (w *Writer) writeFile(parent *cursor, base string, header *tar.Header, content io.Reader) error {
	var fd int
	err := w.replaceEntry(parent, base, func() (err error) {
		fd, err = unix.Openat(parent.fd, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	if err = w.copyContent(fd, content, header.Size); err == nil {
		err = unix.Fchmod(fd, getFileMode(header))
	}
	return errors.Join(err, unix.Close(fd))
}

func (w *Writer) copyContent(fd int, content io.Reader, byteCount int64) error {
	for byteCount > 0 {
		chunk := w.buffer[:min(byteCount, copyBufferBytes)]
		byteCount -= int64(len(chunk))
		if _, err := io.ReadFull(content, chunk); err != nil {
			return err
		}
		if err := w.reserveSpace(int64(len(chunk))); err != nil {
			return err
		}
		for len(chunk) > 0 {
			count, err := unix.Write(fd, chunk)
			if err != nil && !errors.Is(err, unix.EINTR) {
				return err
			}
			chunk = chunk[max(count, 0):]
		}
	}
	return nil
}

func (w *Writer) writeHardLink(parent *cursor, name, targetName string) error {
	if w.deviceNames[targetName] {
		return w.dropDevice(parent, name)
	}
	targetParentName, targetBase := path.Split(targetName)
	targetParent, err := w.resolveDirectory(targetParentName, resolveExisting)
	if err == nil {
		defer targetParent.close()
		base := path.Base(name)
		if targetParent.directory == parent.directory && targetBase == base {
			return nil // tar writes this entry for a file that is listed twice.
		}
		if targetParent.subdirectories[targetBase] != nil {
			return fmt.Errorf("cannot link to the directory %.200q", targetName)
		}
		err = w.replaceEntry(
			parent,
			base,
			func() error { return unix.Linkat(targetParent.fd, targetBase, parent.fd, base, 0) },
		)
	}
	if err != nil {
		return fmt.Errorf("cannot link to %.200q: %w", targetName, err)
	}
	return nil
}

// dropDevice removes the entry that the device node name replaces.
func (w *Writer) dropDevice(parent *cursor, name string) error {
	const maxDeviceCount = 1 << 14
	if len(w.deviceNames) == maxDeviceCount {
		return fmt.Errorf("%w: the layers have more than %d device nodes", ErrLimit, maxDeviceCount)
	}
	w.deviceNames[name] = true
	return w.removeEntry(parent, path.Base(name))
}

// replaceEntry calls createEntry, which must fail if base exists. An earlier entry with that name is removed.
func (w *Writer) replaceEntry(parent *cursor, base string, createEntry func() error) error {
	if err := createEntry(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := w.removeEntry(parent, base); err != nil {
		return err
	}
	return createEntry()
}

func setModificationTime(parentFD int, base string, modificationTime time.Time) error {
	timestamp, err := unix.TimeToTimespec(modificationTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(parentFD, base, []unix.Timespec{timestamp, timestamp}, unix.AT_SYMLINK_NOFOLLOW)
}
