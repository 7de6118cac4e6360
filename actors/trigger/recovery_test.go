package trigger_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestFiringSurvivesServerCrashAtEachStep(t *testing.T) {
	for steps, isFinished := 0, false; !isFinished; steps++ {
		c := newSingleNodeCluster(t, testkit.CommitDelay(time.Millisecond), testkit.Seed(uint64(steps)))
		s := c.Schedule(newMinutelyTrigger(testkit.Job("tick").Runs(10 * time.Millisecond)))
		dailyTrigger := c.Schedule(testkit.Trigger(testkit.Job("daily")).Zone("Asia/Tokyo").Cron("@daily"))
		dueTime := s.View().NextDueTime
		c.World().RunUntil(dueTime - 1)
		for range steps {
			isFinished = !c.World().Step(dueTime.Add(time.Second))
		}
		c.CrashServer()
		c.Advance(time.Duration(steps%3) * time.Second)
		c.RestartServer()
		c.Advance(90 * time.Second)
		if runs := requireHistory(t, s, "succeeded succeeded"); len(s.Started()) != 2 || runs[0].Node != "n1" {
			t.Fatalf("killed after %d steps, it started %d processes: %v", steps, len(s.Started()), runs)
		}
		requireHistory(t, dailyTrigger, "")
		if isFinished && steps < 30 {
			t.Fatalf("the firing completed in %d steps, expected at least 30", steps)
		}
	}
}

func TestFiringSurvivesActorPanicAtEachStep(t *testing.T) {
	for _, kind := range []messages.Kind{messages.KindTrigger, messages.KindApp, messages.KindQueue} {
		for step := 1; step <= 25; step++ {
			c := newSingleNodeCluster(t)
			s := c.Schedule(newMinutelyTrigger(shortJob).Misfire(messages.MisfireSkip))
			c.PanicAt(kind, step)
			c.Advance(2 * time.Minute)
			if actual := formatOutcomes(s.History()); actual != "succeeded succeeded" || len(s.Started()) != 2 {
				t.Fatalf("after a panic in step %d of a %s: %q, and %d processes", step, kind, actual, len(s.Started()))
			}
			c.CheckTriggers()
		}
	}
}

func TestLostSubmissionIsRetried(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(testkit.Trigger(shortJob).Every(time.Hour))
	droppedMessages := testkit.Intercept[*messages.Submit](c, nil)
	c.Advance(time.Hour + 2*time.Second)
	droppedMessages.Stop()
	c.Advance(time.Minute)
	requireHistory(t, s, "succeeded")
	if len(droppedMessages.Seen) < 2 {
		t.Errorf("intercepted %d submissions, expected at least 2", len(droppedMessages.Seen))
	}
}

func TestDelayedReportsCauseNoReportRequests(t *testing.T) {
	const count = 60
	c := testkit.New(t)
	for i := range count {
		c.Schedule(testkit.Trigger(testkit.Job(fmt.Sprint("t", i))).Cron("@yearly"))
	}
	isSentToTrigger := func(m testkit.Sent[*messages.ReportRequest]) bool { return m.To.Kind == messages.KindTrigger }
	reportRequests, reports := testkit.Watch(c, isSentToTrigger), testkit.Intercept[*messages.TriggerView](c, nil)
	c.RestartServer()
	reports.Stop()
	for i, report := range reports.Seen {
		c.World().After(time.Duration(i)*actors.RetryInterval*2/3,
			func() { c.World().Request(messages.Triggers, report.Message, nil) })
	}
	for _, view := range c.Triggers() {
		if view.NextDueTime == 0 {
			t.Fatalf("unexpected trigger view {%s}", &view)
		}
	}
	if len(reports.Seen) != count || len(reportRequests.Seen) > 0 {
		t.Errorf("%d reports were delayed and %d report requests were sent, expected 60 and 0", len(reports.Seen),
			len(reportRequests.Seen))
	}
}

func TestJobKeyDeduplicatesSubmissionAfterJobEnds(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(testkit.Trigger(shortJob).Every(time.Hour))
	isSentToTrigger := func(destination messages.Address) bool { return destination.Kind == messages.KindTrigger }
	responses := testkit.Intercept(c, func(m testkit.Sent[*messages.Submitted]) bool { return isSentToTrigger(m.To) })
	testkit.Intercept(c, func(m testkit.Sent[*messages.AppSummary]) bool { return isSentToTrigger(m.To) })
	c.Advance(time.Hour + time.Minute)
	requireHistory(t, s, "pending")
	if s.Jobs()[0].State() != messages.Succeeded {
		t.Fatal("the job has not ended")
	}
	responses.Stop()
	c.RestartServer()
	requireHistory(t, s, "succeeded")
	if len(s.Started()) != 1 {
		t.Errorf("%d processes started, expected 1", len(s.Started()))
	}
}

func TestStaleRejectionDoesNotSkipRun(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(shortJob))
	setClosed := func(isClosed bool) {
		testutil.RequireNoError(t, c.Do(messages.Queues, &messages.SetQueueClosed{Queue: "default", IsClosed: isClosed}))
	}
	setClosed(true)
	rejections := testkit.Intercept[*messages.Failure](c, nil)
	c.Advance(30*time.Second + actors.RetryInterval/2)
	setClosed(false)
	retries := testkit.Intercept[*messages.Submit](c, nil)
	c.Advance(actors.RetryInterval)
	if len(rejections.Seen) != 1 || len(retries.Seen) != 1 {
		t.Fatalf("intercepted %d rejections and %d retries, expected 1 of each", len(rejections.Seen), len(retries.Seen))
	}
	rejections.Release()
	retries.Release()
	c.Advance(5 * time.Second)
	requireHistory(t, s, "succeeded")
}

