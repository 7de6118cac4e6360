package messages

import (
	"cmp"
	"slices"
	"strings"
)

type (
	// ChannelName names a channel of the configuration.
	ChannelName string
	// MailAddress is LOCAL@DOMAIN, or a local part that a mail channel completes with its first domain.
	MailAddress string
	// TLSMode selects how the connection to a mail server is encrypted.
	TLSMode string
)

// The values of TLSMode.
const (
	TLSModeStartTLS TLSMode = "starttls"
	TLSModeImplicit TLSMode = "tls"
	TLSModeNone     TLSMode = "none"
)

const (
	// DefaultMailChannel refers to the first mail channel, unless a channel has this name.
	DefaultMailChannel ChannelName = "mail"
	// AnyDomain, in SMTPSettings.Domains, allows every recipient.
	AnyDomain = "*"
	// MaxSubscriptions and MaxRecipients bound the values of --notify and --mail-to of one job.
	MaxSubscriptions, MaxRecipients = 10, 20
	maxMailAddressBytes             = 254
	// maxEventTagBytes bounds the total size of the tags that one event stores.
	maxEventTagBytes = 4096
)

// The event kinds that only channels can subscribe to, and those that report a delivery's outcome.
const (
	EventStarted   EventKind = "started"
	EventSucceeded EventKind = "succeeded"
	EventCancelled EventKind = "cancelled"
	// EventOutput is never emitted. As a subscription it matches the end of a job that has written any output.
	EventOutput             EventKind = "output"
	EventNotified           EventKind = "notified"
	EventNotificationFailed EventKind = "notification_failed"
)

// ListSubscribableKinds returns the event kinds that --notify accepts.
func ListSubscribableKinds() []EventKind {
	return []EventKind{EventFailed, EventSucceeded, EventCancelled, EventStarted, EventLate, EventSkipped, EventOutput}
}

// ParseSubscription parses CHANNEL[:KIND,...]. NotificationSettings.Check validates the result.
func ParseSubscription(text string) Subscription {
	channel, kindList, hasKinds := strings.Cut(text, ":")
	subscription := Subscription{Channel: ChannelName(strings.TrimSpace(channel))}
	if hasKinds {
		for kind := range strings.SplitSeq(strings.ToLower(kindList), ",") {
			subscription.EventKinds = append(subscription.EventKinds, EventKind(strings.TrimSpace(kind)))
		}
	}
	return subscription
}

// Format is the inverse of ParseSubscription.
func (s *Subscription) Format() string {
	text, separator := string(s.Channel), ":"
	for _, kind := range s.EventKinds {
		text, separator = text+separator+string(kind), ","
	}
	return text
}

func (s *Subscription) matchesKind(kind EventKind, isTrigger bool) bool {
	switch {
	case len(s.EventKinds) > 0:
		return slices.Contains(s.EventKinds, kind)
	case isTrigger:
		return kind == EventFailed || kind == EventLate || kind == EventSkipped
	}
	return kind == EventFailed || kind == EventSucceeded || kind == EventCancelled
}

// Check validates the settings without reference to a configuration. n may be nil.
func (n *NotificationSettings) Check() error {
	if n == nil {
		return nil
	}
	err := cmp.Or(checkRange("the number of --notify values", len(n.Subscriptions), MaxSubscriptions),
		checkRange("the number of --mail-to values", len(n.Recipients), MaxRecipients))
	if err != nil {
		return err
	}
	knownKinds := ListSubscribableKinds()
	for _, subscription := range n.Subscriptions {
		if err := CheckName("channel", subscription.Channel); err != nil {
			return err
		}
		for index, kind := range subscription.EventKinds {
			if !slices.Contains(knownKinds, kind) || slices.Index(subscription.EventKinds, kind) < index {
				return Invalid("--notify %s has the unknown or repeated event %.40q; use %s", subscription.Channel, kind,
					FormatList(knownKinds))
			}
		}
	}
	for _, recipient := range n.Recipients {
		if err := recipient.Check(); err != nil {
			return err
		}
	}
	return nil
}

// ListSubscriptions returns the subscriptions, or one to the default mail channel if n has only recipients.
func (n *NotificationSettings) ListSubscriptions() []Subscription {
	if len(n.Subscriptions) == 0 && len(n.Recipients) > 0 {
		return []Subscription{{Channel: DefaultMailChannel}}
	}
	return n.Subscriptions
}

