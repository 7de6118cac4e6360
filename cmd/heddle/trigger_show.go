package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/actors/trigger/cron"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
)

// convertToZone returns t in the time zone called name, or in UTC if the zone cannot be loaded.
func convertToZone(t time.Time, name string) time.Time {
	zone, _ := cron.LoadZone(name)
	return t.In(cmp.Or(zone, time.UTC))
}

func getTriggerState(t client.TriggerStatus) string {
	switch {
	case t.Problem != "":
		return "failed"
	case *t.Paused:
		return "paused"
	case t.Suspended:
		return "suspended"
	case t.Next == nil && t.Open == 0:
		return "finished"
	}
	return "active"
}

// formatSchedule returns the schedule of t, with the zone also where it is the default.
func formatSchedule(t *client.TriggerStatus) string {
	if t.Cron != "" && t.TZ == "" {
		return t.Schedule + " (UTC)"
	}
	return localizeTimes(t.Schedule)
}

func newTriggerListCommand() *cobra.Command {
	query := client.TriggerQuery{Limit: client.MaxPage}
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List your triggers; an admin sees all triggers", Args: cobra.NoArgs,
		Example: "  heddle trigger list\n  heddle trigger list --user alice --search backup",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			triggers, err := client.Collect(c.Triggers(cmd.Context(), query), 0)
			if err != nil {
				return err
			}
			return printList(cmd, triggers, "NAME OWNER STATE SCHEDULE NEXT LAST LAST-SUCCESS", func(t client.TriggerStatus) []any {
				var lastState client.State
				if len(t.Recent) > 0 {
					lastState = t.Recent[len(t.Recent)-1].Outcome
				}
				return []any{t.Name, t.Owner, getTriggerState(t), formatSchedule(&t), t.Next, lastState, t.LastSuccess}
			})
		}),
	}
	cmd.Flags().StringVar(&query.Owner, "user", "", "filter by owning `USER`")
	cmd.Flags().StringVar(&query.Search, "search", "", "list only triggers whose name contains `TEXT`")
	return cmd
}

func newTriggerShowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "show NAME", Short: "Describe a trigger and its job", Args: validateArguments, Example: "  heddle trigger show nightly",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			status, err := c.Trigger(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return printResult(cmd, status, func(t *table) {
				t.writeField("Name", status.Name)
				t.writeField("Owner", status.Owner)
				t.writeField("State", getTriggerState(status))
				t.writeField("Problem", status.Problem)
				t.writeField("Schedule", formatSchedule(&status))
				t.writeField("Next", status.Next)
				t.writeField("Last success", status.LastSuccess)
				t.writeField("Every node", formatNonZeroValue(status.EveryNode))
				t.writeField("Overlap", status.Overlap)
				t.writeField("Misfire", status.Misfire)
				t.writeField("Deadline", formatNonZeroValue(status.Deadline))
				t.writeField("Late after", formatNonZeroValue(status.LateAfter))
				t.writeField("Set", status.Set)
				t.writeField("Queue", status.Job.Queue)
				describeJob(t, status.Job)
			})
		}),
	}
}

func newTriggerHistoryCommand() *cobra.Command {
	var runCount uint16
	cmd := &cobra.Command{
		Use: "history NAME", Short: "List the outcome of each due time, oldest first", Args: validateArguments,
		Example: "  heddle trigger history nightly\n  heddle trigger history nightly --last 1 --json",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			runs, err := c.TriggerHistory(cmd.Context(), args[0], int(runCount))
			if err != nil {
				return err
			}
			return printList(cmd, runs, "DUE OUTCOME JOB NODE RELEASED-BY REASON", func(run client.Run) []any {
				dueCell, notes := formatCell(run.Due), []string{}
				if run.Through != nil {
					dueCell += " to " + formatCell(run.Through)
				}
				if run.Manual {
					notes = append(notes, "fired manually")
				}
				if run.Late {
					notes = append(notes, "late")
				}
				if run.Reason != "" {
					notes = append(notes, localizeTimes(run.Reason))
				}
				return []any{dueCell, run.Outcome, run.App, run.Node, run.ReleasedBy, strings.Join(notes, "; ")}
			})
		}),
	}
	cmd.Flags().Uint16Var(&runCount, "last", 0, "list only the newest `N` runs")
	return cmd
}

func newTriggerNextCommand() *cobra.Command {
	const maxCount = 100_000
	var expressionText, zoneName, startTimeText string
	var count int
	cmd := &cobra.Command{
		Use: "next --cron EXPR", Short: "Print the next times of a cron expression; needs no cluster", Args: cobra.NoArgs,
		Example: "  heddle trigger next --cron '30 2 * * *' --tz America/New_York --after 2030-03-09 --count 3\n" +
			"  heddle trigger next --cron '0 0 18 LW * ?'",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if expressionText == "" {
				return newUsageErrorf("--cron is missing; pass a quoted expression, such as '0 9 * * mon-fri'")
			}
			if count < 1 || count > maxCount {
				return newUsageErrorf("--count is %d; use a number from 1 to %d", count, maxCount)
			}
			expression, parseErr := cron.Parse(expressionText)
			zone, err := cron.LoadZone(zoneName)
			dueTime := time.Now()
			if startTimeText != "" {
				dueTime, err = jobfile.ParseTime(startTimeText, zoneName)
			}
			if err := cmp.Or(parseErr, err); err != nil {
				return wrapUsageError(err)
			}
			times := []string{}
			for dueTime = expression.Next(dueTime, zone); !dueTime.IsZero() &&
				len(times) < count; dueTime = expression.Next(dueTime, zone) {
				times = append(times, dueTime.Format(time.RFC3339))
			}
			if len(times) == 0 {
				printNoticef(cmd, "%q will never fire: no later date up to the end of %d matches it", expressionText,
					cron.LastYear)
			}
			return printResult(cmd, times, func(t *table) {
				for _, line := range times {
					t.writeRow(line)
				}
			})
		},
	}
	cmd.Flags().StringVar(&expressionText, "cron", "",
		"the `EXPR`: five fields of Unix cron, a macro such as @daily, or six or seven fields of Quartz")
	cmd.Flags().StringVar(&zoneName, "tz", "", "the time `ZONE`, such as Europe/Berlin (default UTC)")
	cmd.Flags().StringVar(&startTimeText, "after", "", "start after this `TIME`, such as 2030-01-31T12:00:00Z (default now)")
	cmd.Flags().IntVar(&count, "count", 5, "print `N` times")
	return cmd
}
