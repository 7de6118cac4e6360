//go:build linux

package oci

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci/containerinit"
)

// Process is a process that a container's init process has started. It leads a session and a process group.
type Process struct {
	container    *Container
	pid          containerinit.PID
	exits        chan Exit
	isGroupEmpty atomic.Bool
	// hasExited is guarded by container.mu.
	hasExited bool
}

// Exit describes an exited process. Its usage includes the descendants that it has waited for.
type Exit struct {
	Status    unix.WaitStatus
	PeakBytes int64
	CPUTime   time.Duration
}

// StartError is a failure to start a process in a running container.
type StartError struct {
	Stage containerinit.Stage
	Cause unix.Errno
}

func (e *StartError) Error() string { return "cannot start a process in the image: " + e.Cause.Error() }

type startResponse struct {
	process *Process
	err     error
}

// StartProcess starts a process with files as its first descriptors, and waits until it has called exec.
func (c *Container) StartProcess(request containerinit.StartRequest, files []uintptr) (*Process, error) {
	request.OpenFileLimit = c.openFileLimit
	encoded, err := request.Encode()
	if err != nil {
		return nil, &StartError{Stage: containerinit.StageExec, Cause: unix.EINVAL}
	}
	// The arguments and the environment can exceed the size of a packet.
	requestFile, err := createMemoryFile("start-request")
	if err != nil {
		return nil, err
	}
	defer requestFile.Close()
	if _, err := requestFile.Write(encoded); err != nil {
		return nil, err
	}
	fds := []int{int(requestFile.Fd())}
	for _, fd := range files {
		fds = append(fds, int(fd))
	}
	c.startMu.Lock()
	defer c.startMu.Unlock()
	if err := c.sendMessage(containerinit.Message{Kind: containerinit.KindStart}, fds...); err != nil {
		return nil, err
	}
	select {
	case response, isOpen := <-c.responses:
		if !isOpen {
			return nil, ErrContainerExited
		}
		return response.process, response.err
	case <-time.After(responseTimeout):
		c.Close() // A late response would be attributed to the next request.
		return nil, fmt.Errorf("the image's container has not started the process within %s", responseTimeout)
	}
}

// handleStartResponse is called with c.mu held. It drops a response that exceeds the requests.
func (c *Container) handleStartResponse(m *containerinit.Message) {
	if len(c.responses) > 0 {
		return
	}
	if m.Kind == containerinit.KindStartFailed {
		c.responses <- startResponse{err: &StartError{Stage: m.Stage, Cause: unix.Errno(m.Value)}}
		return
	}
	if previous := c.processes[m.PID]; previous != nil {
		previous.isGroupEmpty.Store(true) // The kernel reuses a pid only after its group has become empty.
		previous.recordExit(Exit{Status: unix.WaitStatus(unix.SIGKILL)})
	}
	process := &Process{container: c, pid: m.PID, exits: make(chan Exit, 1)}
	c.processes[m.PID], c.hasProcesses = process, true
	c.responses <- startResponse{process: process}
}

func (p *Process) recordExit(exit Exit) {
	if !p.hasExited {
		p.hasExited = true
		p.exits <- exit
	}
}

// Wait blocks until p has exited. It may be called once.
func (p *Process) Wait() Exit { return <-p.exits }

// IsGroupEmpty reports whether p and all members of its process group have exited.
func (p *Process) IsGroupEmpty() bool { return p.isGroupEmpty.Load() }

// Signal sends signal to p. It does not block.
func (p *Process) Signal(signal unix.Signal) { p.container.sendSignal(p.pid, signal) }

// SignalGroup sends signal to the process group of p. It does not block.
func (p *Process) SignalGroup(signal unix.Signal) { p.container.sendSignal(-p.pid, signal) }

func (c *Container) sendSignal(target containerinit.PID, signal unix.Signal) {
	// The container may have exited.
	_ = c.sendMessage(containerinit.Message{Kind: containerinit.KindSignal, PID: target, Value: int64(signal)})
}
