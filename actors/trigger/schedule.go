package trigger

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/messages"
)

// minInterval is the minimum value of --every.
const minInterval = 100 * time.Millisecond

// Schedule computes the due times of a Timing. The zero value has no due times.
type Schedule struct {
	expression *cron.Expression
	zone       *time.Location
	interval   messages.Duration
	// firstDue is the time of --at, or the anchor of --every.
	firstDue messages.Time
}

// NewSchedule validates timing and returns its Schedule.
func NewSchedule(timing *messages.Timing) (s Schedule, err error) {
	kinds := slices.DeleteFunc([]bool{timing.Cron != "", timing.Interval != 0, timing.FireTime != 0}, func(isSet bool) bool {
		return !isSet
	})
	if len(kinds) != 1 {
		return s, messages.Invalid("the trigger has %d schedules; pass exactly one of --cron, --every and --at",
			len(kinds))
	}
	s.zone, err = cron.LoadZone(timing.Zone)
	if err != nil {
		return s, err
	}
	switch {
	case timing.Cron != "":
		s.expression, err = cron.ParseStoredExpression(timing.Cron)
	case timing.FireTime != 0:
		s.firstDue = timing.FireTime
	case timing.Interval < minInterval || timing.Interval > messages.MaxDuration:
		err = messages.Invalid("--every is %s; it must be between %s and 100 years",
			messages.FormatDuration(timing.Interval),
			minInterval)
	default:
		s.interval, s.firstDue = timing.Interval, timing.AnchorTime
	}
	if err != nil {
		return Schedule{}, err
	}
	return s, nil
}

// Next returns the first due time later than startTime, or zero.
func (s *Schedule) Next(startTime messages.Time) messages.Time {
	switch {
	case s.expression != nil:
		return messages.TimeOf(s.expression.Next(startTime.Std(), s.zone))
	case startTime < s.firstDue:
		return s.firstDue
	case s.interval > 0:
		return startTime.Add(s.interval - startTime.Sub(s.firstDue)%s.interval)
	}
	return 0
}

// findFirstDueTime returns the first due time in (startTime, endTime], or zero.
func (s *Schedule) findFirstDueTime(startTime, endTime messages.Time) messages.Time {
	if nextDue := s.Next(startTime); nextDue <= endTime {
		return nextDue
	}
	return 0
}

// findLastDueTime returns the latest due time in (startTime, endTime], or zero. It bisects the interval, so its cost is
// logarithmic.
func (s *Schedule) findLastDueTime(startTime, endTime messages.Time) messages.Time {
	lastDue := s.findFirstDueTime(startTime, endTime)
	for lastDue != 0 {
		nextDue := s.findFirstDueTime(lastDue, endTime)
		if nextDue == 0 {
			break
		}
		lastDue = nextDue
		midpoint := lastDue + (endTime-lastDue)/2
		if laterDue := s.findFirstDueTime(midpoint, endTime); laterDue != 0 {
			lastDue = laterDue
		} else {
			endTime = midpoint
		}
	}
	return lastDue
}

// listLatestDueTimes returns the last maxCount due times in (startTime, endTime], oldest first.
func (s *Schedule) listLatestDueTimes(startTime, endTime messages.Time, maxCount int) []messages.Time {
	var dueTimes []messages.Time
	for windowSize := endTime - startTime; len(dueTimes) < maxCount; {
		// Most schedules are periodic, so the previous gap is a good estimate.
		dueTime := s.findLastDueTime(max(startTime, endTime-windowSize), endTime)
		if dueTime == 0 {
			dueTime = s.findLastDueTime(startTime, endTime)
			if dueTime == 0 {
				break
			}
		}
		dueTimes, windowSize, endTime = append(dueTimes, dueTime), endTime+1-dueTime, dueTime-1
	}
	slices.Reverse(dueTimes)
	return dueTimes
}

// newSpan returns a copy of template that covers the due times from firstDue through lastDue.
func newSpan(timing messages.Timing, firstDue, lastDue messages.Time, template messages.Run) messages.Run {
	template.DueTime, template.LastDueTime, template.Timing = firstDue, 0, nil
	if lastDue > firstDue {
		template.LastDueTime, template.Timing = lastDue, &timing
	}
	return template
}

// splitSpan splits run into the due times up to cutoff and the due times after cutoff. Either result may be nil.
func splitSpan(run messages.Run, cutoff messages.Time) (earlierSpan, laterSpan *messages.Run) {
	switch {
	case cutoff < run.DueTime:
		return nil, &run
	case cutoff >= run.LastDueTime:
		return &run, nil
	}
	schedule, _ := NewSchedule(run.Timing) // The timing was validated before it was stored.
	return new(newSpan(*run.Timing, run.DueTime, max(run.DueTime, schedule.findLastDueTime(run.DueTime, cutoff)), run)),
		new(newSpan(*run.Timing, min(run.LastDueTime, schedule.Next(cutoff)), run.LastDueTime, run))
}
