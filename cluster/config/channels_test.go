package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const channelsYAML = `channels: # team chat
  - {name: chat, webhook: "https://chat.example/s3cret"}
  - name: post
    smtp: {address: "smtp.example:587", from: Heddle <heddle@Example.com>, username: heddle, password: s3cret}
`

func TestInvalidChannelIsRejectedWithoutItsSecret(t *testing.T) {
	for _, test := range [][3]string{
		{"https://", "ftp://", "not an https://"},
		{"name: post", "name: chat", "two channels"},
		{"{name: chat, ", "{", `"name" is missing`},
		{"name: post", "name: post\n    webhook: http://a.example", "exactly one of"},
		{":587", "", "not HOST:PORT"},
		{"username: heddle", "tls: none, username: heddle", "unencrypted"},
		{"username: heddle, ", "", "require each other"},
		{"username", `domains: ["*.example"], username`, "neither a domain"},
	} {
		_, err := config.Parse(strings.Replace(channelsYAML, test[0], test[1], 1))
		testutil.AssertError(t, err, test[2])
		testutil.AssertEqual(t, "whether the error has the secret", strings.Contains(fmt.Sprint(err), "s3cret"), false)
	}
}

func TestHiddenSecretsRoundTrip(t *testing.T) {
	for _, source := range []string{channelsYAML, strings.Replace(channelsYAML, "password: s3cret", `password: "s3cre\x74"`, 1)} {
		storedConfig := testutil.Must(config.Parse(source))
		shownYAML := config.GetDeclaredYAML(config.HideSecrets(storedConfig))
		editedConfig := testutil.Must(config.Parse(strings.ReplaceAll(source, "s3cre", "s3cre2")))
		changes := fmt.Sprint(config.Diff(storedConfig, editedConfig))
		testutil.AssertContains(t, changes, "(changed)")
		testutil.AssertEqual(t, "whether a secret is shown", strings.Contains(shownYAML+changes, "s3cre"), false)
		testutil.AssertEqual(t, "whether the comment is kept", strings.Contains(shownYAML, "# team"), source == channelsYAML)
		reappliedConfig := testutil.Must(config.Parse(shownYAML))
		testutil.RequireNoError(t, config.RestoreSecrets(reappliedConfig, storedConfig))
		testutil.AssertEqual(t, "the number of changes", len(config.Diff(storedConfig, reappliedConfig)), 0)
		initialConfig := testutil.Must(config.Parse(shownYAML))
		testutil.AssertError(t, config.RestoreSecrets(testutil.Must(config.Parse(shownYAML)), initialConfig), "stores no other")
		movedConfig := testutil.Must(config.Parse(strings.Replace(shownYAML, "smtp.example", "other.example", 1)))
		testutil.AssertError(t, config.RestoreSecrets(movedConfig, storedConfig), "server or username has changed")
	}
}

func TestConfigurationLimitsChannelsAndRecipients(t *testing.T) {
	parsedConfig := testutil.Must(config.Parse(channelsYAML))
	for _, test := range [][3]string{
		{"post", "bob", ""}, {"mail:output", "bob+x@EXAMPLE.com", ""},
		{"typo", "bob", "unknown channel"}, {"post:done", "bob", "unknown or repeated event"},
		{"chat", "bob", "names no mail channel"}, {"post", "bob@other.example", "only to example.com"},
		{"post", "bob%other.example@example.com", "not a valid mail address"},
		{"post", "bob@example.com\nBcc: cy", "not a valid mail address"},
	} {
		settings := &messages.NotificationSettings{
			Subscriptions: []messages.Subscription{messages.ParseSubscription(test[0])},
			Recipients:    []messages.MailAddress{messages.MailAddress(test[1])},
		}
		err := settings.Check()
		if err == nil {
			err = parsedConfig.CheckNotifications(settings, "ann")
		}
		if (err == nil) != (test[2] == "") || !strings.Contains(fmt.Sprint(err), test[2]) {
			t.Errorf("--notify %s --mail-to %q: the error is %v, expected %q", test[0], test[1], err, test[2])
		}
	}
}
