//go:build linux

// Package oci runs a task's processes in an image, with a rootless OCI runtime. It is internal.
//
// The shim, the runtime and the container's init process all run as the task's account. The account can therefore
// control them, so the keeper uses none of their reports to address a process on the host.
package oci

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci/containerinit"
)

const (
	// responseTimeout bounds the start of a container and of a process.
	responseTimeout = 2 * time.Minute
	// maxLogBytes is the length of the runtime's log that an error includes.
	maxLogBytes = 1 << 10
)

// ErrContainerExited means that the container's init process has exited.
var ErrContainerExited = errors.New("the image's container has exited")

// SpawnFunc starts a process in a new session, as syscall.ForkExec does.
type SpawnFunc func(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error)

// Container is the connection to a container's init process. It is safe for concurrent use.
type Container struct {
	conn *net.UnixConn
	// initPID is the host's pid of the init process, from the kernel's SCM_CREDENTIALS.
	initPID       int
	openFileLimit int64
	// terminalDirectory is the container's /dev/pts.
	terminalDirectory *os.File

	// startMu allows one start at a time. Its response arrives on responses, which is closed with the connection.
	startMu   sync.Mutex
	responses chan startResponse

	mu sync.Mutex
	// processes has the started processes that have not exited, or whose group is not empty.
	processes    map[containerinit.PID]*Process
	hasProcesses bool
	cpuTime      time.Duration
}

// Launch describes how a bundle is started.
type Launch struct {
	// BinaryPath is a path of the running binary that the account may execute.
	BinaryPath string
	// Credential is nil for the caller's own account.
	Credential *syscall.Credential
	Spawn      SpawnFunc
}

