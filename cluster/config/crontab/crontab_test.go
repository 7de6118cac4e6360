package crontab_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config/crontab"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/cluster/config/textfile"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var now = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

func loadCrontab(t testing.TB, path string, options crontab.Options) crontab.Result {
	t.Helper()
	crontabText, err := textfile.ReadFile(path, crontab.MaxBytes)
	testutil.RequireNoError(t, err)
	options.Now = now
	importResult, err := crontab.Parse(crontabText, options)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return importResult
}

func TestImportPreservesCronSemantics(t *testing.T) {
	importResult := loadCrontab(t, "testdata/user.crontab",
		crontab.Options{Host: "web-1", Zone: "Europe/Berlin", Prefix: "old"})
	if len(importResult.Triggers) != 3 || len(importResult.Warnings) != 2 ||
		!strings.HasPrefix(importResult.Warnings[0], "line 10: @reboot") ||
		!strings.Contains(importResult.Warnings[1], "never fire") {
		t.Fatalf("unexpected parse result %+v", importResult)
	}
	firstTrigger, secondTrigger, thirdTrigger := importResult.Triggers[0], importResult.Triggers[1], importResult.Triggers[2]
	for _, pair := range [][2]any{
		{firstTrigger.Job.Command, []string{"/bin/sh", "-c", `cd /srv/reports && ./send.sh --date "$(date +%F)"`}},
		{firstTrigger.Job.Env, map[string]string{"SHELL": "/bin/sh", "MAILTO": "", "GREETING": "good morning "}},
		{[]string{firstTrigger.Name[:12], firstTrigger.Cron, firstTrigger.TZ, firstTrigger.Overlap,
			firstTrigger.Misfire, firstTrigger.Job.Dir},
			[]string{"old-send-sh-", "0 6 * * mon-fri", "Europe/Berlin", "allow", "skip", "~"}},
		{[]any{firstTrigger.Job.Resources.CPU, firstTrigger.Job.PreferHosts, firstTrigger.Job.StrictLocality},
			[]any{0.1, []string{"web-1"}, true}},
		{secondTrigger.Job.Command, []string{"/bin/bash", "-c", "env LEVEL=2 $BIN/rotate.py # still the command"}},
		{[]string{secondTrigger.Name[:14], secondTrigger.Cron, secondTrigger.TZ, secondTrigger.Job.Dir},
			[]string{"old-rotate-py-", "@hourly", "Asia/Tokyo", "/srv"}},
		{strings.TrimLeft(thirdTrigger.Cron, "0123456789"), " 3 * * *"},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("actual %#v, expected %#v", pair[0], pair[1])
		}
	}
}

func TestPercentSignsDelimitStandardInput(t *testing.T) {
	for command, expected := range map[string]string{
		`tr a-z A-Z%first%100\% second`: "FIRST\n100% SECOND\n",
		`cat%it's $HOME \n%%`:           "it's $HOME \\n\n\n",
		`echo 5\%; cat%`:                "5%\n",
		`cat # \\%input`:                "input\n",
	} {
		importResult, err := crontab.Parse("* * * * * "+command, crontab.Options{Now: now})
		testutil.RequireNoError(t, err)
		argv := importResult.Triggers[0].Job.Command
		if actual, err := exec.Command(argv[0], argv[1:]...).Output(); string(actual) != expected {
			t.Errorf("%s printed %q, expected %q: %v", command, actual, expected, err)
		}
	}
}

func TestTriggerNamesAreIndependentOfLineNumber(t *testing.T) {
	listNames := func(fileContent string) (triggerNames []string) {
		importResult, err := crontab.Parse(fileContent, crontab.Options{Now: now, IsSystemCrontab: true})
		testutil.RequireNoError(t, err)
		for _, trigger := range importResult.Triggers {
			triggerNames = append(triggerNames, trigger.Job.As+" "+trigger.Name+" "+trigger.Cron)
		}
		return triggerNames
	}
	singleLine, multipleLines := listNames("~ * * * * www job"), listNames("@daily root other\n-~ * * * * www -n job\n~ * * * * www job\n")
	if multipleLines[1] != singleLine[0] || multipleLines[2] == multipleLines[1] ||
		!strings.HasPrefix(singleLine[0], "www cron-job-") {
		t.Errorf("unexpected triggers %q and %q", singleLine, multipleLines)
	}
}