func TestOverlapSkipAppliesAcrossRestart(t *testing.T) {
	c := newSingleNodeCluster(t)
	s := c.Schedule(newMinutelyTrigger(testkit.Job("long").Runs(270 * time.Second)))
	c.Advance(time.Minute)
	c.World().StopServer(time.Second)
	c.Advance(2 * time.Minute)
	c.RestartServer()
	c.Advance(110 * time.Second)
	requireHistory(t, s, "running skipped skipped skipped skipped")
	if len(s.Started()) != 1 {
		t.Fatalf("%d processes started, expected 1", len(s.Started()))
	}
	c.Advance(time.Minute)
	requireHistory(t, s, "succeeded skipped skipped skipped skipped running")
}

func TestLostNodeDoesNotBlockSchedule(t *testing.T) {
	c := newSingleNodeCluster(t, testkit.NodeTimeout(70*time.Second))
	s := c.Schedule(newMinutelyTrigger(testkit.Job("long")))
	c.Advance(35 * time.Second)
	c.Add(testkit.Node("n2"))
	c.Host("n1").Wipe()
	c.Await(70*time.Second*5/4, func() bool { return s.History()[0].State == messages.Failed })
	c.Advance(time.Minute)
	runs := requireHistory(t, s, "failed skipped running")
	testutil.AssertContains(t, runs[0].Reason, "lost")
	if runs[2].Node != "n2" {
		t.Errorf("unexpected run history: %v", runs)
	}
}

func TestCrashLoopPausesTriggerWithReason(t *testing.T) {
	c := newSingleNodeCluster(t)
	s, otherTrigger := c.Schedule(newMinutelyTrigger(shortJob)),
		c.Schedule(newMinutelyTrigger(testkit.Job("other").Runs(time.Second)))
	c.PanicWhen(actors.CrashLimit, func(actor messages.Address, m messages.Message) bool {
		return actor == s.Name.Address() &&
			m == nil
	})
	c.Advance(time.Minute)
	view := c.Triggers()[1]
	testutil.AssertContains(t, view.PauseReason, "crashed repeatedly")
	if !view.IsPaused || len(filterEvents(c, messages.EventFailed)) != 1 {
		t.Fatalf("unexpected trigger view {%s}", &view)
	}
	s.Resume()
	c.Advance(time.Minute)
	requireHistory(t, s, "skipped succeeded")
	requireHistory(t, otherTrigger, "succeeded succeeded")
}

// The testkit checks, at every step, that each due time has one record and that each record has at most one job.
func TestRandomFaultsCauseNoDuplicateOrLostRuns(t *testing.T) {
	overlaps := []messages.Overlap{messages.OverlapSkip, messages.OverlapQueue, messages.OverlapAllow, messages.OverlapReplace}
	misfires := []messages.Misfire{messages.MisfireOnce, messages.MisfireAll, messages.MisfireSkip}
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			randomDuration := func(maxCount time.Duration) time.Duration { return time.Duration(r.Int64N(int64(maxCount))) }
			c := testkit.New(t, testkit.Seed(seed), testkit.CommitDelay(randomDuration(20*time.Millisecond)))
			hosts := c.AddMany(2, testkit.Node("n").CPU(3))
			var builders []testkit.TriggerBuilder
			var schedules []*testkit.Schedule
			for i, overlap := range overlaps {
				builders = append(builders, testkit.Trigger(testkit.Job(fmt.Sprint("t",
					i)).Runs(randomDuration(12*time.Second))).Every(5*time.Second+randomDuration(10*time.Second)).
					Overlap(overlap).Misfire(misfires[r.IntN(3)]).Deadline(time.Duration(r.IntN(3))*10*time.Second).LateAfter(3*time.Second).
					With(func(s *messages.TriggerSpec) { s.RunsOnEveryNode = r.IntN(3) == 0 }))
				schedules = append(schedules, c.Schedule(builders[i]))
			}
			for range 20 {
				switch i := r.IntN(len(schedules)); r.IntN(9) {
				case 0:
					c.CrashServer()
					c.Advance(randomDuration(time.Minute))
					c.RestartServer()
				case 1:
					c.DeposeServer(randomDuration(10 * time.Second))
				case 2:
					c.StepClock(randomDuration(time.Minute) - 30*time.Second)
				case 3:
					c.PanicAt([]messages.Kind{messages.KindTrigger, messages.KindApp, messages.KindQueue}[r.IntN(3)], 1+r.IntN(30))
				case 4:
					hosts[i%2].PowerOff()
					c.Advance(randomDuration(80 * time.Second))
					hosts[i%2].RestartAgent()
				case 5:
					schedules[i].Pause()
					c.Advance(randomDuration(20 * time.Second))
					schedules[i].Resume()
				case 6:
					schedules[i].Fire()
				case 7:
					testutil.RequireNoError(t, schedules[i].Update(builders[i].Cron(fmt.Sprintf("0/%d * * * * ?", 5+r.IntN(20)))))
				}
				c.Advance(randomDuration(15 * time.Second))
			}
			for _, s := range schedules {
				s.Pause()
			}
			c.Advance(10 * time.Minute)
			c.CheckTriggers()
			for _, view := range c.Triggers() {
				if view.OpenRunCount > 0 {
					t.Errorf("runs remain open: %s", &view)
				}
			}
		})
	}
}
