//go:build linux

package testkit

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

const mainPackage = "github.com/heddle-scheduler/heddle/cmd/heddle"

// FindBinary returns $HEDDLE_BINARY, or else builds the heddle binary from the current source tree.
func FindBinary() (string, error) { return findBinary() }

// findBinary builds into Go's cache directory, at one path per source tree, so that the test binaries of a run share
// one link step and unchanged code is not relinked.
var findBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("HEDDLE_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	goEnv, err := runGoCommand("env", "GOCACHE", "GOMOD")
	if err != nil {
		return "", err
	}
	cache, module, _ := strings.Cut(goEnv, "\n")
	dir := filepath.Join(cache, "heddle-testkit", fmt.Sprintf("%.8x", sha256.Sum256([]byte(module))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "heddle")
	_, err = runGoCommand("build", "-buildvcs=false", "-o", path, mainPackage)
	return path, err
})

func runGoCommand(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("cannot build heddle (set HEDDLE_BINARY to a prebuilt binary): go %s: %w\n%s",
			args[0], err, &stderr)
	}
	return string(output), nil
}
