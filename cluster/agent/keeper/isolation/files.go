//go:build linux

package isolation

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

// The files that every task uses are accessed with raw system calls: package os would add several calls to each open,
// to register the file with the runtime's poller.

func writeFile(path, fileContent string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(fileContent))
		unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

func writeNumber(path string, number int64) error {
	return writeFile(path, strconv.FormatInt(number, 10))
}

// ignoreNotExist returns nil if err is fs.ErrNotExist, and err otherwise. It is used for files that some kernels lack.
func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// readFilePrefix reads at most len(buffer) bytes from the start of the file at path.
func readFilePrefix(path string, buffer []byte) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, buffer)
	return buffer[:max(n, 0)], err
}

// cachedFile is a cgroup file that stays open after its first use, because opening costs more than reading or writing.
type cachedFile struct {
	path   string
	fd     int
	isOpen bool
}

func (h *cachedFile) getDescriptor(mode int) (fd int, err error) {
	if !h.isOpen {
		h.fd, err = unix.Open(h.path, mode|unix.O_CLOEXEC, 0)
		h.isOpen = err == nil
	}
	return h.fd, err
}

func (h *cachedFile) write(fileContent string) error {
	fd, err := h.getDescriptor(unix.O_WRONLY)
	if err == nil {
		_, err = unix.Write(fd, []byte(fileContent))
	}
	return err
}

// readNumber returns the number at the end of the file's first line.
func (h *cachedFile) readNumber() (int64, error) {
	fd, err := h.getDescriptor(unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	var buffer [40]byte
	n, err := unix.Pread(fd, buffer[:], 0)
	if err != nil {
		return 0, err
	}
	firstLine, _, _ := bytes.Cut(buffer[:n], []byte("\n"))
	return strconv.ParseInt(string(firstLine[bytes.LastIndexByte(firstLine, ' ')+1:]), 10, 64)
}

func (h *cachedFile) close() {
	if h.isOpen {
		unix.Close(h.fd)
		h.isOpen = false
	}
}

// sumFileValues returns the sum of the values of keys in a file of "key value" lines.
func sumFileValues(path string, keys ...string) (sum int64) {
	contents, _ := os.ReadFile(path) // An unreadable file counts as zero.
	for line := range strings.Lines(string(contents)) {
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains(keys, fields[0]) {
			number, _ := strconv.ParseInt(fields[1], 10, 64)
			sum += number
		}
	}
	return sum
}

func convertToBytes(mem messages.MiB) int64 { return int64(mem) << 20 }

// cpuPeriod is the kernel's default CPU quota period, in microseconds.
const cpuPeriod = 100_000

// computeCPUQuota returns the microseconds that a task may run in each cpuPeriod. The kernel's minimum is 1000.
func computeCPUQuota(cpu messages.Millicores) int64 {
	return max(1000, int64(cpu)*cpuPeriod/int64(messages.Core))
}
