// Package config converts the files of YARN's schedulers into Heddle's configuration. It is internal.
package config

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

// Note is a warning or remark about an import.
type Note struct {
	// File, Line and Setting are empty when the note does not concern a single setting.
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Setting string `json:"setting,omitempty"`
	// IsDropped reports that the setting is missing from the result, or only partly converted.
	IsDropped bool   `json:"dropped"`
	Message   string `json:"message"`
}

func (n Note) String() string {
	switch {
	case n.File == "":
		return "note: " + n.Message
	case n.IsDropped:
		return fmt.Sprintf("%s: line %d: dropped %s: %s", n.File, n.Line, n.Setting, n.Message)
	}
	return fmt.Sprintf("%s: line %d: note on %s: %s", n.File, n.Line, n.Setting, n.Message)
}

// Result is an imported configuration.
type Result struct {
	YAML  string `json:"yaml"`
	Notes []Note `json:"notes"`
}

// CountDroppedSettings returns the number of dropped settings.
func (r *Result) CountDroppedSettings() int {
	return len(slices.DeleteFunc(slices.Clone(r.Notes), func(n Note) bool { return !n.IsDropped }))
}

// Import converts a fair-scheduler.xml or a capacity-scheduler.xml. site, which may be nil, is the yarn-site.xml.
func Import(file File, site *File) (*Result, error) {
	root, err := readXML(file)
	if err != nil {
		return nil, err
	}
	im := &importer{
		config: messages.DefaultConfig(), queueIndexes: map[messages.QueuePath]int{},
		properties: map[string]*property{}, handledKeys: map[string]bool{}, file: file.Name, hasSite: site != nil,
	}
	im.config.Queues = nil
	if site != nil {
		siteRoot, err := readXML(*site)
		if err != nil {
			return nil, err
		}
		if siteRoot.name != "configuration" {
			return nil, siteRoot.errorf("the root element of --yarn-site is <%.80s>; "+
				"expected a yarn-site.xml with <configuration>", siteRoot.name)
		}
		im.loadProperties(siteRoot, true)
	}
	switch root.name {
	case "allocations":
		im.importFair(root)
	case "configuration":
		im.loadProperties(root, false)
		im.importCapacityOrFIFO()
	default:
		return nil, root.errorf("unsupported root element <%.80s>; "+
			"expected <allocations> (Fair Scheduler) or <configuration> (Capacity Scheduler)", root.name)
	}
	if im.err != nil {
		return nil, im.err
	}
	im.finalizeAccess()
	im.reportUnread()
	return im.buildResult()
}

// importer builds a configuration. It records the first error in err and continues with fallback values.
type importer struct {
	config       *messages.Config
	queueIndexes map[messages.QueuePath]int
	properties   map[string]*property
	handledKeys  map[string]bool
	// propertyNames are the property names in file order.
	propertyNames []string
	file          string
	hasSite       bool
	scheduler     string
	notes         []Note
	err           error
}

func (im *importer) buildResult() (*Result, error) {
	if im.err != nil {
		return nil, im.err
	}
	configYAML := config.Format(im.config)
	if _, err := config.Parse(configYAML); err != nil {
		return nil, fmt.Errorf("%s produces an invalid configuration: in the generated YAML, %w",
			messages.Printable(im.file), err)
	}
	slices.SortStableFunc(im.notes, func(a, b Note) int {
		return cmp.Or(cmp.Compare(b.File, a.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Message, b.Message))
	})
	return &Result{YAML: configYAML, Notes: append([]Note{}, slices.Compact(im.notes)...)}, nil
}

func (e *entry) errorf(format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if e.name != "" {
		message = fmt.Sprintf("%.300s: %s", e.name, message)
	}
	return messages.Invalid("%s", messages.Printable(fmt.Sprintf("%s: line %d: %s", e.file, e.line, message)))
}

func (im *importer) recordError(origin *entry, format string, args ...any) {
	if im.err == nil {
		im.err = cmp.Or(origin, &entry{file: im.file, line: 1}).errorf(format, args...)
	}
}

func (im *importer) dropSetting(origin *entry, format string, args ...any) {
	im.addNote(origin, format, args...)
	im.notes[len(im.notes)-1].IsDropped = true
}

func (im *importer) addNote(origin *entry, format string, args ...any) {
	note := Note{Message: messages.Printable(fmt.Sprintf(format, args...))}
	if origin != nil {
		note.File, note.Line, note.Setting = origin.file, origin.line, messages.Printable(fmt.Sprintf("%.300s", origin.name))
	}
	im.notes = append(im.notes, note)
}

// The parse methods return fallback for a nil entry.

func (im *importer) parseNumber(e *entry, fallback float64) float64 {
	if e == nil {
		return fallback
	}
	// Java allows a type suffix after a number.
	n, err := strconv.ParseFloat(strings.TrimRight(e.trimText(), "fFdD"), 64)
	if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
		im.recordError(e, "%.80q is not a number", e.trimText())
		return fallback
	}
	return n
}

