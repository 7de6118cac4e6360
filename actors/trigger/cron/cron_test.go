package cron_test

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// computeNextTime returns the next due time in RFC 3339, "never" or "invalid".
func computeNextTime(t *testing.T, expression, zoneName, startText string) string {
	t.Helper()
	zone, zoneErr := cron.LoadZone(zoneName)
	startTime, timeErr := time.Parse(time.RFC3339, startText)
	testutil.RequireNoError(t, errors.Join(zoneErr, timeErr))
	parsedExpression, err := cron.Parse(expression)
	if err != nil {
		return "invalid"
	}
	if nextTime := parsedExpression.Next(startTime, zone); !nextTime.IsZero() {
		return nextTime.Format(time.RFC3339)
	}
	return "never"
}

func TestPublicCases(t *testing.T) {
	data, err := os.ReadFile(testutil.GetDataPath(t, "cron-cases.tsv"))
	rows := strings.Split(strings.TrimSpace(string(data)), "\n")
	if len(rows) < 52 {
		t.Fatalf("read %d rows: %v", len(rows), err)
	}
	for _, row := range rows {
		cells := strings.Split(row, "\t")
		if actual := computeNextTime(t, cells[1], cells[2], cells[3]); actual != cells[4] {
			t.Errorf("%s: unexpected next time %s", row, actual)
		}
	}
}

// Each case is an expression, a time zone, a start time, and the expected due times.
var sequenceCases = [][]string{
	{"@DAILY", "", "2026-01-01T00:00:00.5Z", "2026-01-02T00:00:00Z"},
	{" 0\t12 * jun Monday ", "", "2026-01-01T00:00:00Z", "2026-06-01T12:00:00Z", "2026-06-08T12:00:00Z"},
	{"0 0 13 * fri", "", "2026-01-08T00:00:00Z", "2026-01-09T00:00:00Z", "2026-01-13T00:00:00Z"},
	{"0 0 */12 * fri", "", "2026-01-01T00:00:00Z", "2026-02-13T00:00:00Z", "2026-03-13T00:00:00Z"},
	{"0 0 * * 6-1", "", "2026-01-01T00:00:00Z", "2026-01-03T00:00:00Z", "2026-01-04T00:00:00Z", "2026-01-05T00:00:00Z",
		"2026-01-10T00:00:00Z"},
	{"*/90 3 ? * *", "", "2026-01-01T03:00:00Z", "2026-01-02T03:00:00Z"},
	{"0 0 31 4,6 *", "", "2026-01-01T00:00:00Z", "never"},
	{"0 0 29 2 *", "", "2096-03-01T00:00:00Z", "2104-02-29T00:00:00Z"},
	{"0 0 21-3/3 * * ?", "", "2026-01-01T12:00:00Z", "2026-01-01T21:00:00Z", "2026-01-02T00:00:00Z", "2026-01-02T03:00:00Z",
		"2026-01-02T21:00:00Z"},
	{"/20 0 0 1 1 ? 2030/5", "", "2030-01-01T00:00:20Z", "2030-01-01T00:00:40Z", "2035-01-01T00:00:00Z"},
	{"0 0 0 1W,lw * ?", "", "2026-05-02T00:00:00Z", "2026-05-29T00:00:00Z", "2026-06-01T00:00:00Z", "2026-06-30T00:00:00Z",
		"2026-07-01T00:00:00Z", "2026-07-31T00:00:00Z", "2026-08-03T00:00:00Z"},
	{"0 0 0 L-30 * ?", "", "2026-01-01T00:00:00Z", "2026-03-01T00:00:00Z"},
	{"0 0 0 ? * fril", "", "2026-01-01T00:00:00Z", "2026-01-30T00:00:00Z", "2026-02-27T00:00:00Z"},
	{"0 0 0 ? 2 MON#5", "", "2026-01-01T00:00:00Z", "2044-02-29T00:00:00Z"},
	{"0-59/20 2 * * *", "America/New_York", "2026-03-08T00:00:00-05:00", "2026-03-08T03:00:00-04:00", "2026-03-09T02:00:00-04:00"},
	{"*/20 2 * * *", "America/New_York", "2026-03-08T00:00:00-05:00", "2026-03-09T02:00:00-04:00"},
	{"*/20 0-6 * * *", "America/New_York", "2027-11-07T01:30:00-04:00", "2027-11-07T01:40:00-04:00",
		"2027-11-07T01:00:00-05:00", "2027-11-07T01:20:00-05:00"},
	{"0 0/0 * * * ?", "", "2027-01-09T14:00:00Z", "2027-01-09T15:00:00Z", "2027-01-09T16:00:00Z"},
	{"0 */0 9-17/0 * * ?", "", "2027-01-09T09:58:00Z", "2027-01-09T09:59:00Z", "2027-01-10T09:00:00Z"},
	{"0 0 0 ? * MON-FRI/1", "", "2027-01-09T00:00:00Z", "2027-01-11T00:00:00Z", "2027-01-12T00:00:00Z"},
	{"0 0 * * mon-fri/2", "", "2027-01-09T00:00:00Z", "2027-01-11T00:00:00Z", "2027-01-13T00:00:00Z"},
	{"0 2,3 * * *", "America/New_York", "2026-03-08T00:00:00-05:00", "2026-03-08T03:00:00-04:00", "2026-03-09T02:00:00-04:00"},
	{"15 1 * * *", "America/New_York", "2026-11-01T00:00:00-04:00", "2026-11-01T01:15:00-04:00", "2026-11-02T01:15:00-05:00"},
	{"0 15 0/1 * * ?", "America/New_York", "2026-11-01T01:00:00-04:00", "2026-11-01T01:15:00-04:00", "2026-11-01T01:15:00-05:00"},
	{"0 9 * * *", "Pacific/Apia", "2011-12-29T09:00:00-10:00", "2011-12-31T00:00:00+14:00", "2011-12-31T09:00:00+14:00"},
	{"0 12 * * *", "Europe/Berlin", "2040-12-30T12:00:00+01:00", "2040-12-31T12:00:00+01:00", "2041-01-01T12:00:00+01:00"},
}

