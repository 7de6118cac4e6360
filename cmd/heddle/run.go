package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cmd/heddle/stdin"
)

const (
	// A shell reports exit status 128 plus the signal number for a process that a signal terminated.
	exitInterrupted = 128 + exitStatus(syscall.SIGINT)
	exitBrokenPipe  = 128 + exitStatus(syscall.SIGPIPE)

	initialExplainDelay, maxExplainDelay = 500 * time.Millisecond, time.Minute
	maxListedFailures                    = 5
)

// jobRunner runs one job in the foreground.
type jobRunner struct {
	cmd                  *cobra.Command
	client               *client.Client
	display              *jobDisplay
	isQuiet, prefixLines bool
	isStdinDisabled      bool
	// stdin is nil if standard input is not forwarded to the job.
	stdin stdin.Source
	// terminalCommand is the command of --pty, which runs as a step of an allocation.
	terminalCommand []string
}

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run [flags] -- COMMAND [ARG...]", Short: "Submit a job, stream its output, and wait until it ends",
		Args: cobra.ArbitraryArgs,
		Long: `Submit a job, stream its output, and wait until it ends. Ctrl-C cancels the job.
With one task the exit status is that task's; with several it is 1 if any did not succeed.
It is also 1 if output is missing, or if a task ran again after it had written to standard output.
A single task reads this command's standard input.
With --json the output goes to standard error, and the ended job to standard output.`,
		Example: `  heddle run -- hostname
  heddle run --pty --gpu 1 -- bash
  heddle run --tasks 100 --cpu 0.5 -- sh -c 'echo $HEDDLE_TASK_INDEX'
  ls *.log | sed 's/^/gzip /' | heddle run --local --commands -`,
	}
	r := &jobRunner{cmd: cmd}
	cmd.Flags().SetInterspersed(false)
	flags := addJobFlags(cmd)
	dryRun := addDryRunFlag(cmd)
	addIgnoreSbatchFlag(cmd)
	isLocal := cmd.Flags().Bool("local", false, "run on this machine, in a temporary cluster")
	cmd.Flags().BoolVarP(&r.isQuiet, "quiet", "q", false, "do not print the tasks' output")
	cmd.Flags().BoolVar(&r.prefixLines, "label", false, "prefix each line of output with its task's index")
	cmd.Flags().BoolVar(&r.isStdinDisabled, "no-stdin", false, "do not forward standard input; the task reads /dev/null")
	hasTerminal := cmd.Flags().Bool("pty", false, "run the command on an interactive terminal")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, err := flags.buildJob(args)
		if err != nil {
			return err
		}
		if err := checkSbatchDirectives(cmd, job); err != nil {
			return err
		}
		warnAboutJob(cmd, job, args)
		prepareJob := r.requestStreams
		if *hasTerminal {
			prepareJob = r.requestTerminal
		}
		if err := prepareJob(&job); err != nil {
			return err
		}
		signalCtx, stop := newSignalContext(cmd)
		defer stop()
		runWithClient := func(cmd *cobra.Command, c *client.Client, _ []string) error {
			r.client = c
			if *dryRun {
				return printForecast(cmd, c, job)
			}
			return r.runJob(signalCtx, job, *isLocal)
		}
		if *isLocal {
			return withLocalCluster(cmd, func(c *client.Client) error { return runWithClient(cmd, c, args) })
		}
		return withClient(runWithClient)(cmd, args)
	}
	return cmd
}

func (r *jobRunner) runJob(signalCtx context.Context, job client.Job, isLocal bool) error {
	ctx, cancel := context.WithCancelCause(r.cmd.Context())
	defer cancel(nil)
	// Subscribing to SIGPIPE turns it into an EPIPE write error, after which the job can be cancelled.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if isLocal {
		if err := rejectInfeasibleJob(ctx, r.client, job); err != nil {
			return err
		}
	}
	job, err := r.client.StoreUploads(signalCtx, job)
	if err != nil && signalCtx.Err() != nil {
		return exitInterrupted
	}
	if err != nil {
		return err
	}
	// A signal must not cancel Submit, because the job could then run without its ID being reported.
	submission, err := r.client.Submit(ctx, job)
	if err != nil {
		return err
	}
	id, isMultiTask := submission.ID, hasMultipleTasks(job)
	if submission.Existing {
		printExistingJobNotice(r.cmd, id)
	}
	r.display = newJobDisplay(r.cmd, isMultiTask, r.prefixLines)
	if isJSONRequested(r.cmd) {
		r.display.stdout = r.display.stderr
	}
	defer context.AfterFunc(signalCtx, func() {
		// Cancel in a goroutine, because printing the notice locks the display's mutex, which a blocked write may hold.
		go func() {
			if _, err := r.client.Cancel(ctx, id); err != nil {
				cancel(err)
			}
		}()
		r.display.printNoticef("cancelling %s; interrupt again to exit without waiting", id)
	})()
	go r.reportPendingReasons(ctx, id)
	if r.terminalCommand != nil {
		return r.runTerminalJob(ctx, id)
	}

	result, err := r.attachStreams(ctx, id)
	r.display.close()
	app := result.App
	_, isLocalFailure := errors.AsType[localStreamError](err)
	switch {
	case errors.Is(err, syscall.EPIPE):
		_, err := r.client.Cancel(ctx, id)
		return cmp.Or[error](err, exitBrokenPipe)
	case isLocalFailure:
		_, cancelErr := r.client.Cancel(ctx, id)
		return errors.Join(err, cancelErr)
	case err != nil:
		return fmt.Errorf("%w\n%s may still be running; see `heddle app show %[2]s`", cmp.Or(context.Cause(ctx), err), id)
	}
	if isJSONRequested(r.cmd) {
		if err := printJSON(r.cmd.OutOrStdout(), app, "  "); err != nil {
			return err
		}
	}
	err = r.reportOutcome(ctx, app, isMultiTask, isLocal)
	if result.Inexact != "" {
		printNoticef(r.cmd, "the output is not exact: %s; `heddle logs %s` shows each task's last attempt", result.Inexact, id)
		err = cmp.Or[error](err, exitStatus(exitFailed))
	}
	if err != nil && signalCtx.Err() != nil {
		return exitInterrupted
	}
	return err
}

