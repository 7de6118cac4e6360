//go:build vm

package vm

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// guestTimeout bounds each command and each wait. Software emulation on a busy host is slow.
const guestTimeout = 5 * time.Minute

// statusMarker precedes the exit status of a script on the serial port.
const statusMarker = "@exit-status="

// guest is a virtual machine with a private copy of a root image, driven through a root shell on a serial port.
type guest struct {
	// t is the running test or subtest.
	t *testing.T
	// imageDir contains the shared image and kernel. workDir contains the image copy, the socket and the console log.
	imageDir, workDir string

	qemu *exec.Cmd
	// exitSignal is closed when QEMU has exited.
	exitSignal chan struct{}
	serial     net.Conn
	reader     *bufio.Reader
}

// newGuest copies the image in imageDir, adds the package at /root/heddle.deb, and boots it.
func newGuest(t *testing.T, imageDir, packagePath string) *guest {
	g := &guest{t: t, imageDir: imageDir, workDir: t.TempDir()}
	g.runOnHost("cp", "--sparse=always", filepath.Join(imageDir, "root.img"), "root.img")
	g.runOnHost("cp", packagePath, "heddle.deb")
	g.runOnHost("debugfs", "-w", "-R", "write heddle.deb /root/heddle.deb", "root.img")
	t.Cleanup(func() {
		if g.qemu != nil {
			_ = g.qemu.Process.Kill()
			<-g.exitSignal
		}
	})
	g.boot()
	return g
}

func (g *guest) runOnHost(program string, args ...string) {
	g.t.Helper()
	command := exec.Command(program, args...)
	command.Dir = g.workDir
	if output, err := command.CombinedOutput(); err != nil {
		g.t.Fatalf("%s: %v\n%s", command, err, output)
	}
}

// listAccelerators returns the QEMU accelerators in order of preference. Without hardware virtualisation, /dev/kvm can
// be opened but cannot boot a standard kernel.
func listAccelerators() string {
	cpuInfo, _ := os.ReadFile("/proc/cpuinfo")
	if regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpuInfo) {
		return "kvm:tcg"
	}
	return "tcg"
}

// boot starts QEMU and waits until systemd has finished starting.
func (g *guest) boot() {
	g.t.Helper()
	socketPath := filepath.Join(g.workDir, "serial")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: socketPath})
	testutil.RequireNoError(g.t, err)
	defer listener.Close()
	// One basic processor and fixed addresses (norandmaps) make emulation several times faster.
	qemu := exec.Command("qemu-system-x86_64",
		"-machine", "accel="+listAccelerators(), "-m", "1024",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-kernel", filepath.Join(g.imageDir, "vmlinuz"),
		"-append", "root=/dev/nvme0n1 rootfstype=ext4 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off norandmaps",
		"-drive", "file=root.img,format=raw,if=none,id=root,cache=unsafe", "-device", "nvme,drive=root,serial=root",
		"-serial", "file:console.log", "-serial", "unix:serial")
	var stderr bytes.Buffer
	qemu.Dir, qemu.Stderr, qemu.SysProcAttr = g.workDir, &stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testutil.RequireNoError(g.t, qemu.Start())
	exitSignal := make(chan struct{})
	g.qemu, g.exitSignal = qemu, exitSignal
	go func() {
		_ = qemu.Wait() // A read from the serial port detects an early exit.
		close(exitSignal)
		listener.Close()
	}()
	g.serial, err = listener.Accept()
	if err != nil {
		g.t.Fatalf("QEMU did not start: %s", &stderr)
	}
	g.reader = bufio.NewReader(g.serial)
	g.readUntil("READY")
	g.run("systemctl is-system-running --wait || true")
}

// powerOff shuts the guest down through systemd and waits until QEMU has exited.
func (g *guest) powerOff() {
	g.t.Helper()
	_, err := fmt.Fprintln(g.serial, "systemctl poweroff")
	testutil.RequireNoError(g.t, err)
	select {
	case <-g.exitSignal:
		g.serial.Close()
	case <-time.After(guestTimeout):
		g.t.Fatalf("the guest did not power off within %s; console:\n%s", guestTimeout, g.readConsole())
	}
}

// readUntil returns the output before the first line that starts with prefix, and the rest of that line.
func (g *guest) readUntil(prefix string) (output, remainder string) {
	g.t.Helper()
	testutil.RequireNoError(g.t, g.serial.SetReadDeadline(time.Now().Add(guestTimeout)))
	var precedingOutput strings.Builder
	for {
		line, err := g.reader.ReadString('\n')
		if err != nil {
			g.t.Fatalf("no %q on the serial port: %v\noutput:\n%s\nconsole:\n%s", prefix, err, &precedingOutput, g.readConsole())
		}
		if remainder, found := strings.CutPrefix(line, prefix); found {
			return strings.TrimSpace(precedingOutput.String()), strings.TrimSpace(remainder)
		}
		precedingOutput.WriteString(line)
	}
}

// tryRun runs a script with sh -e. It returns stdout, followed by stderr if the script failed.
func (g *guest) tryRun(script string) (output string, hasSucceeded bool) {
	g.t.Helper()
	_, err := fmt.Fprintf(g.serial, "cat >/run/script <<'END_OF_SCRIPT'\n%s\nEND_OF_SCRIPT\n"+
		"sh -e /run/script </dev/null 2>/run/stderr; status=$?; [ $status = 0 ] || cat /run/stderr; echo; echo %s$status\n",
		script, statusMarker)
	testutil.RequireNoError(g.t, err)
	output, status := g.readUntil(statusMarker)
	return output, status == "0"
}

// run formats a script, requires it to succeed and returns its trimmed stdout.
func (g *guest) run(format string, args ...any) string {
	g.t.Helper()
	script := fmt.Sprintf(format, args...)
	output, hasSucceeded := g.tryRun(script)
	if !hasSucceeded {
		g.t.Fatalf("this script failed:\n%s\noutput:\n%s", script, output)
	}
	return output
}

// assertOutput requires script to succeed and to print expected.
func (g *guest) assertOutput(script, expected string) {
	g.t.Helper()
	if actual := g.run("%s", script); actual != expected {
		g.t.Errorf("%s\nprinted %q, expected %q", script, actual, expected)
	}
}

// waitUntil repeats a script until it succeeds.
func (g *guest) waitUntil(format string, args ...any) {
	g.t.Helper()
	script := fmt.Sprintf(format, args...)
	g.pollUntil(func() (string, bool) {
		output, hasSucceeded := g.tryRun(script)
		return script + "\n" + output, hasSucceeded
	})
}

// pollUntil calls checkCondition until it returns true. After guestTimeout the test fails with checkCondition's last
// description.
func (g *guest) pollUntil(checkCondition func() (description string, isDone bool)) {
	g.t.Helper()
	for deadline := time.Now().Add(guestTimeout); ; time.Sleep(500 * time.Millisecond) {
		description, isDone := checkCondition()
		if isDone {
			return
		}
		if time.Now().After(deadline) {
			g.t.Fatalf("timed out after %s: %s", guestTimeout, description)
		}
	}
}

func (g *guest) readConsole() []byte {
	contents, _ := os.ReadFile(filepath.Join(g.workDir, "console.log"))
	return contents[max(0, len(contents)-4000):]
}

func quoteForShell(argument string) string {
	return "'" + strings.ReplaceAll(argument, "'", `'\''`) + "'"
}
