//go:build linux

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// The systemd units do not restart a process that exits with exitUsage, which equals Go's default crash status.
func TestServerAndAgentCrashWithSIGABRT(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir()}
	s.contextPath = s.getPath("server/admin.json")
	startProcess := func(args ...string) *childProcess {
		process := newChildProcess(append(args, "--data-dir", s.getPath(args[0]))...)
		process.Dir = s.dir // The test's cleanup removes any core dump in s.dir.
		return process.start(t)
	}
	server := startProcess("server", "--listen", "127.0.0.1:0")
	s.mustRun("status", "--wait", processTimeout.String())
	agent := startProcess("agent", "--simulate", "--name", "n1", "--join", s.mustRun("node", "token"))
	testutil.WaitUntil(t, "the node is ready", func() bool { return strings.Contains(s.mustRun("node", "list"), "ready") })
	for _, process := range []*childProcess{agent, server} {
		testutil.RequireNoError(t, process.Process.Signal(syscall.SIGQUIT))
		process.waitForResult()
		if status := process.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGABRT {
			t.Errorf("heddle %s ended with %s, expected SIGABRT", process.Args[1], process.ProcessState)
		}
	}
}
