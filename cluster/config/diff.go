package config

import (
	"bytes"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/messages"
)

// ChangeKind is the type of a Change.
type ChangeKind string

// These constants are the values of ChangeKind.
const (
	Added   ChangeKind = "added"
	Removed ChangeKind = "removed"
	Changed ChangeKind = "changed"
)

// Change is an added or removed queue, or a setting whose value differs.
type Change struct {
	Kind ChangeKind
	// Queue is empty for a setting of the cluster.
	Queue   messages.QueuePath
	Setting string
	// OldValue and NewValue are YAML text. For an added queue, NewValue contains the settings that the queue does not
	// inherit.
	OldValue, NewValue string
}

// Diff lists the differences between oldConfig and newConfig, including inherited values. It does not report the
// removal of a queue that a rule created.
func Diff(oldConfig, newConfig *messages.Config) []Change {
	changes := diffSections("", "", getClusterSettings(withHiddenChannels(oldConfig, nil)),
		getClusterSettings(withHiddenChannels(newConfig, oldConfig.Channels)))
	oldQueues, newQueues := NewIndex(oldConfig.Queues).queuesByPath, NewIndex(newConfig.Queues).queuesByPath
	for i := range newConfig.Queues {
		q := &newConfig.Queues[i]
		if oldQueue := oldQueues[q.Path]; oldQueue != nil {
			if !bytes.Equal(messages.Encode(oldQueue), messages.Encode(q)) {
				changes = append(changes, diffSections(q.Path, "", getComparedSettings(oldQueue), getComparedSettings(q))...)
			}
			continue
		}
		base := Inherit(newQueues[q.Path.Parent()], q.Path)
		base.SubmitAccess.AllowsEveryone = q.SubmitAccess.AllowsEveryone
		changes = append(changes, Change{Kind: Added, Queue: q.Path,
			NewValue: formatInlineYAML(getComparedSettings(q).encodeDiff(getComparedSettings(&base)))})
	}
	for i := range oldConfig.Queues {
		if q := &oldConfig.Queues[i]; newQueues[q.Path] == nil && !q.IsAutoCreated {
			changes = append(changes, Change{Kind: Removed, Queue: q.Path})
		}
	}
	return changes
}

// getComparedSettings returns the settings of q, plus the structural keys parent and template.
func getComparedSettings(q *messages.Queue) section {
	parent := funcBinding{encodeFunc: func() *yaml.Node { return newScalar(strconv.FormatBool(q.IsParent)) }}
	template := funcBinding{encodeFunc: func() *yaml.Node {
		if q.Template == nil {
			return newScalar("none")
		}
		base := Inherit(q, "")
		return getQueueSettings(q.Template).encodeDiff(getQueueSettings(&base))
	}}
	return slices.Concat(getQueueSettings(q), section{{"parent", parent}, {"template", template}})
}

func diffSections(queue messages.QueuePath, prefix string, oldSection, newSection section) []Change {
	var changes []Change
	for i, setting := range newSection {
		if subsection, isSection := setting.binding.(section); isSection {
			changes = append(changes, diffSections(queue, prefix+setting.key+".", oldSection[i].binding.(section),
				subsection)...)
		} else if oldNode, newNode := oldSection[i].binding.encode(), setting.binding.encode(); !areNodesEqual(oldNode, newNode) {
			changes = append(changes, Change{Kind: Changed, Queue: queue, Setting: prefix + setting.key,
				OldValue: formatInlineYAML(oldNode), NewValue: formatInlineYAML(newNode)})
		}
	}
	return changes
}
