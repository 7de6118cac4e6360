package application

import (
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// explainRequest is an Explain that the next flush forwards.
type explainRequest struct {
	sender        messages.Address
	omitsEstimate bool
}

// forwardExplainRequests forwards each pending Explain to the planner. It must be called after the AppReport is sent,
// so that the planner has the job's current asks.
func (a *App) forwardExplainRequests(now messages.Time, effects *actors.Effects) {
	for _, request := range a.explainRequests {
		effects.SendAs(request.sender, messages.PlannerAt(0),
			&messages.Explain{App: a.getID(), Reasons: a.listWaitReasons(now), OmitsEstimate: request.omitsEstimate})
	}
	a.explainRequests = nil
}

// listWaitReasons returns the job's own reasons for waiting. The planner adds the queue and node reasons.
func (a *App) listWaitReasons(now messages.Time) (reasons []messages.Reason) {
	addReason := func(code messages.ReasonCode, format string, args ...any) {
		reasons = append(reasons, messages.Reason{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	spec, summary := a.getSpec(), &a.state.Summary
	if a.hasEnded() {
		return nil
	}
	if a.state.ClosingRecord != nil {
		addReason("stopping", "it is ending, and waits for %d tasks to stop; each has %s from SIGTERM to SIGKILL",
			a.liveContainers.countContainers(), messages.FormatDuration(spec.Process.GracePeriod))
		return reasons
	}
	if a.isSuspended {
		addReason("suspended", "it is %s", actors.SuspensionMessage)
	}
	reasons = slices.Concat(reasons, a.explainHold(now), a.explainTaskDependencies())
	for _, dependency := range a.state.PendingDependencies {
		outcome := "succeeded"
		if dependency.AcceptsAnyOutcome {
			outcome = "ended"
		} else if dependency.RequiresFailure {
			outcome = "failed or been cancelled"
		}
		addReason("dependency", "it starts once %s has %s; see `heddle why %s`", dependency.App, outcome, dependency.App)
	}
	if a.state.AwaitsSingleton {
		addReason("dependency", "with --singleton, it starts once the earlier jobs of %s named %q have ended",
			summary.User, summary.Name)
	}
	if nextRetryTime := a.tasks.promoteDelayedTasks(now); nextRetryTime != 0 {
		addReason("retry_delay", "a failed task is in back-off; its next attempt starts in %s",
			messages.FormatDuration(nextRetryTime.Sub(now).Round(time.Second)))
	}
	if !spec.HasMaster && spec.MaxParallel > 0 && a.liveContainers.countAllocations() >= int(spec.MaxParallel) &&
		summary.Counts.Pending > 0 {
		addReason("max_parallel", "%d of its tasks are running, which is its --max-parallel; the next starts when one ends",
			a.liveContainers.countAllocations())
	}
	if a.state.IsGangRestarting {
		addReason("gang", "the gang restarts once its last %d members have stopped", a.liveContainers.countContainers())
	} else if spec.IsGang && a.liveContainers.heldCount > 0 {
		addReason("gang", "the gang's resources are allocated; it starts once the nodes of %d members have accepted",
			a.liveContainers.unacceptedCount)
	}
	if count := len(a.liveContainers.awaitingLaunch); count > 0 {
		addReason("launch", "%d containers are allocated, and its master has not launched them yet", count)
	}
	if len(summary.RejectingNodes) > 0 && summary.Counts.Pending > 0 {
		addReason("released", "the limiter of %s released a task, which goes to another node or waits until the limiter opens",
			messages.FormatList(summary.RejectingNodes))
	}
	return slices.Concat(reasons, a.explainImageWaits(), a.explainExcludedNodes())
}
