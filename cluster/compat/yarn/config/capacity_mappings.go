package config

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

// mappingImporter converts queue mappings to placement rules.
type mappingImporter struct {
	*capacityImporter
	queues *config.Index
	// parents maps a parent queue's short name to its path, which is empty if the name is ambiguous.
	parents      map[string]messages.QueuePath
	mayCreate    bool
	defaultQueue string
}

var variableReplacer = strings.NewReplacer(
	"%user", "{user}", "%primary_group", "{primary_group}", "%secondary_group", "{secondary_group}",
)

func (c *capacityImporter) importMappings() {
	m := &mappingImporter{
		capacityImporter: c, queues: config.NewIndex(c.config.Queues), parents: map[string]messages.QueuePath{},
		defaultQueue: "default",
	}
	for _, q := range c.config.Queues {
		if _, isDuplicate := m.parents[q.Path.Name()]; q.IsParent && isDuplicate {
			m.parents[q.Path.Name()] = ""
		} else if q.IsParent {
			m.parents[q.Path.Name()] = q.Path
		}
		m.mayCreate = m.mayCreate || q.Template != nil
	}
	c.config.Rules = nil
	overridesQueue := c.parseBool(c.getGlobalSetting("queue-mappings-override.enable"), false)
	specifiedRule := messages.Rule{Kind: messages.RuleSpecified, MayCreateQueue: m.mayCreate}
	if !overridesQueue {
		c.config.Rules = append(c.config.Rules, specifiedRule)
	}
	if format := c.getGlobalSetting("mapping-rule-format"); format != nil && strings.EqualFold(format.trimText(), "json") {
		m.importJSONMappings(c.getGlobalSetting("mapping-rule-json"))
	} else {
		m.importLegacyMappings(c.getGlobalSetting("queue-mappings"))
	}
	if overridesQueue {
		c.config.Rules = append(c.config.Rules, specifiedRule)
	}
	fallback := messages.Rule{Kind: messages.RuleQueue, Queue: "default"}
	if _, isDeclared := c.queueIndexes[messages.DefaultQueue]; isDeclared {
		fallback.Queue = defaultQueue
	}
	if m.queues.CheckRule(&fallback) == nil {
		c.config.Rules = append(c.config.Rules, fallback)
	}
	if len(c.config.Rules) == 1 && !m.mayCreate {
		c.config.Rules = messages.DefaultConfig().Rules // The default rules' rejection lists the available queues.
	}
}

// importLegacyMappings converts mappings of the form "u:alice:etl,g:data:analytics.%user".
func (m *mappingImporter) importLegacyMappings(e *entry) {
	if e == nil {
		return
	}
	for _, mapping := range splitList(e.valueText) {
		parts := strings.Split(mapping, ":")
		for i := range parts {
			parts[i] = strings.TrimSpace(parts[i])
		}
		if len(parts) != 3 || parts[0] != "u" && parts[0] != "g" {
			m.recordError(e, "%.80q is not a mapping; use u:USER:QUEUE or g:GROUP:QUEUE", mapping)
			return
		}
		audience, ok := m.parseAudience(e, parts[0] == "g", parts[1])
		if !ok {
			continue
		}
		m.addPlacementRule(e, audience, parts[2], strings.Contains(parts[2], "."))
		if strings.Contains(parts[2], "%") {
			// YARN applies only the first matching mapping, even if its variables do not resolve to a leaf queue.
			m.addDefaultQueueRule(e, audience)
		}
	}
}

// addDefaultQueueRule adds YARN's fallback rule for audience: the default queue, or a rejection if that queue does not
// exist.
func (m *mappingImporter) addDefaultQueueRule(origin *entry, audience messages.Rule) {
	rule := audience
	rule.Kind, rule.Queue = messages.RuleQueue, m.defaultQueue
	if m.queues.CheckRule(&rule) != nil {
		rule.Kind, rule.Queue = messages.RuleReject, ""
	}
	if m.checkRuleLimit(origin) {
		m.addRule(origin, m.queues, rule)
	}
}

func (m *mappingImporter) checkRuleLimit(origin *entry) bool {
	if len(m.config.Rules) >= messages.MaxListLength-2 {
		m.recordError(origin, "the mappings exceed the limit of %d rules", messages.MaxListLength)
	}
	return m.err == nil
}

