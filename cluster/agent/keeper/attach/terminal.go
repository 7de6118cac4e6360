//go:build linux

package attach

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

// OpenTerminal returns the descriptors of a new pseudo-terminal, which belongs to the thread's effective user. devpts is
// a container's /dev/pts, or nil for that of the host.
func OpenTerminal(devpts *os.File, size *messages.WindowSize) (masterFD, slaveFD int, err error) {
	directoryFD, masterPath, slavePrefix := unix.AT_FDCWD, "/dev/ptmx", "/dev/pts/"
	flags := unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if devpts != nil {
		// The account controls the directory, so a link in it could refer to a descriptor of the keeper.
		directoryFD, masterPath, slavePrefix, flags = int(devpts.Fd()), "ptmx", "", flags|unix.O_NOFOLLOW
	}
	masterFD, err = unix.Openat(directoryFD, masterPath, flags, 0)
	if err != nil {
		return 0, 0, err
	}
	number, err := unix.IoctlGetUint32(masterFD, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(masterFD, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		err = SetWindowSize(masterFD, size)
	}
	if err == nil {
		slaveFD, err = unix.Openat(directoryFD, slavePrefix+strconv.Itoa(int(number)), flags, 0)
	}
	if err != nil {
		unix.Close(masterFD)
		return 0, 0, err
	}
	return masterFD, slaveFD, nil
}

// SetWindowSize resizes a terminal. The kernel sends SIGWINCH to its foreground process group.
func SetWindowSize(masterFD int, size *messages.WindowSize) error {
	windowSize := unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)}
	return unix.IoctlSetWinsize(masterFD, unix.TIOCSWINSZ, &windowSize)
}

// NewTerminalInput returns an Input that writes to a non-blocking terminal. Every written byte counts as consumed, and
// EOF has no effect on the terminal.
func NewTerminalInput(masterFD int) (*Input, error) {
	fd, err := unix.FcntlInt(uintptr(masterFD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &Input{reader: noDescriptor, pipe: os.NewFile(uintptr(fd), "terminal")}, nil
}
