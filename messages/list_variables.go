package messages

import (
	"cmp"
	"strconv"
	"strings"
)

// NewListVariable returns the environment variable name, whose value is items joined by commas. Items that count
// upward, such as node-8, node-9 and node-10, share one run, so the host list of a gang stays small.
func NewListVariable(name string, items []string) ListVariable {
	distinctItems, repeatCounts := make([]string, 0, len(items)), make([]int32, 0, len(items))
	for index, item := range items {
		if index == 0 || item != items[index-1] {
			distinctItems, repeatCounts = append(distinctItems, item), append(repeatCounts, 0)
		}
		repeatCounts[len(repeatCounts)-1]++
	}
	variable := ListVariable{Name: name}
	for start := 0; start < len(distinctItems); {
		run := ItemRun{Prefix: distinctItems[start]}
		if start+1 < len(distinctItems) {
			run = splitAtCounter(distinctItems[start], distinctItems[start+1])
		}
		run.RepeatCount = repeatCounts[start]
		for run.ItemCount = 1; start+int(run.ItemCount) < len(distinctItems); run.ItemCount++ {
			index := start + int(run.ItemCount)
			if repeatCounts[index] != run.RepeatCount || run.formatItem(run.ItemCount) != distinctItems[index] {
				break
			}
		}
		variable.Runs, start = append(variable.Runs, run), start+int(run.ItemCount)
	}
	return variable
}

// splitAtCounter returns a run that starts with item. Its counter is the number in which nextItem first differs, if
// there is one.
func splitAtCounter(item, nextItem string) ItemRun {
	const digits = "0123456789"
	commonLength := 0
	for commonLength < min(len(item), len(nextItem)) && item[commonLength] == nextItem[commonLength] {
		commonLength++
	}
	prefix := strings.TrimRight(item[:commonLength], digits)
	suffix := strings.TrimLeft(item[len(prefix):], digits)
	numberText := item[len(prefix) : len(item)-len(suffix)]
	number, err := strconv.ParseUint(numberText, 10, 32)
	if err != nil {
		return ItemRun{Prefix: item}
	}
	return ItemRun{Prefix: prefix, Suffix: suffix, FirstNumber: number, DigitCount: int32(len(numberText))}
}

func (r *ItemRun) formatItem(index int32) string {
	if r.DigitCount == 0 {
		return r.Prefix
	}
	numberText := strconv.FormatUint(r.FirstNumber+uint64(index), 10)
	return r.Prefix + strings.Repeat("0", max(0, int(r.DigitCount)-len(numberText))) + numberText + r.Suffix
}

// FormatAssignment returns the variable as NAME=VALUE.
func (v *ListVariable) FormatAssignment() string {
	var items []string
	for _, run := range v.Runs {
		for index := range run.ItemCount {
			item := run.formatItem(index)
			for range run.RepeatCount {
				items = append(items, item)
			}
		}
	}
	return v.Name + "=" + strings.Join(items, ",")
}

// CompareNumerically orders node names so that node-9 precedes node-10.
func (n NodeName) CompareNumerically(otherName NodeName) int {
	return cmp.Or(cmp.Compare(len(n), len(otherName)), cmp.Compare(n, otherName))
}
