package api

import (
	"context"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// checkPinnedNode rejects the retry of a trigger's run whose only node was removed or has changed partition,
// because the retry would never start.
func (s *Server) checkPinnedNode(ctx context.Context, job *messages.AppState) error {
	if !job.Spec.IsPinnedRun() {
		return nil
	}
	name := job.Spec.PreferredHosts[0]
	// The response is a barrier: it arrives once every node link has reported its node to the planner.
	if _, err := Ask[*messages.ChildList](ctx, s, messages.Links, &messages.UsageRequest{}); err != nil {
		return err
	}
	list, err := Ask[*messages.NodeList](ctx, s, messages.PlannerAt(0), &messages.ListNodes{Name: name})
	if err != nil {
		return err
	}
	cause := "is not in the cluster"
	if len(list.Nodes) > 0 {
		partition := list.Nodes[0].Info.Partition
		// The nodes of a shared partition are also available to jobs of the default partition.
		lacksNode := func(reason messages.Reason) bool { return reason.Code == client.ReasonNoNode }
		if partition == job.Spec.Partition ||
			!slices.ContainsFunc(s.checkFeasibility(ctx, job.Spec, job.Summary.User), lacksNode) {
			return nil
		}
		cause = "has moved to " + partition.Describe()
	}
	return messages.Fail(messages.CodeConflict, "%s can run only on node %s, which %s; start a new run with `heddle trigger fire %s`",
		job.Summary.ID, name, cause, job.Spec.Trigger.GetShortName())
}
