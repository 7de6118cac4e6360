package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// taskStream keeps a queue at its maximum with 1G tasks, whose starts are taskDuration/10 apart.
type taskStream struct {
	*testApp
	taskDuration time.Duration
}

func (f *fixture) startTaskStream(queue messages.QueuePath, taskDuration time.Duration) taskStream {
	s := taskStream{f.submitApp(queue, "small"), taskDuration}
	for range 10 {
		s.addRunningContainers("n0", 1, gibibytes(1))
		f.advanceClock(taskDuration / 10)
	}
	s.setAsks(newAsk(100_000, gibibytes(1)))
	return s
}

// runUntil advances the stream until condition is true or timeout has elapsed, and returns the elapsed time.
func (s taskStream) runUntil(timeout time.Duration, condition func() bool) (elapsed time.Duration) {
	for f := s.fixture; elapsed < timeout && !condition(); elapsed += s.taskDuration / 10 {
		s.endContainers(func(c messages.PlacedContainer) bool { return f.now.Sub(c.GrantTime) >= s.taskDuration })
		f.planUntilIdle()
		f.advanceClock(s.taskDuration / 10)
	}
	return elapsed
}

func (j *testApp) hasStarted() bool { return j.countRunningContainers() > 0 }

const (
	leafWithMaxYAML   = "queues: [{name: a, max: {mem: 10G}}]"
	parentWithMaxYAML = "queues: [{name: p, max: {mem: 10G}, queues: [{name: a}, {name: b}, " +
		"{name: guaranteed, min: {mem: 2G}}]}]"
)

func TestQueueReservationPreventsLargeAskStarvation(t *testing.T) {
	for _, c := range []struct {
		config                 string
		smallQueue, largeQueue messages.QueuePath
	}{
		{leafWithMaxYAML, "a", "a"},
		{"policy: fair\n" + leafWithMaxYAML, "a", "a"},
		{parentWithMaxYAML, "p.a", "p.b"},
		{parentWithMaxYAML, "p.b", "p.a"},
	} {
		for _, taskDuration := range []time.Duration{10 * time.Second, time.Hour} {
			for _, ask := range []messages.Ask{
				newAsk(1, gibibytes(6)), newAsk(1, gibibytes(10)), {ContainerCount: 3, Size: gibibytes(2), IsGang: true},
			} {
				f := newFixture(t, c.config)
				f.addNodes(2, gibibytes(100))
				s := f.startTaskStream(c.smallQueue, taskDuration)
				largeApp := f.submitApp(c.largeQueue, "large", ask)
				elapsed, maximum := s.runUntil(100*taskDuration, largeApp.hasStarted), time.Minute+3*taskDuration
				if elapsed > maximum {
					t.Errorf("in %q, behind tasks of %s, %d of %s waited %s; expected at most %s",
						c.config, taskDuration, ask.ContainerCount, ask.Size, elapsed, maximum)
				}
				largeApp.finish()
				f.planUntilIdle()
				testutil.AssertEqual(t, "the small task count after the large job finishes", s.countRunningContainers(), 10)
			}
		}
	}
}

func TestReservationModeOffDisablesQueueReservations(t *testing.T) {
	f := newFixture(t, "reservations: {mode: off}\n"+leafWithMaxYAML)
	f.addNodes(2, gibibytes(100))
	s := f.startTaskStream("a", time.Minute)
	testutil.AssertEqual(t, "the wait time",
		s.runUntil(time.Hour, f.submitApp("a", "large", newAsk(1, gibibytes(6))).hasStarted), time.Hour)
}

// setUpQueueReservation returns a fixture in which queue p reserves headroom for an 8G task.
func setUpQueueReservation(t *testing.T) (f *fixture, s taskStream, largeApp *testApp) {
	f = newFixture(t, parentWithMaxYAML)
	f.addNodes(2, newResources(100*messages.GiB, 8))
	s = f.startTaskStream("p.a", 10*time.Minute)
	largeApp = f.submitApp("p.b", "large", newAsk(1, gibibytes(8)))
	s.runUntil(time.Hour, func() bool { return s.countRunningContainers() == 8 })
	reasons := s.getReasons()["queue_order"]
	if !strings.Contains(reasons, "root.p reserves capacity under its max for "+largeApp.id.String()) {
		t.Fatalf("the small job's reason is %q", reasons)
	}
	return f, s, largeApp
}

func TestQueueReservationYieldsToPriorityGuaranteeAndOtherResources(t *testing.T) {
	for name, submit := range map[string]func(*fixture) *testApp{
		"a guarantee":      func(f *fixture) *testApp { return f.submitApp("p.guaranteed", "u", newAsk(1, gibibytes(1))) },
		"another resource": func(f *fixture) *testApp { return f.submitApp("p.a", "u", newAsk(1, newResources(0, 1))) },
		"a priority": func(f *fixture) *testApp {
			j := f.submitApp("p.b", "u")
			j.report.Info.Priority, j.report.Info.IsPriorityAdministrative = 1, true
			j.setAsks(newAsk(1, gibibytes(1)))
			return j
		},
	} {
		f, _, _ := setUpQueueReservation(t)
		baseline, j := f.submitApp("p.b", "u", newAsk(1, gibibytes(1))), submit(f)
		f.planUntilIdle()
		assertElements(t, "the tasks of a plain job and of one with "+name,
			[]int{baseline.countRunningContainers(), j.countRunningContainers()}, 0, 1)
	}
}

func TestQueueReservationEndsOnCancelOrExpiry(t *testing.T) {
	f, s, largeApp := setUpQueueReservation(t)
	largeApp.finish()
	f.planUntilIdle()
	testutil.AssertEqual(t, "the small task count after the large job is cancelled", s.countRunningContainers(), 10)

	// In this scenario the overtaking tasks never exit.
	f, s, _ = setUpQueueReservation(t)
	_, delay := f.Plan()
	f.advanceClock(delay)
	f.planUntilIdle()
	testutil.AssertEqual(t, "the small task count after the queue reservation expires", s.countRunningContainers(), 10)
	for range 100 {
		s.endContainers(func(c messages.PlacedContainer) bool { return c.Serial == s.serial })
		f.advanceClock(time.Hour)
		f.planUntilIdle()
		testutil.AssertEqual(t, "the small task count while the overtaking tasks keep running",
			s.countRunningContainers(), 10)
	}
}

func TestExplainReportsHeadOfLineBlockingByOwnAsk(t *testing.T) {
	f := newFixture(t, "policy: capacity\n"+leafWithMaxYAML)
	f.addNodes(1, gibibytes(100))
	j := f.submitApp("a", "u").addRunningContainers("n0", 9, gibibytes(1))
	j.setAsks(newKeyedAsk(0, 1, gibibytes(2)), newKeyedAsk(1, 1, gibibytes(1)))
	f.planUntilIdle()
	testutil.AssertEqual(t, "the running task count", j.countRunningContainers(), 9)
	reasons := j.getReasons()
	if !strings.Contains(reasons["queue_order"], "its own request for mem=2G is first") || reasons["starting"] != "" {
		t.Errorf("the reasons are %q", reasons)
	}
}
