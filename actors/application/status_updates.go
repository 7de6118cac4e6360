package application

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxTailBytes bounds the total size of the output tails that one job stores for its failed tasks.
const maxTailBytes = 4 << 20

func (a *App) handleStatusUpdate(now messages.Time, m *messages.ContainerStatusUpdate, effects *actors.Effects) {
	var results []messages.ContainerResult
	for i := range m.Statuses {
		status := &m.Statuses[i]
		c := a.liveContainers.findContainer(status.ID.Serial)
		switch {
		case c == nil || c.id != status.ID || c.Node != m.Node:
			a.liveContainers.markForResend(m.Node) // The link resends this status until it receives a list without the container.
		case status.Phase == messages.PhaseEnded:
			results = append(results, messages.ContainerResult{Serial: c.Serial, Result: a.annotateResult(c, *status.Result)})
		default:
			a.liveContainers.markAccepted(c)
			a.handleImageStatus(c, status.Image, effects)
			if status.Revision == c.Revision && c.Revision > 0 && !c.Size.Fits(status.Size) {
				// The node lacked free capacity for the larger size, so the resize must be requested again.
				a.pendingReports.hasRejectedGrant = true
				a.updateGrants(now, []*container{c}, effects, func(g *messages.Grant) {
					g.Size, g.RequestedSize = status.Size, g.Size.Max(g.RequestedSize)
				})
			}
		}
	}
	a.recordResults(now, results, effects)
	if h := a.liveContainers.containersByNode[m.Node]; m.IsRelabelled && h != nil {
		movedContainers := slices.DeleteFunc(slices.Clone(h.containers), func(c *container) bool {
			return c.Partition == m.Partition
		})
		a.updateGrants(now, movedContainers, effects, func(g *messages.Grant) {
			g.Partition, g.IsBorrowed = m.Partition, g.IsBorrowed && m.Partition != ""
		})
	}
}

// annotateResult adjusts a node's result with the application's state, such as the job that c was preempted for.
func (a *App) annotateResult(c *container, result messages.Result) messages.Result {
	if c.id.Cluster != a.cluster.Epoch.Cluster && result.Cause == messages.CauseLost {
		return messages.Result{Cause: messages.CauseLost, Message: "the cluster was restored from a backup",
			EndTime: result.EndTime}
	}
	if c.isUnlaunched() {
		annotateUnlaunchedResult(c, &result)
	}
	if a.getSpec().IsIdleTask(c.Task) {
		a.annotateIdleResult(c, &result)
	}
	if c.Key == messages.MasterKey {
		a.annotateMasterResult(c, &result)
	}
	if a.getSpec().IsGang && result.Cause == messages.CauseLost && a.tasks.findTask(c.Task).State == messages.Pending {
		result.Cause, result.IsRejected = 0, true // The container was held, and never started.
	}
	switch {
	case result.KeptDirectory != "": // result.Message names the directory, and must be preserved.
	case result.IsRejectedByLimiter:
		a.pendingReports.releasedCount++
	case result.IsRejected && c.isSuccessor(): // The planner did not propose the container.
	case result.IsRejected && !result.IsNodeFault && c.DesiredState != messages.DesiredStopped:
		a.pendingReports.hasRejectedGrant = true
	case result.Cause == messages.CausePreempted && c.PreemptorId != 0:
		result.Message = fmt.Sprintf("preempted for %s", c.PreemptorId)
	case result.Cause == c.StopCause && a.state.IsGangRestarting:
		result.Message = "stopped with the rest of its gang"
	case result.Cause == messages.CauseDrained && c.StopCause == messages.CauseDrained:
		result.Message = a.state.EvictionReason
	}
	if c.RequestedCause == messages.CauseRequeued {
		annotateRequeuedResult(&result)
	}
	result.Message = messages.Abbreviate(result.Message)
	if a.tailBytes+len(result.OutputTail) > maxTailBytes {
		result.OutputTail = nil
	}
	return result
}

func (a *App) recordResults(now messages.Time, results []messages.ContainerResult, effects *actors.Effects) {
	if len(results) == 0 {
		return
	}
	var succeededTasks []messages.TaskIndex
	outageEnds := a.listOutageEnds(results)
	for i := range results {
		c, result := a.liveContainers.findContainer(results[i].Serial), &results[i].Result
		a.markStdinConsumed(c, result)
		a.sampleTaskDuration(now, c, result)
		event := messages.Event{Kind: "task_ended", Node: c.Node}
		switch {
		case result.Succeeded():
			succeededTasks = append(succeededTasks, c.Task)
			continue
		case result.IsRejected && c.isSuccessor() && !result.IsNodeFault:
			continue
		case result.IsRejectedByLimiter:
			event.Kind = "released"
		case result.IsRejected:
			event.Kind = "refused"
		case result.Cause == messages.CausePreempted:
			event.Kind = "preempted"
		}
		event.Message = fmt.Sprintf("task %d: %s", c.Task, describeResult(result))
		a.emitEvent(now, event, effects)
	}
	if len(succeededTasks) > 0 && a.state.Summary.Counts.GetTotalCount() > 1 {
		node := a.liveContainers.findContainer(results[0].Serial).Node
		a.emitEvent(now, messages.Event{Kind: "task_ended", Node: node, Message: formatTaskRange(succeededTasks) +
			" succeeded"}, effects)
	}
	effects.Record(a, &messages.Ended{Time: now, Results: results})
	a.recordOutageEnds(outageEnds, effects)
}

func formatTaskRange(tasks []messages.TaskIndex) string {
	if len(tasks) == 1 {
		return "task " + strconv.Itoa(int(tasks[0]))
	}
	return fmt.Sprintf("%d tasks from %d to %d", len(tasks), slices.Min(tasks), slices.Max(tasks))
}
