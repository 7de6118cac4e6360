package testkit

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// trackedAllocation is the auditor's state of a job's allocation and steps.
type trackedAllocation struct {
	// exitCode is the result that the client or task 0 has set. It is nil while the allocation has no result.
	exitCode *int32
	// lastStepKey is the idempotency key of the latest step.
	lastStepKey string
}

func (a *auditor) applyAllocationRecord(app *trackedApp, m messages.Message) {
	switch m := m.(type) {
	case *messages.StepRecorded:
		if m.Key == app.allocation.lastStepKey || app.isClosing {
			a.reportViolation("%s numbered the step with key %q twice, or while it was ending", app.id, m.Key)
		}
		app.allocation.lastStepKey = m.Key
	case *messages.Closing:
		if app.spec.IsClientAllocation() && m.Cause == messages.CauseExit {
			app.allocation.exitCode = &m.ExitCode
		}
	case *messages.Granted:
		app.allocation.exitCode = nil
		hasRun := func(grant messages.Grant) bool {
			task := app.tasks[grant.Task]
			return task != nil && task.latestContainer.process != nil
		}
		// A gang restarts if a node rejects one member, so the other members may have started.
		if app.spec.IsClientAllocation() && !app.spec.IsGang && slices.ContainsFunc(m.Grants, hasRun) {
			a.reportViolation("%s was granted again, but an allocation without a command never restarts", app.id)
		}
	}
}

// checkAllocationResult verifies that an idle container exits only with the result of its allocation.
func (a *auditor) checkAllocationResult(app *trackedApp, c *trackedContainer) {
	switch exitCode := app.allocation.exitCode; {
	case !app.spec.IsAllocation || c.result.Cause != messages.CauseExit:
	case !app.spec.IsIdleTask(c.Task):
		app.allocation.exitCode = &c.result.ExitCode
	case exitCode == nil || *exitCode != c.result.ExitCode:
		a.reportViolation("idle container %s ended with {%s}, which is not its allocation's result", c.id, c.result)
	case c.process != nil && c.process.Result == nil:
		a.reportViolation("idle container %s has a result, but its node has not stopped it", c.id)
	default:
		c.isReleasedIdle = true
	}
}
