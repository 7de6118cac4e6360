package config

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/cluster/config/yamldoc"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func mustParse(t testing.TB, configYAML string) *messages.Config {
	t.Helper()
	config, err := Parse(configYAML)
	if err != nil {
		t.Fatalf("%v\n%s", err, configYAML)
	}
	config.Source = ""
	return config
}

func readFullConfig(t testing.TB) string {
	configYAML, err := os.ReadFile("testdata/everything.yaml")
	testutil.RequireNoError(t, err)
	return string(configYAML)
}

func TestEmptyFileYieldsDefaultConfig(t *testing.T) {
	for _, configYAML := range []string{"", "# nothing\n", "---\n", "{}", "queues:\n", "queues: [default]\n---\n"} {
		if diff := cmp.Diff(messages.DefaultConfig(), mustParse(t, configYAML)); diff != "" {
			t.Errorf("%q: %s", configYAML, diff)
		}
	}
}

// walkFields calls visitField with the name and value of each struct field that is reachable from v.
func walkFields(v reflect.Value, visitField func(field, value string, isZero bool)) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			walkFields(v.Elem(), visitField)
		}
	case reflect.Slice:
		for i := range v.Len() {
			walkFields(v.Index(i), visitField)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			visitField(v.Type().Name()+"."+field.Name, fmt.Sprint(value), value.IsZero())
			walkFields(value, visitField)
		}
	}
}

func TestEveryFieldCanBeSet(t *testing.T) {
	defaults, hasDefault := map[[2]string]bool{}, map[string]bool{}
	walkFields(reflect.ValueOf(messages.DefaultConfig()), func(field, value string, _ bool) {
		defaults[[2]string{field, value}], hasDefault[field] = true, true
	})
	// A file cannot set Source or IsAutoCreated, and the default tree has both values of IsParent and AllowsEveryone.
	changedFields := map[string]bool{"Config.Source": true, "Queue.IsAutoCreated": true, "Queue.IsParent": true,
		"Access.AllowsEveryone": true}
	walkFields(reflect.ValueOf(mustParse(t, readFullConfig(t))), func(field, value string, isZero bool) {
		changedFields[field] = changedFields[field] ||
			!defaults[[2]string{field, value}] && (hasDefault[field] || !isZero)
	})
	for field, ok := range changedFields {
		if !ok {
			t.Errorf("testdata/everything.yaml leaves %s at its default", field)
		}
	}
}

func TestQueuesInheritSettings(t *testing.T) {
	index := NewIndex(mustParse(t, readFullConfig(t)).Queues).queuesByPath
	etl, dailyQueue, adhoc := index["root.etl"], index["root.etl.daily"], index["root.etl.adhoc"]
	if difference := getInheritedSettings(adhoc).encodeDiff(getInheritedSettings(etl)); len(difference.Content) > 0 {
		t.Errorf("not inherited: %s", formatInlineYAML(difference))
	}
	if adhoc.Weight != 1 || adhoc.Min.Bounds != nil || adhoc.MaxRunningApps != messages.Unlimited ||
		!isAccessEmpty(&adhoc.AdminAccess) {
		t.Errorf("inherited a setting that is not inheritable: %v", adhoc)
	}
	if dailyQueue.DefaultSize.Mem != messages.GiB || dailyQueue.DefaultSize.CPU != 2*messages.Core ||
		dailyQueue.DefaultTimeout != time.Hour {
		t.Errorf("defaults are not merged key by key: %v", dailyQueue)
	}
	if template := index["root.users"].Template; template.Order != messages.OrderCapacity ||
		!template.SubmitAccess.AllowsEveryone {
		t.Errorf("template: %v", template)
	}
}

