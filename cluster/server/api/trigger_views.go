package api

import (
	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// ConvertTrigger returns the client representation of view.
func ConvertTrigger(view *messages.TriggerView) client.TriggerStatus {
	triggerSpec := &view.Spec
	status := client.TriggerStatus{
		Trigger: client.Trigger{
			Name: string(triggerSpec.Name.GetShortName()), Cron: triggerSpec.Timing.Cron, TZ: triggerSpec.Timing.Zone,
			Every: client.Duration(triggerSpec.Timing.Interval), At: ConvertTime(triggerSpec.Timing.FireTime),
			Overlap: string(triggerSpec.Overlap), Misfire: string(triggerSpec.Misfire),
			Deadline: client.Duration(triggerSpec.Deadline), LateAfter: client.Duration(triggerSpec.LateThreshold),
			EveryNode: triggerSpec.RunsOnEveryNode, Keep: triggerSpec.MaxEndedRuns, Paused: new(view.IsPaused),
			Job: client.Job{Name: triggerSpec.Job.Name, Queue: string(triggerSpec.Job.Queue)},
		},
		Schedule: trigger.FormatTiming(&triggerSpec.Timing), Owner: string(view.Owner), Set: triggerSpec.SetName,
		Created: view.CreationTime.Std(), Revision: view.Revision,
		Problem: view.PauseReason, Suspended: view.IsSuspended,
		Next: ConvertTime(view.NextDueTime), LastSuccess: ConvertTime(view.LastSuccess), Open: view.OpenRunCount,
		Recent: mapSlice(view.RecentRuns, ConvertRun),
	}
	if triggerSpec.Job.Process.User != "" {
		status.Job = ConvertJobSpec(&triggerSpec.Job)
	}
	return status
}

// ConvertRun returns the client representation of a trigger's run.
func ConvertRun(run *messages.Run) client.Run {
	clientRun := client.Run{
		Due: run.DueTime.Std(), Through: ConvertTime(run.LastDueTime), Outcome: client.State(run.GetOutcome()),
		Reason: run.Reason,
		App:    ConvertAppID(run.App), Node: string(run.Node),
		ReleasedBy: spec.ConvertNames[string](run.RejectingNodes), Started: ConvertTime(run.StartTime),
		Ended: ConvertTime(run.EndTime), Late: run.IsLate, Manual: run.IdempotencyKey != "",
	}
	if run.Stage == messages.StageWaiting {
		clientRun.Reason = "it waits for an earlier run to end"
	}
	return clientRun
}