func (im *importer) parseNumberInRange(e *entry, fallback, minimum, maximum float64) float64 {
	n := im.parseNumber(e, fallback)
	if e != nil && (n < minimum || n > maximum) {
		im.recordError(e, "%g is out of range; use a number from %g to %g", n, minimum, maximum)
		return fallback
	}
	return n
}

// parseFraction parses e and clamps it to 1, as YARN does. It returns negativeValue for any negative number.
func (im *importer) parseFraction(e *entry, fallback, negativeValue float64) float64 {
	if n := im.parseNumber(e, fallback); n >= 0 {
		return min(n, 1)
	}
	return negativeValue
}

func (im *importer) parseInteger(e *entry, fallback int64) int64 {
	if e == nil {
		return fallback
	}
	n, err := strconv.ParseInt(e.trimText(), 10, 64)
	if err != nil {
		im.recordError(e, "%.80q is not an integer", e.trimText())
		return fallback
	}
	return n
}

// parseLimit parses a count limit. Java's Integer.MAX_VALUE and negative values mean unlimited.
func (im *importer) parseLimit(e *entry, fallback int32) int32 {
	if n := im.parseInteger(e, int64(fallback)); n >= 0 && n < math.MaxInt32 {
		return int32(n)
	}
	return messages.Unlimited
}

// parseDuration parses e as a multiple of unit. It returns fallback for a negative value, and Never above MaxDuration.
func (im *importer) parseDuration(e *entry, unit, fallback time.Duration) time.Duration {
	switch n := im.parseInteger(e, -1); {
	case n < 0:
		return fallback
	case n > int64(messages.MaxDuration/unit):
		return messages.Never
	default:
		return time.Duration(n) * unit
	}
}

// parseFiniteDuration is parseDuration capped at MaxDuration, so it never returns Never.
func (im *importer) parseFiniteDuration(e *entry, unit, fallback time.Duration) time.Duration {
	return min(im.parseDuration(e, unit, fallback), messages.MaxDuration)
}

func (im *importer) parseBool(e *entry, defaultValue bool) bool {
	if e == nil {
		return defaultValue
	}
	valueText := strings.ToLower(e.trimText())
	if valueText != "true" && valueText != "false" {
		im.recordError(e, "%.80q is neither true nor false", e.trimText())
	}
	return valueText == "true"
}

// splitList splits listText at commas and newlines, and omits empty and duplicate items.
func splitList(listText string) []string {
	var items []string
	seenNames := map[string]bool{"": true}
	for item := range strings.FieldsFuncSeq(listText, func(r rune) bool { return r == ',' || r == '\n' }) {
		item = strings.TrimSpace(item)
		if !seenNames[item] {
			items, seenNames[item] = append(items, item), true
		}
	}
	return items
}

// checkName reports whether name is a valid user, group or partition name. It records an invalid name as a dropped
// setting.
func (im *importer) checkName(origin *entry, nameKind, name string) bool {
	err := messages.CheckName(nameKind, name)
	if err != nil {
		im.dropSetting(origin, "%v", err)
	}
	return err == nil
}

// buildChildPath returns the path of the child queue name of parent. It records an error if the path is invalid or
// exceeds a limit.
func (im *importer) buildChildPath(origin *entry, parent messages.QueuePath, name string) messages.QueuePath {
	path := parent + "." + messages.QueuePath(name)
	switch err := messages.CheckName("queue", name); {
	case err != nil:
		im.recordError(origin, "%v", err)
	case strings.Contains(name, ".") || path == "root.root":
		im.recordError(origin, "a queue cannot be named %q, which contains a dot or duplicates root; rename it", name)
	case len(im.config.Queues) > config.MaxQueues || strings.Count(string(path), ".") > config.MaxQueueDepth ||
		len(path) > messages.MaxNameLength:
		im.recordError(origin, "the queue exceeds a limit: %d queues (limit %d), nesting depth %d (limit %d), "+
			"path length %d bytes (limit %d)", len(im.config.Queues), config.MaxQueues,
			strings.Count(string(path), "."), config.MaxQueueDepth, len(path), messages.MaxNameLength)
	}
	return path
}

func (im *importer) declareQueue(q messages.Queue) {
	im.queueIndexes[q.Path] = len(im.config.Queues)
	im.config.Queues = append(im.config.Queues, q)
}

func (im *importer) setUserLimit(origin *entry, user string, limit int32) {
	if !im.checkName(origin, "user", user) {
		return
	}
	if len(im.config.Users) == messages.MaxListLength {
		im.recordError(origin, "cannot add user %q: at most %d users can have an individual limit",
			user, messages.MaxListLength)
		return
	}
	im.config.Users = append(im.config.Users, messages.UserSettings{User: messages.UserName(user), MaxRunningApps: limit})
}

// addRule appends rule to the configuration, or drops it if it cannot place any job.
func (im *importer) addRule(origin *entry, index *config.Index, rule messages.Rule) {
	if err := index.CheckRule(&rule); err != nil {
		im.dropSetting(origin, "the rule would place no job: %.400s", err)
		return
	}
	im.config.Rules = append(im.config.Rules, rule)
}
