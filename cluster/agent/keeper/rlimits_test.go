//go:build linux

package keeper

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTasksInheritRlimitsOfLatestAgent(t *testing.T) {
	f := newDefaultFixture(t)
	runningTask := f.startTask(f.buildShellStart("echo $$ >>pids; " + waitScript))
	f.waitForPIDs(1)
	var agentLimit unix.Rlimit
	testutil.RequireNoError(f, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &agentLimit))
	// Lower the keeper's soft RLIMIT_MEMLOCK to 4096 bytes, as if an agent with a different systemd unit had started it.
	testutil.RequireNoError(f,
		unix.Prlimit(f.getKeeperPID(), unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 4096, Max: agentLimit.Max}, nil))
	if actual := f.runToSuccess(f.buildShellStart("ulimit -l")); actual != "4\n" {
		t.Fatalf("ulimit -l is %q before the restart, expected 4", actual)
	}
	f.close()
	f.open()
	expected := fmt.Sprintln(agentLimit.Cur >> 10)
	if agentLimit.Cur == unix.RLIM_INFINITY {
		expected = "unlimited\n"
	}
	if actual := f.runToSuccess(f.buildShellStart("ulimit -l")); actual != expected {
		t.Errorf("ulimit -l is %q after the restart, expected %q", actual, expected)
	}
	f.writeFile("go", "", 0o644)
	f.waitForResult(runningTask)
}
