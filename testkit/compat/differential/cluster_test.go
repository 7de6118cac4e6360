//go:build linux

package differential

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const scriptTimeout = time.Minute

// cluster is a Slurm or Heddle cluster with the nodes node-1 and node-2, of 4 cores and 4 GiB each.
type cluster struct {
	// commandPrefix executes its arguments as user, on the host named host.
	commandPrefix, environment []string
	user, host, partition      string
	// directory contains the scripts' working directories.
	directory string
}

// scriptResult is what a script produced. The files that it wrote are in directory.
type scriptResult struct {
	stdout, stderr, directory string
	exitStatus                int
}

// runScript runs a bash script in a new directory, with the functions of testdata/functions.sh.
func (c *cluster) runScript(t testing.TB, script string) scriptResult {
	t.Helper()
	directory := testutil.Must(os.MkdirTemp(c.directory, "case-"))
	testutil.RequireNoError(t, os.Chmod(directory, 0o777))
	directory = testutil.Must(filepath.EvalSymlinks(directory))
	functions := testutil.Must(os.ReadFile("testdata/functions.sh"))
	argv := slices.Concat(
		c.commandPrefix, []string{"env", "--ignore-environment", "--chdir", directory}, c.environment,
		[]string{"HOME=" + directory, "USER=" + c.user, "PARTITION=" + c.partition, "TZ=UTC"},
		[]string{"bash", "--norc", "-c", "umask 022\n" + string(functions) + script},
	)
	ctx, cancel := context.WithTimeout(t.Context(), scriptTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	err := cmd.Run()
	if ctx.Err() != nil {
		t.Errorf("the script did not exit within %s", scriptTimeout)
	} else if _, hasExited := errors.AsType[*exec.ExitError](err); !hasExited {
		testutil.RequireNoError(t, err)
	}
	return scriptResult{stdout.String(), stderr.String(), directory, cmd.ProcessState.ExitCode()}
}