func TestNextReturnsExpectedSequences(t *testing.T) {
	for _, c := range sequenceCases {
		for i := 3; i < len(c); i++ {
			if actual := computeNextTime(t, c[0], c[1], c[i-1]); actual != c[i] {
				t.Errorf("%q after %s: actual %s, expected %s", c[0], c[i-1], actual, c[i])
			}
		}
	}
}

var invalidCases = [][2]string{
	{"", "0 fields"}, {"* * * *", "4 fields"}, {"* * * * * ? * *", "8 fields"}, {"@reboot", "@daily"}, {"@every 5m", "--every"},
	{"61 * * * *", "minute field"}, {"-1 * * * *", "minute field"}, {"1,,2 * * * *", "minute field"},
	{"*/0 * * * *", "minute field has the step"},
	{"+1 * * * *", "minute field"}, {"* 24 * * *", "hour field"}, {"* ? * * *", "hour field"}, {"* * 0 * *", "day-of-month field"},
	{"* * L * *", "six fields of Quartz"}, {"* * * 13 *", "month field"}, {"* * * ju *", "month field"},
	{"* * * * 8", "day-of-week field"},
	{"60 * * * * ?", "second field"}, {"0/60 * * * * ?", "second field has the step"}, {"0 0 0 1 * 1", "must be ?"},
	{"0 0 0 ? * ?", "must be ?"},
	{"0 0 0 L-31 * ?", "day-of-month field"}, {"0 0 0 L2 * ?", "day-of-month field"}, {"0 0 0 W * ?", "day-of-month field"},
	{"0 0 0 ? * 2#6", "after #"}, {"0 0 0 ? * 2#1,3#1", "single day"}, {"0 0 0 ? * 0", "day-of-week field"},
	{"0 0 0 * * ? 2030-2028", "year field"}, {"0 0 0 * * ? 2200", "year field"},
	{strings.Repeat("1,", 600) + "1 * * * *", "at most 1000"},
}

func TestParseErrorsNameInvalidField(t *testing.T) {
	for _, c := range invalidCases {
		if _, err := cron.Parse(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.40q: actual %v, expected %q in it", c[0], err, c[1])
		}
	}
}

