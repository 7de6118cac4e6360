package testkit

import (
	"cmp"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxTriggerPeriod is the longest period of a generated trigger.
const maxTriggerPeriod = 6 * time.Second

// mutateTrigger sends a random command to a trigger, or creates the trigger if it does not exist.
func (s *simulation) mutateTrigger() {
	spec := s.generateTrigger()
	if s.auditor.triggers[spec.Name] == nil {
		addRequest := &messages.AddTriggers{Caller: adminCaller, IdempotencyKey: s.generateRequestKey(),
			Drafts: []messages.TriggerDraft{{Spec: spec}}}
		s.requestWithRetry(messages.Triggers, addRequest, func(messages.Message) {})
		return
	}
	s.simulator.Request(spec.Name.Address(), pickItem[messages.Message](s,
		&messages.UpdateTrigger{Caller: adminCaller, Draft: messages.TriggerDraft{Spec: spec}},
		&messages.PauseTrigger{Caller: adminCaller, IsPaused: s.drawOneIn(2)},
		&messages.FireTrigger{Caller: adminCaller, IdempotencyKey: s.generateRequestKey()},
		&messages.DeleteTrigger{Caller: adminCaller},
	), nil)
}

func (s *simulation) generateTrigger() messages.TriggerSpec {
	spec := messages.TriggerSpec{
		Name: pickItem[messages.TriggerName](s, "backup", "backup", "backup", "report"),
		Timing: pickItem(s,
			messages.Timing{Interval: maxTriggerPeriod}, messages.Timing{Interval: 3 * time.Second},
			messages.Timing{Cron: "*/5 * * * * ?"},
			messages.Timing{FireTime: s.simulator.ServerTime().Add(s.drawDuration(maxTriggerPeriod))}),
		Overlap:  pickItem(s, messages.OverlapSkip, messages.OverlapQueue, messages.OverlapAllow, messages.OverlapReplace),
		Misfire:  pickItem(s, messages.MisfireOnce, messages.MisfireAll, messages.MisfireSkip),
		Deadline: pickItem(s, 0, 0, 2*time.Second), LateThreshold: pickItem(s, 0, time.Second),
	}
	spec.RunsOnEveryNode = s.drawOneIn(5)
	spec.Job = Job("").Queue(pickItem(s, simulatedQueues...)).CPU(0.5).
		Runs(s.drawDuration(pickItem(s, time.Second, 8*time.Second))).Spec()
	return spec
}

// stopTriggers verifies that each trigger fires again, and then pauses it so that all jobs can end.
func (s *simulation) stopTriggers() {
	// A trigger defers a pause until it has the node list, and a deletion until it has its jobs' states.
	s.Advance(3 * actors.RetryInterval)
	for _, name := range actors.SortedKeys(s.auditor.triggers) {
		t := s.auditor.triggers[name]
		if t.settings.IsPaused {
			s.requireNoError(s.Do(name.Address(), &messages.PauseTrigger{Caller: adminCaller}))
		}
		targetTime := max(t.lastAccountedTime, s.simulator.ServerTime()).Add(maxTriggerPeriod)
		// A delayed update may still convert t to a one-time trigger.
		hasFired := func() bool { return t.lastAccountedTime >= cmp.Or(t.settings.Spec.Timing.FireTime, targetTime) }
		if !s.runUntil(s.simulator.Now().Add(completionTimeout), hasFired) {
			s.t.Fatalf("trigger %s has not fired since %s", name, t.lastAccountedTime)
		}
		s.requireNoError(s.Do(name.Address(), &messages.PauseTrigger{Caller: adminCaller, IsPaused: true}))
	}
}

func (s *simulation) waitForRuns(deadline messages.Time) {
	for _, name := range actors.SortedKeys(s.auditor.triggers) {
		t := s.auditor.triggers[name]
		if !s.runUntil(deadline, func() bool { return s.simulator.IsIdle() && t.countOpenRuns() == 0 }) {
			s.CheckAtRest()
			s.t.Fatalf("trigger %s still has %d open runs at the deadline: %v",
				name, t.countOpenRuns(), s.Ask(name.Address(), &messages.ShowTrigger{Caller: adminCaller}))
		}
	}
	// A deleted trigger's last submission may still be in flight.
	s.RunUntilIdle()
}
