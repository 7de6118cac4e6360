//go:build linux

package attach

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func newTestInput(t *testing.T) *Input {
	input, err := NewInput()
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { input.Close() })
	return input
}

func TestRepeatedWritesAreIdempotent(t *testing.T) {
	input := newTestInput(t)
	for _, c := range []struct {
		request      messages.WriteStdin
		expectedCode messages.Code
	}{
		{messages.WriteStdin{WriterId: "a", Data: []byte("abc")}, ""},
		{messages.WriteStdin{WriterId: "a", Data: []byte("abc")}, ""},
		{messages.WriteStdin{WriterId: "b", Offset: 3, IsEOF: true}, messages.CodeConflict},
		{messages.WriteStdin{WriterId: "a", Offset: 4, IsEOF: true}, messages.CodeInvalid},
		{messages.WriteStdin{WriterId: "a", Offset: 1, Data: []byte("bcde"), IsEOF: true}, ""},
		{messages.WriteStdin{WriterId: "a", Offset: 5, Data: []byte("late")}, ""},
	} {
		var code messages.Code
		if _, err := input.Write(t.Context(), &c.request); err != nil {
			code = messages.AsFailure(err).Code
		}
		if code != c.expectedCode {
			t.Errorf("%v: the code is %q, expected %q", &c.request, code, c.expectedCode)
		}
	}
	buffer := make([]byte, 100)
	for _, expected := range []string{"abcde", ""} {
		if byteCount, err := unix.Read(input.reader, buffer); err != nil || string(buffer[:byteCount]) != expected {
			t.Errorf("read %q, %v; expected %q", buffer[:max(0, byteCount)], err, expected)
		}
	}
}

func TestFullPipeCausesShortWriteWithoutEOF(t *testing.T) {
	input := newTestInput(t)
	request := &messages.WriteStdin{WriterId: "a", Data: make([]byte, 4<<20), IsEOF: true}
	status := &messages.StdinStatus{}
	for status.NextOffset == 0 {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		status, _ = input.Write(ctx, request)
		cancel()
	}
	if status.NextOffset == int64(len(request.Data)) || status.IsClosed || status.ConsumedBytes != 0 {
		t.Errorf("the status is %v, expected a short write that leaves the pipe open", status)
	}
	testutil.Must(unix.Read(input.reader, make([]byte, 7)))
	testutil.AssertEqual(t, "the consumed byte count", input.Close(), 7)
}
