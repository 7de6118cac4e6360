//go:build linux

package keeper

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestConcurrentLaunchesUseOwnUmask(t *testing.T) {
	runWithEachIsolation(t, func(f *fixture) {
		masks := []messages.Umask{0, messages.NewUmask(0o077), messages.NewUmask(0), messages.NewUmask(0o027)}
		var commands messages.KeeperCommands
		for index := range 40 {
			command := f.buildShellStart(fmt.Sprintf(": >%d/logs/result", index))
			command.Process.Umask, command.Process.OutputPath = masks[index%len(masks)], fmt.Sprintf("%d/logs/output", index)
			commands.Starts = append(commands.Starts, command)
		}
		f.client.Send(&commands)
		for index, command := range commands.Starts {
			f.assertResult(command.Container.ID, messages.CauseExit, 0)
			for name, mode := range map[string]fs.FileMode{"": 0o777, "logs": 0o777, "logs/output": 0o666, "logs/result": 0o666} {
				info, err := os.Stat(f.getPath(fmt.Sprintf("%d/%s", index, name)))
				testutil.RequireNoError(f, err)
				if expected := mode &^ command.Process.Umask.Bits(); info.Mode().Perm() != expected {
					f.Errorf("%q of task %d has mode %o; expected %o", name, index, info.Mode().Perm(), expected)
				}
			}
		}
	})
}

// denyUnshare makes unshare fail on the calling thread, as the default seccomp profile of a container does.
func denyUnshare() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_UNSHARE, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}

// This test changes the umask of the process, so it must not run in parallel.
func TestUmaskExcludesOtherLaunchesWithoutUnshare(t *testing.T) {
	runtime.LockOSThread() // The thread and its filter end with the test.
	if err := denyUnshare(); err != nil {
		t.Skipf("cannot install a seccomp filter: %v", err)
	}
	err := runWithUmask(messages.NewUmask(0o027), func() error {
		if processUmaskLock.TryRLock() {
			processUmaskLock.RUnlock()
			t.Error("another launch can run while the process has a task's umask")
		}
		if mask := unix.Umask(0o027); mask != 0o027 {
			return fmt.Errorf("the umask is %o; expected 27", mask)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}
