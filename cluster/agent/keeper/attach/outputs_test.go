package attach

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const pipeBytes = 64 << 10

// mockPipe is a mock of a task's pipe, which is read unless it is paused.
type mockPipe struct {
	*Output
	isPaused bool
}

// newTestOutputs returns an Outputs whose log reader reports all output as dropped.
func newTestOutputs() *Outputs {
	return NewOutputs(func(_ context.Context, request *messages.ReadOutput) *messages.Output {
		return &messages.Output{Chunks: []messages.OutputChunk{{DroppedBytes: 1}}, NextOffset: request.Offset + 1}
	})
}

func openMockPipe(outputs *Outputs, app messages.AppID, serial messages.Serial) *mockPipe {
	s := &mockPipe{Output: outputs.Open(messages.ContainerID{App: app, Serial: serial})}
	s.SetFlowControl(func(isPaused bool) { s.isPaused = isPaused })
	return s
}

// fillWindow writes until the source is paused, or has written twice its window, and returns the byte count.
func (s *mockPipe) fillWindow() (byteCount int) {
	for data := make([]byte, pipeBytes); !s.isPaused && byteCount < 2*maxWindow; byteCount += pipeBytes {
		s.Append(false, data)
	}
	return byteCount
}

func (s *mockPipe) read(offset int64) *messages.Output {
	return s.outputs.Read(context.Background(), &messages.ReadStream{Container: s.id, Offset: offset, MaxBytes: 1 << 20})
}

func sendHeartbeats(outputs *Outputs, duration time.Duration) {
	for range duration / (2 * time.Second) {
		time.Sleep(2 * time.Second)
		outputs.RecordServerContact()
	}
}

func TestReadResumesAtAnyOffsetAndCanBeRepeated(t *testing.T) {
	s := openMockPipe(newTestOutputs(), 1, 1)
	s.Append(false, []byte("abc"))
	s.Append(true, []byte("de"))
	s.Append(false, []byte("f"))
	s.Close()
	for _, offset := range []int64{0, 0, 2, 2, 4} {
		response := s.read(offset)
		var outputBytes []byte
		for _, chunk := range response.Chunks {
			if chunk.IsStderr {
				chunk.Data = bytes.ToUpper(chunk.Data)
			}
			outputBytes = append(outputBytes, chunk.Data...)
		}
		if expected := "abcDEf"[offset:]; string(outputBytes) != expected || response.NextOffset != 6 || !response.IsEnd {
			t.Errorf("offset %d: read %q in %v, expected %q and the end", offset, outputBytes, response, expected)
		}
	}
	s.outputs.Ack(&messages.AckStream{Container: s.id, Offset: 6})
	if s.outputs.usedBytes != 0 || len(s.outputs.jobs) != 0 {
		t.Errorf("%d bytes and %d jobs remain after the last acknowledgement", s.outputs.usedBytes, len(s.outputs.jobs))
	}
}

func TestFullWindowPausesPipeUntilAcknowledged(t *testing.T) {
	s := openMockPipe(newTestOutputs(), 1, 1)
	if byteCount := s.fillWindow(); byteCount != maxWindow {
		t.Fatalf("paused after %d bytes, expected %d", byteCount, maxWindow)
	}
	nextOffset := s.read(0).NextOffset
	if !s.isPaused || nextOffset != 1<<20 {
		t.Fatalf("after an unacknowledged read of %d bytes: paused=%t", nextOffset, s.isPaused)
	}
	s.read(nextOffset)
	if s.isPaused {
		t.Error("the source is still paused after an acknowledgement")
	}
}

func TestBudgetsBoundManyTasksAndJobs(t *testing.T) {
	const taskCount = 40
	for _, c := range []struct {
		jobCount messages.AppID
		budget   int64
	}{{1, jobBudget}, {taskCount, nodeBudget}} {
		outputs := newTestOutputs()
		var lastPipe *mockPipe
		for serial := range messages.Serial(taskCount) {
			lastPipe = openMockPipe(outputs, messages.AppID(serial)%c.jobCount, serial)
			lastPipe.fillWindow()
		}
		if limit := c.budget + taskCount*2*minWindow; outputs.usedBytes > limit {
			t.Errorf("%d jobs buffer %d bytes, expected at most %d", c.jobCount, outputs.usedBytes, limit)
		}
		drainSignal := lastPipe.Close()
		if drainSignal == nil {
			t.Fatalf("with %d jobs over budget, a task may end with unread output", c.jobCount)
		}
		outputs.Ack(&messages.AckStream{Container: lastPipe.id, Offset: lastPipe.read(0).NextOffset})
		<-drainSignal
	}
}

func TestJobDetachesAfterOneMinuteWithActiveServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outputs := newTestOutputs()
		s := openMockPipe(outputs, 1, 1)
		s.fillWindow()
		for range 10 {
			sendHeartbeats(outputs, 50*time.Second)
			// An Ack for any container of the job resets the job's clientIdleTime.
			outputs.Ack(&messages.AckStream{Container: messages.ContainerID{App: 1, Serial: 99}})
		}
		sendHeartbeats(outputs, 30*time.Second)
		time.Sleep(time.Hour) // No server is active.
		sendHeartbeats(outputs, 30*time.Second)
		if !s.isPaused {
			t.Fatal("detached before a minute of absence with an active server")
		}
		sendHeartbeats(outputs, 4*time.Second)
		secondPipe := openMockPipe(outputs, 1, 2)
		s.fillWindow()
		if secondPipe.fillWindow() < 2*maxWindow || s.isPaused || outputs.usedBytes != 0 {
			t.Fatalf("after a minute of absence: paused=%t, %d bytes buffered", s.isPaused, outputs.usedBytes)
		}
		if response := s.read(0); response.Chunks[0].DroppedBytes == 0 {
			t.Errorf("a reconnecting client received %v, expected the log's gap", response)
		}
		s.fillWindow()
		if !s.isPaused {
			t.Error("the job did not attach again when its client returned")
		}
	})
}
