package client

import (
	"context"
	"time"
)

// The values of Channel.Kind.
const (
	WebhookChannel = "webhook"
	MailChannel    = "mail"
)

// Channel is a destination for notifications that an admin has defined. It contains no secret.
type Channel struct {
	Name string `json:"name"`
	// Kind is WebhookChannel or MailChannel.
	Kind string `json:"kind"`
	// Domains are the domains that a mail channel's recipients may have; "*" allows all.
	Domains []string `json:"domains,omitempty"`
	// Pending is the number of notifications, of all users, that await delivery.
	Pending int `json:"pending"`
}

// The values of Notification.State.
const (
	NotificationPending   = "pending"
	NotificationDelivered = "delivered"
	NotificationFailed    = "failed"
)

// Notification is the delivery of one event to one webhook or mail recipient.
type Notification struct {
	// ID is also in each copy that the receiver gets.
	ID string `json:"id"`
	// Time and Kind are those of the event.
	Time      time.Time `json:"time"`
	Kind      string    `json:"kind"`
	Owner     string    `json:"owner"`
	App       AppID     `json:"app,omitempty"`
	Trigger   string    `json:"trigger,omitempty"`
	Channel   string    `json:"channel"`
	Recipient string    `json:"recipient,omitempty"`
	// State is NotificationPending, NotificationDelivered or NotificationFailed.
	State    string `json:"state"`
	Attempts int32  `json:"attempts"`
	// Error is the cause of a failure or, while the notification is pending, its destination's latest error.
	Error string `json:"error,omitempty"`
	// NextAttempt is the earliest time of a pending notification's next attempt.
	NextAttempt time.Time `json:"next_attempt,omitzero" required:"false"`
}

// NotificationQuery filters notifications. Only admins see those of other users.
type NotificationQuery struct {
	App     AppID
	Trigger string
	// Last is the number of the newest notifications to return: 100 if it is zero, and at most 1000.
	Last int
}

// Channels lists the channels that Job.Notify can name.
func (c *Client) Channels(ctx context.Context) ([]Channel, error) {
	return Call[[]Channel](ctx, c, Request{Path: "/v1/channels"})
}

// Notifications lists the newest notifications that match q, oldest first.
func (c *Client) Notifications(ctx context.Context, q NotificationQuery) ([]Notification, error) {
	values := queryBuilder{}.withString("app", string(q.App)).withString("trigger", q.Trigger).
		withInt("last", int64(q.Last)).build()
	return Call[[]Notification](ctx, c, Request{Path: "/v1/notifications", Query: values})
}

// HasMailChannel reports whether the cluster can send mail.
func (c *Client) HasMailChannel(ctx context.Context) (bool, error) {
	channels, err := c.Channels(ctx)
	for _, channel := range channels {
		if channel.Kind == MailChannel {
			return true, nil
		}
	}
	return false, err
}
