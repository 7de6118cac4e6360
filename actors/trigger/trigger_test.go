package trigger_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var shortJob = testkit.Job("tick").Runs(time.Second)

func newMinutelyTrigger(job testkit.JobBuilder) testkit.TriggerBuilder {
	return testkit.Trigger(job).Cron("* * * * *")
}

// newSingleNodeCluster creates a cluster with one node, 30 seconds before the first due time of a per-minute trigger.
func newSingleNodeCluster(t *testing.T, options ...testkit.Option) *testkit.Cluster {
	t.Helper()
	c := testkit.New(t, options...)
	c.Add(testkit.Node("n1"))
	c.Advance(30 * time.Second)
	return c
}

func formatOutcomes(runs []messages.Run) string {
	var outcomes []string
	for _, run := range runs {
		outcomes = append(outcomes, run.GetOutcome())
	}
	return strings.Join(outcomes, " ")
}

func requireHistory(t *testing.T, s *testkit.Schedule, expected string) []messages.Run {
	t.Helper()
	runs := s.History()
	if actual := formatOutcomes(runs); actual != expected {
		t.Fatalf("the history is %q, expected %q\n%v", actual, expected, &messages.RunList{Runs: runs})
	}
	return runs
}

func assertRejected(t *testing.T, err error, code messages.Code, substring string) {
	t.Helper()
	if failure, found := errors.AsType[*messages.Failure](err); !found || failure.Code != code ||
		!strings.Contains(failure.Message, substring) {
		t.Errorf("actual %v, expected a rejection %q with %q", err, code, substring)
	}
}

func filterEvents(c *testkit.Cluster, kind messages.EventKind) []messages.Event {
	return slices.DeleteFunc(slices.Clone(c.Events()), func(e messages.Event) bool { return e.Kind != kind })
}

func TestRunHasOwnerIdentityAndDueTimeVariable(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob.User("alice")))
	c.Advance(2 * time.Minute)
	runs := requireHistory(t, s, "succeeded succeeded")
	task := s.Started()[1]
	if task.Started != runs[1].DueTime || task.Process.User != "alice" || task.Process.IsAdmin || runs[1].Node != "n1" {
		t.Errorf("the run {%s} started at %s as {%s}", &runs[1], task.Started, task.Process)
	}
	testutil.AssertContains(t, strings.Join(task.Process.Env, " "), "HEDDLE_TRIGGER=tick HEDDLE_DUE_TIME=2024-01-01T00:02:00Z")
	view := c.Triggers()[0]
	if view.NextDueTime != runs[1].DueTime.Add(time.Minute) || view.LastSuccess != runs[1].EndTime ||
		len(view.RecentRuns) != 2 ||
		len(view.Spec.Job.Process.Env) > 0 {
		t.Errorf("unexpected trigger view {%s}", &view)
	}
}

func TestIntervalIsAnchoredAtCreationAndAtFiresOnce(t *testing.T) {
	c := newSingleNodeCluster(t)
	c.Advance(700 * time.Millisecond)
	intervalTrigger := c.Schedule(testkit.Trigger(shortJob).Every(45 * time.Second))
	oneTimeTrigger := c.Schedule(testkit.Trigger(testkit.Job("once").Runs(time.Second)).At(c.Now().Add(time.Minute)))
	overdueSchedule := c.Schedule(testkit.Trigger(testkit.Job("now").Runs(time.Second)).At(c.Now().Add(-time.Second)))
	c.Advance(100 * time.Second)
	c.RestartServer()
	c.Advance(20 * time.Second)
	if runs := requireHistory(t, intervalTrigger,
		"succeeded succeeded"); runs[1].DueTime.String() != "2024-01-01T00:02:00Z" {
		t.Errorf("the second run was due at %s", runs[1].DueTime)
	}
	requireHistory(t, oneTimeTrigger, "succeeded")
	requireHistory(t, overdueSchedule, "succeeded")
	if nextDue := oneTimeTrigger.View().NextDueTime; nextDue != 0 {
		t.Errorf("the --at trigger is due again at %s, expected no further due time", nextDue)
	}
}

func TestUpdatedTimingStartsAtUpdateTime(t *testing.T) {
	start := testkit.New(t).Now()
	timings := []testkit.TriggerBuilder{newMinutelyTrigger(shortJob), testkit.Trigger(shortJob).Every(time.Minute),
		testkit.Trigger(shortJob).At(start.Add(time.Minute))}
	for _, oldTrigger := range []testkit.TriggerBuilder{testkit.Trigger(shortJob).Cron("@yearly"),
		testkit.Trigger(shortJob).Every(time.Hour), testkit.Trigger(shortJob).At(start.AddDate(1, 0, 0))} {
		for _, timing := range timings {
			c := newSingleNodeCluster(t)
			s := c.Schedule(oldTrigger)
			testutil.RequireNoError(t, s.Update(timing))
			c.Advance(70 * time.Second)
			requireHistory(t, s, "succeeded")
		}
	}
}

