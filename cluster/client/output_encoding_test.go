package client

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestOutputEncodingRoundTripsAndRejectsTruncation(t *testing.T) {
	outputs := []Output{
		{Chunks: []Chunk{{Data: []byte("\xff\x00a")}, {Dropped: 7}, {Stderr: true, Rank: 2, Data: []byte("b")}}, Next: 11},
		{Chunks: []Chunk{}, Error: &Error{CodeUnanswered, "no response"}},
		{Chunks: []Chunk{{Data: []byte("c")}, {Exit: &RankExit{ExitCode: 3, Cause: CauseExit}}}, Next: 2, End: true},
	}
	var encoding bytes.Buffer
	testutil.RequireNoError(t, EncodeOutputs(&encoding, outputs))
	decodedOutputs := testutil.Must(decodeOutputs(bytes.NewReader(encoding.Bytes()), new([]byte)))
	testutil.AssertEqual(t, "the difference", cmp.Diff(outputs, decodedOutputs), "")
	for length := range encoding.Len() {
		_, err := decodeOutputs(bytes.NewReader(encoding.Bytes()[:length]), new([]byte))
		testutil.AssertError(t, err, "EOF")
	}
}
