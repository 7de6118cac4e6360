package jobfile

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestParseTimestampResolvesOffsetsAndDaylightSaving(t *testing.T) {
	for _, testCase := range []struct{ zoneName, inputText, expected string }{
		{"America/New_York", "2030-03-10 02:30", "2030-03-10T07:00:00Z"}, // Skipped.
		{"Europe/Berlin", "2030-03-31 02:30", "2030-03-31T01:00:00Z"},
		{"America/Havana", "2030-03-10", "2030-03-10T05:00:00Z"},
		{"America/New_York", "2030-11-03 01:30", "2030-11-03T05:30:00Z"}, // Repeated.
		{"Europe/Berlin", "2030-10-27 02:30", "2030-10-27T00:30:00Z"},
		{"Europe/Berlin", "2030-10-27 02:30+01:00", "2030-10-27T01:30:00Z"},
		{"Europe/Berlin", "2030-01-31 08:00:00 -0500", "2030-01-31T13:00:00Z"},
		{"Europe/Berlin", "2030-01-31t08:00z", "2030-01-31T08:00:00Z"},
		{"Europe/Berlin", "2030-01-31 08:00 UTC", "2030-01-31T08:00:00Z"},
		{"Europe/Berlin", "1970-01-01", "1969-12-31T23:00:00Z"},
		{"Europe/Berlin", "1960-01-01", "1959-12-31T23:00:00Z"},
		{"Europe/Berlin", "9999-12-31", "9999-12-30T23:00:00Z"},
		{"Europe/Berlin", "2030-01-31 08:00 CST", ""},
		{"Europe/Berlin", "2030-01-31 08:0 0", ""},
		{"Europe/Berlin", "2030-02-30 08:00", ""},
	} {
		actual := ""
		zone := testutil.Must(time.LoadLocation(testCase.zoneName))
		if instant, isValid := ParseTimestamp(testCase.inputText, zone); isValid {
			actual = instant.UTC().Format(time.RFC3339)
		}
		testutil.AssertEqual(t, testCase.inputText+" in "+testCase.zoneName, actual, testCase.expected)
	}
}
