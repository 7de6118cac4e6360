package notify

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	attemptTimeout = 30 * time.Second
	maxErrorLength = 300
)

// rejection is a receiver's response that says when, or whether, to retry. Any other error is transient.
type rejection struct {
	error
	isPermanent bool
	retryAfter  time.Duration
}

func (d *channelDispatcher) attemptDelivery(
	ctx context.Context, pending *messages.PendingDelivery,
) *messages.DeliveryAttempted {
	delivery := &pending.Delivery
	channelName := delivery.Destination.Channel
	if pending.LastError != "" {
		defer d.acquireConnection(ctx, semaphoreKey{channelName, true}, maxRetryConnections)()
	}
	defer d.acquireConnection(ctx, semaphoreKey{channelName, false}, maxChannelConnections)()
	result := &messages.DeliveryAttempted{
		Destination: delivery.Destination, EventSequence: delivery.Event.Sequence, AttemptCount: delivery.AttemptCount,
	}
	err := d.sendDelivery(ctx, delivery)
	if err == nil || ctx.Err() != nil {
		return result
	}
	result.Error = fmt.Sprintf("%.*s", maxErrorLength, messages.Printable(err.Error()))
	if response, isRejection := errors.AsType[rejection](err); isRejection {
		result.IsPermanent, result.RetryAfter = response.isPermanent, response.retryAfter
	}
	if result.IsPermanent || result.Error != pending.LastError {
		d.Log.Warn("a notification was not delivered", "destination", delivery.Destination.Describe(), "id", delivery.ID,
			"will_retry", !result.IsPermanent, "error", result.Error)
	}
	return result
}

// sendDelivery sends delivery to its channel as that is configured now. Its error contains no secret.
func (d *channelDispatcher) sendDelivery(ctx context.Context, delivery *messages.Delivery) error {
	currentConfig := d.getConfig(ctx)
	if currentConfig == nil {
		return ctx.Err()
	}
	channel, err := findChannel(currentConfig, delivery.Destination)
	if err != nil {
		return rejection{error: err, isPermanent: true}
	}
	if err := config.CheckSecret(channel); err != nil {
		return err
	}
	tlsConfig, err := buildTLSConfig(channel)
	if err != nil {
		return err
	}
	p := d.buildPayload(ctx, &delivery.Event, delivery.IncludesOutput)
	p.ID = delivery.ID
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if channel.SMTP != nil {
		err = sendMail(ctx, channel.SMTP, tlsConfig, delivery.Destination.Recipient, p)
	} else {
		err = postWebhook(ctx, channel.WebhookURL, tlsConfig, p)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the receiver did not respond within %s", attemptTimeout)
	}
	return err
}

// findChannel returns the channel of destination, provided that c still allows that destination.
func findChannel(c *messages.Config, destination messages.Destination) (*messages.Channel, error) {
	channel, err := c.FindChannel(destination.Channel)
	if err != nil || (channel.SMTP == nil) != (destination.Recipient == "") {
		return nil, fmt.Errorf("channel %q was removed from the configuration", destination.Channel)
	}
	if channel.SMTP != nil {
		_, err = channel.ResolveRecipient(destination.Recipient)
	}
	return channel, err
}

func buildTLSConfig(channel *messages.Channel) (*tls.Config, error) {
	if channel.CAFile == "" {
		return &tls.Config{}, nil
	}
	certificates, err := os.ReadFile(channel.CAFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the channel's ca_file: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("the channel's ca_file %s has no PEM certificate", channel.CAFile)
	}
	return &tls.Config{RootCAs: pool}, nil
}
