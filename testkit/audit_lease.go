package testkit

import "github.com/heddle-scheduler/heddle/messages"

// checkLostContainer verifies that the lost container c never executes again. This invariant prevents an overlap with
// the next attempt of its task or the next run of its trigger.
func (a *auditor) checkLostContainer(app *trackedApp, c *trackedContainer) {
	task := c.process
	isLost := c.result != nil && c.result.Cause == messages.CauseLost
	if !isLost || task == nil || task.Result != nil || task.Frozen {
		return
	}
	spec := &app.spec
	failsOnLoss := spec.IsRequeueDisabled || spec.LossPolicy == messages.LostFail || spec.LossPolicy == "" &&
		spec.Trigger != ""
	switch {
	case failsOnLoss && !spec.IsGang && (spec.Trigger == "" || spec.MayOverlap):
	case !task.Machine.CanEnforceLease():
	case a.leaseEndedEarly[c.Node]:
	default:
		a.reportViolation("%s executes on %s although the journal records it as lost", c.id, c.Node)
	}
}
