//go:build linux

package keeper

import (
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startChain starts one task for each script, in one chain.
func (f *fixture) startChain(scripts ...string) (ids []messages.ContainerID) {
	commands, firstSerial := &messages.KeeperCommands{}, f.serial+1
	for _, script := range scripts {
		start := f.buildShellStart(script)
		start.Container.Chain = firstSerial
		commands.Starts, ids = append(commands.Starts, start), append(ids, start.Container.ID)
	}
	f.client.Send(commands)
	return ids
}

func TestChainRunsItsTasksInOrder(t *testing.T) {
	f := newDefaultFixture(t)
	const script = "printf '(' >>order; printf ')' >>order"
	// On a loaded machine a chain can expire, which rejects its last task.
	for isComplete := false; !isComplete; {
		f.writeFile("order", "", 0o644)
		ids := f.startChain(script+"; exit 3", script, script)
		isComplete = !f.waitForResult(ids[2]).IsRejected
		f.assertResult(ids[0], messages.CauseExit, 3)
		f.waitForResult(ids[1])
	}
	testutil.AssertEqual(t, "order", readFile(f.getPath("order")), "()()()")
}

func TestSuccessorsOfLongTaskAreRejected(t *testing.T) {
	f := newDefaultFixture(t)
	ids := f.startChain(waitScript, "echo >started")
	testutil.AssertEqual(t, "is rejected", f.waitForResult(ids[1]).IsRejected, true)
	f.writeFile("go", "", 0o644)
	f.assertResult(ids[0], messages.CauseExit, 0)
	testutil.AssertEqual(t, "the successor's output", readFile(f.getPath("started")), "")
}

func TestSnapshotHasNoWaitingSuccessor(t *testing.T) {
	f := newDefaultFixture(t)
	f.startChain(waitScript, "true")
	statuses := f.attach(messages.Epoch{}).Statuses
	testutil.AssertEqual(t, "the first container's phase", statuses[0].Phase, messages.PhaseRunning)
	testutil.AssertEqual(t, "is the successor rejected", statuses[1].Result.IsRejected, true)
}
