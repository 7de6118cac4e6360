package output

import (
	"context"
	"encoding/binary"
	"os"
	"slices"
	"sort"

	"github.com/heddle-scheduler/heddle/messages"
)

const prunedNotice = "heddle: the node has no output of this task; it printed nothing, or its output was evicted\n"

// Read returns at most one segment of output, starting at request.Offset. If request.Wait is set, Read blocks until
// there is output, the log ends, or ctx is done.
func (s *Store) Read(ctx context.Context, request *messages.ReadOutput) *messages.Output {
	id := request.Container
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		response := s.readAt(id, max(0, request.Offset))
		if len(response.Chunks) > 0 || response.IsEnd || !request.ShouldWait || ctx.Err() != nil {
			return response
		}
		s.waitForChange(ctx, id)
	}
}

func (s *Store) waitForChange(ctx context.Context, id messages.ContainerID) {
	changeSignal := make(chan struct{})
	s.waiters[id] = append(s.waiters[id], changeSignal)
	s.mu.Unlock()
	select {
	case <-changeSignal:
	case <-ctx.Done():
	}
	s.mu.Lock()
	s.waiters[id] = slices.DeleteFunc(s.waiters[id], func(c chan struct{}) bool { return c == changeSignal })
	if len(s.waiters[id]) == 0 {
		delete(s.waiters, id)
	}
}

func (s *Store) readAt(id messages.ContainerID, offset int64) *messages.Output {
	response := &messages.Output{NextOffset: offset}
	l := s.logs[id]
	if l == nil {
		response.IsEnd = s.recentContainers.isFinished(id)
		if response.IsEnd && id.App <= s.maxPrunedApp {
			response.Chunks = []messages.OutputChunk{{IsStderr: true, Data: []byte(prunedNotice)}}
		}
		return response
	}
	nextIndex := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].start > offset })
	nextStart := l.length
	if nextIndex < len(l.segments) {
		nextStart = l.segments[nextIndex].start
	}
	if nextIndex > 0 && (offset < nextStart || l.length == 0) {
		l.readSegment(l.segments[nextIndex-1], response)
	}
	if len(response.Chunks) == 0 && offset < nextStart {
		response.Chunks, response.NextOffset = []messages.OutputChunk{{DroppedBytes: nextStart - offset}}, nextStart
	}
	response.IsEnd = l.hasEnded && nextIndex == len(l.segments) && response.NextOffset >= l.length
	return response
}

// readSegment appends the data of source, starting at response.Next, to response. The caller reports unreadable data as
// dropped.
func (l *taskLog) readSegment(source segment, response *messages.Output) {
	remainingData, _ := os.ReadFile(l.getPath(source.start))
	for position := source.start; len(remainingData) > headerSize; {
		header := binary.LittleEndian.Uint32(remainingData)
		length, isStderr := int64(header>>1), header&1 == 1
		remainingData = remainingData[headerSize:]
		if length > int64(len(remainingData)) {
			return
		}
		position += length
		if position > response.NextOffset {
			if lastIndex := len(response.Chunks) - 1; lastIndex < 0 || response.Chunks[lastIndex].IsStderr != isStderr {
				response.Chunks = append(response.Chunks, messages.OutputChunk{IsStderr: isStderr})
			}
			chunk := &response.Chunks[len(response.Chunks)-1]
			chunk.Data = append(chunk.Data, remainingData[length-(position-response.NextOffset):length]...)
			response.NextOffset = position
		}
		remainingData = remainingData[length:]
	}
}

// ReadTail returns at most the last size bytes of the combined stdout and stderr of container id.
func (s *Store) ReadTail(id messages.ContainerID, size int64) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.logs[id]
	if l == nil {
		return nil
	}
	var tail []byte
	for offset := max(0, l.length-size); offset < l.length; {
		response := s.readAt(id, offset)
		for _, chunk := range response.Chunks {
			tail = append(tail, chunk.Data...)
		}
		offset = response.NextOffset
	}
	return tail
}
