package history

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// endTimeMargin is how far the end times of jobs may deviate from their order of archival, after a clock step or a
// failover.
const endTimeMargin = 10 * time.Minute

func decodeSummary(entry []byte) *messages.AppSummary {
	summary := &messages.AppSummary{}
	panicOnError(summary.Unmarshal(entry[summaryOffset:]))
	return summary
}

// idsPerGroup is the number of consecutive job ids that share an entry of the submit time index.
const idsPerGroup = 256

func (t tables) indexSubmitTime(summary *messages.AppSummary) {
	key := encodeKey(uint64(summary.ID) / idsPerGroup)
	if entry := t.submitTimes.get(key); entry == nil || summary.SubmitTime < messages.Time(decodeKeyPart(entry, 0)) {
		t.submitTimes.put(key, encodeKey(uint64(summary.SubmitTime)))
	}
}

// getIDLimit returns an id above those of all jobs that match query. Ids are not strictly in order of submit time,
// because a client can reserve an id, so a binary search would omit jobs.
func (t tables) getIDLimit(query *messages.ListApps) uint64 {
	limit := cmp.Or(uint64(query.BeforeId), math.MaxUint64)
	if query.EndTime == 0 {
		return limit
	}
	cursor := t.submitTimes.Cursor()
	for key, entry := seekPreviousKey(cursor, encodeKey(limit/idsPerGroup+1)); key != nil; key, entry = cursor.Prev() {
		if messages.Time(decodeKeyPart(verifyChecksum(key, entry), 0)) <= query.EndTime {
			return min(limit, (decodeKeyPart(key, 0)+1)*idsPerGroup)
		}
	}
	return 0
}

// scanSummaries yields the summaries between query.Before and query.After, highest id first. From the first job that
// ended before query.Since it uses the order of archival, so that it reads no older part of the history.
func (t tables) scanSummaries(query *messages.ListApps) iter.Seq[*messages.AppSummary] {
	return func(yield func(*messages.AppSummary) bool) {
		cursor := t.summaries.Cursor()
		key, value := seekPreviousKey(cursor, encodeKey(t.getIDLimit(query)))
		for ; key != nil; key, value = cursor.Prev() {
			summary := decodeSummary(verifyChecksum(key, value))
			if summary.ID <= query.AfterId {
				return
			}
			if summary.EndTime < query.StartTime {
				for _, id := range t.listEndedSince(query.StartTime, summary.ID) {
					if id <= query.AfterId || !yield(decodeSummary(t.summaries.get(encodeKey(uint64(id))))) {
						return
					}
				}
				return
			}
			if !yield(summary) {
				return
			}
		}
	}
}

// listEndedSince returns the ids below beforeID of the jobs that may have ended at or after startTime, highest first.
func (t tables) listEndedSince(startTime messages.Time, beforeID messages.AppID) (ids []messages.AppID) {
	cursor := t.ranks.Cursor()
	for key, value := cursor.Last(); key != nil; key, value = cursor.Prev() {
		id := messages.AppID(decodeKeyPart(verifyChecksum(key, value), 0))
		if id >= beforeID {
			continue
		}
		if decodeSummary(t.summaries.get(encodeKey(uint64(id)))).EndTime.Add(endTimeMargin) < startTime {
			break
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	slices.Reverse(ids)
	return ids
}
