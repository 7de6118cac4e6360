package jobfile

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

const triggersFile = `set: etl
defaults: {queue: etl, tz: Europe/Berlin, env: {STAGE: live}}
triggers:
  - name: nightly
    cron: 30  2 * * *
    late_after: 5m
    mem: 4G
    env: {FULL: "1"}
    command: [load, --full]
  - {name: once, at: 2030-07-01 12:00, queue: adhoc, Every-Node: true, paused: false, command: migrate}
`

func parseTriggerSet(sourceText string) (set client.TriggerSet, err error) {
	err = parseTriggers(&set, sourceText, ".", func(*client.Trigger) error { return nil })
	return set, err
}

func TestTriggersFileIsParsedWithDefaults(t *testing.T) {
	set, err := parseTriggerSet(triggersFile)
	if err != nil || set.Name != "etl" || len(set.Triggers) != 2 {
		t.Fatalf("unexpected parse result %+v, error %v", set, err)
	}
	expected := client.Trigger{
		Name: "nightly", Cron: "30 2 * * *", TZ: "Europe/Berlin", LateAfter: client.Duration(5 * time.Minute),
		Job: client.Job{Queue: "etl", Command: []string{"load", "--full"}, Resources: client.Resources{MemMiB: 4096},
			Env: map[string]string{"STAGE": "live", "FULL": "1"}},
	}
	if !reflect.DeepEqual(set.Triggers[0], expected) {
		t.Errorf("unexpected parse result %+v", set.Triggers[0])
	}
	if oneTimeTrigger := set.Triggers[1]; oneTimeTrigger.At.UTC().Hour() != 10 || oneTimeTrigger.Job.Queue != "adhoc" ||
		!oneTimeTrigger.EveryNode || *oneTimeTrigger.Paused ||
		len(oneTimeTrigger.Job.Env) != 1 {
		t.Errorf("unexpected parse result %+v", oneTimeTrigger)
	}
}

var invalidTriggerFiles = [][2]string{
	{"", "triggers: []"}, {"set: a\ntriggers:\n", "triggers: []"}, {"trigers: []", `"triggers"`},
	{"triggers:\n- {cron: '@daily'}", "no name"}, {"triggers:\n- {name: a}\n- {name: a}", "first declared on line 2"},
	{"triggers:\n- name: a\n  overlpa: skip", `"overlap"`}, {"triggers:\n- name: a\n  cron: 0 24 * * *", "line 3"},
	{"triggers:\n- {name: a, cron: '@daily', every: 1h}", "conflicts with cron"},
	{"triggers:\n- {name: a, at: 01/02/2030}", "not a valid timestamp"},
	{"triggers:\n- {name: a, deadline: 0s}", "is zero"}, {"triggers:\n- {name: a, tz: CEST}", "not a time zone"},
}

func TestTriggersFileErrorsIncludeCause(t *testing.T) {
	for _, c := range invalidTriggerFiles {
		if _, err := parseTriggerSet(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%q: actual %v, expected %q", c[0], err, c[1])
		}
	}
}

func TestParseTimeAppliesDaylightSavingRules(t *testing.T) {
	for inputText, expected := range map[string]string{
		"2030-03-31 02:30": "2030-03-31T01:00:00Z", "2030-10-27T02:30:00": "2030-10-27T00:30:00Z",
		"2030-01-01": "2029-12-31T23:00:00Z", "2030-01-01 05:00:00-05:00": "2030-01-01T10:00:00Z",
	} {
		if actual, err := ParseTime(inputText, "Europe/Berlin"); actual.UTC().Format(time.RFC3339) != expected {
			t.Errorf("%s: actual %s, expected %s: %v", inputText, actual, expected, err)
		}
	}
}

func FuzzTriggers(f *testing.F) {
	f.Add(triggersFile)
	for _, c := range invalidTriggerFiles {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, inputText string) {
		if lowercaseText := strings.ToLower(inputText); strings.Contains(lowercaseText, "commands") ||
			strings.Contains(inputText, `\`) {
			t.Skip("the commands key could refer to any file")
		}
		set, err := parseTriggerSet(inputText)
		for _, trigger := range set.Triggers {
			if err == nil && (trigger.Name == "" || trigger.Cron != "" && trigger.Every != 0) {
				t.Fatalf("accepted the invalid trigger %+v", trigger)
			}
		}
	})
}
