//go:build linux

package keeper

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const smallDiskSize = 16 << 20

// newSmallDiskFixture returns a fixture whose keeper directory is on a tmpfs of smallDiskSize, and the mount point.
func newSmallDiskFixture(t *testing.T) (*fixture, string) {
	t.Parallel()
	disk := t.TempDir()
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=16m"); err != nil {
		t.Skipf("this process may not mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	f := &fixture{TB: t, workDirectory: t.TempDir()}
	f.options = Options{Dir: filepath.Join(disk, "keeper"), Settings: Settings{Node: "n1", RunsAsSelf: true},
		StopTasksOnExit: true}
	f.open()
	t.Cleanup(f.close)
	return f, disk
}

func (f *fixture) buildUserStart(user messages.UserName, script string) messages.Start {
	command := f.buildShellStart(script)
	command.Process.User = user
	return command
}

func TestOutputLargerThanDiskPreservesOtherUsersLogs(t *testing.T) {
	f, _ := newSmallDiskFixture(t)
	smallOutputStart := f.buildUserStart("alice", "echo first")
	f.runToSuccess(smallOutputStart)
	largeOutput := f.runToSuccess(f.buildUserStart("bob", "echo head; head -c 20000000 /dev/zero; echo tail"))
	if !strings.HasPrefix(largeOutput, "head\n") || !strings.Contains(largeOutput, "[dropped]") ||
		!strings.HasSuffix(largeOutput, "tail\n") {
		t.Errorf("the large log has %d bytes, and lacks its head, its tail or the gap marker", len(largeOutput))
	}
	laterOutput := f.runToSuccess(f.buildUserStart("alice", "head -c 3000000 /dev/zero"))
	if len(laterOutput) != 3_000_000 {
		t.Errorf("a later log has %d bytes, expected 3000000", len(laterOutput))
	}
	if firstOutput, _ := f.readAllOutput(smallOutputStart.Container.ID); firstOutput != "first\n" {
		t.Errorf("the earlier log is %q", firstOutput)
	}
}

func TestRecordsAreWrittenOnFullDisk(t *testing.T) {
	f, disk := newSmallDiskFixture(t)
	history, paddingPath := f.snapshot.History, filepath.Join(disk, "filler")
	if os.WriteFile(paddingPath, make([]byte, smallDiskSize), 0o600) == nil {
		t.Fatal("the filler did not fill the disk")
	}
	if epoch := (messages.Epoch{Cluster: 1, Number: 2}); f.attach(epoch).Epoch != epoch {
		t.Error("the epoch was not written")
	}
	// These results are large enough to cause several compactions of the records file.
	result := &messages.Result{IsRejected: true, OutputTail: make([]byte, minCompactionSize/8)}
	for range 30 {
		id := f.buildShellStart("").Container.ID
		f.client.Send(&messages.KeeperCommands{Rejections: []messages.ContainerStatus{{ID: id, Result: result}}})
		f.waitForResult(id)
		f.client.Send(&messages.KeeperCommands{ContainersToForget: []messages.ContainerID{id}})
	}
	f.assertResult(f.startTask(f.buildShellStart("exit 3")), messages.CauseExit, 3)
	if output := f.runToSuccess(f.buildShellStart("head -c 100000 /dev/zero")); !strings.Contains(output, "[dropped]") {
		t.Errorf("output that did not fit has %d bytes and no gap marker", len(output))
	}
	f.close()
	if f.open().History != history {
		t.Error("the history changed, so the records were incomplete")
	}
	testutil.RequireNoError(f, os.Remove(paddingPath))
	if output := f.runToSuccess(f.buildShellStart("echo hello")); output != "hello\n" {
		t.Errorf("with space again, the output is %q", output)
	}
}
