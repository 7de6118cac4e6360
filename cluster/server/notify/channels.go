package notify

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxEventsPerBatch bounds the events of one EnqueueDeliveries.
	maxEventsPerBatch = 100
	// maxChannelConnections bounds the concurrent attempts of one channel. Each destination has at most one.
	maxChannelConnections = 16
	// maxRetryConnections is the part of maxChannelConnections that destinations may use after a failed attempt, so
	// that recipients which hang cannot occupy all connections.
	maxRetryConnections = 8
)

// channelDispatcher moves the events that have targets from the history to the notifier's outbox, and runs one
// goroutine for each destination with pending deliveries.
type channelDispatcher struct {
	*dispatcher
	mu sync.Mutex
	// wakeSignals has an entry for each running goroutine, which is signalled when its destination gets a delivery.
	wakeSignals map[messages.Destination]chan struct{}
	semaphores  map[semaphoreKey]chan struct{}
}

type semaphoreKey struct {
	channel messages.ChannelName
	isRetry bool
}

func newChannelDispatcher(d *dispatcher) *channelDispatcher {
	return &channelDispatcher{
		dispatcher: d, wakeSignals: map[messages.Destination]chan struct{}{},
		semaphores: map[semaphoreKey]chan struct{}{},
	}
}

// enqueueEvents runs until ctx is cancelled.
func (d *channelDispatcher) enqueueEvents(ctx context.Context) {
	outbox := askWithRetry[*messages.OutboxSummary](ctx, d.dispatcher, messages.Notifier, &messages.GetOutboxSummary{})
	if outbox == nil {
		return
	}
	for _, summary := range outbox.Destinations {
		d.wakeDestination(ctx, summary.Destination)
	}
	// The key of the field Event.Targets is followed by one byte for the length of the empty message.
	encodedField := messages.Encode(&messages.Event{Targets: &messages.NotificationTargets{}})
	query := history.EventQuery{
		AfterSequence: outbox.LastEventSequence, Limit: maxEventsPerBatch,
		Substring: string(encodedField[:len(encodedField)-1]),
		Match:     func(e *messages.Event) bool { return e.Targets != nil },
	}
	batches := make(chan []messages.Event)
	d.goroutines.Go(func() { d.watchEvents(ctx, query, batches) })
	for {
		select {
		case <-ctx.Done():
			return
		case events := <-batches:
			d.enqueueBatch(ctx, events)
		}
	}
}

func (d *channelDispatcher) enqueueBatch(ctx context.Context, events []messages.Event) {
	config := d.getConfig(ctx)
	if config == nil {
		return
	}
	request := &messages.EnqueueDeliveries{LastEventSequence: events[len(events)-1].Sequence}
	for _, event := range events {
		request.Deliveries = append(request.Deliveries, buildDeliveries(config, event)...)
	}
	if askWithRetry[*messages.Done](ctx, d.dispatcher, messages.Notifier, request) != nil {
		for index := range request.Deliveries {
			d.wakeDestination(ctx, request.Deliveries[index].Destination)
		}
	}
}

// buildDeliveries returns one delivery for each distinct destination of event. A destination that config rejects is
// included, so that its attempt reports the cause.
func buildDeliveries(config *messages.Config, event messages.Event) (deliveries []messages.Delivery) {
	targets := event.Targets
	event.Targets = nil
	for _, name := range targets.Channels {
		for _, destination := range listDestinations(config, name, messages.ListRecipients(targets.Recipients, event.Owner)) {
			index := slices.IndexFunc(deliveries, func(d messages.Delivery) bool { return d.Destination == destination })
			if index < 0 {
				digest := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", event.Sequence, int64(event.Time), destination.Describe()))
				index = len(deliveries)
				deliveries = append(deliveries,
					messages.Delivery{ID: fmt.Sprintf("%.16x", digest), Destination: destination, Event: event})
			}
			deliveries[index].IncludesOutput = deliveries[index].IncludesOutput ||
				slices.Contains(targets.OutputChannels, name)
		}
	}
	return deliveries
}

func listDestinations(
	config *messages.Config, name messages.ChannelName, recipients []messages.MailAddress,
) (destinations []messages.Destination) {
	channel, err := config.FindChannel(name)
	if err != nil || channel.SMTP == nil {
		return []messages.Destination{{Channel: name}}
	}
	for _, recipient := range recipients {
		address, _ := channel.ResolveRecipient(recipient)
		destinations = append(destinations, messages.Destination{Channel: channel.Name, Recipient: address})
	}
	return destinations
}

// wakeDestination signals the goroutine of destination, or starts one.
func (d *channelDispatcher) wakeDestination(ctx context.Context, destination messages.Destination) {
	d.mu.Lock()
	defer d.mu.Unlock()
	wakeSignal, isRunning := d.wakeSignals[destination]
	if !isRunning {
		wakeSignal = make(chan struct{}, 1)
		d.wakeSignals[destination] = wakeSignal
		d.goroutines.Go(func() { d.serveDestination(ctx, destination, wakeSignal) })
		return
	}
	select {
	case wakeSignal <- struct{}{}:
	default:
	}
}

// retireDestination unregisters the goroutine of destination, unless it was signalled, and reports whether it did.
func (d *channelDispatcher) retireDestination(destination messages.Destination) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	select {
	case <-d.wakeSignals[destination]:
		return false
	default:
		delete(d.wakeSignals, destination)
		return true
	}
}

// serveDestination attempts the deliveries of destination, one at a time, until none is pending.
func (d *channelDispatcher) serveDestination(
	ctx context.Context, destination messages.Destination, wakeSignal <-chan struct{},
) {
	for {
		list := askWithRetry[*messages.PendingDeliveryList](ctx, d.dispatcher, messages.Notifier,
			&messages.GetNextDelivery{Destination: destination})
		switch {
		case list == nil:
			return
		case len(list.Deliveries) == 0:
			if d.retireDestination(destination) {
				return
			}
		case list.Deliveries[0].Delay > 0:
			select {
			case <-time.After(list.Deliveries[0].Delay):
			case <-wakeSignal:
			case <-ctx.Done():
			}
		default:
			// The next term repeats an attempt that the end of this one interrupts.
			if result := d.attemptDelivery(ctx, &list.Deliveries[0]); ctx.Err() == nil {
				askWithRetry[*messages.Done](ctx, d.dispatcher, messages.Notifier, result)
			}
		}
	}
}

// acquireConnection blocks until key has a free connection or ctx is cancelled, and returns the function that frees it.
func (d *channelDispatcher) acquireConnection(ctx context.Context, key semaphoreKey, limit int) (release func()) {
	d.mu.Lock()
	if d.semaphores[key] == nil {
		d.semaphores[key] = make(chan struct{}, limit)
	}
	semaphore := d.semaphores[key]
	d.mu.Unlock()
	select {
	case semaphore <- struct{}{}:
		return func() { <-semaphore }
	case <-ctx.Done():
		return func() {}
	}
}
