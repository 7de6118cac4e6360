package server_test

import (
	"os/exec"
	"sync"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// A server restarts in-process after a full disk, and forks for notify commands. Until it calls exec, a child
// process shares the server's ports and lock file.
func TestServerRestartsWhileProcessForks(t *testing.T) {
	var forkGroup sync.WaitGroup
	t.Cleanup(forkGroup.Wait)
	for range 4 {
		forkGroup.Go(func() {
			for t.Context().Err() == nil {
				_ = exec.Command("true").Run() // The test requires only the fork, not the exit status.
			}
		})
	}
	options := server.Options{DataDir: t.TempDir(), Listen: getFreeAddress()}
	for range 10 {
		testutil.RequireNoError(t, startServer(t, options).Close())
	}
}
