package cron_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// fieldModel is the text of a cron field and a predicate for the values that it matches.
type fieldModel struct {
	expressionText string
	matches        func(int) bool
}

func (c fieldModel) isWildcard() bool { return c.expressionText[0] == '*' }

func generateField(r *rand.Rand, minValue, maxValue, preferredValue int) fieldModel {
	a, b, step := preferredValue, minValue+r.IntN(maxValue-minValue+1), 2+r.IntN(4)
	switch r.IntN(6) {
	case 0:
		return fieldModel{fmt.Sprintf("*/%d", step), func(n int) bool { return (n-minValue)%step == 0 }}
	case 1:
		return fieldModel{fmt.Sprint(a), func(n int) bool { return n == a }}
	case 2:
		return fieldModel{fmt.Sprintf("%d,%d", a, b), func(n int) bool { return n == a || n == b }}
	case 3:
		return fieldModel{fmt.Sprintf("%d-%d", a, b), func(n int) bool { return a <= n && n <= b || a > b && (n >= a || n <= b) }}
	}
	return fieldModel{"*", func(int) bool { return true }}
}

// generateSchedule returns a random expression that is likely to match wall-clock times close to referenceTime.
// isWildcard reports whether its minute or hour field is a wildcard.
func generateSchedule(
	r *rand.Rand, referenceTime time.Time,
) (expressionText string, matches func(time.Time) bool, isWildcard bool) {
	minute, hour := generateField(r, 0, 59, 15*r.IntN(4)), generateField(r, 0, 23, (referenceTime.Hour()+22+r.IntN(4))%24)
	day, month := generateField(r, 1, 31, referenceTime.Day()), generateField(r, 1, 12, int(referenceTime.Month()))
	weekday := generateField(r, 0, 6, int(referenceTime.Weekday()))
	matchesDay := func(t time.Time) bool {
		if day.isWildcard() || weekday.isWildcard() {
			return day.matches(t.Day()) && weekday.matches(int(t.Weekday()))
		}
		return day.matches(t.Day()) || weekday.matches(int(t.Weekday()))
	}
	expressionText = fmt.Sprint(minute.expressionText, " ", hour.expressionText, " ", day.expressionText, " ",
		month.expressionText, " ", weekday.expressionText)
	switch weekOfMonth := (referenceTime.Day() + 6) / 7; r.IntN(6) {
	case 0:
		expressionText = fmt.Sprintf("0 %s %s %s %s ?", minute.expressionText, hour.expressionText, day.expressionText,
			month.expressionText)
		matchesDay = func(t time.Time) bool { return day.matches(t.Day()) }
	case 1:
		expressionText = fmt.Sprintf("0 %s %s ? %s %d#%d", minute.expressionText, hour.expressionText,
			month.expressionText, referenceTime.Weekday()+1, weekOfMonth)
		matchesDay = func(t time.Time) bool {
			return t.Weekday() == referenceTime.Weekday() && t.AddDate(0, 0, -7*(weekOfMonth-1)).Month() == t.Month() &&
				t.AddDate(0, 0, -7*weekOfMonth).Month() != t.Month()
		}
	case 2:
		expressionText = fmt.Sprintf("0 %s %s ? %s %dL", minute.expressionText, hour.expressionText,
			month.expressionText, referenceTime.Weekday()+1)
		matchesDay = func(t time.Time) bool {
			return t.Weekday() == referenceTime.Weekday() && t.AddDate(0, 0, 7).Month() != t.Month()
		}
	}
	isWildcard = true
	for h := range 24 {
		isWildcard = isWildcard && (hour.isWildcard() || hour.matches(h))
	}
	return expressionText, func(t time.Time) bool {
		return minute.matches(t.Minute()) && hour.matches(t.Hour()) && month.matches(int(t.Month())) && matchesDay(t)
	}, isWildcard || minute.isWildcard()
}

// simulateClock is the reference model: it samples the wall clock once a minute in (startTime, endTime). A fixed time
// fires when the clock first reaches or passes that time.
func simulateClock(startTime, endTime time.Time, matches func(time.Time) bool, isWildcard bool) (fireTimes []int64) {
	convertToWallTime := func(t time.Time) time.Time {
		year, month, day := t.Date()
		return time.Date(year, month, day, t.Hour(), t.Minute(), 0, 0, time.UTC)
	}
	maxWallTime := convertToWallTime(startTime)
	for t := startTime.Add(time.Minute); t.Before(endTime); t = t.Add(time.Minute) {
		wallTime, isDue := convertToWallTime(t), false
		for maxWallTime.Before(wallTime) {
			maxWallTime = maxWallTime.Add(time.Minute)
			isDue = isDue || matches(maxWallTime)
		}
		if isWildcard && matches(wallTime) || !isWildcard && isDue {
			fireTimes = append(fireTimes, t.Unix())
		}
	}
	return fireTimes
}

func TestNextMatchesReferenceClockModel(t *testing.T) {
	names := []string{"UTC", "America/New_York", "Europe/Berlin", "Europe/Dublin", "America/Sao_Paulo", "America/Havana",
		"America/St_Johns",
		"Australia/Lord_Howe", "Pacific/Chatham", "Pacific/Apia", "Africa/Casablanca", "Asia/Tehran", "Asia/Kathmandu", "Antarctica/Troll"}
	firingCount := 0
	for seed := range uint64(1500) {
		r := rand.New(rand.NewPCG(seed, 0))
		zone, err := cron.LoadZone(names[r.IntN(len(names))])
		testutil.RequireNoError(t, err)
		transition := time.Date(2006+r.IntN(40), time.Month(1+r.IntN(12)), 15, 0, 0, 0, 0, zone)
		if _, end := transition.ZoneBounds(); !end.IsZero() {
			transition = end.Truncate(time.Minute)
		}
		expressionText, matches, isWildcard := generateSchedule(r, transition)
		parsedExpression, err := cron.Parse(expressionText)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		startTime, endTime := transition.Add(-26*time.Hour), transition.Add(26*time.Hour)
		expected := simulateClock(startTime, endTime, matches, isWildcard)
		var actual []int64
		cursor := parsedExpression.Next(startTime, zone)
		for ; !cursor.IsZero() && cursor.Before(endTime); cursor = parsedExpression.Next(cursor, zone) {
			actual = append(actual, cursor.Unix())
		}
		if !slices.Equal(actual, expected) {
			t.Fatalf("seed %d: %q in %s around %s\n actual %v\nexpected %v", seed, expressionText, zone, transition,
				actual, expected)
		}
		// The result is independent of the start time of the search.
		probe := transition.Add(time.Duration(r.IntN(4*3600)-2*3600) * time.Second)
		if cursor, _ := slices.BinarySearch(expected, probe.Unix()+1); cursor < len(expected) &&
			parsedExpression.Next(probe, zone).Unix() != expected[cursor] {
			t.Fatalf("seed %d: %q in %s after %s: actual %s", seed, expressionText, zone, probe,
				parsedExpression.Next(probe, zone))
		}
		firingCount += len(expected)
	}
	if firingCount < 10_000 {
		t.Errorf("only %d firings were compared", firingCount)
	}
}
