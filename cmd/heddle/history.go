package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func newEventsCommand() *cobra.Command {
	var query client.EventQuery
	var shouldFollow bool
	cmd := &cobra.Command{
		Use: "events", Short: "List cluster events and their initiators, oldest first", Args: cobra.NoArgs,
		Example: "  heddle events --app app-12\n  heddle events --last 10 --follow --json",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if query.Last < 0 || query.Last > client.MaxPage {
				return newUsageErrorf("--last is %d; use a number up to %d, or omit it to list all events", query.Last, client.MaxPage)
			}
			events := c.Events
			if shouldFollow {
				events = c.FollowEvents
			}
			list, hasEvents := &jsonStream{output: cmd.OutOrStdout(), isLineDelimited: shouldFollow}, false
			for event, err := range events(cmd.Context(), query) {
				hasEvents = true
				if err == nil && isJSONRequested(cmd) {
					err = list.writeItem(event)
				} else if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), formatEvent(event))
				}
				if err != nil {
					return err
				}
			}
			if isJSONRequested(cmd) {
				return list.close(nil)
			}
			if !hasEvents {
				printNoticef(cmd, "no matching events")
			}
			return nil
		}),
	}
	cmd.Flags().Var(&flagValue{typeName: "ID", set: func(flagText string) error {
		id, err := messages.ParseAppID(flagText)
		query.App = client.AppID(id.String())
		return err
	}}, "app", "filter by job")
	cmd.Flags().StringVar(&query.Node, "node", "", "filter by `NODE`")
	cmd.Flags().StringVar(&query.Trigger, "trigger", "", "filter by trigger `NAME`")
	cmd.Flags().StringVar(&query.User, "user", "", "filter by the initiating or owning `USER`")
	cmd.Flags().StringVar(&query.Kind, "kind", "", "filter by event `KIND`, such as failed")
	cmd.Flags().IntVar(&query.Last, "last", 0, "start with the newest `N` events")
	cmd.Flags().BoolVarP(&shouldFollow, "follow", "f", false, "stream new events; with --json, one object per line")
	return cmd
}

func formatEvent(e client.Event) string {
	subjects := slices.DeleteFunc([]string{string(e.App), e.Trigger, e.Node, e.Queue}, func(name string) bool { return name == "" })
	if e.By != "" {
		subjects = append(subjects, "by "+e.By)
	}
	line := fmt.Sprintf("%s  %-16s %s", formatCell(e.Time), e.Kind, strings.Join(subjects, " "))
	if e.Message != "" {
		line += ": " + e.Message
	}
	return messages.Printable(line)
}
