//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestTriggerNextNeedsNoCluster(t *testing.T) {
	t.Parallel()
	s := userSession{t: t, contextPath: filepath.Join(t.TempDir(), "absent.json")}
	testutil.AssertEqual(t, "times", s.mustRun("trigger", "next", "--cron", "30 2 * * *", "--tz", "America/New_York",
		"--after", "2030-03-09 02:30", "--count", "2"),
		"2030-03-10T03:00:00-04:00\n2030-03-11T02:30:00-04:00")
	testutil.AssertEqual(t, "output", s.expectExit(0, "never fire", "trigger", "next", "--cron", "0 0 30 2 *").stdout, "")
	s.expectExit(2, "hour field", "trigger", "next", "--cron", "0 24 * * *")
	s.expectExit(2, "not a time zone", "trigger", "next", "--cron", "@daily", "--tz", "Mars")
	s.expectExit(2, "quote a cron expression", "trigger", "create", "x", "--cron", "0", "2", "--", "true")
	s.expectExit(2, "exactly one of", "trigger", "create", "x", "--", "true")
	s.expectExit(2, "conflicts with cron", "trigger", "create", "x", "--cron", "@daily", "--every", "1h", "--", "true")

	crontab := writeFile(t, filepath.Join(t.TempDir(), "crontab"), "MAILFROM=me\n@daily backup\n")
	testutil.AssertEqual(t, "triggers",
		len(runAndDecodeJSON[[]client.Trigger](s, "trigger", "import", crontab, "--dry-run", "--tz", "UTC")), 1)
	s.expectExit(1, "line 1: MAILFROM", "trigger", "import", crontab, "--dry-run", "--tz", "UTC", "--strict")
	s.expectExit(2, "--anywhere", "trigger", "import", crontab)
}

func listTriggerNames(s userSession) string {
	var names []string
	for _, trigger := range runAndDecodeJSON[[]client.TriggerStatus](s, "trigger", "list") {
		names = append(names, trigger.Name)
	}
	return strings.Join(names, " ")
}

func TestTriggerLifecycle(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	alice, bob := admin.createUser("alice"), admin.createUser("bob")
	alice.expectExit(1, "unknown queue", "trigger", "create", "report", "--cron", "@yearly", "--queue", "typo", "--", "true")
	alice.expectExit(1, "never fire", "trigger", "create", "report", "--cron", "0 0 31 4 *", "--", "true")
	alice.expectExit(1, "only an admin", "trigger", "create", "report", "--cron", "@yearly", "--as", "bob", "--", "true")
	alice.expectExit(0, "-01-01T00:00:00+09:00", "trigger", "create", "report", "--cron", "@yearly", "--tz", "Asia/Tokyo",
		"--env", "SECRET=s3", "--avoid-host", "a", "--", "false")
	for _, verb := range []string{"show", "history", "pause", "resume", "fire", "delete"} {
		bob.expectExit(1, "owned by another user", "trigger", verb, "report")
		bob.expectExit(1, "unknown trigger", "trigger", verb, "absent")
	}
	testutil.AssertEqual(t, "lists", fmt.Sprintf("%s/%s/%s", listTriggerNames(alice), listTriggerNames(bob),
		listTriggerNames(admin)), "report//report")

	admin.mustRun("trigger", "update", "report", "--late-after", "1h", "--avoid-host", "b", "--", "sh", "-c",
		"echo $HEDDLE_TRIGGER $SECRET; while [ ! -e \"$0\" ]; do sleep 0.05; done", admin.getPath("go"))
	alice.mustRun("trigger", "pause", "report")
	status := runAndDecodeJSON[client.TriggerStatus](alice, "trigger", "show", "report")
	testutil.AssertEqual(t, "settings", fmt.Sprintln(status.Owner, status.Schedule, status.LateAfter,
		status.Job.AvoidHosts, *status.Paused, status.Next), "alice @yearly (Asia/Tokyo) 1h [b] true <nil>\n")

	id := alice.mustRun("trigger", "fire", "report")
	alice.expectExit(1, "overlap", "trigger", "fire", "report")
	admin.writeFile("go", "")
	alice.mustRun("wait", id)
	testutil.AssertEqual(t, "user", alice.getApp(id).User, "alice")
	testutil.AssertContains(t, alice.mustRun("logs", id), "report s3")
	testutil.WaitUntil(t, "the run is recorded", func() bool {
		return runAndDecodeJSON[client.TriggerStatus](alice, "trigger", "show", "report").LastSuccess != nil
	})
	testutil.AssertContains(t, alice.mustRun("trigger", "history", "report"), "succeeded", id, "dev-1", "fired manually", "skipped")
	testutil.AssertContains(t, admin.mustRun("events", "--trigger", "report"), "trigger_created", "trigger_updated",
		"trigger_paused", "trigger_fired", "by alice")
	alice.expectExit(0, "would wait", "trigger", "update", "report", "--prefer-host", "typo", "--strict-locality")
	alice.mustRun("trigger", "delete", "report")
	testutil.AssertEqual(t, "list", listTriggerNames(admin), "")
}

