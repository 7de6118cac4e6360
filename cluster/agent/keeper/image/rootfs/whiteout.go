//go:build linux

package rootfs

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// applyWhiteout applies the whiteout file base in the directory parentName. A whiteout hides only the entries of lower
// layers, regardless of its position in the archive.
func (w *Writer) applyWhiteout(parentName, base string) error {
	target := strings.TrimPrefix(base, whiteoutPrefix)
	if target == "" || target == "." || target == ".." {
		return errors.New("the whiteout names no entry")
	}
	parent, err := w.resolveDirectory(parentName, resolveLower)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return err
	}
	defer parent.close()
	if base == opaqueWhiteout {
		return w.hideChildren(parent)
	}
	return w.hideEntry(parent, target)
}

// hideEntry removes what the lower layers have written at and below base.
func (w *Writer) hideEntry(parent *cursor, base string) error {
	child := parent.subdirectories[base]
	switch {
	case child == nil && parent.isFileFromLayer(base, w.layer):
		return nil
	case child == nil || child.latestLayer != w.layer:
		return w.removeEntry(parent, base)
	}
	return visitSubdirectory(parent, base, w.hideChildren)
}

func (w *Writer) hideChildren(parent *cursor) error {
	if parent.creationLayer == w.layer {
		return nil
	}
	err := visitChildren(parent, w.hideEntry)
	parent.creationLayer = w.layer // All remaining entries are from this layer.
	return err
}

// removeEntry removes base and its descendants, if it exists.
func (w *Writer) removeEntry(parent *cursor, base string) error {
	w.parentName = "" // The entry may be a component of that path.
	flags := 0
	if parent.subdirectories[base] != nil {
		flags = unix.AT_REMOVEDIR
		err := visitSubdirectory(parent, base, func(child *cursor) error { return visitChildren(child, w.removeEntry) })
		if err != nil {
			return err
		}
		delete(parent.subdirectories, base)
	}
	if err := unix.Unlinkat(parent.fd, base, flags); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func visitSubdirectory(parent *cursor, base string, visit func(child *cursor) error) error {
	fd, err := openDirectory(parent.fd, base)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return visit(&cursor{directory: parent.subdirectories[base], fd: fd})
}

func visitChildren(parent *cursor, visit func(parent *cursor, base string) error) error {
	fd, err := openDirectory(parent.fd, ".")
	if err != nil {
		return err
	}
	handle := os.NewFile(uintptr(fd), ".")
	names, err := handle.Readdirnames(-1)
	handle.Close()
	if err != nil {
		return err
	}
	for _, base := range names {
		if err := visit(parent, base); err != nil {
			return err
		}
	}
	return nil
}