func TestOverlapPolicies(t *testing.T) {
	for policy, expected := range map[messages.Overlap]string{
		messages.OverlapSkip:    "succeeded skipped skipped running",
		messages.OverlapQueue:   "succeeded running pending pending",
		messages.OverlapAllow:   "succeeded running running running",
		messages.OverlapReplace: "cancelled cancelled cancelled running",
	} {
		t.Run(string(policy), func(t *testing.T) {
			c := newSingleNodeCluster(t)
			s := c.Schedule(newMinutelyTrigger(testkit.Job("slow").Runs(140 * time.Second).Lingers(3 * time.Second)).Overlap(policy))
			c.Advance(220 * time.Second)
			runs := requireHistory(t, s, expected)
			switch policy {
			case messages.OverlapSkip:
				testutil.AssertContains(t, runs[1].Reason, "app-1 is still running")
				if events := filterEvents(c, messages.EventSkipped); len(events) != 2 || events[0].Trigger != "slow" {
					t.Errorf("unexpected events: %v", events)
				}
			case messages.OverlapReplace:
				testutil.AssertContains(t, runs[0].Reason, "replaced by the run due at 2024-01-01T00:02:00Z")
			}
			c.CheckTriggers()
		})
	}
}

func TestRunWaitsForCapacityUntilDeadline(t *testing.T) {
	c := newSingleNodeCluster(t)
	blocker := c.Submit(testkit.Job("hog").CPU(8))
	s := c.Schedule(newMinutelyTrigger(shortJob).Deadline(40 * time.Second).LateAfter(5 * time.Second))
	c.Advance(34 * time.Second)
	requireHistory(t, s, "pending")
	if len(filterEvents(c, messages.EventLate)) != 0 {
		t.Error("a late event was emitted before --late-after elapsed")
	}
	c.Advance(76 * time.Second)
	blocker.ExitAll(0)
	c.Advance(45 * time.Second)
	runs := requireHistory(t, s, "skipped succeeded succeeded")
	testutil.AssertContains(t, runs[0].Reason, "--deadline of 40s")
	if lateEvents := filterEvents(c, messages.EventLate); len(lateEvents) != 2 || !runs[1].IsLate || runs[2].IsLate ||
		len(filterEvents(c, messages.EventSkipped)) != 1 {
		t.Errorf("the late events are %v, and the history %v", lateEvents, runs)
	}
}

func TestQueuedRunIsSkippedAtDeadline(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(testkit.Job("stuck")).Overlap(messages.OverlapQueue).Deadline(10 * time.Second))
	c.Advance(95 * time.Second)
	requireHistory(t, s, "running pending")
	c.Advance(10 * time.Second)
	requireHistory(t, s, "running skipped")
}

func TestRejectedJobIsRecordedAsSkippedWithReason(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob))
	for _, isClosed := range []bool{true, false} {
		testutil.RequireNoError(t, c.Do(messages.Queues, &messages.SetQueueClosed{Queue: "default", IsClosed: isClosed}))
		c.Advance(time.Minute)
	}
	testutil.AssertContains(t, requireHistory(t, s, "skipped succeeded")[0].Reason, "is closed")
}

func TestFailedRunEmitsEvent(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob.Exits(3)))
	c.Advance(time.Minute)
	testutil.AssertContains(t, requireHistory(t, s, "failed")[0].Reason, "3")
	if events := filterEvents(c, messages.EventFailed); len(events) != 1 || events[0].Trigger != "tick" || s.View().LastSuccess != 0 {
		t.Errorf("unexpected events: %v", events)
	}
}

func TestPauseFireAndResume(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob).Misfire(messages.MisfireAll))
	s.Pause()
	c.Advance(2 * time.Minute)
	c.RestartServer()
	if firedRuns := s.Fire(); len(firedRuns) != 1 || formatOutcomes(s.Fire()) != "skipped" {
		t.Fatalf("unexpected runs from Fire: %v", firedRuns)
	}
	c.Advance(20 * time.Second)
	s.Resume()
	c.Advance(20 * time.Second)
	runs := s.History()
	if len(runs) != 5 || formatOutcomes(runs[:2]) != "skipped skipped" || formatOutcomes(runs[4:]) != "succeeded" ||
		len(s.Started()) != 2 {
		t.Fatalf("unexpected run history: %v", runs)
	}
	testutil.AssertContains(t, runs[1].Reason, "paused")
	if events := filterEvents(c, messages.EventSkipped); len(events) != 1 {
		t.Errorf("expected one skipped event, and none for the pause: %v", events)
	}
}

