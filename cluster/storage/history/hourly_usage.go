package history

import (
	"fmt"
	"iter"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// The first release recorded usage without spans and tags. Such usage is stored in one row per hour, user and queue.

const hour = messages.Time(time.Hour)

func truncateToHour(t messages.Time) messages.Time { return max(0, t-t%hour) }

// scanHourlyUsage yields the rows of the hours that start in [startTime, endTime).
func (t tables) scanHourlyUsage(startTime, endTime messages.Time) iter.Seq[*messages.Usage] {
	return func(yield func(*messages.Usage) bool) {
		cursor := t.hourlyUsage.Cursor()
		for k, v := cursor.Seek(encodeKey(uint64(startTime))); k != nil; k, v = cursor.Next() {
			var row messages.Usage
			panicOnError(row.Unmarshal(verifyChecksum(k, v)))
			if row.StartTime >= endTime || !yield(&row) {
				return
			}
		}
	}
}

// splitsHourlyRow reports whether boundary is within an hour that has a row.
func (t tables) splitsHourlyRow(boundary messages.Time) bool {
	for range t.scanHourlyUsage(truncateToHour(boundary), boundary) {
		return true
	}
	return false
}

// distributeOverHours adds usage proportionally to the hours that it spans.
func (w *writeTransaction) distributeOverHours(usage *messages.Usage) {
	if usage.StartTime <= 0 || usage.EndTime <= usage.StartTime {
		w.addHourlyUsage(truncateToHour(usage.EndTime-1), usage, 1)
		return
	}
	for start := truncateToHour(usage.StartTime); start < usage.EndTime; start = start.Add(time.Hour) {
		overlap := min(usage.EndTime, start.Add(time.Hour)) - max(usage.StartTime, start)
		w.addHourlyUsage(start, usage, float64(overlap)/float64(usage.EndTime-usage.StartTime))
	}
}

func (w *writeTransaction) addHourlyUsage(start messages.Time, usage *messages.Usage, fraction float64) {
	k := fmt.Appendf(encodeKey(uint64(start)), "%s\x00%s", usage.User, usage.Queue)
	row := messages.Usage{User: usage.User, Queue: usage.Queue, StartTime: start, EndTime: start.Add(time.Hour)}
	if storedRow := w.hourlyUsage.get(k); storedRow != nil {
		panicOnError(row.Unmarshal(storedRow))
	} else {
		w.totals.UsageRows++
	}
	row.ResourceSeconds.AddScaled(usage.ResourceSeconds, fraction)
	w.hourlyUsage.put(k, messages.Encode(&row))
}