var invalidCrontabs = [][2]string{
	{"\n61 * * * * job", "line 2: in the cron expression \"61 * * * *\", the minute field"},
	{"* * * * *", "line 1: \"* * * * *\" is neither"}, {"* * * * job now", "day-of-week field"}, {"hello", "is neither"},
	{"@daily\u00a0A=1\u00a0job", "no-break space"}, {"@often job", "not a schedule"},
	{"CRON_TZ=Mars/Olympus", "line 1: \"Mars/Olympus\" is not a time zone"}, {"9~5 * * * * job", "is descending"},
}

func TestParseErrorsIncludeLineAndCause(t *testing.T) {
	oversizedCase := [2]string{strings.Repeat("@daily a\n", spec.MaxTriggerSetSize+1), "10001 jobs (limit 10000)"}
	for _, c := range append(invalidCrontabs, oversizedCase) {
		if _, err := crontab.Parse(c[0], crontab.Options{Now: now}); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.40q: actual %v, expected %q", c[0], err, c[1])
		}
	}
}

// separateWithTabs separates the time fields of each job line with tabs.
func separateWithTabs(fileContent string) string {
	lines := strings.Split(fileContent, "\n")
	for i, line := range lines {
		if line != "" && strings.ContainsAny(line[:1], "0123456789*~") {
			lines[i] = "\t" + strings.Replace(line, " ", "\t", 5)
		}
	}
	return strings.Join(lines, "\n")
}

func checkEncodingVariants(t *testing.T, path string, options crontab.Options) crontab.Result {
	data, _ := os.ReadFile(path)
	sourceText, baseline := string(data), loadCrontab(t, path, options)
	for name, variant := range map[string]string{
		"crlf": strings.ReplaceAll(sourceText, "\n", "\r\n"), "tabs": separateWithTabs(sourceText),
		"no final newline": strings.TrimRight(sourceText, "\n"),
		"byte-order mark":  "\ufeff" + sourceText, "trailing blanks": strings.ReplaceAll(sourceText, "\n", " \n"),
	} {
		variantPath := filepath.Join(t.TempDir(), "crontab")
		testutil.RequireNoError(t, os.WriteFile(variantPath, []byte(variant), 0o600))
		if actual := loadCrontab(t, variantPath, options); !reflect.DeepEqual(actual, baseline) {
			t.Errorf("%s with %s:\n actual %+v\nexpected %+v", path, name, actual, baseline)
		}
	}
	return baseline
}

func TestEncodingVariantsYieldSameTriggers(t *testing.T) {
	checkEncodingVariants(t, "testdata/user.crontab", crontab.Options{})
}

func TestPublicCrontabs(t *testing.T) {
	dir := testutil.GetDataPath(t, "crontabs")
	for name, expected := range map[string][2]int{
		"cronie-dailyjobs.system": {3, 0}, "cronie-manpage.user": {5, 0}, "systemd-cron.system": {10, 4},
		"trading-bot.user": {22, 0}, "vas3k-club.user": {15, 0}, "viroverse.user": {8, 1},
	} {
		importResult := checkEncodingVariants(t, filepath.Join(dir, name+".crontab"),
			crontab.Options{IsSystemCrontab: strings.HasSuffix(name, "system")})
		if actual := [2]int{len(importResult.Triggers), len(importResult.Warnings)}; actual != expected {
			t.Errorf("%s has %v triggers and warnings, expected %v: %q", name, actual, expected, importResult.Warnings)
		}
	}
}

func FuzzParse(f *testing.F) {
	data, _ := os.ReadFile("testdata/user.crontab")
	f.Add(string(data), false)
	for _, c := range invalidCrontabs {
		f.Add(c[0], true)
	}
	f.Fuzz(func(t *testing.T, inputText string, isSystemCrontab bool) {
		importResult, _ := crontab.Parse(inputText, crontab.Options{Now: now, IsSystemCrontab: isSystemCrontab})
		var names []string
		for _, trigger := range importResult.Triggers {
			if _, err := spec.BuildTriggerDraft(&trigger); err != nil || slices.Contains(names, trigger.Name) ||
				isSystemCrontab && trigger.Job.As == "" {
				t.Fatalf("invalid trigger %+v: %v", trigger, err)
			}
			names = append(names, trigger.Name)
		}
	})
}
