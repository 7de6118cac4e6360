package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
)

// newStopKeepersCommand returns the command that the agent's systemd unit runs when the machine shuts down.
func newStopKeepersCommand() *cobra.Command {
	return &cobra.Command{
		Use: "stop-keepers", Short: "Drain the tasks of the agent in $HEDDLE_DATA_DIR and wait until its keepers have exited",
		Example: "  HEDDLE_DATA_DIR=/var/lib/heddle/agent heddle systemd stop-keepers", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return keeper.StopAllKeepers(cmd.Context(), os.Getenv("HEDDLE_DATA_DIR"))
		},
	}
}
