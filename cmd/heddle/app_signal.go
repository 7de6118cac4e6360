package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

func newAppSignalCommand() *cobra.Command {
	var tasks, target string
	cmd := &cobra.Command{
		Use: "signal ID SIGNAL", Short: "Send a signal to a job's running tasks", Args: validateArguments,
		Example: "  heddle app signal app-12 USR1\n  heddle app signal app-12 TERM --task 3,5-7 --target main",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, nameErr := messages.ParseSignalName(args[1])
			_, targetErr := messages.ParseSignalTarget(target)
			if err := cmp.Or(nameErr, targetErr); err != nil {
				return wrapUsageError(err)
			}
			request := client.SignalRequest{Signal: args[1], Target: client.SignalTarget(target), Tasks: tasks}
			return c.Signal(cmd.Context(), client.AppID(args[0]), request)
		}),
	}
	setTasks := func(flagText string) error {
		_, err := messages.ParseIndexList(flagText)
		tasks = flagText
		return err
	}
	cmd.Flags().Var(&flagValue{typeName: "LIST", set: setTasks}, "task",
		"only these tasks, such as 3,5-7 (default: all)")
	cmd.Flags().StringVar(&target, "target", "", "the processes of each task to signal: `all|main|steps` (default all)")
	return cmd
}

func newAppUpdateCommand() *cobra.Command {
	var timeout client.Duration
	cmd := &cobra.Command{
		Use: "update ID", Short: "Change the time limit of a job's pending and running tasks",
		Example: "  heddle app update app-12 --timeout 6h",
		Args: func(cmd *cobra.Command, args []string) error {
			var err error
			if timeout <= 0 {
				err = errors.New("no time limit specified; pass --timeout with a positive duration, or never")
			}
			return cmp.Or(validateArguments(cmd, args), err)
		},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.SetTimeout(cmd.Context(), client.AppID(args[0]), timeout)
		}),
	}
	setTimeout := func(flagText string) error { return timeout.UnmarshalText([]byte(flagText)) }
	cmd.Flags().Var(&flagValue{typeName: "DURATION", set: setTimeout}, "timeout",
		"the new time limit, measured from each task's start, or never")
	return cmd
}
