package trigger

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// recentRunCount is the number of records in a TriggerView.
	recentRunCount = 5
	// minRetainedFirings is the minimum number of retained firings of an every-node trigger, regardless of --keep.
	minRetainedFirings = 3
	trimInterval       = 16
	// maxExpandedRows bounds the rows that one response expands from spans.
	maxExpandedRows = 2000
)

func (t *Trigger) getRetainedRunCount() int {
	if t.state.NodeCount > 1 {
		return int(max(t.getSpec().MaxEndedRuns, minRetainedFirings*t.state.NodeCount))
	}
	return int(t.getSpec().MaxEndedRuns)
}

func (t *Trigger) archiveRun(run *messages.Run) {
	if run.State == messages.Succeeded {
		t.state.LastSuccess = max(t.state.LastSuccess, run.EndTime)
	}
	t.state.EndedRuns = append(t.state.EndedRuns, messages.Encode(&messages.RunList{Runs: []messages.Run{*run}})...)
	if run.Number%messages.RunNumber(max(trimInterval, t.state.NodeCount)) == 0 {
		t.state.EndedRuns = trimEncodedRuns(t.state.EndedRuns, t.getRetainedRunCount())
	}
}

// trimEncodedRuns returns the last maxCount runs of an encoded RunList, without decoding them.
func trimEncodedRuns(list []byte, maxCount int) []byte {
	count := 0
	for remainingBytes := list; len(remainingBytes) > 0; _, remainingBytes = splitFirstRun(remainingBytes) {
		count++
	}
	for ; count > maxCount; count-- {
		_, list = splitFirstRun(list)
	}
	return list
}

// splitFirstRun returns the first encoded Run of an encoded RunList, and the list of the others.
func splitFirstRun(list []byte) (run, remainingList []byte) {
	size, width := binary.Uvarint(list[1:]) // A one-byte tag and a length precede each run.
	return list[1+width:][:size], list[1+width+int(size):]
}

// decodeDueTime returns the due time of an encoded Run. Only the field number can precede it.
func decodeDueTime(run []byte) messages.Time {
	const numberTag, dueTimeTag = 1 << 3, 2 << 3
	if len(run) > 0 && run[0] == numberTag {
		_, width := binary.Uvarint(run[1:])
		run = run[1+width:]
	}
	if len(run) == 0 || run[0] != dueTimeTag {
		return 0
	}
	dueTime, _ := binary.Uvarint(run[1:])
	return messages.Time(dueTime)
}

// decodeLatestRuns decodes the maxCount runs of an encoded RunList that have the latest due times, or all runs if
// maxCount is 0. The list is in order of end time, in which a skipped run precedes the run that it overlapped.
func decodeLatestRuns(list []byte, maxCount int) []messages.Run {
	var encodedRuns [][]byte
	for len(list) > 0 {
		var encodedRun []byte
		encodedRun, list = splitFirstRun(list)
		index, dueTime := len(encodedRuns), decodeDueTime(encodedRun)
		for maxCount > 0 && index > 0 && decodeDueTime(encodedRuns[index-1]) > dueTime {
			index--
		}
		encodedRuns = slices.Insert(encodedRuns, index, encodedRun)
		if maxCount > 0 && len(encodedRuns) > maxCount {
			encodedRuns = slices.Delete(encodedRuns, 0, 1)
		}
	}
	runs := make([]messages.Run, len(encodedRuns))
	for i, encodedRun := range encodedRuns {
		if err := runs[i].Unmarshal(encodedRun); err != nil {
			panic(err)
		}
	}
	return runs
}

// listRecords returns the latest maxCount records, oldest first. If maxCount is 0, it returns all retained records.
func (t *Trigger) listRecords(maxCount int) []messages.Run {
	runs := decodeLatestRuns(trimEncodedRuns(t.state.EndedRuns, t.getRetainedRunCount()), maxCount)
	for _, run := range selectLastItems(t.state.OpenRuns, maxCount) {
		runs = append(runs, *run)
	}
	return selectLastItems(sortRuns(runs), maxCount)
}

// listHistory returns the records with their spans expanded to one row for each due time. The older part of a span that
// exceeds the expansion limit remains a single row.
func (t *Trigger) listHistory(maxCount int) []messages.Run {
	var rows []messages.Run
	remainingRows := maxExpandedRows
	for _, run := range slices.Backward(t.listRecords(0)) {
		if run.LastDueTime == 0 || remainingRows == 0 {
			rows = append(rows, run)
			continue
		}
		schedule, _ := NewSchedule(run.Timing)
		times := schedule.listLatestDueTimes(run.DueTime-1, run.LastDueTime, min(remainingRows, maxCatchUpRuns))
		remainingRows -= len(times)
		for _, dueTime := range times {
			rows = append(rows, newSpan(*run.Timing, dueTime, dueTime, run))
		}
		if len(times) == 0 {
			rows = append(rows, run)
		} else if olderSpan, _ := splitSpan(run, times[0]-1); olderSpan != nil {
			rows = append(rows, *olderSpan)
		}
	}
	return selectLastItems(sortRuns(rows), maxCount)
}

func sortRuns(runs []messages.Run) []messages.Run {
	slices.SortFunc(runs, func(a, b messages.Run) int {
		return cmp.Or(cmp.Compare(a.DueTime, b.DueTime), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Number, b.Number))
	})
	return runs
}

func selectLastItems[Item any](items []Item, maxCount int) []Item {
	if maxCount <= 0 {
		return items
	}
	return items[max(0, len(items)-maxCount):]
}