func TestQuartzStepAfterNameIsRejectedUnlessStored(t *testing.T) {
	startTime := time.Date(2027, time.January, 11, 0, 0, 0, 0, time.UTC)
	for expression, expected := range map[string]struct{ suggestion, storedNext string }{
		"0 0 0 ? * MON/2":         {"write 2 (MON) to ignore the step, or 2/2 (MON,WED,FRI) to apply it", "2027-01-13"},
		"0 0 0 ? * SUN,mon-wed/2": {"write 2-4 (MON,TUE,WED) to ignore the step, or 2-4/2 (MON,WED) to apply it", "2027-01-13"},
		"0 0 0 1 JAN/6 ?":         {"write 1 (JAN) to ignore the step, or 1/6 (JAN,JUL) to apply it", "2027-07-01"},
	} {
		_, err := cron.Parse(expression)
		if err == nil || !strings.Contains(err.Error(), "ambiguous") || !strings.Contains(err.Error(), expected.suggestion) {
			t.Errorf("Parse(%q): actual %v, expected %q", expression, err, expected.suggestion)
		}
		storedExpression, err := cron.ParseStoredExpression(expression)
		testutil.RequireNoError(t, err)
		if actual := storedExpression.Next(startTime, time.UTC).Format(time.DateOnly); actual != expected.storedNext {
			t.Errorf("ParseStoredExpression(%q) is next due on %s, expected %s", expression, actual, expected.storedNext)
		}
	}
}

func TestNonPortableZoneNamesAreRejected(t *testing.T) {
	for _, name := range []string{"Local", "localtime", "Mars/Olympus", "Europe", "Europe//Berlin", "right/UTC"} {
		if _, err := cron.LoadZone(name); err == nil {
			t.Errorf("time zone %q was accepted, expected an error", name)
		}
	}
}

func TestResolveRandomIsDeterministicAndInRange(t *testing.T) {
	seenMinutes := map[string]bool{}
	for seed := range 200 {
		resolvedText, err := cron.ResolveRandom("10~12 ~/12 ~ * mon", strconv.Itoa(seed))
		secondResult, _ := cron.ResolveRandom("10~12 ~/12 ~ * mon", strconv.Itoa(seed))
		if _, parseErr := cron.Parse(resolvedText); err != nil || parseErr != nil || secondResult != resolvedText {
			t.Fatalf("resolved to %q and %q with errors %v and %v, expected equal valid expressions", resolvedText,
				secondResult, err, parseErr)
		}
		columns := strings.Fields(resolvedText)
		seenMinutes[columns[0]] = true
		hour, _ := strconv.Atoi(strings.TrimSuffix(columns[1], "-23/12"))
		if day, _ := strconv.Atoi(columns[2]); day < 1 || day > 28 || hour > 11 || !strings.HasSuffix(columns[1], "-23/12") {
			t.Fatalf("resolved expression %q is out of range", resolvedText)
		}
	}
	if len(seenMinutes) != 3 || !seenMinutes["10"] || !seenMinutes["12"] {
		t.Errorf("resolved minutes are %v, expected 10, 11 and 12", seenMinutes)
	}
	if _, err := cron.ResolveRandom("30~10 * * * *", ""); err == nil {
		t.Error("a descending range was accepted, expected an error")
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range sequenceCases {
		f.Add(c[0], uint32(1772950000))
	}
	for _, c := range invalidCases {
		f.Add(c[0], uint32(1793510000))
	}
	f.Add("~ 1~5/2 ~ ~ ~", uint32(0))
	zone, _ := cron.LoadZone("America/New_York")
	f.Fuzz(func(t *testing.T, expressionText string, seconds uint32) {
		if resolvedText, err := cron.ResolveRandom(expressionText, "seed"); err == nil {
			expressionText = resolvedText
		}
		parsedExpression, err := cron.Parse(expressionText)
		if err != nil {
			return
		}
		startTime := time.Unix(int64(seconds), 0)
		firstDue := parsedExpression.Next(startTime, zone)
		if firstDue.IsZero() {
			return
		}
		for _, probeTime := range []time.Time{startTime.Add(firstDue.Sub(startTime) / 2), firstDue.Add(-time.Second)} {
			if probeResult := parsedExpression.Next(probeTime, zone); !firstDue.After(startTime) ||
				!probeResult.Equal(firstDue) {
				t.Fatalf("%q yields %s after %s, but %s after %s", expressionText, firstDue, startTime, probeResult,
					probeTime)
			}
		}
	})
}
