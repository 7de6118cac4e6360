//go:build linux

package oci

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/heddle-scheduler/heddle/cluster/config/hostpaths"
)

// ErrHiddenPath means that a mount's source is within a directory that no container may see.
var ErrHiddenPath = errors.New("the path is within the agent's data or cache directory")

// MountTable lists the host paths that a container sees. Its methods must be called with the account's privileges.
type MountTable struct {
	hiddenDirectories []string
	mounts            []specs.Mount
}

// NewMountTable returns an empty table whose user paths expose nothing in hiddenDirectories.
func NewMountTable(hiddenDirectories []string) MountTable {
	var t MountTable
	for _, directory := range hiddenDirectories {
		// A directory that the account cannot reach needs no mask.
		if resolvedPath, err := filepath.EvalSymlinks(directory); err == nil && !t.isHidden(resolvedPath) {
			t.hiddenDirectories = append(t.hiddenDirectories, resolvedPath)
		}
	}
	return t
}

func (t *MountTable) isHidden(resolvedPath string) bool {
	return slices.ContainsFunc(t.hiddenDirectories, func(directory string) bool {
		_, isWithin := hostpaths.CutDirectory(resolvedPath, directory)
		return isWithin
	})
}

// AddUserPath mounts a path that the job has chosen, and covers each hidden directory below it with an empty one.
// It has no effect if the table already has a mount at path.
func (t *MountTable) AddUserPath(hostPath, path string, isReadOnly bool) error {
	path = filepath.Clean(path)
	if path == "/" {
		return errors.New("a mount cannot replace the image's root directory")
	}
	source, err := filepath.EvalSymlinks(hostPath)
	if pathError, found := errors.AsType[*os.PathError](err); found {
		return pathError.Err
	}
	switch {
	case err != nil:
		return err
	case t.isHidden(source):
		return ErrHiddenPath
	case t.hasMount(path):
		return nil
	}
	t.mounts = append(t.mounts, newBindMount(source, path, isReadOnly))
	for _, directory := range t.hiddenDirectories {
		if relativePath, isWithin := hostpaths.CutDirectory(directory, source); isWithin {
			mask := newFileSystemMount("tmpfs", filepath.Join(path, relativePath), "nodev", "ro", "mode=755")
			t.mounts = append(t.mounts, mask)
		}
	}
	return nil
}

// AddTaskPath mounts a path that the keeper provides to the task, at the same path. It may be in a hidden directory.
func (t *MountTable) AddTaskPath(path string, isReadOnly bool) {
	if !t.hasMount(path) {
		t.mounts = append(t.mounts, newBindMount(path, path, isReadOnly))
	}
}

func (t *MountTable) hasMount(path string) bool {
	return slices.ContainsFunc(t.mounts, func(m specs.Mount) bool { return m.Destination == path })
}

// listMounts returns each mount after those that contain it, because a runtime mounts them in order.
func (t *MountTable) listMounts() []specs.Mount {
	return slices.SortedStableFunc(slices.Values(t.mounts), func(a, b specs.Mount) int {
		return cmp.Compare(len(a.Destination), len(b.Destination))
	})
}

func newBindMount(source, destination string, isReadOnly bool) specs.Mount {
	options := []string{"rbind"}
	if isReadOnly {
		// "ro" omits submounts, and its remount fails on a source whose flags the user namespace has locked.
		options = append(options, "rro")
	}
	return specs.Mount{Destination: destination, Type: "bind", Source: source, Options: options}
}

func newFileSystemMount(fileSystem, destination string, options ...string) specs.Mount {
	return specs.Mount{Destination: destination, Type: fileSystem, Source: fileSystem, Options: append(options, "nosuid")}
}
