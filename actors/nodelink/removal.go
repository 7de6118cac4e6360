package nodelink

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// beginRemoval removes the node from the cluster. If tasks may still execute there, the link remains until the node's
// lease has expired; a long lease is shortened to the duration of a normal one.
func (l *Link) beginRemoval(input actors.Input, m *messages.RemoveNode, effects *actors.Effects) {
	remainingLease := l.lease.formerExpiry - l.uptime
	if l.mayHaveLiveContainers() {
		remainingLease = max(remainingLease, l.lease.expiry-l.uptime)
	}
	event := messages.Event{Kind: "node_removed", RequestingUser: m.RequestingUser}
	if limit := l.cluster.NodeTimeout + messages.MaxLeaderOverlap; remainingLease > limit {
		event.Message = fmt.Sprintf("its lease was ended %s early, so a task that still executes there can overlap its next attempt",
			messages.FormatDuration((remainingLease - limit).Round(time.Second)))
		remainingLease = limit
	}
	l.lease = leaseState{formerExpiry: l.uptime + remainingLease}
	l.session.state = sessionClosed
	// A node that joins under this name before the link retires starts with no drain deadline and no launch faults.
	l.launchFailureCount, l.quarantineDuration, l.quarantineEndTime, l.isEvicting = 0, 0, 0, false
	l.updateRecord(effects, func(r *messages.NodeRecord) {
		*r = messages.NodeRecord{
			Info: r.Info, Generation: computeNextGeneration(r.Generation, input.Now), IsLost: true, IsRemoved: true,
			FormerLeaseDuration: max(0, remainingLease),
		}
	})
	l.replaceStatuses(nil)
	l.rejectRemovedNode(effects)
	l.completeRequest(input, event, effects)
}

func (l *Link) rejectRemovedNode(effects *actors.Effects) {
	message := fmt.Sprintf("node %q was removed from the cluster", l.name)
	effects.Send(l.name.Address(), &messages.Rejected{Instance: l.session.instance, Message: message})
}

func (l *Link) buildRemovedView() *messages.NodeView {
	return &messages.NodeView{Info: messages.NodeInfo{Name: l.name}, IsRemoved: true}
}

// retireActor deletes the link. It asks each application to resend its expected containers, which the parent then
// reports as lost.
func (l *Link) retireActor(effects *actors.Effects) {
	l.cluster.SendToPlanners(effects, l.buildRemovedView())
	effects.Send(messages.Links, l.buildRemovedView())
	for _, id := range actors.SortedKeys(l.jobs) {
		effects.Send(id.Address(), &messages.ExpectedContainersRequest{})
	}
	effects.Retire()
}

func newUnknownNodeError(name messages.NodeName) error {
	return messages.Fail(messages.CodeNotFound, "unknown node %q; `heddle node list` lists the nodes", name)
}
