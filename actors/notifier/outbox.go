package notifier

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/heddle-scheduler/heddle/messages"
)

// deliveryOverheadBytes approximates the memory of a delivery beyond its encoded size.
const deliveryOverheadBytes = 512

// outbox contains the pending deliveries, in one queue for each destination.
type outbox struct {
	// lastEventSequence is the event up to which the deliveries have been accepted.
	lastEventSequence uint64
	queues            map[messages.Destination]*destinationQueue
	queuesBySize      *btree.BTreeG[*destinationQueue]
	byteCount         int
}

// destinationQueue contains the deliveries of one destination. It is never empty.
type destinationQueue struct {
	destination messages.Destination
	backoff     messages.DestinationBackoff
	// deliveriesByRank has the fewest attempts first, so that a delivery that always fails does not block the others.
	deliveriesByRank     *btree.BTreeG[*messages.Delivery]
	deliveriesBySequence map[uint64]*messages.Delivery
	byteCount            int
}

func newTree[Item any](compare func(a, b Item) int) *btree.BTreeG[Item] {
	return btree.NewBTreeGOptions(func(a, b Item) bool { return compare(a, b) < 0 }, btree.Options{NoLocks: true})
}

func newOutbox() outbox {
	return outbox{
		queues: map[messages.Destination]*destinationQueue{},
		queuesBySize: newTree(func(a, b *destinationQueue) int {
			return cmp.Or(cmp.Compare(a.byteCount, b.byteCount), a.destination.Compare(b.destination))
		}),
	}
}

func compareRanks(a, b *messages.Delivery) int {
	return cmp.Or(cmp.Compare(a.AttemptCount, b.AttemptCount), cmp.Compare(a.Event.Sequence, b.Event.Sequence))
}

func estimateBytes(delivery *messages.Delivery) int {
	return delivery.Event.ProtoSize() + deliveryOverheadBytes
}

func (o *outbox) addDeliveries(lastEventSequence uint64, deliveries []messages.Delivery) {
	o.lastEventSequence = lastEventSequence
	for _, delivery := range deliveries {
		queue := o.queues[delivery.Destination]
		if queue == nil {
			queue = &destinationQueue{
				destination: delivery.Destination, deliveriesByRank: newTree(compareRanks),
				deliveriesBySequence: map[uint64]*messages.Delivery{},
			}
			o.queues[queue.destination] = queue
		}
		queue.deliveriesByRank.Set(&delivery)
		queue.deliveriesBySequence[delivery.Event.Sequence] = &delivery
		o.resizeQueue(queue, estimateBytes(&delivery))
	}
}

func (o *outbox) applyUpdate(m *messages.DestinationUpdated) {
	queue := o.queues[m.Destination]
	queue.backoff = m.Backoff
	if delivery := queue.deliveriesBySequence[m.FailedSequence]; delivery != nil {
		queue.deliveriesByRank.Delete(delivery)
		delivery.AttemptCount++
		queue.deliveriesByRank.Set(delivery)
	}
	for _, sequence := range m.EndedSequences {
		delivery := queue.deliveriesBySequence[sequence]
		queue.deliveriesByRank.Delete(delivery)
		delete(queue.deliveriesBySequence, sequence)
		o.resizeQueue(queue, -estimateBytes(delivery))
	}
}

// resizeQueue adds byteDelta to the size of queue, and removes the queue if it is then empty.
func (o *outbox) resizeQueue(queue *destinationQueue, byteDelta int) {
	o.queuesBySize.Delete(queue)
	queue.byteCount += byteDelta
	o.byteCount += byteDelta
	if queue.byteCount == 0 {
		delete(o.queues, queue.destination)
	} else {
		o.queuesBySize.Set(queue)
	}
}

func (o *outbox) buildSummary() messages.OutboxSummary {
	summary := messages.OutboxSummary{LastEventSequence: o.lastEventSequence}
	for _, destination := range slices.SortedFunc(maps.Keys(o.queues), messages.Destination.Compare) {
		queue := o.queues[destination]
		summary.Destinations = append(summary.Destinations, messages.DestinationSummary{
			Destination: destination, DeliveryCount: int32(len(queue.deliveriesBySequence)), Backoff: queue.backoff,
		})
	}
	return summary
}

func (q *destinationQueue) describeDelivery(now messages.Time, delivery *messages.Delivery) messages.PendingDelivery {
	return messages.PendingDelivery{
		Delivery: *delivery, Delay: computeDelay(now, &q.backoff, delivery), LastError: q.backoff.Error,
	}
}

func (o *outbox) listDeliveries(now messages.Time, m *messages.ListPendingDeliveries) *messages.PendingDeliveryList {
	var matches []*messages.Delivery
	for _, queue := range o.queues {
		for _, delivery := range queue.deliveriesBySequence {
			event, trigger := &delivery.Event, delivery.Event.Trigger.GetShortName()
			matchesSubject := cmp.Or(m.App, event.App) == event.App && cmp.Or(m.Trigger, trigger) == trigger
			if matchesSubject && cmp.Or(m.Owner, event.Owner) == event.Owner {
				matches = append(matches, delivery)
			}
		}
	}
	slices.SortFunc(matches, func(a, b *messages.Delivery) int {
		return cmp.Or(cmp.Compare(b.Event.Sequence, a.Event.Sequence), a.Destination.Compare(b.Destination))
	})
	list := &messages.PendingDeliveryList{}
	for _, delivery := range matches[:min(len(matches), int(m.Limit))] {
		list.Deliveries = append(list.Deliveries, o.queues[delivery.Destination].describeDelivery(now, delivery))
	}
	return list
}
