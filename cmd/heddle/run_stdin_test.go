//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func (s userSession) runWithStdin(stdin io.Reader, args ...string) commandResult {
	run := s.newProcess(append([]string{"run"}, args...)...)
	run.Stdin = stdin
	return run.start(s.t).waitForResult()
}

func TestStdinIsForwardedToSingleTask(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	for name, c := range map[string]struct {
		args     []string
		expected string
	}{
		"one task":      {[]string{"wc", "-l"}, "2\n"},
		"/dev/stdin":    {[]string{"cat", "/dev/stdin"}, "a\nb\n"},
		"a master":      {[]string{"--master", "wc", "-l"}, "2\n"},
		"--local":       {[]string{"--local", "wc", "-l"}, "2\n"},
		"--quiet":       {[]string{"--quiet", "grep", "b"}, ""},
		"--output":      {[]string{"--output", s.getPath("copy"), "cat"}, ""},
		"--no-stdin":    {[]string{"--no-stdin", "wc", "-l"}, "0\n"},
		"several tasks": {[]string{"--tasks", "2", "wc", "-l"}, "0\n0\n"},
	} {
		result := s.runWithStdin(strings.NewReader("a\nb\n"), c.args...)
		testutil.AssertEqual(t, name, fmt.Sprint(result.status, " ", result.stdout), "0 "+c.expected)
	}
	testutil.AssertEqual(t, "the output file", string(testutil.Must(os.ReadFile(s.getPath("copy")))), "a\nb\n")
	testutil.AssertEqual(t, "--commands -", s.runWithStdin(strings.NewReader("wc -l\n"), "--commands", "-"),
		commandResult{0, "0\n", ""})
	largeOutput := formatSequence(1000000)
	testutil.AssertEqual(t, "a large input", s.runWithStdin(strings.NewReader(largeOutput), "cat"), commandResult{0, largeOutput, ""})
	testutil.AssertEqual(t, "an endless input", s.runWithStdin(testutil.Must(os.Open("/dev/zero")), "head", "-c", "2"),
		commandResult{0, "\x00\x00", ""})

	result := s.runWithStdin(testutil.Must(os.Open(s.dir)), "cat")
	testutil.AssertEqual(t, "the status when stdin cannot be read", result.status, 1)
	testutil.AssertContains(t, result.stderr, "is a directory", "--no-stdin")
}

func TestRunPreservesUnreadStdin(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	const lines = "a\nb\nc\n"
	pipe, pipeWriter, _ := os.Pipe()
	sockets := testutil.Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	for _, writer := range []*os.File{pipeWriter, os.NewFile(uintptr(sockets[1]), "socket")} {
		testutil.Must(writer.WriteString(lines))
		writer.Close()
	}
	for _, stdin := range []*os.File{pipe, os.NewFile(uintptr(sockets[0]), "socket"),
		testutil.Must(os.Open(s.writeFile("lines", lines)))} {
		testutil.AssertEqual(t, "a task that reads nothing", s.runWithStdin(stdin, "true").status, 0)
		testutil.AssertEqual(t, "a task that reads a line", s.runWithStdin(stdin, "sh", "-c", "read line; echo $line").stdout, "a\n")
		testutil.AssertEqual(t, "the rest of "+stdin.Name(), string(testutil.Must(io.ReadAll(stdin))), "b\nc\n")
		stdin.Close()
	}
}

func TestTaskIsRetriedOnlyIfStdinIsUnread(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	result := s.runWithStdin(strings.NewReader("row\n"), "--retries", "1", "sh", "-c", "cat; exit 3")
	testutil.AssertEqual(t, "the result", fmt.Sprint(result.status, " ", result.stdout), "3 row\n")
	testutil.AssertContains(t, result.stderr, "exit code 3; not run again, because it has consumed stdin")
	s.expectExit(1, "has consumed its stdin", "app", "retry", "app-1")

	result = s.runWithStdin(strings.NewReader("row\n"), "--retries", "1", "sh", "-c", "[ $HEDDLE_TASK_ATTEMPT = 2 ] && cat")
	testutil.AssertEqual(t, "the result of a second attempt", fmt.Sprint(result.status, " ", result.stdout), "0 row\n")
}

func TestClientDisconnectIsNotEOF(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	run := s.newProcess("run", "--", "sh", "-c",
		`read line; echo $line; `+waitForFileScript+`; timeout 0.2 cat; echo status $?`, s.getPath("go"))
	testutil.Must(io.WriteString(testutil.Must(run.StdinPipe()), "first\n"))
	run.start(t)
	testutil.WaitUntil(t, "the task has read a line", func() bool { return run.stdout.String() == "first\n" })
	_ = run.Process.Kill()
	run.waitForResult()
	s.writeFile("go", "")
	s.mustRun("wait", "app-1")
	testutil.AssertEqual(t, "the log of a cat that timed out", s.mustRun("logs", "app-1"), "first\nstatus 124")
}

func TestRunReadsTerminalOnlyInForeground(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	terminalMaster, terminal := openPseudoTerminal(t)
	defer terminalMaster.Close()
	// The background command exits only if SIGTTIN does not suspend it.
	const script = `set -m; "$@" echo background >"$OUT" & wait $! || exit; "$@" head -n 1 >>"$OUT" & fg`
	shell := s.newProcess("run", "--")
	shell.Args, shell.Path = append([]string{"sh", "-c", script, "sh"}, shell.Args...), "/bin/sh"
	shell.Env, shell.Stdin, shell.Stderr = append(shell.Env, "OUT="+s.getPath("out")), terminal, terminal
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	shell.start(t)
	terminal.Close()
	testutil.Must(terminalMaster.WriteString("typed\n"))
	testutil.AssertEqual(t, "the status", shell.waitForResult().status, 0)
	testutil.AssertEqual(t, "the output", string(testutil.Must(os.ReadFile(s.getPath("out")))), "background\ntyped\n")
}

func TestStreamRequestsAreValidated(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	c := testutil.Must(client.Open(s.contextPath))
	defer c.Close()
	_, err := c.Submit(t.Context(), client.Job{Command: []string{"cat"}, Tasks: 2, AttachStdin: true})
	testutil.AssertContains(t, fmt.Sprint(err), "attach_stdin requires a job of one task")

	s.waitForRunningTasks(s.mustRun("submit", "--", "sleep", "600"), 1)
	attempt := s.listTasks("app-1")[0].Tries[0]
	for expected, writeRequest := range map[string]client.StdinWrite{
		"does not accept stdin":  {Container: attempt.Container, Writer: "w", Data: []byte("x")},
		"with attach_stdin":      {Container: attempt.Container, Writer: "w", EOF: true},
		"writer has 0 bytes":     {Container: attempt.Container},
		"write at most 524288":   {Container: attempt.Container, Writer: "w", Data: make([]byte, client.MaxStdinBytes+1)},
		"is not valid for app-1": {Container: "app-2-1-00000001", Writer: "w"},
	} {
		writeRequest.Node = attempt.Node
		_, err := c.WriteStdin(t.Context(), "app-1", writeRequest)
		testutil.AssertContains(t, fmt.Sprint(err), expected)
	}
}
