//go:build linux

package attach

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	firstPollInterval = 200 * time.Microsecond
	maxPollInterval   = 100 * time.Millisecond
	// noDescriptor is the reader of a terminal's Input. System calls on it fail, so it has no unread bytes.
	noDescriptor = -1
)

// Input is the pipe for a task's standard input. The task reads EOF only after the client has sent EOF. Input also
// keeps the read end open, to count the bytes that the task has read.
type Input struct {
	reader int
	pipe   *os.File

	mu sync.Mutex
	// writer identifies the client that wrote first.
	writer        string
	writtenBytes  int64
	consumedBytes int64
	// sentEOF is true if the write end is closed. isClosed is true if both ends are closed.
	sentEOF, isClosed bool
}

// NewInput returns an Input with a new pipe.
func NewInput() (*Input, error) {
	var pipeFDs [2]int
	if err := unix.Pipe2(pipeFDs[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(pipeFDs[1], true) // SetNonblock cannot fail on an open descriptor.
	return &Input{reader: pipeFDs[0], pipe: os.NewFile(uintptr(pipeFDs[1]), "stdin")}, nil
}

// GetTaskDescriptor returns the descriptor for the task to inherit.
func (in *Input) GetTaskDescriptor() uintptr { return uintptr(in.reader) }

// Write writes as much of request.Data as the task accepts before the deadline of ctx.
func (in *Input) Write(ctx context.Context, request *messages.WriteStdin) (*messages.StdinStatus, error) {
	if err := in.writeData(ctx, request); err != nil {
		return nil, err
	}
	var status *messages.StdinStatus
	PollUntil(ctx, func() bool {
		status = in.getStatus()
		return !request.WaitForDrain || status.IsClosed || status.ConsumedBytes == status.NextOffset
	})
	return status, nil
}

func (in *Input) writeData(ctx context.Context, request *messages.WriteStdin) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.writer = cmp.Or(in.writer, request.WriterId)
	end := request.Offset + int64(len(request.Data))
	switch {
	case request.WriterId != in.writer:
		return messages.Fail(messages.CodeConflict, "the stdin of %s is attached to another client", request.Container)
	case in.isClosed:
		return nil
	case request.Offset < 0 || request.Offset > in.writtenBytes:
		return messages.Invalid("offset is %d, but the stdin of %s has %d bytes; write from that offset",
			request.Offset, request.Container, in.writtenBytes)
	case in.sentEOF:
		return nil
	}
	if end > in.writtenBytes {
		// A timeout or the task's exit is reported in the status as a short write.
		deadline, _ := ctx.Deadline()
		_ = in.pipe.SetWriteDeadline(deadline)
		byteCount, _ := in.pipe.Write(request.Data[in.writtenBytes-request.Offset:])
		in.writtenBytes += int64(byteCount)
	}
	if request.IsEOF && end == in.writtenBytes {
		in.sentEOF = true
		in.pipe.Close()
	}
	return nil
}

func (in *Input) getStatus() *messages.StdinStatus {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.updateConsumedOffset()
	return &messages.StdinStatus{NextOffset: in.writtenBytes, ConsumedBytes: in.consumedBytes, IsClosed: in.sentEOF ||
		in.isClosed}
}

func (in *Input) updateConsumedOffset() {
	if !in.isClosed {
		in.consumedBytes = max(in.consumedBytes, in.writtenBytes-int64(CountUnreadBytes(in.reader)))
	}
}

// Close closes the pipe of a task that has ended, and returns the number of bytes that the task read.
func (in *Input) Close() (consumedBytes int64) {
	in.pipe.Close() // Closing the pipe interrupts a Write that holds in.mu.
	in.mu.Lock()
	defer in.mu.Unlock()
	in.updateConsumedOffset()
	if !in.isClosed {
		in.isClosed = true
		unix.Close(in.reader)
	}
	return in.consumedBytes
}

// CountUnreadBytes returns the number of bytes in the pipe with the descriptor fd.
func CountUnreadBytes(fd int) int {
	byteCount, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // TIOCINQ cannot fail on an open pipe.
	return int(byteCount)
}

// PollUntil calls isDone at increasing intervals, up to maxPollInterval, until isDone returns true or ctx is done.
func PollUntil(ctx context.Context, isDone func() bool) {
	for interval := firstPollInterval; !isDone(); interval = min(interval*3/2, maxPollInterval) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}
