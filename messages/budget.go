package messages

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Period is a kind of calendar period. Periods begin at midnight UTC, and a week begins on Monday.
type Period string

// The values of Period.
const (
	PeriodDay     Period = "day"
	PeriodWeek    Period = "week"
	PeriodMonth   Period = "month"
	PeriodQuarter Period = "quarter"
	PeriodYear    Period = "year"
)

// Periods lists every Period. MeterReading.Spending is stored in this order, so new values are appended.
var Periods = [...]Period{PeriodDay, PeriodWeek, PeriodMonth, PeriodQuarter, PeriodYear}

// GetBounds returns the start of the period that contains t, and the start of the next period.
func (p Period) GetBounds(t Time) (start, end Time) {
	date := time.Unix(0, int64(t)).UTC()
	year, month, dayOfMonth := date.Date()
	var monthCount, dayCount int
	switch p {
	case PeriodDay:
		dayCount = 1
	case PeriodWeek:
		dayOfMonth, dayCount = dayOfMonth-(int(date.Weekday())+6)%7, 7
	case PeriodQuarter:
		month, dayOfMonth, monthCount = month-(month-time.January)%3, 1, 3
	case PeriodYear:
		month, dayOfMonth, monthCount = time.January, 1, 12
	default:
		dayOfMonth, monthCount = 1, 1
	}
	startDate := time.Date(year, month, dayOfMonth, 0, 0, 0, 0, time.UTC)
	return TimeOf(startDate), TimeOf(startDate.AddDate(0, monthCount, dayCount))
}

// GetPeriodEnd returns the time at which the spending is reset.
func (s *BudgetStatus) GetPeriodEnd() Time {
	_, end := s.Limit.Period.GetBounds(s.Spending.PeriodStart)
	return end
}

// IsCPUSpent reports whether the spending has reached a limit on core-hours.
func (s *BudgetStatus) IsCPUSpent() bool {
	return s.Limit.CPUHours >= 0 && s.Spending.CPUHours >= s.Limit.CPUHours
}

// IsGPUSpent reports whether the spending has reached a limit on GPU-hours.
func (s *BudgetStatus) IsGPUSpent() bool {
	return s.Limit.GPUHours >= 0 && s.Spending.GPUHours >= s.Limit.GPUHours
}

// Blocks reports whether a task of size needs a resource whose budget is spent.
func (s *BudgetStatus) Blocks(size Resources) bool {
	return size.CPU > 0 && s.IsCPUSpent() || size.GPU > 0 && s.IsGPUSpent()
}

// Accrue adds the allocation of amount over the duration d. A negative amount subtracts, to no less than zero.
func (s *Spending) Accrue(amount Resources, d Duration) {
	hours := float64(d) / float64(time.Hour)
	s.CPUHours = max(0, s.CPUHours+float64(amount.CPU)/float64(Core)*hours)
	s.GPUHours = max(0, s.GPUHours+float64(amount.GPU)*hours)
}

// FormatHours formats an amount of resource-hours with two decimals, or with three significant digits if it is below 1.
func FormatHours(hours float64) string {
	decimalCount := 2
	if hours > 0 && hours < 1 {
		decimalCount = min(6, 2-int(math.Floor(math.Log10(hours))))
	}
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(hours, 'f', decimalCount, 64), "0"), ".")
}
