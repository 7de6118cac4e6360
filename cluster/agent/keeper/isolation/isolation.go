//go:build linux

// Package isolation starts processes so that they and all their descendants can be limited, measured and enumerated:
// in cgroups of either version, or else by polling /proc. It is internal.
package isolation

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
	"github.com/heddle-scheduler/heddle/messages"
)

// Limits are the resource limits of one task.
type Limits struct {
	// CPU is a scheduling weight and, with HasStrictCPU, also a quota.
	CPU          messages.Millicores
	HasStrictCPU bool
	// Mem is the memory limit. Zero means unlimited.
	Mem       messages.MiB
	Processes int64
	// DeniedDevices cannot be opened. Only CreateSandbox applies it, and only if CheckDeviceDenial succeeds.
	DeniedDevices DeviceSet
}

// MemoryUsage is a measurement of a task's memory.
type MemoryUsage struct {
	Bytes int64
	OOM   OOMReason
}

// OOMReason is the reason that a task is terminated as out of memory.
type OOMReason int

const (
	// OOMNone means that the task may continue.
	OOMNone OOMReason = iota
	// OOMTaskLimit means that the task reached its own memory limit.
	OOMTaskLimit
	// OOMNodeExhausted means that the kernel killed a process of the task because the machine, or a cgroup that
	// contains the agent, ran out of memory.
	OOMNodeExhausted
)

// Isolation creates sandboxes. The calling process must be a subreaper that reaps all its children.
type Isolation interface {
	// Name returns "cgroup2", "cgroup1" or "polling".
	Name() string
	// Cgroups returns the path prefixes of the isolation's cgroups, for KillOrphanedProcesses.
	Cgroups() []string
	// CreateSandbox returns an empty sandbox. marker is the value of MarkerVariable in its processes.
	CreateSandbox(marker string, limits Limits) (Sandbox, error)
	// RegisterAgent records the pid of a newly connected agent. It reports whether limits must be set again.
	RegisterAgent(agentPID int) bool
	// RestoreControllers re-enables the controllers if systemd has disabled them while the agent runs. Each sandbox
	// then rewrites its limits at its next MeasureMemory.
	RestoreControllers()
	// RemoveIdleCgroups removes the cgroups that are cached for reuse.
	RemoveIdleCgroups()
	// ReapChild waits until a child of the calling process exits, and reaps it.
	ReapChild() (ChildExit, error)
	// Close removes all cgroups that the isolation created. Every sandbox must have been released.
	Close()
}

// Sandbox contains the processes of one task. It is not safe for concurrent use.
type Sandbox interface {
	freezable
	// Spawn starts the main process in a new session. The goroutine must be locked to a thread other than the main
	// thread.
	Spawn(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error)
	// SpawnStep is Spawn for an additional process. It may be called concurrently with every method except Release.
	SpawnStep(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error)
	// SetLimits replaces the limits.
	SetLimits(Limits) error
	// IsEmpty reports whether the sandbox has no process. It is valid after the main process has been reaped. With a
	// nil ProcessTable, IsEmpty is fast but may return a false negative.
	IsEmpty(*ProcessTable) bool
	// Signal sends the signals to every process.
	Signal(*ProcessTable, ...syscall.Signal)
	// ListPIDs returns the pids of all processes.
	ListPIDs(*ProcessTable) []int
	// MeasureMemory returns the current memory usage, excluding the page cache.
	MeasureMemory(*ProcessTable) MemoryUsage
	// MeasureCPUTime returns the CPU time of all processes of an empty sandbox, or zero if it is unknown. It must be
	// called before Release.
	MeasureCPUTime() time.Duration
	// Release frees an empty sandbox. The result's Bytes is an upper bound on the peak memory, or zero if unknown.
	Release(hasFailed bool) MemoryUsage
}

// ErrNode is wrapped by launch errors that are caused by the node, not the task.
var ErrNode = errors.New("the node cannot start processes")

// ErrOverLimit means that a task already uses more memory than its new limit.
var ErrOverLimit = errors.New("cgroup memory usage exceeds the requested memory limit")

// MarkerVariable is set in every task's environment. Its value is the container ID, a dot and the keeper's run ID.
const MarkerVariable = "HEDDLE_CONTAINER"

// NewStrongestIsolation returns the strongest isolation that this process may use. If it returns polling isolation, the
// error describes why cgroups are unavailable. runID is unique to this process, and agentPID is the pid of its parent.
func NewStrongestIsolation(runID string, agentPID int) (Isolation, error) {
	ownCgroups := machine.ReadOwnCgroups()
	var tree *cgroupTree
	var err error
	if ownCgroups[machine.Memory] != "" {
		tree, err = newCgroupV1Tree(ownCgroups, runID)
	} else {
		tree, err = newCgroupV2Tree(ownCgroups[machine.UnifiedController], runID, agentPID)
	}
	if err != nil {
		return NewPollingIsolation(), err
	}
	return tree, nil
}

// GetTimeSinceBoot reads CLOCK_BOOTTIME, the clock of process start times.
func GetTimeSinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel that Go supports has this clock.
	return time.Duration(now.Nano())
}

func forkExec(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	attr.Sys.Setsid = true
	pid, err := syscall.ForkExec(path, argv, attr)
	for _, resourceError := range []error{unix.EAGAIN, unix.ENOMEM, unix.EMFILE, unix.ENFILE} {
		if errors.Is(err, resourceError) {
			return 0, wrapNodeError(err)
		}
	}
	return pid, err
}

func wrapNodeError(err error) error { return fmt.Errorf("%w: %w", ErrNode, err) }

func signalProcesses(pids []int, signals ...syscall.Signal) {
	for _, signal := range signals {
		for _, pid := range pids {
			_ = unix.Kill(pid, signal) // The process may have exited after it was listed.
		}
	}
}
