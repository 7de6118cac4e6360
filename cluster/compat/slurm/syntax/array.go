package syntax

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// ArrayIndex is the value of SLURM_ARRAY_TASK_ID.
type ArrayIndex int32

// Array is the argument of --array.
type Array struct {
	// Indices is sorted and has no duplicates.
	Indices []ArrayIndex
	// MaxParallel is zero if the number of running elements is not limited.
	MaxParallel int32
}

// ParseArray parses LOW[-HIGH[:STEP]],...[%LIMIT], optionally in brackets.
func ParseArray(arrayText string) (Array, error) {
	var array Array
	syntaxErr := fmt.Errorf("%.100q is not a list such as 1,4-20:2%%3 with at most %d indices below %d",
		arrayText, messages.MaxTasks, elementIDFactor)
	if strings.HasPrefix(arrayText, "[") != strings.Contains(arrayText, "]") {
		return array, syntaxErr
	}
	ranges, limitText, hasLimit := strings.Cut(arrayText, "%")
	if hasLimit {
		limit, err := strconv.ParseUint(strings.TrimSuffix(limitText, "]"), 10, 31)
		if err != nil {
			return array, syntaxErr
		}
		array.MaxParallel = int32(min(limit, messages.MaxTasks))
	}
	for rangeText := range strings.SplitSeq(strings.Trim(ranges, "[]"), ",") {
		lowerBound, upperBound, step, isValid := parseRange(rangeText)
		if !isValid || upperBound >= elementIDFactor ||
			(upperBound-lowerBound)/step >= int64(messages.MaxTasks-len(array.Indices)) {
			return array, syntaxErr
		}
		for index := lowerBound; index <= upperBound; index += step {
			array.Indices = append(array.Indices, ArrayIndex(index))
		}
	}
	slices.Sort(array.Indices)
	array.Indices = slices.Compact(array.Indices)
	return array, nil
}

func parseRange(rangeText string) (lowerBound, upperBound, step int64, isValid bool) {
	bounds, stepText, hasStep := strings.Cut(rangeText, ":")
	lowText, highText, isRange := strings.Cut(bounds, "-")
	if !isRange {
		highText = lowText
	}
	if !hasStep {
		stepText = "1"
	}
	var numbers [3]int64
	for index, numberText := range []string{lowText, highText, stepText} {
		number, err := strconv.ParseUint(numberText, 10, 31)
		if err != nil {
			return 0, 0, 0, false
		}
		numbers[index] = int64(number)
	}
	lowerBound, upperBound, step = numbers[0], numbers[1], numbers[2]
	return lowerBound, upperBound, step, lowerBound <= upperBound && step > 0 && (isRange || !hasStep)
}

// GetStep returns the difference between consecutive indices if it is constant, and otherwise 1.
func (a Array) GetStep() ArrayIndex {
	if len(a.Indices) < 2 {
		return 1
	}
	step := a.Indices[1] - a.Indices[0]
	for position := 2; position < len(a.Indices); position++ {
		if a.Indices[position]-a.Indices[position-1] != step {
			return 1
		}
	}
	return step
}

// String returns the shortest of the forms 1-9:2 and 1,3-5, followed by the limit.
func (a Array) String() string {
	arrayText := FormatIndices(a.Indices)
	if step := a.GetStep(); step > 1 && len(a.Indices) > 2 {
		arrayText = fmt.Sprintf("%d-%d:%d", a.Indices[0], a.Indices[len(a.Indices)-1], step)
	}
	if a.MaxParallel > 0 {
		arrayText += "%" + strconv.Itoa(int(a.MaxParallel))
	}
	return arrayText
}

// FormatIndices formats ascending indices as a list of ranges, such as 1,3-5.
func FormatIndices[Index ~int | ~int32](indices []Index) string {
	var ranges []string
	for len(indices) > 0 {
		length := 1
		for length < len(indices) && indices[length] == indices[0]+Index(length) {
			length++
		}
		arrayText := strconv.Itoa(int(indices[0]))
		if length > 1 {
			arrayText += "-" + strconv.Itoa(int(indices[length-1]))
		}
		ranges = append(ranges, arrayText)
		indices = indices[length:]
	}
	return strings.Join(ranges, ",")
}
