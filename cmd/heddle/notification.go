package main

import (
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func newNotificationChannelsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "channels", Short: "List the channels that --notify can name", Args: cobra.NoArgs,
		Example: "  heddle notification channels",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			channels, err := c.Channels(cmd.Context())
			if err != nil {
				return err
			}
			return printList(cmd, channels, "NAME KIND DOMAINS PENDING", func(channel client.Channel) []any {
				return []any{channel.Name, channel.Kind, channel.Domains, channel.Pending}
			})
		}),
	}
}

func newNotificationListCommand() *cobra.Command {
	var query client.NotificationQuery
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "Show whether your notifications were delivered", Args: cobra.NoArgs,
		Example: "  heddle notification list --app app-41\n  heddle notification list --trigger nightly --last 5",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			notifications, err := c.Notifications(cmd.Context(), query)
			if err != nil {
				return err
			}
			heading := "TIME EVENT JOB TRIGGER CHANNEL RECIPIENT STATE ATTEMPTS ERROR"
			return printList(cmd, notifications, heading, func(n client.Notification) []any {
				return []any{n.Time, n.Kind, n.App, n.Trigger, n.Channel, n.Recipient, n.State, n.Attempts, n.Error}
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&query.App), "app", "", "only the notifications of the job with this `ID`")
	flags.StringVar(&query.Trigger, "trigger", "", "only the notifications of the trigger with this `NAME`")
	flags.IntVar(&query.Last, "last", 100, "show the newest `N` notifications, at most 1000")
	return cmd
}
