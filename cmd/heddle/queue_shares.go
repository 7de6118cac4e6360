package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func newQueueSharesCommand() *cobra.Command {
	var partition string
	cmd := &cobra.Command{
		Use: "shares [PATH]", Short: "List each queue's and user's entitlement, usage, rank and budget",
		Args:    validateArguments,
		Example: "  heddle queue shares\n  heddle queue shares etl --partition gpu",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			shares, err := c.Shares(cmd.Context(), strings.Join(args, ""), partition)
			if err != nil {
				return err
			}
			if partition != "" {
				list, err := c.Queues(cmd.Context(), partition)
				if err != nil {
					return err
				}
				warnOfEmptyPartition(cmd, partition, list.Partitions)
			}
			heading := "QUEUE USER WEIGHT ENTITLEMENT USAGE DECAYED STANDING RANK BUDGET"
			return printList(cmd, shares, heading, func(share client.Share) []any {
				var budgets []string
				for _, budget := range share.Budgets {
					budgets = append(budgets, formatBudget(budget))
				}
				return []any{
					share.Queue, share.User, share.Weight, formatShare(share.Entitlement), formatShare(share.Usage),
					formatShare(share.DecayedUsage), fmt.Sprintf("%.3g", share.Standing), formatNonZeroValue(share.Rank),
					strings.Join(budgets, "; "),
				}
			})
		}),
	}
	addPartitionViewFlag(cmd, &partition)
	return cmd
}

// formatShare formats a fraction as a percentage. A positive fraction is never rounded to zero.
func formatShare(fraction float64) string {
	if fraction > 0 && fraction < 1e-4 {
		return "<0.01%"
	}
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%.2f", 100*fraction), "0"), ".") + "%"
}

// formatBudget returns text such as "40 of 100 core-hours (60 left) this month".
func formatBudget(budget client.Budget) string {
	var parts []string
	addHours := func(hours *client.BudgetHours, unit string) {
		if hours != nil {
			parts = append(parts, fmt.Sprintf("%s of %s %s (%s left)", messages.FormatHours(hours.Spent),
				messages.FormatHours(hours.Limit), unit, messages.FormatHours(hours.Remaining)))
		}
	}
	addHours(budget.CPUHours, "core-hours")
	addHours(budget.GPUHours, "GPU-hours")
	return strings.Join(parts, ", ") + " this " + budget.Period
}

func newQueueShowCommand() *cobra.Command {
	var partition string
	cmd := &cobra.Command{
		Use: "show PATH", Short: "Describe a queue, with the spending and remainder of its budget", Args: validateArguments,
		Example: "  heddle queue show etl\n  heddle queue show etl --json | jq .budget",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			list, err := c.Queues(cmd.Context(), partition)
			if err != nil {
				return err
			}
			path := string(messages.QueuePath(args[0]).GetFullPath())
			index := slices.IndexFunc(list.Queues, func(q client.Queue) bool { return q.Path == path })
			if index < 0 {
				return fmt.Errorf("unknown queue %.200q; pass a full path from `heddle queue list`", path)
			}
			return printResult(cmd, list.Queues[index], func(t *table) { describeQueue(t, list.Queues[index], list.Total) })
		}),
	}
	addPartitionViewFlag(cmd, &partition)
	return cmd
}

func describeQueue(t *table, q client.Queue, total client.Resources) {
	t.writeField("Path", q.Path)
	t.writeField("State", q.State)
	t.writeField("Policy", q.Policy)
	t.writeField("Weight", q.Weight)
	t.writeField("Jobs", fmt.Sprintf("%d running, %d pending", q.RunningApps, q.PendingApps))
	t.writeField("Used", q.Used)
	t.writeField("Reserved", q.Reserved)
	t.writeField("Pending", q.Pending)
	t.writeField("Share", q.Share)
	t.writeField("Min", q.Min)
	t.writeField("Max", formatQueueMax(&q, total))
	if q.Budget != nil {
		t.writeField("Budget", formatBudget(*q.Budget))
		t.writeField("Budget resets", q.Budget.PeriodEnd)
	}
	if budget := q.UserBudget; budget != nil {
		var limits []string
		if budget.CPUHours != nil {
			limits = append(limits, messages.FormatHours(*budget.CPUHours)+" core-hours")
		}
		if budget.GPUHours != nil {
			limits = append(limits, messages.FormatHours(*budget.GPUHours)+" GPU-hours")
		}
		t.writeField("User budget", fmt.Sprintf("%s each %s; spent by %d users (see `heddle queue shares %s`)",
			strings.Join(limits, ", "), budget.Period, budget.SpentUserCount, q.Path))
	}
}
