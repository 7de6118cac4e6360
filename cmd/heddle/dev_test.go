//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	// runAsHeddleVariable is the environment variable that makes the test binary run as the heddle command.
	runAsHeddleVariable = "TEST_PROGRAM_IS_HEDDLE"
	processTimeout      = 2 * time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(runAsHeddleVariable) != "" {
		main()
	}
	// Isolate the tests from the context files of the user who runs them.
	home, err := os.MkdirTemp("", "heddle-home-")
	if err != nil {
		panic(err)
	}
	os.Setenv("XDG_CONFIG_HOME", home)
	os.Setenv("XDG_STATE_HOME", home)
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "HEDDLE_") {
			os.Unsetenv(name)
		}
	}
	defer os.RemoveAll(home)
	m.Run()
}

// syncBuffer is a buffer that is safe to read while a command writes to it.
type syncBuffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

type commandResult struct {
	status         int
	stdout, stderr string
}

func (r commandResult) String() string {
	return fmt.Sprintf("status %d\nstdout: %.2000s\nstderr: %.2000s", r.status, r.stdout, r.stderr)
}

// runHeddle runs the command line args in this process.
func runHeddle(args ...string) commandResult {
	var stdout, stderr syncBuffer
	return commandResult{executeCommandLine(args, &stdout, &stderr), stdout.String(), stderr.String()}
}

// childProcess is the heddle command run as a subprocess.
type childProcess struct {
	*exec.Cmd
	stdout, stderr syncBuffer
}

func newChildProcess(args ...string) *childProcess {
	program, _ := os.Executable()
	c := &childProcess{Cmd: exec.Command(program, args...)}
	c.Env = append(os.Environ(), runAsHeddleVariable+"=1", "GORACE=atexit_sleep_ms=0")
	c.Stdout, c.Stderr = &c.stdout, &c.stderr
	return c
}

func (c *childProcess) start(t *testing.T) *childProcess {
	t.Helper()
	testutil.RequireNoError(t, c.Start())
	t.Cleanup(func() {
		_ = c.Process.Signal(syscall.SIGTERM)
		c.waitForResult()
	})
	return c
}

func (c *childProcess) waitForResult() commandResult {
	defer time.AfterFunc(processTimeout, func() { _ = c.Process.Kill() }).Stop()
	_ = c.Wait() // The exit status is read from ProcessState.
	return commandResult{c.ProcessState.ExitCode(), c.stdout.String(), c.stderr.String()}
}

// userSession runs commands as one user against a `heddle dev` process.
type userSession struct {
	t *testing.T
	// dir contains the cluster's data and the test's files. contextPath is the path of the user's context file.
	dir, contextPath string
}

// startDev starts a cluster and returns the admin's session. Nodes have 4 cores and 4 GiB unless flags set a size.
func startDev(t *testing.T, flags ...string) userSession {
	t.Helper()
	s := userSession{t: t, dir: t.TempDir()}
	s.contextPath = s.getPath("data/admin.json")
	args := []string{"dev", "--data-dir", s.getPath("data"), "--listen", "127.0.0.1:0", "--cpu", "4", "--mem", "4G"}
	dev := newChildProcess(slices.Concat(args, flags)...).start(t)
	if status := s.runCommand("status", "--wait", processTimeout.String()); status.status != 0 {
		t.Fatalf("heddle dev did not start: %s\n%s", status, &dev.stderr)
	}
	return s
}

func (s userSession) getPath(name string) string { return filepath.Join(s.dir, name) }

func (s userSession) writeFile(name, fileContent string) string {
	s.t.Helper()
	return writeFile(s.t, s.getPath(name), fileContent)
}

func writeFile(t *testing.T, path, fileContent string) string {
	t.Helper()
	testutil.RequireNoError(t, os.WriteFile(path, []byte(fileContent), 0o600))
	return path
}

// createUser creates a token for user, and returns a session that uses it.
func (s userSession) createUser(user string, flags ...string) userSession {
	s.t.Helper()
	file := s.getPath(user + ".json")
	s.mustRun(append([]string{"token", "create", user, "--out", file}, flags...)...)
	s.contextPath = file
	return s
}

func (s userSession) runCommand(args ...string) commandResult {
	return runHeddle(append([]string{"--context", s.contextPath}, args...)...)
}

func (s userSession) newProcess(args ...string) *childProcess {
	return newChildProcess(append([]string{"--context", s.contextPath}, args...)...)
}

// mustRun runs a command that must succeed, and returns its stdout without the final newline.
func (s userSession) mustRun(args ...string) string {
	s.t.Helper()
	return strings.TrimSuffix(s.expectExit(0, "", args...).stdout, "\n")
}

// expectExit runs a command that must exit with status and write expectedStderr to standard error.
func (s userSession) expectExit(status int, expectedStderr string, args ...string) commandResult {
	s.t.Helper()
	r := s.runCommand(args...)
	if r.status != status || !strings.Contains(r.stderr, expectedStderr) {
		s.t.Fatalf("heddle %.300q: expected status %d and %q; actual %s", args, status, expectedStderr, r)
	}
	return r
}

func runAndDecodeJSON[Value any](s userSession, args ...string) (value Value) {
	s.t.Helper()
	jsonOutput := s.mustRun(append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(jsonOutput), &value); err != nil {
		s.t.Fatalf("heddle %q printed %.300q: %v", args, jsonOutput, err)
	}
	return value
}

func (s userSession) getApp(id string) client.AppDetail {
	s.t.Helper()
	return runAndDecodeJSON[client.AppDetail](s, "app", "show", id)
}

func (s userSession) listTasks(id string, flags ...string) []client.Task {
	s.t.Helper()
	return runAndDecodeJSON[[]client.Task](s, append([]string{"app", "tasks", id}, flags...)...)
}

func (s userSession) waitForRunningTasks(id string, tasks int32) {
	s.t.Helper()
	testutil.WaitUntil(s.t, fmt.Sprintf("%s has %d tasks running", id, tasks), func() bool {
		return s.getApp(id).Counts.Running == tasks
	})
}
