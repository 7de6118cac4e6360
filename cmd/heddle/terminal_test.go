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

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// terminalSession is a heddle command whose controlling terminal the test operates.
type terminalSession struct {
	t             *testing.T
	process       *childProcess
	master, slave *os.File
	initialMode   unix.Termios
	screen        syncBuffer
}

func (s userSession) startOnTerminal(args ...string) *terminalSession {
	masterFD, slaveFD, err := attach.OpenTerminal(nil, &messages.WindowSize{Rows: 30, Columns: 100})
	testutil.RequireNoError(s.t, err)
	session := &terminalSession{
		t: s.t, process: s.newProcess(args...),
		master: os.NewFile(uintptr(masterFD), "master"), slave: os.NewFile(uintptr(slaveFD), "slave"),
	}
	s.t.Cleanup(func() {
		session.slave.Close()
		session.master.Close()
	})
	session.initialMode = session.readMode()
	process := session.process
	process.Stdin, process.Stdout, process.Stderr = session.slave, session.slave, session.slave
	process.Env = append(process.Env, "TERM=vt220")
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	process.start(s.t)
	go func() { _, _ = io.Copy(&session.screen, session.master) }() // The copy ends with EIO when the slave is closed.
	return session
}

func (s *terminalSession) readMode() unix.Termios {
	return *testutil.Must(unix.IoctlGetTermios(int(s.slave.Fd()), unix.TCGETS))
}

func (s *terminalSession) typeKeys(keys string) { testutil.Must(s.master.WriteString(keys)) }

// waitForText types keys before each check of the screen.
func (s *terminalSession) waitForText(expectedText, keys string) {
	s.t.Helper()
	testutil.WaitUntilNoError(s.t, func() error {
		if screen := s.screen.String(); !strings.Contains(screen, expectedText) {
			s.typeKeys(keys)
			return fmt.Errorf("the screen lacks %q: %q", expectedText, screen)
		}
		return nil
	})
}

func (s *terminalSession) assertExit(expectedStatus int) {
	s.t.Helper()
	testutil.AssertEqual(s.t, "the exit status", s.process.waitForResult().status, expectedStatus)
	testutil.AssertEqual(s.t, "the terminal's mode", s.readMode(), s.initialMode)
}

func TestTerminalSession(t *testing.T) {
	t.Parallel()
	user := startDev(t)
	session := user.startOnTerminal("run", "--pty", "--env", "PS1=prompt:", "--", "bash", "--norc")
	session.waitForText("prompt:", "")
	session.typeKeys("echo $TERM $(stty size)\r")
	session.waitForText("vt220 30 100", "")

	newSize := &messages.WindowSize{Rows: 50, Columns: 120}
	testutil.RequireNoError(t, attach.SetWindowSize(int(session.master.Fd()), newSize))
	session.waitForText("50 120", "stty size\r")

	for index, key := range []string{"\x03", "\x1a"} {
		session.typeKeys(fmt.Sprintf("sh -c 'echo started $((%d + 1)); exec sleep 600'\r", index))
		session.waitForText(fmt.Sprint("started ", index+1), "")
		session.typeKeys(key)
		session.typeKeys("echo status $?\r")
		session.waitForText([]string{"status 130", "status 148"}[index], "")
	}
	session.typeKeys("kill -9 %1; wait; exec sh -c 'exit 7'\r")
	session.assertExit(7)
	testutil.AssertEqual(t, "the job's state", user.getApp("app-1").State, client.Failed)
	testutil.AssertEqual(t, "the task's exit code", *user.listTasks("app-1")[0].ExitCode, 7)
}

func TestTerminalSessionSurvivesFailover(t *testing.T) {
	if testing.Short() {
		t.Skip("runs three servers")
	}
	t.Parallel()
	site, err := testkit.StartSite(t.Context(), testkit.SiteOptions{Servers: 3, Agents: 1})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, site.Close()) })
	user := userSession{t: t, dir: t.TempDir(), contextPath: site.ContextFile}
	session := user.startOnTerminal("run", "--pty", "--env", "PS1=prompt:", "--", "bash", "--norc")
	session.waitForText("prompt:", "")
	session.typeKeys("count=41; echo before $count\r")
	session.waitForText("before 41", "")

	// The input and the new size are sent while no server is active.
	testutil.Must(site.Leader(t.Context())).Kill()
	session.typeKeys("echo after $((++count))\r")
	newSize := &messages.WindowSize{Rows: 50, Columns: 120}
	testutil.RequireNoError(t, attach.SetWindowSize(int(session.master.Fd()), newSize))
	session.waitForText("after 42", "")
	session.waitForText("50 120", "stty size\r")

	session.typeKeys("sh -c 'echo started $((1 + 1)); exec sleep 600'\r")
	session.waitForText("started 2", "")
	session.typeKeys("\x03")
	session.typeKeys("echo status $?\r")
	session.waitForText("status 130", "")
	session.typeKeys("exit $count\r")
	session.assertExit(42)
	for _, line := range []string{"before 41", "after 42"} {
		testutil.AssertEqual(t, "the count of "+line, strings.Count(session.screen.String(), line), 1)
	}
	testutil.AssertEqual(t, "the task's exit code", *user.listTasks("app-1")[0].ExitCode, 42)
}

func TestTerminatedClientRestoresItsTerminalAndEndsItsJob(t *testing.T) {
	t.Parallel()
	user := startDev(t)
	runSession := user.startOnTerminal("run", "--pty", "--", "sh", "-c", "echo ready; exec cat")
	runSession.waitForText("ready", "")
	execSession := user.startOnTerminal("exec", "app-1", "--pty", "--", "sh", "-c", "tty; exec cat")
	execSession.waitForText("/dev/pts/", "")
	testutil.RequireNoError(t, runSession.process.Process.Signal(syscall.SIGHUP))
	runSession.assertExit(exitFailed)
	execSession.assertExit(128 + int(syscall.SIGHUP))
	user.expectExit(1, "cancelled", "wait", "app-1")
	user.expectExit(2, "--pty conflicts with --tasks", "run", "--pty", "--tasks", "2", "--", "sh")
}
