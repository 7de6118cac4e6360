package main

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/jobfile"
)

func newAppMoveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "move ID QUEUE", Short: "Move a job, with its allocations, to another queue", Args: validateArguments,
		Example: "  heddle app move app-12 etl.adhoc",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.Move(cmd.Context(), client.AppID(args[0]), args[1])
		}),
	}
}

func newAppPriorityCommand() *cobra.Command {
	return &cobra.Command{
		Use: "priority ID N", Short: "Change a job's priority; higher priorities are scheduled first", Args: validateArguments,
		Example: "  heddle app priority app-12 10\n  heddle app priority app-12 -5",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			priority, err := strconv.ParseInt(args[1], 10, 32)
			if err != nil {
				return newUsageErrorf("%q is not a priority; use an integer between -2147483648 and 2147483647", args[1])
			}
			return c.SetPriority(cmd.Context(), client.AppID(args[0]), int32(priority))
		}),
	}
}

// escapeNegativePriority moves a negative N of `app priority ID N` after "--", so that it is not parsed as a flag.
func escapeNegativePriority(args []string) []string {
	if index := slices.Index(args, "priority"); index < 1 || args[index-1] != "app" || slices.Contains(args, "--") {
		return args
	}
	index := slices.IndexFunc(args, regexp.MustCompile(`^-\d+$`).MatchString)
	if index < 0 {
		return args
	}
	return slices.Concat(args[:index], args[index+1:], []string{"--", args[index]})
}

func newAppResizeCommand() *cobra.Command {
	var task int32
	var resizedJob client.Job
	cmd := &cobra.Command{
		Use: "resize ID", Short: "Resize a running task: shrink immediately, grow when its node has free capacity",
		Example: "  heddle app resize app-12 --task 0 --cpu 4 --mem 16G",
		Args: func(cmd *cobra.Command, args []string) error {
			var err error
			if size := resizedJob.Resources; size.CPU == 0 && size.MemMiB == 0 && size.Custom == nil {
				err = errors.New("no new size specified; pass --cpu, --mem or both")
			}
			return cmp.Or(validateArguments(cmd, args), err)
		},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return c.Resize(cmd.Context(), client.AppID(args[0]), task, resizedJob.Resources)
		}),
	}
	cmd.Flags().Int32Var(&task, "task", 0, "the task's index `N` (default 0)")
	usages := map[string]string{
		"cpu":      "the task's new core count",
		"mem":      "the task's new memory size",
		"resource": "the task's new amount of a custom resource (repeatable)",
	}
	for _, setting := range jobfile.Settings {
		if usage, isResizable := usages[setting.Name]; isResizable {
			set := func(value string) error { return setting.Set(&resizedJob, value) }
			cmd.Flags().Var(&flagValue{typeName: setting.Value, set: set}, setting.Name, usage)
		}
	}
	return cmd
}
