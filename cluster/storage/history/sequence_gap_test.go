package history

import (
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
)

func TestEventsAreEvictedAcrossSequenceGap(t *testing.T) {
	s := newEmptyStore(t, Limits{Events: 3})
	postRestoreRecord := messages.NewRecord(messages.OpEvent, messages.Restore, &messages.Event{Sequence: 1000})
	addCommit(s, newEventRecord(1, "ann"), newEventRecord(1, "ann"), postRestoreRecord, newEventRecord(1, "ann"))
	assertEvents(t, s, EventQuery{}, 2, 1000, 1001)
	addCommit(s, newEventRecord(1, "ann"), newEventRecord(1, "ann"))
	assertEvents(t, s, EventQuery{App: 1}, 1001, 1002, 1003)
}
