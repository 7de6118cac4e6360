//go:build linux

package keeper

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newTwoAccountFixture returns a fixture whose agent runs as root, and two accounts that every Linux system has.
func newTwoAccountFixture(t *testing.T, settings Settings) (f *fixture, firstAccount, secondAccount *account) {
	t.Parallel()
	firstAccount, _ = findAccount(nameColumn, "nobody")
	secondAccount, _ = findAccount(nameColumn, "daemon")
	if os.Getuid() != 0 || firstAccount == nil || secondAccount == nil {
		t.Skip("this test needs root, and the accounts nobody and daemon")
	}
	f = newFixture(t, settings)
	testutil.RequireNoError(f, os.Chmod(filepath.Dir(f.workDirectory), 0o755))
	testutil.RequireNoError(f, os.Chmod(filepath.Dir(f.options.Dir), 0o755))
	testutil.RequireNoError(f, os.Chmod(f.workDirectory, 0o777))
	if !isWorldSearchable(f.workDirectory) {
		t.Skip("other accounts cannot access the temporary directory")
	}
	return f, firstAccount, secondAccount
}

func (f *fixture) buildShellStartAs(user *account, script string) messages.Start {
	command := f.buildShellStart(script)
	command.Process.User = messages.UserName(user.name)
	return command
}

func TestTaskRunsAsSubmitterAccount(t *testing.T) {
	f, user, _ := newTwoAccountFixture(t, Settings{})
	expected, err := exec.Command("id", user.name).Output()
	testutil.RequireNoError(f, err)
	actual := f.runToSuccess(f.buildShellStartAs(user, `id; echo $USER $HOME >/dev/stdout`))
	if actual != string(expected)+user.name+" "+user.home+"\n" {
		t.Errorf("the task's identity is %q, expected %q", actual, expected)
	}
	command := f.buildShellStartAs(user, `stat -c %U:%a . "$HEDDLE_CONTEXT" `+f.getPath("logs")+" "+f.getPath("logs/out"))
	command.Process.UseScratchDir, command.Container.MasterToken, command.Process.OutputPath = true, "token", "logs/out"
	command.Process.Command[2] += " >" + f.getPath("owners")
	f.runToSuccess(command)
	owners := strings.Fields(readFile(f.getPath("owners")))
	if !slices.Equal(owners, []string{"nobody:700", "nobody:600", "nobody:755", "nobody:644"}) {
		t.Errorf("the scratch directory, context file, log directory and log have the owners and modes %v", owners)
	}
}

func TestNoticesAreLoggedForTaskOfOtherAccount(t *testing.T) {
	f, user, _ := newTwoAccountFixture(t, Settings{})
	command := f.buildShellStartAs(user, "true")
	command.Process.SubmitDir, command.Process.OutputPath = f.getPath("absent"), f.getPath("log")
	id := f.startTask(command)
	f.assertResult(id, messages.CauseExit, 0)
	_, log := f.readAllOutput(id)
	testutil.AssertContains(f, log, "so the task runs in")
	testutil.AssertContains(f, log, "the output goes to")
}

func TestRootRequiresAdminAndAccountMustExist(t *testing.T) {
	f, _, _ := newTwoAccountFixture(t, Settings{})
	for name, message := range map[string]string{
		"root": "only an admin", "no-such-account": "no account named", "0": "no account named", "": "is not a valid",
	} {
		f.assertLaunchFailure(f.buildShellStartAs(&account{name: name}, "true"), message)
	}
	command := f.buildShellStartAs(&account{name: "root"}, "id -u")
	command.Process.IsAdmin = true
	if f.runToSuccess(command) != "0\n" {
		t.Error("an admin's task did not run as root")
	}
}

func TestRunAs(t *testing.T) {
	f, _, _ := newTwoAccountFixture(t, Settings{RunAs: "daemon"})
	if actual := f.runToSuccess(f.buildShellStartAs(&account{name: "no-such-account"}, "id -un")); actual != "daemon\n" {
		t.Errorf("the task ran as %q", actual)
	}
}

func TestOpenRejectsUnknownRunAsAccount(t *testing.T) {
	t.Parallel()
	_, err := Open(Options{Dir: t.TempDir(), Settings: Settings{RunAs: "no-such-account"}}, nil)
	testutil.AssertError(t, err, "does not exist on this machine")
}

