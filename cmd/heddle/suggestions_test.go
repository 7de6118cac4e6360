//go:build linux

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestUsageErrorsSuggestCorrections(t *testing.T) {
	t.Parallel()
	for line, expectedStderr := range map[string]string{
		"sumbit --cpu 2 -- x":     "unknown command \"sumbit\"; did you mean `heddle submit`?",
		"app lsit --all":          "unknown command \"lsit\"; did you mean `heddle app list`?",
		"help sumbit":             "unknown command \"sumbit\"; did you mean `heddle submit`?",
		"help app frobnicate":     `unknown command "frobnicate"`,
		"squeue":                  "unknown command \"squeue\"; did you mean `heddle app list`?",
		"app logs 1":              "unknown command \"logs\"; did you mean `heddle logs`?",
		"drain n1":                "unknown command \"drain\"; did you mean `heddle node drain`?",
		"submit --retires 2 -- x": "unknown flag --retires; did you mean --retries?",
		"submit --time=1h -- x":   "unknown flag --time; did you mean --timeout?",
		"submit -tasks 2 -- x":    "unknown flag -tasks; did you mean --tasks?",
		"submit -n 2 -- x":        "unknown flag -n",
		"app list --memory":       "unknown flag --memory",
		"submit --name -- x":      "--name: value is missing",
		"app list --user":         "--user: value is missing",
		"app list --limit -1":     `--limit: "-1" is not an integer in the flag's range`,
		"app list --all=maybe":    `--all: "maybe" is not true or false`,
		"node list --state redy":  `--state: "redy" is not a valid node state; use one of ready, draining, drained, unhealthy, lost`,
		"node relabel n1":         "--partition is missing; usage: heddle node relabel NAME --partition PARTITION [flags]",
		"config check":            "FILE is missing; usage: heddle config check FILE [flags]",
		"status now":              `unexpected argument "now"; usage: heddle status [flags]`,
		"cancel --mine 1":         `--mine conflicts with the job ID "1"; pass either --mine or job IDs`,
	} {
		r := runHeddle(strings.Fields(line)...)
		firstLine, _, _ := strings.Cut(r.stderr, "\n")
		if r.status != exitUsage || r.stdout != "" || firstLine != "heddle: "+expectedStderr {
			t.Errorf("%s: expected %q; actual %s", line, expectedStderr, r)
		}
	}
	testutil.AssertEqual(t, "heddle --version", runHeddle("--version"), runHeddle("version"))
	testutil.AssertEqual(t, "heddle help job list", runHeddle("help", "job", "list"), runHeddle("app", "list", "--help"))
}

func TestSuggestedCommandsAndFlagsExist(t *testing.T) {
	t.Parallel()
	for input, suggestion := range commandEquivalents {
		testutil.AssertEqual(t, "the status of "+suggestion, runHeddle(strings.Fields(suggestion+" --help")...).status, 0)
		testutil.AssertContains(t, runHeddle(strings.Fields(input)...).stderr, "did you mean `heddle "+suggestion+"`")
	}
	for input, suggestion := range flagEquivalents {
		testutil.AssertContains(t, runHeddle("submit", "--"+input).stderr, "did you mean --"+suggestion+"?")
	}
}

func TestExtraArgumentErrorIsUniform(t *testing.T) {
	t.Parallel()
	visitCommands(func(cmd *cobra.Command, arguments []string) {
		if cmd.HasSubCommands() || strings.Contains(cmd.Use, "...") {
			return
		}
		for range len(listArgumentNames(cmd)) + 1 {
			arguments = append(arguments, "1")
		}
		// Validate first, so that a command that accepts extra arguments is not executed.
		if cmd.ValidateArgs(arguments[len(arguments)-len(listArgumentNames(cmd))-1:]) == nil {
			t.Fatalf("%s accepts more arguments than its usage line names", cmd.CommandPath())
		}
		testutil.AssertContains(t, runHeddle(arguments...).stderr, `unexpected argument "1"`)
	})
}

