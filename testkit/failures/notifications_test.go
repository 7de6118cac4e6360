//go:build linux

package failures

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
	"github.com/heddle-scheduler/heddle/testkit/testutil/receivers"
)

// applyChannels configures the channels "chat" and "post".
func (s siteFixture) applyChannels(webhook *receivers.Webhook, mailServer *receivers.MailServer) {
	const config = `channels:
  - {name: chat, webhook: %q}
  - name: post
    ca_file: %q
    smtp: {address: %q, from: heddle@example.com, tls: starttls, username: %s, password: %s}
`
	s.writeAndApplyConfig(fmt.Sprintf(config, webhook.URL, mailServer.CAFile, mailServer.Address, receivers.Username,
		receivers.Password))
}

func (s siteFixture) writeAndApplyConfig(configYAML string) {
	testutil.RequireNoError(s.t, os.WriteFile(s.getPath("heddle.yaml"), []byte(configYAML), 0o644))
	s.runHeddle("config", "apply", s.getPath("heddle.yaml"))
}

// waitForNotifications waits until the notifications of a job are expected, each as "KIND CHANNEL RECIPIENT STATE".
func (s siteFixture) waitForNotifications(id client.AppID, expected ...string) (notifications []client.Notification) {
	slices.Sort(expected)
	s.waitUntilNoError(func() (err error) {
		notifications, err = s.Client.Notifications(s.newContext(), client.NotificationQuery{App: id})
		var actual []string
		for _, n := range notifications {
			actual = append(actual, strings.Join(strings.Fields(fmt.Sprintln(n.Kind, n.Channel, n.Recipient, n.State)), " "))
		}
		slices.Sort(actual)
		return checkCondition(slices.Equal(actual, expected), "the notifications are %q (%v), expected %q", actual, err, expected)
	})
	return notifications
}

func TestChannelsDeliverAcrossFailover(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Servers: 3, Agents: 1})
	var isReceiverUp atomic.Bool
	webhook := receivers.StartWebhook(t, func(w http.ResponseWriter, _ *http.Request) {
		if !isReceiverUp.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mailServer := receivers.StartMailServer(t, messages.TLSModeStartTLS)
	s.applyChannels(webhook, mailServer)
	id := client.AppID(s.runHeddle("submit", "--name", "load", "--tag", "team=etl", "--notify", "chat", "--notify", "mail",
		"--mail-to", "unknown,full,ann@example.com", "--", "sh", "-c", "echo disk is broken; exit 3"))
	mailStates := []string{
		"failed post unknown@example.com failed", "failed post full@example.com pending", "failed post ann@example.com delivered",
	}
	s.waitForNotifications(id, append(mailStates, "failed chat pending")...)
	testutil.AssertContains(t, mailServer.ListItems()[0].Body, "(load)", "team=etl", "exit code 3", "disk is broken")
	firstPost := webhook.WaitForItems(1)[0]

	s.waitForLeader().Kill()
	s.waitForLeader()
	isReceiverUp.Store(true)
	s.waitForNotifications(id, append(mailStates, "failed chat delivered")...)
	for _, post := range webhook.WaitForItems(2) {
		testutil.AssertEqual(t, "the id", post.ID, firstPost.ID)
	}
	testutil.AssertEqual(t, "the fields", fmt.Sprintln(firstPost.App, firstPost.Name, firstPost.Tags, firstPost.Cause,
		firstPost.ExitCode), fmt.Sprintln(id, "load map[team:etl] exit 3"))
	testutil.AssertEqual(t, "the log tail", firstPost.LogTail, "disk is broken\n")
}

func TestChannelsServeJobsTriggersAndAdapters(t *testing.T) {
	markParallelUnlessShort(t)
	s := startSite(t, testkit.SiteOptions{Agents: 1})
	webhook, mailServer := receivers.StartWebhook(t, nil), receivers.StartMailServer(t, messages.TLSModeStartTLS)
	s.applyChannels(webhook, mailServer)
	shownConfig := s.runHeddle("config", "show")
	for _, output := range []string{shownConfig, s.runHeddle("config", "show", "--resolved"), s.runHeddle("notification", "channels")} {
		if strings.Contains(output, "s3cret") || !strings.Contains(output, "chat") {
			t.Errorf("the output lacks the channel, or has its secret: %s", output)
		}
	}
	s.writeAndApplyConfig(shownConfig) // The deliveries below need the stored secrets.

	id := client.AppID(s.runHeddle("submit", "--notify", "chat:started,succeeded", "--", "echo", "private"))
	s.waitForNotifications(id, "started chat delivered", "succeeded chat delivered")
	testutil.AssertEqual(t, "the log tail of a success", webhook.ListItems()[1].LogTail, "")

	id = client.AppID("app-" + s.runHeddle("slurm", "sbatch", "--parsable", "--mail-type=begin", "--mail-type=FAIL",
		"--mail-user=bob@example.com", "--mem=10M", "--wrap", "exit 1"))
	s.waitForNotifications(id, "started post bob@example.com delivered", "failed post bob@example.com delivered")

	crontab := "HOME=" + s.Dir + "\nMAILTO=cy\n@yearly true\n@yearly echo report\nMAILTO=\"\"\n@yearly echo unsent\n"
	testutil.RequireNoError(t, os.WriteFile(s.getPath("crontab"), []byte(crontab), 0o644))
	s.runHeddle("trigger", "import", "crontab", "--anywhere", "--tz", "UTC", "--strict")
	for _, trigger := range collectItems(s, s.Client.Triggers(s.newContext(), client.TriggerQuery{})) {
		s.waitForFinalState(client.AppID(s.runHeddle("trigger", "fire", trigger.Name)), client.Succeeded)
	}
	testutil.AssertContains(t, mailServer.WaitForItems(3)[2].Body, "succeeded", "\nreport\n")

	s.runHeddle("trigger", "create", "large", "--cron", "@yearly", "--cpu", "100", "--late-after", "10ms", "--notify", "chat",
		"--", "true")
	s.runHeddle("trigger", "fire", "large")
	testutil.AssertContains(t, webhook.WaitForItems(3)[2].Text, "trigger `large`", "is late")
	testutil.AssertEqual(t, "the number of mails", len(mailServer.ListItems()), 3)

	s.runHeddle("trigger", "create", "orphan", "--cron", "@yearly", "--notify", "chat", "--", "false")
	plan, err := s.Client.ApplyConfig(s.newContext(), client.Config{YAML: "{}"})
	testutil.RequireNoError(t, err)
	testutil.AssertContains(t, fmt.Sprint(plan.Warnings), `notifications of trigger "orphan"`)
	id = client.AppID(s.runHeddle("trigger", "fire", "orphan"))
	testutil.AssertContains(t, s.waitForNotifications(id, "failed chat failed")[0].Error, "was removed")
}
