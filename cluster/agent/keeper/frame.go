//go:build linux

package keeper

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/heddle-scheduler/heddle/cluster/heapfloor"
	"github.com/heddle-scheduler/heddle/messages"
)

// A frame contains one message, on the socket and in the records file. Its header is four little-endian uint32 values:
// the CRC-32 of the rest of the frame, the body length, the message tag and the call ID.
const (
	frameHeaderSize = 16
	maxFrameSize    = 1 << 30
	// maxPooledFrameBytes exceeds the buffer size for the largest read of an attached stream.
	maxPooledFrameBytes = 4 << 20
)

// callID pairs a messages.ContainerRequest with its response. It is zero for every other message.
type callID uint32

var errCorruptFrame = errors.New("corrupt frame")

// frameBuffers recycles the buffers of frames, which carry all attached output.
var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

func releaseFrameBuffer(buffer *[]byte) {
	heapfloor.RecordTransfer(len(*buffer))
	if cap(*buffer) <= maxPooledFrameBytes {
		*buffer = (*buffer)[:0]
		frameBuffers.Put(buffer)
	}
}

func appendFrame(buffer []byte, id callID, m messages.Message) []byte {
	size, start := m.ProtoSize(), len(buffer)
	buffer = slices.Grow(buffer, frameHeaderSize+size)[:start+frameHeaderSize+size]
	frame := buffer[start:]
	if _, err := m.MarshalToSizedBuffer(frame[frameHeaderSize:]); err != nil {
		panic(err) // The schema has no field whose encoding can fail.
	}
	binary.LittleEndian.PutUint32(frame[4:], uint32(size))
	binary.LittleEndian.PutUint32(frame[8:], uint32(m.MessageTag()))
	binary.LittleEndian.PutUint32(frame[12:], uint32(id))
	binary.LittleEndian.PutUint32(frame, crc32.ChecksumIEEE(frame[4:]))
	return buffer
}

// encodedFrame is a frame whose checksum is verified, in a buffer from frameBuffers.
type encodedFrame struct{ buffer *[]byte }

func (f encodedFrame) getCallID() callID { return callID(binary.LittleEndian.Uint32((*f.buffer)[12:])) }

func (f encodedFrame) getTag() messages.Tag {
	return messages.Tag(binary.LittleEndian.Uint32((*f.buffer)[8:]))
}

// getBody returns the encoded message, which is valid until the buffer is released.
func (f encodedFrame) getBody() []byte { return (*f.buffer)[frameHeaderSize:] }

func (f encodedFrame) decodeAndRelease() (messages.Message, error) {
	defer releaseFrameBuffer(f.buffer)
	return messages.Decode(f.getTag(), f.getBody())
}

// readFrame returns io.EOF only between frames.
func readFrame(r io.Reader) (callID, messages.Message, error) {
	frame, err := readEncodedFrame(r)
	if err != nil {
		return 0, nil, err
	}
	id := frame.getCallID()
	m, err := frame.decodeAndRelease()
	return id, m, err
}

func readEncodedFrame(r io.Reader) (_ encodedFrame, err error) {
	buffer := frameBuffers.Get().(*[]byte)
	frame := slices.Grow(*buffer, frameHeaderSize)[:frameHeaderSize]
	defer func() {
		*buffer = frame
		if err != nil {
			releaseFrameBuffer(buffer)
		}
	}()
	if _, err := io.ReadFull(r, frame); err != nil {
		return encodedFrame{}, err
	}
	size := int(binary.LittleEndian.Uint32(frame[4:]))
	if size > maxFrameSize {
		return encodedFrame{}, fmt.Errorf("%w: length %d exceeds the limit of %d bytes",
			errCorruptFrame, size, maxFrameSize)
	}
	// The buffer grows as bytes arrive, because size may be corrupt.
	for size > 0 {
		step := min(size, max(len(frame), 1<<16))
		frame = slices.Grow(frame, step)[:len(frame)+step]
		if _, err := io.ReadFull(r, frame[len(frame)-step:]); err != nil {
			return encodedFrame{}, io.ErrUnexpectedEOF
		}
		size -= step
	}
	if actual, expected := crc32.ChecksumIEEE(frame[4:]), binary.LittleEndian.Uint32(frame); actual != expected {
		return encodedFrame{}, fmt.Errorf("%w: checksum is %#08x, expected %#08x", errCorruptFrame, actual, expected)
	}
	return encodedFrame{buffer}, nil
}

// frameConn is either end of the connection between an agent and its keeper. Sending never blocks.
type frameConn struct {
	conn   net.Conn
	reader *bufio.Reader
	// closeSignal is closed when conn is closed.
	closeSignal chan struct{}
	closeConn   func()

	mu sync.Mutex
	// sendBuffer is nil unless frames wait to be written.
	sendBuffer *[]byte
	isWriting  bool
}

func newFrameConn(conn net.Conn) *frameConn {
	w := &frameConn{conn: conn, reader: bufio.NewReaderSize(conn, 64<<10), closeSignal: make(chan struct{})}
	w.closeConn = sync.OnceFunc(func() {
		conn.Close()
		close(w.closeSignal)
	})
	return w
}

func (w *frameConn) receive() (callID, messages.Message, error) { return readFrame(w.reader) }

func (w *frameConn) send(id callID, m messages.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sendBuffer == nil {
		w.sendBuffer = frameBuffers.Get().(*[]byte)
	}
	*w.sendBuffer = appendFrame(*w.sendBuffer, id, m)
	if !w.isWriting {
		w.isWriting = true
		go w.writeFrames()
	}
}

func (w *frameConn) writeFrames() {
	for {
		w.mu.Lock()
		frames := w.sendBuffer
		w.sendBuffer, w.isWriting = nil, frames != nil
		w.mu.Unlock()
		if frames == nil {
			return
		}
		if _, err := w.conn.Write(*frames); err != nil {
			w.closeConn()
		}
		releaseFrameBuffer(frames)
	}
}