func TestLikelyMisconfiguredJobIsSubmittedWithWarning(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	s.writeFile("job.yaml", "command: [work]")
	s.writeFile("work.sh", "#!/bin/sh\n")
	testutil.RequireNoError(t, os.Mkdir(s.getPath("directory"), 0o700))
	for line, warning := range map[string]string{
		"job.yaml": "with -f", "work.sh": "use ./work.sh", "./work.sh": "",
		"directory": "", "elsewhere": "",
		"--output=%j.out work": "%j in --output", "--output={job}.out work": "{job} in --output",
		"--output={app}-{task}-{attempt}-{node} work": "",
	} {
		submit := s.newProcess(strings.Fields("submit " + line)...)
		submit.Dir = s.dir
		r := submit.start(t).waitForResult()
		if r.status != 0 || !strings.Contains(r.stderr, warning) || warning == "" && r.stderr != "" {
			t.Errorf("%s: expected the warning %q; actual %s", line, warning, r)
		}
	}
}

func TestPlacementRejectsUnknownRequestedQueue(t *testing.T) {
	t.Parallel()
	const queues = "\nqueues: [etl, default, {name: users, template: {}}]"
	admin := startDev(t, "--simulate")
	ann := admin.createUser("ann")
	for rules, outcomes := range map[string]map[string]string{
		`[specified, {queue: "users.{user}", create: true}]`: {
			"": "root.users.ann", "etl": "root.etl", "users.ann": "root.users.ann", "users": "root.users.ann",
			"elt": `unknown queue "root.elt"`, "users.bob": `unknown queue "root.users.bob"`,
		},
		`[specified, reject]`: {"": "rules reject", "elt": `unknown queue "root.elt"`},
		// A placement rule that precedes the rule "specified" overrides the job's --queue.
		`[{queue: etl, for: [ann]}, specified]`:             {"default": "root.etl", "elt": "root.etl"},
		`[{kind: specified, for: [bob]}, {queue: default}]`: {"etl": "root.default"},
	} {
		admin.mustRun("config", "apply", admin.writeFile("rules.yaml", "rules: "+rules+queues))
		for requestedQueue, outcome := range outcomes {
			r := ann.runCommand("submit", "--dry-run", "--queue", requestedQueue, "--", "work")
			if expectPlacement := strings.HasPrefix(outcome, "root."); expectPlacement != (r.status == 0) ||
				!strings.Contains(r.stdout+r.stderr, outcome) {
				t.Errorf("--queue %q under %s: expected %s; actual %s", requestedQueue, rules, outcome, r)
			}
		}
	}
}

func TestListResolvesQueueNamesLikeSubmit(t *testing.T) {
	t.Parallel()
	s := startTwoTeams(t, "--simulate")
	id := s.mustRun("submit", "--queue", "daily", "--", "work")
	for _, name := range []string{"daily", "etl", "root.etl.daily"} {
		testutil.AssertContains(t, s.mustRun("app", "list", "--queue", name), id)
	}
	s.expectExit(1, `unknown queue "root.dayly"`, "app", "list", "--queue", "dayly")
	s.expectExit(0, "--all adds", "app", "list", "--queue", "default")
	s.expectExit(0, `partition "gpux" has no nodes`, "queue", "list", "--partition", "gpux")
	s.expectExit(0, `partition "gpux" has no nodes`, "queue", "shares", "--partition", "gpux")

	s.mustRun("cancel", "--wait", id)
	s.mustRun("config", "apply", s.writeFile("defaults.yaml", "{}"))
	testutil.AssertContains(t, s.mustRun("app", "list", "--all", "--queue", "etl.daily"), id)
}

func TestUnreachableClusterErrorNamesContextFile(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir()}
	s.contextPath = s.getPath("stale.json")
	testutil.RequireNoError(t, (client.Context{Servers: []string{"http://127.0.0.1:0"}, Token: "token"}).Save(s.contextPath))
	s.expectExit(1, s.contextPath+" is the right context file", "status")
}

func TestFormatCommandLineQuotesArguments(t *testing.T) {
	t.Parallel()
	job := client.Job{Command: []string{"./a", "--b=1", "", "$X", "it's"}}
	testutil.AssertEqual(t, "the line", job.FormatCommand(), `./a --b=1 '' '$X' 'it'\''s'`)
}
