package config

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

var placeholders = strings.NewReplacer("{user}", "x", "{primary_group}", "x", "{secondary_group}", "x")

func bindRuleKind(r *messages.Rule) binding {
	return bindEnum(&r.Kind, messages.RuleSpecified, messages.RuleQueue, messages.RuleReject)
}

func getRuleSettings(r *messages.Rule, principals *messages.Access) section {
	return section{
		{"kind", bindRuleKind(r)},
		{"queue", bindName(&r.Queue, checkPattern)},
		{"create", bindBool(&r.MayCreateQueue)},
		{"for", bindAccess(principals)},
	}
}

func checkPattern(pattern string) error {
	if err := messages.CheckText("rule's queue", pattern); err != nil {
		return err
	}
	for part := range strings.SplitSeq(placeholders.Replace(pattern), ".") {
		if messages.CheckName("queue", part) != nil {
			return messages.Invalid("%q is not a valid queue path; join names with dots, and use only {user}, "+
				"{primary_group} and {secondary_group} in braces", pattern)
		}
	}
	return nil
}

// bindRule accepts a map, or a scalar that is the rule's kind.
func bindRule(r *messages.Rule) binding {
	principals := messages.Access{Users: r.Users, Groups: r.Groups}
	settings := getRuleSettings(r, &principals)
	return funcBinding{
		func(node *yaml.Node) error {
			decoder := binding(settings)
			if yamldoc.IsScalar(node) {
				decoder = bindRuleKind(r)
			}
			r.Kind = messages.RuleQueue
			if err := decoder.decode(node); err != nil {
				return err
			}
			if !principals.AllowsEveryone {
				r.Users, r.Groups = principals.Users, principals.Groups
			}
			return cmp.Or(
				errorIf(r.Kind == messages.RuleQueue &&
					r.Queue == "", "the rule names no queue; add queue: NAME, or kind: specified or reject"),
				errorIf(r.Kind != messages.RuleQueue &&
					r.Queue != "", "a rule of kind %s cannot name a queue; remove kind or queue", r.Kind),
				errorIf(r.Kind == messages.RuleReject &&
					r.MayCreateQueue, "a rule of kind reject cannot create queues; remove create"),
				errorIf(findValue(node, "for") != nil &&
					isAccessEmpty(&principals),
					`"for" lists no user or group; add one, or omit the key to match all users`))
		},
		func() *yaml.Node {
			node := settings.encodeDiff(getRuleSettings(&messages.Rule{Kind: messages.RuleQueue}, &messages.Access{}))
			if r.Kind != messages.RuleQueue && len(node.Content) == 2 {
				return node.Content[1]
			}
			return node
		},
	}
}

// Index looks up the queues of a configuration by path and by leaf name.
type Index struct {
	queuesByPath    map[messages.QueuePath]*messages.Queue
	leafCountByName map[string]int
	hasTemplate     bool
	leafPaths       []string
}

// NewIndex builds an Index of queues. The Parent field of each queue must already be set.
func NewIndex(queues []messages.Queue) *Index {
	index := &Index{queuesByPath: map[messages.QueuePath]*messages.Queue{}, leafCountByName: map[string]int{}}
	for i := range queues {
		q := &queues[i]
		index.queuesByPath[q.Path], index.hasTemplate = q, index.hasTemplate || q.Template != nil
		if !q.IsParent {
			index.leafCountByName[q.Path.Name()]++
			index.leafPaths = append(index.leafPaths, strings.TrimPrefix(string(q.Path), "root."))
		}
	}
	return index
}

// CheckRule rejects a placement rule that could never place a job.
func (x *Index) CheckRule(r *messages.Rule) error {
	const maxCreatedLevels = 2
	if r.Kind != messages.RuleQueue {
		return errorIf(r.MayCreateQueue && !x.hasTemplate,
			"the rule may create queues, but no queue has a template; add template: {} to their parent queue")
	}
	if err := checkPattern(r.Queue); err != nil {
		return err
	}
	path := messages.QueuePath(r.Queue).GetFullPath()
	declaredPath, missingLevels := path, 0
	for ; x.queuesByPath[declaredPath] == nil; declaredPath = declaredPath.Parent() {
		missingLevels++
	}
	hasPlaceholder := strings.Contains(r.Queue, "{")
	switch {
	case missingLevels == 0:
		return errorIf(x.queuesByPath[path].IsParent,
			"queue %q is a parent queue and accepts no jobs; name one of its leaf queues", path)
	case x.leafCountByName[r.Queue] == 1:
		return nil
	case r.MayCreateQueue && strings.HasPrefix(string(path[len(declaredPath)+1:]), "{") && missingLevels > 1:
		return errorIf(!x.hasTemplate, "the rule may create queues, but no queue has a template; add template: {} to their parent queue")
	case r.MayCreateQueue:
		return cmp.Or(
			errorIf(x.queuesByPath[declaredPath].Template == nil,
				"the rule may create queues below %q, which has no template; add template: {} to it", declaredPath),
			errorIf(missingLevels > maxCreatedLevels &&
				!hasPlaceholder, "the rule would create %d levels of queues (limit %d); declare the ancestor queues",
				missingLevels, maxCreatedLevels))
	case hasPlaceholder || x.queuesByPath[declaredPath].Template != nil:
		return nil
	}
	const maxSuggestions = 200
	return messages.Invalid("unknown queue %q; %s", r.Queue,
		yamldoc.FormatSuggestion(r.Queue, slices.Clip(x.leafPaths[:min(maxSuggestions, len(x.leafPaths))])))
}