// Start starts the container of b, and waits until it is ready. After an error, processes may remain.
func (b *Bundle) Start(launch Launch) (*Container, error) {
	log, err := createMemoryFile("runtime-log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	c := &Container{responses: make(chan startResponse, 1), processes: map[containerinit.PID]*Process{}}
	if err := c.spawnShim(b, launch, log); err != nil {
		return nil, err
	}
	if err := c.waitUntilReady(); err != nil {
		c.Close()
		return nil, fmt.Errorf("%s cannot start the container: %s", b.runtimePath, describeFailure(log, err))
	}
	go c.receiveReports()
	return c, nil
}

func createMemoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// spawnShim sets c.conn if it succeeds.
func (c *Container) spawnShim(b *Bundle, launch Launch, log *os.File) error {
	binaryFD, err := unix.Open(launch.BinaryPath, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: launch.BinaryPath, Err: err}
	}
	defer unix.Close(binaryFD)
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(sockets[1])
	ownSocket := os.NewFile(uintptr(sockets[0]), "container")
	defer ownSocket.Close()
	if err := unix.SetsockoptInt(sockets[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err != nil {
		return os.NewSyscallError("setsockopt", err)
	}
	conn, err := net.FileConn(ownSocket)
	if err != nil {
		return err
	}
	_, err = launch.Spawn(getBinaryLink(), b.buildShimCommand(), &syscall.ProcAttr{
		Dir: b.directory, Env: b.helperEnv,
		Files: []uintptr{log.Fd(), log.Fd(), log.Fd(), uintptr(sockets[1]), uintptr(binaryFD)},
		Sys:   &syscall.SysProcAttr{Credential: launch.Credential},
	})
	if err != nil {
		conn.Close()
		return fmt.Errorf("cannot execute %s: %w", launch.BinaryPath, err)
	}
	c.conn = conn.(*net.UnixConn)
	return nil
}

func getBinaryLink() string { return "/proc/self/fd/" + strconv.Itoa(containerinit.BinaryFD) }

// describeFailure returns the last lines of log or, if it is empty, the text of err.
func describeFailure(log *os.File, err error) string {
	size, _ := log.Seek(0, io.SeekEnd)
	tail := make([]byte, min(size, maxLogBytes))
	count, _ := log.ReadAt(tail, size-int64(len(tail)))
	var lines []string
	for line := range strings.Lines(string(tail[:count])) {
		// runc logs in the format: time="…" level=error msg="…"
		if prefix, quotedText, isLogEntry := strings.Cut(line, " msg="); isLogEntry {
			if !strings.HasSuffix(prefix, "level=error") && !strings.HasSuffix(prefix, "level=fatal") {
				continue
			}
			if text, err := strconv.Unquote(strings.TrimSpace(quotedText)); err == nil {
				line = text
			}
		}
		lines = append(lines, strings.TrimSpace(line))
	}
	if len(lines) == 0 {
		return err.Error()
	}
	return strings.Join(lines, "; ")
}

func (c *Container) waitUntilReady() error {
	_ = c.conn.SetReadDeadline(time.Now().Add(responseTimeout)) // The connection is open.
	defer func() { _ = c.conn.SetReadDeadline(time.Time{}) }()
	for {
		var m containerinit.Message
		controlBuffer := make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgSpace(4))
		size, controlSize, _, _, err := c.conn.ReadMsgUnix(m.GetBytes(), controlBuffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("no response within %s", responseTimeout)
		}
		if err != nil || size == 0 {
			return errors.New("it exited without a message")
		}
		controlMessages, _ := syscall.ParseSocketControlMessage(controlBuffer[:controlSize])
		fds := containerinit.ParseRights(controlMessages)
		if m.Kind == containerinit.KindReady && len(fds) == 1 {
			c.terminalDirectory = os.NewFile(uintptr(fds[0]), "/dev/pts")
			// The kernel puts the credentials first.
			sender, err := syscall.ParseUnixCredentials(&controlMessages[0])
			if err == nil {
				c.initPID = int(sender.Pid)
			}
			return err
		}
		containerinit.CloseAll(fds)
		c.openFileLimit = m.Value
	}
}

// receiveReports runs until the connection is closed. The kernel has then killed, or is about to kill, every process.
func (c *Container) receiveReports() {
	for {
		var m containerinit.Message
		if size, err := c.conn.Read(m.GetBytes()); err != nil || size == 0 {
			break
		}
		c.handleReport(&m)
	}
	c.Close()
	close(c.responses)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasProcesses = false
	for _, process := range c.processes {
		process.isGroupEmpty.Store(true)
		process.recordExit(Exit{Status: unix.WaitStatus(unix.SIGKILL)})
	}
}

func (c *Container) handleReport(m *containerinit.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	process := c.processes[m.PID]
	switch m.Kind {
	case containerinit.KindStarted, containerinit.KindStartFailed:
		c.handleStartResponse(m)
		return
	case containerinit.KindGroupEmpty:
		if process != nil {
			process.isGroupEmpty.Store(true)
		}
	case containerinit.KindExited:
		c.hasProcesses, c.cpuTime = m.ChildCount > 0, time.Duration(m.TotalCPUNanoseconds)
		if process != nil {
			process.recordExit(Exit{
				Status: unix.WaitStatus(m.Value), PeakBytes: m.PeakBytes, CPUTime: time.Duration(m.CPUNanoseconds),
			})
		}
	default:
	}
	if process != nil && process.hasExited && process.IsGroupEmpty() {
		delete(c.processes, m.PID)
	}
}

// GetInitPID returns the host's pid of the init process. It is not verified, so it must not be signalled.
func (c *Container) GetInitPID() int { return c.initPID }

// HasProcesses reports whether the container has a process other than its init process.
func (c *Container) HasProcesses() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hasProcesses
}

// GetTerminalDirectory returns the container's /dev/pts. The caller must open its entries with the account's privileges.
func (c *Container) GetTerminalDirectory() *os.File { return c.terminalDirectory }

// Close makes the init process exit, which kills all processes of the container. It is idempotent.
func (c *Container) Close() {
	c.conn.Close()
	c.terminalDirectory.Close()
}

// sendMessage does not block. It fails if the init process is stopped and the socket's buffer is full.
func (c *Container) sendMessage(m containerinit.Message, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	rawConn, err := c.conn.SyscallConn()
	if err != nil {
		return ErrContainerExited
	}
	controlErr := rawConn.Control(func(fd uintptr) {
		err = unix.Sendmsg(int(fd), m.GetBytes(), rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	})
	if controlErr != nil || errors.Is(err, unix.EPIPE) {
		return ErrContainerExited
	}
	return os.NewSyscallError("sendmsg", err)
}
