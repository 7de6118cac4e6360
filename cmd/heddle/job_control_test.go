//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func sortWords(outputText string) string {
	return strings.Join(slices.Sorted(slices.Values(strings.Fields(outputText))), " ")
}

func (s userSession) listJobIDs(flags ...string) string {
	s.t.Helper()
	var ids []string
	for _, app := range runAndDecodeJSON[[]client.App](s, append([]string{"app", "list"}, flags...)...) {
		ids = append(ids, string(app.ID))
	}
	return strings.Join(ids, " ")
}

func TestArrayIndicesAppearEverywhere(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	printIndex := []string{"--", "sh", "-c", "echo $HEDDLE_TASK_INDEX/$HEDDLE_TASK_COUNT"}
	output := s.mustRun(append([]string{"run", "--array", "3-7:2,2000000000"}, printIndex...)...)
	testutil.AssertEqual(t, "the output", sortWords(output), "2000000000/4 3/4 5/4 7/4")
	testutil.AssertEqual(t, "the log of task 5", s.mustRun("logs", "app-1", "--task", "5"), "5/4")
	testutil.AssertEqual(t, "the index of the last task", s.listTasks("app-1")[3].Index, 2000000000)
	s.expectExit(1, "its task indices are 3-7:2,2000000000", "logs", "app-1", "--task", "4")

	s.mustRun(append([]string{"run", "--array", "9", "--output", s.getPath("{task}.log")}, printIndex...)...)
	testutil.AssertEqual(t, "the output file", string(testutil.Must(os.ReadFile(s.getPath("9.log")))), "9/1\n")
	s.expectExit(2, "ends before it starts", "submit", "--array", "9-1", "true")
}

func TestLogsFindTaskAfterManyCancelledOnes(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	id := s.mustRun("submit", "--hold", "--tasks", "3000", "--", "sh", "-c", "echo $HEDDLE_TASK_INDEX")
	testutil.AssertContains(t, s.mustRun("app", "list"), "pending:held")
	s.mustRun("cancel", id, "--task", "1-2998", "--wait")
	s.mustRun("app", "release", id)
	testutil.AssertEqual(t, "the output", sortWords(s.mustRun("logs", id, "--follow")), "0 2999")
	testutil.AssertContains(t, s.getApp(id).Message, "2998 of 3000 tasks were cancelled by")
}

func TestTaskRequeuesItself(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	requeue := s.newProcess("app", "requeue", "app-1", "--task", "4")
	script := `trap '' TERM; [ $HEDDLE_TASK_ATTEMPT = 2 ] && exit 0; "$@" && exit 255`
	arguments := []string{"submit", "--array", "4", "--env", runAsHeddleVariable + "=1", "--", "sh", "-c", script, "sh"}
	id := s.mustRun(slices.Concat(arguments, requeue.Args)...)
	s.mustRun("wait", id)
	firstAttempt := s.listTasks(id)[0].Tries[0]
	testutil.AssertEqual(t, "attempt 1", fmt.Sprintf("%s %d", firstAttempt.Cause, *firstAttempt.ExitCode),
		"requeued 255")
}

func TestRetryIncludesDependentsTransitively(t *testing.T) {
	t.Parallel()
	s := startDev(t)
	script := "[ $HEDDLE_TASK_INDEX = 1 -o -e " + s.getPath("fixed") + " ]"
	rootID := s.mustRun("submit", "--array", "1-2", "--", "sh", "-c", script)
	eachID := s.mustRun("submit", "--array", "1-2", "--after-each", rootID, "true")
	leafID := s.mustRun("submit", "--after", eachID, "true")
	s.expectExit(1, "", "wait", rootID, eachID, leafID)
	testutil.AssertEqual(t, "the cause of task 2", s.listTasks(eachID)[1].Cause, client.CauseDependency)
	s.expectExit(1, "app retry "+rootID+" --dependents", "app", "retry", eachID)
	s.expectExit(1, "app retry "+eachID+" --dependents", "app", "retry", leafID)

	s.writeFile("fixed", "")
	retriedIDs := s.mustRun("app", "retry", rootID, "--dependents")
	testutil.AssertEqual(t, "the retried jobs", sortWords(retriedIDs), "app-1 app-2 app-3")
	s.mustRun("wait", rootID, eachID, leafID)
}

func TestJobsAreListedAndCancelledByFilter(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--nodes", "1")
	s.expectExit(3, "", "run", "--", "sh", "-c", "exit 3")
	boundary := time.Now().Format(time.RFC3339Nano)
	alice := s.createUser("alice")
	alice.mustRun("submit", "--begin", "1h", "--timeout", "5m", "--tag", "k=v", "true")
	s.waitForRunningTasks(s.mustRun("submit", "--exclusive", "sleep", "60"), 1)
	node := s.getApp("app-3").Nodes[0]
	testutil.AssertEqual(t, "the exclusive job's cores", s.getApp("app-3").Used.CPU, 4)
	testutil.AssertEqual(t, "the wait reason", s.getApp("app-2").WaitReason, client.ReasonBegin)
	testutil.AssertEqual(t, "the exit code", *s.getApp("app-1").ExitCode, 3)
	testutil.AssertEqual(t, "the jobs since the boundary", s.listJobIDs("--since", boundary), "app-3 app-2")
	testutil.AssertEqual(t, "the jobs until the boundary", s.listJobIDs("--until", boundary), "app-1")
	testutil.AssertEqual(t, "the jobs on the node", s.listJobIDs("--all", "--node", node), "app-3 app-1")
	testutil.AssertEqual(t, "the jobs on an unknown node", s.listJobIDs("--all", "--node", "unknown"), "")

	c := testutil.Must(client.New(testutil.Must(client.LoadContext(s.contextPath))))
	defer c.Close()
	query := client.AppQuery{All: true, Before: "app-3"}
	expectedApps := testutil.Must(client.Collect(c.Apps(t.Context(), query), 0))
	streamedApps := testutil.Must(client.Collect(c.StreamApps(t.Context(), query), 0))
	testutil.AssertEqual(t, "the difference of StreamApps from Apps", cmp.Diff(expectedApps, streamedApps), "")

	s.expectExit(2, "--user is empty", "cancel", "--user", "", "--queue", "default")
	s.mustRun("cancel", "--user", "alice", "--wait")
	testutil.AssertEqual(t, "the live jobs", s.listJobIDs(), "app-3")
	s.mustRun("cancel", "--queue", "default", "--wait")
	testutil.AssertEqual(t, "the state", s.getApp("app-3").State, client.Cancelled)
}

func TestScriptWithSbatchLinesIsRejected(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate")
	script := s.writeFile("job.sh", "#!/bin/sh\r\n\r\n# comment\r\n#SBATCH --array=1-4\r\nwork\r\n")
	for _, arguments := range [][]string{
		{"submit", script}, {"run", "bash", script}, {"submit", "--script", script},
		{"submit", "--", "env", "A=1", "/bin/bash", "-eo", "pipefail", script}, {"submit", "--", "sh", "-c", script},
		{"submit", "--chdir", s.dir, "./job.sh"},
	} {
		s.expectExit(2, "submit it with `sbatch", arguments...)
	}
	s.mustRun("submit", "--ignore-sbatch", "bash", script)
	s.mustRun("submit", "cat", script)
	s.mustRun("submit", "bash", s.writeFile("generator.sh", "cat <<END\n#SBATCH --mem=1G\nEND\n"))
}
