package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func newSubmitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "submit [flags] -- COMMAND [ARG...]", Short: "Submit a job, and print its ID", Args: cobra.ArbitraryArgs,
		Long: "Submit a job, and print its ID. The command is an argument list, and is not interpreted by a shell.",
		Example: `  heddle submit --cpu 4 --mem 8G --timeout 2h -- ./train.sh
  heddle submit --tasks 1000 --max-parallel 50 -- sh -c 'convert in/$HEDDLE_TASK_INDEX.png out/$HEDDLE_TASK_INDEX.jpg'
  heddle submit --after "$(heddle submit -f extract.yaml)" -f load.yaml`,
	}
	cmd.Flags().SetInterspersed(false)
	flags := addJobFlags(cmd)
	dryRun := addDryRunFlag(cmd)
	addIgnoreSbatchFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, err := flags.buildJob(args)
		if err != nil {
			return err
		}
		if err := checkSbatchDirectives(cmd, job); err != nil {
			return err
		}
		warnAboutJob(cmd, job, args)
		return withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if *dryRun {
				return printForecast(cmd, c, job)
			}
			return submitJob(cmd, c, job)
		})(cmd, args)
	}
	return cmd
}

func addDryRunFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "print where and when the job would start, without submitting it")
}

func submitJob(cmd *cobra.Command, c *client.Client, job client.Job) error {
	submission, err := c.SubmitAndWarn(cmd.Context(), job)
	if err != nil {
		return err
	}
	if err := printResult(cmd, submission, func(t *table) { t.writeRow(submission.ID) }); err != nil {
		return fmt.Errorf("%s was submitted, but its ID could not be printed: %w", submission.ID, err)
	}
	if submission.Existing {
		printExistingJobNotice(cmd, submission.ID)
	}
	for _, warning := range submission.Warnings {
		printNoticef(cmd, "warning: %s is accepted, but waits: %s", submission.ID, warning)
	}
	return nil
}

func printExistingJobNotice(cmd *cobra.Command, id client.AppID) {
	printNoticef(cmd, "%s already has this key, so nothing new was submitted", id)
}

func printForecast(cmd *cobra.Command, c *client.Client, job client.Job) error {
	dryRun, err := c.DryRun(cmd.Context(), job)
	if err != nil {
		return err
	}
	return printResult(cmd, dryRun, func(t *table) {
		t.writeField("Queue", dryRun.Job.Queue)
		t.writeField("Tasks", fmt.Sprintf("%d, each with %s", dryRun.Job.Tasks, dryRun.Job.Resources))
		if dryRun.Job.Timeout != 0 {
			t.writeField("Timeout", dryRun.Job.Timeout)
		}
		t.writeUploads(dryRun.Job.Script, dryRun.Job.Uploads)
		t.writeImage(&dryRun.Job)
		t.writeField("Start", formatEstimatedStart(dryRun.Explanation))
		t.writeField("Nodes", dryRun.Nodes)
		for _, reason := range dryRun.Reasons {
			t.writeField("Waits", localizeTimes(reason.Message))
		}
	})
}
