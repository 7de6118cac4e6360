//go:build linux

package containerinit

import (
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// initProcess is PID 1 of a container. It runs as root of the shim's user namespace. The task's processes run in a
// child namespace that maps the account's own ids, which runc cannot create, because it requires a mapping for uid 0.
// They can therefore neither signal nor trace this process.
type initProcess struct {
	userNamespaceFD int
	// startSignal wakes the reaper after a fork.
	startSignal chan struct{}

	// mu orders each KindStarted before the KindExited of its process.
	mu sync.Mutex
	// runningLeaders has the started processes that have not been reaped, and exitedLeaders the reaped ones whose
	// process group is not empty.
	runningLeaders, exitedLeaders map[int]bool
}

// runInit serves the keeper until it closes the control socket. The kernel then kills all other processes.
func runInit(arguments []string) error {
	resetSignalHandlers()
	syscall.CloseOnExec(ControlFD)
	syscall.CloseOnExec(BinaryFD)
	writeProcFile("/proc/self/comm", "heddle-init")
	i := &initProcess{startSignal: make(chan struct{}, 1), runningLeaders: map[int]bool{}, exitedLeaders: map[int]bool{}}
	if err := i.createUserNamespace(arguments[0], arguments[1]); err != nil {
		return err
	}
	for _, directory := range arguments[2:] {
		_ = os.MkdirAll(directory, 0o755) // A path in a read-only mount remains absent.
	}
	terminalsFD, err := syscall.Open("/dev/pts", syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: "/dev/pts", Err: err}
	}
	if err := sendMessage(Message{Kind: KindReady}, terminalsFD); err != nil {
		return err
	}
	go i.reapChildren()
	return i.serveRequests()
}

// resetSignalHandlers removes the handlers of the Go runtime, which would exit on SIGTERM or SIGQUIT. The kernel
// discards a signal to PID 1 that has no handler.
func resetSignalHandlers() {
	const signalSetSize, lastStandardSignal = 8, 31
	var defaultAction [4]uint64
	for signal := syscall.Signal(1); signal <= lastStandardSignal; signal++ {
		if signal != syscall.SIGURG { // The runtime preempts goroutines with SIGURG.
			// The call fails only for SIGKILL and SIGSTOP.
			_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION,
				uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, signalSetSize, 0, 0)
		}
	}
}

// writeProcFile sets an attribute whose absence does not affect the task. os.WriteFile would start the network poller.
func writeProcFile(path, content string) {
	if fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CLOEXEC, 0); err == nil {
		_, _ = syscall.Write(fd, []byte(content))
		syscall.Close(fd)
	}
}

// createUserNamespace creates the namespace that all processes of the task share, so that they can trace each other.
func (i *initProcess) createUserNamespace(uid, gid string) (err error) {
	var p childProgram
	p.addIDMapping(uid, gid)
	pid, failure := p.runInChild(syscall.CLONE_NEWUSER)
	if failure != nil {
		return failure
	}
	// The link exists until the child is reaped.
	path := "/proc/" + formatInt(pid) + "/ns/user"
	i.userNamespaceFD, err = syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	_, err = syscall.Wait4(pid, nil, 0, nil)
	return os.NewSyscallError("wait4", err)
}

func (i *initProcess) serveRequests() error {
	controlBuffer := make([]byte, syscall.CmsgSpace(4*(1+MaxProcessFiles)))
	for {
		var m Message
		size, controlSize, _, _, err := syscall.Recvmsg(ControlFD, m.GetBytes(), controlBuffer, syscall.MSG_CMSG_CLOEXEC)
		switch {
		case err == syscall.EINTR:
		case err != nil || size == 0:
			return os.NewSyscallError("recvmsg", err)
		case m.Kind == KindSignal:
			_ = syscall.Kill(int(m.PID), syscall.Signal(m.Value)) // The process may have exited.
		case m.Kind == KindStart:
			controlMessages, _ := syscall.ParseSocketControlMessage(controlBuffer[:controlSize])
			i.handleStart(ParseRights(controlMessages))
		}
	}
}

func (i *initProcess) handleStart(fds []int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	pid, failure := i.startProcess(fds)
	CloseAll(fds)
	response := Message{Kind: KindStarted, PID: PID(pid)}
	if failure != nil {
		response = Message{Kind: KindStartFailed, Stage: failure.stage, Value: int64(failure.cause)}
	} else {
		i.runningLeaders[pid] = true
	}
	_ = sendMessage(response) // If the keeper has disconnected, serveRequests returns.
	select {
	case i.startSignal <- struct{}{}:
	default:
	}
}

// waitForZombie returns ECHILD if this process has no child. It reaps none.
func waitForZombie(options uintptr) syscall.Errno {
	const allChildren = 0
	_, _, errorNumber := syscall.Syscall6(syscall.SYS_WAITID, allChildren, 0, 0,
		syscall.WEXITED|syscall.WNOWAIT|options, 0, 0)
	return errorNumber
}

func (i *initProcess) reapChildren() {
	for {
		if waitForZombie(0) == syscall.ECHILD {
			<-i.startSignal
		} else {
			i.reapChild()
		}
	}
}

// reapChild reports the exit of a started process, of the last member of its group, and of the last process.
func (i *initProcess) reapChild() {
	i.mu.Lock()
	defer i.mu.Unlock()
	var status syscall.WaitStatus
	var usage, totalUsage syscall.Rusage
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &usage)
	if err != nil || pid == 0 {
		return
	}
	isLeader := i.runningLeaders[pid]
	if isLeader {
		delete(i.runningLeaders, pid)
		i.exitedLeaders[pid] = true
	}
	for leader := range i.exitedLeaders {
		if syscall.Kill(-leader, 0) == syscall.ESRCH {
			delete(i.exitedLeaders, leader)
			_ = sendMessage(Message{Kind: KindGroupEmpty, PID: PID(leader)})
		}
	}
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &totalUsage) // The arguments are valid.
	report := Message{
		Kind: KindExited, PID: PID(pid), Value: int64(status), PeakBytes: usage.Maxrss << 10,
		CPUNanoseconds: sumCPUTime(&usage), TotalCPUNanoseconds: sumCPUTime(&totalUsage),
	}
	if waitForZombie(syscall.WNOHANG) != syscall.ECHILD {
		report.ChildCount = 1
	}
	if isLeader || report.ChildCount == 0 {
		_ = sendMessage(report)
	}
}

func sumCPUTime(usage *syscall.Rusage) int64 { return usage.Utime.Nano() + usage.Stime.Nano() }
