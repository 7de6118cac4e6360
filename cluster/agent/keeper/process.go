//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// getKeeperArguments returns the command line of the keeper process for an absolute directory.
func getKeeperArguments(dir string) []string { return []string{"heddle", keeperCommand, dir} }

// isKeeperOf reports whether pid is a keeper process of dir. A pid read from a file may be stale or, if dir is a copy,
// belong to the keeper of the source directory.
func isKeeperOf(pid int, dir string) bool {
	dir, absErr := filepath.Abs(dir)
	commandLine, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return absErr == nil && readErr == nil && string(commandLine) == strings.Join(getKeeperArguments(dir), "\x00")+"\x00"
}