// SelectTargets returns the targets of an event of the given kind, or nil if it has none. hasOutput is true for the end
// of a job that has written output. n may be nil.
func (n *NotificationSettings) SelectTargets(kind EventKind, isTrigger, hasOutput bool) *NotificationTargets {
	if n == nil {
		return nil
	}
	targets := NotificationTargets{Recipients: n.Recipients}
	for _, subscription := range n.ListSubscriptions() {
		includesOutput := hasOutput && slices.Contains(subscription.EventKinds, EventOutput)
		if includesOutput {
			targets.OutputChannels = append(targets.OutputChannels, subscription.Channel)
		}
		if includesOutput || subscription.matchesKind(kind, isTrigger) {
			targets.Channels = append(targets.Channels, subscription.Channel)
		}
	}
	if targets.Channels == nil {
		return nil
	}
	return &targets
}

// NewEventDetails returns the details of an event of the job or trigger with the given name.
func NewEventDetails(name string, tags []Label) *EventDetails {
	tagBytes := 0
	for index, tag := range tags {
		tagBytes += len(tag.Key) + len(tag.Value)
		if tagBytes > maxEventTagBytes {
			return &EventDetails{Name: name, Tags: tags[:index]}
		}
	}
	return &EventDetails{Name: name, Tags: tags}
}

// The local part excludes quotes, % and !, with which some mail servers forward a message to another domain.
var getMailAddressPattern = CompileLazily(`^[\w][\w+='-]*(\.[\w+='-]+)*(@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*)?$`)

// Check validates the syntax of the address.
func (a MailAddress) Check() error {
	if len(a) > maxMailAddressBytes || !getMailAddressPattern().MatchString(string(a)) {
		return Invalid("%.300q is not a valid mail address; use a form such as alice@example.com, without a display name", a)
	}
	return nil
}

// ResolveRecipient completes recipient with the first domain, and checks that its domain is allowed.
func (c *Channel) ResolveRecipient(recipient MailAddress) (MailAddress, error) {
	domains := c.SMTP.Domains
	localPart, domain, hasDomain := strings.Cut(string(recipient), "@")
	if !hasDomain {
		if domains[0] == AnyDomain {
			return recipient, Invalid("the recipient %q has no domain, and channel %q has no default one; "+
				"pass --mail-to with a full address", recipient, c.Name)
		}
		domain = domains[0]
	}
	domain = strings.ToLower(domain)
	if !slices.Contains(domains, AnyDomain) && !slices.Contains(domains, domain) {
		return recipient, Fail(CodeForbidden, "channel %q sends mail only to %s, not to %s; "+
			"use another address, or ask an admin to add the domain", c.Name, FormatList(domains), recipient)
	}
	address := MailAddress(localPart + "@" + domain)
	return address, address.Check()
}

// FindChannel returns the channel that name refers to.
func (c *Config) FindChannel(name ChannelName) (*Channel, error) {
	index := slices.IndexFunc(c.Channels, func(channel Channel) bool { return channel.Name == name })
	if index < 0 && name == DefaultMailChannel {
		index = slices.IndexFunc(c.Channels, func(channel Channel) bool { return channel.SMTP != nil })
		if index < 0 {
			return nil, Invalid("the cluster has no mail channel; ask an admin to add one to its configuration")
		}
	}
	if index < 0 {
		return nil, Invalid("unknown channel %q; `heddle notification channels` lists the channels", name)
	}
	return &c.Channels[index], nil
}

// ListRecipients returns recipients, or else the job's owner.
func ListRecipients(recipients []MailAddress, owner UserName) []MailAddress {
	if len(recipients) == 0 {
		return []MailAddress{MailAddress(owner)}
	}
	return recipients
}

// CheckNotifications reports an error if c lacks a channel of settings, or does not allow one of its recipients.
// settings may be nil.
func (c *Config) CheckNotifications(settings *NotificationSettings, owner UserName) error {
	if settings == nil {
		return nil
	}
	hasMailChannel := false
	for _, subscription := range settings.ListSubscriptions() {
		channel, err := c.FindChannel(subscription.Channel)
		if err != nil {
			return err
		}
		if channel.SMTP == nil {
			continue
		}
		hasMailChannel = true
		for _, recipient := range ListRecipients(settings.Recipients, owner) {
			if _, err := channel.ResolveRecipient(recipient); err != nil {
				return err
			}
		}
	}
	if len(settings.Recipients) > 0 && !hasMailChannel {
		return Invalid("--mail-to is set, but --notify names no mail channel; add --notify %s", DefaultMailChannel)
	}
	return nil
}

// Compare orders destinations by channel and recipient.
func (d Destination) Compare(other Destination) int {
	return cmp.Or(cmp.Compare(d.Channel, other.Channel), cmp.Compare(d.Recipient, other.Recipient))
}

// Describe returns the channel's name, with the recipient if there is one.
func (d Destination) Describe() string {
	if d.Recipient == "" {
		return string(d.Channel)
	}
	return string(d.Channel) + " (" + string(d.Recipient) + ")"
}
