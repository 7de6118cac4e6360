package slurm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Install creates in directory a symbolic link to this executable for each Slurm command. It replaces only links to an
// executable of the same name, and changes nothing if any other file is in the way.
func Install(directory string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	paths := mapSlice(ListCommandNames(), func(name string) string { return filepath.Join(directory, name) })
	for _, path := range paths {
		_, statErr := os.Lstat(path)
		target, _ := os.Readlink(path) // target is empty unless path is a link.
		if statErr == nil && filepath.Base(target) != filepath.Base(executable) {
			return fmt.Errorf("%s exists and is not a link to %s; remove it, or choose another directory",
				path, filepath.Base(executable))
		}
	}
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil && target != executable {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
		// The tasks of a step install the commands concurrently.
		if err := os.Symlink(executable, path); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
