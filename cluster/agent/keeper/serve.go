//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// inheritedAgentFD is the descriptor of the agent connection that a new keeper inherits.
	inheritedAgentFD  = 3
	outputWaitTimeout = 2 * time.Second
	// maxDrainGracePeriod limits the grace period of tasks that are stopped because their keeper is exiting.
	maxDrainGracePeriod = 10 * time.Second
)

// runKeeperProcess is the main function of the keeper process. It runs on the main thread, which must never start a
// process.
func runKeeperProcess(dir string) int {
	log := hclog.New(&hclog.LoggerOptions{Name: "keeper"})
	conn, err := newConnFromFD(inheritedAgentFD)
	if err != nil {
		log.Error("only an agent can start a keeper", "error", err)
		return 2
	}
	agent := newFrameConn(conn)
	settings, err := readSettings(agent)
	if err != nil {
		return 1
	}
	k, err := initializeKeeper(dir, settings, log)
	if err != nil {
		rejectAgent(agent, err)
		return 1
	}
	go k.serveAgent(agent, settings, os.Getppid())
	k.waitUntilFinished()
	return 0
}

// initializeKeeper locks dir, recovers the keeper's state and starts its goroutines.
func initializeKeeper(dir string, settings *messages.KeeperSettings, log hclog.Logger) (*keeper, error) {
	if err := initializeProcess(); err != nil {
		return nil, err
	}
	if err := checkRunAs(settings); err != nil {
		return nil, err
	}
	lock, err := unix.Open(filepath.Join(dir, lockFile), unix.O_RDONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use the directory %s: %w", dir, err)
	}
	if err := unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, messages.Fail(messages.CodeUnavailable, "another keeper holds the lock on %s: %v", dir, err)
	}
	listener, err := listenOnSocket(dir)
	if err != nil {
		return nil, err
	}
	k, err := recoverKeeper(dir, settings, log)
	if err != nil {
		return nil, fmt.Errorf("cannot use the directory %s: %w", dir, err)
	}
	go k.handleSignals()
	go k.pipes.copyOutput()
	go k.reapChildren()
	go k.monitorTasks()
	go k.watchLease()
	go k.monitorMemory()
	go k.uploadCache.openIfPresent(settings)
	go k.imageCache.openIfPresent(settings)
	go k.acceptConnections(listener)
	return k, nil
}

// initializeProcess resets the umask, descriptors and signal dispositions inherited from the agent, so that tasks do
// not inherit them, and makes the process a subreaper.
func initializeProcess() error {
	unix.Umask(0o022)
	_ = os.WriteFile("/proc/self/comm", []byte("heddle-keeper"), 0) // The name is only for display in ps.
	inheritedFDs, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range inheritedFDs {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > 2 && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	// A child inherits an ignored signal's disposition, whereas exec resets a handled signal to the default.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	// A thread holds its GOMAXPROCS slot while it forks, and other threads block in system calls.
	runtime.GOMAXPROCS(getBaseLauncherCount() + 4)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot make the keeper a subreaper (PR_SET_CHILD_SUBREAPER): %w", err)
	}
	return nil
}

func listenOnSocket(path string) (*net.UnixListener, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	address := getSocketAddress(dir)
	os.Remove(address.Name)
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, fmt.Errorf("cannot create a socket in %s (%w); choose a --data-dir on a local disk", path, err)
	}
	return listener, nil
}

func (k *keeper) acceptConnections(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(time.Second) // Accept fails when the process has no free descriptors.
			continue
		}
		go func() {
			agent, peer := newFrameConn(conn), getPeerCredentials(conn)
			settings, err := readSettings(agent)
			switch {
			case err != nil:
			case int(peer.Uid) != os.Getuid():
				err = messages.Fail(messages.CodeForbidden,
					"the keeper of %s runs as another account (uid %d); start the agent as that account", k.dir, os.Getuid())
			case isolation.IsDescendant(int(peer.Pid)):
				err = messages.Fail(messages.CodeForbidden,
					"a task (pid %d) cannot connect to its own keeper in %s; choose another --data-dir",
					peer.Pid, k.dir)
			case !settings.Features.Has(messages.FeatureLease):
				err = messages.Invalid("the keeper of %s (pid %d) has version %s, and this older agent cannot renew its lease; "+
					"run the newer agent and drain the node before you downgrade it", k.dir, os.Getpid(), k.version)
			default:
				err = checkRunAs(settings)
			}
			if err != nil {
				rejectAgent(agent, err)
				return
			}
			k.serveAgent(agent, settings, int(peer.Pid))
		}()
	}
}

