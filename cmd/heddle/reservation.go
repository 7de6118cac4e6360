package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
	"github.com/heddle-scheduler/heddle/messages"
)

func newReservationCreateCommand() *cobra.Command {
	var request client.ReservationRequest
	cmd := &cobra.Command{
		Use: "create NAME --start TIME --duration DURATION", Args: validateArguments,
		Short: "Reserve nodes for a maintenance window, a user or a group",
		Example: "  heddle reservation create kernel --start '2030-01-31 08:00' --duration 2h --all-nodes --maintenance\n" +
			"  heddle reservation create course --start 1d --duration 3h --node worker-1,worker-2 --for @students",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			request.Name = args[0]
			reservation, err := c.CreateReservation(cmd.Context(), request)
			if err != nil {
				return err
			}
			if reservation.OverlappingTasks > 0 {
				cmd.PrintErrf("heddle: %s may still run at the start, and will then be stopped as by a drain (%s)\n",
					formatCount(reservation.OverlappingTasks, "task"), messages.FormatList(reservation.OverlappingJobs))
			}
			return printResult(cmd, reservation, func(t *table) {
				t.writeLinef("reserved %s from %s to %s", formatCount(reservation.NodeCount, "node"),
					formatCell(reservation.Start), formatCell(reservation.End))
			})
		}),
	}
	flags := cmd.Flags()
	flags.Var(&flagValue{typeName: "TIME", set: func(flagText string) (err error) {
		request.Start, err = jobfile.ParseStartTime(flagText)
		return err
	}}, "start", "the start, such as '2030-01-31 12:00', 2h for two hours from now, or now")
	addDurationFlag(cmd, (*time.Duration)(&request.Duration), "duration", "the length of the reservation")
	flags.StringSliceVar(&request.Nodes, "node", nil, "reserve the node with this `NAME`; repeatable")
	flags.StringVar(&request.Partition, "partition", "", "reserve every node of this `PARTITION`")
	flags.BoolVar(&request.AllNodes, "all-nodes", false, "reserve every node")
	flags.BoolVar(&request.Maintenance, "maintenance", false, "admit only admins' jobs with --reservation")
	flags.StringVar(&request.For, "for", "", "admit the jobs with --reservation of this `USER|@GROUP`")
	flags.StringVar(&request.Reason, "reason", "", "the `TEXT` that users see")
	for _, name := range []string{"start", "duration"} {
		_ = cmd.MarkFlagRequired(name) // MarkFlagRequired fails only for an undefined flag.
	}
	return cmd
}

func newReservationListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the advance reservations", Args: cobra.NoArgs,
		Example: "  heddle reservation list",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			reservations, err := c.Reservations(cmd.Context())
			if err != nil {
				return err
			}
			heading := "NAME STATE START END FOR NODES OVERLAPPING REASON"
			return printList(cmd, reservations, heading, func(r client.Reservation) []any {
				return []any{
					r.Name, map[bool]string{false: "pending", true: "active"}[r.Active], r.Start, r.End,
					cmp.Or(r.For, "maintenance"), formatReservedNodes(&r), r.OverlappingTasks, r.Reason,
				}
			})
		}),
	}
}

func newReservationDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use: "delete NAME", Aliases: []string{"rm"}, Short: "Delete an advance reservation, and release its nodes",
		Args: validateArguments, Example: "  heddle reservation delete kernel",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.DeleteReservation(cmd.Context(), args[0])
		}),
	}
}

func formatReservedNodes(r *client.Reservation) string {
	const maxListedNodes = 4
	switch {
	case r.AllNodes:
		return "all"
	case r.Partition != "":
		return "partition " + r.Partition
	case len(r.Nodes) > maxListedNodes:
		return fmt.Sprintf("%s and %d more", strings.Join(r.Nodes[:maxListedNodes], ","), len(r.Nodes)-maxListedNodes)
	}
	return strings.Join(r.Nodes, ",")
}

func formatNodeReservation(r *client.NodeReservation) string {
	description := fmt.Sprintf("%s (%s) from %s to %s", r.Name, cmp.Or(r.For, "maintenance"), formatCell(r.Start),
		formatCell(r.End))
	if r.Reason != "" {
		description += ": " + r.Reason
	}
	return description
}

// formatNodeReason returns the reason for which node is unschedulable, or else its first advance reservation.
func formatNodeReason(node *client.Node) string {
	if node.Reason == "" && len(node.Reservations) > 0 {
		return "reservation " + formatNodeReservation(&node.Reservations[0])
	}
	return localizeTimes(node.Reason)
}
