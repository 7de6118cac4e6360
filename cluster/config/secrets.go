package config

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// hiddenSecret replaces a webhook URL or a password in all output. In an applied file it keeps the stored value.
	hiddenSecret = "(hidden)"
	// changedSecret replaces the new value of a secret in a Change.
	changedSecret = "(changed)"
)

// getSecret returns the field of c that holds its secret, which may be empty.
func getSecret(c *messages.Channel) *string {
	if c.SMTP != nil {
		return &c.SMTP.Password
	}
	return &c.WebhookURL
}

// withHiddenChannels returns a shallow copy of c whose channels have no secrets. A secret that differs from the one in
// previousChannels is marked as changed.
func withHiddenChannels(c *messages.Config, previousChannels []messages.Channel) *messages.Config {
	hiddenConfig := *c
	hiddenConfig.Channels = slices.Clone(c.Channels)
	for index := range hiddenConfig.Channels {
		channel := &hiddenConfig.Channels[index]
		*channel = *messages.Clone(channel)
		secret, previousChannel := getSecret(channel), findChannel(previousChannels, channel.Name)
		switch {
		case *secret == "":
		case previousChannel != nil && *getSecret(previousChannel) != *secret:
			*secret = changedSecret
		default:
			*secret = hiddenSecret
		}
	}
	return &hiddenConfig
}

// HideSecrets returns a shallow copy of c without webhook URLs and passwords. If they cannot be replaced in c.Source,
// as when one is written with escapes, the copy has no source.
func HideSecrets(c *messages.Config) *messages.Config {
	hiddenConfig := withHiddenChannels(c, nil)
	if len(c.Channels) == 0 {
		return hiddenConfig
	}
	for index := range c.Channels {
		secret := *getSecret(&c.Channels[index])
		pattern, err := regexp.Compile(`((?:webhook|password)["']?\s*:\s*["']?)` + regexp.QuoteMeta(secret))
		if secret != "" && err == nil {
			hiddenConfig.Source = pattern.ReplaceAllString(hiddenConfig.Source, "${1}"+hiddenSecret)
		}
	}
	areEqual := func(a, b messages.Channel) bool { return bytes.Equal(messages.Encode(&a), messages.Encode(&b)) }
	parsedConfig, err := Parse(hiddenConfig.Source)
	if err != nil || !slices.EqualFunc(parsedConfig.Channels, hiddenConfig.Channels, areEqual) {
		hiddenConfig.Source = ""
	}
	return hiddenConfig
}

// CheckSecret returns an error if channel has the placeholder in place of its secret. A cluster stores such a channel if
// its initial configuration is the output of `heddle config show`.
func CheckSecret(channel *messages.Channel) error {
	if *getSecret(channel) == hiddenSecret {
		return messages.Invalid("channel %q has the secret %s, and the cluster stores no other; "+
			"an admin must apply the actual URL or password", channel.Name, hiddenSecret)
	}
	return nil
}

// RestoreSecrets replaces each hidden secret in newConfig with that of the same channel in currentConfig. A password is
// restored only for the same server and account, so that an edited file cannot send it elsewhere.
func RestoreSecrets(newConfig, currentConfig *messages.Config) error {
	for index := range newConfig.Channels {
		channel := &newConfig.Channels[index]
		if *getSecret(channel) != hiddenSecret {
			continue
		}
		currentChannel := findChannel(currentConfig.Channels, channel.Name)
		if currentChannel == nil || !hasSameAccount(channel.SMTP, currentChannel.SMTP) {
			return messages.Invalid("channel %q has the secret %s, but it is new or its server or username has changed; "+
				"write the actual URL or password", channel.Name, hiddenSecret)
		}
		if err := CheckSecret(currentChannel); err != nil {
			return err
		}
		*getSecret(channel) = *getSecret(currentChannel)
	}
	return nil
}

func hasSameAccount(a, b *messages.SMTPSettings) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Address == b.Address && a.Username == b.Username
}
