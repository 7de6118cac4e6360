package main

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func newAppRequeueCommand() *cobra.Command {
	var taskList string
	cmd := &cobra.Command{
		Use: "requeue ID", Short: "Stop running tasks, and run them again without using a retry",
		Args: validateArguments, Example: "  heddle app requeue app-12\n  heddle app requeue app-12 --task 3,5-7",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			// A task that requeues itself gets SIGTERM, possibly before this process has read the response.
			signal.Ignore(syscall.SIGTERM)
			return c.Requeue(cmd.Context(), client.AppID(args[0]), taskList)
		}),
	}
	addIndexListFlag(cmd, &taskList, "requeue only the tasks with these indices, such as 3,5-7")
	return cmd
}

// addIndexListFlag adds --task, which validates a list of task indices and stores it in target.
func addIndexListFlag(cmd *cobra.Command, target *string, usage string) {
	cmd.Flags().Var(&flagValue{typeName: "LIST", set: func(flagText string) error {
		if *target != "" {
			flagText = *target + "," + flagText
		}
		*target = flagText
		_, err := messages.ParseIndexList(flagText)
		return err
	}}, "task", usage)
}
