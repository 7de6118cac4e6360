//go:build linux

package keeper

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// defaultPipeSize is the capacity of a new pipe, and the maximum number of bytes read from it at a time.
	defaultPipeSize = 64 << 10
	// enlargedPipeSize replaces defaultPipeSize for a pipe that its task has filled. Larger reads need fewer context
	// switches, and larger writes to the log are cheaper for each byte.
	enlargedPipeSize = 512 << 10
	// maxEnlargedPipes bounds the additional memory, which counts against the kernel's pipe-user-pages-soft.
	maxEnlargedPipes = 8
	// maxTerminalBytes exceeds the output that the kernel buffers for a pseudo-terminal.
	maxTerminalBytes = 1 << 20
)

// outputSink receives a chunk of a container's output. It must not retain data.
type outputSink func(id messages.ContainerID, isStderr bool, data []byte)

// stream is the pipe for a task's stdout or stderr. The keeper keeps the write end open too, so that the exit of a
// task without output wakes only the reaper.
type stream struct {
	// sink receives a chunk of the output. It must not retain data.
	sink            func(data []byte)
	readFD, writeFD int
	// isTerminal means that the descriptors are the master and the slave of a pseudo-terminal.
	isTerminal bool
	// isEnlarged means that the stream is counted in outputPipes.enlargedCount.
	isEnlarged bool
}

// outputPipes copies the output of all tasks to sink, one read from each stream in turn.
type outputPipes struct {
	sink    outputSink
	epollFD int
	// devNullFD is a descriptor of /dev/null, the default stdin of a task.
	devNullFD uintptr

	mu      sync.Mutex
	streams map[int]*stream
	buffer  []byte
	// enlargedCount is the number of open streams with enlargedPipeSize.
	enlargedCount int
}

func newOutputPipes(sink outputSink) (*outputPipes, error) {
	epollFD, pollErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	devNullFD, openErr := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	p := &outputPipes{
		sink: sink, epollFD: epollFD, devNullFD: uintptr(devNullFD),
		streams: map[int]*stream{}, buffer: make([]byte, enlargedPipeSize),
	}
	return p, errors.Join(pollErr, openErr)
}

// openStreams creates the stdout and stderr pipes of container id. On an error, it also returns the streams that were
// already created.
func (p *outputPipes) openStreams(id messages.ContainerID) (streams []*stream, err error) {
	for _, isStderr := range []bool{false, true} {
		s := &stream{readFD: -1, writeFD: -1, sink: func(data []byte) { p.sink(id, isStderr, data) }}
		streams = append(streams, s)
		if err := p.openPipe(s); err != nil {
			return streams, err
		}
	}
	return streams, nil
}

// openPipe sets the descriptors of s to those of a new pipe, and starts to copy its data.
func (p *outputPipes) openPipe(s *stream) error {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	s.readFD, s.writeFD = fds[0], fds[1]
	return p.watchStream(s)
}

// watchStream starts to copy the data of s.readFD to s.sink.
func (p *outputPipes) watchStream(s *stream) error {
	if _, err := unix.FcntlInt(uintptr(s.readFD), unix.F_SETFL, unix.O_NONBLOCK); err != nil {
		return err
	}
	p.mu.Lock()
	p.streams[s.readFD] = s
	p.mu.Unlock()
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(s.readFD)}
	return unix.EpollCtl(p.epollFD, unix.EPOLL_CTL_ADD, s.readFD, &event)
}

func (p *outputPipes) copyOutput() {
	events := make([]unix.EpollEvent, 64)
	for {
		eventCount, _ := unix.EpollWait(p.epollFD, events, -1) // EpollWait fails only with EINTR.
		for _, event := range events[:max(eventCount, 0)] {
			p.mu.Lock()
			if s := p.streams[int(event.Fd)]; s != nil {
				p.copyChunk(s)
			}
			p.mu.Unlock()
		}
	}
}

func (p *outputPipes) copyChunk(s *stream) int {
	readSize := defaultPipeSize
	if s.isEnlarged {
		readSize = enlargedPipeSize
	}
	n, _ := unix.Read(s.readFD, p.buffer[:readSize])
	if n == defaultPipeSize {
		p.enlargePipe(s)
	}
	if n > 0 {
		s.sink(p.buffer[:n])
	}
	return n
}

// enlargePipe raises the capacity of s to enlargedPipeSize, unless maxEnlargedPipes is reached.
func (p *outputPipes) enlargePipe(s *stream) {
	if s.isEnlarged || p.enlargedCount == maxEnlargedPipes {
		return
	}
	s.isEnlarged = true
	p.enlargedCount++
	// The task may have set a larger capacity. After an error the pipe keeps its capacity.
	if size, err := unix.FcntlInt(uintptr(s.readFD), unix.F_GETPIPE_SZ, 0); err == nil && size < enlargedPipeSize {
		_, _ = unix.FcntlInt(uintptr(s.readFD), unix.F_SETPIPE_SZ, enlargedPipeSize)
	}
}

// setPaused stops or resumes reading the streams. While they are paused, their task blocks on a full pipe.
func (p *outputPipes) setPaused(streams []*stream, isPaused bool) {
	for _, s := range streams {
		event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(s.readFD)}
		if isPaused {
			event.Events = 0
		}
		// EpollCtl cannot fail on a registered descriptor.
		_ = unix.EpollCtl(p.epollFD, unix.EPOLL_CTL_MOD, s.readFD, &event)
	}
}

// closeStreams copies the unread output of a task that has exited to the sink, and closes its pipes.
func (p *outputPipes) closeStreams(streams []*stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range streams {
		p.drainStream(s)
		delete(p.streams, s.readFD)
		if s.isEnlarged {
			p.enlargedCount--
		}
		// A process that is being forked holds a copy of the descriptor, which would keep it in the epoll set.
		_ = unix.EpollCtl(p.epollFD, unix.EPOLL_CTL_DEL, s.readFD, nil)
		unix.Close(s.readFD)
		unix.Close(s.writeFD)
	}
}

// drainStream copies the unread data of s. The amount is bounded, because a background process may still be writing.
func (p *outputPipes) drainStream(s *stream) {
	unreadBytes := attach.CountUnreadBytes(s.readFD)
	if s.isTerminal {
		unreadBytes = maxTerminalBytes // A terminal reports only the part of its buffer that is ready to be read.
	}
	for unreadBytes > 0 {
		byteCount := p.copyChunk(s)
		if byteCount <= 0 {
			return
		}
		unreadBytes -= byteCount
	}
}
