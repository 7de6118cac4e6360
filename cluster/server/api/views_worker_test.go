package api

import (
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestOnlyAWorkerKeepsTheCauseOfItsPreemption(t *testing.T) {
	task := &messages.Task{
		Index: 1, State: messages.Cancelled,
		Attempts: []messages.TaskAttempt{{Result: &messages.Result{Cause: messages.CausePreempted}}},
	}
	for hasMaster, expected := range map[bool]client.Cause{true: client.CausePreempted, false: client.CauseCancelled} {
		var job messages.AppDetail
		job.Spec.HasMaster = hasMaster
		testutil.AssertEqual(t, "cause", ConvertTask(task, &job, &Caller{}).Cause, expected)
	}
}
