//go:build linux

package containerinit

import (
	"runtime"
	"syscall"
	"unsafe"
)

// These numbers are missing from package syscall. They are equal on all architectures except MIPS.
const (
	sysClone3       = 435
	sysMountSetattr = 442

	cloneClearSighand = 1 << 32
	// atFDCWD is AT_FDCWD, which is -100.
	atFDCWD = ^uintptr(99)
)

// getSetnsNumber returns the number of setns, which package syscall lacks on x86.
func getSetnsNumber() uintptr {
	switch runtime.GOARCH {
	case "amd64":
		return 308
	case "386":
		return 346
	case "arm":
		return 375
	case "ppc64", "ppc64le":
		return 350
	case "s390x":
		return 339
	}
	return 268 // This is the number in the kernel's generic table.
}

// childProgram is a list of system calls that a forked child executes. syscall.ForkExec cannot mount a file system or
// join a user namespace before exec, and a Go process cannot change its own user namespace, because it has threads.
type childProgram struct {
	calls []systemCall
	// retainedValues keeps the targets of pointer arguments on the heap.
	retainedValues []unsafe.Pointer
}

type systemCall struct {
	// description completes the phrase "cannot" in the call's error.
	description string
	number      uintptr
	arguments   [6]uintptr
	stage       Stage
	// usesPreviousResult replaces the first argument with the result of the previous call.
	usesPreviousResult bool
	// ignoredError is an error number that does not end the program.
	ignoredError syscall.Errno
}

// callError is the failure of a fork, or of one call in the child.
type callError struct {
	description string
	stage       Stage
	cause       syscall.Errno
}

func (e *callError) Error() string { return "cannot " + e.description + ": " + e.cause.Error() }

// addCall appends a call. The result is valid until the next addCall.
func (p *childProgram) addCall(description string, number uintptr, arguments ...uintptr) *systemCall {
	call := systemCall{description: description, number: number}
	copy(call.arguments[:], arguments)
	p.calls = append(p.calls, call)
	return &p.calls[len(p.calls)-1]
}

func (p *childProgram) retainPointer(pointer unsafe.Pointer) uintptr {
	p.retainedValues = append(p.retainedValues, pointer)
	return uintptr(pointer)
}

func (p *childProgram) retainString(text string) uintptr {
	return p.retainPointer(unsafe.Pointer(unsafe.StringData(text + "\x00")))
}

func (p *childProgram) retainStrings(texts []string) uintptr {
	addresses := make([]uintptr, len(texts)+1)
	for index, text := range texts {
		addresses[index] = p.retainString(text)
	}
	return p.retainPointer(unsafe.Pointer(&addresses[0]))
}

// addIDMapping maps uid and gid in the child's new user namespace to the ids of this process.
func (p *childProgram) addIDMapping(uid, gid string) {
	for _, file := range [][2]string{
		{"setgroups", "deny"},
		{"uid_map", uid + " " + formatInt(syscall.Geteuid()) + " 1"},
		{"gid_map", gid + " " + formatInt(syscall.Getegid()) + " 1"},
	} {
		path, content := "/proc/self/"+file[0], file[1]
		description := "configure a user namespace (" + path + ")"
		p.addCall(description, syscall.SYS_OPENAT, atFDCWD, p.retainString(path), syscall.O_WRONLY|syscall.O_CLOEXEC)
		p.addCall(description, syscall.SYS_WRITE, 0, p.retainString(content), uintptr(len(content))).
			usesPreviousResult = true
	}
}

func (p *childProgram) addExec(path string, arguments, env []string) {
	p.addCall("execute "+path, syscall.SYS_EXECVE,
		p.retainString(path), p.retainStrings(arguments), p.retainStrings(env)).stage = StageExec
}

// cloneArguments is the kernel's struct clone_args.
type cloneArguments struct{ flags, _, _, _, exitSignal, _, _, _ uint64 }

// childFailure is what a child writes to its parent if a call fails.
type childFailure struct {
	callIndex int
	cause     syscall.Errno
}

// runInChild forks with namespaceFlags, and blocks until the child has called exec or has exited. The caller reaps it.
func (p *childProgram) runInChild(namespaceFlags uint64) (pid int, failure *callError) {
	defer runtime.KeepAlive(p)
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC); err != nil {
		return 0, &callError{description: "create a pipe", cause: getErrorNumber(err)}
	}
	defer syscall.Close(pipe[0])
	// Without the runtime's signal handlers, the child executes no Go code but forkAndExecute.
	arguments := &cloneArguments{flags: namespaceFlags | cloneClearSighand, exitSignal: uint64(syscall.SIGCHLD)}
	pid, errorNumber := forkAndExecute(arguments, p.calls, uintptr(pipe[1]))
	syscall.Close(pipe[1])
	if errorNumber != 0 && namespaceFlags != 0 {
		return 0, &callError{description: "create a user namespace", cause: errorNumber}
	}
	if errorNumber != 0 {
		return 0, &callError{description: "fork", cause: errorNumber}
	}
	var report childFailure
	// The handlers of the Go runtime have SA_RESTART, so the read does not fail with EINTR.
	size, _ := syscall.Read(pipe[0], unsafe.Slice((*byte)(unsafe.Pointer(&report)), unsafe.Sizeof(report)))
	if size <= 0 {
		return pid, nil
	}
	call := &p.calls[report.callIndex]
	return pid, &callError{description: call.description, stage: call.stage, cause: report.cause}
}

// forkAndExecute returns only in the parent. The child has one thread and no usable Go runtime, so it must not
// allocate, lock or grow its stack.
//
//go:nosplit
//go:norace
func forkAndExecute(arguments *cloneArguments, calls []systemCall, failureFD uintptr) (int, syscall.Errno) {
	result, _, errorNumber := syscall.RawSyscall6(sysClone3,
		uintptr(unsafe.Pointer(arguments)), unsafe.Sizeof(*arguments), 0, 0, 0, 0)
	if errorNumber != 0 || result != 0 {
		return int(result), errorNumber
	}
	for index := range calls {
		call, values := &calls[index], &calls[index].arguments
		if call.usesPreviousResult {
			values[0] = result
		}
		result, _, errorNumber = syscall.RawSyscall6(call.number,
			values[0], values[1], values[2], values[3], values[4], values[5])
		if errorNumber != 0 && errorNumber != call.ignoredError {
			failure := childFailure{index, errorNumber}
			_, _, _ = syscall.RawSyscall6(syscall.SYS_WRITE,
				failureFD, uintptr(unsafe.Pointer(&failure)), unsafe.Sizeof(failure), 0, 0, 0)
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
}
