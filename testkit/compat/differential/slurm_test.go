//go:build compat

package differential

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var slurmRoot = flag.String("slurm-root", "", "the absolute path of the unpacked packages of Slurm, MUNGE and MariaDB")

// slurmUserID is alice's user and group id in testdata/run-slurm.sh.
const slurmUserID = "42001"

// TestCasesOnSlurm checks the expected values against Slurm. With -rewrite it records them.
func TestCasesOnSlurm(t *testing.T) {
	slurm := startSlurm(t)
	datadriven.Walk(t, casesDirectory, func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			if data.Cmd == differenceDirective {
				return data.Expected
			}
			transcript := slurm.runCase(t, data)
			if data.Rewrite {
				return transcript
			}
			assertTranscript(t, data, transcript)
			return data.Expected
		})
	})
}

// startSlurm runs testdata/run-slurm.sh as process 1 of new namespaces, so that its exit ends all daemons and jobs.
func startSlurm(t testing.TB) *cluster {
	if *slurmRoot == "" {
		t.Fatal("-slurm-root is required; run make test-slurm")
	}
	directory := testutil.Must(os.MkdirTemp("", "slurm-"))
	t.Cleanup(func() { testutil.RequireNoError(t, os.RemoveAll(directory)) })
	testutil.RequireNoError(t, os.Chmod(directory, 0o755))
	log := testutil.Must(os.Create(filepath.Join(directory, "log")))
	defer log.Close()

	cmd := exec.Command("testdata/run-slurm.sh", *slurmRoot, directory)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWIPC |
			syscall.CLONE_NEWUTS,
		Pdeathsig: syscall.SIGKILL,
	}
	testutil.RequireNoError(t, cmd.Start())
	exitSignal := make(chan struct{})
	go func() {
		_ = cmd.Wait() // The script exits only if it fails or is killed.
		close(exitSignal)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // The script may already have exited.
		<-exitSignal
		if t.Failed() {
			output := testutil.Must(os.ReadFile(log.Name()))
			t.Logf("end of Slurm's log:\n%s", output[max(0, len(output)-3000):])
		}
	})
	testutil.WaitUntil(t, "Slurm's nodes are idle", func() bool {
		select {
		case <-exitSignal:
			t.Fatalf("%s: %s", cmd.Path, cmd.ProcessState)
		default:
		}
		_, err := os.Stat(filepath.Join(directory, "ready"))
		return err == nil
	})
	return &cluster{
		commandPrefix: []string{
			"nsenter", "--target", strconv.Itoa(cmd.Process.Pid), "--pid", "--net", "--mount", "--ipc", "--uts",
			"--setuid", slurmUserID, "--setgid", slurmUserID,
		},
		environment: []string{"PATH=/usr/bin:/bin"},
		user:        "alice", host: "login", partition: "general", directory: directory,
	}
}