func TestTasksOfDifferentUsersAreIsolated(t *testing.T) {
	f, alice, bob := newTwoAccountFixture(t, Settings{})
	command := f.buildShellStartAs(alice, "echo private | tee note; echo $$ $PWD >"+
		f.getPath("where")+"; cd "+f.workDirectory+"; echo $$ >>pids; "+waitScript)
	command.Process.SubmitDir, command.Process.Env = "", []string{"KEY=private"}
	aliceTask := f.startTask(command)
	pid := f.waitForPIDs(1)[0]
	scratchDir := strings.Fields(readFile(f.getPath("where")))[1]
	for _, script := range []string{
		fmt.Sprintf("kill %d", pid),
		fmt.Sprintf("kill %d", f.getKeeperPID()),
		fmt.Sprintf("cat /proc/%d/environ", pid),
		fmt.Sprintf("cat </proc/%d/fd/1", pid),
		fmt.Sprintf("cat %s/note", scratchDir),
		fmt.Sprintf("cat %s/%s/%s.0", f.options.Dir, outputDir, aliceTask),
		fmt.Sprintf("stat %s/%s", f.options.Dir, socketFile),
	} {
		result := f.waitForResult(f.startTask(f.buildShellStartAs(bob, "export LC_ALL=C; "+script)))
		if tail := string(result.OutputTail); !strings.Contains(tail, "Permission denied") &&
			!strings.Contains(tail, "not permitted") {
			t.Errorf("another user's %q ended as %v", script, result)
		}
	}
	overLimitStart := f.buildShellStartAs(bob, allocate128MiBScript)
	overLimitStart.Process.EnforceMem = true
	if result := f.waitForResult(f.startTask(overLimitStart)); result.Cause != messages.CauseOutOfMemory {
		t.Errorf("the task over its memory ended as %v", result)
	}
	f.writeFile("go", "", 0o644)
	f.assertResult(aliceTask, messages.CauseExit, 0)
}

func TestPathsAreOpenedWithTaskPrivileges(t *testing.T) {
	f, user, _ := newTwoAccountFixture(t, Settings{})
	f.writeFile("credential", "KEY=secret\n", 0o660)
	testutil.RequireNoError(f, os.Symlink("credential", f.getPath("link")))
	testutil.RequireNoError(f, os.Mkdir(f.getPath("closed"), 0o770))
	for _, process := range []messages.Process{
		{EnvFile: "credential"}, {EnvFile: "link"}, {OutputPath: "credential"}, {OutputPath: "link"},
		{OutputPath: "closed/new/log"},
		{Dir: "closed"},
	} {
		command := f.buildShellStartAs(user, "env")
		command.Process.EnvFile, command.Process.OutputPath, command.Process.Dir = process.EnvFile, process.OutputPath,
			process.Dir
		f.assertLaunchFailure(command, "permission denied")
	}
	if actual := readFile(f.getPath("credential")); actual != "KEY=secret\n" {
		t.Errorf("root's file now holds %q", actual)
	}
}

// The keeper has each --output file open, so /proc/self/fd would bypass the permissions of that file's directory.
func TestPathsThroughKeeperDescriptorsAreRejected(t *testing.T) {
	f, alice, bob := newTwoAccountFixture(t, Settings{})
	if !hasOpenat2() {
		t.Skip("this test needs openat2, which came with Linux 5.6")
	}
	command := f.buildShellStartAs(alice, "echo KEY=private; chmod 666 private/log; echo $$ >>pids; "+waitScript)
	command.Process.Umask, command.Process.OutputPath = messages.NewUmask(0o077), "private/log"
	aliceTask := f.startTask(command)
	f.waitForPIDs(1)
	descriptorPaths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", f.getKeeperPID()))
	testutil.RequireNoError(f, err)
	index := slices.IndexFunc(descriptorPaths, func(link string) bool {
		target, _ := os.Readlink(link) // The descriptor may have been closed after the listing.
		return filepath.Base(target) == "log"
	})
	if index < 0 {
		t.Fatal("the keeper has no open descriptor for the --output file")
	}
	path := "/proc/self/fd/" + filepath.Base(descriptorPaths[index])
	for _, process := range []messages.Process{{EnvFile: path}, {OutputPath: path}, {OutputPath: "/dev/stderr"}} {
		command := f.buildShellStartAs(bob, "env")
		command.Process.EnvFile, command.Process.OutputPath = process.EnvFile, process.OutputPath
		f.assertLaunchFailure(command, errSymlinkRejected.Error())
	}
	f.writeFile("go", "", 0o644)
	f.assertResult(aliceTask, messages.CauseExit, 0)
}

// A task that runs as the agent's account can connect to the socket, so the keeper itself must reject it.
func TestKeeperRejectsConnectionFromOwnTask(t *testing.T) {
	const variable = "KEEPER_TO_OPEN"
	if dir := os.Getenv(variable); dir != "" {
		_, err := Open(Options{Dir: dir}, func(messages.Message) {})
		fmt.Println(err)
		return
	}
	f := newDefaultFixture(t)
	program, err := os.Executable()
	testutil.RequireNoError(f, err)
	command := f.buildShellStart("")
	command.Process.Command = []string{program, "-test.run=^" + t.Name() + "$"}
	command.Process.Env = []string{variable + "=" + f.options.Dir}
	testutil.AssertContains(f, f.runToSuccess(command), "cannot connect to its own keeper")
}
