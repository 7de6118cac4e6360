package jobfile

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
)

// TriggerSetting is one flag of a trigger, and one key of a triggers file.
type TriggerSetting struct {
	Name string
	// Value is the placeholder of the argument. It is empty for a boolean flag.
	Value string
	Usage string
	set   func(t *client.Trigger, value string) error
}

// TriggerSettings lists every trigger setting except the name and the job, in the order in which they are applied.
var TriggerSettings = []TriggerSetting{
	{"tz", "ZONE", "the time zone of --cron and --at, such as Europe/Berlin (default UTC)",
		func(t *client.Trigger, value string) error {
			t.TZ = value
			_, err := cron.LoadZone(value)
			return err
		}},
	{"cron", "EXPR", "five fields of Unix cron, a macro such as @daily, or six or seven fields of Quartz",
		func(t *client.Trigger, value string) error {
			t.Cron, t.Every, t.At = strings.Join(strings.Fields(value), " "), 0, nil
			_, err := cron.ParseStoredExpression(value) // Only the server can determine whether the expression is new.
			return err
		}},
	{"every", "DURATION", "fire at this interval, counted from now", func(t *client.Trigger, value string) error {
		t.Cron, t.At = "", nil
		return setPositiveDuration(&t.Every, value)
	}},
	{"at", "TIME", "fire once, such as at 2030-01-31T12:00:00Z or '2030-01-31 12:00'", func(t *client.Trigger, value string) error {
		dueTime, err := ParseTime(value, t.TZ)
		t.Cron, t.Every, t.At = "", 0, &dueTime
		return err
	}},
	{"overlap", "POLICY", "while an earlier run has not ended: skip, queue, allow or replace (default skip)",
		func(t *client.Trigger, value string) error {
			t.Overlap = strings.ToLower(value)
			return nil
		}},
	{"misfire", "POLICY", "for due times missed in an outage: once, all or skip (default once)",
		func(t *client.Trigger, value string) error {
			t.Misfire = strings.ToLower(value)
			return nil
		}},
	{"deadline", "DURATION", "skip a run that has not started within this duration of its due time (default never)",
		func(t *client.Trigger, value string) error {
			return setPositiveDuration(&t.Deadline, value)
		}},
	{"late-after", "DURATION", "notify of a run that has not started within this duration of its due time (default never)",
		func(t *client.Trigger, value string) error {
			return setPositiveDuration(&t.LateAfter, value)
		}},
	{"every-node", "", "create one run on each node", func(t *client.Trigger, value string) (err error) {
		t.EveryNode, err = parseBool(value)
		return err
	}},
	{"keep", "N", "how many ended runs the history retains (default 200)", func(t *client.Trigger, value string) error {
		retentionCount, err := strconv.ParseUint(value, 10, 31)
		t.Keep = int32(retentionCount)
		if err != nil || retentionCount == 0 {
			return messages.Invalid("%q is not a number from 1 to %d", value, messages.MaxKeptRuns)
		}
		return nil
	}},
	{"paused", "", "do not fire until it is resumed", func(t *client.Trigger, value string) error {
		isPaused, err := parseBool(value)
		t.Paused = &isPaused
		return err
	}},
}

// TriggerExcludedSettings names the job settings that are not allowed in a trigger's job.
var TriggerExcludedSettings = []string{"key", "after", "after-any", "after-failure", "after-each"}

func setPositiveDuration(duration *client.Duration, value string) error {
	if err := duration.UnmarshalText([]byte(value)); err != nil || *duration != 0 {
		return err
	}
	return messages.Invalid("the duration %s is zero; specify a positive duration", value)
}

// SetTrigger applies values, which are keyed by setting name, to t. locateError adds the source location to an error.
func SetTrigger(t *client.Trigger, values map[string]string, locateError func(name string, err error) error) error {
	timing := ""
	for _, setting := range TriggerSettings {
		value, found := values[setting.Name]
		if !found {
			continue
		}
		if slices.Contains([]string{"cron", "every", "at"}, setting.Name) {
			if timing != "" {
				return locateError(setting.Name,
					messages.Invalid("conflicts with %s; specify only one of cron, every and at", timing))
			}
			timing = setting.Name
		}
		if err := setting.set(t, value); err != nil {
			return locateError(setting.Name, err)
		}
	}
	return nil
}

