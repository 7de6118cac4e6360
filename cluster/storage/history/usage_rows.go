package history

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// A row of the daily usage table has the usage of one series in one day (UTC). A series is a user, a queue and a set of
// tags. The row's key is the day and the series. Its value is the day's total, followed by an entry for each span: the
// first interval within the day, the interval count, and the usage per interval.

const (
	intervalsPerDay = messages.UsageInterval(24 * time.Hour / messages.UsageIntervalLength)
	dayKeyBytes     = 8
	amountBytes     = 3 * 8
	spanBytes       = 2 + amountBytes
	// maxKeySeriesBytes keeps a key below bbolt's limit of 32 KiB. The rest of a longer series is in the value.
	maxKeySeriesBytes = 1 << 10
	// seriesSeparator is a control character, and so occurs in no name or tag.
	seriesSeparator = "\x00"
)

// usageSeries is the concatenation of a user, a queue, and the key and value of each tag, in order of key. Each is
// followed by seriesSeparator.
type usageSeries []byte

func encodeSeries(usage *messages.Usage) (series usageSeries) {
	parts := []string{string(usage.User), string(usage.Queue)}
	compareKeys := func(a, b messages.Label) int { return cmp.Compare(a.Key, b.Key) }
	for _, tag := range slices.SortedStableFunc(slices.Values(usage.Tags), compareKeys) {
		parts = append(parts, tag.Key, tag.Value)
	}
	for _, part := range parts {
		series = append(append(series, part...), seriesSeparator...)
	}
	return series
}

// cutPart returns the first part of s, and the remaining parts.
func (s usageSeries) cutPart() (part []byte, remainder usageSeries) {
	part, remainder, _ = bytes.Cut(s, []byte(seriesSeparator))
	return part, remainder
}

// getValue returns the series' value for dimension, which is empty for a missing tag.
func (s usageSeries) getValue(dimension messages.UsageDimension) (value []byte) {
	user, s := s.cutPart()
	queue, s := s.cutPart()
	switch dimension {
	case messages.UsageByUser:
		return user
	case messages.UsageByQueue:
		return queue
	}
	tagKey, _ := dimension.GetTagKey()
	for len(s) > 0 {
		var key, tagValue []byte
		key, s = s.cutPart()
		tagValue, s = s.cutPart()
		if string(key) == tagKey {
			value = tagValue
		}
	}
	return value
}

// usageRow is a decoded row. Its slices are valid until the transaction ends.
type usageRow struct {
	firstInterval messages.UsageInterval
	series        usageSeries
	// amounts contains the encoded total and spans.
	amounts []byte
}

func decodeUsageRow(key, value []byte) usageRow {
	row := usageRow{firstInterval: messages.UsageInterval(decodeKeyPart(key, 0)), series: key[dayKeyBytes:],
		amounts: value}
	if len(row.series) > maxKeySeriesBytes {
		suffixEnd := 4 + binary.BigEndian.Uint32(value)
		row.series, row.amounts = slices.Concat(row.series[:maxKeySeriesBytes], value[4:suffixEnd]), value[suffixEnd:]
	}
	return row
}

// encodeRowPrefixes returns the key of a row, and the part of its value that precedes the amounts.
func encodeRowPrefixes(firstInterval messages.UsageInterval, series usageSeries) (key, valuePrefix []byte) {
	key = append(encodeKey(uint64(firstInterval)), series[:min(len(series), maxKeySeriesBytes)]...)
	if len(series) <= maxKeySeriesBytes {
		return key, nil
	}
	suffix := series[maxKeySeriesBytes:]
	digest := sha256.Sum256(suffix)
	return append(key, digest[:]...), append(binary.BigEndian.AppendUint32(nil, uint32(len(suffix))), suffix...)
}

func appendAmount(data []byte, amount messages.ResourceSeconds) []byte {
	for _, number := range [...]float64{amount.Core, amount.GiB, amount.GPU} {
		data = binary.BigEndian.AppendUint64(data, math.Float64bits(number))
	}
	return data
}

func decodeAmount(data []byte) messages.ResourceSeconds {
	decodeNumber := func(index int) float64 { return math.Float64frombits(decodeKeyPart(data, index)) }
	return messages.ResourceSeconds{Core: decodeNumber(0), GiB: decodeNumber(1), GPU: decodeNumber(2)}
}

