//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// waitForFileScript is a shell command that exits once the file named by $0 exists.
const waitForFileScript = `until [ -e "$0" ]; do sleep 0.02; done`

func sortLines(outputText string) string {
	return strings.Join(slices.Sorted(strings.Lines(outputText)), "")
}

func TestRunPreservesArgumentsOutputAndExitStatus(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	testutil.AssertEqual(t, "the result", s.runCommand("run", "--", "sh", "-c", "echo out; printf err >&2; exit 7"),
		commandResult{7, "out\n", "err"})
	testutil.AssertEqual(t, "arguments", s.mustRun("run", "--", "printf", "%s|", "a b", "$HOME", "*", "", "--json"),
		"a b|$HOME|*||--json|")
	testutil.AssertEqual(t, "bytes", s.mustRun("run", "printf", `\000\377\033[2J`), "\x00\xff\x1b[2J")
	testutil.AssertEqual(t, "a megabyte", len(s.mustRun("run", "--", "head", "-c", "1000000", "/dev/zero")), 1000000)
	testutil.AssertEqual(t, "a trailing flag",
		s.expectExit(0, "--cpu is passed to echo", "run", "echo", "--cpu", "2").stdout, "--cpu 2\n")
	testutil.AssertEqual(t, "the warnings after a --", s.expectExit(0, "", "run", "--", "echo", "--cpu").stderr, "")
	workingDirectory, _ := os.Getwd()
	testutil.AssertEqual(t, "the directory", s.mustRun("run", "--", "pwd"), workingDirectory)
	s.expectExit(127, "no-such-program", "run", "--", "no-such-program")
	s.expectExit(128+9, "signal", "run", "--", "sh", "-c", "kill -9 $$")
	s.expectExit(128+15, "timeout", "run", "--timeout", "100ms", "--", "sleep", "600")

	r := s.expectExit(3, "hello", "run", "--json", "--", "sh", "-c", "echo hello; exit 3")
	var app client.App
	if err := json.Unmarshal([]byte(r.stdout), &app); err != nil || app.State != client.Failed {
		t.Errorf("with --json: %v, %s", err, r)
	}
}

func TestRunPrintsEachAttemptOnce(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	r := s.expectExit(1, "attempt 2", "run", "--retries", "1", "--", "sh", "-c",
		`echo try $HEDDLE_TASK_ATTEMPT; [ $HEDDLE_TASK_ATTEMPT = 2 ]`)
	testutil.AssertEqual(t, "run", r.stdout, "try 1\ntry 2\n")
	testutil.AssertEqual(t, "the latest", s.mustRun("logs", "app-1"), "try 2")
	testutil.AssertEqual(t, "the first", s.mustRun("logs", "1", "--attempt", "1"), "try 1")
	s.expectExit(1, "no attempt 3", "logs", "app-1", "--attempt", "3")
	s.expectExit(1, "no task 1", "logs", "app-1", "--task", "1")
}

func TestArrayOutputIsCompleteWithoutDuplicates(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--nodes", "2")
	var expected strings.Builder
	for i := range 150 {
		fmt.Fprintf(&expected, "task %d\n", i)
	}
	r := s.expectExit(0, "150 succeeded", "run", "--tasks", "150", "--cpu", "0.2", "--mem", "64M", "--", "sh", "-c",
		`printf 'task '; sleep 0.03; printf $HEDDLE_TASK_INDEX`)
	testutil.AssertEqual(t, "run", sortLines(r.stdout), sortLines(expected.String()))
	testutil.AssertEqual(t, "logs", s.mustRun("logs", "app-1")+"\n", expected.String())
	testutil.AssertEqual(t, "one task", s.mustRun("logs", "app-1", "--task", "77", "--label"), "[77] task 77")
	if strings.ContainsAny(r.stderr, "\r\x1b") {
		t.Errorf("a bar was drawn into a pipe: %q", r.stderr)
	}

	commands := s.writeFile("commands", "echo a\r\n\r\nexit 4\r\necho c\r\n")
	r = s.expectExit(1, "task 1 failed on dev-", "run", "--label", "--commands", commands)
	testutil.AssertEqual(t, "labelled", sortLines(r.stdout), "[0] a\n[2] c\n")
	testutil.AssertEqual(t, "quiet", s.expectExit(1, "exit code 4", "run", "-q", "--commands", commands).stdout, "")
}

func TestRunStreamsOutputAndCancelsOnInterrupt(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	run := s.newProcess("run", "--", "sh", "-c", `trap 'echo tidied; exit 1' TERM; printf ready; while :; do sleep 0.05; done`).start(t)
	testutil.WaitUntil(t, "the output is printed", func() bool { return run.stdout.String() == "ready" })
	follower := s.newProcess("logs", "app-1", "--follow").start(t)
	_ = run.Process.Signal(os.Interrupt)
	r := run.waitForResult()
	testutil.AssertEqual(t, "the status", r.status, 130)
	testutil.AssertEqual(t, "the output", r.stdout, "readytidied\n")
	testutil.AssertContains(t, follower.waitForResult().stdout, "ready", "tidied")
	testutil.AssertEqual(t, "the job", s.getApp("app-1").State, client.Cancelled)
}

