package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/parallel"
	"github.com/heddle-scheduler/heddle/messages"
)

// cancelFlags are the flags of heddle cancel.
type cancelFlags struct {
	selectsOwnJobs, shouldWait bool
	query                      client.AppQuery
	taskList                   string
}

func newCancelCommand() *cobra.Command {
	var flags cancelFlags
	cmd := &cobra.Command{
		Use: "cancel ID...", Short: "Cancel jobs or tasks: SIGTERM, then SIGKILL after their grace period",
		Example: `  heddle cancel app-12 app-13
  heddle cancel app-12 --task 3,5-7
  heddle cancel --mine --wait
  heddle cancel --user alice --queue etl`,
		Args: func(cmd *cobra.Command, args []string) error {
			if flags.hasFilter() {
				return nil // The wrapper of Args would replace the errors of checkConflicts with "ID is missing".
			}
			return validateArguments(cmd, args)
		},
		PreRunE: flags.checkConflicts,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, ids []string) (err error) {
			if flags.hasFilter() {
				ids, err = flags.listJobs(cmd.Context(), c)
				if err != nil {
					return err
				}
			}
			switch {
			case len(ids) > 0:
			case flags.selectsOwnJobs && flags.query.Queue == "":
				printNoticef(cmd, "you have no live jobs")
			default:
				printNoticef(cmd, "no live job matches")
			}
			return flags.cancelJobs(cmd, c, ids)
		}),
	}
	addIndexListFlag(cmd, &flags.taskList, "cancel only the tasks with these indices, such as 3,5-7")
	cmd.Flags().BoolVar(&flags.selectsOwnJobs, "mine", false, "cancel all your live jobs")
	cmd.Flags().StringVar(&flags.query.User, "user", "", "cancel the live jobs of `USER`")
	cmd.Flags().StringVar(&flags.query.Queue, "queue", "", "cancel the live jobs in `QUEUE` and its descendants")
	cmd.Flags().BoolVar(&flags.shouldWait, "wait", false, "wait until the cancelled tasks have exited")
	return cmd
}

func (f *cancelFlags) hasFilter() bool {
	return f.selectsOwnJobs || f.query.User != "" || f.query.Queue != ""
}

func (f *cancelFlags) checkConflicts(cmd *cobra.Command, args []string) error {
	for _, name := range []string{"user", "queue"} {
		// An unset shell variable must not widen the selection.
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty; specify a name", name)
		}
	}
	switch {
	case !f.hasFilter():
	case f.selectsOwnJobs && len(args) > 0:
		return fmt.Errorf("--mine conflicts with the job ID %q; pass either --mine or job IDs", args[0])
	case len(args) > 0:
		return fmt.Errorf("--user and --queue conflict with the job ID %q; pass either them or job IDs", args[0])
	case f.selectsOwnJobs && f.query.User != "":
		return errors.New("--mine conflicts with --user; pass only one of them")
	case f.taskList != "":
		return errors.New("--task requires job IDs, and conflicts with --mine, --user and --queue")
	}
	return nil
}

func (f *cancelFlags) listJobs(ctx context.Context, c *client.Client) (ids []string, err error) {
	query := f.query
	if f.selectsOwnJobs {
		status, err := c.Status(ctx)
		if err != nil {
			return nil, err
		}
		query.User = status.User
	}
	for app, err := range c.StreamApps(ctx, query) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, string(app.ID))
	}
	return ids, nil
}

func (f *cancelFlags) sendCancellation(ctx context.Context, c *client.Client, id client.AppID) (client.App, error) {
	if f.taskList != "" {
		return c.CancelTasks(ctx, id, f.taskList)
	}
	return c.Cancel(ctx, id)
}

// waitForExit returns the job once the cancelled tasks of app have exited.
func (f *cancelFlags) waitForExit(ctx context.Context, c *client.Client, app client.App) (client.App, error) {
	if f.taskList == "" {
		return c.Wait(ctx, app.ID)
	}
	cancelledTasks, err := messages.ParseIndexList(f.taskList)
	if err != nil {
		return app, err
	}
	isCancelled := func(task client.Task) bool { return cancelledTasks.Contains(messages.TaskIndex(task.Index)) }
	query := client.TaskQuery{State: client.Running, Limit: client.MaxPage}
	for {
		runningTasks, err := client.Collect(c.Tasks(ctx, app.ID, query), 0)
		if err != nil {
			return app, err
		}
		if !slices.ContainsFunc(runningTasks, isCancelled) {
			return c.AwaitChange(ctx, app.ID, "")
		}
		app, err = c.AwaitChange(ctx, app.ID, app.Version)
		if err != nil {
			return app, err
		}
	}
}

// cancelJobs cancels the jobs in ids. A not-found or forbidden error for one job does not stop the others.
func (f *cancelFlags) cancelJobs(cmd *cobra.Command, c *client.Client, ids []string) error {
	type response struct {
		app       client.App
		rejection error
	}
	responses, err := parallel.Map(cmd.Context(), ids, func(ctx context.Context, id string) (response, error) {
		app, err := f.sendCancellation(ctx, c, client.AppID(id))
		if code := client.CodeOf(err); code == client.CodeNotFound || code == client.CodeForbidden {
			return response{rejection: err}, nil
		}
		return response{app: app}, err
	})
	if err != nil {
		return err
	}
	apps, status := []client.App{}, error(nil)
	for _, r := range responses {
		switch app := r.app; {
		case r.rejection != nil:
			printNoticef(cmd, "%v", r.rejection)
			status = exitStatus(exitFailed)
			continue
		case app.State.Ended() && app.State != client.Cancelled && (f.taskList == "" || app.Counts.Cancelled == 0):
			printNoticef(cmd, "%s had already %s", app.ID, app.State)
		}
		apps = append(apps, r.app)
	}
	apps, err = parallel.Map(cmd.Context(), apps, func(ctx context.Context, app client.App) (client.App, error) {
		if !f.shouldWait || app.State.Ended() {
			return app, nil
		}
		return f.waitForExit(ctx, c, app)
	})
	if err != nil {
		return err
	}
	return cmp.Or(printResult(cmd, apps, func(*table) {}), status)
}
