package datadir

import (
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveTree removes dir recursively, including read-only directories such as those of a module cache.
func RemoveTree(dir string) {
	if os.RemoveAll(dir) == nil || os.Getuid() == 0 {
		return
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	os.RemoveAll(dir)
}
