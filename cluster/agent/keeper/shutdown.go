//go:build linux

package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
)

// shutdownSignalWindow is how long the result of a task that another process terminated is delayed.
// A shutdown sends SIGTERM to the tasks and the keeper together, and a task may exit first.
const shutdownSignalWindow = time.Second

// isTerminatedExternally reports whether a SIGTERM that the keeper did not send ended the main process.
func (c *container) isTerminatedExternally() bool {
	if c.cause != 0 || c.exit == nil {
		return false
	}
	status := c.exit.status
	return status.Signal() == unix.SIGTERM || status.ExitStatus() == exitCodeSignalBase+int(unix.SIGTERM)
}

// isAwaitingShutdown reports whether c was terminated externally within shutdownSignalWindow, so that the keeper may
// still receive the SIGTERM of a shutdown.
func (c *container) isAwaitingShutdown() bool {
	return c.isTerminatedExternally() && isolation.GetTimeSinceBoot()-c.exit.exitTime < shutdownSignalWindow
}

// StopAllKeepers sends SIGTERM to every keeper of the agent in dataDir, which drains their tasks, and waits until the
// keepers have exited.
func StopAllKeepers(ctx context.Context, dataDir string) error {
	if _, err := os.Stat(dataDir); err != nil {
		return fmt.Errorf("cannot use the agent's data directory %q: %w", dataDir, unwrapPathError(err))
	}
	base := filepath.Join(dataDir, "keeper")
	generations, err := listGenerations(base)
	if err != nil {
		return fmt.Errorf("cannot read the agent's data directory: %w", err)
	}
	var pids []int
	var failures []error
	for _, generation := range generations {
		directory := generation.getDirectory(base)
		pid, err := terminateKeeper(directory)
		if err != nil {
			failures = append(failures, fmt.Errorf("cannot stop the keeper of %s: %w", directory, err))
		} else if pid != 0 {
			pids = append(pids, pid)
		}
	}
	for _, pid := range pids {
		for !hasExited(pid) {
			select {
			case <-ctx.Done():
				return fmt.Errorf("keeper process %d is still running: %w", pid, ctx.Err())
			case <-time.After(20 * time.Millisecond):
			}
		}
	}
	return errors.Join(failures...)
}

// terminateKeeper sends SIGTERM to the keeper of path and returns its pid, or 0 if no keeper is running.
func terminateKeeper(path string) (int, error) {
	dir, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	conn, err := net.DialUnix("unix", nil, getSocketAddress(dir))
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	pid := int(getPeerCredentials(conn).Pid)
	if pid <= 0 {
		return 0, fmt.Errorf("the keeper runs in another PID namespace (SO_PEERCRED reports pid %d)", pid)
	}
	if err := unix.Kill(pid, unix.SIGTERM); err != nil {
		return 0, err
	}
	// A stopped keeper needs SIGCONT to handle SIGTERM. A running keeper may already have exited.
	_ = unix.Kill(pid, unix.SIGCONT)
	return pid, nil
}
