package config

import (
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// property is one setting of a Hadoop configuration.
type property struct {
	entry
	isFinal, isInSite, isRead bool
}

// loadProperties loads the properties below parent. A later value overrides an earlier value unless that is marked
// final.
func (im *importer) loadProperties(parent *element, isInSite bool) {
	for _, child := range parent.children {
		switch child.name {
		case "configuration":
			im.loadProperties(child, isInSite)
		case "property":
			im.loadProperty(child, isInSite)
		case "include":
			im.dropSetting(&child.entry, "included files are not read; copy their properties into this file")
		default:
			im.dropSetting(&child.entry, "only <property> elements are supported here")
		}
	}
}

func (im *importer) loadProperty(e *element, isInSite bool) {
	getField := func(name string) string {
		valueText, _ := e.getAttribute(name)
		for _, child := range e.children {
			if child.name == name {
				valueText = child.valueText
			}
		}
		return valueText
	}
	newProperty := &property{entry: e.entry, isInSite: isInSite, isFinal: strings.TrimSpace(getField("final")) == "true"}
	newProperty.name, newProperty.valueText = strings.TrimSpace(getField("name")), getField("value")
	earlierEntry := im.properties[newProperty.name]
	switch {
	case newProperty.name == "":
		im.dropSetting(&e.entry, "the property has no <name>")
		return
	case newProperty.valueText == "":
		return // Hadoop treats an empty value as unset.
	case earlierEntry == nil:
		im.propertyNames = append(im.propertyNames, newProperty.name)
	case earlierEntry.isFinal:
		im.dropSetting(&newProperty.entry, "line %d of %s declares it final", earlierEntry.line, earlierEntry.file)
		return
	case earlierEntry.trimText() != newProperty.trimText():
		im.dropSetting(&earlierEntry.entry, "line %d of %s sets it again, and the last value applies", newProperty.line, newProperty.file)
	}
	im.properties[newProperty.name] = newProperty
}

var getReferencePattern = messages.CompileLazily(`\$\{[^}$ ]+\}`)

// getProperty returns the first property in names that is set, with ${name} references expanded, or nil.
func (im *importer) getProperty(names ...string) *entry {
	var firstEntry *entry
	for _, name := range names {
		if p := im.properties[name]; p != nil {
			if !p.isRead {
				p.isRead = true
				im.expandReferences(&p.entry)
			}
			if firstEntry == nil {
				firstEntry = &p.entry
			}
		}
	}
	return firstEntry
}

func (im *importer) expandReferences(e *entry) {
	const maxReferences, maxExpandedBytes = 20, 64 << 10
	for expansionCount := 0; im.err == nil; expansionCount++ {
		span := getReferencePattern().FindStringIndex(e.valueText)
		if span == nil {
			return
		}
		name := e.valueText[span[0]+2 : span[1]-1]
		switch otherProperty := im.properties[name]; {
		case otherProperty == nil:
			im.recordError(e, "the value refers to ${%.80s}, which is not set in these files; replace it with a literal", name)
		case expansionCount == maxReferences || len(e.valueText)+len(otherProperty.valueText) > maxExpandedBytes:
			im.recordError(e, "the value exceeds the limit of %d references or %d KiB after expansion; replace it with a literal",
				maxReferences, maxExpandedBytes>>10)
		default:
			e.valueText = e.valueText[:span[0]] + otherProperty.valueText + e.valueText[span[1]:]
			im.markHandled(name)
		}
	}
}

// markHandled excludes the property name from reportUnread.
func (im *importer) markHandled(name string) { im.handledKeys[name] = true }

// These constants are the reasons for dropping a setting.
const (
	reasonNoHeartbeats          = "Heddle schedules on state changes, not on heartbeats"
	reasonNoAdvanceReservations = "Heddle has no advance reservations"
	reasonGlobalMaxAllocation   = "Heddle has one cluster-wide maximum allocation, allocation.max"
	reasonGlobalMaxPriority     = "Heddle has one maximum priority for all users, max_priority"
	reasonLeafOnly              = "YARN also ignores this setting on a parent queue"
)

// unsupportedSettings maps a substring of a setting's name to the reason for dropping the setting.
var unsupportedSettings = []struct{ substring, reason string }{
	{"per-node-heartbeat", reasonNoHeartbeats},
	{"assign", reasonNoHeartbeats},
	{"schedule-asynchronously", "Heddle always plans asynchronously; see --planners"},
	{"maximum-allocation", reasonGlobalMaxAllocation},
	{"default-application-priority", "a queue has no default priority; submit with --priority"},
	{"acl_application_max_priority", reasonGlobalMaxPriority},
	{"intra-queue-preemption", "Heddle does not preempt within a queue by priority or user limit"},
	{"reserv", reasonNoAdvanceReservations},
	{"app-name", "rules match users and groups, not the names of jobs"},
	{"mapping-rule-json-file", "other files are not read; put the rules in mapping-rule-json"},
	{"acl_", "YARN also ignores this setting; the ACLs are acl_submit_applications and acl_administer_queue"},
}

// reportUnread adds a note for every property that the import did not use.
func (im *importer) reportUnread() {
	var unrelatedNames []string
	for _, name := range im.propertyNames {
		switch p := im.properties[name]; {
		case p.isRead || im.handledKeys[name]:
		case p.isInSite && !im.concernsScheduler(name):
			unrelatedNames = append(unrelatedNames, name)
		default:
			im.dropSetting(&p.entry, "%s", im.explainUnread(name))
		}
	}
	if len(unrelatedNames) > 0 {
		im.addNote(nil, "these settings of yarn-site.xml do not concern this scheduler, and were omitted: %s",
			strings.Join(unrelatedNames, ", "))
	}
}

func (im *importer) concernsScheduler(name string) bool {
	switch {
	case strings.HasPrefix(name, fairPrefix):
		return im.scheduler == fairScheduler
	case strings.HasPrefix(name, capacityPrefix), strings.HasPrefix(name, monitorPrefix):
		return im.scheduler == capacityScheduler
	}
	return strings.HasPrefix(name, "yarn.scheduler.")
}

func (im *importer) explainUnread(name string) string {
	if remainder, found := strings.CutPrefix(name, capacityPrefix+"root."); found {
		queue, setting := im.splitQueueKey(remainder)
		child, _, isNested := strings.Cut(setting, ".")
		definesQueue := strings.HasSuffix(setting, "capacity") || strings.HasSuffix(setting, ".queues")
		if isNested && definesQueue && !strings.HasPrefix(setting, labelsKey) && !strings.Contains(setting, "template") {
			return "YARN also ignores this setting, as " + string(queue) + ".queues does not list " + child
		}
		leafSettings := []string{
			"minimum-user-limit-percent", "user-limit-factor", "maximum-applications", "maximum-am-resource-percent",
		}
		if slices.Contains(leafSettings, setting) {
			return reasonLeafOnly
		}
		name = setting
	}
	for _, unsupportedSetting := range unsupportedSettings {
		if strings.Contains(name, unsupportedSetting.substring) {
			return unsupportedSetting.reason
		}
	}
	return "Heddle has no equivalent setting, or it has no effect here"
}
