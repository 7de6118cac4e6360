package trigger_test

import (
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/trigger"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
)

func TestStepAfterNameIsAcceptedOnlyInStoredExpression(t *testing.T) {
	const expression = "0 0 0 ? * MON/2"
	_, err := newSingleNodeCluster(t).TrySchedule(testkit.Trigger(shortJob).Cron(expression))
	assertRejected(t, err, messages.CodeInvalid, "ambiguous")

	monday := messages.TimeOf(time.Date(2027, time.January, 11, 0, 0, 0, 0, time.UTC))
	owner := messages.Caller{User: "alice"}
	spec := messages.TriggerSpec{Name: "report", Timing: messages.Timing{Cron: expression}, Job: shortJob.Spec()}
	storedTrigger := trigger.New(&actors.Cluster{}, spec.Name.Address()).(*trigger.Trigger)
	storedTrigger.Apply(&messages.TriggerState{Settings: messages.TriggerSettings{Spec: spec, Owner: owner},
		LastAccountedTime: monday})
	spec.MaxEndedRuns = 7
	update := &messages.UpdateTrigger{Caller: owner, Draft: messages.TriggerDraft{Spec: spec}}
	storedTrigger.Step(actors.Input{Now: monday, Message: update}, &actors.Effects{})
	updatedSpec := storedTrigger.Checkpoint().(*messages.TriggerState).Settings.Spec
	schedule, err := trigger.NewSchedule(&updatedSpec.Timing)
	if nextDue := schedule.Next(monday); err != nil || updatedSpec.MaxEndedRuns != 7 || nextDue != monday.Add(48*time.Hour) {
		t.Errorf("after an update, --keep is %d and the next due time %s (%v); expected 7 and Wednesday",
			updatedSpec.MaxEndedRuns, nextDue, err)
	}
}
