//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const twoTeamsConfig = `
queues:
  - {name: etl, weight: 3, max: {cpu: 6}, administer: ["@ops"], submit: ["@data"], queues: [{name: daily}]}
  - {name: default}
`

func startTwoTeams(t *testing.T, flags ...string) userSession {
	return startDev(t, append(flags, "--config", writeFile(t, t.TempDir()+"/heddle.yaml", twoTeamsConfig))...)
}

func TestJobSettingsApplyToTasks(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	s.writeFile("secrets", "SECRET=hidden\n")
	file := s.writeFile("job.yaml", fmt.Sprintf(`
name: from-file
command: [sh, -c, 'echo $A $B $SECRET $HEDDLE_TASK_INDEX/$HEDDLE_TASK_COUNT $HEDDLE_NODE']
env: {A: file, B: file}
env_file: secrets
chdir: %s
output: '{app}-{task}.log'
tasks: 9
`, s.dir))
	id := s.mustRun("submit", "-f", file, "--env", "B=flag", "--tasks", "2", "--key", "once")
	s.mustRun("wait", id)
	logContents, err := os.ReadFile(s.getPath("app-1-1.log"))
	testutil.AssertEqual(t, "the output file", fmt.Sprint(string(logContents), err), "file flag hidden 1/2 dev-1\n<nil>")
	testutil.AssertEqual(t, "the same key",
		s.expectExit(0, "already has this key", "submit", "--key", "once", "--", "false").stdout, id+"\n")
	testutil.AssertContains(t, s.mustRun("app", "show", id), "from-file", "2 succeeded", "A,B")
	if output := s.mustRun("app", "show", id, "--json"); strings.Contains(output, "hidden") {
		t.Errorf("the env file's content is stored: %s", output)
	}
}

func TestRetryRerunsOnlyUnsuccessfulTasks(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	id := s.mustRun("submit", "--tasks", "3", "--", "sh", "-c",
		`[ $HEDDLE_TASK_INDEX != 1 ] || [ -e "$0" ] || { echo broken; exit 5; }`, s.getPath("fixed"))
	nextJob := s.mustRun("submit", "--after", id, "--", "true")
	afterAnyJob := s.mustRun("submit", "--after-any", id, "--", "true")
	s.expectExit(1, "app-1 failed", "wait", id, nextJob, afterAnyJob)
	testutil.AssertEqual(t, "the dependent's cause", s.listTasks(nextJob)[0].Cause, client.CauseDependency)
	s.expectExit(0, "no task ran: app-2 was cancelled", "logs", nextJob)
	testutil.AssertEqual(t, "after any", s.getApp(afterAnyJob).State, client.Succeeded)
	failedTasks := s.listTasks(id, "--state", "failed")
	testutil.AssertEqual(t, "the failed task",
		fmt.Sprint(len(failedTasks), failedTasks[0].Index, *failedTasks[0].ExitCode, failedTasks[0].Tries[0].Tail), "1 1 5broken\n")

	s.writeFile("fixed", "")
	s.mustRun("app", "retry", id)
	s.mustRun("wait", id)
	var attempts []int32
	for _, task := range s.listTasks(id) {
		attempts = append(attempts, task.Attempts)
	}
	testutil.AssertEqual(t, "the attempts", fmt.Sprint(attempts), "[1 2 1]")
	s.expectExit(1, "it succeeded", "app", "retry", id)
	s.expectExit(0, "had already succeeded", "cancel", id)
	usage := runAndDecodeJSON[[]client.Usage](s, "usage", "--since", "1h", "--by", "queue")
	if len(usage) != 1 || usage[0].Queue != "root.default" || usage[0].Core <= 0 {
		t.Errorf("usage: %+v", usage)
	}
	testutil.AssertEqual(t, "the usage rows before 2001", len(runAndDecodeJSON[[]client.Usage](s, "usage", "--until", "2001-01-01")), 0)
}

func TestRunningJobCanBeReprioritizedMovedAndResized(t *testing.T) {
	t.Parallel()
	s := startTwoTeams(t, "--simulate")
	id := s.mustRun("submit", "--cpu", "2", "--", "work")
	s.waitForRunningTasks(id, 1)
	s.expectExit(1, "still running", "wait", id, "--timeout", "0s")
	s.mustRun("app", "priority", id, "-5")
	s.mustRun("app", "move", id, "etl.daily")
	s.mustRun("app", "resize", id, "--task", "0", "--cpu", "3", "--mem", "128M")
	testutil.WaitUntil(t, "the task is resized", func() bool { return s.getApp(id).Used.CPU == 3 })
	app := s.getApp(id)
	testutil.AssertEqual(t, "the job", fmt.Sprint(app.Priority, " ", app.Queue, " ", app.Used), "-5 root.etl.daily cpu=3 mem=128M")
	testutil.AssertContains(t, s.mustRun("queue", "list"), "root.etl.daily", "cpu=3 mem=128M")

	s.mustRun("queue", "close", "etl")
	s.expectExit(1, "closed", "submit", "--queue", "etl.daily", "--", "work")
	s.mustRun("queue", "open", "root.etl")
	s.expectExit(1, "app-99", "cancel", "--wait", "app-99", id)
	testutil.AssertEqual(t, "the state", s.getApp(id).State, client.Cancelled)

	var kinds []string
	for _, event := range runAndDecodeJSON[[]client.Event](s, "events", "--app", id) {
		if event.By != "" {
			kinds = append(kinds, event.Kind)
		}
	}
	testutil.AssertEqual(t, "the user-initiated events", strings.Join(kinds, " "),
		"submitted priority_changed moved resized cancelling")
}

func TestDrainReschedulesTaskOnAnotherNode(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate", "--nodes", "2")
	id := s.mustRun("submit", "--prefer-host", "dev-2", "--", "work")
	s.waitForRunningTasks(id, 1)
	testutil.AssertEqual(t, "the locality", s.listTasks(id)[0].Locality, "host")
	s.mustRun("node", "drain", "dev-2", "--deadline", "0s", "--wait")
	testutil.WaitUntil(t, "the task runs on dev-1", func() bool { return s.listTasks(id)[0].Node == "dev-1" })
	testutil.AssertEqual(t, "the cause of the first attempt", s.listTasks(id)[0].Tries[0].Cause, client.CauseDrained)

	s.mustRun("node", "resume", "dev-2")
	s.mustRun("node", "relabel", "dev-2", "--partition", "gpu")
	s.waitForRunningTasks(s.mustRun("submit", "--partition", "gpu", "--", "work"), 1)
	testutil.AssertEqual(t, "the nodes in the default partition",
		runAndDecodeJSON[[]client.Node](s, "node", "list", "--partition", "default")[0].Name, "dev-1")
	s.mustRun("node", "remove", "dev-2")
	testutil.WaitUntil(t, "the node is removed", func() bool { return len(runAndDecodeJSON[[]client.Node](s, "node", "list")) == 1 })
	s.expectExit(1, "unknown node", "node", "drain", "dev-2")
}

func TestInfeasibleJobIsAcceptedWithWarning(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	testutil.AssertContains(t, s.mustRun("submit", "--dry-run", "--", "work"), "root.default", "immediately", "dev-1")
	testutil.AssertEqual(t, "the reason of a dry run", runAndDecodeJSON[client.Forecast](s, "submit", "--dry-run",
		"--gpu", "1", "--", "work").Reasons[0].Code, client.ReasonNoNode)
	testutil.AssertEqual(t, "the output", s.expectExit(0, "warning", "submit", "--gpu", "1", "--", "work").stdout, "app-1\n")
	explanation := runAndDecodeJSON[client.Explanation](s, "why", "app-1")
	if len(explanation.Reasons) == 0 || explanation.Reasons[0].Code != client.ReasonNoNode || explanation.EstimatedStart != nil {
		t.Errorf("why: %+v", explanation)
	}
	s.expectExit(0, "has not started", "logs", "app-1")
	s.expectExit(0, "the gang needs 5", "submit", "--after", "app-1", "--gang", "--tasks", "5", "--", "work")
	testutil.AssertEqual(t, "the warnings of a job that waits only for free capacity",
		s.expectExit(0, "", "submit", "--tasks", "5", "--", "work").stderr, "")

	otherUsersJob := s.createUser("bob").mustRun("submit", "--", "work")
	testutil.AssertEqual(t, "the jobs cancelled", len(runAndDecodeJSON[[]client.App](s, "cancel", "--mine", "--wait")), 3)
	testutil.AssertEqual(t, "another user's job has ended", s.getApp(otherUsersJob).State.Ended(), false)
	testutil.AssertContains(t, s.mustRun("submit", "--dry-run", "--after", "app-1", "--", "work"), "it would never run")
}

func TestListsArePagedFilteredAndSearched(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate", "--nodes", "7")
	c, err := client.Open(s.contextPath)
	testutil.RequireNoError(t, err)
	defer c.Close()
	for i := 1; i <= 9; i++ {
		id := s.mustRun("submit", "--name", fmt.Sprint([]string{"Even", "odd"}[i%2], i), "--", "work")
		if i%3 == 0 {
			s.mustRun("cancel", "--wait", id)
		}
	}
	for expected, query := range map[string]client.AppQuery{
		"8 7 5 4 2 1": {}, "9 8 7 6 5 4 3 2 1": {All: true}, "8 6 4 2": {All: true, Search: "EVEN", Queue: "default"},
		"9 6 3": {State: client.Cancelled}, "": {All: true, User: "nobody"},
	} {
		query.Limit = 2
		testutil.WaitUntil(t, "the list is "+expected, func() bool {
			var ids []string
			for app, err := range c.Apps(t.Context(), query) {
				testutil.AssertEqual(t, "the error", err, nil)
				ids = append(ids, strings.TrimPrefix(string(app.ID), "app-"))
			}
			return strings.Join(ids, " ") == expected
		})
	}
	s.mustRun("app", "retry", "app-9")
	s.mustRun("app", "retry", "app-6")
	stillCancelled := runAndDecodeJSON[[]client.App](s, "app", "list", "--state", "cancelled", "--limit", "1")
	testutil.AssertEqual(t, "the newest that is not being retried", stillCancelled[0].ID, "app-3")
	nodes, err := client.Collect(c.Nodes(t.Context(), client.NodeQuery{Limit: 3}), 0)
	testutil.AssertEqual(t, "the nodes", fmt.Sprint(len(nodes), nodes[6].Name, err), "7dev-7<nil>")

	largeJob := s.mustRun("submit", "--tasks", "1000000", "--max-parallel", "1", "--", "work")
	s.mustRun("cancel", "--wait", largeJob)
	lastPage := s.listTasks(largeJob, "--from", "998500")
	testutil.AssertEqual(t, "the last tasks", fmt.Sprint(len(lastPage), lastPage[1499].Index, lastPage[1499].State),
		"1500 999999cancelled")
}

func TestEventsFollowPrintsJSONLines(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	s.mustRun("submit", "--", "work")
	follower := s.newProcess("events", "--follow", "--json", "--kind", "submitted").start(t)
	testutil.WaitUntil(t, "the first event is printed", func() bool { return strings.Count(follower.stdout.String(), "\n") == 1 })
	s.mustRun("submit", "--", "work")
	testutil.WaitUntil(t, "the second event is printed", func() bool { return strings.Count(follower.stdout.String(), "\n") == 2 })
	var event client.Event
	err := json.Unmarshal([]byte(strings.Split(follower.stdout.String(), "\n")[1]), &event)
	testutil.AssertEqual(t, "the second event", fmt.Sprint(event.App, err), "app-2<nil>")
}

// Scripts depend on the JSON field names, so the test lists them as literals, independent of the client's types.
func TestJSONFieldNamesAreStable(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate", "--resource", "fpga=2")
	s.waitForRunningTasks(s.mustRun("submit", "--cpu", "0.5", "--mem", "2G", "--resource", "fpga=1", "--", "work"), 1)
	const appFields = "id name user queue state used reserved counts"
	for command, names := range map[string]string{
		"status": "leader", "app show app-1": appFields, "why app-1": "reasons estimated_start", "submit work": "id",
		"[app list": appFields, "[app tasks app-1": "index state node exit_code cause attempts locality resources",
		"[node list":  "name state rack partition capacity used reserved",
		"[queue list": "path state used reserved pending share min max",
		"[events":     "time kind message",
	} {
		var object map[string]json.RawMessage
		if list, isList := strings.CutPrefix(command, "["); isList {
			object = runAndDecodeJSON[[]map[string]json.RawMessage](s, strings.Fields(list)...)[0]
		} else {
			object = runAndDecodeJSON[map[string]json.RawMessage](s, strings.Fields(command)...)
		}
		for name := range strings.FieldsSeq(names) {
			if object[name] == nil {
				t.Errorf("%s has no %q among %q", command, name, slices.Sorted(maps.Keys(object)))
			}
		}
	}
	app := runAndDecodeJSON[struct{ Used, Counts map[string]float64 }](s, "app", "show", "app-1")
	testutil.AssertEqual(t, "the numbers", fmt.Sprint(app),
		"{map[cpu:0.5 fpga:1 gpu:0 mem_mib:2048] map[cancelled:0 failed:0 pending:0 running:1 succeeded:0]}")
}

func TestInvalidInputPrintsOneErrorAndChangesNoState(t *testing.T) {
	t.Parallel()
	s := startTwoTeams(t, "--simulate")
	const maxInt64Text = "9223372036854775807"
	for _, testCase := range []struct {
		status              int
		line, expectedError string
	}{
		{2, "submit --cores 2 -- x", "unknown flag --cores; did you mean --cpu?"},
		{2, "sumbit -- x", "did you mean `heddle submit`"},
		{2, "submit", "no command"},
		{2, "submit --mem 2048 -- x", "with a unit"},
		{2, "submit --mem " + maxInt64Text + "G -- x", "exceeds the limit"},
		{2, "submit --cpu " + maxInt64Text + " -- x", "not a valid number of cores"},
		{2, "submit --cpu NaN -- x", "not a valid number of cores"},
		{2, "submit --cpu -1 -- x", "not a valid number of cores"},
		{2, "submit --gpu " + maxInt64Text + " -- x", "not a valid amount"},
		{2, "submit --resource fpga=" + maxInt64Text + " -- x", "not a valid amount"},
		{2, "submit --tasks " + maxInt64Text + " -- x", "too large"},
		{2, "submit --tasks 2000001 -- x", "2000000"},
		{2, "submit --tasks 0 -- x", "below the minimum of 1"},
		{2, "submit --timeout 90 -- x", "with a unit"},
		{2, "submit --timeout " + maxInt64Text + "s -- x", "duration"},
		{2, "submit --on-lost panic -- x", "rerun or fail"},
		{2, "submit --after last -- x", "not a job id"},
		{2, "submit --env NO_SUCH_VARIABLE -- x", "not set"},
		{2, "submit --name a\x1b[2Jb -- x", "control characters"},
		{2, "submit --name " + strings.Repeat("n", 201) + " -- x", "at most 200"},
		{2, "submit --prefer-host a.> -- x", "not a valid node name"},
		{2, "submit --master --tasks 2 -- x", "--master requires a single task"},
		{2, "submit -- x " + strings.Repeat("y", 300<<10), "move large values to a file"},
		{1, "submit -f " + s.getPath("none.yaml"), "no such file"},
		{1, "submit -f " + s.writeFile("bad.yaml", "command: [x]\nretrys: 1"), `line 2: unknown key "retrys"; did you mean "retries"?`},
		{1, "submit --queue etk -- x", "root.etl.daily"},
		{1, "submit --queue etl -- x", "is a parent queue"},
		{1, "submit --queue etl.daily --cpu 7 -- x", "root.etl"},
		{1, "submit --after app-9 -- x", "app-9"},
		{2, "logs", "ID is missing"},
		{2, "logs app-1 app-2", "unexpected argument"},
		{2, "wait " + maxInt64Text + "0", "not a job id"},
		{1, "wait " + maxInt64Text, "unknown job"},
		{1, "why app-9", "unknown job"},
		{1, "events --app app-9", "unknown job"},
		{2, "app tasks app-1 --state done", "not a state"},
		{2, "app priority app-1 high", "not a priority"},
		{2, "app resize app-1", "no new size"},
		{1, "node drain dev-9", "unknown node"},
		{1, "node drain ../dev-1", "not a valid node name"},
		{2, "node relabel dev-1", "partition"},
		{1, "queue close \x1b[2J", "unknown queue"},
		{2, "usage --since yesterday", "not a valid timestamp"},
		{2, "usage --by team", "use user, queue or tag:KEY"},
		{1, "token create a\x1b[2J --out " + s.getPath("x.json"), "not a valid user name"},
		{1, "token create bob --out " + s.dir, "not a regular file"},
		{2, "token create bob --out " + s.contextPath, "other than the current context"},
		{1, "token revoke nobody", "token list"},
		{1, "login " + s.getPath("bad.yaml"), "not a context file"},
	} {
		r := s.runCommand(strings.Split(testCase.line, " ")...)
		hasOneMessage := strings.Count(r.stderr, "heddle: ") == 1 && strings.Contains(r.stderr, testCase.expectedError)
		if r.status != testCase.status || r.stdout != "" || !hasOneMessage || strings.Contains(r.stderr, "\x1b") {
			t.Errorf("%.100q: expected status %d and %q; actual %s", testCase.line, testCase.status,
				testCase.expectedError, r)
		}
	}
	testutil.AssertEqual(t, "the jobs", s.mustRun("app", "list", "--all", "--json"), "[]")
	testutil.AssertEqual(t, "the tokens", s.mustRun("token", "list", "--json"), "[]")
}
