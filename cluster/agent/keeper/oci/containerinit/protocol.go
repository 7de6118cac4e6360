//go:build linux

// Package containerinit contains the two programs that the binary runs for a task with an image: the shim, which mounts
// the root file system and executes the OCI runtime, and the container's init process, which starts and reaps the
// task's processes. It is internal.
//
// Both run from the package's init function. The package imports neither fmt nor x/sys/unix, so that Go initializes it
// before nearly all libraries.
package containerinit

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

// The hidden first arguments that select the two programs.
const (
	// ShimCommand is followed by the command line of the OCI runtime.
	ShimCommand = "_image-shim"
	// InitCommand is followed by the account's uid and gid, and the directories to create.
	InitCommand = "_image-init"
)

// The shim inherits these descriptors from the keeper, and the runtime passes them to the init process.
const (
	// ControlFD is a SOCK_SEQPACKET socket that carries one Message in each packet.
	ControlFD = 3
	// BinaryFD refers to the binary, which therefore needs no mount.
	BinaryFD = 4
)

// The entries of the bundle directory that form the overlay.
const (
	LowerDirectory = "lower"
	UpperDirectory = "upper"
	WorkDirectory  = "work"
	RootDirectory  = "root"
)

// MaxProcessFiles is the maximum number of descriptors that a process inherits.
const MaxProcessFiles = BinaryFD + 1

func init() {
	if len(os.Args) < 3 {
		return
	}
	switch os.Args[1] {
	case ShimCommand:
		exitWithError(runShim(os.Args[2:]))
	case InitCommand:
		exitWithError(runInit(os.Args[2:]))
	}
}

func exitWithError(err error) {
	if err == nil {
		syscall.Exit(0)
	}
	os.Stderr.WriteString(err.Error() + "\n")
	syscall.Exit(1)
}

// Kind is the type of a Message.
type Kind int32

// The keeper sends the first two kinds, and receives the others.
const (
	// KindStart carries a file with an encoded StartRequest, followed by the process's descriptors.
	KindStart Kind = iota + 1
	// KindSignal sends the signal Value to PID or, if PID is negative, to a process group.
	KindSignal
	// KindOpenFileLimit reports the shim's soft RLIMIT_NOFILE in Value. Some runtimes do not preserve that limit.
	KindOpenFileLimit
	// KindReady carries the container's /dev/pts directory.
	KindReady
	// KindStarted is the response to KindStart after a successful exec.
	KindStarted
	// KindStartFailed is the response to KindStart with a Stage, and the error number in Value.
	KindStartFailed
	// KindGroupEmpty reports that the process group of a started process has no member left.
	KindGroupEmpty
	// KindExited reports the wait status of a reaped process in Value.
	KindExited
)

// Stage identifies the part of a process start that failed.
type Stage int32

// The values of Stage.
const (
	StageSetup Stage = iota
	StageSearch
	StageChdir
	StageExec
)

// PID is a process id in the container's PID namespace.
type PID int32

// Message is one packet. Both ends run the same binary, so its encoding is its memory layout.
type Message struct {
	Kind  Kind
	PID   PID
	Stage Stage
	// ChildCount is zero in a KindExited if the container has no other process, and one otherwise.
	ChildCount int32
	Value      int64
	// PeakBytes and CPUNanoseconds are the usage of an exited process. TotalCPUNanoseconds covers all reaped processes.
	PeakBytes, CPUNanoseconds, TotalCPUNanoseconds int64
}

// GetBytes returns the memory of m, for sending or receiving it.
func (m *Message) GetBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(m)), unsafe.Sizeof(*m))
}

// ParseRights returns the descriptors in the control messages of a packet.
func ParseRights(controlMessages []syscall.SocketControlMessage) (fds []int) {
	for index := range controlMessages {
		rights, _ := syscall.ParseUnixRights(&controlMessages[index]) // Other types have no descriptors.
		fds = append(fds, rights...)
	}
	return fds
}

// CloseAll closes each of fds.
func CloseAll(fds []int) {
	for _, fd := range fds {
		syscall.Close(fd)
	}
}

// StartRequest describes a process. Its paths are those in the container.
type StartRequest struct {
	// Paths and IsSearch are the arguments of FindExecutable.
	Paths          []string
	IsSearch       bool
	Arguments, Env []string
	Dir            string
	// HasTerminal makes descriptor 0 the controlling terminal.
	HasTerminal                    bool
	Umask, OOMScore, OpenFileLimit int64
}

// Encode returns the fields of r, each terminated by a NUL byte. It returns EINVAL if a field contains that byte.
func (r *StartRequest) Encode() ([]byte, error) {
	fields := []string{r.Dir, strconv.FormatBool(r.IsSearch), strconv.FormatBool(r.HasTerminal)}
	for _, number := range []int64{r.Umask, r.OOMScore, r.OpenFileLimit} {
		fields = append(fields, strconv.FormatInt(number, 10))
	}
	for _, list := range [][]string{r.Paths, r.Arguments, r.Env} {
		fields = append(append(fields, strconv.Itoa(len(list))), list...)
	}
	var encoded []byte
	for _, field := range fields {
		if strings.IndexByte(field, 0) >= 0 {
			return nil, syscall.EINVAL
		}
		encoded = append(append(encoded, field...), 0)
	}
	return encoded, nil
}

func decodeStartRequest(encoded string) *StartRequest {
	readField := func() (field string) {
		field, encoded, _ = strings.Cut(encoded, "\x00")
		return field
	}
	readNumber := func() int64 {
		number, _ := strconv.ParseInt(readField(), 10, 64) // Encode has written the number.
		return number
	}
	r := &StartRequest{Dir: readField(), IsSearch: readField() == "true", HasTerminal: readField() == "true"}
	r.Umask, r.OOMScore, r.OpenFileLimit = readNumber(), readNumber(), readNumber()
	for _, list := range []*[]string{&r.Paths, &r.Arguments, &r.Env} {
		for range readNumber() {
			*list = append(*list, readField())
		}
	}
	return r
}

func sendMessage(m Message, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	for {
		if err := syscall.Sendmsg(ControlFD, m.GetBytes(), rights, nil, syscall.MSG_NOSIGNAL); err != syscall.EINTR {
			return os.NewSyscallError("sendmsg", err)
		}
	}
}
