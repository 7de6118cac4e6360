package main

import (
	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func newAppRetryCommand() *cobra.Command {
	var includesDependents bool
	var options client.RetryOptions
	cmd := &cobra.Command{
		Use: "retry ID", Short: "Rerun a job's unsuccessful tasks under the same job ID", Args: validateArguments,
		Example: "  heddle app retry app-12 && heddle wait app-12\n  heddle app retry app-12 --dependents",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			id := client.AppID(args[0])
			if includesDependents && options != (client.RetryOptions{}) {
				return newUsageErrorf("--dependents conflicts with --task and --hold; pass only one of them")
			}
			if cmd.Flags().Changed("task") && options.Tasks == "" {
				return newUsageErrorf("--task is empty; pass indices such as 3,5-7")
			}
			if includesDependents {
				return retryWithDependents(cmd, c, id)
			}
			if err := c.RetryTasks(cmd.Context(), id, options); err != nil {
				return err
			}
			return printResult(cmd, client.Submission{ID: id, Existing: true}, func(t *table) { t.writeRow(args[0]) })
		}),
	}
	cmd.Flags().BoolVar(&includesDependents, "dependents", false,
		"also retry, transitively, the jobs that were cancelled because of it")
	cmd.Flags().StringVar(&options.Tasks, "task", "", "retry only the tasks in this `LIST`, such as 3,5-7")
	cmd.Flags().BoolVar(&options.Hold, "hold", false, "also hold the job, so that no task starts until it is released")
	return cmd
}

// retryWithDependents prints the ID of each retried job, and fails if a dependent could not be retried.
func retryWithDependents(cmd *cobra.Command, c *client.Client, id client.AppID) error {
	result, err := c.RetryWithDependents(cmd.Context(), id)
	if err != nil {
		return err
	}
	err = printResult(cmd, result, func(t *table) {
		for _, retriedID := range result.Retried {
			t.writeRow(retriedID)
		}
	})
	for _, skippedJob := range result.Skipped {
		printNoticef(cmd, "%s was not retried: %s", skippedJob.ID, skippedJob.Reason)
	}
	if err == nil && len(result.Skipped) > 0 {
		return exitStatus(exitFailed)
	}
	return err
}
