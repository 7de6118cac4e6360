package history

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// chunkBytes is the maximum size of an entry in the states bucket. A large job is split into chunks, because bbolt
// rewrites an entry whenever adjacent entries change.
const chunkBytes = 32 << 10

// summaryOffset is the offset of the AppSummary in an entry of the summaries bucket, after the job's rank and size.
const summaryOffset = 16

// App returns an ended job, or a Failure with CodeNotFound.
func (s *Store) App(id messages.AppID) (*messages.AppState, error) {
	state := &messages.AppState{}
	if body := s.findPendingJob(id); body != nil {
		return state, state.Unmarshal(body)
	}
	err := s.runQueryOnDisk(func(t tables) error {
		if t.summaries.get(encodeKey(uint64(id))) == nil {
			return newNotFoundError(id)
		}
		panicOnError(state.Unmarshal(t.readJobState(uint64(id))))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return state, nil
}

// Summary is like App, but its cost is independent of the job's size.
func (s *Store) Summary(id messages.AppID) (summary messages.AppSummary, err error) {
	if body := s.findPendingJob(id); body != nil {
		err = summary.Unmarshal(extractSummary(body))
		return summary, err
	}
	err = s.runQueryOnDisk(func(t tables) error {
		entry := t.summaries.get(encodeKey(uint64(id)))
		if entry == nil {
			return newNotFoundError(id)
		}
		panicOnError(summary.Unmarshal(entry[summaryOffset:]))
		return nil
	})
	return summary, err
}

// findPendingJob returns the encoded state of an ended job that is not flushed yet, or nil. A client that waits for the
// job thus avoids a second disk sync.
func (s *Store) findPendingJob(id messages.AppID) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range slices.Backward(s.pendingRecords) {
		if record.Op == messages.OpArchive && record.Key == id.Address() {
			return record.Body
		}
	}
	return nil
}

func newNotFoundError(id messages.AppID) error {
	return messages.Fail(messages.CodeNotFound,
		"unknown job %s, or it is no longer retained; `heddle app list --all` lists the retained jobs", id)
}

// Apps lists the ended jobs that match query, highest id first. A query.Limit of 0 means no limit.
func (s *Store) Apps(query *messages.ListApps) (summaries []messages.AppSummary, err error) {
	if query.State != 0 && !query.State.IsEnded() {
		return nil, nil
	}
	isMatch := query.BuildFilter()
	err = s.runQuery(func(t tables) error {
		for summary := range t.scanSummaries(query) {
			if isMatch(summary) {
				summaries = append(summaries, *summary)
				if len(summaries) == int(query.Limit) {
					break
				}
			}
		}
		return nil
	})
	return summaries, err
}

// readJobHeader returns a job's encoded AppState, without the tasks and commands that are stored in blocks.
func (t tables) readJobHeader(id uint64) []byte {
	var compressedHeader []byte
	for _, chunk := range t.states.scanPrefix(encodeKey(id)) {
		compressedHeader = append(compressedHeader, chunk...)
	}
	return decompressBytes(compressedHeader)
}

// readJobState returns the encoded AppState that writeJobState has stored.
func (t tables) readJobState(id uint64) []byte {
	state, tasks, commands := t.readJobHeader(id), t.readBlocks(id, tasksField), t.readBlocks(id, commandsField)
	if len(tasks)+len(commands) > 0 {
		state, _, _ = replaceLists(state, tasks, commands)
	}
	return state
}

func (t tables) writeJobState(id uint64, state []byte) {
	if len(state) >= largeJobBytes {
		header, tasks, commands := replaceLists(state, nil, nil)
		t.writeBlocks(id, tasksField, tasks)
		t.writeBlocks(id, commandsField, commands)
		state = header
	}
	chunkIndex := uint64(0)
	for chunk := range slices.Chunk(compressBytes(state), chunkBytes) {
		t.states.put(encodeKey(id, chunkIndex), chunk)
		chunkIndex++
	}
}

func (t tables) deleteJobState(id uint64) {
	t.states.deletePrefix(encodeKey(id))
	t.jobBlocks.deletePrefix(encodeKey(id))
}

// indexStoredJobs fills the buckets that a file of the first release lacks.
func (t tables) indexStoredJobs() {
	for key, entry := range t.summaries.scanPrefix(nil) {
		t.indexSubmitTime(decodeSummary(entry))
		if id := decodeKeyPart(key, 0); decodeKeyPart(entry, 1) >= largeJobBytes {
			state := t.readJobState(id)
			t.deleteJobState(id)
			t.writeJobState(id, state)
		}
	}
}

// extractSummary returns the encoded summary of an encoded AppState without decoding its tasks. The summary is the
// first field, and is always present.
func extractSummary(state []byte) []byte {
	summary, _ := consumeField(state)
	return summary
}

func (w *writeTransaction) archiveJob(state []byte) {
	var summary messages.AppSummary
	encodedSummary := extractSummary(state)
	panicOnError(summary.Unmarshal(encodedSummary))
	id := uint64(summary.ID)
	w.deleteJob(id)

	w.totals.LastRank++
	w.totals.Jobs++
	w.totals.JobBytes += uint64(len(state))
	w.ranks.put(encodeKey(w.totals.LastRank), encodeKey(id))
	w.summaries.put(encodeKey(id), append(encodeKey(w.totals.LastRank, uint64(len(state))), encodedSummary...))
	w.indexSubmitTime(&summary)
	w.writeJobState(id, state)

	for w.totals.Jobs > 1 && (w.totals.Jobs > uint64(w.limits.Jobs) || w.totals.JobBytes > uint64(w.limits.JobBytes)) {
		id := decodeKeyPart(verifyChecksum(w.ranks.Cursor().First()), 0)
		if !w.deleteJob(id) {
			panic(fmt.Sprintf("job %d is in the rank index but has no record", id))
		}
		panicOnError(w.usageRecordCounts.Delete(encodeKey(id)))
	}
}

func (w *writeTransaction) deleteJob(id uint64) (found bool) {
	entry := w.summaries.get(encodeKey(id))
	if entry == nil {
		return false
	}
	w.totals.Jobs--
	w.totals.JobBytes -= decodeKeyPart(entry, 1)
	panicOnError(w.ranks.Delete(encodeKey(decodeKeyPart(entry, 0))))
	panicOnError(w.summaries.Delete(encodeKey(id)))
	w.deleteJobState(id)
	return true
}
