package messages

import (
	"math"
	"slices"
	"strings"
	"time"
)

// UsageIntervalLength is the resolution of recorded usage. Every time zone's offset is a multiple of it.
const UsageIntervalLength = 15 * time.Minute

// UsageInterval is a number of periods of UsageIntervalLength, or the index of one such period since the Unix epoch.
type UsageInterval int64

// MaxUsageInterval is the last interval that starts at a representable Time.
const MaxUsageInterval = UsageInterval(math.MaxInt64 / UsageIntervalLength)

// GetUsageInterval returns the interval that contains t.
func GetUsageInterval(t Time) UsageInterval { return UsageInterval(t / Time(UsageIntervalLength)) }

// GetStartTime returns the first instant of the interval.
func (i UsageInterval) GetStartTime() Time { return Time(i) * Time(UsageIntervalLength) }

// AddScaled adds usage multiplied by factor.
func (s *ResourceSeconds) AddScaled(usage ResourceSeconds, factor float64) {
	s.Core += usage.Core * factor
	s.GiB += usage.GiB * factor
	s.GPU += usage.GPU * factor
}

// GetUsageRate returns the usage of amount in one second.
func GetUsageRate(amount Resources) (rate ResourceSeconds) {
	rate.Accrue(amount, time.Second)
	return rate
}

// GetEndInterval returns the first interval after the span.
func (s *UsageSpan) GetEndInterval() UsageInterval { return s.FirstInterval + s.IntervalCount }

// AppendUsage adds the usage of a constant rate per second over [startTime, endTime) to spans. It appends at most three
// spans, and may modify the last existing one.
func AppendUsage(spans []UsageSpan, rate ResourceSeconds, startTime, endTime Time) []UsageSpan {
	for startTime < endTime && rate != (ResourceSeconds{}) {
		span := UsageSpan{FirstInterval: GetUsageInterval(startTime), IntervalCount: 1}
		duration := min(endTime, span.GetEndInterval().GetStartTime()).Sub(startTime)
		if duration == UsageIntervalLength {
			span.IntervalCount = GetUsageInterval(endTime) - span.FirstInterval
		}
		last := len(spans) - 1
		if last < 0 || spans[last].FirstInterval != span.FirstInterval || spans[last].IntervalCount != span.IntervalCount {
			spans = append(spans, span)
		}
		spans[len(spans)-1].UsagePerInterval.AddScaled(rate, duration.Seconds())
		startTime = span.GetEndInterval().GetStartTime()
	}
	return spans
}

// SumUsage returns the usage of spans in the intervals [firstInterval, endInterval).
func SumUsage(spans []UsageSpan, firstInterval, endInterval UsageInterval) (sum ResourceSeconds) {
	for i := range spans {
		span := &spans[i]
		overlap := min(span.GetEndInterval(), endInterval) - max(span.FirstInterval, firstInterval)
		sum.AddScaled(span.UsagePerInterval, float64(max(0, overlap)))
	}
	return sum
}

// UsageDimension is a property of jobs by which usage is grouped: UsageByUser, UsageByQueue, or "tag:" and a tag's key.
type UsageDimension string

// The dimensions that are not tags.
const (
	UsageByUser  UsageDimension = "user"
	UsageByQueue UsageDimension = "queue"
)

// maxUsageDimensions bounds the size of a group's key.
const maxUsageDimensions = 16

// GetTagKey returns the key of the dimension's tag, if it is one.
func (d UsageDimension) GetTagKey() (key string, isTag bool) {
	return strings.CutPrefix(string(d), "tag:")
}

// ParseUsageDimensions parses a comma-separated list of distinct dimensions.
func ParseUsageDimensions(list string) (dimensions []UsageDimension, err error) {
	for name := range strings.SplitSeq(list, ",") {
		dimension := UsageDimension(strings.TrimSpace(name))
		key, isTag := dimension.GetTagKey()
		switch {
		case len(dimensions) == maxUsageDimensions:
			return nil, Invalid("--by has more than %d entries; remove some", maxUsageDimensions)
		case slices.Contains(dimensions, dimension):
			return nil, Invalid("--by has %q twice; remove one", dimension)
		case isTag:
			if err := CheckName("tag", key); err != nil {
				return nil, err
			}
		case dimension != UsageByUser && dimension != UsageByQueue:
			return nil, Invalid("--by has %q; use user, queue or tag:KEY, or several with commas", dimension)
		}
		dimensions = append(dimensions, dimension)
	}
	return dimensions, nil
}
