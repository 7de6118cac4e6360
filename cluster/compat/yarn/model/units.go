package model

import (
	"math"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// ConvertToVirtualCores returns the CPU of resources in whole cores. It rounds up, so that fractional usage is not
// reported as zero.
func ConvertToVirtualCores(resources messages.Resources) int64 {
	return int64((resources.CPU + messages.Core - 1) / messages.Core)
}

// ConvertToMillis returns t as a Unix time in milliseconds.
func ConvertToMillis(t messages.Time) int64 { return int64(t) / int64(time.Millisecond) }

// ConvertFromMillis is the inverse of ConvertToMillis.
func ConvertFromMillis(millis int64) messages.Time {
	return messages.Time(millis * int64(time.Millisecond))
}

// ComputePercent returns part as a percentage of total, or 0 if total is not positive.
func ComputePercent[N ~int64 | ~int32 | ~float64](part, total N) float64 {
	if total <= 0 {
		return 0
	}
	return 100 * float64(part) / float64(total)
}

// ConvertLimit returns count, or Java's Integer.MAX_VALUE if count is negative, which means unlimited.
func ConvertLimit(count int32) int32 {
	if count < 0 {
		return math.MaxInt32
	}
	return count
}