func readSettings(agent *frameConn) (*messages.KeeperSettings, error) {
	_, m, err := agent.receive()
	if settings, ok := m.(*messages.KeeperSettings); ok {
		return settings, nil
	}
	return nil, errors.Join(fmt.Errorf("the first message on the connection is %T, expected KeeperSettings", m), err)
}

func rejectAgent(agent *frameConn, err error) {
	_, _ = agent.conn.Write(appendFrame(nil, 0, messages.AsFailure(err))) // The agent may have disconnected.
	agent.closeConn()
}

// serveAgent handles the messages of one agent until it disconnects or another agent replaces it.
func (k *keeper) serveAgent(agent *frameConn, settings *messages.KeeperSettings, pid int) {
	k.registerAgent(agent, settings, pid)
	defer k.unregisterAgent(agent)
	for {
		id, m, err := agent.receive()
		if err != nil {
			return
		}
		if request, isCall := m.(messages.ContainerRequest); isCall {
			go func() { agent.send(id, k.handleCall(request)) }()
			continue
		}
		if request, isImport := m.(*messages.ImportOutput); isImport {
			go func() { agent.send(id, k.importOutput(request.Directory)) }()
			continue
		}
		k.handleMessage(agent, m)
	}
}

func (k *keeper) registerAgent(agent *frameConn, settings *messages.KeeperSettings, pid int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.agent != nil {
		k.agent.closeConn()
	}
	k.agent, k.isAttached, k.settings = agent, false, settings
	k.output.SetLimits(settings.TaskOutputLimit, settings.NodeOutputLimit)
	k.adoptRlimits(pid)
	if k.isolation.RegisterAgent(pid) {
		for _, c := range k.runningContainers {
			k.applyLimits(c)
		}
	}
	agent.send(0, &messages.KeeperVersion{Version: k.version, Features: messages.AllFeatures})
}

func (k *keeper) unregisterAgent(agent *frameConn) {
	agent.closeConn()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.agent != agent {
		return
	}
	k.agent, k.isAttached, k.hasAgentDisconnected = nil, false, true
	if k.settings.StopTasksOnExit {
		k.drainContainers("the cluster was stopped")
	}
	k.flushStatuses()
}

// handleSignals drains the keeper on SIGTERM, which it receives when the machine shuts down.
func (k *keeper) handleSignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM)
	for range signals {
		k.mu.Lock()
		if k.agent != nil {
			k.agent.closeConn()
		}
		k.isTerminating = true
		k.drainContainers("its node's keeper received SIGTERM")
		k.flushStatuses()
		k.mu.Unlock()
	}
}

// waitUntilFinished blocks until the keeper has neither tasks nor an agent, and cleans up. It returns with mu held.
func (k *keeper) waitUntilFinished() {
	for range k.exitSignal {
		k.mu.Lock()
		if k.isFinished() {
			break
		}
		k.mu.Unlock()
	}
	k.flushStatuses()
	if !k.records.isDirectoryLost {
		k.output.Close()
	}
	k.isolation.Close()
	removeBinaryCopies(k.settings.TempDir, k.runID)
	k.uploadCache.closeCache(k.settings.StopTasksOnExit || k.records.isDirectoryLost)
	// The images remain for the next start of `heddle dev`.
	k.imageCache.closeCache(k.records.isDirectoryLost)
	k.pendingCleanups.Wait()
}

func (k *keeper) isFinished() bool {
	return k.activeCount == 0 && (k.isTerminating || k.agent == nil && k.hasAgentDisconnected && !k.isAwaitingClient())
}
