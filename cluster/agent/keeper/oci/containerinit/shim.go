//go:build linux

package containerinit

import (
	"errors"
	"os"
	"strconv"
	"syscall"
	"unsafe"
)

// overlayOptions are relative to the bundle. Without "volatile", each unmount would sync the upper file system.
const overlayOptions = "lowerdir=" + LowerDirectory + ",upperdir=" + UpperDirectory + ",workdir=" + WorkDirectory +
	",userxattr,volatile"

// mountAttributes is the kernel's struct mount_attr.
type mountAttributes struct{ set, _, _, _ uint64 }

const (
	mountAttributeReadOnly = 1
	atRecursive            = 0x8000
)

// runShim starts runtimeCommand as root of a new user namespace, which maps only the account. The working directory is
// the bundle.
//
// The runtime cannot do this itself: runc rejects a mount over the container's root.
func runShim(runtimeCommand []string) error {
	if err := reportOpenFileLimit(); err != nil {
		return err
	}
	var p childProgram
	p.addIDMapping("0", "0")
	overlay := p.retainString("overlay")
	p.addCall("mount an overlay file system in a user namespace", syscall.SYS_MOUNT, overlay,
		p.retainString(RootDirectory), overlay, syscall.MS_NOSUID|syscall.MS_NODEV, p.retainString(overlayOptions))
	// runc has no option that disables its cgroup manager, and would leave the task's cgroup if the account may write
	// to the hierarchy. In rootless mode it ignores a read-only one.
	readOnly := &mountAttributes{set: mountAttributeReadOnly}
	p.addCall("make /sys read-only", sysMountSetattr, atFDCWD, p.retainString("/sys"), atRecursive,
		p.retainPointer(unsafe.Pointer(readOnly)), unsafe.Sizeof(*readOnly))
	p.addExec(runtimeCommand[0], runtimeCommand, os.Environ())
	if _, failure := p.runInChild(syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS); failure != nil {
		return failure
	}
	return nil
}

// reportOpenFileLimit sends the soft limit that this process has inherited. Go raises that limit at startup, and
// restores it only in Exec, even if the call then fails.
func reportOpenFileLimit() error {
	_ = syscall.Exec("", []string{""}, nil)
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return os.NewSyscallError("getrlimit", err)
	}
	return sendMessage(Message{Kind: KindOpenFileLimit, Value: int64(limit.Cur)})
}

func formatInt[T int | int64](number T) string { return strconv.FormatInt(int64(number), 10) }

func getErrorNumber(err error) syscall.Errno {
	if number, found := errors.AsType[syscall.Errno](err); found {
		return number
	}
	return syscall.EIO
}
