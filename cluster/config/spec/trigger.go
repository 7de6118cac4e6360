package spec

import (
	"cmp"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// MaxTriggerSetSize is the maximum number of triggers that one request may apply.
const MaxTriggerSetSize = 10_000

// BuildTriggerDraft converts t to a validated draft that has no owner yet.
func BuildTriggerDraft(t *client.Trigger) (messages.TriggerDraft, error) {
	zeroIfNever := func(d client.Duration) time.Duration {
		if d == client.Never {
			return 0
		}
		return time.Duration(d)
	}
	timing, timingErr := buildTiming(t)
	job, jobErr := BuildJobSpec(t.Job)
	draft := messages.TriggerDraft{
		Spec: messages.TriggerSpec{
			Name: messages.TriggerName(t.Name), Timing: timing, Overlap: messages.Overlap(t.Overlap),
			Misfire:  messages.Misfire(t.Misfire),
			Deadline: zeroIfNever(t.Deadline), LateThreshold: zeroIfNever(t.LateAfter), RunsOnEveryNode: t.EveryNode,
			MaxEndedRuns: t.Keep, Job: job,
		},
		ShouldPause: t.Paused != nil && *t.Paused, ShouldResume: t.Paused != nil && !*t.Paused,
	}
	err := cmp.Or(timingErr, jobErr, trigger.Check(&draft.Spec))
	return draft, err
}

// buildTiming converts the schedule of t. It validates only the year of t.At.
func buildTiming(t *client.Trigger) (messages.Timing, error) {
	timing := messages.Timing{Cron: t.Cron, Zone: t.TZ, Interval: time.Duration(t.Every)}
	if t.At != nil {
		timing.FireTime = messages.TimeOf(*t.At)
		if timing.FireTime <= 1 || t.At.Year() > cron.LastYear {
			return timing, messages.Invalid("--at is in the year %d; pass a time between now and the end of %d",
				t.At.Year(), cron.LastYear)
		}
	}
	return timing, nil
}
