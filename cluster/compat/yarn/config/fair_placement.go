package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

// fairRule is a placement rule with the state that is needed during the import.
type fairRule struct {
	messages.Rule
	source *entry
	// requiresExistingParent means that the user's queue may be created, but its parent may not.
	requiresExistingParent bool
}

const defaultQueue = string(messages.DefaultQueue)

func (f *fairImporter) importPlacementPolicy(policies []*element) {
	rules := f.buildSiteRules()
	if len(policies) > 0 {
		lastIndex := len(policies) - 1
		for _, earlierEntry := range policies[:lastIndex] {
			f.dropSetting(&earlierEntry.entry, "line %d sets it again, and the last value applies", policies[lastIndex].line)
		}
		if len(policies[lastIndex].children) > maxFairRules {
			f.recordError(&policies[lastIndex].entry, "the placement policy has %d rules (limit %d)",
				len(policies[lastIndex].children), maxFairRules)
			return
		}
		rules = nil
		for _, e := range policies[lastIndex].children {
			if rule, ok := f.parseRule(e); ok {
				rules = append(rules, rule)
			}
		}
	}
	for i := range rules {
		f.prepareQueuesForRule(&rules[i])
	}
	if root := f.findQueue(messages.RootQueue); len(f.config.Queues) == 1 && root.Template == nil {
		f.declareQueue(f.newDefaultQueue(root, messages.DefaultQueue)) // The root queue requires a child.
	}
	for path, limit := range f.childMax {
		if limit != nil && f.findQueue(path).Template == nil {
			f.dropSetting(limit, "this setting limits only auto-created queues, and no rule creates any here")
		}
	}
	f.config.Rules = nil
	index := config.NewIndex(f.config.Queues)
	for _, rule := range rules {
		for _, expandedRule := range f.expandGroupRule(rule) {
			f.addRule(rule.source, index, expandedRule)
		}
	}
	if len(f.config.Rules) == 0 {
		f.config.Rules = []messages.Rule{{Kind: messages.RuleReject}}
	}
}

const maxFairRules = 100

// buildSiteRules returns the rules that YARN applies when there is no <queuePlacementPolicy>.
func (f *fairImporter) buildSiteRules() []fairRule {
	shouldCreate := f.parseBool(f.getProperty(fairPrefix+"allow-undeclared-pools"), true)
	usesUserQueue := f.parseBool(f.getProperty(fairPrefix+"user-as-default-queue"), true)
	rules := []fairRule{{Rule: messages.Rule{Kind: messages.RuleSpecified, MayCreateQueue: shouldCreate}}}
	if usesUserQueue {
		rules = append(rules, fairRule{Rule: messages.Rule{Kind: messages.RuleQueue, Queue: "root.{user}",
			MayCreateQueue: shouldCreate}})
	}
	if !usesUserQueue || !shouldCreate {
		rules = append(rules, fairRule{Rule: messages.Rule{Kind: messages.RuleQueue, Queue: defaultQueue}})
	}
	return rules
}

// parseRule parses <rule name="user"/>, or the older form <user/>. It returns false if the rule is dropped or invalid.
func (f *fairImporter) parseRule(e *element) (fairRule, bool) {
	name := e.name
	if name == "rule" {
		name = getNameAttribute(e)
	}
	origin := &entry{file: e.file, line: e.line, name: "rule " + name}
	rule := fairRule{Rule: messages.Rule{Kind: messages.RuleQueue, MayCreateQueue: true}, source: origin}
	if valueText, isSet := e.getAttribute("create"); isSet {
		origin.valueText = valueText
		rule.MayCreateQueue = f.parseBool(origin, true)
	}
	switch name {
	case "specified":
		rule.Kind = messages.RuleSpecified
	case "reject":
		rule.Kind, rule.MayCreateQueue = messages.RuleReject, false
	case "user":
		rule.Queue = "root.{user}"
	case "primaryGroup":
		rule.Queue = "root.{primary_group}"
	case "secondaryGroupExistingQueue":
		rule.Queue, rule.MayCreateQueue = "root.{secondary_group}", false
	case "default":
		queue, _ := e.getAttribute("queue")
		rule.Queue = string(messages.QueuePath(cmp.Or(strings.TrimSpace(queue), defaultQueue)).GetFullPath())
	case "nestedUserQueue":
		return f.parseNestedRule(e, rule)
	default:
		f.dropSetting(origin, "YARN has no such rule")
		return rule, false
	}
	return rule, true
}

