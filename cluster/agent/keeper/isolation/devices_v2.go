//go:build linux

package isolation

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/machine"
)

// bpfInstruction is the kernel's struct bpf_insn.
type bpfInstruction struct {
	opcode, registers uint8
	offset            int16
	immediate         int32
}

// The registers of the device filter. The kernel passes struct bpf_cgroup_dev_ctx, and reads the result.
const (
	resultRegister uint8 = iota
	contextRegister
	typeRegister
	majorRegister
	minorRegister
)

// The offsets of the fields of struct bpf_cgroup_dev_ctx. The low 16 bits of access_type are the device's type.
const (
	accessTypeOffset, majorOffset, minorOffset = 0, 4, 8
	deviceTypeMask                             = 0xffff
)

func newInstruction(opcode, destination, source uint8, offset int, immediate uint32) bpfInstruction {
	registers := source<<4 | destination
	if cpu.IsBigEndian {
		registers = destination<<4 | source
	}
	return bpfInstruction{opcode: opcode, registers: registers, offset: int16(offset), immediate: int32(immediate)}
}

// buildDeviceFilter returns a program whose result is 0 (deny) for deniedDevices, and 1 (allow) for any other device.
func buildDeviceFilter(deniedDevices DeviceSet) []bpfInstruction {
	loadField := func(register uint8, offset int) bpfInstruction {
		return newInstruction(unix.BPF_LDX|unix.BPF_MEM|unix.BPF_W, register, contextRegister, offset, 0)
	}
	setResult := func(result uint32) bpfInstruction {
		return newInstruction(unix.BPF_ALU|unix.BPF_MOV|unix.BPF_K, resultRegister, 0, 0, result)
	}
	skipUnlessEqual := func(register uint8, value uint32, instructionCount int) bpfInstruction {
		return newInstruction(unix.BPF_JMP|unix.BPF_JNE|unix.BPF_K, register, 0, instructionCount, value)
	}
	exit := newInstruction(unix.BPF_JMP|unix.BPF_EXIT, 0, 0, 0, 0)
	var comparisons []bpfInstruction
	for _, number := range deniedDevices.listNumbers() {
		comparisons = append(comparisons,
			skipUnlessEqual(majorRegister, number.Major, 3), skipUnlessEqual(minorRegister, number.Minor, 2),
			setResult(0), exit)
	}
	program := []bpfInstruction{
		loadField(typeRegister, accessTypeOffset), loadField(majorRegister, majorOffset),
		loadField(minorRegister, minorOffset),
		newInstruction(unix.BPF_ALU|unix.BPF_AND|unix.BPF_K, typeRegister, 0, 0, deviceTypeMask),
		skipUnlessEqual(typeRegister, unix.BPF_DEVCG_DEV_CHAR, len(comparisons)),
	}
	return append(append(program, comparisons...), setResult(1), exit)
}

func callBPF[Attributes any](command uintptr, attributes *Attributes) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}

// loadDeviceFilter returns the descriptor of the loaded program.
func loadDeviceFilter(program []bpfInstruction) (int, error) {
	emptyLicense := new(byte)
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&program[0])
	pinner.Pin(emptyLicense)
	attributes := struct {
		programType, instructionCount uint32
		instructions, license         uint64
	}{
		unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)),
		uint64(uintptr(unsafe.Pointer(&program[0]))), uint64(uintptr(unsafe.Pointer(emptyLicense))),
	}
	fd, err := callBPF(unix.BPF_PROG_LOAD, &attributes)
	// Before Linux 5.11, programs count toward RLIMIT_MEMLOCK.
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if errors.Is(err, unix.EPERM) && unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unlimited) == nil {
		fd, err = callBPF(unix.BPF_PROG_LOAD, &attributes)
	}
	for errors.Is(err, unix.EAGAIN) { // A signal has interrupted the verifier.
		fd, err = callBPF(unix.BPF_PROG_LOAD, &attributes)
	}
	return fd, err
}

// denyDevices attaches a filter to g. Without attach flags, it replaces the previous filter of g, and no descendant can
// override it. The filters that systemd has attached to ancestors, with BPF_F_ALLOW_MULTI, still apply.
func (*cgroupV2) denyDevices(g *cgroup) error {
	directoryFD, err := unix.Open(g.getDirectory(machine.Pids), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(directoryFD)
	programFD, err := loadDeviceFilter(buildDeviceFilter(g.deniedDevices))
	if err != nil {
		return fmt.Errorf("cannot load a BPF device filter: %w", err)
	}
	defer unix.Close(programFD)
	attributes := struct{ targetFD, programFD, attachType, attachFlags uint32 }{
		uint32(directoryFD), uint32(programFD), unix.BPF_CGROUP_DEVICE, 0,
	}
	if _, err := callBPF(unix.BPF_PROG_ATTACH, &attributes); err != nil {
		return fmt.Errorf("cannot attach a BPF device filter to %s: %w", g.getDirectory(machine.Pids), err)
	}
	return nil
}
