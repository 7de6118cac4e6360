package messages

import (
	"cmp"
	"slices"
	"strings"
)

// Matches reports whether node matches the query's state, partition and search text.
func (q *ListNodes) Matches(node *NodeView) bool {
	containsSearch := func(fieldValue string) bool {
		return strings.Contains(strings.ToLower(fieldValue), strings.ToLower(q.Search))
	}
	matchesState := q.State == "" || q.State == node.State
	matchesPartition := q.Partition == "" || q.Partition == cmp.Or(node.Info.Partition, "default")
	if !matchesState || !matchesPartition {
		return false
	}
	return q.Search == "" || containsSearch(string(node.Info.Name)) || containsSearch(string(node.Info.Rack)) ||
		slices.ContainsFunc(node.Info.Labels, func(l Label) bool { return containsSearch(l.Key + "=" + l.Value) })
}

// EachStart yields the starts, setting each unset Process to that of the previous start.
func (m *KeeperCommands) EachStart(yield func(*Start) bool) {
	for i := range m.Starts {
		if i > 0 && m.Starts[i].Process == nil {
			m.Starts[i].Process = m.Starts[i-1].Process
		}
		if !yield(&m.Starts[i]) {
			return
		}
	}
}
