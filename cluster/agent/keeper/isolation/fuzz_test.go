//go:build linux

package isolation

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// FuzzProcessName renames this process, as a task may, so that the parser reads a stat file that the kernel generated.
func FuzzProcessName(f *testing.F) {
	for _, name := range []string{
		"sleep", "", "a b", ") Z 1 1 1 1 1 1", "((", "))", "a\n) R 0", "\xff\x00)", "longer than the kernel keeps",
	} {
		f.Add([]byte(name))
	}
	pid := os.Getpid()
	comm := getProcPath(pid, "comm")
	originalName, err := os.ReadFile(comm)
	if err != nil {
		f.Skip(err)
	}
	session, _ := unix.Getsid(0)
	originalProcess, _ := readProcess(pid)
	f.Fuzz(func(t *testing.T, name []byte) {
		if err := os.WriteFile(comm, name, 0); err != nil {
			t.Skip(err)
		}
		actual, exists := readProcess(pid)
		testutil.RequireNoError(t, os.WriteFile(comm, bytes.TrimSuffix(originalName, []byte("\n")), 0))
		expected := process{
			pid: pid, parentPID: os.Getppid(), sessionID: session, startTime: originalProcess.startTime,
			residentBytes: actual.residentBytes,
		}
		if !exists || actual != expected || actual.residentBytes <= 0 {
			t.Errorf("with the name %q the process is %+v, expected %+v", name, actual, expected)
		}
	})
}
