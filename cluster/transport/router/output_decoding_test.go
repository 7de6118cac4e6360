package router

import (
	"reflect"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestDecodeResponseMatchesGeneratedDecoder(t *testing.T) {
	output := &messages.Output{NextOffset: 1 << 40, IsEnd: true, Chunks: []messages.OutputChunk{
		{Data: []byte("stdout")}, {IsStderr: true, Data: []byte("stderr"), Rank: 3}, {DroppedBytes: 7}, {},
		{Data: []byte{0}, Rank: 3, ExitResult: &messages.Result{ExitCode: 2, Message: "failed"}},
	}}
	body := messages.Encode(output)
	for length := range len(body) + 1 {
		envelope := messages.Envelope{Tag: output.MessageTag(), Body: body[:length]}
		expected, expectedErr := envelope.Decode()
		actual, err := decodeResponse(&envelope)
		if (err == nil) != (expectedErr == nil) || err == nil && !reflect.DeepEqual(actual, expected) {
			t.Errorf("the first %d bytes decode to %v, %v; expected %v, %v", length, actual, err, expected, expectedErr)
		}
	}
}
