package messages

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxTaskIndex is the highest task index. It reserves one value for the cursor after the last task of a page.
const MaxTaskIndex TaskIndex = math.MaxInt32 - 1

// IndexList is a set of task indices. Its ranges are ascending and do not overlap, and each Last is a member.
type IndexList []IndexRange

// ParseIndexList parses a list such as "1-9:2,20". The items may be in any order, and may overlap.
func ParseIndexList(listText string) (IndexList, error) {
	var list IndexList
	for item := range strings.SplitSeq(listText, ",") {
		indexRange, err := parseIndexRange(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		list = append(list, indexRange)
	}
	if indexCount := list.Count(); indexCount > MaxTasks {
		return nil, Invalid("the list %.100q has %d task indices; use at most %d", listText, indexCount, MaxTasks)
	}
	slices.SortFunc(list, func(a, b IndexRange) int { return cmp.Compare(a.FirstIndex, b.FirstIndex) })
	if list.Check() != nil {
		list = NewIndexList(slices.Collect(list.All()))
	}
	return list, list.Check()
}

func parseIndexRange(item string) (IndexRange, error) {
	bounds, stepText, hasStep := strings.Cut(item, ":")
	firstText, lastText, hasLast := strings.Cut(bounds, "-")
	if !hasLast {
		lastText = firstText
	}
	if !hasStep {
		stepText = "1"
	}
	firstIndex, firstErr := strconv.ParseUint(firstText, 10, 31)
	lastIndex, lastErr := strconv.ParseUint(lastText, 10, 31)
	step, stepErr := strconv.ParseUint(stepText, 10, 31)
	switch {
	case cmp.Or(firstErr, lastErr, stepErr) != nil || hasStep && !hasLast || TaskIndex(lastIndex) > MaxTaskIndex:
		return IndexRange{}, Invalid("%.100q is not a task index or a range; expected N, FIRST-LAST or "+
			"FIRST-LAST:STEP, with numbers from 0 to %d", item, MaxTaskIndex)
	case lastIndex < firstIndex:
		return IndexRange{}, Invalid("the range %q ends before it starts; put the lower index first", item)
	case step == 0:
		return IndexRange{}, Invalid("the step of the range %q is 0; use 1 or more", item)
	}
	lastIndex -= (lastIndex - firstIndex) % step
	return IndexRange{FirstIndex: TaskIndex(firstIndex), LastIndex: TaskIndex(lastIndex), Step: TaskIndex(step)}, nil
}

// NewIndexList returns the set of indices, which it sorts in place.
func NewIndexList(indices []TaskIndex) (list IndexList) {
	slices.Sort(indices)
	for _, index := range slices.Compact(indices) {
		list = list.Append(index)
	}
	return list
}

// Append adds index, which must exceed every member of l. It may modify the last range of l.
func (l IndexList) Append(index TaskIndex) IndexList {
	if len(l) > 0 {
		lastRange := &l[len(l)-1]
		if lastRange.FirstIndex == lastRange.LastIndex || index-lastRange.LastIndex == lastRange.Step {
			lastRange.Step, lastRange.LastIndex = index-lastRange.LastIndex, index
			return l
		}
	}
	return append(l, IndexRange{FirstIndex: index, LastIndex: index, Step: 1})
}

// Check validates the invariants and the size of a list that a user supplied.
func (l IndexList) Check() error {
	previousLast := TaskIndex(-1)
	for _, r := range l {
		isOrdered := previousLast < r.FirstIndex && r.FirstIndex <= r.LastIndex && r.LastIndex <= MaxTaskIndex
		if !isOrdered || r.Step < 1 || (r.LastIndex-r.FirstIndex)%r.Step != 0 {
			return Invalid("the index range %d-%d:%d is malformed or out of order", r.FirstIndex, r.LastIndex, r.Step)
		}
		previousLast = r.LastIndex
	}
	return cmp.Or(checkRange("the number of task indices", l.Count(), MaxTasks),
		checkRange("the number of index ranges", len(l), MaxListLength))
}

// Count returns the number of indices in r.
func (r IndexRange) Count() int { return int((r.LastIndex-r.FirstIndex)/r.Step) + 1 }

// Count returns the number of indices in l.
func (l IndexList) Count() (indexCount int) {
	for _, r := range l {
		indexCount += r.Count()
	}
	return indexCount
}

// All iterates over the indices in ascending order.
func (l IndexList) All() iter.Seq[TaskIndex] {
	return func(yield func(TaskIndex) bool) {
		for _, r := range l {
			for i := range r.Count() {
				if !yield(r.FirstIndex + TaskIndex(i)*r.Step) {
					return
				}
			}
		}
	}
}

// SearchRange returns the position of the first range whose Last is at least index, or len(l).
func (l IndexList) SearchRange(index TaskIndex) int {
	position, _ := slices.BinarySearchFunc(l, index, func(r IndexRange, index TaskIndex) int {
		return cmp.Compare(r.LastIndex, index)
	})
	return position
}

// Contains reports whether index is a member of l.
func (l IndexList) Contains(index TaskIndex) bool {
	position := l.SearchRange(index)
	return position < len(l) && index >= l[position].FirstIndex && (index-l[position].FirstIndex)%l[position].Step == 0
}

// CountBelow returns the number of indices in l that are less than index.
func (l IndexList) CountBelow(index TaskIndex) int {
	position := l.SearchRange(index)
	indexCount := l[:position].Count()
	if position < len(l) && index > l[position].FirstIndex {
		indexCount += int((index-l[position].FirstIndex-1)/l[position].Step) + 1
	}
	return indexCount
}

// String is the inverse of ParseIndexList.
func (l IndexList) String() string {
	items := make([]string, len(l))
	for i, r := range l {
		firstText, lastText := strconv.Itoa(int(r.FirstIndex)), strconv.Itoa(int(r.LastIndex))
		switch {
		case r.FirstIndex == r.LastIndex:
			items[i] = firstText
		case r.Step == 1:
			items[i] = firstText + "-" + lastText
		case r.Count() == 2:
			items[i] = firstText + "," + lastText
		default:
			items[i] = firstText + "-" + lastText + ":" + strconv.Itoa(int(r.Step))
		}
	}
	return strings.Join(items, ",")
}

// GetIndices returns the indices of the job's declared tasks.
func (s *JobSpec) GetIndices() IndexList {
	if len(s.Array) > 0 {
		return s.Array
	}
	return IndexList{{LastIndex: TaskIndex(s.TaskCount() - 1), Step: 1}}
}
