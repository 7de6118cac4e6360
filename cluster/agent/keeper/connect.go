//go:build linux

package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

// These constants name the entries of the keeper's directory.
const (
	lockFile    = "lock"
	socketFile  = "socket"
	recordsFile = "records"
	epochFile   = "epoch"
	outputDir   = "output"
)

const (
	// connectTimeout is long enough for a keeper to load many records or kill many orphans before it responds.
	connectTimeout = time.Minute
	maxLogSize     = 1 << 20
)

// firstReleaseVersion is the placeholder version of a keeper that does not report one.
const firstReleaseVersion = "unreported (first release)"

var getGenerationSuffixPattern = messages.CompileLazily(`\.\d+$`)

// getLogPath returns the path of the keeper's log file, which all generations share.
func getLogPath(dir string) string {
	return filepath.Join(getGenerationSuffixPattern().ReplaceAllString(dir, ""), "keeper.log")
}

// getSocketAddress returns the socket's address relative to the descriptor of dir, so that a long directory path cannot
// exceed the size of sun_path.
func getSocketAddress(dir *os.File) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketFile)}
}

// keeperConn is a connection to a keeper that has accepted the agent's settings.
type keeperConn struct {
	*frameConn
	pid     int
	version messages.KeeperVersion
	// exitSignal is nil unless this process started the keeper.
	exitSignal chan struct{}
}

// connectToKeeper connects to the keeper of options.Dir, or starts one. It retries while an exiting keeper still holds
// the directory's lock.
func connectToKeeper(ctx context.Context, options Options) (*keeperConn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for {
		keeper, err := dialKeeper(options)
		if err != nil {
			return nil, fmt.Errorf("cannot start the keeper of %s: %w", options.Dir, err)
		}
		err = keeper.performHandshake(ctx, options)
		if err == nil {
			return keeper, nil
		}
		keeper.closeConn()
		if failure, isRejected := errors.AsType[*messages.Failure](err); isRejected && failure.Code != messages.CodeUnavailable {
			keeper.waitForRejectedExit()
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the keeper did not respond (%w); see %s", err, getLogPath(options.Dir))
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func dialKeeper(options Options) (*keeperConn, error) {
	path, pathErr := filepath.Abs(options.Dir)
	dataDirectory, dataErr := filepath.Abs(cmp.Or(options.DataDir, path))
	if err := cmp.Or(pathErr, dataErr); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := dir.Chmod(0o700); err != nil {
		return nil, err
	}
	conn, err := net.DialUnix("unix", nil, getSocketAddress(dir))
	if err != nil {
		return startKeeper(path, dataDirectory)
	}
	return &keeperConn{frameConn: newFrameConn(conn), pid: int(getPeerCredentials(conn).Pid)}, nil
}

// startKeeper starts a keeper process that inherits its first connection, so that the agent need not poll for the
// socket.
func startKeeper(dir, dataDirectory string) (*keeperConn, error) {
	if err := os.MkdirAll(filepath.Dir(getLogPath(dir)), 0o700); err != nil {
		return nil, err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(getLogPath(dir)); err == nil && info.Size() > maxLogSize {
		flags |= os.O_TRUNC
	}
	log, err := os.OpenFile(getLogPath(dir), flags, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	keeperEnd := os.NewFile(uintptr(fds[1]), "agent")
	defer keeperEnd.Close()
	conn, err := newConnFromFD(fds[0])
	if err != nil {
		return nil, err
	}
	// /proc/self/exe is the running binary, even after an upgrade has replaced its file.
	process := &exec.Cmd{
		Path: "/proc/self/exe", Args: getKeeperArguments(dir), Dir: "/", Stderr: log, ExtraFiles: []*os.File{keeperEnd},
		Env: []string{
			"PATH=" + loginPath, "GORACE=atexit_sleep_ms=0 halt_on_error=1", dataDirectoryVariable + "=" + dataDirectory,
			cdiDirectoriesVariable + "=" + os.Getenv(cdiDirectoriesVariable),
		},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := process.Start(); err != nil {
		conn.Close()
		return nil, err
	}
	keeper := &keeperConn{frameConn: newFrameConn(conn), pid: process.Process.Pid, exitSignal: make(chan struct{})}
	go func() {
		_ = process.Wait() // The connection reports the exit, and the keeper logs the cause.
		close(keeper.exitSignal)
	}()
	return keeper, nil
}

func newConnFromFD(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}

// getPeerCredentials returns the SO_PEERCRED of conn, or an invalid uid if the kernel does not report it.
func getPeerCredentials(conn *net.UnixConn) unix.Ucred {
	peer := unix.Ucred{Uid: ^uint32(0)}
	if rawConn, err := conn.SyscallConn(); err == nil {
		_ = rawConn.Control(func(fd uintptr) {
			if peerCredentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				peer = *peerCredentials
			}
		})
	}
	return peer
}

func (c *keeperConn) performHandshake(ctx context.Context, o Options) error {
	defer context.AfterFunc(ctx, c.closeConn)()
	tempDir, err := filepath.Abs(os.TempDir())
	if err != nil {
		return err
	}
	c.send(0, &messages.KeeperSettings{
		Node: o.Node, RunAsUser: o.RunAs, RunsAsSelf: o.RunsAsSelf, Servers: o.Servers, CA: o.CA, GPUs: o.GPUs,
		TaskOutputLimit: o.TaskOutput, NodeOutputLimit: o.NodeOutput, MaxProcesses: o.MaxProcesses,
		HasStrictCPU: o.HasStrictCPU, DisableCgroups: o.DisableCgroups, StopTasksOnExit: o.StopTasksOnExit, TempDir: tempDir,
		Version: o.Version, Features: messages.AllFeatures, GPUDevices: o.GPUDevices,
		NodeKey: o.NodeKey, UploadCacheBytes: o.UploadCache, UploadCacheDir: o.UploadCacheDir,
		OCIRuntime: o.OCIRuntime, ImageCacheBytes: o.ImageCache, ImageCacheDir: o.ImageCacheDir,
	})
	_, response, err := c.receive()
	switch response := response.(type) {
	case *messages.Failure:
		return response
	case *messages.KeeperVersion:
		c.version = *response
	default:
		c.version.Version = firstReleaseVersion
	}
	return err
}

// waitForRejectedExit waits up to 5 seconds for a keeper that this process started and that rejected the handshake, so
// that no process remains.
func (c *keeperConn) waitForRejectedExit() {
	if c.exitSignal != nil {
		c.waitForExit(5 * time.Second)
	}
}

func (c *keeperConn) waitForExit(timeout time.Duration) bool {
	deadline := time.After(timeout)
	for c.exitSignal != nil || !hasExited(c.pid) {
		select {
		case <-c.exitSignal:
			return true
		case <-deadline:
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}

// hasExited reports whether pid has exited. A zombie process, which has no namespaces, counts as exited.
func hasExited(pid int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	return errors.Is(err, os.ErrNotExist)
}
