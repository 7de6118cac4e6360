package output

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func newContainerID(app messages.AppID, serial messages.Serial) messages.ContainerID {
	return messages.ContainerID{Cluster: 0xabc, App: app, Serial: serial}
}

func mustOpen(t *testing.T, dir string) *Store {
	s, err := Open(dir)
	testutil.RequireNoError(t, err)
	return s
}

func (s *Store) writeTextLog(id messages.ContainerID, logText string) {
	s.BeginLog(id)
	s.Append(id, false, []byte(logText))
	s.EndLog(id)
}

func readChunks(t *testing.T, s *Store, id messages.ContainerID, offset int64) (chunks []messages.OutputChunk) {
	for {
		response := s.Read(t.Context(), &messages.ReadOutput{Container: id, Offset: offset})
		if response.ProtoSize() > 3*maxSegmentSize || !response.IsEnd && response.NextOffset <= offset {
			t.Fatalf("the response for offset %d has %d bytes and Next=%d", offset, response.ProtoSize(),
				response.NextOffset)
		}
		chunks, offset = append(chunks, response.Chunks...), response.NextOffset
		if response.IsEnd {
			return chunks
		}
	}
}

func measureStoreSize(t *testing.T, dir string) (size int64) {
	unownedPaths, _ := filepath.Glob(dir + "/app-*")
	ownedPaths, _ := filepath.Glob(dir + "/*/app-*")
	for _, path := range append(unownedPaths, ownedPaths...) {
		info, err := os.Stat(path)
		testutil.RequireNoError(t, err)
		size += info.Size()
	}
	return size
}

func TestEveryByteIsStoredAtItsOffsetOrCountedAsDropped(t *testing.T) {
	for seed := range uint64(30) {
		random, dir, id := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), newContainerID(1, 1)
		s, limit := mustOpen(t, dir), int64(4096<<random.IntN(5))
		s.SetLimits(limit, 0)
		s.BeginLog(id)
		var writtenBytes []byte
		for i := range 1 + random.IntN(60) {
			// The lowest bit of each byte identifies its stream.
			data := bytes.Repeat([]byte{byte(2*i + random.IntN(2))}, 1+random.IntN(1<<random.IntN(14)))
			s.Append(id, data[0]&1 == 1, data)
			writtenBytes = append(writtenBytes, data...)
		}
		if tail := s.ReadTail(id, 100); !bytes.Equal(tail, writtenBytes[max(0, len(writtenBytes)-100):]) {
			t.Fatalf("seed %d: the tail is %v", seed, tail)
		}
		s.EndLog(id)
		if measureStoreSize(t, dir) > limit {
			t.Fatalf("seed %d: %d bytes are kept under a bound of %d", seed, measureStoreSize(t, dir), limit)
		}
		for _, s := range []*Store{s, mustOpen(t, dir)} {
			position := random.Int64N(int64(len(writtenBytes)))
			for _, chunk := range readChunks(t, s, id, position) {
				if !bytes.HasPrefix(writtenBytes[position:], chunk.Data) ||
					chunk.DroppedBytes == 0 && chunk.IsStderr != (chunk.Data[0]&1 == 1) {
					t.Fatalf("seed %d: the chunk at %d is wrong", seed, position)
				}
				if chunk.DroppedBytes > 0 && int64(len(writtenBytes)) < limit/2 {
					t.Fatalf("seed %d: output within the bound was dropped", seed)
				}
				position += int64(len(chunk.Data)) + chunk.DroppedBytes
			}
			if position != int64(len(writtenBytes)) {
				t.Fatalf("seed %d: reading ends at %d of %d", seed, position, len(writtenBytes))
			}
		}
	}
}

func TestOldestLogIsEvictedFirst(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	s.SetLimits(0, 10_000)
	for app := range messages.AppID(20) {
		s.writeTextLog(newContainerID(app+1, 1), strings.Repeat("x", 1000))
	}
	if size := measureStoreSize(t, dir); size > 10_000 {
		t.Errorf("%d bytes are kept", size)
	}
	testutil.RequireNoError(t, s.Close())
	s = mustOpen(t, dir)
	oldestChunks, newestChunks := readChunks(t, s, newContainerID(1, 1), 0), readChunks(t, s, newContainerID(20, 1), 0)
	if oldestChunks[0].DroppedBytes != 1000 || len(newestChunks[0].Data) != 1000 {
		t.Errorf("the oldest is %v, and the newest has %d bytes", oldestChunks, len(newestChunks[0].Data))
	}
}

func TestFailedWriteIsReportedAsDropped(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "output")
	s := mustOpen(t, dir)
	os.Remove(dir)
	s.writeTextLog(newContainerID(1, 1), "lost")
	if chunks := readChunks(t, s, newContainerID(1, 1), 0); len(chunks) != 1 || chunks[0].DroppedBytes != 4 {
		t.Errorf("the output is %v", chunks)
	}
}

func TestReadWaitsForUnknownContainerUntilTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := mustOpen(t, t.TempDir())
		time.AfterFunc(time.Second, func() { s.writeTextLog(newContainerID(1, 1), "hi") })
		response := s.Read(t.Context(), &messages.ReadOutput{Container: newContainerID(1, 1), ShouldWait: true})
		if string(response.Chunks[0].Data) != "hi" {
			t.Errorf("the waiting reader received %v, expected the output", response)
		}
		unknownRequest := &messages.ReadOutput{Container: newContainerID(1, 2)}
		if s.Read(t.Context(), unknownRequest).IsEnd {
			t.Error("the log of an unknown container ended before arrivalTimeout")
		}
		time.Sleep(arrivalTimeout)
		if !s.Read(t.Context(), unknownRequest).IsEnd {
			t.Error("the log of an unknown container has not ended after arrivalTimeout")
		}
	})
}
