package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// warnOfEmptyPartition prints a warning if partition is neither the default one nor among populatedPartitions.
func warnOfEmptyPartition(cmd *cobra.Command, partition string, populatedPartitions []string) {
	if partition != "" && partition != "default" && !slices.Contains(populatedPartitions, partition) {
		printNoticef(cmd, "warning: partition %q has no nodes; `heddle node list` shows each node's partition", partition)
	}
}

func newQueueListCommand() *cobra.Command {
	var partition string
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the queues, with their usage, demand and share",
		Args:    cobra.NoArgs,
		Example: "  heddle queue list\n  heddle queue list --partition gpu",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			list, err := c.Queues(cmd.Context(), partition)
			if err != nil {
				return err
			}
			warnOfEmptyPartition(cmd, partition, list.Partitions)
			heading := "PATH STATE WEIGHT RUNNING/WAITING USED RESERVED PENDING SHARE MIN MAX"
			return printList(cmd, list.Queues, heading, func(q client.Queue) []any {
				jobCounts := fmt.Sprintf("%d/%d", q.RunningApps, q.PendingApps)
				return []any{
					q.Path, q.State, q.Weight, jobCounts, q.Used, q.Reserved, q.Pending, q.Share, q.Min,
					formatQueueMax(&q, list.Total),
				}
			})
		}),
	}
	addPartitionViewFlag(cmd, &partition)
	return cmd
}

// formatQueueMax formats q.Max, with an explicit zero for each resource in total that q may not use.
func formatQueueMax(q *client.Queue, total client.Resources) string {
	if q.IsBarred {
		return "no access"
	}
	maxAmounts, totalAmounts := listAmounts(q.Max), listAmounts(total)
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(totalAmounts)) {
		if totalAmounts[name] > 0 && maxAmounts[name] == 0 {
			parts = append(parts, name+"=0")
		}
	}
	if maxText := q.Max.String(); maxText != (client.Resources{}).String() || parts == nil {
		parts = slices.Insert(parts, 0, maxText)
	}
	return strings.Join(parts, " ")
}

func listAmounts(resources client.Resources) map[string]float64 {
	amounts := map[string]float64{"cpu": resources.CPU, "mem": float64(resources.MemMiB), "gpu": float64(resources.GPU)}
	for name, amount := range resources.Custom {
		amounts[name] = float64(amount)
	}
	return amounts
}

func addPartitionViewFlag(cmd *cobra.Command, partition *string) {
	cmd.Flags().StringVar(partition, "partition", "", "show the values for the partition with this `NAME`")
}

func newQueueCloseCommand() *cobra.Command {
	return &cobra.Command{
		Use: "close PATH", Short: "Close a queue and its descendants to new jobs; existing jobs continue", Args: validateArguments,
		Example: "  heddle queue close etl.adhoc",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.CloseQueue(cmd.Context(), args[0])
		}),
	}
}

func newQueueOpenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "open PATH", Short: "Reopen a queue to new jobs", Args: validateArguments,
		Example: "  heddle queue open etl.adhoc",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.OpenQueue(cmd.Context(), args[0])
		}),
	}
}
