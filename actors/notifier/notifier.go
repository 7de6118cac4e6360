// Package notifier persists the notifications that await delivery, and each notify command's position in the event log.
// It decides which delivery is attempted next, and when. It is internal.
package notifier

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Notifier is the durable state of the server's notification service, which performs the I/O.
type Notifier struct {
	progress messages.NotifyProgress
	outbox   outbox
}

// New returns a Notifier with no progress and an empty outbox.
func New(*actors.Cluster, messages.Address) actors.Actor { return &Notifier{outbox: newOutbox()} }

// Apply applies a checkpoint, the progress of the notify commands, or a change of the outbox.
func (n *Notifier) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.NotifierState:
		n.progress, n.outbox = m.Progress, newOutbox()
		n.outbox.addDeliveries(m.Outbox.LastEventSequence, m.Deliveries)
		for _, summary := range m.Outbox.Destinations {
			n.outbox.queues[summary.Destination].backoff = summary.Backoff
		}
	case *messages.NotifyProgress:
		n.progress = *m
	case *messages.EnqueueDeliveries:
		n.outbox.addDeliveries(m.LastEventSequence, m.Deliveries)
	case *messages.DestinationUpdated:
		n.outbox.applyUpdate(m)
	}
}

// Checkpoint returns the complete NotifierState.
func (n *Notifier) Checkpoint() messages.Message {
	state := &messages.NotifierState{Progress: n.progress, Outbox: n.outbox.buildSummary()}
	for _, summary := range state.Outbox.Destinations {
		for delivery := range n.outbox.queues[summary.Destination].deliveriesByRank.Scan {
			state.Deliveries = append(state.Deliveries, *delivery)
		}
	}
	return state
}

// Step handles one message.
func (n *Notifier) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.GetNotifyProgress:
		effects.Send(input.Sender, &n.progress)
	case *messages.NotifyProgress:
		effects.Record(n, m)
		effects.Reply(input.Sender, nil)
	case *messages.EnqueueDeliveries:
		n.enqueueDeliveries(input.Now, m, effects)
		effects.Reply(input.Sender, nil)
	case *messages.DeliveryAttempted:
		n.handleAttempt(input.Now, m, effects)
		effects.Reply(input.Sender, nil)
	case *messages.GetNextDelivery:
		list := &messages.PendingDeliveryList{}
		if queue := n.outbox.queues[m.Destination]; queue != nil {
			delivery, _ := queue.deliveriesByRank.Min()
			list.Deliveries = append(list.Deliveries, queue.describeDelivery(input.Now, delivery))
		}
		effects.Send(input.Sender, list)
	case *messages.ListPendingDeliveries:
		effects.Send(input.Sender, n.outbox.listDeliveries(input.Now, m))
	case *messages.GetOutboxSummary:
		effects.Send(input.Sender, new(n.outbox.buildSummary()))
	}
}

func (n *Notifier) enqueueDeliveries(now messages.Time, m *messages.EnqueueDeliveries, effects *actors.Effects) {
	if m.LastEventSequence <= n.outbox.lastEventSequence {
		return
	}
	m.Deliveries = slices.DeleteFunc(m.Deliveries, func(delivery messages.Delivery) bool {
		return delivery.Event.Sequence <= n.outbox.lastEventSequence
	})
	for index := range m.Deliveries {
		m.Deliveries[index].QueueTime = now
	}
	effects.Record(n, m)
	n.evictExcessDeliveries(now, effects)
}
