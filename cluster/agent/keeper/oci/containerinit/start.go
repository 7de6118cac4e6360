//go:build linux

package containerinit

import (
	"syscall"
	"unsafe"
)

const (
	capabilityVersion3 = 0x20080522
	maxCapabilityCount = 64
)

// startProcess starts the process of a KindStart, whose descriptors are fds.
func (i *initProcess) startProcess(fds []int) (int, *callError) {
	request, err := readStartRequest(fds)
	if err != nil {
		return 0, &callError{cause: getErrorNumber(err)}
	}
	path, isFound := FindExecutable(request.Paths, request.IsSearch)
	if !isFound {
		return 0, &callError{stage: StageSearch, cause: syscall.ENOENT}
	}
	writeProcFile("/proc/self/oom_score_adj", formatInt(request.OOMScore))
	var p childProgram
	p.addCall("join the user namespace", getSetnsNumber(), uintptr(i.userNamespaceFD), syscall.CLONE_NEWUSER)
	p.addCapabilityDrop()
	p.addCall("create a session", syscall.SYS_SETSID)
	// The first MaxProcessFiles descriptors of this process are open, so no received descriptor is also a target.
	for target, fd := range fds[1:] {
		p.addCall("duplicate a descriptor", syscall.SYS_DUP3, uintptr(fd), uintptr(target))
	}
	if request.HasTerminal {
		p.addCall("set the controlling terminal", syscall.SYS_IOCTL, 0, syscall.TIOCSCTTY)
	}
	limit := &syscall.Rlimit{}
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, limit) == nil {
		limit.Cur = min(uint64(request.OpenFileLimit), limit.Max)
		p.addCall("set RLIMIT_NOFILE", syscall.SYS_PRLIMIT64,
			0, syscall.RLIMIT_NOFILE, p.retainPointer(unsafe.Pointer(limit)))
	}
	p.addCall("set the umask", syscall.SYS_UMASK, uintptr(request.Umask))
	p.addCall("change the directory", syscall.SYS_CHDIR, p.retainString(request.Dir)).stage = StageChdir
	p.addExec(path, request.Arguments, request.Env)
	return p.runInChild(0)
}

// addCapabilityDrop removes the capabilities that a process gains when it joins a user namespace.
func (p *childProgram) addCapabilityDrop() {
	const description = "drop capabilities"
	for capability := range uintptr(maxCapabilityCount) {
		p.addCall(description, syscall.SYS_PRCTL, syscall.PR_CAPBSET_DROP, capability).ignoredError = syscall.EINVAL
	}
	header, emptySets := &[2]uint32{capabilityVersion3}, &[6]uint32{}
	p.addCall(description, syscall.SYS_CAPSET,
		p.retainPointer(unsafe.Pointer(header)), p.retainPointer(unsafe.Pointer(emptySets)))
}

func readStartRequest(fds []int) (*StartRequest, error) {
	const requiredCount = 4 // The request, and the three standard streams.
	if len(fds) < requiredCount {
		return nil, syscall.EMFILE
	}
	var info syscall.Stat_t
	if err := syscall.Fstat(fds[0], &info); err != nil {
		return nil, err
	}
	encoded := make([]byte, info.Size)
	if _, err := syscall.Pread(fds[0], encoded, 0); err != nil {
		return nil, err
	}
	return decodeStartRequest(string(encoded)), nil
}

// FindExecutable returns the first of paths that is an executable file or, without isSearch, the only path if it exists.
func FindExecutable(paths []string, isSearch bool) (path string, isFound bool) {
	for _, path := range paths {
		var info syscall.Stat_t
		err := syscall.Stat(path, &info)
		if !isSearch {
			return path, err != syscall.ENOENT
		}
		if err == nil && info.Mode&syscall.S_IFMT == syscall.S_IFREG && info.Mode&0o111 != 0 {
			return path, true
		}
	}
	return "", false
}
