package trigger_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestDaylightSaving(t *testing.T) {
	const zoneName = "America/New_York"
	zone, _ := time.LoadLocation(zoneName)
	for day, expected := range map[string][]string{
		"2024-03-10": {"01:30 EST", "03:00 EDT", "03:00 EDT"},
		"2024-11-03": {"01:30 EDT", "02:00 EST", "02:30 EST"},
	} {
		midnight, _ := time.ParseInLocation(time.DateOnly, day, zone)
		c := testkit.New(t, testkit.StartAt(midnight), testkit.NodeTimeout(time.Hour))
		c.Add(testkit.Node("n1"))
		var schedules []*testkit.Schedule
		for i, expression := range []string{"30 1 * * *", "0 2 * * *", "30 2 * * *", "*/15 * * * *"} {
			schedules = append(schedules, c.Schedule(testkit.Trigger(testkit.Job(fmt.Sprint("t",
				i)).Runs(time.Second)).Zone(zoneName).Cron(expression)))
		}
		c.Advance(6*time.Hour + time.Minute)
		for i, clock := range expected {
			requireHistory(t, schedules[i], "succeeded")
			if schedules[i].Started()[0].Started.Std().In(zone).Format("15:04 MST") != clock {
				t.Errorf("on %s, schedule %d ran at %s, expected %s", day, i, schedules[i].Started()[0].Started, clock)
			}
		}
		requireHistory(t, schedules[3], strings.TrimSpace(strings.Repeat("succeeded ", 24)))
		for i, task := range schedules[3].Started() {
			if startOffset := task.Started.Std().Sub(midnight); startOffset != time.Duration(i+1)*15*time.Minute {
				t.Errorf("on %s, run %d of each quarter hour came %s after midnight", day, i, startOffset)
			}
		}
	}
}

func TestBackwardClockStepCausesNoDuplicateRuns(t *testing.T) {
	for name, setBack := range map[string]func(*testkit.Cluster){
		"step":     func(c *testkit.Cluster) { c.StepClock(-5 * time.Minute) },
		"failover": func(c *testkit.Cluster) { c.World().StartServer(-5 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newSingleNodeCluster(t)
			s := c.Schedule(newMinutelyTrigger(shortJob))
			c.Advance(3 * time.Minute)
			setBack(c)
			c.Advance(5 * time.Minute)
			requireHistory(t, s, "succeeded succeeded succeeded")
			c.Advance(2 * time.Minute)
			if runs := requireHistory(t, s, "succeeded succeeded succeeded succeeded "+
				"succeeded"); runs[4].DueTime.String() != "2024-01-01T00:05:00Z" || len(s.Started()) != 5 {
				t.Errorf("unexpected run history: %v", runs)
			}
		})
	}
}

func TestForwardClockStepAppliesMisfirePolicy(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob))
	c.StepClock(3 * time.Minute)
	c.Advance(20 * time.Second)
	requireHistory(t, s, "skipped skipped succeeded")
}

func TestMisfirePolicies(t *testing.T) {
	for policy, expected := range map[messages.Misfire]string{
		messages.MisfireSkip: "succeeded skipped skipped skipped succeeded",
		messages.MisfireOnce: "succeeded skipped skipped succeeded succeeded",
		messages.MisfireAll:  "succeeded succeeded succeeded succeeded succeeded",
	} {
		t.Run(string(policy), func(t *testing.T) {
			c := newSingleNodeCluster(t)
			// The first run ends during the outage, and must not count as an overlap afterwards.
			s := c.Schedule(newMinutelyTrigger(testkit.Job("tick").Runs(5 * time.Second)).Misfire(policy))
			c.Advance(32 * time.Second)
			c.CrashServer()
			c.Advance(3 * time.Minute)
			c.RestartServer()
			c.Advance(70 * time.Second)
			for i, run := range requireHistory(t, s, expected) {
				if run.DueTime.Std().Minute() != i+1 || run.Stage == messages.StageSkipped &&
					!strings.Contains(run.Reason, "--misfire") {
					t.Errorf("record %d is {%s}", i, &run)
				}
			}
			c.CheckTriggers()
		})
	}
}

func TestCatchUpPreservesOrderAndDeadline(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(testkit.Trigger(shortJob).Cron("@hourly").Misfire(messages.MisfireAll).Deadline(3 * time.Hour))
	c.CrashServer()
	c.Advance(5 * time.Hour)
	c.RestartServer()
	c.Advance(time.Minute)
	runs := requireHistory(t, s, "skipped skipped succeeded succeeded succeeded")
	testutil.AssertContains(t, runs[0].Reason, "--deadline")
	if !slices.IsSortedFunc(runs[2:], func(a, b messages.Run) int { return int(a.App) - int(b.App) }) {
		t.Errorf("unexpected run history: %v", runs)
	}
}

func TestLongOutageCreatesBoundedRecordCount(t *testing.T) {
	for policy, jobs := range map[messages.Misfire]int{messages.MisfireSkip: 0, messages.MisfireOnce: 1, messages.MisfireAll: 16} {
		for _, timing := range []messages.Timing{{Cron: "* * * * * ?", Zone: "Europe/Berlin"}, {Interval: time.Second}} {
			c := testkit.New(t)
			s := c.Schedule(testkit.Trigger(shortJob).Misfire(policy).Overlap(messages.OverlapAllow).
				With(func(s *messages.TriggerSpec) { s.Timing = timing }))
			firstDue := s.View().NextDueTime
			c.CrashServer()
			c.Advance(366 * 24 * time.Hour)
			c.RestartServer()
			if steps := c.Steps(messages.KindTrigger); len(s.Jobs()) != jobs || steps > 200 ||
				len(filterEvents(c, messages.EventSkipped)) != 1 {
				t.Errorf("%s: %d jobs after %d steps", policy, len(s.Jobs()), steps)
			}
			// One row covers the oldest due times, and the other rows follow it without a gap.
			dueTime := firstDue
			for _, run := range s.History() {
				if run.DueTime != dueTime {
					t.Fatalf("%s: found {%s}, expected a run due at %s", policy, &run, dueTime)
				}
				dueTime = max(run.DueTime, run.LastDueTime).Add(time.Second)
			}
			if dueTime != s.View().NextDueTime || dueTime != c.World().Now().Add(time.Second) {
				t.Errorf("%s: the history ends before %s", policy, dueTime)
			}
		}
	}
}
