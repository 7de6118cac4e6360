package messages_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestParseTimeLimitSignal(t *testing.T) {
	for _, inputText := range []string{"USR2@90s", "sigusr2@1m30s", "12@90s"} {
		signal := testutil.Must(messages.ParseTimeLimitSignal(inputText, ""))
		expected := messages.TimeLimitSignal{Signal: "USR2", Target: messages.SignalAll, LeadTime: 90 * time.Second}
		testutil.AssertEqual(t, inputText, *signal, expected)
		testutil.AssertEqual(t, "the send time", signal.GetSendTime(10*time.Minute), 510*time.Second)
		testutil.AssertEqual(t, "the send time under a short limit", signal.GetSendTime(time.Minute), 30*time.Second)
	}
	for inputText, expected := range map[string]string{
		"": "SIGNAL@DURATION", "USR2": "SIGNAL@DURATION", "USR2@90": "not a duration", "0@1s": "not a signal",
		"@1s": "not a signal", "USR2@never": "100 years",
	} {
		_, err := messages.ParseTimeLimitSignal(inputText, "main")
		testutil.AssertError(t, err, expected)
	}
}
