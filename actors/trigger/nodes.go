package trigger

import (
	"fmt"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// nodeQuery is an every-node trigger's outstanding request for the node list.
type nodeQuery struct {
	backoff backoff
	// deferredRequests are the user requests that are deferred until the NodeList arrives.
	deferredRequests []actors.Input
}

// requestNodes sends a UsageRequest to the node links' parent, which responds with a ChildList once each node link has
// reported its node to the planners. Early in a term, a planner's node list would otherwise be incomplete.
func requestNodes(effects *actors.Effects) { effects.Send(messages.Links, &messages.UsageRequest{}) }

// listNodes requests the node list from a planner. Call it on receipt of the ChildList.
func listNodes(effects *actors.Effects) { effects.Send(messages.PlannerAt(0), &messages.ListNodes{}) }

func (t *Trigger) sendNodeQuery(now messages.Time, effects *actors.Effects) {
	if t.nodeQuery == nil {
		t.nodeQuery = &nodeQuery{}
	}
	if t.nodeQuery.backoff.shouldSend(now, effects) {
		requestNodes(effects)
	}
}

func (t *Trigger) completeNodeQuery(now messages.Time, nodes []messages.NodeView, effects *actors.Effects) {
	if t.nodeQuery == nil {
		return
	}
	deferredRequests := t.nodeQuery.deferredRequests
	t.nodeQuery = nil
	if t.getSpec().RunsOnEveryNode {
		targets := t.buildTargets(nodes)
		t.cancelObsoleteRuns(targets)
		t.processDueTimes(now, targets, effects)
	}
	for _, input := range deferredRequests {
		input.Now = now
		t.handleRequest(input, input.Message.(userRequest), &nodes, effects)
	}
}

// buildTargets returns one target for each of nodes that the job's placement constraints allow.
func (t *Trigger) buildTargets(nodes []messages.NodeView) (targets []messages.Run) {
	job := &t.getSpec().Job
	for i := range nodes {
		node := &nodes[i]
		if !isNodeEligible(job, &node.Info) {
			continue
		}
		target := messages.Run{IsPinned: true, Node: node.Info.Name, Partition: node.Info.Partition}
		switch {
		case node.State == messages.NodeLost || node.State == messages.NodeDraining || node.State == messages.NodeDrained:
			target.Reason = fmt.Sprintf("the node is %s", node.State)
		case !job.Size.Fits(node.Info.Capacity):
			target.Reason = fmt.Sprintf("insufficient node capacity: the node has only %s", node.Info.Capacity)
		}
		targets = append(targets, target)
	}
	if len(targets) == 0 {
		return []messages.Run{{Reason: "there is no node that the job may run on"}}
	}
	return targets
}

func isNodeEligible(job *messages.JobSpec, node *messages.NodeInfo) bool {
	isPreferred := len(job.PreferredHosts)+len(job.PreferredRacks) == 0 || slices.Contains(job.PreferredHosts, node.Name) ||
		slices.Contains(job.PreferredRacks, node.Rack)
	lacksLabel := slices.ContainsFunc(job.RequiredLabels, func(label messages.Label) bool {
		return !slices.Contains(node.Labels, label)
	})
	return isPreferred && !lacksLabel && !slices.Contains(job.AvoidedHosts, node.Name) &&
		(job.Partition == "" || job.Partition == node.Partition)
}

// cancelObsoleteRuns cancels the pending pinned runs whose node is absent or skipped in targets, or has changed
// partition.
func (t *Trigger) cancelObsoleteRuns(targets []messages.Run) {
	targetsByNode := make(map[messages.NodeName]*messages.Run, len(targets))
	for i := range targets {
		if targets[i].Reason == "" {
			targetsByNode[targets[i].Node] = &targets[i]
		}
	}
	for _, run := range t.state.OpenRuns {
		target := targetsByNode[run.Node]
		if run.IsPinned && run.State != messages.Running && (target == nil || target.Partition != run.Partition) {
			t.requestCancellation(run, fmt.Sprintf("node %s is no longer eligible for the trigger's runs", run.Node))
		}
	}
}
