//go:build linux

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestRemainingProcessFlushesOutputToSlowReader(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--task-output", "1M")
	script := `seq 1 1000000 & until [ -e "$0" ]; do sleep 0.05; done; rm "$0"`
	waitForResult := startWithBlockedStdout(t,
		s.newProcess("run", "--cpu", "0.1", "--", "sh", "-c", script, s.getPath("exit")))
	testutil.WaitUntil(t, "the log has overflowed", func() bool {
		return strings.Contains(s.runCommand("logs", "app-1").stderr, "dropped")
	})
	testutil.RequireNoError(t, os.WriteFile(s.getPath("exit"), nil, 0o600))
	testutil.WaitUntil(t, "the main process exits", func() bool { return !fileExists(s.getPath("exit")) })

	// This job's flush period starts after the first job's, so both periods have expired when this job ends.
	s.expectExit(0, "1 remaining process was killed", "run", "--cpu", "0.1", "--", "sh", "-c", "sleep 600 &")
	result := waitForResult()
	testutil.AssertEqual(t, "the status", result.status, 0)
	testutil.AssertEqual(t, "stderr", result.stderr, "")
	testutil.AssertEqual(t, "the byte count", len(result.stdout), len(formatSequence(1000000)))
}
