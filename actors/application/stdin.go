package application

import (
	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// openStdin records that a container is about to be sent input, before the client is allowed to send it.
func (a *App) openStdin(now messages.Time, m *messages.OpenStdin, effects *actors.Effects) error {
	c := a.liveContainers.findContainer(m.Container.Serial)
	switch {
	case !a.getSpec().Process.AttachStdin:
		return messages.Fail(messages.CodeConflict, "%s does not accept stdin; submit the job with attach_stdin", a.getID())
	case c == nil || c.id != m.Container:
		return messages.Fail(messages.CodeEnded, "cannot attach stdin: container %s has ended", m.Container)
	case c.Node != m.Node || c.Task != 0:
		return messages.Invalid("%s on node %q is not task 0 of %s; use the container and node of that task's latest attempt",
			m.Container, m.Node, a.getID())
	case !c.IsStdinOpened:
		a.updateGrants(now, []*container{c}, effects, func(g *messages.Grant) { g.IsStdinOpened = true })
	}
	return nil
}

// markStdinConsumed sets result.HasConsumedStdin if the task cannot be retried because its input cannot be replayed. A
// lost node cannot report the number of bytes that the task read, so all input that was sent counts as consumed.
func (a *App) markStdinConsumed(c *container, result *messages.Result) {
	// A backup does not record the input that was sent after it was taken.
	isRestored := c.id.Cluster != a.cluster.Epoch.Cluster
	mayHaveInput := c.IsStdinOpened || isRestored && a.getSpec().Process.AttachStdin && c.Task == 0
	if !mayHaveInput || result.StdinBytes == 0 && result.Cause != messages.CauseLost {
		return
	}
	decision := a.decideRetry(result, a.tasks.findTask(c.Task).FailureCount)
	if a.isActive() && (decision == decisionRequeue || decision == decisionRetry) {
		reason := "not run again, because it has consumed stdin"
		if result.StdinBytes == 0 {
			reason = "not run again, because it may have consumed stdin"
		}
		if result.Cause != messages.CauseExit {
			result.Message = describeResult(result)
		}
		result.Message = joinClauses(result.Message, reason)
	}
	result.HasConsumedStdin = true
}

// checkStdinUnconsumed rejects a user's retry of a job that has consumed its stdin.
func checkStdinUnconsumed(state *messages.AppState) error {
	if !state.Spec.Process.AttachStdin || len(state.Tasks) == 0 {
		return nil
	}
	if attempt := getLastAttempt(&state.Tasks[0]); attempt != nil && attempt.Result != nil &&
		attempt.Result.HasConsumedStdin {
		return messages.Fail(messages.CodeConflict,
			"%s has consumed its stdin, which Heddle does not store; run the command again with its input", state.Summary.ID)
	}
	return nil
}
