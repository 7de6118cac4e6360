package notifier_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/actors/notifier"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

type fixture struct {
	*testkit.Cluster
	t *testing.T
}

func newFixture(t *testing.T) fixture { return fixture{testkit.New(t), t} }

func (f fixture) enqueueEvent(channel messages.ChannelName, sequence uint64, message string) {
	delivery := messages.Delivery{
		ID: fmt.Sprint(sequence), Destination: messages.Destination{Channel: channel},
		Event: messages.Event{Sequence: sequence, Kind: messages.EventFailed, Message: message},
	}
	request := &messages.EnqueueDeliveries{LastEventSequence: sequence, Deliveries: []messages.Delivery{delivery}}
	testutil.RequireNoError(f.t, f.Do(messages.Notifier, request))
}

func (f fixture) getNext(channel messages.ChannelName) (pending messages.PendingDelivery) {
	request := &messages.GetNextDelivery{Destination: messages.Destination{Channel: channel}}
	for _, pending := range testkit.Query[*messages.PendingDeliveryList](f.Cluster, messages.Notifier, request).Deliveries {
		return pending
	}
	return pending
}

// reportAttempt reports result twice for the next delivery of channel, as after a lost response.
func (f fixture) reportAttempt(channel messages.ChannelName, result messages.DeliveryAttempted) {
	delivery := f.getNext(channel).Delivery
	result.Destination, result.EventSequence = delivery.Destination, delivery.Event.Sequence
	result.AttemptCount = delivery.AttemptCount
	for range 2 {
		testutil.RequireNoError(f.t, f.Do(messages.Notifier, &result))
	}
}

func (f fixture) listOutcomes() (outcomes []string) {
	for _, event := range f.Events() {
		if outcome := event.Delivery; outcome != nil {
			outcomes = append(outcomes, fmt.Sprintf("%s %s %d", outcome.ID, event.Kind, outcome.AttemptCount))
		}
	}
	return outcomes
}

func TestBackoffGrowsUntilDeliveryExpires(t *testing.T) {
	f := newFixture(t)
	f.enqueueEvent("dead", 1, "")
	var delays []time.Duration
	for range 10 {
		f.reportAttempt("dead", messages.DeliveryAttempted{Error: "refused"})
		f.Panic(messages.Notifier)
		f.RunUntilIdle()
		summary := testkit.Query[*messages.OutboxSummary](f.Cluster, messages.Notifier, &messages.GetOutboxSummary{})
		elapsed := f.Now().Sub(summary.Destinations[0].Backoff.FailureTime.Std())
		delays = append(delays, (f.getNext("dead").Delay + elapsed).Round(time.Second))
		f.Advance(10 * time.Minute)
	}
	testutil.AssertEqual(t, "the delays", fmt.Sprint(delays), "[1s 2s 4s 8s 16s 32s 1m4s 2m8s 4m16s 5m0s]")
	f.Advance(notifier.MaxDeliveryAge)
	f.enqueueEvent("dead", 2, "")
	f.reportAttempt("dead", messages.DeliveryAttempted{Error: "refused"})
	testutil.AssertEqual(t, "the outcomes", fmt.Sprint(f.listOutcomes()), "[1 notification_failed 10]")
}

func TestFailingDeliveryDelaysNoOther(t *testing.T) {
	f := newFixture(t)
	f.enqueueEvent("chat", 1, "")
	for range 8 {
		f.reportAttempt("chat", messages.DeliveryAttempted{Error: "HTTP 500"})
	}
	f.enqueueEvent("chat", 2, "")
	f.enqueueEvent("chat", 2, "")
	f.enqueueEvent("other", 3, "")
	testutil.AssertEqual(t, "the other channel's delay", f.getNext("other").Delay, 0)
	testutil.AssertEqual(t, "a new delivery's delay", f.getNext("chat").Delay.Round(time.Second), 10*time.Second)
	f.reportAttempt("chat", messages.DeliveryAttempted{})
	f.reportAttempt("chat", messages.DeliveryAttempted{Error: "HTTP 429", RetryAfter: time.Minute})
	f.enqueueEvent("chat", 4, "")
	testutil.AssertEqual(t, "the delay after Retry-After", f.getNext("chat").Delay.Round(time.Second), time.Minute)
	f.reportAttempt("other", messages.DeliveryAttempted{Error: "HTTP 404", IsPermanent: true})
	testutil.AssertEqual(t, "the outcomes", fmt.Sprint(f.listOutcomes()), "[2 notified 1 3 notification_failed 1]")
}

func TestFullOutboxEvictsFromLargestDestination(t *testing.T) {
	f := newFixture(t)
	message := strings.Repeat("x", notifier.MaxOutboxBytes/32)
	for sequence := range uint64(32) {
		f.enqueueEvent("dead", sequence+1, message)
	}
	f.enqueueEvent("healthy", 33, message)
	testutil.AssertEqual(t, "the outcomes", fmt.Sprint(f.listOutcomes()),
		"[32 notification_failed 0 31 notification_failed 0]")
	testutil.AssertEqual(t, "the healthy channel's delivery", f.getNext("healthy").Delivery.ID, "33")
}
