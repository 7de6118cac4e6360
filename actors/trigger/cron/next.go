package cron

import (
	"math/bits"
	"time"
)

// maxOffsetChange exceeds the largest single change of UTC offset in any time zone.
const maxOffsetChange = 48 * time.Hour

// Expression is a parsed cron expression: a set of wall-clock times. Each uint64 is a bitmask.
type Expression struct {
	seconds, minutes, hours, months uint64
	years                           bitset
	days                            dayMatcher
	// hasWildcardTime is set if the minute or hour field is a wildcard.
	hasWildcardTime bool
}

// Next returns the first matching time in zone that is later than startTime, or the zero time if there is none.
//
// At a change of UTC offset, a skipped fixed time fires once at the end of the gap, and a repeated fixed time fires
// only at its first occurrence. A wildcard minute or hour fires whenever the wall clock matches.
func (e *Expression) Next(startTime time.Time, zone *time.Location) time.Time {
	// Each iteration searches one interval in which the zone's UTC offset is constant.
	for t := startTime.Truncate(time.Second).Add(time.Second).In(zone); ; {
		start, end := t.ZoneBounds()
		if !end.IsZero() && !end.After(t) {
			end = t.Add(time.Hour) // After the last listed transition, ZoneBounds ends a leap year one day early.
		}
		offset := getUTCOffset(t)
		wallStart := t.UTC().Add(offset)
		if !e.hasWildcardTime && !start.IsZero() {
			// Resume at the wall-clock time of the transition, which includes a gap and excludes a repeated interval.
			if transitionTime := start.UTC().Add(getUTCOffset(start.Add(-time.Second))); t.Equal(start) ||
				transitionTime.After(wallStart) {
				wallStart = transitionTime
			}
		}
		wallTime := e.findNextWallTime(wallStart)
		nextTime := maxTime(t, wallTime.Add(-offset))
		switch {
		case !wallTime.IsZero() && (end.IsZero() || nextTime.Before(end)):
			return nextTime.In(zone)
		case !end.IsZero() && end.Sub(t) < maxOffsetChange:
			t = end // The transition may set the clock back to wall-clock times that were not searched.
		case wallTime.IsZero():
			return time.Time{}
		default:
			t = maxTime(end, nextTime.Add(-maxOffsetChange)).In(zone)
		}
	}
}

func getUTCOffset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

func maxTime(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// findNextWallTime returns the first match at or after wallStart, or the zero time. Wall-clock times are represented in
// UTC.
func (e *Expression) findNextWallTime(wallStart time.Time) time.Time {
	year, month, day := wallStart.Date()
	hour, minute, second := wallStart.Clock()
	if year < FirstYear {
		year, month, day, hour, minute, second = FirstYear, time.January, 1, 0, 0, 0
	}
	for ; year <= LastYear; day, hour, minute, second = 1, 0, 0, 0 {
		if e.years.has(year-FirstYear) && e.months>>month&1 != 0 {
			days := e.days.computeMonthMask(year, month)
			for match := findNextBit(days, day); match != noBit; match = findNextBit(days, match+1) {
				if match > day {
					hour, minute, second = 0, 0, 0
				}
				if timeOfDay, found := e.findNextTimeOfDay(hour, minute, second); found {
					return time.Date(year, month, match, 0, 0, 0, 0, time.UTC).Add(timeOfDay)
				}
			}
		}
		month++
		if month > time.December {
			year, month = year+1, time.January
		}
	}
	return time.Time{}
}

// findNextTimeOfDay returns the first match at or after hour:minute:second, as an offset from midnight.
func (e *Expression) findNextTimeOfDay(hour, minute, second int) (time.Duration, bool) {
	for h := findNextBit(e.hours, hour); h != noBit; h = findNextBit(e.hours, h+1) {
		if h > hour {
			minute, second = 0, 0
		}
		for m := findNextBit(e.minutes, minute); m != noBit; m = findNextBit(e.minutes, m+1) {
			if m > minute {
				second = 0
			}
			if s := findNextBit(e.seconds, second); s != noBit {
				return time.Duration((h*60+m)*60+s) * time.Second, true
			}
		}
	}
	return 0, false
}

const noBit = 64

// findNextBit returns the index of the lowest set bit of mask that is at least n, or noBit.
func findNextBit(mask uint64, n int) int { return bits.TrailingZeros64(mask >> n << n) }
