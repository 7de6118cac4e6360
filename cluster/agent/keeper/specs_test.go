//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// startWithSpec starts a line of a commands file, for a job with the shared spec.
func (f *fixture) startWithSpec(spec messages.SharedSpec, line string) messages.ContainerID {
	command := f.buildShellStart("")
	command.Process.SetSharedFields(&messages.Process{})
	command.Container.JobSpec, command.Container.ShellCommand = spec.Key, line
	f.client.Send(&messages.KeeperCommands{Starts: []messages.Start{command}, Specs: []messages.SharedSpec{spec}})
	return command.Container.ID
}

func (f *fixture) buildGangSpec(hosts []string) messages.SharedSpec {
	variable := messages.GangHostsVariable + "=" + strings.Join(hosts, ",")
	return messages.NewSharedSpec(7, &messages.Process{Env: []string{variable}, SubmitDir: f.workDirectory})
}

func TestHostFileIsWrittenForAnyGangSize(t *testing.T) {
	f := newDefaultFixture(t)
	// Each host adds 41 bytes to HEDDLE_GANG_HOSTS, so 3196 hosts is the maximum within the Linux limit.
	for _, size := range []int{2, 3196, 3197, messages.MaxGang} {
		hosts := make([]string, size)
		for index := range hosts {
			hosts[index] = fmt.Sprintf("gpu-node-%04d.rack12.dc1.example.interna", index)
		}
		id := f.startWithSpec(f.buildGangSpec(hosts), `cat "$HEDDLE_GANG_HOSTFILE"; printf %s "${HEDDLE_GANG_HOSTS-unset}"`)
		f.assertResult(id, messages.CauseExit, 0)
		stdout, stderr := f.readAllOutput(id)
		variable := strings.Join(hosts, ",")
		if size > 3196 {
			variable = "unset"
			testutil.AssertContains(f, stderr, "HEDDLE_GANG_HOSTS is not set", "HEDDLE_GANG_HOSTFILE")
		}
		if expected := strings.Join(hosts, "\n") + "\n" + variable; stdout != expected {
			t.Errorf("size %d: the task printed %d bytes, expected %d", size, len(stdout), len(expected))
		}
	}
}

func TestMembersShareHostFileUntilLastEnds(t *testing.T) {
	f := newDefaultFixture(t)
	spec := f.buildGangSpec([]string{"n1", "n1"})
	waitingID := f.startWithSpec(spec, waitScript+`echo "$HEDDLE_GANG_HOSTFILE"; cat "$HEDDLE_GANG_HOSTFILE"`)
	firstTask := f.startWithSpec(spec, `echo "$HEDDLE_GANG_HOSTFILE"`)
	f.assertResult(firstTask, messages.CauseExit, 0)
	path, _ := f.readAllOutput(firstTask)
	f.writeFile("go", "", 0o644)
	f.assertResult(waitingID, messages.CauseExit, 0)
	if stdout, _ := f.readAllOutput(waitingID); stdout != path+"n1\nn1\n" {
		t.Errorf("the last member printed %q, expected %q and the hosts", stdout, path)
	}
	f.waitUntil("the removal of the host file", func() bool {
		_, err := os.Stat(filepath.Dir(path))
		return os.IsNotExist(err)
	})
}

func TestLargestAcceptedProcessRuns(t *testing.T) {
	f := newDefaultFixture(t)
	command := f.buildShellStart("echo $#")
	process := command.Process
	for index := range messages.MaxProcessEntries / 4 {
		process.Env = append(process.Env, "V"+strconv.FormatInt(int64(index), 36)+"=")
	}
	argumentCount := messages.MaxProcessEntries - len(process.Env) - len(process.Command)
	process.Command = append(process.Command, slices.Repeat([]string{"x"}, argumentCount)...)
	testutil.RequireNoError(f, process.Check())
	if stdout := f.runToSuccess(command); stdout != strconv.Itoa(argumentCount-1)+"\n" {
		t.Errorf("the task printed %q for %d arguments", stdout, argumentCount)
	}
	line := "#" + strings.Repeat("x", messages.MaxArgumentBytes-1)
	f.assertResult(f.startWithSpec(messages.NewSharedSpec(7, &messages.Process{SubmitDir: f.workDirectory}), line),
		messages.CauseExit, 0)
}

func TestResultMessageIsBounded(t *testing.T) {
	f := newDefaultFixture(t)
	command := f.buildShellStart("")
	command.Process.Command, command.Process.Env = []string{"missing"}, []string{"PATH=" + strings.Repeat("/nowhere:", 1000)}
	message := f.assertResult(f.startTask(command), messages.CauseLaunchFailed, exitCodeNotFound).Message
	if len(message) > messages.MaxMessageBytes {
		t.Errorf("the message has %d bytes", len(message))
	}
	testutil.AssertContains(f, message, `"missing"`, "use its absolute path")
}
