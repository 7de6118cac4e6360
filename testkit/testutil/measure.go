package testutil

import (
	"slices"
	"time"
)

// ComputeMedian returns the median of values, or the greater of the two middle values.
func ComputeMedian(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// MeasureAlternately calls each of operations in turn, roundCount times. It returns the median duration of each in
// milliseconds.
func MeasureAlternately(roundCount int, operations ...func()) []float64 {
	durations := make([][]float64, len(operations))
	for range roundCount {
		for index, operation := range operations {
			startTime := time.Now()
			operation()
			durations[index] = append(durations[index], float64(time.Since(startTime))/float64(time.Millisecond))
		}
	}
	medians := make([]float64, len(operations))
	for index := range medians {
		medians[index] = ComputeMedian(durations[index])
	}
	return medians
}
