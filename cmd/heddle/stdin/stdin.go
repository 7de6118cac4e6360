// Package stdin reads the standard input of a command that forwards it to a task.
package stdin

import (
	"errors"
	"io"
	"math"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// foregroundPollInterval is how often a background process checks whether it may read its terminal.
const foregroundPollInterval = 200 * time.Millisecond

// Source forwards this process's standard input to a task. If the file type permits, input that the task does not
// read remains available to the next reader, such as a shell's `while read` loop.
type Source interface {
	io.Reader
	// Commit removes the first byteCount bytes, which the task has read, from the input.
	Commit(byteCount int64) error
}

// Open returns a Source for file, or nil if file is the null device, a task's default standard input.
func Open(file *os.File) (Source, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	null, err := os.Stat(os.DevNull)
	switch {
	case err == nil && os.SameFile(info, null):
		return nil, nil
	case info.Mode().IsRegular():
		start, err := file.Seek(0, io.SeekCurrent)
		return &fileStdin{io.NewSectionReader(file, start, math.MaxInt64-start), file, start}, err
	case info.Mode()&os.ModeSocket != 0:
		return &peekingStdin{file: file, peekInput: peekSocket}, nil
	case info.Mode()&os.ModeNamedPipe != 0:
		return openPipeStdin(file), nil
	case term.IsTerminal(int(file.Fd())):
		signal.Ignore(unix.SIGTTIN) // A read in the background then fails with EIO, and does not stop the process.
		return terminalStdin{plainStdin{file}}, nil
	}
	return plainStdin{file}, nil
}

// plainStdin consumes all data that it reads, so Commit does nothing.
type plainStdin struct{ file *os.File }

func (s plainStdin) Read(buffer []byte) (int, error) {
	if err := waitUntilReadable(s.file); err != nil {
		return 0, err
	}
	return s.file.Read(buffer)
}

func (plainStdin) Commit(int64) error { return nil }

// terminalStdin blocks while the process is in the background, and after a hangup, which is not EOF.
type terminalStdin struct{ plainStdin }

func (s terminalStdin) Read(buffer []byte) (int, error) {
	for {
		byteCount, err := s.file.Read(buffer)
		isHangup := errors.Is(err, io.EOF) && !term.IsTerminal(int(s.file.Fd()))
		if !isHangup && !errors.Is(err, unix.EIO) && !errors.Is(err, unix.EAGAIN) {
			return byteCount, err
		}
		time.Sleep(foregroundPollInterval)
	}
}

// fileStdin reads a regular file without moving the offset that other processes share.
type fileStdin struct {
	io.Reader
	file  *os.File
	start int64
}

func (s *fileStdin) Commit(byteCount int64) error {
	if byteCount == 0 {
		return nil
	}
	_, err := s.file.Seek(s.start+byteCount, io.SeekStart)
	return err
}

// peekingStdin does not consume the data of its first Read from a pipe or socket until the second Read or Commit. The
// client calls Read again only after the task has read all data of the first Read.
type peekingStdin struct {
	file *os.File
	// peekInput copies available data without removing it, or fails with EAGAIN.
	peekInput func(fd int, buffer []byte) (int, error)
	hasPeeked bool

	mu          sync.Mutex
	peekedBytes int64
}

func (s *peekingStdin) Read(buffer []byte) (int, error) {
	if s.hasPeeked {
		if err := s.Commit(math.MaxInt64); err != nil {
			return 0, err
		}
		return plainStdin{s.file}.Read(buffer)
	}
	s.hasPeeked = true
	for {
		if err := waitUntilReadable(s.file); err != nil {
			return 0, err
		}
		byteCount, err := s.peekInput(int(s.file.Fd()), buffer)
		switch {
		case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return 0, err
		case byteCount == 0:
			return 0, io.EOF
		}
		s.mu.Lock()
		s.peekedBytes = int64(byteCount)
		s.mu.Unlock()
		return byteCount, nil
	}
}

func (s *peekingStdin) Commit(byteCount int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := io.CopyN(io.Discard, s.file, min(byteCount, s.peekedBytes))
	s.peekedBytes = 0
	return err
}

func peekSocket(fd int, buffer []byte) (int, error) {
	byteCount, _, err := unix.Recvfrom(fd, buffer, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return byteCount, err
}

// waitUntilReadable blocks until file is readable, even if another process has made the descriptor non-blocking.
func waitUntilReadable(file *os.File) error {
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}, -1)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
