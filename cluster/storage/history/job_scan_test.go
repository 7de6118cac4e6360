package history

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestJobsAreListedByInterval(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	getTime := func(hour int) messages.Time { return messages.Time(time.Duration(hour) * time.Hour) }
	// Job N is submitted at hour N. The jobs are in order of their end.
	for _, job := range []struct{ id, endHour int }{{2, 3}, {4, 5}, {3, 7}, {1, 8}, {5, 9}} {
		addCommit(s, newJobRecord(messages.AppSummary{
			ID: messages.AppID(job.id), State: messages.Succeeded,
			SubmitTime: getTime(job.id), EndTime: getTime(job.endHour),
		}))
	}
	assertApps(t, s, messages.ListApps{StartTime: getTime(6)}, 5, 3, 1)
	assertApps(t, s, messages.ListApps{StartTime: getTime(6), BeforeId: 5, Limit: 1}, 3)
	assertApps(t, s, messages.ListApps{StartTime: getTime(6), AfterId: 1}, 5, 3)
	assertApps(t, s, messages.ListApps{StartTime: getTime(4), EndTime: getTime(3)}, 3, 1)
	assertApps(t, s, messages.ListApps{StartTime: getTime(10)})
}

func TestListUntilSkipsNewerJobsAndFindsReservedIDs(t *testing.T) {
	s := newEmptyStore(t, DefaultLimits)
	// Job 300 has a reserved id, and was submitted last.
	for id, submitTime := range map[messages.AppID]messages.Time{1: 10, 300: 90, 600: 20, 601: 30, 5000: 40} {
		addCommit(s, newJobRecord(messages.AppSummary{ID: id, SubmitTime: submitTime}))
	}
	assertApps(t, s, messages.ListApps{EndTime: 20}, 600, 1)
	assertApps(t, s, messages.ListApps{EndTime: 30, BeforeId: 601}, 600, 1)
	assertApps(t, s, messages.ListApps{EndTime: 90}, 5000, 601, 600, 300, 1)
	assertApps(t, s, messages.ListApps{EndTime: 5})
	testutil.RequireNoError(t, s.runQuery(func(buckets tables) error {
		testutil.AssertEqual(t, "the id limit", buckets.getIDLimit(&messages.ListApps{EndTime: 20}), 3*idsPerGroup)
		return nil
	}))
}
