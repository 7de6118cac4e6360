package messages

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Time is a Unix timestamp in nanoseconds. Zero means unset.
type Time int64

// Duration is an alias of time.Duration.
type Duration = time.Duration

// Never is the infinite duration.
const Never Duration = math.MaxInt64

// TimeOf converts t to a Time.
func TimeOf(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	return Time(t.Sub(time.Unix(0, 0))) // Sub saturates on overflow, unlike UnixNano.
}

// Std converts to a time.Time in UTC.
func (t Time) Std() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// Add returns t plus d. The sum saturates on overflow, so that adding Never yields a future time.
func (t Time) Add(d Duration) Time {
	if d > 0 && t > math.MaxInt64-Time(d) {
		return math.MaxInt64
	}
	return t + Time(d)
}

// Sub returns the duration from u to t.
func (t Time) Sub(u Time) Duration { return Duration(t - u) }

func (t Time) String() string { return t.Std().Format(time.RFC3339) }

const day = 24 * time.Hour

var getDurationPattern = CompileLazily(`^(?:(\d{1,6}(?:\.\d+)?)d)?(\d.*[a-z])?$`)

// ParseDuration parses 90s, 1h30m, 2d or never.
func ParseDuration(durationText string) (Duration, error) {
	normalizedText := strings.ToLower(strings.TrimSpace(durationText))
	if normalizedText == "never" {
		return Never, nil
	}
	syntaxError := Invalid("%q is not a duration; expected a number with a unit, such as 90s, 1h30m or 2d, or never",
		durationText)
	parts := getDurationPattern().FindStringSubmatch(normalizedText)
	if parts == nil || normalizedText == "" {
		return 0, syntaxError
	}
	days, _ := strconv.ParseFloat("0"+parts[1], 64)
	subDayDuration, err := time.ParseDuration("0s" + parts[2])
	if err != nil {
		return 0, syntaxError
	}
	if days*float64(day)+float64(subDayDuration) > float64(MaxDuration) {
		return 0, Invalid("%q exceeds the maximum duration of 100 years; specify never for no limit", durationText)
	}
	return Duration(days*float64(day)) + subDayDuration, nil
}

// FormatDuration is the inverse of ParseDuration.
func FormatDuration(d Duration) string {
	switch {
	case d == Never:
		return "never"
	case d >= day && d%day == 0:
		return strconv.Itoa(int(d/day)) + "d"
	}
	durationText := d.String()
	if d != 0 && d%time.Minute == 0 {
		durationText = strings.TrimSuffix(durationText, "0s")
	}
	if d != 0 && d%time.Hour == 0 {
		durationText = strings.TrimSuffix(durationText, "0m")
	}
	return durationText
}
