package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func newNodeListCommand() *cobra.Command {
	query := client.NodeQuery{Limit: client.MaxPage}
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the nodes", Args: cobra.NoArgs,
		Example: "  heddle node list\n  heddle node list --state lost",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			nodes, err := client.Collect(c.Nodes(cmd.Context(), query), 0)
			if err != nil {
				return err
			}
			heading := "NAME STATE RACK PARTITION TASKS USED RESERVED CAPACITY ISOLATION VERSION REASON"
			return printList(cmd, nodes, heading, func(n client.Node) []any {
				return []any{
					n.Name, n.State, n.Rack, n.Partition, n.Containers, n.Used, n.Reserved, n.Capacity,
					n.Isolation, n.Version, formatNodeReason(&n),
				}
			})
		}),
	}
	cmd.Flags().Var(&flagValue{typeName: "STATE", set: func(flagText string) error {
		states := []string{"ready", "draining", "drained", "unhealthy", "lost"}
		query.State = strings.ToLower(flagText)
		if !slices.Contains(states, query.State) {
			return fmt.Errorf("%q is not a valid node state; use one of %s", flagText, strings.Join(states, ", "))
		}
		return nil
	}}, "state", "filter by state: ready, draining, drained, unhealthy or lost")
	cmd.Flags().StringVar(&query.Partition, "partition", "", "filter by partition `NAME`")
	cmd.Flags().StringVar(&query.Search, "search", "", "list only nodes whose name, rack or KEY=VALUE label contains `TEXT`")
	return cmd
}

func newNodeShowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "show NAME", Short: "Describe a node", Args: validateArguments, Example: "  heddle node show worker-3",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			node, err := c.Node(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return printResult(cmd, node, func(t *table) {
				t.writeField("Name", node.Name)
				t.writeField("State", node.State)
				t.writeField("Reason", localizeTimes(node.Reason))
				if !node.DrainDeadline.IsZero() {
					t.writeField("Drain deadline", node.DrainDeadline)
				}
				for i := range node.Reservations {
					t.writeField("Reservation", formatNodeReservation(&node.Reservations[i]))
				}
				t.writeField("Hostname", node.Hostname)
				if node.YARNPort != 0 {
					t.writeField("YARN port", node.YARNPort)
				}
				t.writeField("Rack", node.Rack)
				t.writeField("Partition", node.Partition)
				t.writeField("Labels", formatPairs(node.Labels))
				t.writeField("Capacity", node.Capacity)
				t.writeField("Used", node.Used)
				t.writeField("Reserved", node.Reserved)
				t.writeField("Tasks", node.Containers)
				t.writeField("Isolation", node.Isolation)
				if node.RunsImages {
					t.writeField("Images", "yes, with "+node.OCIRuntime)
				} else {
					t.writeField("Images", "no: "+node.ImagesReason)
				}
				t.writeField("Version", node.Version)
				t.writeField("Lacks", node.MissingFeatures)
				t.writeField("Older keepers", node.OlderKeepers)
			})
		}),
	}
}

func newNodeDrainCommand() *cobra.Command {
	deadline, reason, shouldWait := messages.Never, "", false
	cmd := &cobra.Command{
		Use: "drain NAME", Short: "Stop scheduling new tasks on a node", Args: validateArguments,
		Example: "  heddle node drain worker-3\n  heddle node drain worker-3 --deadline 30m --wait && ssh worker-3 reboot",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			err := c.DrainWithReason(cmd.Context(), args[0], client.Duration(deadline), reason)
			for shouldWait && err == nil {
				var node client.Node
				node, err = c.Node(cmd.Context(), args[0])
				if err != nil || node.State == string(messages.NodeDrained) {
					break
				}
				if node.State != string(messages.NodeDraining) {
					return messages.Invalid("node %s is no longer draining: its state is %s", node.Name, node.State)
				}
				time.Sleep(200 * time.Millisecond)
			}
			return err
		}),
	}
	addDurationFlag(cmd, &deadline, "deadline", "stop and requeue the tasks still running after this duration")
	cmd.Flags().StringVar(&reason, "reason", "", "the `TEXT` that users see")
	cmd.Flags().BoolVar(&shouldWait, "wait", false, "wait until the node has no running tasks")
	return cmd
}

func newNodeResumeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resume NAME", Short: "Resume scheduling on a drained or unhealthy node", Args: validateArguments,
		Example: "  heddle node resume worker-3",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.Resume(cmd.Context(), args[0])
		}),
	}
}

func newNodeRelabelCommand() *cobra.Command {
	var partition string
	cmd := &cobra.Command{
		Use: "relabel NAME --partition PARTITION", Short: "Move a node, with its running tasks, to another partition",
		Args:    validateArguments,
		Example: "  heddle node relabel worker-3 --partition gpu\n  heddle node relabel worker-3 --partition default",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.Relabel(cmd.Context(), args[0], partition)
		}),
	}
	cmd.Flags().StringVar(&partition, "partition", "", "the node's new `PARTITION`; the value default selects the unnamed partition")
	_ = cmd.MarkFlagRequired("partition") // MarkFlagRequired fails only for an undefined flag.
	return cmd
}

func newNodeRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Aliases: []string{"rm"}, Args: validateArguments,
		Short:   "Remove a node and revoke its credential; its running tasks are lost",
		Example: "  heddle node drain worker-3 --wait && heddle node remove worker-3",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			// RemoveNode reports any error, and also revokes an unlisted node.
			node, _ := c.Node(cmd.Context(), args[0])
			if err := c.RemoveNode(cmd.Context(), args[0]); err != nil {
				return err
			}
			if !node.LeaseExpires.IsZero() {
				cmd.PrintErrf("heddle: node %s held a lease until %s, which now ends within --node-timeout; "+
					"a task that still executes there can overlap its next attempt\n",
					node.Name, formatCell(node.LeaseExpires))
			}
			return nil
		}),
	}
}
