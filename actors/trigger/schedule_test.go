package trigger

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// A trigger uses the zero Schedule to detect a timing that this server cannot parse.
func TestInvalidTimingReturnsZeroSchedule(t *testing.T) {
	for _, timing := range []messages.Timing{{}, {Cron: "0 25 * * *"}, {Cron: "@daily", Zone: "Mars/Olympus"},
		{Interval: 1}} {
		if schedule, err := NewSchedule(&timing); err == nil || schedule != (Schedule{}) {
			t.Errorf("timing %s yields schedule %v and error %v, expected the zero Schedule and an error", &timing, schedule, err)
		}
	}
}

func TestListLatestMatchesForwardIteration(t *testing.T) {
	start := messages.TimeOf(time.Date(2026, time.October, 23, 0, 0, 0, 0, time.UTC))
	r := rand.New(rand.NewPCG(1, 0))
	for _, timing := range []messages.Timing{
		{Cron: "*/7 2,3,20 * * *", Zone: "Europe/Berlin"}, {Cron: "* 0 12 ? * SAT"}, {Cron: "@yearly"},
		{Interval: 11*time.Minute + time.Millisecond, AnchorTime: start}, {FireTime: start.Add(30 * time.Hour)},
	} {
		schedule, err := NewSchedule(&timing)
		testutil.RequireNoError(t, err)
		for range 100 {
			startTime := start.Add(time.Duration(r.IntN(48*60)) * time.Minute)
			endTime, maxCount := startTime.Add(time.Duration(r.IntN(48*60))*time.Minute), r.IntN(80)
			var dueTimes []messages.Time
			for dueTime := schedule.Next(startTime); dueTime != 0 && dueTime <= endTime; dueTime = schedule.Next(dueTime) {
				dueTimes = append(dueTimes, dueTime)
			}
			if actual, expected := schedule.listLatestDueTimes(startTime, endTime,
				maxCount), dueTimes[max(0, len(dueTimes)-maxCount):]; !slices.Equal(actual, expected) {
				t.Fatalf("%s from %s to %s: actual %v, expected %v", &timing, startTime, endTime, actual, expected)
			}
		}
	}
}
