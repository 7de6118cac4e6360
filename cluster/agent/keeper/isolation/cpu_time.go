//go:build linux

package isolation

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ChildExit describes a reaped process. PeakBytes and CPUTime include the descendants that it has waited for.
type ChildExit struct {
	PID       int
	Status    unix.WaitStatus
	PeakBytes int64
	CPUTime   time.Duration
}

func reapProcess(pid, options int) (exit ChildExit, err error) {
	var usage unix.Rusage
	exit.PID, err = unix.Wait4(pid, &exit.Status, options, &usage)
	exit.PeakBytes, exit.CPUTime = usage.Maxrss<<10, time.Duration(usage.Utime.Nano()+usage.Stime.Nano())
	return exit, err
}

func (*cgroupTree) ReapChild() (ChildExit, error) { return reapProcess(-1, 0) }

func (g *cgroup) MeasureCPUTime() time.Duration {
	g.isCPUTimeMeasured = true
	counter, err := g.cpuTimeFile.readNumber()
	if err != nil {
		return 0
	}
	previousCPUTime := g.previousCPUTime
	g.previousCPUTime = time.Duration(counter) * g.cpuTimeUnit
	return max(0, g.previousCPUTime-previousCPUTime)
}

// waitForZombie blocks until a child has exited, and returns its pid without reaping it.
func waitForZombie() (pid int, err error) {
	var info unix.Siginfo
	err = unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOWAIT, nil)
	// unix.Siginfo does not export si_pid, which starts a pointer-aligned union after three integers.
	fields := (*struct {
		_     [3]int32
		_     [0]uintptr
		child int32
	})(unsafe.Pointer(&info))
	return int(fields.child), err
}

// ReapChild adds the child's CPU time to its sandbox. The caller is a subreaper, so every process of a task is counted
// here, directly or in the CPU time of the parent that waited for it.
func (p *pollingIsolation) ReapChild() (ChildExit, error) {
	pid, err := waitForZombie()
	if err != nil {
		return ChildExit{}, err
	}
	zombie, _ := readProcess(pid)
	// The lock prevents MeasureCPUTime from running after the sandbox becomes empty and before its CPU time is updated.
	p.mu.Lock()
	defer p.mu.Unlock()
	exit, err := reapProcess(pid, unix.WNOHANG)
	if err != nil || exit.PID == 0 {
		return ChildExit{}, unix.EAGAIN // A failed ForkExec has reaped its own child.
	}
	owner := p.sessionOwners[zombie.sessionID]
	if owner == nil {
		owner = p.previousOwners[processKey{pid, zombie.startTime}]
	}
	if ownSessionID, _ := unix.Getsid(0); owner == nil && p.spawningCount == 0 && zombie.sessionID != ownSessionID {
		owner = p.findOwner(zombie)
	}
	if owner != nil {
		owner.cpuTime += exit.CPUTime
	} else if p.spawningCount > 0 {
		p.unclaimedCPUTimes[zombie.sessionID] += exit.CPUTime
	}
	return exit, nil
}

// spawnSession starts a process, and attributes its session to w.
func (w *polledSandbox) spawnSession(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	p := w.isolation
	p.mu.Lock()
	p.spawningCount++
	p.mu.Unlock()
	pid, err := forkExec(path, argv, attr)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.sessionOwners[pid], w.sessionIDs = w, append(w.sessionIDs, pid)
		w.cpuTime += p.unclaimedCPUTimes[pid]
		delete(p.unclaimedCPUTimes, pid)
	}
	p.spawningCount--
	if p.spawningCount == 0 {
		clear(p.unclaimedCPUTimes)
	}
	return pid, err
}

func (w *polledSandbox) MeasureCPUTime() time.Duration {
	w.isolation.mu.Lock()
	defer w.isolation.mu.Unlock()
	return w.cpuTime
}
