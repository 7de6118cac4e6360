package output

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"strconv"

	"github.com/heddle-scheduler/heddle/messages"
)

// A segment is a sequence of chunks. Each chunk is a header followed by data; the header is the data length shifted
// left by one, with the low bit set for stderr. A segment is sent as one response, so maxSegmentSize must be well below
// the message size limit.
const (
	headerSize     = 4
	maxSegmentSize = 256 << 10
	minSegmentSize = 512
)

type segment struct {
	start int64 // start is the offset of the segment's first byte in the task's output.
	size  int64 // size is the file size in bytes.
}

func (s segment) getUsage() usage {
	return usage{resourceBytes: s.size, resourceBlocks: countBlocks(s.size), resourceFiles: 1}
}

type taskLog struct {
	id       messages.ContainerID
	owner    *owner
	segments []segment
	// length is the total bytes written by the task, stored or dropped. It is zero for a log that was loaded from
	// disk.
	length int64
	// storedEnd is the offset at which the last segment ends. It is less than length if the latest output was dropped.
	storedEnd int64
	// file is the last segment's file while it is open for appending, and nil otherwise.
	file     *os.File
	hasEnded bool
}

func formatSegmentName(id messages.ContainerID, start int64) string {
	return id.String() + "." + strconv.FormatInt(start, 10)
}

func (l *taskLog) getPath(start int64) string {
	return l.owner.directory + "/" + formatSegmentName(l.id, start)
}

func (l *taskLog) countBytes() (size int64) {
	for _, storedSegment := range l.segments {
		size += storedSegment.size
	}
	return size
}

func (l *taskLog) closeSegment() {
	if l.file != nil {
		l.file.Close()
		l.file = nil
	}
}

// getOpenSize returns the size of the segment that is being written, or zero if there is none.
func (l *taskLog) getOpenSize() int64 {
	if l.file == nil {
		return 0
	}
	return l.segments[len(l.segments)-1].size
}

// Append adds data to the log of container id, between BeginLog and EndLog. Data that cannot be written counts as
// dropped.
func (s *Store) Append(id messages.ContainerID, isStderr bool, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.logs[id]
	if l == nil || l.hasEnded || len(data) == 0 {
		return
	}
	defer s.notifyReaders(id)
	l.owner.runningLogs[id] = l
	segmentSize := min(max(s.maxTaskBytes/8, minSegmentSize), maxSegmentSize)
	for len(data) > 0 {
		if l.getOpenSize()+headerSize >= segmentSize {
			l.closeSegment()
		}
		for l.file == nil && len(l.segments) >= max(3, int(s.maxTaskBytes/segmentSize)) {
			s.trimLog(l)
		}
		count := min(int64(len(data)), segmentSize-headerSize-l.getOpenSize())
		s.chunkBuffer = appendChunk(s.chunkBuffer[:0], isStderr, data[:count])
		if s.storeChunk(l, s.chunkBuffer) != nil {
			break
		}
		l.length += count
		l.storedEnd = l.length
		data = data[count:]
	}
	l.length += int64(len(data))
}

func appendChunk(buffer []byte, isStderr bool, data []byte) []byte {
	header := uint32(len(data)) << 1
	if isStderr {
		header |= 1
	}
	return append(binary.LittleEndian.AppendUint32(buffer, header), data...)
}

// storeChunk evicts logs as the size limits and the disk reserve require, and then writes chunk.
func (s *Store) storeChunk(l *taskLog, chunk []byte) error {
	size, openSize := int64(len(chunk)), l.getOpenSize()
	addedUsage := usage{resourceBlocks: countBlocks(openSize+size) - countBlocks(openSize)}
	if l.file == nil {
		addedUsage[resourceFiles] = 1
	}
	s.enforceLimits(l.owner, size)
	if addedUsage != (usage{}) {
		s.protectDiskReserve(l.owner, addedUsage)
	}
	err := s.writeChunk(l, chunk)
	if IsDiskFull(err) {
		// statfs does not report quotas, and another process may have used the free space.
		requiredUsage := usage{resourceBlocks: countBlocks(size)}
		s.evictAmount(requiredUsage, l.owner, requiredUsage)
		err = s.writeChunk(l, chunk)
	}
	return err
}

// writeChunk appends chunk to l. On an error, no part of chunk is stored.
func (s *Store) writeChunk(l *taskLog, chunk []byte) error {
	if l.file == nil {
		if err := s.openSegment(l); err != nil {
			return err
		}
	}
	lastIndex, size := len(l.segments)-1, l.getOpenSize()
	_, err := l.file.Write(chunk)
	switch {
	case err == nil:
		s.resizeSegment(l, lastIndex, size+int64(len(chunk)))
	case size == 0:
		s.dropSegment(l, lastIndex)
	default:
		_ = l.file.Truncate(size) // If Truncate fails, readers skip the partial chunk.
		l.closeSegment()
	}
	return err
}

// openSegment creates an empty segment at the end of l.
func (s *Store) openSegment(l *taskLog) error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	file, err := os.OpenFile(l.getPath(l.length), flags, 0o600)
	if errors.Is(err, fs.ErrNotExist) && l.owner.user != unknownUser {
		err = os.Mkdir(l.owner.directory, 0o700)
		if err == nil {
			file, err = os.OpenFile(l.getPath(l.length), flags, 0o600)
		}
	}
	if err != nil {
		return err
	}
	l.file = file
	s.addSegment(l, segment{start: l.length})
	return nil
}

// markDroppedEnd records the length of l in an empty segment, which needs no data block, so that a later store also
// reports the gap. If the segment cannot be created, markDroppedEnd raises maxPrunedApp instead.
func (s *Store) markDroppedEnd(l *taskLog) {
	if s.openSegment(l) != nil {
		_ = s.raiseMaxPrunedApp(l.id.App) // On an error, l.length is still available in memory.
	}
	l.closeSegment()
}