func (f *fairImporter) parseNestedRule(e *element, outerRule fairRule) (fairRule, bool) {
	if len(e.children) != 1 {
		f.recordError(outerRule.source, "nestedUserQueue has %d nested rules; expected exactly one rule, "+
			"which selects the parent queue", len(e.children))
		return outerRule, false
	}
	innerRule, ok := f.parseRule(e.children[0])
	if !ok || innerRule.Kind == messages.RuleReject {
		return innerRule, ok
	}
	if innerRule.Kind == messages.RuleSpecified {
		f.dropSetting(outerRule.source, "Heddle cannot put a user's queue below the one that a job names")
		return outerRule, false
	}
	outerRule.Queue, outerRule.requiresExistingParent = innerRule.Queue+".{user}", !innerRule.MayCreateQueue
	if !strings.Contains(innerRule.Queue, "{") {
		if parent := f.findQueue(messages.QueuePath(innerRule.Queue)); parent == nil && !innerRule.MayCreateQueue ||
			parent != nil && !parent.IsParent {
			f.dropSetting(outerRule.source, "YARN never applies this rule either, as there is no parent queue %.200q",
				innerRule.Queue)
			return outerRule, false
		}
	}
	return outerRule, true
}

func (f *fairImporter) findQueue(path messages.QueuePath) *messages.Queue {
	if index, found := f.queueIndexes[path]; found {
		return &f.config.Queues[index]
	}
	return nil
}

// prepareQueuesForRule declares the default queue if rule needs it, and enables auto-creation wherever rule creates queues.
func (f *fairImporter) prepareQueuesForRule(rule *fairRule) {
	if rule.Queue == defaultQueue && f.findQueue(messages.DefaultQueue) == nil {
		f.declareQueue(f.newDefaultQueue(f.findQueue(messages.RootQueue), messages.DefaultQueue))
	}
	if f.findQueue(messages.QueuePath(rule.Queue)) != nil {
		rule.MayCreateQueue = false
	}
	if !rule.MayCreateQueue {
		return
	}
	hasVariableParent := strings.HasPrefix(rule.Queue, "root.{") && strings.Count(rule.Queue, ".") > 1
	for i := range f.config.Queues {
		if q := &f.config.Queues[i]; rule.Kind == messages.RuleSpecified || hasVariableParent && q.Path.Parent() == messages.RootQueue {
			f.enableAutoCreation(q)
		}
	}
	if rule.Kind == messages.RuleQueue && (!hasVariableParent || !rule.requiresExistingParent) {
		declaredQueue := messages.QueuePath(rule.Queue)
		for f.findQueue(declaredQueue) == nil {
			declaredQueue = declaredQueue.Parent()
		}
		f.enableAutoCreation(f.findQueue(declaredQueue))
	}
}

func (f *fairImporter) enableAutoCreation(q *messages.Queue) {
	if !q.IsParent || q.Template != nil {
		return
	}
	template := f.newDefaultQueue(q, "")
	if limit := f.childMax[q.Path]; limit != nil {
		template.Max = f.normalizeMax(limit, f.parseFairAmount(limit))
	}
	q.Template = &template
}

// expandGroupRule prevents rule from creating a group's queue when auto-creation below root is enabled only for another
// rule. In that case it returns one rule for each group that has a queue; otherwise it returns rule unchanged.
func (f *fairImporter) expandGroupRule(rule fairRule) []messages.Rule {
	usesGroupQueue := slices.Contains([]string{"root.{primary_group}.{user}", "root.{secondary_group}.{user}"}, rule.Queue)
	if !usesGroupQueue || !rule.MayCreateQueue || !rule.requiresExistingParent || f.config.Queues[0].Template == nil {
		return []messages.Rule{rule.Rule}
	}
	f.addNote(rule.source, "this becomes one rule for each parent queue below root, and any of a user's groups matches")
	var rules []messages.Rule
	for _, q := range f.config.Queues {
		if q.IsParent && q.Path.Parent() == messages.RootQueue {
			groups := []messages.GroupName{messages.GroupName(strings.ReplaceAll(q.Path.Name(), "_dot_", "."))}
			rules = append(rules,
				messages.Rule{Kind: messages.RuleQueue, Queue: string(q.Path) +
					".{user}", MayCreateQueue: true, Groups: groups})
		}
	}
	return rules
}
