package trigger

import (
	"bytes"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

// FuzzTrimEncodedRuns encodes one run for each input line, because trimEncodedRuns only receives valid encodings.
func FuzzTrimEncodedRuns(f *testing.F) {
	f.Add("", uint8(1))
	f.Add("a\nb\n", uint8(0))
	f.Add("a\n\n\x0a\x7f\nc", uint8(2))
	f.Add("a\n"+strings.Repeat("its size takes two bytes ", 8)+"\nb", uint8(1))
	f.Add("a\nb", uint8(200))
	f.Fuzz(func(t *testing.T, reasons string, maxCount uint8) {
		var runs []messages.Run
		for reason := range strings.Lines(reasons) {
			runs = append(runs, messages.Run{Number: messages.RunNumber(len(runs)), Reason: reason})
		}
		expected := messages.Encode(&messages.RunList{Runs: runs[max(0, len(runs)-int(maxCount)):]})
		if actual := trimEncodedRuns(messages.Encode(&messages.RunList{Runs: runs}), int(maxCount)); !bytes.Equal(actual, expected) {
			t.Errorf("the last %d of %d runs are %x, not %x", maxCount, len(runs), actual, expected)
		}
	})
}
