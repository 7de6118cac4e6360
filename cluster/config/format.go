package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/messages"
)

// Format is the inverse of Parse: it returns the shortest YAML that parses to c. It omits queues that a rule created.
func Format(c *messages.Config) string { return newFormatter(c, false).formatDocument() }

// GetDeclaredYAML returns YAML for c as it was applied. That is c.Source, unless c was stored while the default policy
// was drf; the result then sets that policy, so that applying it changes nothing.
func GetDeclaredYAML(c *messages.Config) string {
	if c.Source == "" {
		return Format(c)
	}
	storedOrder := c.Queues[0].Order
	if parsedConfig, err := Parse(c.Source); err != nil || parsedConfig.Queues[0].Order == storedOrder {
		return c.Source
	}
	configYAML := "policy: " + string(storedOrder) + "\n" + c.Source
	if _, err := Parse(configYAML); err != nil {
		return Format(c) // The source is not a block mapping that starts in the first column.
	}
	return configYAML
}

// FormatResolvedConfig returns YAML with every setting of every queue, including queues that a rule created.
func FormatResolvedConfig(c *messages.Config) string { return newFormatter(c, true).formatDocument() }

type formatter struct {
	config     *messages.Config
	children   map[messages.QueuePath][]*messages.Queue
	isResolved bool
}

func newFormatter(c *messages.Config, isResolved bool) *formatter {
	f := &formatter{config: c, children: map[messages.QueuePath][]*messages.Queue{}, isResolved: isResolved}
	for i := range c.Queues {
		if q := &c.Queues[i]; isResolved || !q.IsAutoCreated {
			f.children[q.Path.Parent()] = append(f.children[q.Path.Parent()], q)
		}
	}
	return f
}

func (f *formatter) encodeSection(settings, base section) *yaml.Node {
	if f.isResolved {
		return settings.encode()
	}
	return settings.encodeDiff(base)
}

func (f *formatter) formatDocument() string {
	document := f.encodeSection(getClusterSettings(f.config), getClusterSettings(messages.DefaultConfig()))
	root := f.encodeQueue(&f.config.Queues[0], messages.NewQueue(messages.RootQueue), false)
	document.Content = append(document.Content, root.Content...)
	applyLineWidth(document)
	document.Style = 0
	return formatYAML(document)
}

func (f *formatter) encodeQueue(q *messages.Queue, base messages.Queue, isRestricted bool) *yaml.Node {
	base.SubmitAccess.AllowsEveryone = !q.IsParent && !isRestricted
	node := f.encodeSection(getQueueSettings(q), getQueueSettings(&base))
	isRestricted = isRestricted || !isAccessEmpty(&q.SubmitAccess)
	children := f.children[q.Path]
	if q.Template != nil {
		appendEntry(node, "template", f.encodeQueue(q.Template, Inherit(q, ""), isRestricted))
	}
	if q.Path == "" {
		return node
	}
	if q.Path != messages.RootQueue {
		node.Content = slices.Insert(node.Content, 0, newScalar("name"), newScalar(q.Path.Name()))
	}
	if len(children) == 0 {
		if q.IsParent && q.Template == nil {
			appendEntry(node, "parent", newScalar("true"))
		}
		return node
	}
	childList := &yaml.Node{Kind: yaml.SequenceNode}
	for _, child := range children {
		childList.Content = append(childList.Content, f.encodeQueue(child, Inherit(q, child.Path), isRestricted))
	}
	appendEntry(node, "queues", childList)
	return node
}

// applyLineWidth keeps the flow style only for nodes that fit on one line, and returns the width of node.
func applyLineWidth(node *yaml.Node) int {
	const maxWidth = 72
	width := len(node.Value) + len(", ")
	for _, child := range node.Content {
		width += applyLineWidth(child)
	}
	if len(node.Content) > 0 && (width > maxWidth || node.Style != yaml.FlowStyle) {
		node.Style = 0
		return maxWidth
	}
	return width
}

func formatYAML(node *yaml.Node) string {
	configYAML, err := yaml.Dump(node, yaml.WithLineWidth(-1), yaml.WithCompactSeqIndent(false))
	if err != nil {
		panic(err) // The nodes are plain scalars, lists and maps.
	}
	return string(configYAML)
}

func formatInlineYAML(node *yaml.Node) string { return strings.TrimSpace(formatYAML(node)) }
