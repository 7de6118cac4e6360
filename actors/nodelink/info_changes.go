package nodelink

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// DescribeInfoChanges lists the differences in capacity, rack, partition and labels. It returns "" if there is none.
func DescribeInfoChanges(oldInfo, newInfo *messages.NodeInfo) string {
	var changes []string
	addChange := func(setting, oldValue, newValue string) {
		if oldValue != newValue {
			changes = append(changes,
				fmt.Sprintf("%s from %s to %s", setting, cmp.Or(oldValue, "none"), cmp.Or(newValue, "none")))
		}
	}
	for resource := range oldInfo.Capacity.Max(newInfo.Capacity).All() {
		addChange(string(resource), messages.FormatAmount(resource, oldInfo.Capacity.Get(resource)),
			messages.FormatAmount(resource, newInfo.Capacity.Get(resource)))
	}
	addChange("rack", string(oldInfo.Rack), string(newInfo.Rack))
	addChange("partition", string(oldInfo.Partition), string(newInfo.Partition))
	addChange("labels", formatLabels(oldInfo.Labels), formatLabels(newInfo.Labels))
	return strings.Join(changes, ", ")
}

func formatLabels(labels []messages.Label) string {
	var pairs []string
	for _, label := range labels {
		pairs = append(pairs, label.Key+"="+label.Value)
	}
	slices.Sort(pairs)
	return strings.Join(pairs, " ")
}