func TestFireRequestIsIdempotent(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(testkit.Trigger(shortJob).Cron("@yearly").Overlap(messages.OverlapAllow))
	for range 3 {
		testkit.Query[*messages.RunList](c, s.Name.Address(),
			&messages.FireTrigger{Caller: messages.Caller{IsAdmin: true}, IdempotencyKey: "same"})
		c.Advance(5 * time.Second)
		c.RestartServer()
	}
	requireHistory(t, s, "succeeded")
}

func TestUpdatePreservesHistoryAndIntervalAnchor(t *testing.T) {
	c := newSingleNodeCluster(t)
	hourlyTrigger := testkit.Trigger(shortJob).Every(time.Hour)
	s := c.Schedule(hourlyTrigger)
	c.Advance(90 * time.Minute)
	nextDue := s.View().NextDueTime
	if err := s.Update(hourlyTrigger.Overlap(messages.OverlapQueue)); err != nil || s.View().NextDueTime != nextDue ||
		s.View().Revision != 2 {
		t.Fatalf("%v: %s", err, s.View())
	}
	assertRejected(t, s.Update(hourlyTrigger.Cron("0 0 30 2 *")), messages.CodeInvalid, "never fire")
	staleUpdate := &messages.UpdateTrigger{Caller: messages.Caller{IsAdmin: true},
		Draft:    messages.TriggerDraft{Spec: s.View().Spec},
		Revision: 1}
	staleUpdate.Draft.Spec.MaxEndedRuns = 7
	_, err := testkit.Try[*messages.TriggerUpdated](c, s.Name.Address(), staleUpdate)
	assertRejected(t, err, messages.CodeConflict, "modified concurrently")
	testutil.RequireNoError(t, s.Update(newMinutelyTrigger(shortJob)))
	c.Advance(time.Minute)
	requireHistory(t, s, "succeeded succeeded")
}

func TestDeletionKeepsJobRunningAndFreesName(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(testkit.Job("tick")))
	c.Advance(time.Minute)
	_, err := c.TrySchedule(newMinutelyTrigger(shortJob))
	assertRejected(t, err, messages.CodeConflict, "already")
	droppedMessages := testkit.Intercept[*messages.TriggerIndexEntry](c, nil)
	testutil.RequireNoError(t, s.Delete())
	droppedMessages.Stop()
	assertRejected(t, s.Delete(), messages.CodeNotFound, "unknown trigger")
	c.RestartServer()
	recreatedTrigger := c.Schedule(newMinutelyTrigger(shortJob))
	c.Advance(time.Minute)
	if len(c.Running()) != 1 {
		t.Errorf("%d processes are running, expected 1", len(c.Running()))
	}
	s.Jobs()[0].ExitAll(1)
	requireHistory(t, recreatedTrigger, "succeeded")
	c.CheckTriggers()
}

func TestTriggerAccessIsLimitedToOwnerAndAdmins(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob.User("alice")))
	spec, bob := s.View().Spec, messages.Caller{User: "bob"}
	draft := messages.TriggerDraft{Spec: spec}
	for _, request := range []messages.Message{
		&messages.ShowTrigger{Caller: bob}, &messages.ListRuns{Caller: bob},
		&messages.PauseTrigger{Caller: bob, IsPaused: true},
		&messages.FireTrigger{Caller: bob, IdempotencyKey: "x"}, &messages.UpdateTrigger{Caller: bob, Draft: draft},
		&messages.DeleteTrigger{Caller: bob},
	} {
		assertRejected(t, c.Do(s.Name.Address(), request), messages.CodeForbidden, "owned by another user")
	}
	draftForAlice := draft
	draftForAlice.Owner.User = "alice"
	assertRejected(t, c.Do(messages.Triggers, &messages.AddTriggers{Caller: bob, Drafts: []messages.TriggerDraft{draftForAlice},
		MayExist: true}), messages.CodeForbidden, "owned by another user")
	if visibleTriggers := testkit.Query[*messages.TriggerList](c, messages.Triggers,
		&messages.ListTriggers{Caller: bob}); len(visibleTriggers.Triggers) > 0 {
		t.Errorf("the list for bob is %s, expected no triggers", visibleTriggers)
	}
	adminsFile := &messages.AddTriggers{Caller: messages.Caller{User: "root", IsAdmin: true},
		Drafts: []messages.TriggerDraft{draft}, MayExist: true}
	testutil.AssertEqual(t, "the name of the admin's own trigger",
		testkit.Query[*messages.TriggersAdded](c, messages.Triggers, adminsFile).DraftNames[0], s.Name.Qualify("root"))
	adminsFile.Drafts[0].Owner.User = "alice"
	testkit.Query[*messages.TriggersAdded](c, messages.Triggers, adminsFile)
	// An admin's update keeps alice as the owner and grants no privilege. Her own token determines the admin role.
	draft.Spec.Job.Process.User = "root"
	for _, caller := range []messages.Caller{{User: "root", IsAdmin: true}, {User: "alice", IsAdmin: true},
		{User: "alice"}} {
		testkit.Query[*messages.TriggerUpdated](c, s.Name.Address(), &messages.UpdateTrigger{Caller: caller, Draft: draft})
		if process := s.View().Spec.Job.Process; process.User != "alice" ||
			process.IsAdmin != (caller.IsAdmin && caller.User == "alice") {
			t.Errorf("after a change by %s it runs as {%s}", caller.User, &process)
		}
		draft.Spec.Job.Process.IsAdmin = true
	}
}

