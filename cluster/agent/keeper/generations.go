//go:build linux

package keeper

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// generation numbers the keepers of one agent. Each new version that finds an older keeper running starts the next
// generation. Generation 0 uses Options.Dir, and generation N that path with the suffix ".N".
type generation int

func (g generation) getDirectory(base string) string {
	if g == 0 {
		return base
	}
	return base + "." + strconv.Itoa(int(g))
}

// listGenerations returns, oldest first, the generations whose directories have a lock file.
func listGenerations(base string) ([]generation, error) {
	entries, err := os.ReadDir(filepath.Dir(base))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var generations []generation
	for _, entry := range entries {
		// number is 0 for a name without a numeric suffix.
		number, _ := strconv.Atoi(strings.TrimPrefix(entry.Name(), filepath.Base(base)+"."))
		directory := generation(number).getDirectory(base)
		if _, err := os.Stat(filepath.Join(directory, lockFile)); err == nil && filepath.Base(directory) == entry.Name() {
			generations = append(generations, generation(number))
		}
	}
	slices.Sort(generations)
	return generations, nil
}

// removeGeneration deletes the directory of a keeper that has exited and has no records, except for the log file that
// all generations share. The lock file is removed first, so that an interrupted removal leaves no partial generation.
func removeGeneration(directory string) error {
	if err := os.Remove(filepath.Join(directory, lockFile)); err != nil {
		return err
	}
	entries, err := os.ReadDir(directory)
	for _, entry := range entries {
		if path := filepath.Join(directory, entry.Name()); path != getLogPath(directory) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	_ = os.Remove(directory) // Remove fails for generation 0, whose directory contains the log file.
	return err
}
