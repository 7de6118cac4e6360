package syntax

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// TimeLayout is the layout of the times that Slurm's commands print.
const TimeLayout = "2006-01-02T15:04:05"

// Direction selects the day of a time of day that has no date.
type Direction int

// The values of Direction: Future selects the next occurrence, and Past the latest one.
const (
	Future Direction = iota
	Past
)

// ParseTime parses a time in the location of now: now[{+|-}COUNT[UNIT]], today, tomorrow, a named or numeric time of
// day, or a date with an optional time of day.
func ParseTime(timeText string, now time.Time, direction Direction) (time.Time, error) {
	lowerText := strings.ToLower(strings.TrimSpace(timeText))
	if offsetText, isRelative := strings.CutPrefix(lowerText, "now"); isRelative {
		if offset, isValid := parseOffset(offsetText); isValid {
			return now.Add(offset), nil
		}
	}
	switch lowerText {
	case "today":
		return combineDateAndClock(now, time.Time{}), nil
	case "tomorrow":
		return combineDateAndClock(now.AddDate(0, 0, 1), time.Time{}), nil
	}
	if clock, isValid := parseClock(lowerText); isValid {
		result := combineDateAndClock(now, clock)
		switch {
		case direction == Future && result.Before(now.Truncate(time.Minute)):
			result = result.AddDate(0, 0, 1)
		case direction == Past && result.After(now):
			result = result.AddDate(0, 0, -1)
		}
		return result, nil
	}
	if result, isValid := parseDate(strings.ToUpper(lowerText), now); isValid {
		return result, nil
	}
	return time.Time{}, fmt.Errorf("%.100q is not a time such as 2027-01-31T18:00, 18:00, tomorrow or now+2hours", timeText)
}

func combineDateAndClock(date, clock time.Time) time.Time {
	year, month, dayOfMonth := date.Date()
	return time.Date(year, month, dayOfMonth, clock.Hour(), clock.Minute(), clock.Second(), 0, date.Location())
}

func parseOffset(offsetText string) (time.Duration, bool) {
	if offsetText == "" {
		return 0, true
	}
	countText := strings.TrimRight(offsetText, "abcdefghijklmnopqrstuvwxyz")
	unit, isKnownUnit := map[string]time.Duration{
		"": time.Second, "second": time.Second, "minute": time.Minute, "hour": time.Hour, "day": day, "week": 7 * day,
	}[strings.TrimSuffix(offsetText[len(countText):], "s")]
	count, err := strconv.ParseInt(countText, 10, 32)
	hasSign := offsetText[0] == '+' || offsetText[0] == '-'
	if err != nil || !isKnownUnit || !hasSign || time.Duration(count).Abs() > maxTimeLimit/unit {
		return 0, false
	}
	return time.Duration(count) * unit, true
}

func parseClock(clockText string) (time.Time, bool) {
	namedHours := map[string]int{"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
	if hour, isNamed := namedHours[clockText]; isNamed {
		return time.Time{}.Add(time.Duration(hour) * time.Hour), true
	}
	for _, layout := range []string{"15:04", "15:04:05", "3:04pm", "3:04:05pm"} {
		if clock, err := time.Parse(layout, strings.ReplaceAll(clockText, " ", "")); err == nil {
			return clock, true
		}
	}
	return time.Time{}, false
}

func parseDate(dateText string, now time.Time) (time.Time, bool) {
	for _, dateLayout := range []string{"2006-01-02", "01/02/06", "01.02.06", "010206", "01/02", "01.02", "0102"} {
		for _, clockLayout := range []string{"", "T15", "T15:04", "T15:04:05", "-15:04", "-15:04:05", " 15:04:05"} {
			result, err := time.ParseInLocation(dateLayout+clockLayout, dateText, now.Location())
			if err != nil {
				continue
			}
			if result.Year() == 0 {
				result = result.AddDate(now.Year(), 0, 0)
			}
			return result, true
		}
	}
	return time.Time{}, false
}
