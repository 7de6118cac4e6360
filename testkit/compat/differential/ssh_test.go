//go:build compat

package differential

import (
	"flag"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var sshRoot = flag.String("ssh-root", "", "the absolute path of the unpacked packages of OpenSSH")

// BenchmarkOutputBesideSSH alternates between heddle run and ssh, each of which prints a file of random bytes.
func BenchmarkOutputBesideSSH(b *testing.B) {
	const outputBytes = 200_000_000
	heddle, site := startHeddle(b)
	sshCommand := startSSHServer(b, site.Dir)
	path := site.Dir + "/random"
	heddle.runScript(b, "head -c "+strconv.Itoa(outputBytes)+" /dev/urandom >"+path)
	newTransfer := func(command string) func() {
		return func() {
			result := heddle.runScript(b, command+" cat "+path+" | wc -c")
			testutil.AssertEqual(b, "the byte count", strings.TrimSpace(result.stdout), strconv.Itoa(outputBytes))
		}
	}
	for b.Loop() {
		medians := testutil.MeasureAlternately(9, newTransfer(heddleCommand+" run --"), newTransfer(sshCommand))
		b.ReportMetric(outputBytes/1000/medians[0], "heddle-MB/s")
		b.ReportMetric(outputBytes/1000/medians[1], "ssh-MB/s")
		b.ReportMetric(medians[1]/medians[0], "ratio")
		if medians[0] > medians[1] {
			b.Errorf("heddle run takes %.0f ms, expected at most the %.0f ms of ssh", medians[0], medians[1])
		}
	}
	b.ReportMetric(0, "ns/op")
}

// startSSHServer runs testdata/run-sshd.sh as process 1 of new namespaces. It returns the command that logs in.
func startSSHServer(b *testing.B, directory string) (sshCommand string) {
	if *sshRoot == "" {
		b.Fatal("-ssh-root is required; run make bench-ssh")
	}
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	testutil.RequireNoError(b, listener.Close())
	cmd := exec.Command("testdata/run-sshd.sh", *sshRoot, directory, port)
	cmd.Stderr = b.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	testutil.RequireNoError(b, cmd.Start())
	b.Cleanup(func() {
		_ = cmd.Process.Kill() // The script may already have exited.
		_ = cmd.Wait()
	})
	sshCommand = "ssh -F " + directory + "/ssh_config peer"
	testutil.WaitUntilNoError(b, func() error { return exec.Command("sh", "-c", sshCommand+" true").Run() })
	return sshCommand
}
