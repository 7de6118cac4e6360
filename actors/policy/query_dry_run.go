package policy

import (
	"cmp"
	"fmt"
	"math"

	"github.com/heddle-scheduler/heddle/messages"
)

// dryRunAppID is the id of the temporary application that a dry run adds.
const dryRunAppID = messages.AppID(math.MaxInt64)

// addDryRunApp adds a temporary application for spec to the view. The caller must call removeApp.
func (e *Engine) addDryRunApp(spec *messages.JobSpec) *app {
	e.ApplyReport(dryRunAppID, &messages.AppReport{
		Info: messages.AppInfo{
			User: spec.Process.User, Queue: cmp.Or(spec.Queue, messages.DefaultQueue), Priority: spec.Priority,
			SubmitTime: e.now, IsGang: spec.IsGang, AvoidedNodes: spec.AvoidedHosts,
			AdvanceReservation: spec.AdvanceReservation, FailsOnEviction: spec.FailsOnEviction(),
		},
		Asks: []messages.Ask{spec.BuildAsk(min(spec.TaskCount(), cmp.Or(spec.MaxParallel, messages.MaxTasks)))},
	})
	return e.apps[dryRunAppID]
}

// ExplainDryRun reports the nodes and the start time of a job with spec, and restores the view afterwards.
func (e *Engine) ExplainDryRun(spec *messages.JobSpec) *messages.Explanation {
	a := e.addDryRunApp(spec)
	defer e.removeApp(a)
	if a.admissionEntry != nil && e.couldGetSlot(a) {
		e.dequeueApp(a)
		e.setRunnable(a, true)
	}
	var reasons []messages.Reason
	for _, dependency := range spec.Dependencies {
		if e.apps[dependency.App] != nil {
			reasons = append(reasons, messages.Reason{
				Code: "dependency", Message: fmt.Sprintf("it would wait for %s to end", dependency.App),
			})
		}
	}
	if spec.IsHeld {
		reasons = append(reasons, messages.Reason{
			Code: messages.ReasonHeld, Message: "it would be held until released",
		})
	}
	if spec.BeginTime > e.now {
		reasons = append(reasons, messages.Reason{
			Code: messages.ReasonBegin, Message: fmt.Sprintf("it would wait until its --begin time, %s", spec.BeginTime),
		})
	}
	explanation := e.Explain(dryRunAppID, reasons)
	if len(reasons) > 0 {
		explanation.EstimatedStart, explanation.Nodes = 0, nil
	}
	return explanation
}

// CheckFeasibility returns a reason if no present node can run the tasks of spec, or if they exceed a maximum. Unlike
// ExplainDryRun it examines no other application, so it is cheap enough for every submission.
func (e *Engine) CheckFeasibility(spec *messages.JobSpec) *messages.Explanation {
	x := explainer{Engine: e, app: e.addDryRunApp(spec)}
	defer e.removeApp(x.app)
	e.refreshIndexes()
	for _, pendingAsk := range x.app.asks {
		if p := pendingAsk.appState.getPartition(); !x.isFeasible(pendingAsk.copyUnrestricted(), p) {
			x.explainNoNode(pendingAsk, p)
		} else {
			x.explainExceededLimits(pendingAsk)
		}
	}
	return &x.explanation
}

// couldGetSlot reports whether the next plan would admit application a, which is queued for a slot. It changes no
// state.
func (e *Engine) couldGetSlot(a *app) bool {
	if len(e.listReachedLimits(admissionKey{a.queue, a.info.User})) == 0 {
		return true
	}
	e.refreshIndexes()
	_, found := e.findSlotDonors(a, indexSlotHolders(e.listYieldingHolders(afterAllocation)))
	return found && e.canStartNow(a)
}
