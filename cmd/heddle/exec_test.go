//go:build linux

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestExecRunsInATaskOfTheOwner(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	alice, bob := admin.createUser("alice"), admin.createUser("bob")
	id := alice.mustRun("submit", "--allocation", "--tasks", "2", "--env", "COLOR=red", "--", "sleep", "600")
	alice.waitForRunningTasks(id, 2)

	process := alice.newProcess("exec", id, "--task", "1", "--", "sh", "-c",
		"echo $HEDDLE_TASK_INDEX $HEDDLE_STEP $COLOR $(cat); echo warning >&2; exit 5")
	process.Stdin = strings.NewReader("input")
	result := process.start(t).waitForResult()
	testutil.AssertEqual(t, "the result", result, commandResult{5, "1 0 red input\n", "warning\n"})

	process = alice.newProcess("exec", id, "--", "sh", "-c", `trap "exit 9" INT; echo ready; while :; do sleep 1; done`)
	process.start(t)
	testutil.WaitUntil(t, "the step runs", func() bool { return process.stdout.String() != "" })
	testutil.RequireNoError(t, process.Process.Signal(syscall.SIGINT))
	testutil.AssertEqual(t, "the status after SIGINT", process.waitForResult().status, 9)

	alice.expectExit(127, "not found", "exec", id, "--no-stdin", "--", "no-such-program")
	alice.expectExit(1, "task 2 of "+id+" is not running", "exec", id, "--task", "2", "--", "true")
	bob.expectExit(1, "belongs to alice", "exec", id, "--", "true")
	admin.mustRun("exec", id, "--no-stdin", "--", "true")
	testutil.WaitUntil(t, "exactly one audit event exists", func() bool {
		return strings.Count(admin.mustRun("events", "--json"), "step_started") == 1
	})
	alice.mustRun("cancel", "--wait", id)
	alice.expectExit(1, "has ended", "exec", id, "--", "true")
}

func TestAllocationScriptStartsStepsWithItsJobToken(t *testing.T) {
	t.Parallel()
	alice := startDev(t).createUser("alice")
	flags := []string{
		"run", "--no-stdin", "--allocation", "--tasks", "2", "--job-token", "--env", runAsHeddleVariable + "=1",
	}
	script := `"$HEDDLE_BIN" exec $HEDDLE_APP_ID --task 1 -- printenv HEDDLE_TASK_INDEX`
	testutil.AssertEqual(t, "the output", alice.mustRun(append(flags, "--", "sh", "-c", script)...), "1")
	testutil.AssertContains(t, alice.mustRun(append(flags, "--", "$HEDDLE_BIN", "app", "list")...), "alice")
	alice.expectExit(2, "requires --job-token", "submit", "--", "$HEDDLE_BIN", "status")
	alice.expectExit(2, "no command", "submit", "--allocation")
}

func TestJobTokenActsAsItsOwnerWithoutPrivileges(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	owner := admin.createUser("alice", "--admin")
	startJob := func() (id string, jobSession userSession) {
		id = owner.mustRun("submit", "--job-token", "--", "sleep", "600")
		return id, copyJobContext(owner, id, id)
	}
	id, jobSession := startJob()
	nestedJob := admin.getApp(jobSession.mustRun("submit", "--", "true"))
	testutil.AssertEqual(t, "the owner of a nested job", nestedJob.User, "alice")
	jobSession.expectExit(1, "only an admin", "token", "create", "bob", "--out", owner.getPath("bob.json"))
	jobSession.expectExit(1, "job token", "token", "revoke", "alice")
	jobClient := testutil.Must(client.Open(jobSession.contextPath))
	defer jobClient.Close()
	for _, path := range []string{"/v1/sign-in-links", "/v1/yarn/tokens"} {
		testutil.AssertError(t, jobClient.Do(t.Context(), client.Request{Method: "POST", Path: path}), "job token")
	}
	owner.mustRun("cancel", "--wait", id)
	jobSession.expectExit(1, "has ended", "app", "list")
	owner.mustRun("app", "retry", id)
	copyJobContext(owner, id, "retried.json").mustRun("app", "list")
	jobSession.expectExit(1, "before its retry", "app", "list")

	_, jobSession = startJob()
	jobSession.mustRun("app", "list")
	admin.mustRun("token", "revoke", "alice")
	jobSession.expectExit(1, "were revoked", "app", "list")
	admin.mustRun("token", "create", "alice", "--out", admin.getPath("new.json"))
	jobSession.expectExit(1, "were revoked", "app", "list")

	jobSession = copyJobContext(admin, admin.mustRun("submit", "--job-token", "--", "sleep", "600"), "admin-job.json")
	jobSession.mustRun("app", "list")
	admin.mustRun("token", "replace-admin")
	jobSession.expectExit(1, "revoked with the token of admin.json", "app", "list")
}

// copyJobContext waits until job id runs, and returns a session with its job token, which it saves as fileName.
func copyJobContext(owner userSession, id, fileName string) userSession {
	owner.waitForRunningTasks(id, 1)
	contextJSON := owner.mustRun("exec", id, "--no-stdin", "--", "sh", "-c", "cat $HEDDLE_CONTEXT")
	owner.contextPath = owner.writeFile(fileName, contextJSON)
	return owner
}

func TestStepAsRootRequiresAnAdminOrTheTokenOfThatJob(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	startJob := func() string {
		id := admin.mustRun("submit", "--as", "root", "--job-token", "--", "sleep", "600")
		admin.waitForRunningTasks(id, 1)
		return id
	}
	id, otherID := startJob(), startJob()
	jobSession := copyJobContext(admin, id, "job.json")
	jobSession.mustRun("exec", id, "--no-stdin", "--", "true")
	jobSession.expectExit(1, "may run as root", "exec", otherID, "--no-stdin", "--", "true")
}