func (r *usageRow) decodeSpans() (spans []messages.UsageSpan) {
	for entry := range slices.Chunk(r.amounts[amountBytes:], spanBytes) {
		spans = append(spans, messages.UsageSpan{
			FirstInterval: r.firstInterval + messages.UsageInterval(entry[0]),
			IntervalCount: messages.UsageInterval(entry[1]), UsagePerInterval: decodeAmount(entry[2:]),
		})
	}
	return spans
}

// sumIntervals returns the row's usage in [firstInterval, endInterval).
func (r *usageRow) sumIntervals(firstInterval, endInterval messages.UsageInterval) messages.ResourceSeconds {
	if firstInterval <= r.firstInterval && r.firstInterval+intervalsPerDay <= endInterval {
		return decodeAmount(r.amounts)
	}
	return messages.SumUsage(r.decodeSpans(), firstInterval, endInterval)
}

// buildRecord returns the Usage from which addUsage recreates the row.
func (r *usageRow) buildRecord() *messages.Usage {
	parts := strings.Split(string(r.series), seriesSeparator)
	usage := &messages.Usage{User: messages.UserName(parts[0]), Queue: messages.QueuePath(parts[1]),
		Spans: r.decodeSpans()}
	for pair := range slices.Chunk(parts[2:len(parts)-1], 2) {
		usage.Tags = append(usage.Tags, messages.Label{Key: pair[0], Value: pair[1]})
	}
	return usage
}

// dayUsage is the usage in each interval of one day.
type dayUsage [intervalsPerDay]messages.ResourceSeconds

// addSpans adds the part of spans that is within the day that starts at firstInterval.
func (d *dayUsage) addSpans(firstInterval messages.UsageInterval, spans []messages.UsageSpan) {
	for _, span := range spans {
		end := min(intervalsPerDay, span.GetEndInterval()-firstInterval)
		for i := max(0, span.FirstInterval-firstInterval); i < end; i++ {
			d[i].AddScaled(span.UsagePerInterval, 1)
		}
	}
}

// encodeAmounts returns the value of usageRow.amounts, or nil if the day has no usage.
func (d *dayUsage) encodeAmounts() []byte {
	var total messages.ResourceSeconds
	var spans []byte
	for start, end := 0, 0; start < len(d); start = end {
		for end < len(d) && d[end] == d[start] {
			end++
		}
		if d[start] != (messages.ResourceSeconds{}) {
			total.AddScaled(d[start], float64(end-start))
			spans = appendAmount(append(spans, byte(start), byte(end-start)), d[start])
		}
	}
	if spans == nil {
		return nil
	}
	return append(appendAmount(nil, total), spans...)
}

func truncateToDay(interval messages.UsageInterval) messages.UsageInterval {
	return interval - interval%intervalsPerDay
}

// addUsage adds the Usage in record to the rows of its days.
func (w *writeTransaction) addUsage(record *messages.Record) {
	var usage messages.Usage
	panicOnError(usage.Unmarshal(record.Body))
	if len(usage.Spans) == 0 {
		w.distributeOverHours(&usage)
		return
	}
	if usage.RecordCount > 0 { // An exported row belongs to no job.
		w.usageRecordCounts.put(encodeKey(record.Key.ID), encodeKey(usage.RecordCount))
	}
	var days []messages.UsageInterval
	for _, span := range usage.Spans {
		for day := truncateToDay(span.FirstInterval); day < span.GetEndInterval(); day += intervalsPerDay {
			days = append(days, day)
		}
	}
	slices.Sort(days)
	series := encodeSeries(&usage)
	for _, day := range slices.Compact(days) {
		w.addDailyUsage(day, series, usage.Spans)
	}
}

func (w *writeTransaction) addDailyUsage(day messages.UsageInterval, series usageSeries, spans []messages.UsageSpan) {
	key, valuePrefix := encodeRowPrefixes(day, series)
	var usage dayUsage
	storedValue := w.dailyUsage.get(key)
	if storedValue != nil {
		row := decodeUsageRow(key, storedValue)
		usage.addSpans(day, row.decodeSpans())
	}
	usage.addSpans(day, spans)
	amounts := usage.encodeAmounts()
	if amounts == nil {
		return
	}
	if storedValue == nil {
		// The bucket's sequence is its row count, which Export verifies.
		panicOnError(w.dailyUsage.SetSequence(w.dailyUsage.Sequence() + 1))
	}
	w.dailyUsage.put(key, append(valuePrefix, amounts...))
}