// parseAudience returns a rule with only the user or group to which it applies, and whether name is valid.
func (m *mappingImporter) parseAudience(origin *entry, isGroup bool, name string) (messages.Rule, bool) {
	switch {
	case isGroup:
		return messages.Rule{Groups: []messages.GroupName{messages.GroupName(name)}}, m.checkName(origin, "group", name)
	case name == "%user" || name == "*":
		return messages.Rule{}, true
	}
	return messages.Rule{Users: []messages.UserName{messages.UserName(name)}}, m.checkName(origin, "user", name)
}

func (m *mappingImporter) addPlacementRule(origin *entry, rule messages.Rule, target string, shouldCreate bool) {
	if !m.checkRuleLimit(origin) {
		return
	}
	if target == "%specified" {
		rule.Kind, rule.MayCreateQueue = messages.RuleSpecified, shouldCreate && m.mayCreate
		m.addRule(origin, m.queues, rule)
		return
	}
	rule.Kind, rule.Queue = messages.RuleQueue, variableReplacer.Replace(strings.ReplaceAll(target, "%default", m.defaultQueue))
	if firstComponent, remainder, isNested := strings.Cut(rule.Queue, "."); isNested && m.parents[firstComponent] != "" {
		rule.Queue = string(m.parents[firstComponent]) + "." + remainder
	}
	_, isDeclared := m.queueIndexes[messages.QueuePath(rule.Queue).GetFullPath()]
	rule.MayCreateQueue = shouldCreate && !isDeclared
	if rule.MayCreateQueue && m.queues.CheckRule(&rule) != nil {
		rule.MayCreateQueue = false
	}
	m.addRule(origin, m.queues, rule)
}

type jsonRule struct {
	Type, Matches, Policy, ParentQueue, FallbackResult, Value, CustomPlacement string
	Create                                                                     *bool
}

var jsonTargets = map[string]string{
	"user": "%user", "primaryGroup": "%primary_group", "secondaryGroup": "%secondary_group",
	"primaryGroupUser": "%primary_group.%user", "secondaryGroupUser": "%secondary_group.%user",
}

func (m *mappingImporter) importJSONMappings(e *entry) {
	var document struct{ Rules []jsonRule }
	if e == nil {
		return
	}
	if err := json.Unmarshal([]byte(e.valueText), &document); err != nil {
		m.recordError(e, "the value is not a JSON object with rules: %.200s", err)
		return
	}
	for i, rule := range document.Rules {
		if rule.Type != "user" && rule.Type != "group" {
			m.dropSetting(e, "rule %d matches %.80q, and Heddle's rules match users and groups", i+1, rule.Type)
		} else if audience, ok := m.parseAudience(e, rule.Type == "group", rule.Matches); ok {
			m.importJSONRule(e, i+1, audience, rule)
		}
	}
}

func (m *mappingImporter) importJSONRule(e *entry, number int, audience messages.Rule, rule jsonRule) {
	shouldCreate := rule.Create == nil || *rule.Create
	rejectRule := audience
	rejectRule.Kind = messages.RuleReject
	switch target := jsonTargets[rule.Policy]; {
	case target != "":
		m.addPlacementRule(e, audience, strings.TrimPrefix(rule.ParentQueue+"."+target, "."), shouldCreate)
	case rule.Policy == "custom":
		m.addPlacementRule(e, audience, rule.CustomPlacement, shouldCreate)
	case rule.Policy == "specified":
		m.addPlacementRule(e, audience, "%specified", shouldCreate)
	case rule.Policy == "defaultQueue":
		m.addPlacementRule(e, audience, cmp.Or(rule.Value, m.defaultQueue), shouldCreate)
	case rule.Policy == "reject":
		m.addRule(e, m.queues, rejectRule)
		return
	case rule.Policy == "setDefaultQueue" && len(audience.Users)+len(audience.Groups) == 0:
		m.defaultQueue = rule.Value
		return
	default:
		m.dropSetting(e, "Heddle does not support the policy %.80q of rule %d", rule.Policy, number)
		return
	}
	switch rule.FallbackResult {
	case "reject":
		m.addRule(e, m.queues, rejectRule)
	case "placeDefault":
		m.addDefaultQueueRule(e, audience)
	}
}
