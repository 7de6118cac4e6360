package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/sim/trace"
)

func newAppExportCommand() *cobra.Command {
	var startTime time.Time
	cmd := &cobra.Command{
		Use: "export", Short: "Print the ended jobs as a trace for heddle sim, one JSON object per line", Args: cobra.NoArgs,
		Example: "  heddle app export --since 7d > history.jsonl",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			jobs, err := trace.Export(cmd.Context(), c, startTime, cmd.OutOrStdout())
			if err == nil {
				printNoticef(cmd, "exported %s", formatCount(jobs, "job"))
			}
			return err
		}),
	}
	addTimeFlag(cmd, &startTime, "since", "export only jobs submitted at or after this time")
	return cmd
}
