//go:build linux

package keeper

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

// buildTickingScript returns a script that appends to fileName from its main process and from an orphan in another
// session, until the file "go" exists. It appends to the file "signals" if it handles SIGTERM.
func buildTickingScript(fileName string) string {
	loop := "while [ ! -e go ]; do echo tick >>" + fileName + "; sleep 0.02; done"
	return `trap "echo TERM >>signals" TERM; (setsid sh -c '` + loop + `' &); ` + loop
}

func (f *fixture) grantLease(duration time.Duration) {
	f.client.Send(&messages.KeeperCommands{
		Lease: messages.LeaseGrant{RequestTime: isolation.GetTimeSinceBoot(), Duration: duration, MayResume: true},
	})
}

func (f *fixture) countTicks(fileName string) int {
	return strings.Count(readFile(f.getPath(fileName)), "\n")
}

func (f *fixture) waitForTicks(fileName string, additionalCount int) {
	f.Helper()
	expected := f.countTicks(fileName) + additionalCount
	f.waitUntil("ticks in "+fileName, func() bool { return f.countTicks(fileName) >= expected })
}

// startTickers starts a task that the lease covers, and an exempt task whose tick count measures elapsed time.
func (f *fixture) startTickers(timeout time.Duration) (coveredID messages.ContainerID) {
	f.Helper()
	f.grantLease(time.Hour)
	exemptStart := f.buildShellStart(buildTickingScript("exempt"))
	command := f.buildShellStart(buildTickingScript("covered"))
	exemptStart.Process.IsLeaseExempt, command.Process.Timeout = true, timeout
	f.startTask(exemptStart)
	f.startTask(command)
	f.waitForTicks("exempt", 4)
	f.waitForTicks("covered", 4)
	return command.Container.ID
}

// waitUntilFrozen waits until the covered task's tick count is constant while the exempt task's count increases, and
// returns the covered task's count.
func (f *fixture) waitUntilFrozen() int {
	f.Helper()
	for range 200 {
		previousTickCount := f.countTicks("covered")
		f.waitForTicks("exempt", 30)
		if f.countTicks("covered") == previousTickCount {
			return previousTickCount
		}
	}
	f.Fatal("the covered task was never frozen")
	return 0
}

func TestExpiredLeaseFreezesTasksUntilItIsRenewed(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTickers(0)
		f.grantLease(time.Millisecond)
		f.waitUntilFrozen()
		queuedID := f.startTask(f.buildShellStart("echo started >launched"))
		f.waitForTicks("exempt", 30)
		if readFile(f.getPath("launched")) != "" {
			f.Fatal("a task was launched under an expired lease")
		}

		f.grantLease(time.Hour)
		f.waitForTicks("covered", 4)
		f.assertResult(queuedID, messages.CauseExit, 0)
		f.writeFile("go", "", 0o644)
		f.assertResult(id, messages.CauseExit, 0)
	})
}

func TestLostTaskIsKilledWithoutResuming(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTickers(0)
		f.grantLease(time.Millisecond)
		frozenCount := f.waitUntilFrozen()
		f.client.Send(&messages.KeeperCommands{
			Stops: []messages.Stop{{ID: id, Cause: messages.CauseLost, GracePeriod: time.Hour}},
			Lease: messages.LeaseGrant{RequestTime: isolation.GetTimeSinceBoot(), Duration: time.Hour, MayResume: true},
		})
		f.assertResult(id, messages.CauseLost, exitCodeSignalBase+int32(unix.SIGKILL))
		if count, signals := f.countTicks("covered"), readFile(f.getPath("signals")); count != frozenCount || signals != "" {
			f.Fatalf("the task wrote %d more ticks and handled the signals %q, expected neither", count-frozenCount, signals)
		}
		// The stopped task's cgroup, which the next task may reuse, must no longer be frozen.
		f.runToSuccess(f.buildShellStart("true"))
	})
}

func TestAgentFreezesTasksWhileTheKeeperIsStopped(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		id := f.startTickers(0)
		f.grantLease(2 * time.Second)
		f.attach(messages.Epoch{})
		f.sendSignal(f.getKeeperPID(), unix.SIGSTOP)
		f.waitUntilFrozen()

		f.sendSignal(f.getKeeperPID(), unix.SIGCONT)
		f.grantLease(time.Hour)
		f.waitForTicks("covered", 4)
		f.writeFile("go", "", 0o644)
		f.assertResult(id, messages.CauseExit, 0)
	})
}

func TestFrozenTimeDoesNotCountTowardTheTimeLimit(t *testing.T) {
	const timeout = 3 * time.Second
	f := newDefaultFixture(t)
	id := f.startTickers(timeout)
	f.grantLease(time.Millisecond)
	f.attach(messages.Epoch{})
	freezeTime := time.Now()
	f.waitUntil("the time limit to pass", func() bool { return time.Since(freezeTime) > timeout })
	frozenDuration := time.Since(freezeTime)
	f.grantLease(time.Hour)
	result := f.waitForResult(id)
	if result.Cause != messages.CauseTimeout || result.EndTime.Sub(result.StartTime) < timeout+frozenDuration {
		t.Fatalf("it ended as %s after %s, expected a timeout after %s",
			result.Cause, result.EndTime.Sub(result.StartTime), timeout+frozenDuration)
	}
}

func TestServerWithoutLeasesResumesFrozenTasks(t *testing.T) {
	f := newDefaultFixture(t)
	f.startTickers(0)
	f.grantLease(time.Millisecond)
	f.waitUntilFrozen()
	f.client.Send(&messages.Attach{IsLeaseDisabled: true})
	f.waitForTicks("covered", 4)
}
