package model_test

import (
	"fmt"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestStateAndFinalStatus(t *testing.T) {
	for _, c := range []struct {
		state, outcome      messages.State
		isRPC, isRegistered bool
		expected            string
	}{
		{messages.Pending, 0, false, false, "ACCEPTED UNDEFINED"},
		{messages.Running, 0, false, false, "RUNNING UNDEFINED"},
		{messages.Running, 0, true, false, "ACCEPTED UNDEFINED"},
		{messages.Running, 0, true, true, "RUNNING UNDEFINED"},
		{messages.Running, messages.Failed, true, true, "RUNNING UNDEFINED"},
		{messages.Succeeded, 0, false, false, "FINISHED SUCCEEDED"},
		{messages.Failed, 0, true, true, "FAILED FAILED"},
		{messages.Failed, messages.Failed, true, true, "FINISHED FAILED"},
		{messages.Cancelled, 0, true, false, "KILLED KILLED"},
		{messages.Cancelled, messages.Succeeded, true, true, "FINISHED SUCCEEDED"},
	} {
		job := &messages.AppSummary{State: c.state, MasterOutcome: c.outcome}
		if c.isRPC {
			job.Tags = []messages.Label{{Key: model.RPCTag, Value: "true"}}
		}
		if c.isRegistered {
			job.Registration = &messages.MasterRegistration{}
		}
		actual := string(model.GetState(job)) + " " + string(model.GetFinalStatus(job))
		testutil.AssertEqual(t, fmt.Sprintf("state of %+v", c), actual, c.expected)
	}
}