func TestQueueAllowsEveryoneWithoutSubmitList(t *testing.T) {
	config := mustParse(t, `queues: [open, {name: shut, submit: []}, {name: team, submit: ["@data"], queues: [a, {name: b, submit: bob}]}]`)
	bob, analyst := &messages.Caller{User: "bob"}, &messages.Caller{User: "eve", Groups: []messages.GroupName{"data"}}
	for path, expected := range map[messages.QueuePath][2]bool{
		"root.open": {true, true}, "root.shut": {false, false}, "root.team.a": {false, true}, "root.team.b": {true, true},
	} {
		if actual := [2]bool{bob.MaySubmit(config.GetChain(path)), analyst.MaySubmit(config.GetChain(path))}; actual != expected {
			t.Errorf("%s admits bob and the analyst: %v, expected %v", path, actual, expected)
		}
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	actual := mustParse(t, "queues:\n- &team {name: a, weight: 2, max: &half 50%}\n- {<<: *team, name: b, min: *half}")
	expected := mustParse(t, "queues: [{name: a, weight: 2, max: 50%}, {name: b, weight: 2, max: 50%, min: 50%}]")
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}

func TestEncodingVariantsYieldSameConfig(t *testing.T) {
	configYAML := readFullConfig(t)
	for _, variant := range []string{strings.ReplaceAll(configYAML, "\n", "\r\n"), "\ufeff" + configYAML, "\n\n" +
		configYAML + "\n\n",
		strings.Replace(configYAML, "pack", "PACK", 1)} {
		if diff := cmp.Diff(mustParse(t, configYAML), mustParse(t, variant)); diff != "" {
			t.Error(diff)
		}
	}
}

var invalidConfigs = []struct{ configYAML, expected string }{
	{"queues:\n  - name: a\n    wieght: 2", `line 3: unknown key "wieght"; did you mean "weight"?`},
	{"queues:\n  - name: a\n    maxRunningApps: 2", `did you mean "max_running_apps"?`},
	{"queues:\n  - nam: a", `line 2: unknown key "nam"; did you mean "name"?`},
	{"queues:\n  - weight: 2", "line 2: the queue has no name"},
	{"\nlocality: {hots: 3s}", `line 2: locality: unknown key "hots"; did you mean "host"?`},
	{"preemption: {zzzzzzzz: 1}", "use one of enabled, mode, grace"},
	{"policy: fiar", `line 1: policy: "fiar" is not a valid value; did you mean "fair"?`},
	{"policy: drf\npolicy: fair", `line 2: "policy" is already set on line 1`},
	{"policy:\n", "line 1: policy: the value is missing"},
	{"policy: fifo", `line 1: policy: fifo applies only to leaf queues, and "root" is a parent queue`},
	{"policy: fair\nqueues:\n- name: a\n  policy: drf",
		"line 4: policy: queue \"root.a\" cannot use drf under a fair parent"},
	{"queues:\n- a\n- b\n- name: a", `line 4: name: queue "root.a" is already declared on line 2`},
	{"queues: [a.b]", `"a.b" has a dot`},
	{"queues: [root]", "implicitly declared by the top-level mapping"},
	{"queues: [\"a\\e[2J\"]", `"a\x1b[2J" is not a valid queue name`},
	{"queues: {name: a}", "line 1: queues: expected a list"},
	{"queues:\n- name: a\n  min:\n    cpu: 1\n    mem: 32", `line 5: min: "32" is not a size`},
	{"queues: [{name: a, min: {memory: 1G}}]", `unknown resource "memory"; did you mean "mem"?`},
	{"queues: [{name: a, max: 0.6}]", `max: "0.6" is not an amount`},
	{"queues: [{name: a, max: 101%}]", `max: "101%" is not an amount`},
	{"queues: [{name: a, max: {gpu: 9223372036854775807}}]", "is not a valid amount of gpu"},
	{"queues: [{name: a, min: {cpu: 9}, max: {cpu: 8}}]", "the min of cpu is 9, above the max of 8"},
	{"queues: [{name: a, weight: .nan}]", "is not a number"},
	{"queues: [{name: a, weight: NaN}]", "is not a number"},
	{"queues: [{name: a, weight: -1}]", "is not a number"},
	{"queues: [{name: a, max_apps: -1}]", "or write unlimited"},
	{"queues: [{name: a, max_apps: 1, queues: [b]}]", "set it on its child queues"},
	{"queues: [{name: a, user_limit: 5}]", "or write off"},
	{"queues: [{name: a, min_timeout: 60}]", `"60" is not a duration`},
	{"defaults: {timeout: 2h}\nqueues:\n- {name: a, max_timeout: 1h}",
		"line 3: max_timeout: 1h is below the default timeout of 2h"},
	{"accessible_partitions: []\ndefault_partition: gpu",
		`line 2: default_partition: queue "root" has no access to partition "gpu"`},
	{"policy: capacity\nqueues:\n- {name: a, min: 60%}\n- {name: b, min: 50%}",
		`line 4: the min values of the child queues of "root" total 110%`},
	{"allocation: {min: {mem: 2G}, max: {mem: 1G}}", "the min of mem is above its max"},
	{"preemption: {interval: 0s}", "at least 1ms"},
	{"rules:\n- specified\n- queue: defaultt", `line 3: rules: unknown queue "defaultt"; did you mean "default"?`},
	{"rules: [{queue: \"{user}\", create: true}]", `below "root", which has no template`},
	{"rules: [{kind: specified, create: true}]", "no queue has a template"},
	{"rules: [{queue: \"{usr}\"}]", "is not a valid queue path"},
	{"rules:\n- queue: {user}",
		"line 2: queue: expected a scalar, not a list or a map; quote a string that contains { or ["},
	{"rules: [{queue: default, for: []}]", "lists no user or group"},
	{"rules: []", "no job could be placed"},
	{"notify: [{on: [failed]}]", "the command is missing"},
	{"notify: [{command: [x], on: [faild]}]", `did you mean "failed"?`},
	{"users: {bob: {}}", `"max_running_apps" is missing`},
	{"policy: drf\nsubmit: [@data]", "line 2: not valid YAML: found character that cannot start any token; " +
		"indent with spaces, and put quotes"},
	{"policy: drf\nqueues:\n\t- a", "line 3: not valid YAML"},
	{"policy: drf\n\nsubmit: *nobody", "line 3: not valid YAML"},
	{"policy: drf\n\nsubmit: \xff", "line 3: not valid YAML"},
	{"policy:\u00a0drf\nplacement: pack", "no-break space"},
	{"policy: drf\n---\npolicy: fair", "line 2: unexpected second YAML document"},
	{"<allocations></allocations>", "heddle config import"},
	{"queues: &q [{name: a, queues: *q}]", "nested more than 64 levels"},
}

func TestParseErrorsIncludeLineAndCause(t *testing.T) {
	for _, testCase := range invalidConfigs {
		if _, err := Parse(testCase.configYAML); err == nil || !strings.Contains(err.Error(), testCase.expected) {
			t.Errorf("%q\n actual %v\nexpected %s", testCase.configYAML, err, testCase.expected)
		}
	}
}

func TestParseEnforcesSizeLimits(t *testing.T) {
	nestedAliases := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		nestedAliases += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	generateNames := func(n int) string {
		var nameList strings.Builder
		for i := range n {
			fmt.Fprintf(&nameList, "name%d, ", i)
		}
		return nameList.String()
	}
	for expected, inputText := range map[string]string{
		"the limit is 2 MiB":     strings.Repeat("#", yamldoc.MaxBytes+1),
		"with its aliases":       nestedAliases,
		"max depth of 64":        strings.Repeat("[", 1<<20),
		"depth is 17 (limit 16)": strings.Repeat("queues: [{name: a, ", 17) + strings.Repeat("}]", 17),
		"too many queues":        "queues: [" + generateNames(MaxQueues+1) + "]",
		"bytes of settings": "accessible_partitions: [" + generateNames(5000) + "]\nqueues: " +
			"[" + generateNames(5000) + "]",
		"not a valid user name": "submit: [" + strings.Repeat("?", 199) + "]",
		"is not a valid value":  "policy: " + strings.Repeat("x", 1<<20),
	} {
		if _, err := Parse(inputText); err == nil || !strings.Contains(err.Error(), expected) || len(err.Error()) > 1000 {
			t.Errorf("actual %.300v, expected %s", err, expected)
		}
	}
}

func TestDiffListsChangedSettings(t *testing.T) {
	oldConfig := mustParse(t, "queues: [{name: a, queues: [x]}, b]")
	newConfig := mustParse(t, "locality: {host: 5s}\nqueues: [{name: a, weight: 3, max_timeout: 1h, queues: [x]}, {name: c, min: {cpu: 2}}]")
	expected := []Change{
		{Kind: Changed, Setting: "locality.host", OldValue: "3s", NewValue: "5s"},
		{Kind: Changed, Queue: "root.a", Setting: "weight", OldValue: "1", NewValue: "3"},
		{Kind: Changed, Queue: "root.a", Setting: "max_timeout", OldValue: "never", NewValue: "1h"},
		{Kind: Changed, Queue: "root.a.x", Setting: "max_timeout", OldValue: "never", NewValue: "1h"},
		{Kind: Added, Queue: "root.c", NewValue: "{min: {cpu: 2}}"},
		{Kind: Removed, Queue: "root.b"},
	}
	if diff := cmp.Diff(expected, Diff(oldConfig, newConfig)); diff != "" {
		t.Error(diff)
	}
}

// FuzzParse checks that every accepted configuration survives a round trip through Format and Parse.
func FuzzParse(f *testing.F) {
	f.Add(readFullConfig(f))
	f.Add(`{submit: [], template: {}, queues: ["null", {name: "1", submit: a, template: {submit: b}}]}`)
	for _, testCase := range invalidConfigs {
		f.Add(testCase.configYAML)
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		config, err := Parse(inputText)
		if err != nil {
			if message := err.Error(); message != messages.Printable(message) {
				t.Fatalf("the error is not plain text: %q", message)
			}
			return
		}
		config.Source = ""
		reparsedConfig := mustParse(t, Format(config))
		if !reflect.DeepEqual(config, reparsedConfig) || len(Diff(config, reparsedConfig)) > 0 {
			t.Fatalf("%s\n%s", Format(config), cmp.Diff(config, reparsedConfig))
		}
		FormatResolvedConfig(config)
	})
}
