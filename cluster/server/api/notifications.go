package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

const defaultNotificationCount = 100

func (s *Server) addNotificationRoutes() {
	Handle(s, Route{
		Pattern: "GET /v1/channels", Summary: "List the notification channels", Access: Users,
	}, s.listChannels)
	Handle(s, Route{
		Pattern: "GET /v1/notifications", Summary: "List your notifications, or as an admin all, oldest first",
		Access: Users,
	}, s.listNotifications)
}

func (s *Server) listChannels(ctx context.Context, _ *Caller, _ *NoInput) ([]client.Channel, error) {
	config, err := s.getCurrentConfig(ctx)
	if err != nil {
		return nil, err
	}
	outbox, err := Ask[*messages.OutboxSummary](ctx, s, messages.Notifier, &messages.GetOutboxSummary{})
	if err != nil {
		return nil, err
	}
	pendingCounts := map[messages.ChannelName]int{}
	for _, summary := range outbox.Destinations {
		pendingCounts[summary.Destination.Channel] += int(summary.DeliveryCount)
	}
	return mapSlice(config.Channels, func(c *messages.Channel) client.Channel {
		channel := client.Channel{Name: string(c.Name), Kind: client.WebhookChannel, Pending: pendingCounts[c.Name]}
		if c.SMTP != nil {
			channel.Kind, channel.Domains = client.MailChannel, c.SMTP.Domains
		}
		return channel
	}), nil
}

type notificationsInput struct {
	App         appParameter `query:"app"`
	Trigger     string       `query:"trigger" doc:"NAME, or OWNER/NAME."`
	NewestCount int          `query:"last" minimum:"0" maximum:"1000" doc:"The number of the newest notifications; 100 by default."`
}

func (s *Server) listNotifications(
	ctx context.Context, caller *Caller, input *notificationsInput,
) ([]client.Notification, error) {
	limit := cmp.Or(input.NewestCount, defaultNotificationCount)
	trigger, err := parseTriggerFilter(input.Trigger)
	if err != nil {
		return nil, err
	}
	if err := checkTriggerOwner(caller, trigger.owner); err != nil {
		return nil, err
	}
	query := &messages.ListPendingDeliveries{
		App: input.App.AppID, Owner: trigger.owner, Trigger: trigger.shortName, Limit: int32(limit),
	}
	if !caller.IsAdmin {
		query.Owner = caller.User
	}
	// The outbox is read first, so that a delivery that ends between the two reads is not omitted.
	pendingList, err := Ask[*messages.PendingDeliveryList](ctx, s, messages.Notifier, query)
	if err != nil {
		return nil, err
	}
	outcomeEvents, err := s.History.ListEvents(history.EventQuery{
		App: query.App, Owner: query.Owner, NewestCount: limit, Substring: "notifi",
		Match: func(e *messages.Event) bool { return e.Delivery != nil && trigger.matchesEvent(e) },
	})
	notifications, hasEnded := mapSlice(outcomeEvents, convertEndedDelivery), map[string]bool{}
	for _, notification := range notifications {
		hasEnded[notification.ID] = true
	}
	for _, pending := range slices.Backward(pendingList.Deliveries) {
		if !hasEnded[pending.Delivery.ID] {
			notifications = append(notifications, convertPendingDelivery(&pending))
		}
	}
	if len(notifications) == 0 && err == nil && query.App != 0 {
		_, err = s.pollSummary(ctx, query.App, &messages.AwaitApp{}) // An unknown job ID is an error.
	}
	slices.SortStableFunc(notifications, func(a, b client.Notification) int { return a.Time.Compare(b.Time) })
	return notifications[max(0, len(notifications)-limit):], err
}

func convertDelivery(subject *messages.Event, delivery *messages.DeliveryOutcome) client.Notification {
	return client.Notification{
		ID: delivery.ID, Time: delivery.EventTime.Std(), Kind: string(delivery.EventKind), Owner: string(subject.Owner),
		App: ConvertAppID(subject.App), Trigger: string(subject.Trigger.GetShortName()),
		Channel: string(delivery.Destination.Channel), Recipient: string(delivery.Destination.Recipient),
		Attempts: delivery.AttemptCount, Error: delivery.Error,
	}
}

func convertEndedDelivery(event *messages.Event) client.Notification {
	notification := convertDelivery(event, event.Delivery)
	notification.State = client.NotificationDelivered
	if event.Kind == messages.EventNotificationFailed {
		notification.State = client.NotificationFailed
	}
	return notification
}

func convertPendingDelivery(pending *messages.PendingDelivery) client.Notification {
	delivery := &pending.Delivery
	notification := convertDelivery(&delivery.Event, &messages.DeliveryOutcome{
		ID: delivery.ID, Destination: delivery.Destination, EventKind: delivery.Event.Kind,
		EventTime: delivery.Event.Time, AttemptCount: delivery.AttemptCount, Error: pending.LastError,
	})
	notification.State, notification.NextAttempt = client.NotificationPending, time.Now().Add(pending.Delay).UTC()
	return notification
}
