package testkit

import (
	"fmt"

	"github.com/heddle-scheduler/heddle/messages"
)

// simulatedDestination is the channel that every generated configuration has.
var simulatedDestination = messages.Destination{Channel: "chat"}

func (s *simulation) addSubscription(spec *messages.JobSpec) {
	if s.drawOneIn(3) {
		subscription := messages.ParseSubscription(pickItem(s, "chat", "chat:started,failed"))
		spec.Notifications = &messages.NotificationSettings{Subscriptions: []messages.Subscription{subscription}}
	}
}

// deliverNotifications acts as the server's notification service: it enqueues the events that have targets, and
// attempts one delivery. The notifier must ignore the events that it already has.
func (s *simulation) deliverNotifications() {
	request := &messages.EnqueueDeliveries{LastEventSequence: uint64(len(s.auditor.events))}
	for index, event := range s.auditor.events {
		if event.Targets != nil {
			event.Sequence = uint64(index + 1)
			request.Deliveries = append(request.Deliveries,
				messages.Delivery{ID: fmt.Sprint(event.Sequence), Destination: simulatedDestination, Event: event})
		}
	}
	s.simulator.Request(messages.Notifier, request, nil)
	result := pickItem(s, messages.DeliveryAttempted{}, messages.DeliveryAttempted{Error: "HTTP 503"},
		messages.DeliveryAttempted{Error: "HTTP 404", IsPermanent: true})
	query := &messages.GetNextDelivery{Destination: simulatedDestination}
	s.simulator.Request(messages.Notifier, query, func(response messages.Message) {
		if list, isList := response.(*messages.PendingDeliveryList); isList && len(list.Deliveries) > 0 {
			delivery := &list.Deliveries[0].Delivery
			result.Destination, result.EventSequence = delivery.Destination, delivery.Event.Sequence
			result.AttemptCount = delivery.AttemptCount
			s.simulator.Request(messages.Notifier, &result, nil)
		}
	})
}
