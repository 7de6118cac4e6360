package attach

import (
	"bytes"
	"context"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// mergeLimit is the size up to which consecutive writes to one descriptor share a chunk.
	mergeLimit = 32 << 10
	// chunkOverhead is the byte count added to the usage for each chunk, which bounds the number of small chunks.
	chunkOverhead = 256
)

// Output buffers the stdout and stderr of one container, in read order. Outputs.mu guards its fields.
type Output struct {
	outputs *Outputs
	job     *job
	key     jobKey
	id      messages.ContainerID

	// chunks contains the stream's bytes in the offset range [start, length).
	chunks        []messages.OutputChunk
	start, length int64
	isClosed      bool
	// changeSignal, if not nil, is closed by the next Append or Close.
	changeSignal chan struct{}
	// drainSignal, if not nil, is closed when chunks becomes empty.
	drainSignal chan struct{}

	isPaused  bool
	setPaused func(isPaused bool)
}

// SetFlowControl registers setPaused, which pauses and resumes the caller of Append and may be nil. setPaused is called
// with Outputs.mu held, and never after a later SetFlowControl has replaced it.
func (s *Output) SetFlowControl(setPaused func(isPaused bool)) {
	s.outputs.mu.Lock()
	defer s.outputs.mu.Unlock()
	s.setPaused, s.isPaused = setPaused, false
}

// IsPaused reports whether the stream's source is paused until the client acknowledges output.
func (s *Output) IsPaused() bool {
	s.outputs.mu.Lock()
	defer s.outputs.mu.Unlock()
	return s.isPaused
}

// Append copies data to the end of the stream. Instead of blocking, Append pauses the source when the window is full.
func (s *Output) Append(isStderr bool, data []byte) {
	s.appendChunk(messages.OutputChunk{IsStderr: isStderr, Data: data})
}

// canMerge reports whether chunk can be appended to the data of previousChunk.
func canMerge(previousChunk, chunk *messages.OutputChunk) bool {
	hasSameSource := previousChunk.Rank == chunk.Rank && previousChunk.IsStderr == chunk.IsStderr
	return hasSameSource && chunk.ExitResult == nil && len(previousChunk.Data)+len(chunk.Data) <= mergeLimit
}

func (s *Output) appendChunk(chunk messages.OutputChunk) {
	data := chunk.Data
	s.outputs.mu.Lock()
	defer s.outputs.mu.Unlock()
	s.length += int64(len(data))
	s.notifyReaders()
	if s.job.isDetached() {
		s.start = s.length
		return
	}
	lastIndex := len(s.chunks) - 1
	if lastIndex >= 0 && canMerge(&s.chunks[lastIndex], &chunk) {
		s.chunks[lastIndex].Data = append(s.chunks[lastIndex].Data, data...)
	} else {
		chunk.Data = bytes.Clone(data)
		s.chunks = append(s.chunks, chunk)
		s.addUsage(chunkOverhead)
	}
	s.addUsage(int64(len(data)))
	s.updateFlowControl()
}

// Close ends the stream, whose buffer remains readable. It returns nil or, if jobBudget or nodeBudget is exceeded, a
// channel that is closed when the buffer is empty. The container must retain its resources until then, because
// otherwise subsequent tasks would buffer unbounded output.
func (s *Output) Close() (drainSignal <-chan struct{}) {
	s.outputs.mu.Lock()
	defer s.outputs.mu.Unlock()
	if s.isClosed {
		return nil
	}
	s.isClosed = true
	s.notifyReaders()
	s.discardBytesBefore(s.start)
	s.outputs.removeJobIfUnused(s.key)
	if len(s.chunks) > 0 && s.isOverBudget() {
		s.drainSignal = make(chan struct{})
	}
	return s.drainSignal
}

func (s *Output) addUsage(byteCount int64) {
	s.job.usedBytes += byteCount
	s.outputs.usedBytes += byteCount
}

func (s *Output) isOverBudget() bool {
	return s.job.usedBytes > jobBudget || s.outputs.usedBytes > nodeBudget
}

func (s *Output) updateFlowControl() {
	usedBytes := s.length - s.start + int64(len(s.chunks))*chunkOverhead
	isFull := usedBytes >= maxWindow || usedBytes >= minWindow && s.isOverBudget()
	if s.setPaused != nil && isFull != s.isPaused {
		s.isPaused = isFull
		s.setPaused(isFull)
	}
}

// discardBytesBefore frees the bytes before offset, and removes the stream if it is closed and empty.
func (s *Output) discardBytesBefore(offset int64) {
	for len(s.chunks) > 0 && s.start < offset {
		firstChunk := &s.chunks[0]
		byteCount := min(int64(len(firstChunk.Data)), offset-s.start)
		firstChunk.Data = firstChunk.Data[byteCount:]
		s.start += byteCount
		s.addUsage(-byteCount)
		if len(firstChunk.Data) == 0 {
			firstChunk.Data, s.chunks = nil, s.chunks[1:]
			s.addUsage(-chunkOverhead)
		}
	}
	s.updateFlowControl()
	if !s.isClosed || len(s.chunks) > 0 {
		return
	}
	delete(s.job.streams, s.id.Serial)
	if s.drainSignal != nil {
		close(s.drainSignal)
		s.drainSignal = nil
	}
}

// peekChunks returns the leading chunks, up to and including the chunk at which their total size reaches maxBytes.
func (s *Output) peekChunks(maxBytes int64) *messages.Output {
	response := &messages.Output{NextOffset: s.start}
	for _, chunk := range s.chunks {
		response.Chunks = append(response.Chunks, chunk)
		response.NextOffset += int64(len(chunk.Data))
		if response.NextOffset-s.start+int64(len(response.Chunks))*chunkOverhead >= maxBytes {
			break
		}
	}
	response.IsEnd = s.isClosed && response.NextOffset == s.length
	return response
}

func (s *Output) notifyReaders() {
	if s.changeSignal != nil {
		close(s.changeSignal)
		s.changeSignal = nil
	}
}

// waitForChange blocks until the stream changes or ctx is done. It releases Outputs.mu while it blocks.
func (s *Output) waitForChange(ctx context.Context) {
	if s.changeSignal == nil {
		s.changeSignal = make(chan struct{})
	}
	changeSignal := s.changeSignal
	s.outputs.mu.Unlock()
	defer s.outputs.mu.Lock()
	select {
	case <-changeSignal:
	case <-ctx.Done():
	}
}
