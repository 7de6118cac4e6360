//go:build linux

package rootfs

import (
	"archive/tar"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxDepth limits the nesting of directories, and with it the descriptors that a traversal holds.
	maxDepth = 256
	// maxSymlinkCount is the kernel's limit for one path. maxComponentCount bounds the work for one path.
	maxSymlinkCount   = 40
	maxComponentCount = 1024
)

type layerNumber int

// directory is the state of a directory in the tree. Other entries are only on disk.
type directory struct {
	subdirectories map[string]*directory
	// modificationTime is zero for a directory without an entry of its own.
	modificationTime time.Time
	// creationLayer created the directory, and latestLayer is the last layer with an entry at or below it.
	creationLayer, latestLayer layerNumber
	// fileNames contains the other entries that latestLayer has written here, unless that layer is creationLayer.
	fileNames map[string]bool
}

func (d *directory) recordLayer(layer layerNumber) {
	if d.latestLayer != layer {
		d.latestLayer, d.fileNames = layer, nil
	}
}

func (d *directory) recordFile(base string, layer layerNumber) {
	d.recordLayer(layer)
	if d.creationLayer == layer {
		return
	}
	if d.fileNames == nil {
		d.fileNames = map[string]bool{}
	}
	d.fileNames[strings.Clone(base)] = true
}

// isFileFromLayer reports whether layer, which is the current layer, has written the existing entry base.
func (d *directory) isFileFromLayer(base string, layer layerNumber) bool {
	return d.creationLayer == layer || d.latestLayer == layer && d.fileNames[base]
}

func (d *directory) setAttributes(fd int, header *tar.Header) error {
	d.modificationTime = header.ModTime
	return unix.Fchmod(fd, uint32(header.Mode)&permissionMask|unix.S_IRWXU)
}

func (d *directory) restoreTimes(fd int) error {
	for base, child := range d.subdirectories {
		childFD, err := openDirectory(fd, base)
		if err != nil {
			return err
		}
		err = child.restoreTimes(childFD)
		unix.Close(childFD)
		if err != nil {
			return err
		}
	}
	if d.modificationTime.IsZero() {
		return nil
	}
	return setModificationTime(fd, ".", d.modificationTime)
}

func openDirectory(parentFD int, base string) (fd int, err error) {
	return unix.Openat(parentFD, base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func createDirectory(parentFD int, base string) (fd int, err error) {
	const defaultMode = 0o755
	if err := unix.Mkdirat(parentFD, base, defaultMode); err != nil {
		return -1, err
	}
	if fd, err = openDirectory(parentFD, base); err != nil {
		return -1, err
	}
	// The umask of the process may be a task's umask.
	if err := unix.Fchmod(fd, defaultMode); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// cursor is an open directory, with its open ancestors. ".." is resolved through them, and never by the kernel.
type cursor struct {
	*directory
	fd     int
	parent *cursor
	depth  int
}

// leaveDirectory closes c and returns its parent. At the root it returns c.
func (c *cursor) leaveDirectory() *cursor {
	if c.parent == nil {
		return c
	}
	unix.Close(c.fd)
	return c.parent
}

func (c *cursor) leaveToRoot() *cursor {
	for c.parent != nil {
		c = c.leaveDirectory()
	}
	return c
}

func (c *cursor) close() { c.leaveToRoot() }

// resolveMode selects the treatment of the components of a path that are not directories.
type resolveMode int

const (
	// resolveExisting follows symlinks, and fails with ENOENT at any other such component.
	resolveExisting resolveMode = iota
	// resolveLower is resolveExisting, except that it follows only the symlinks of lower layers.
	resolveLower
	// resolveCreating follows symlinks, and replaces any other such component with a directory.
	resolveCreating
)

// openParent returns the directory name for a new entry. The cursor is valid until the next call.
func (w *Writer) openParent(name string) (parent *cursor, err error) {
	if w.parent == nil || w.parentName != name {
		w.closeParent()
		w.parentName = name
		if w.parent, err = w.resolveDirectory(name, resolveCreating); err != nil {
			return nil, err
		}
		for ancestor := w.parent; ancestor != nil; ancestor = ancestor.parent {
			ancestor.recordLayer(w.layer)
		}
	}
	return w.parent, nil
}

func (w *Writer) closeParent() {
	if w.parent != nil {
		w.parent.close()
		w.parent = nil
	}
}

// resolveDirectory opens the directory name.
func (w *Writer) resolveDirectory(name string, mode resolveMode) (_ *cursor, err error) {
	current := &cursor{directory: w.root, fd: w.rootFD}
	defer func() {
		if err != nil {
			current.close()
		}
	}()
	for componentCount, symlinkCount := 0, 0; name != ""; componentCount++ {
		if componentCount > maxComponentCount || symlinkCount > maxSymlinkCount {
			return nil, unix.ELOOP
		}
		var base string
		base, name, _ = strings.Cut(name, "/")
		switch base {
		case "", ".":
			continue
		case "..":
			current = current.leaveDirectory()
			continue
		}
		if target := w.readSymlink(current, base, mode); target != "" {
			symlinkCount++
			name = target + "/" + name
			if target[0] == '/' {
				current = current.leaveToRoot()
			}
			continue
		}
		if current.subdirectories[base] == nil && mode != resolveCreating {
			return nil, unix.ENOENT
		}
		if current.subdirectories[base] == nil {
			if err := w.countEntry(); err != nil {
				return nil, err
			}
		}
		child, fd, err := w.ensureDirectory(current, base)
		if err != nil {
			return nil, err
		}
		current = &cursor{directory: child, fd: fd, parent: current, depth: current.depth + 1}
	}
	return current, nil
}

// readSymlink returns the target of base if it is a symlink that mode follows, and otherwise "".
func (w *Writer) readSymlink(parent *cursor, base string, mode resolveMode) string {
	if parent.subdirectories[base] != nil || mode == resolveLower && parent.isFileFromLayer(base, w.layer) {
		return ""
	}
	length, err := unix.Readlinkat(parent.fd, base, w.buffer[:maxNameBytes])
	if err != nil {
		return ""
	}
	return string(w.buffer[:length])
}

// ensureDirectory opens the subdirectory base. It first creates it, in place of any other entry, if it is missing.
func (w *Writer) ensureDirectory(parent *cursor, base string) (child *directory, fd int, err error) {
	if child = parent.subdirectories[base]; child != nil {
		fd, err = openDirectory(parent.fd, base)
		return child, fd, err
	}
	if parent.depth == maxDepth {
		return nil, -1, fmt.Errorf("%w: the path has more than %d levels", ErrLimit, maxDepth)
	}
	err = w.replaceEntry(parent, base, func() (err error) {
		fd, err = createDirectory(parent.fd, base)
		return err
	})
	if err != nil {
		return nil, -1, err
	}
	if parent.subdirectories == nil {
		parent.subdirectories = map[string]*directory{}
	}
	child = &directory{creationLayer: w.layer, latestLayer: w.layer}
	parent.subdirectories[strings.Clone(base)] = child
	return child, fd, nil
}
