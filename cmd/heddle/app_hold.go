package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
)

func newAppHoldCommand() *cobra.Command {
	return &cobra.Command{
		Use: "hold ID...", Short: "Prevent jobs from starting tasks; their running tasks continue",
		Args: validateArguments, Example: "  heddle app hold app-12",
		RunE: applyToEachJob(parallel.ForEach, (*client.Client).Hold),
	}
}

func newAppReleaseCommand() *cobra.Command {
	return &cobra.Command{
		Use: "release ID...", Short: "Let held jobs start tasks",
		Args: validateArguments, Example: "  heddle app release app-12",
		// A released job may start at once, so it must not overtake an earlier argument.
		RunE: applyToEachJob(parallel.ForEachInOrder, (*client.Client).Release),
	}
}

// applyToEachJob returns a command that calls updateJob for each argument, even after an error.
func applyToEachJob(
	forEach func([]string, func(string) error) error,
	updateJob func(*client.Client, context.Context, client.AppID) error,
) func(*cobra.Command, []string) error {
	return withClient(func(cmd *cobra.Command, c *client.Client, ids []string) error {
		return forEach(ids, func(id string) error { return updateJob(c, cmd.Context(), client.AppID(id)) })
	})
}
