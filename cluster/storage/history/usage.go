package history

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// UsageQuery selects and groups usage.
type UsageQuery struct {
	// A zero StartTime or EndTime is unbounded.
	StartTime, EndTime messages.Time
	Dimensions         []messages.UsageDimension
	// LiveJobs is the unrecorded usage of the live jobs. It must have been listed before the query.
	LiveJobs []messages.LiveUsage
}

// UsageReport is the result of a UsageQuery.
type UsageReport struct {
	// [StartTime, EndTime) is the smallest range that contains the query's range and for which the usage is known.
	StartTime, EndTime messages.Time
	// Groups is sorted by UsageGroup.Values, and omits the groups without usage.
	Groups []UsageGroup
}

// UsageGroup is the usage of the jobs that have the same value in each dimension.
type UsageGroup struct {
	// Values has an element for each of UsageQuery.Dimensions. It is empty for a missing tag.
	Values []string
	Usage  messages.ResourceSeconds
}

// usageAggregator sums usage by group.
type usageAggregator struct {
	dimensions []messages.UsageDimension
	// sums maps a group's values, each followed by seriesSeparator, to its usage.
	sums      map[string]*messages.ResourceSeconds
	keyBuffer []byte
}

func (a *usageAggregator) addUsage(series usageSeries, usage messages.ResourceSeconds) {
	if usage == (messages.ResourceSeconds{}) {
		return
	}
	a.keyBuffer = a.keyBuffer[:0]
	for _, dimension := range a.dimensions {
		a.keyBuffer = append(append(a.keyBuffer, series.getValue(dimension)...), seriesSeparator...)
	}
	sum := a.sums[string(a.keyBuffer)]
	if sum == nil {
		sum = new(messages.ResourceSeconds)
		a.sums[string(a.keyBuffer)] = sum
	}
	sum.AddScaled(usage, 1)
}

func (a *usageAggregator) listGroups() []UsageGroup {
	groups := make([]UsageGroup, 0, len(a.sums))
	for _, key := range slices.Sorted(maps.Keys(a.sums)) {
		values := strings.Split(strings.TrimSuffix(key, seriesSeparator), seriesSeparator)
		groups = append(groups, UsageGroup{Values: values, Usage: *a.sums[key]})
	}
	return groups
}

// SumUsage returns the recorded and the live usage that query selects.
func (s *Store) SumUsage(query *UsageQuery) (report UsageReport, err error) {
	aggregator := usageAggregator{dimensions: query.Dimensions, sums: map[string]*messages.ResourceSeconds{}}
	err = s.runQuery(func(t tables) error {
		firstInterval, endInterval := t.alignUsageRange(query.StartTime, query.EndTime)
		report.StartTime, report.EndTime = firstInterval.GetStartTime(), endInterval.GetStartTime()
		for row := range t.scanHourlyUsage(report.StartTime, report.EndTime) {
			aggregator.addUsage(encodeSeries(row), row.ResourceSeconds)
		}
		cursor := t.dailyUsage.Cursor()
		for k, v := cursor.Seek(encodeKey(uint64(truncateToDay(firstInterval)))); k != nil; k, v = cursor.Next() {
			row := decodeUsageRow(k, verifyChecksum(k, v))
			if row.firstInterval >= endInterval {
				break
			}
			aggregator.addUsage(row.series, row.sumIntervals(firstInterval, endInterval))
		}
		for i := range query.LiveJobs {
			if job := &query.LiveJobs[i]; !t.isRecorded(job) {
				aggregator.addUsage(encodeSeries(&job.Usage),
					messages.SumUsage(job.Usage.Spans, firstInterval, endInterval))
			}
		}
		return nil
	})
	report.Groups = aggregator.listGroups()
	return report, err
}

// isRecorded reports whether job has written a record since its usage was listed. That record includes the
// listed usage.
func (t tables) isRecorded(job *messages.LiveUsage) bool {
	recordCount := t.usageRecordCounts.get(encodeKey(uint64(job.App)))
	return recordCount != nil && decodeKeyPart(recordCount, 0) > job.Usage.RecordCount
}

// alignUsageRange extends [startTime, endTime) to whole intervals, and to whole hours where it would split an
// hourly row.
func (t tables) alignUsageRange(startTime, endTime messages.Time) (firstInterval, endInterval messages.UsageInterval) {
	const intervalsPerHour = messages.UsageInterval(time.Hour / messages.UsageIntervalLength)
	firstInterval, endInterval = messages.GetUsageInterval(max(0, startTime)), messages.MaxUsageInterval
	if endTime != 0 {
		endInterval = min(endInterval, messages.GetUsageInterval(max(0, endTime-1))+1)
	}
	if t.splitsHourlyRow(firstInterval.GetStartTime()) {
		firstInterval -= firstInterval % intervalsPerHour
	}
	if t.splitsHourlyRow(endInterval.GetStartTime()) {
		endInterval += intervalsPerHour - endInterval%intervalsPerHour
	}
	return firstInterval, endInterval
}
