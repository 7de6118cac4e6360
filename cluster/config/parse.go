// Package config reads, writes and compares Heddle's configuration file. It is internal.
package config

import (
	"cmp"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

// These limits apply to a configuration, in addition to the limits of package yamldoc.
const (
	MaxQueues     = 10_000
	MaxQueueDepth = 16
	// maxResolvedBytes bounds the encoded size of all queues after inheritance is applied.
	maxResolvedBytes = 8 << 20
)

// Load reads and parses the configuration file at path, or standard input if path is "-".
func Load(path string) (*messages.Config, error) {
	configYAML, err := textfile.ReadFile(path, yamldoc.MaxBytes)
	if err != nil {
		return nil, err
	}
	if path == "-" {
		path = "standard input"
	}
	config, err := Parse(configYAML)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

// Parse parses configYAML into a configuration, with all defaults and inheritance applied.
func Parse(configYAML string) (*messages.Config, error) {
	document, err := yamldoc.Load(configYAML)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(strings.TrimSpace(configYAML), "<") && yamldoc.IsScalar(document) {
		return nil, yamldoc.Errorf(document, "the file is XML, not YAML; convert a YARN configuration file with `heddle config import`")
	}
	p := parser{config: messages.DefaultConfig(), lineByPath: map[messages.QueuePath]int{}}
	p.config.Queues, p.config.Source = nil, configYAML
	root := messages.NewQueue(messages.RootQueue)
	if err := p.parseQueue(&root, document, ancestry{}); err != nil {
		return nil, err
	}
	if err := checkCluster(p.config, document); err != nil {
		return nil, err
	}
	return p.config, nil
}

type parser struct {
	config        *messages.Config
	lineByPath    map[messages.QueuePath]int
	resolvedBytes int
}

// ancestry is the information about a queue's ancestors that parsing the queue requires.
type ancestry struct {
	parent *messages.Queue
	depth  int
	// isRestricted is set if an ancestor has a submit list.
	isRestricted bool
}

// bindDeferredNode saves a node that can be parsed only after its sibling keys.
func bindDeferredNode(node **yaml.Node) binding {
	return funcBinding{decodeFunc: func(valueNode *yaml.Node) error {
		*node = valueNode
		return nil
	}}
}

// structureKeys contains the nodes of the keys that define the queue tree.
type structureKeys struct{ name, queues, template *yaml.Node }

func (p *parser) getSettings(q *messages.Queue, s *structureKeys) section {
	structuralSettings := section{{"template", bindDeferredNode(&s.template)}, {"queues", bindDeferredNode(&s.queues)}}
	if q.Path == messages.RootQueue {
		return append(append(getClusterSettings(p.config), getQueueSettings(q)...), structuralSettings...)
	}
	return append(append(section{{"name", bindDeferredNode(&s.name)}, {"parent", bindBool(&q.IsParent)}},
		getQueueSettings(q)...),
		structuralSettings...)
}

// parseQueue applies node to q, which has its inherited settings, and then parses its child queues.
func (p *parser) parseQueue(q *messages.Queue, node *yaml.Node, ancestors ancestry) error {
	var s structureKeys
	if err := p.getSettings(q, &s).decode(node); err != nil {
		return err
	}
	var children []*yaml.Node
	if s.queues != nil {
		var err error
		children, err = yamldoc.GetItems(s.queues)
		if err != nil {
			return yamldoc.Locate(err, s.queues, "queues")
		}
	}
	if ancestors.parent == nil && len(children) == 0 && s.template == nil {
		children = []*yaml.Node{newScalar(messages.DefaultQueue.Name())}
	}
	q.IsParent = q.IsParent || len(children) > 0 || s.template != nil
	childAncestors, err := finalizeQueue(q, node, ancestors)
	if err != nil {
		return err
	}
	if s.template != nil {
		template := Inherit(q, "")
		q.Template = &template
		if err := getQueueSettings(q.Template).decode(s.template); err != nil {
			return yamldoc.Locate(err, s.template, "template")
		}
		if _, err := finalizeQueue(q.Template, s.template, childAncestors); err != nil {
			return err
		}
	}
	p.resolvedBytes += q.ProtoSize()
	if p.resolvedBytes > maxResolvedBytes || len(p.config.Queues) > MaxQueues {
		return yamldoc.Errorf(node, "the configuration has too many queues: "+
			"%d queues (limit %d) with %d bytes of settings (limit %d MiB)",
			len(p.config.Queues), MaxQueues, p.resolvedBytes, maxResolvedBytes>>20)
	}
	p.config.Queues = append(p.config.Queues, *q)
	return p.parseChildQueues(children, childAncestors)
}

// finalizeQueue validates q. It sets q.Submit.Everyone if q is a leaf queue and neither q nor an ancestor has a submit
// list.
func finalizeQueue(q *messages.Queue, node *yaml.Node, ancestors ancestry) (ancestry, error) {
	childAncestors := ancestry{parent: q, depth: ancestors.depth + 1, isRestricted: ancestors.isRestricted ||
		findValue(node, "submit") != nil}
	if !q.IsParent && !childAncestors.isRestricted {
		q.SubmitAccess.AllowsEveryone = true
	}
	return childAncestors, checkQueue(q, node, ancestors.parent)
}

func (p *parser) parseChildQueues(nodes []*yaml.Node, ancestors ancestry) error {
	totalMinPercent := 0.0
	for _, node := range nodes {
		if yamldoc.IsScalar(node) {
			node = &yaml.Node{Kind: yaml.MappingNode, Line: node.Line, Content: []*yaml.Node{newScalar("name"), node}}
		}
		path, err := p.parseQueuePath(node, ancestors)
		if err != nil {
			return err
		}
		child := Inherit(ancestors.parent, path)
		if err := p.parseQueue(&child, node, ancestors); err != nil {
			return err
		}
		const roundingTolerance = 0.1
		totalMinPercent += getPercentOfParent(child.Min)
		if totalMinPercent > 100+roundingTolerance && ancestors.parent.Order == messages.OrderCapacity {
			return yamldoc.Errorf(node, "the min values of the child queues of %q total %.4g%%; "+
				"lower them to at most 100%% in total", ancestors.parent.Path, totalMinPercent)
		}
	}
	return nil
}

func (p *parser) parseQueuePath(node *yaml.Node, ancestors ancestry) (messages.QueuePath, error) {
	nameNode := findValue(node, "name")
	if nameNode == nil {
		// A misspelled name key is more likely than a missing key, so an unknown-key error takes precedence.
		return "", cmp.Or(p.getSettings(&messages.Queue{}, &structureKeys{}).decode(node),
			yamldoc.Errorf(node, "the queue has no name; add name: NAME"))
	}
	queueName, err := yamldoc.GetText(nameNode)
	path := ancestors.parent.Path + "." + messages.QueuePath(queueName)
	firstLine, isDuplicate := p.lineByPath[path]
	p.lineByPath[path] = nameNode.Line
	return path, yamldoc.Locate(cmp.Or(err, messages.CheckName("queue", queueName),
		errorIf(strings.Contains(queueName, "."),
			"queue name %q has a dot; declare a child queue in its parent's queues list", queueName),
		errorIf(path == "root.root",
			"queue \"root\" is implicitly declared by the top-level mapping; move this queue's keys to the top level"),
		errorIf(isDuplicate, "queue %q is already declared on line %d; rename one or merge the declarations", path,
			firstLine),
		errorIf(ancestors.depth > MaxQueueDepth, "the queue's nesting depth is %d (limit %d); flatten the tree",
			ancestors.depth, MaxQueueDepth),
		errorIf(len(path) > messages.MaxNameLength, "the queue's path has %d bytes; use at most %d", len(path),
			messages.MaxNameLength),
	), nameNode, "name")
}