// rejectInfeasibleJob returns an error if no node can run job, since no other node will join a local cluster.
func rejectInfeasibleJob(ctx context.Context, c *client.Client, job client.Job) error {
	dryRun, err := c.DryRun(ctx, job)
	for _, reason := range dryRun.Reasons {
		if reason.Code == client.ReasonNoNode {
			return errors.New("this machine cannot run the job: " + reason.Message)
		}
	}
	return err
}

// reportPendingReasons prints why job id has no running task, each time the list of reason codes changes.
func (r *jobRunner) reportPendingReasons(ctx context.Context, id client.AppID) {
	var reportedReasons []client.Reason
	areNew := func(reasons []client.Reason) bool {
		hasSameCode := func(a, b client.Reason) bool { return a.Code == b.Code }
		return len(reasons) > 0 && !slices.EqualFunc(reasons, reportedReasons, hasSameCode)
	}
	for delay := initialExplainDelay; ; delay = min(2*delay, maxExplainDelay) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		if job := r.display.getLatestApp(); job.Counts.Running > 0 && !job.Master {
			continue
		}
		if reportedReasons != nil {
			if reasons, err := r.client.ListPendingReasons(ctx, id); err == nil && !areNew(reasons) {
				continue
			}
		}
		explanation, _ := r.client.Why(ctx, id) // attachStreams reports connection errors.
		if !areNew(explanation.Reasons) {
			continue
		}
		reportedReasons = explanation.Reasons
		outputLine := string(id) + " waits:"
		for _, reason := range explanation.Reasons {
			outputLine += "\n" + localizeTimes(reason.Message)
		}
		if explanation.EstimatedStart != nil {
			outputLine += "\nestimated start: " + formatEstimatedStart(explanation)
		}
		r.display.printNoticef("%s", outputLine)
	}
}

// reportOutcome prints the final state of app, unless the task output includes it, and returns the exit status.
func (r *jobRunner) reportOutcome(ctx context.Context, app client.App, isMultiTask, isLocal bool) error {
	if isMultiTask {
		printNoticef(r.cmd, "%s: %s in %s", app.ID, formatTaskCounts(app.Counts), roundDuration(app.Ended.Sub(app.Submitted)))
	}
	if app.State == client.Succeeded {
		return nil
	}
	query := client.TaskQuery{Limit: 1}
	if isMultiTask {
		query = client.TaskQuery{State: client.Failed, Limit: maxListedFailures}
	}
	page, err := r.client.TaskPage(ctx, app.ID, query)
	if err != nil {
		return err
	}
	if isMultiTask {
		r.listFailures(app, page.Tasks, isLocal)
		return exitStatus(exitFailed)
	}
	task := page.Tasks[0]
	switch {
	case app.State == client.Cancelled:
		printNoticef(r.cmd, "%s", formatFinalState(app))
	case task.Cause == client.CauseLaunchFailed && r.display.hasPrintedOutput:
		// The node has already written the cause to the task's output.
	case task.Cause != client.CauseExit || task.Message != "":
		printNoticef(r.cmd, "%s failed: %s", app.ID, formatOutcome(task.Outcome))
	}
	if task.ExitCode != nil && *task.ExitCode != 0 {
		return exitStatus(*task.ExitCode)
	}
	return exitStatus(exitFailed)
}

func (r *jobRunner) listFailures(app client.App, failedTasks []client.Task, isLocal bool) {
	for _, task := range failedTasks {
		printNoticef(r.cmd, "task %d failed on %s: %s", task.Index, task.Node, formatOutcome(task.Outcome))
	}
	switch {
	case app.State == client.Cancelled:
		printNoticef(r.cmd, "%s", formatFinalState(app))
	case !isLocal:
		printNoticef(r.cmd, "list them with `heddle app tasks %s --state failed`; run them again with `heddle app retry %[1]s`", app.ID)
	}
}
