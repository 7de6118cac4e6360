//go:build linux

package oci

import (
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
)

// initKillDelay is how long after the first SIGKILL the init process may report the exits, before it is killed too.
const initKillDelay = time.Second

// containerSandbox is a sandbox that contains a container. Its signals omit the init process.
type containerSandbox struct {
	isolation.Sandbox
	container     *Container
	firstKillTime time.Time
}

// WrapSandbox adapts sandbox, in which c was started, to the init process.
func (c *Container) WrapSandbox(sandbox isolation.Sandbox) isolation.Sandbox {
	return &containerSandbox{Sandbox: sandbox, container: c}
}

// RemoveHelperPIDs deletes from pids the init process, and the shim and the runtime, which may not have exited yet.
func (c *Container) RemoveHelperPIDs(pids []int) []int {
	ownNamespace, _ := os.Readlink("/proc/self/ns/pid")
	return slices.DeleteFunc(pids, func(pid int) bool {
		namespace, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/pid")
		return pid == c.initPID || err == nil && namespace == ownNamespace
	})
}

func (s *containerSandbox) Signal(processTable *isolation.ProcessTable, signals ...syscall.Signal) {
	if slices.Contains(signals, unix.SIGKILL) {
		if s.firstKillTime.IsZero() {
			s.firstKillTime = time.Now()
		}
		if time.Since(s.firstKillTime) > initKillDelay {
			s.Sandbox.Signal(processTable, unix.SIGKILL)
			return
		}
		// All processes are stopped first, so that no parent reacts to the exit of its child.
		signals = []syscall.Signal{unix.SIGSTOP, unix.SIGKILL}
	}
	pids := s.container.RemoveHelperPIDs(s.ListPIDs(processTable))
	for _, signal := range signals {
		for _, pid := range pids {
			_ = unix.Kill(pid, signal) // The process may have exited after it was listed.
		}
	}
}

// IsEmpty closes a container whose last process has exited, and is true once the init process has exited too.
func (s *containerSandbox) IsEmpty(processTable *isolation.ProcessTable) bool {
	if s.container.HasProcesses() {
		return false
	}
	s.container.Close()
	return s.Sandbox.IsEmpty(processTable)
}

// MeasureCPUTime also uses the init process's total, which polling may be unable to attribute to the sandbox.
func (s *containerSandbox) MeasureCPUTime() time.Duration {
	s.container.mu.Lock()
	defer s.container.mu.Unlock()
	return max(s.Sandbox.MeasureCPUTime(), s.container.cpuTime)
}
