package syntax

import (
	"strconv"
	"strings"
)

// FormatCounts formats a count for each node as SLURM_TASKS_PER_NODE does: 2(x3),1.
func FormatCounts(counts []int) string {
	var groups []string
	for len(counts) > 0 {
		length := 1
		for length < len(counts) && counts[length] == counts[0] {
			length++
		}
		group := strconv.Itoa(counts[0])
		if length > 1 {
			group += "(x" + strconv.Itoa(length) + ")"
		}
		groups = append(groups, group)
		counts = counts[length:]
	}
	return strings.Join(groups, ",")
}
