package application

import (
	"cmp"
	"iter"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// indexSpace converts between the indices of a job's tasks and their ordinals. In its zero value they are equal.
type indexSpace struct {
	array messages.IndexList
	// startOrdinals contains the ordinal of the first index of each range in array.
	startOrdinals []messages.TaskOrdinal
}

func newIndexSpace(array messages.IndexList) indexSpace {
	space := indexSpace{array: array}
	var ordinal messages.TaskOrdinal
	for _, indexRange := range array {
		space.startOrdinals = append(space.startOrdinals, ordinal)
		ordinal += messages.TaskOrdinal(indexRange.Count())
	}
	return space
}

// getIndex returns the index of the task with ordinal, which must exist.
func (s *indexSpace) getIndex(ordinal messages.TaskOrdinal) messages.TaskIndex {
	if len(s.array) == 0 {
		return messages.TaskIndex(ordinal)
	}
	position, isStart := slices.BinarySearch(s.startOrdinals, ordinal)
	if !isStart {
		position--
	}
	indexRange := s.array[position]
	return indexRange.FirstIndex + messages.TaskIndex(ordinal-s.startOrdinals[position])*indexRange.Step
}

// searchOrdinal returns the number of indices below index, which is its ordinal if isExact is true. It does not check
// the upper bound of a job without an array.
func (s *indexSpace) searchOrdinal(index messages.TaskIndex) (ordinal messages.TaskOrdinal, isExact bool) {
	if len(s.array) == 0 {
		return messages.TaskOrdinal(max(0, index)), index >= 0
	}
	position := min(s.array.SearchRange(index), len(s.array)-1)
	singleRange := s.array[position : position+1]
	return s.startOrdinals[position] + messages.TaskOrdinal(singleRange.CountBelow(index)), singleRange.Contains(index)
}

// ordinalSet is a set of ordinals. Its ranges are ascending, and neither overlap nor touch.
type ordinalSet []messages.OrdinalRange

func newFullOrdinalSet(taskCount int32) ordinalSet {
	return ordinalSet{{End: messages.TaskOrdinal(taskCount)}}
}

// searchRange returns the position of the first range that ends after ordinal, and whether that range contains it.
func (s ordinalSet) searchRange(ordinal messages.TaskOrdinal) (position int, isMember bool) {
	position, _ = slices.BinarySearchFunc(s, ordinal, func(r messages.OrdinalRange, ordinal messages.TaskOrdinal) int {
		return cmp.Compare(r.End-1, ordinal)
	})
	return position, position < len(s) && s[position].Start <= ordinal
}

func (s ordinalSet) containsOrdinal(ordinal messages.TaskOrdinal) bool {
	_, isMember := s.searchRange(ordinal)
	return isMember
}

// insertOrdinal returns s with ordinal. It may modify s.
func (s ordinalSet) insertOrdinal(ordinal messages.TaskOrdinal) ordinalSet {
	position, isMember := s.searchRange(ordinal)
	extendsPrevious := position > 0 && s[position-1].End == ordinal
	extendsNext := position < len(s) && s[position].Start == ordinal+1
	switch {
	case isMember:
	case extendsPrevious && extendsNext:
		s[position-1].End = s[position].End
		return slices.Delete(s, position, position+1)
	case extendsPrevious:
		s[position-1].End++
	case extendsNext:
		s[position].Start--
	default:
		return slices.Insert(s, position, messages.OrdinalRange{Start: ordinal, End: ordinal + 1})
	}
	return s
}

// removeOrdinal returns s without ordinal. It may modify s.
func (s ordinalSet) removeOrdinal(ordinal messages.TaskOrdinal) ordinalSet {
	position, isMember := s.searchRange(ordinal)
	if !isMember {
		return s
	}
	switch r := s[position]; {
	case r.End-r.Start == 1 && position == 0:
		return s[1:]
	case r.End-r.Start == 1:
		return slices.Delete(s, position, position+1)
	case ordinal == r.Start:
		s[position].Start++
	case ordinal == r.End-1:
		s[position].End--
	default:
		s[position].End = ordinal
		return slices.Insert(s, position+1, messages.OrdinalRange{Start: ordinal + 1, End: r.End})
	}
	return s
}

// subtractSet returns a new set with the members of s that are not in subtrahend.
func (s ordinalSet) subtractSet(subtrahend ordinalSet) (difference ordinalSet) {
	for _, r := range s {
		position, _ := subtrahend.searchRange(r.Start)
		for ; position < len(subtrahend) && subtrahend[position].Start < r.End; position++ {
			if gapEnd := subtrahend[position].Start; gapEnd > r.Start {
				difference = append(difference, messages.OrdinalRange{Start: r.Start, End: gapEnd})
			}
			r.Start = subtrahend[position].End
		}
		if r.Start < r.End {
			difference = append(difference, r)
		}
	}
	return difference
}

func (s ordinalSet) countOrdinals() (memberCount int32) {
	for _, r := range s {
		memberCount += int32(r.End - r.Start)
	}
	return memberCount
}

// iterateOrdinals iterates over the members in ascending order.
func (s ordinalSet) iterateOrdinals() iter.Seq[messages.TaskOrdinal] {
	return func(yield func(messages.TaskOrdinal) bool) {
		for _, r := range s {
			for ordinal := r.Start; ordinal < r.End; ordinal++ {
				if !yield(ordinal) {
					return
				}
			}
		}
	}
}
