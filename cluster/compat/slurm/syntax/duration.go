// Package syntax parses and formats the notations of Slurm's commands: durations, times, sizes, job ids, arrays,
// dependencies, file name patterns and batch script directives. It performs no I/O.
package syntax

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	// Unlimited is the time limit of a job that has none.
	Unlimited time.Duration = math.MaxInt64

	day          = 24 * time.Hour
	maxTimeLimit = 36500 * day
)

// ParseTimeLimit parses MINUTES, MM:SS, HH:MM:SS, DAYS-HH[:MM[:SS]] or UNLIMITED, and rounds the result up to whole
// minutes. Zero means Unlimited.
func ParseTimeLimit(limitText string) (time.Duration, error) {
	if limitText == "-1" || strings.EqualFold(limitText, "UNLIMITED") || strings.EqualFold(limitText, "INFINITE") {
		return Unlimited, nil
	}
	syntaxErr := fmt.Errorf("%.100q is not MINUTES, MM:SS, HH:MM:SS or DAYS-HH[:MM[:SS]] of at most 100 years", limitText)
	dayText, clockText, hasDays := strings.Cut(limitText, "-")
	if !hasDays {
		clockText = limitText
	}
	fields := strings.Split(clockText, ":")
	units := []time.Duration{time.Hour, time.Minute, time.Second}
	switch {
	case hasDays:
		fields = append([]string{dayText}, fields...)
		units = append([]time.Duration{day}, units...)
	case len(fields) < len(units):
		units = units[1:]
	}
	if len(fields) > len(units) {
		return 0, syntaxErr
	}
	var limit time.Duration
	for index, field := range fields {
		count, err := strconv.ParseUint(field, 10, 62)
		if err != nil || time.Duration(count) > (maxTimeLimit-limit)/units[index] {
			return 0, syntaxErr
		}
		limit += time.Duration(count) * units[index]
	}
	if limit == 0 {
		return Unlimited, nil
	}
	return (limit + time.Minute - 1).Truncate(time.Minute), nil
}

// FormatDuration formats duration as [DAYS-]HH:MM:SS, as sacct and scontrol do.
func FormatDuration(duration time.Duration) string {
	if duration == Unlimited {
		return "UNLIMITED"
	}
	duration = max(0, duration)
	clock := time.Time{}.Add(duration % day).Format(time.TimeOnly)
	if duration >= day {
		return strconv.Itoa(int(duration/day)) + "-" + clock
	}
	return clock
}

// FormatShortDuration formats duration as [[DAYS-]HOURS:]MINUTES:SS, as squeue and sinfo do.
func FormatShortDuration(duration time.Duration) string {
	if duration == 0 {
		return "0:00" // This is the elapsed time of every pending job, so it is not formatted.
	}
	durationText := FormatDuration(duration)
	if duration >= day {
		return durationText
	}
	return strings.TrimPrefix(strings.TrimPrefix(durationText, "00:"), "0")
}

// FormatCPUTime formats duration as sacct's TotalCPU, which has milliseconds if it is below one hour.
func FormatCPUTime(duration time.Duration) string {
	milliseconds := duration.Milliseconds() % 1000
	if duration >= time.Hour || milliseconds == 0 {
		return FormatDuration(duration.Truncate(time.Second))
	}
	return fmt.Sprintf("%02d:%02d.%03d", duration/time.Minute, duration%time.Minute/time.Second, milliseconds)
}