func TestApplyPrunesOnlyItsOwnSet(t *testing.T) {
	t.Parallel()
	admin := startDev(t, "--simulate")
	alice, bob := admin.createUser("alice"), admin.createUser("bob")
	applyTriggers := func(s userSession, entries string, flags ...string) string {
		t.Helper()
		file := s.writeFile("jobs.yaml", "defaults: {command: [true], every: 1d}\ntriggers: ["+entries+"]\n")
		return fmt.Sprint(runAndDecodeJSON[[]client.TriggerChange](s, append([]string{"trigger", "apply", file}, flags...)...))
	}
	alice.mustRun("trigger", "create", "by-hand", "--every", "1d", "--", "true")
	applyTriggers(bob, "{name: bobs}")
	testutil.AssertEqual(t, "first", applyTriggers(alice, "{name: a}, {name: b}, {name: c}"),
		"[{a created} {b created} {c created}]")
	alice.mustRun("trigger", "pause", "a")

	const newTriggers, changes = "{name: a}, {name: b, every: 2d}, {name: d}",
		"[{a unchanged} {b updated} {d created} {c deleted}]"
	testutil.AssertEqual(t, "dry run", applyTriggers(alice, newTriggers, "--prune", "--dry-run"), changes)
	for expectedStderr, testCase := range map[string]string{
		"only an admin": "{name: bobs, as: bob}", "unknown queue": "{name: e, queue: typo}", "--overlap": "{name: e, overlap: no}",
	} {
		file := alice.writeFile("jobs.yaml", "defaults: {command: [true], every: 1d}\ntriggers: ["+newTriggers+", "+testCase+"]\n")
		alice.expectExit(1, expectedStderr, "trigger", "apply", file, "--prune")
	}
	testutil.AssertEqual(t, "second", applyTriggers(alice, newTriggers, "--prune"), changes)
	testutil.AssertEqual(t, "the remaining triggers", listTriggerNames(admin), "a b bobs by-hand d")
	testutil.AssertEqual(t, "a is paused", *runAndDecodeJSON[client.TriggerStatus](alice, "trigger", "show", "a").Paused, true)

	c, err := client.Open(admin.contextPath)
	testutil.RequireNoError(t, err)
	defer c.Close()
	pagedTriggers, err := client.Collect(c.Triggers(t.Context(), client.TriggerQuery{Owner: "alice", Limit: 2}), 0)
	testutil.AssertEqual(t, "pages", fmt.Sprint(len(pagedTriggers), err), "4 <nil>")
}

func TestTriggerNamesArePerUser(t *testing.T) {
	t.Parallel()
	admin := startDev(t)
	alice, bob := admin.createUser("alice"), admin.createUser("bob")
	for _, user := range []userSession{alice, bob} {
		testutil.AssertEqual(t, "the name",
			user.mustRun("trigger", "create", "report", "--cron", "@yearly", "--", "printenv", "HEDDLE_TRIGGER"), "report")
		user.expectExit(1, "already exists", "trigger", "create", "report", "--every", "1h", "--", "true")
	}
	id := bob.mustRun("trigger", "fire", "report")
	bob.mustRun("wait", id)
	testutil.AssertEqual(t, "the run", fmt.Sprintln(bob.getApp(id).User, bob.getApp(id).Trigger, bob.mustRun("logs", id)),
		"bob report report\n")
	testutil.AssertEqual(t, "the admin's list", listTriggerNames(admin), "report report")
	admin.expectExit(1, "alice/report", "trigger", "pause", "report")
	admin.expectExit(1, "unknown trigger", "trigger", "delete", "carol/report")
	alice.expectExit(1, "only bob and admins", "trigger", "show", "bob/report")
	for reference, expectedCount := range map[string]int{"report": 2, "bob/report": 1, "carol/report": 0} {
		events := runAndDecodeJSON[[]client.Event](admin, "events", "--kind", "trigger_created", "--trigger", reference)
		testutil.AssertEqual(t, "the number of events of "+reference, len(events), expectedCount)
	}
	alice.expectExit(1, "only bob and admins", "notification", "list", "--trigger", "bob/report")
	admin.mustRun("trigger", "update", "bob/report", "--cron", "@monthly")
	getSchedule := func(user userSession) string {
		return runAndDecodeJSON[client.TriggerStatus](user, "trigger", "show", "report").Schedule
	}
	testutil.AssertEqual(t, "the schedules", getSchedule(alice)+getSchedule(bob), "@yearly@monthly")

	alice.mustRun("trigger", "delete", "report")
	file := admin.writeFile("set.yaml", "triggers: [{name: report, cron: '@weekly', command: ['true']}]")
	testutil.AssertContains(t, bob.mustRun("trigger", "apply", file), "report  updated")
	testutil.AssertEqual(t, "the only trigger of that name", getSchedule(admin), "@weekly")
	testutil.AssertContains(t, bob.mustRun("trigger", "apply", "--prune", admin.writeFile("set.yaml", "triggers: []")),
		"report  deleted")
}

func TestSubmissionWarnsOfExceededQueueMaximum(t *testing.T) {
	t.Parallel()
	s := startDev(t, "--simulate", "--cpu", "8", "--mem", "8G")
	s.mustRun("config", "apply", s.writeFile("queues.yaml", "queues: [{name: default, max: 25%}]"))
	s.expectExit(0, "maximum of queue root.default", "submit", "--gang", "--tasks", "4", "--", "work")
	s.expectExit(0, "maximum of queue root.default", "trigger", "create", "x", "--cron", "@yearly", "--cpu", "4", "--", "work")
}
