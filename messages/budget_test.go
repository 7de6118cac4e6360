package messages

import (
	"testing"
	"time"
)

func TestPeriodBounds(t *testing.T) {
	for _, testCase := range []struct {
		period                           Period
		time, expectedStart, expectedEnd string
	}{
		{PeriodDay, "2024-02-28T23:30:00-01:00", "2024-02-29", "2024-03-01"},
		{PeriodWeek, "2023-01-01T23:59:59Z", "2022-12-26", "2023-01-02"},
		{PeriodWeek, "2023-01-02T00:00:00Z", "2023-01-02", "2023-01-09"},
		{PeriodMonth, "2024-01-31T12:00:00Z", "2024-01-01", "2024-02-01"},
		{PeriodQuarter, "2024-12-31T12:00:00Z", "2024-10-01", "2025-01-01"},
		{PeriodQuarter, "2024-04-01T00:00:00Z", "2024-04-01", "2024-07-01"},
		{PeriodYear, "2024-07-04T00:00:00Z", "2024-01-01", "2025-01-01"},
	} {
		parsedTime, err := time.Parse(time.RFC3339, testCase.time)
		if err != nil {
			t.Fatal(err)
		}
		start, end := testCase.period.GetBounds(TimeOf(parsedTime))
		if start.String() != testCase.expectedStart+"T00:00:00Z" || end.String() != testCase.expectedEnd+"T00:00:00Z" {
			t.Errorf("the %s of %s is from %s to %s, expected %s to %s", testCase.period, testCase.time, start, end,
				testCase.expectedStart, testCase.expectedEnd)
		}
	}
}

func TestFormatHours(t *testing.T) {
	for hours, expected := range map[float64]string{0: "0", 100: "100", 12.345678: "12.35", 0.00123456: "0.00123"} {
		if actual := FormatHours(hours); actual != expected {
			t.Errorf("FormatHours(%v) is %q, expected %q", hours, actual, expected)
		}
	}
}