// ReadTriggers reads the YAML triggers file at path. The set's name defaults to the file name without its extension.
func ReadTriggers(path string, checkTrigger func(*client.Trigger) error) (client.TriggerSet, error) {
	yamlText, err := textfile.ReadFile(path, yamldoc.MaxBytes)
	if err != nil {
		return client.TriggerSet{}, err
	}
	set := client.TriggerSet{}
	if path != "-" {
		set.Name = strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	}
	if err := parseTriggers(&set, yamlText, filepath.Dir(path), checkTrigger); err != nil {
		return set, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

func parseTriggers(set *client.TriggerSet, sourceText, dir string, checkTrigger func(*client.Trigger) error) error {
	document, err := yamldoc.Load(sourceText)
	if err != nil {
		return err
	}
	list, defaults, err := parseTopLevelKeys(set, document)
	if err != nil {
		return err
	}
	items, err := yamldoc.GetItems(list)
	set.Triggers = make([]client.Trigger, len(items))
	lines := map[string]int{}
	for i, item := range items {
		trigger := &set.Triggers[i]
		if err := parseTrigger(trigger, item, defaults, dir); err != nil {
			return err
		}
		if firstLine, isDuplicate := lines[trigger.Name]; isDuplicate {
			return yamldoc.Errorf(item, "duplicate trigger name %q, first declared on line %d; rename one trigger",
				trigger.Name, firstLine)
		}
		lines[trigger.Name] = item.Line
		if err := checkTrigger(trigger); err != nil {
			return yamldoc.Errorf(item, "trigger %.200q: %v", trigger.Name, err)
		}
	}
	return err
}

func parseTopLevelKeys(set *client.TriggerSet, document *yamldoc.Node) (list *yamldoc.Node, defaults []yamldoc.Pair, err error) {
	pairs, err := yamldoc.GetPairs(document)
	for _, pair := range pairs {
		switch strings.ToLower(pair.Key.Value) {
		case "set":
			set.Name, err = yamldoc.GetText(pair.Value)
		case "defaults":
			defaults, err = yamldoc.GetPairs(pair.Value)
		case "triggers":
			list = pair.Value
		default:
			return nil, nil, yamldoc.NewUnknownKeyError(pair.Key, []string{"set", "defaults", "triggers"})
		}
		if err != nil {
			return nil, nil, yamldoc.Locate(err, pair.Value, pair.Key.Value)
		}
	}
	if list == nil || yamldoc.IsNull(list) {
		// A truncated file must not be interpreted as a request to prune all triggers.
		return nil, nil, yamldoc.Errorf(document, "the key triggers has no list; for an empty set specify triggers: []")
	}
	return list, defaults, err
}

func parseTrigger(t *client.Trigger, item *yamldoc.Node, defaults []yamldoc.Pair, dir string) error {
	triggerPairs, err := yamldoc.GetPairs(item)
	if err != nil {
		return err
	}
	keys := ListKeys()
	for _, setting := range TriggerSettings {
		keys = append(keys, strings.ReplaceAll(setting.Name, "-", "_"))
	}
	values, nodes := map[string]string{}, map[string]*yamldoc.Node{}
	for _, pair := range sortImageFirst(slices.Concat(defaults, triggerPairs)) {
		name := strings.ReplaceAll(strings.ToLower(pair.Key.Value), "_", "-")
		key := strings.ReplaceAll(name, "-", "_")
		switch {
		case name == "name":
			t.Name, err = yamldoc.GetText(pair.Value)
		case slices.ContainsFunc(TriggerSettings, func(s TriggerSetting) bool { return s.Name == name }):
			values[name], err = yamldoc.GetText(pair.Value)
			nodes[name] = pair.Value
		case slices.Contains(keys, key) || slices.Contains(keys, strings.TrimSuffix(key, "s")):
			err = SetKey(&t.Job, pair, dir)
		default:
			return yamldoc.NewUnknownKeyError(pair.Key, keys)
		}
		if err != nil {
			return yamldoc.Locate(err, pair.Value, pair.Key.Value)
		}
	}
	if t.Name == "" {
		return yamldoc.Errorf(item, "the trigger has no name; add name: NAME")
	}
	return SetTrigger(t, values, func(name string, err error) error { return yamldoc.Locate(err, nodes[name], name) })
}
