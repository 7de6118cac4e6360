package actors

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTimerSetWakesEachMailboxAtItsLatestDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timers := newTimerSet(time.Now)
		mailboxes := make([]mailbox, 5)
		for index := range mailboxes {
			mailboxes[index].isScheduled = true // A scheduled mailbox needs no worker pool.
			timers.setTimer(&mailboxes[index], time.Second)
		}
		timers.stopTimer(&mailboxes[0])
		timers.setTimer(&mailboxes[4], time.Hour)
		timers.setTimer(&mailboxes[4], time.Minute)
		timers.setTimer(&mailboxes[2], 1<<63-1)
		for _, step := range []struct {
			duration time.Duration
			expected [5]bool
		}{
			{time.Second - 1, [5]bool{}},
			{timerResolution + 1, [5]bool{1: true, 3: true}},
			{time.Minute, [5]bool{4: true}},
			{2 * time.Hour, [5]bool{}},
		} {
			time.Sleep(step.duration)
			synctest.Wait()
			var isAwake [5]bool
			for index := range mailboxes {
				mailboxes[index].updateAndSchedule(func() {
					isAwake[index], mailboxes[index].isWakePending = mailboxes[index].isWakePending, false
				})
			}
			if isAwake != step.expected {
				t.Errorf("after a further %s the woken mailboxes are %v, expected %v", step.duration, isAwake, step.expected)
			}
		}
		timers.stopTimer(&mailboxes[2])
		if len(timers.buckets) != 0 {
			t.Errorf("%d buckets remain, expected none", len(timers.buckets))
		}
	})
}
