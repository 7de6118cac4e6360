package trigger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxFireTimeAge is the maximum age of an --at time that is accepted and fires immediately.
const maxFireTimeAge = time.Minute

// Check validates spec without reference to a cluster or a clock, and sets its defaults.
func Check(spec *messages.TriggerSpec) error {
	spec.Overlap, spec.Misfire = cmp.Or(spec.Overlap, messages.OverlapSkip), cmp.Or(spec.Misfire, messages.MisfireOnce)
	spec.MaxEndedRuns = cmp.Or(spec.MaxEndedRuns, messages.DefaultKeptRuns)
	if err := messages.CheckName("trigger", spec.Name); err != nil {
		return err
	}
	if _, err := NewSchedule(&spec.Timing); err != nil {
		return err
	}
	if spec.Timing.Cron == "" {
		spec.Timing.Zone = "" // An interval or an instant is the same in every zone.
	}
	switch job := &spec.Job; {
	case !slices.Contains([]messages.Overlap{messages.OverlapSkip, messages.OverlapQueue, messages.OverlapAllow,
		messages.OverlapReplace}, spec.Overlap):
		return messages.Invalid("--overlap is %.40q; use skip, queue, allow or replace", spec.Overlap)
	case !slices.Contains([]messages.Misfire{messages.MisfireOnce, messages.MisfireAll, messages.MisfireSkip}, spec.Misfire):
		return messages.Invalid("--misfire is %.40q; use once, all or skip", spec.Misfire)
	case min(spec.Deadline, spec.LateThreshold) < 0 || max(spec.Deadline, spec.LateThreshold) > messages.MaxDuration:
		return messages.Invalid("--deadline is %s and --late-after is %s; both must be between 0s and 100 years",
			messages.FormatDuration(spec.Deadline), messages.FormatDuration(spec.LateThreshold))
	case spec.MaxEndedRuns < 0 || spec.MaxEndedRuns > messages.MaxKeptRuns:
		return messages.Invalid("--keep is %d; it must be between 1 and %d", spec.MaxEndedRuns, messages.MaxKeptRuns)
	case job.Process.AttachOutput || job.Process.AttachStdin:
		return messages.Invalid("a trigger's runs have no client to attach; omit attach_output and attach_stdin")
	case job.IsClientAllocation():
		return messages.Invalid("the trigger's allocation has no command; pass one after --")
	case job.IdempotencyKey != "" || len(job.Dependencies) > 0 || job.IsUnmanaged:
		return messages.Invalid("a trigger's job cannot have a key, depend on another job, or be unmanaged; omit key, " +
			"after, after_any, after_failure, after_each and unmanaged")
	}
	job := buildJobSpec(spec, &messages.Run{DueTime: messages.Time(time.Second - 1)})
	return job.Check()
}

// CheckFuture rejects a timing that has no due time after now.
func CheckFuture(timing *messages.Timing, now messages.Time) error {
	schedule, err := NewSchedule(timing)
	switch {
	case err != nil:
		return err
	case timing.FireTime != 0 && timing.FireTime < now.Add(-maxFireTimeAge):
		return messages.Invalid("--at %s has passed, so the trigger would never fire; specify a time in the future",
			timing.FireTime)
	case timing.Cron != "" && schedule.Next(now) == 0:
		return messages.Invalid("the cron expression %q will never fire: no date from now to the end of %d matches it; "+
			"check its day, month and year", timing.Cron, cron.LastYear)
	}
	return nil
}

func getJobName(spec *messages.TriggerSpec) string {
	return cmp.Or(spec.Job.Name, string(spec.Name.GetShortName()))
}

// buildJobSpec returns the job specification for run, without its key.
func buildJobSpec(spec *messages.TriggerSpec, run *messages.Run) messages.JobSpec {
	job := spec.Job
	job.Name, job.Trigger, job.DueTime = getJobName(spec), spec.Name, run.DueTime
	job.Process.Env = slices.Concat(job.Process.Env,
		[]string{"HEDDLE_TRIGGER=" + string(spec.Name.GetShortName()),
			"HEDDLE_DUE_TIME=" + run.DueTime.Std().Format(time.RFC3339Nano)})
	job.MayOverlap = spec.Overlap == messages.OverlapAllow
	if spec.Deadline > 0 {
		job.StartDeadline = run.DueTime.Add(spec.Deadline)
	}
	if run.IsPinned {
		job.PreferredHosts, job.PreferredRacks, job.HasStrictLocality, job.Partition = []messages.NodeName{run.Node},
			nil, true, run.Partition
	}
	return job
}

// normalizeSpec validates spec, and sets its defaults, process user and anchor. It reports whether spec.Timing differs
// from oldTiming.
func normalizeSpec(
	spec *messages.TriggerSpec, oldTiming *messages.Timing, owner messages.UserName, caller *messages.Caller,
	now messages.Time,
) (hasTimingChanged bool, err error) {
	name := spec.Name
	spec.Name = name.GetShortName()
	err = Check(spec)
	spec.Name = name
	if err != nil {
		return false, err
	}
	spec.Job.Process.User, spec.Job.Process.IsAdmin = owner, caller.IsAdmin
	spec.Timing.AnchorTime = oldTiming.AnchorTime
	if spec.Timing.Interval != oldTiming.Interval {
		spec.Timing.AnchorTime = now - now%messages.Time(time.Second)
	}
	if spec.Timing == *oldTiming {
		return false, nil
	}
	if spec.Timing.Cron != "" && spec.Timing.Cron != oldTiming.Cron {
		if _, err := cron.Parse(spec.Timing.Cron); err != nil {
			return false, err
		}
	}
	return true, CheckFuture(&spec.Timing, now)
}

// getStartTime returns the exclusive lower bound for the due times of a new timing. The result is never later than now,
// because a future value would suppress the due times of a subsequent timing.
func getStartTime(timing *messages.Timing, now messages.Time) messages.Time {
	if timing.FireTime != 0 {
		return min(now, timing.FireTime-1)
	}
	return now
}

func checkOwner(name messages.TriggerName, owner messages.UserName, caller *messages.Caller) error {
	if caller.IsAdmin || caller.User == owner {
		return nil
	}
	return messages.Fail(messages.CodeForbidden,
		"trigger %q is owned by another user, and you have none of that name; `heddle trigger list` lists yours",
		name.GetShortName())
}

func checkSameOwner(draft *messages.TriggerDraft, owner messages.UserName) error {
	if user := draft.Owner.User; user != "" && user != owner {
		return messages.Fail(messages.CodeConflict,
			"trigger %q is owned by %s and cannot be transferred to %s; use another name, update it as %[2]s, "+
				"or delete it first", draft.Spec.Name.GetShortName(), owner, user)
	}
	return nil
}

// FormatTiming returns a short description of timing, such as "every 5m".
func FormatTiming(timing *messages.Timing) string {
	switch {
	case timing.Interval != 0:
		return "every " + messages.FormatDuration(timing.Interval)
	case timing.FireTime != 0:
		return "at " + timing.FireTime.String()
	case timing.Zone != "":
		return fmt.Sprintf("%s (%s)", timing.Cron, timing.Zone)
	}
	return timing.Cron
}
