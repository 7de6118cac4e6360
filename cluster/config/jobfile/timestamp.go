package jobfile

import (
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/messages"
)

// ParseTimestamp parses timeText as a date and time with a UTC offset, or as a local date and time in zone. It returns
// false if timeText is neither.
func ParseTimestamp(timeText string, zone *time.Location) (time.Time, bool) {
	normalizedText := strings.Replace(strings.ToUpper(strings.TrimSpace(timeText)), " ", "T", 1)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if wallTime, err := time.Parse(layout, normalizedText); err == nil {
			return resolveWallTime(wallTime, zone), true
		}
		for _, offsetLayout := range []string{"Z07:00", " Z07:00", "Z0700", " Z0700", " UTC"} {
			if instant, err := time.Parse(layout+offsetLayout, normalizedText); err == nil && layout != time.DateOnly {
				return instant, true
			}
		}
	}
	return time.Time{}, false
}

// resolveWallTime returns the instant at which the clocks of zone show wallTime. It follows the daylight-saving rules of
// a cron expression, because time.Date resolves a skipped or repeated time differently east and west of Greenwich.
func resolveWallTime(wallTime time.Time, zone *time.Location) time.Time {
	expression, err := cron.Parse(wallTime.Format("5 4 15 2 1 ? 2006"))
	if err != nil { // The year is outside the range of cron expressions.
		_, offsetSeconds := wallTime.In(zone).Zone()
		return wallTime.Add(-time.Duration(offsetSeconds) * time.Second)
	}
	return expression.Next(wallTime.AddDate(0, 0, -2), zone)
}

// ParseTime parses a trigger's timestamp, by default in the zone zoneName.
func ParseTime(timeText, zoneName string) (time.Time, error) {
	zone, err := cron.LoadZone(zoneName)
	if err != nil {
		return time.Time{}, err
	}
	instant, isValid := ParseTimestamp(timeText, zone)
	if !isValid {
		return time.Time{}, messages.Invalid(
			"%.100q is not a valid timestamp; expected 2030-01-31T12:00:00Z or '2030-01-31 12:00'", timeText)
	}
	if year := instant.In(zone).Year(); year < cron.FirstYear || year > cron.LastYear {
		return time.Time{}, messages.Invalid("%q is not between the years %d and %d", timeText,
			cron.FirstYear, cron.LastYear)
	}
	return instant, nil
}

// ParseStartTime accepts a timestamp, by default in the local time zone, a duration from now, or the word now.
func ParseStartTime(value string) (time.Time, error) {
	if strings.EqualFold(value, "now") {
		return time.Now(), nil
	}
	if delay, err := messages.ParseDuration(value); err == nil && delay != messages.Never {
		return time.Now().Add(delay), nil
	}
	if startTime, isValid := ParseTimestamp(value, time.Local); isValid {
		return startTime, nil
	}
	return time.Time{}, messages.Invalid("%q is neither a timestamp nor a duration; use a value such as "+
		"'2030-01-31 12:00', 2030-01-31T12:00:00Z, or 2h for two hours from now", value)
}