func TestRunCancelsJobOnBrokenPipe(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	run := s.newProcess("run", "--", "sh", "-c", "while :; do echo y; sleep 0.02; done")
	run.Stdout = nil
	pipe, _ := run.StdoutPipe()
	run.start(t)
	_, _ = bufio.NewReader(pipe).ReadString('\n')
	pipe.Close()
	testutil.AssertEqual(t, "the status", run.waitForResult().status, 141)
	s.expectExit(1, "cancelled", "wait", "app-1")
}

func TestRunPrintsPendingReasons(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	firstJob := s.mustRun("submit", "--", "sh", "-c", waitForFileScript, s.getPath("go"))
	run := s.newProcess("run", "--after", firstJob, "--", "echo", "at last").start(t)
	testutil.WaitUntil(t, "run prints the pending reason", func() bool {
		return strings.Contains(run.stderr.String(), "once app-1 has succeeded")
	})
	s.writeFile("go", "")
	testutil.AssertEqual(t, "the output", run.waitForResult().stdout, "at last\n")
}

func TestRunLocalNeedsNoClusterAndRemovesTempFiles(t *testing.T) {
	t.Parallel()
	scratchDir := t.TempDir()
	run := newChildProcess("run", "--local", "--commands", "-")
	run.Env, run.Stdin = append(run.Env, "TMPDIR="+scratchDir), strings.NewReader("echo one\necho two\n")
	r := run.start(t).waitForResult()
	testutil.AssertEqual(t, "the result", fmt.Sprint(r.status, " ", sortLines(r.stdout)), "0 one\ntwo\n")
	remainingFiles, _ := os.ReadDir(scratchDir)
	testutil.AssertEqual(t, "the files left", len(remainingFiles), 0)

	r = newChildProcess("run", "--local", "--gpu", "9999", "--", "true").start(t).waitForResult()
	testutil.AssertEqual(t, "the status of a job that cannot fit", r.status, 1)
	testutil.AssertContains(t, r.stderr, "this machine cannot run the job")
}

func openPseudoTerminal(t *testing.T) (master, terminal *os.File) {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("this machine has no pseudo-terminals: %v", err)
	}
	_ = unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)
	number, _ := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("this machine has no pseudo-terminals: %v", err)
	}
	return master, terminal
}

// runOnTerminal runs c with a pseudo-terminal as its output, and returns everything written to it.
// After each read it calls onOutput with the output so far.
func runOnTerminal(t *testing.T, c *childProcess, onOutput func(string)) (output string) {
	t.Helper()
	master, terminal := openPseudoTerminal(t)
	defer master.Close()
	c.Stdout, c.Stderr, c.Env = terminal, terminal, append(c.Env, "TERM=xterm")
	c.start(t)
	terminal.Close()
	// Read fails once the command has exited.
	for chunk := make([]byte, 4096); ; onOutput(output) {
		n, err := master.Read(chunk)
		output += string(chunk[:n])
		if err != nil {
			return output
		}
	}
}

func TestTerminalShowsProgressBarAndSanitizedLogs(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	run := s.newProcess("run", "--tasks", "3", "--", "sh", "-c", waitForFileScript+"; echo line", s.getPath("go"))
	testutil.AssertContains(t, runOnTerminal(t, run, func(output string) {
		if strings.Contains(output, "0/3") || strings.Contains(output, "0 of 3") {
			s.writeFile("go", "")
		}
	}), eraseLineSequence+"app-1 [", "line\r\n", "3 succeeded")

	s.mustRun("run", "--", "printf", `\033[31mred\033]0;title\007\033[2J\n`)
	testutil.AssertEqual(t, "the sanitized output", runOnTerminal(t, s.newProcess("logs", "app-2"), func(string) {}),
		"\x1b[31mred\ufffd]0;title\ufffd\ufffd[2J\r\n\x1b[m")
	testutil.AssertContains(t, runOnTerminal(t, s.newProcess("logs", "app-2", "--raw"), func(string) {}), "\x1b[2J")
}

func TestTruncatedOutputKeepsHeadAndTail(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--task-output", "2M")
	s.expectExit(9, "", "run", "-q", "--", "sh", "-c", "echo first; head -c 20000000 /dev/zero; echo last; exit 9")
	r := s.expectExit(1, "bytes of output were dropped", "logs", "app-1")
	if !strings.HasPrefix(r.stdout, "first\n") || !strings.HasSuffix(r.stdout, "last\n") || len(r.stdout) > 3<<20 {
		t.Errorf("%d bytes were kept, from %.10q to %q", len(r.stdout), r.stdout, r.stdout[max(0, len(r.stdout)-10):])
	}
}

func TestRunWaitsForWorkersAfterMasterSucceeds(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	run := s.newProcess("run", "--master", "--grace", "2s", "--chdir", s.dir, "--", "sh", "-c",
		`cp "$HEDDLE_CONTEXT" copy && mv copy master.json; until [ -e working ]; do sleep 0.05; done`).start(t)
	testutil.WaitUntil(t, "the master runs", func() bool {
		_, err := os.Stat(s.getPath("master.json"))
		return err == nil
	})
	c := testutil.Must(client.Open(s.getPath("master.json")))
	defer c.Close()
	master := c.Master("app-1")
	master.Ask(client.Ask{Count: 1, Command: []string{"sh", "-c", `trap '' TERM; touch working; sleep 600`}})
	testutil.Must(master.Next(t.Context()))
	testutil.AssertEqual(t, "the result", run.waitForResult().status, 0)
	testutil.AssertEqual(t, "the job, when run has returned", s.getApp("app-1").State, client.Succeeded)
}
