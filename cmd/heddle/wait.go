package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
	"github.com/heddle-scheduler/heddle/messages"
)

func newWaitCommand() *cobra.Command {
	timeout := messages.Never
	cmd := &cobra.Command{
		Use: "wait ID...", Short: "Wait for jobs to end; exit 0 if all succeeded", Args: validateArguments,
		Example: "  heddle wait app-12 app-13 --timeout 1h",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			apps, err := waitForJobs(cmd.Context(), c, args, timeout)
			if err != nil {
				return err
			}
			var status error
			for _, app := range apps {
				if !app.State.Ended() {
					printNoticef(cmd, "%s is still %s after %s (%s), and was not cancelled; see `heddle why %[1]s`",
						app.ID, app.State, messages.FormatDuration(timeout), formatTaskCounts(app.Counts))
				} else if app.State != client.Succeeded {
					printNoticef(cmd, "%s", formatFinalState(app))
				}
				if app.State != client.Succeeded {
					status = exitStatus(exitFailed)
				}
			}
			return cmp.Or(printResult(cmd, apps, func(*table) {}), status)
		}),
	}
	addDurationFlag(cmd, &timeout, "timeout", "stop waiting after this duration, and exit 1")
	return cmd
}

// waitForJobs returns the jobs in ids after every job has ended, or in their current state when timeout expires.
func waitForJobs(ctx context.Context, c *client.Client, ids []string, timeout time.Duration) (apps []client.App, err error) {
	deadline := time.Now().Add(timeout)
	// Fetch every job first, so that an unknown ID fails before the wait for the earlier jobs.
	apps, err = parallel.Map(ctx, ids, func(ctx context.Context, id string) (client.App, error) {
		return c.AwaitChange(ctx, client.AppID(id), "")
	})
	if err != nil {
		return nil, err
	}
	return parallel.Map(ctx, apps, func(ctx context.Context, app client.App) (client.App, error) {
		if app.State.Ended() {
			return app, nil
		}
		timeoutCtx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		endedApp, err := c.Wait(timeoutCtx, app.ID)
		if err != nil && timeoutCtx.Err() != nil {
			return c.AwaitChange(ctx, app.ID, "")
		}
		return endedApp, err
	})
}

func newWhyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "why ID", Short: "Explain why a job is pending, and estimate its start time", Args: validateArguments,
		Example: "  heddle why app-12",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			explanation, err := c.Why(cmd.Context(), client.AppID(args[0]))
			if err != nil {
				return err
			}
			app, err := c.AwaitChange(cmd.Context(), client.AppID(args[0]), "")
			if err != nil {
				return err
			}
			return printResult(cmd, explanation, func(t *table) { describeWait(t, app, explanation) })
		}),
	}
}

func describeWait(t *table, app client.App, explanation client.Explanation) {
	switch {
	case app.State.Ended():
		t.writeLinef("%s", formatFinalState(app))
		for _, reason := range explanation.Reasons {
			t.writeLinef("  %s: %s", reason.Code, localizeTimes(reason.Message))
		}
	case len(explanation.Reasons) == 0:
		t.writeLinef("%s is %s (%s), and nothing blocks it", app.ID, app.State, formatTaskCounts(app.Counts))
	default:
		t.writeLinef("%s is %s (%s), and waits:", app.ID, app.State, formatTaskCounts(app.Counts))
		for _, reason := range explanation.Reasons {
			t.writeLinef("  %s: %s", reason.Code, localizeTimes(reason.Message))
		}
		t.writeLinef("Estimated start: %s", formatEstimatedStart(explanation))
	}
}
