package notifier

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	initialBackoff = time.Second
	maxBackoff     = 5 * time.Minute
	// maxFirstAttemptDelay bounds the back-off of a delivery that has had no attempt, since the earlier failures may
	// have been specific to their deliveries.
	maxFirstAttemptDelay = 10 * time.Second
	maxRetryAfter        = time.Hour
	// MaxDeliveryAge is the age at which a delivery is abandoned, at its destination's next failure.
	MaxDeliveryAge = 3 * 24 * time.Hour
	// MaxOutboxBytes bounds the estimated memory of all pending deliveries.
	MaxOutboxBytes = 32 << 20
)

// computeDelay returns the time from now until delivery may be attempted.
func computeDelay(now messages.Time, backoff *messages.DestinationBackoff, delivery *messages.Delivery) time.Duration {
	if backoff.FailureCount == 0 || now < backoff.FailureTime { // The clock may have been set back.
		return 0
	}
	interval := min(maxBackoff, initialBackoff<<min(backoff.FailureCount-1, 16))
	if delivery.AttemptCount == 0 {
		interval = min(interval, maxFirstAttemptDelay)
	}
	return max(0, backoff.FailureTime.Add(max(interval, backoff.RetryAfter)).Sub(now))
}

func (n *Notifier) handleAttempt(now messages.Time, m *messages.DeliveryAttempted, effects *actors.Effects) {
	queue := n.outbox.queues[m.Destination]
	if queue == nil {
		return
	}
	delivery := queue.deliveriesBySequence[m.EventSequence]
	if delivery == nil || delivery.AttemptCount != m.AttemptCount {
		return
	}
	update := &messages.DestinationUpdated{Destination: m.Destination, FailedSequence: m.EventSequence}
	if m.Error == "" || m.IsPermanent {
		update.EndedSequences = []uint64{m.EventSequence}
		effects.Record(n, update)
		emitOutcome(now, delivery, m.Error, effects)
		return
	}
	update.Backoff = messages.DestinationBackoff{
		FailureCount: queue.backoff.FailureCount + 1, FailureTime: now, RetryAfter: min(m.RetryAfter, maxRetryAfter),
		Error: m.Error,
	}
	var expiredDeliveries []*messages.Delivery
	for candidate := range queue.deliveriesByRank.Scan {
		if now.Sub(candidate.QueueTime) >= MaxDeliveryAge {
			expiredDeliveries = append(expiredDeliveries, candidate)
			update.EndedSequences = append(update.EndedSequences, candidate.Event.Sequence)
		}
	}
	effects.Record(n, update)
	for _, expiredDelivery := range expiredDeliveries {
		reason := fmt.Sprintf("it expired after %s; the last error: %s", messages.FormatDuration(MaxDeliveryAge), m.Error)
		emitOutcome(now, expiredDelivery, reason, effects)
	}
}

// evictExcessDeliveries abandons deliveries of the largest queue, so that a dead receiver displaces only its own.
func (n *Notifier) evictExcessDeliveries(now messages.Time, effects *actors.Effects) {
	for n.outbox.byteCount > MaxOutboxBytes {
		queue, _ := n.outbox.queuesBySize.Max()
		delivery, _ := queue.deliveriesByRank.Max()
		reason := fmt.Sprintf("the pending notifications exceed %d MiB, and this destination has %d of them",
			MaxOutboxBytes>>20, len(queue.deliveriesBySequence))
		effects.Record(n, &messages.DestinationUpdated{
			Destination: queue.destination, Backoff: queue.backoff, EndedSequences: []uint64{delivery.Event.Sequence},
		})
		emitOutcome(now, delivery, reason, effects)
	}
}

// emitOutcome emits the event for an ended delivery. failureReason is empty if the delivery succeeded.
func emitOutcome(now messages.Time, delivery *messages.Delivery, failureReason string, effects *actors.Effects) {
	subject, destination := &delivery.Event, delivery.Destination.Describe()
	event := messages.Event{
		Time: now, Kind: messages.EventNotified, Owner: subject.Owner, App: subject.App, Trigger: subject.Trigger,
		Message: fmt.Sprintf("%q was delivered to %s", subject.Kind, destination),
		Delivery: &messages.DeliveryOutcome{
			ID: delivery.ID, Destination: delivery.Destination, EventKind: subject.Kind, EventTime: subject.Time,
			AttemptCount: delivery.AttemptCount, Error: failureReason,
		},
	}
	if failureReason != "" {
		event.Kind = messages.EventNotificationFailed
		event.Message = fmt.Sprintf("%q was not delivered to %s: %s", subject.Kind, destination, failureReason)
	}
	effects.EmitEvent(event)
}