func TestInvalidTriggersAreRejectedAtomically(t *testing.T) {
	c := testkit.New(t)
	validTrigger := newMinutelyTrigger(shortJob)
	for substring, invalidTrigger := range map[string]testkit.TriggerBuilder{
		"exactly one": testkit.Trigger(shortJob), "hour field": validTrigger.Cron("0 25 * * *"),
		"never fire": validTrigger.Cron("0 0 31 2 *"),
		"time zone":  validTrigger.Zone("Mars/Olympus"), "--every is": validTrigger.Every(time.Millisecond),
		"has passed": validTrigger.At(c.Now().Add(-time.Hour)),
		"--overlap":  validTrigger.Overlap("never"), "--misfire": validTrigger.Misfire("twice"),
		"--keep":         validTrigger.Keep(1e6),
		"--deadline":     validTrigger.Deadline(-1),
		"is not a valid": newMinutelyTrigger(testkit.Job("a b")), "a key": newMinutelyTrigger(shortJob.Key("k")),
	} {
		_, err := c.TrySchedule(invalidTrigger)
		assertRejected(t, err, messages.CodeInvalid, substring)
	}
	drafts := make([]messages.TriggerDraft, 2)
	for i, expression := range []string{"@daily", "@never"} {
		drafts[i].Spec = messages.TriggerSpec{Name: messages.TriggerName(expression[1:]),
			Timing: messages.Timing{Cron: expression}, Job: shortJob.Spec()}
	}
	assertRejected(t, c.Do(messages.Triggers, &messages.AddTriggers{Caller: messages.Caller{User: "alice"}, Drafts: drafts}),
		messages.CodeInvalid, `trigger "never"`)
	if createdTriggers := c.Triggers(); len(createdTriggers) > 0 {
		t.Errorf("created %v, expected no triggers", createdTriggers)
	}
}

func TestHistorySizeIsBounded(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(testkit.Trigger(shortJob).Every(2 * time.Second).Keep(10))
	getStateSize := func() int {
		return c.World().Actor(s.Name.Address()).(interface{ Checkpoint() messages.Message }).Checkpoint().ProtoSize()
	}
	c.Advance(64*time.Second + 1500*time.Millisecond)
	initialSize := getStateSize()
	c.Advance(640 * time.Second)
	c.RestartServer()
	runs := requireHistory(t, s, strings.TrimSpace(strings.Repeat("succeeded ", 10)))
	if lastDue := runs[9].DueTime; c.World().Now().Sub(lastDue) > 2*time.Second ||
		lastDue.Sub(runs[0].DueTime) != 18*time.Second ||
		getStateSize() > initialSize*5/4 {
		t.Errorf("the state grew from %d to %d bytes, and has %v", initialSize, getStateSize(), runs)
	}
}

// A skipped run ends before the run that it overlaps, so the order of end times differs from that of due times.
func TestRecentRunsAreTheLatestByDueTime(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(testkit.Job("slow").Runs(90 * time.Second).Exits(1)))
	c.Advance(6*time.Minute + 15*time.Second)
	requireHistory(t, s, "failed skipped failed skipped failed skipped")
	testutil.AssertEqual(t, "the recent runs", formatOutcomes(c.Triggers()[0].RecentRuns),
		"skipped failed skipped failed skipped")
}
