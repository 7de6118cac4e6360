//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestUserIsolation(t *testing.T) {
	t.Parallel()
	admin := startTwoTeams(t)
	alice, bob, olga := admin.createUser("alice", "--group", "data"), admin.createUser("bob"), admin.createUser("olga",
		"--group", "ops")
	bob.expectExit(1, "may not submit", "submit", "--queue", "etl.daily", "--", "true")
	bob.expectExit(1, "only an admin", "submit", "--as", "alice", "--", "true")

	failedJob := alice.mustRun("submit", "--env", "KEY=s3cret", "--", "sh", "-c", "echo s3cret; exit 1")
	unlaunchedJob := alice.mustRun("submit", "--", "/s3cret/program")
	alice.expectExit(1, "failed", "wait", failedJob, unlaunchedJob)
	testutil.AssertContains(t, alice.mustRun("app", "show", failedJob, "--json"), `"KEY": "s3cret"`)
	testutil.AssertContains(t, admin.mustRun("logs", failedJob), "s3cret")
	for _, otherUser := range []userSession{bob, olga} {
		otherUser.expectExit(1, "belongs to alice", "logs", failedJob)
		visibleOutput := otherUser.mustRun("app", "list", "--all", "--json") + otherUser.mustRun("events", "--json")
		for _, id := range []string{failedJob, unlaunchedJob} {
			visibleOutput += otherUser.mustRun("app", "show", id, "--json") + otherUser.mustRun("app", "tasks", id,
				"--json") + otherUser.mustRun("why", id, "--json")
		}
		if strings.Contains(visibleOutput, "s3cret") {
			t.Errorf("another user sees the secret: %s", visibleOutput)
		}
	}

	// An admin submits with the user's groups, and a queue's administrators manage only that queue's jobs.
	job := admin.mustRun("submit", "--as", "alice", "--queue", "etl.daily", "--", "sleep", "600")
	testutil.AssertEqual(t, "the owner", bob.getApp(job).User, "alice")
	bob.expectExit(1, "belongs to alice", "cancel", job)
	bob.expectExit(1, "administers no queue", "queue", "close", "etl")
	olga.expectExit(1, "belongs to alice", "app", "retry", failedJob)
	olga.expectExit(1, "administers no queue", "queue", "close", "default")
	olga.mustRun("queue", "close", "etl.daily")
	olga.mustRun("cancel", "--wait", job)
	testutil.AssertContains(t, alice.mustRun("events", "--app", job), "by olga")
}

func TestRetryAndTriggerFireEnforceQueueACLsAndLimits(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	admin.mustRun("config", "apply", admin.writeFile("open.yaml", "submit: []\nqueues: [{name: etl, submit: ['@data'], max_apps: 1}]"))
	alice := admin.createUser("alice", "--group", "data")
	alice.mustRun("trigger", "create", "nightly", "--cron", "0 0 29 2 *", "--queue", "etl", "--", "work")
	firstJob := alice.mustRun("submit", "--queue", "etl", "--", "work")
	alice.mustRun("cancel", "--wait", firstJob)
	var secondJob string
	testutil.WaitUntil(t, "the queue accepts another job", func() bool {
		secondJob = strings.TrimSpace(alice.runCommand("submit", "--queue", "etl", "--", "work").stdout)
		return secondJob != ""
	})
	alice.expectExit(1, "has 1 live jobs (limit 1)", "app", "retry", firstJob)
	alice.mustRun("cancel", "--wait", secondJob)

	admin.mustRun("token", "revoke", "alice")
	testutil.AssertEqual(t, "removing the old context file", os.Remove(alice.contextPath), nil)
	alice = admin.createUser("alice")
	alice.expectExit(1, "may no longer submit", "app", "retry", firstJob)
	alice.expectExit(1, "may not submit", "trigger", "fire", "nightly")
	testutil.WaitUntil(t, "an admin retries the job", func() bool {
		return admin.runCommand("app", "retry", firstJob).status == 0
	})
}

func TestJoinTokensAndBackupsEmitAdminEvents(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	admin.mustRun("node", "token")
	admin.mustRun("backup", admin.getPath("saved"))
	testutil.AssertContains(t, admin.mustRun("events"), "join_token_created", "backup_taken")
	testutil.AssertEqual(t, "whether a user sees admin events",
		strings.Contains(admin.createUser("bob").mustRun("events"), "backup_taken"), false)
}

func TestOversizedContextFileIsRejected(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, dir: t.TempDir()}
	s.contextPath = s.writeFile("huge", "")
	testutil.AssertEqual(t, "growing the file", os.Truncate(s.contextPath, 1<<36), nil)
	s.expectExit(1, "size limit of 1024 KiB", "status")
}

func TestTokenRevocationAndExpiryAreImmediate(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	alice, bob, shortLived := admin.createUser("alice"), admin.createUser("bob"), admin.createUser("brief", "--expires", "1ms")
	testutil.WaitUntil(t, "the token has expired", func() bool {
		return strings.Contains(shortLived.runCommand("status").stderr, "expired at")
	})
	ownTokens := runAndDecodeJSON[[]client.Token](alice, "token", "list")
	testutil.AssertEqual(t, "alice's tokens", fmt.Sprint(len(ownTokens), ownTokens[0].User, ownTokens[0].Secret), "1alice")
	bob.expectExit(1, "no token revocable by the caller", "token", "revoke", ownTokens[0].ID)

	job := alice.mustRun("submit", "--", "work")
	follower := alice.newProcess("events", "--follow", "--app", job).start(t)
	testutil.WaitUntil(t, "the follower prints an event", func() bool { return follower.stdout.String() != "" })
	admin.mustRun("token", "revoke", ownTokens[0].ID)
	alice.expectExit(1, "revoked", "app", "list")
	admin.mustRun("cancel", job)
	if r := follower.waitForResult(); r.status != 1 || strings.Contains(r.stdout, "cancel") {
		t.Errorf("a follower outlived its token: %s", r)
	}
	bob.mustRun("token", "revoke", "bob")
	bob.expectExit(1, "revoked", "status")
}

func TestTokenSecretIsNotStored(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	alice := admin.createUser("alice")
	alice.mustRun("submit", "--", "work")
	userContext, _ := client.LoadContext(alice.contextPath)
	id, hasTokenRecord := runAndDecodeJSON[[]client.Token](admin, "token", "list")[0].ID, false
	_ = filepath.WalkDir(admin.getPath("data"), func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		hasTokenRecord = hasTokenRecord || bytes.Contains(data, []byte(id))
		if bytes.Contains(data, []byte(userContext.Token[len(userContext.Token)-20:])) {
			t.Errorf("%s contains the token", path)
		}
		return nil
	})
	testutil.AssertEqual(t, "whether the token's record was among the files", hasTokenRecord, true)
}

func TestLoginSetsDefaultContext(t *testing.T) {
	t.Parallel()
	alice, home := startDev(t, "--simulate").createUser("alice"), t.TempDir()
	runWithHome := func(args ...string) commandResult {
		c := newChildProcess(args...)
		c.Env = append(c.Env, "XDG_CONFIG_HOME="+home)
		return c.start(t).waitForResult()
	}
	testutil.AssertContains(t, runWithHome("login", alice.contextPath).stderr, "you are now alice")
	testutil.AssertContains(t, runWithHome("status").stdout, "alice")
	testutil.AssertEqual(t, "logout", runWithHome("logout").status, 0)
	testutil.AssertContains(t, runWithHome("status").stderr, "no cluster is configured")
}
