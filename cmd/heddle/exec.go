package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cmd/heddle/stdin"
	"github.com/heddle-scheduler/heddle/messages"
)

// stepRunner runs one command as a step of a running task.
type stepRunner struct {
	cmd                          *cobra.Command
	task                         int32
	hasTerminal, isStdinDisabled bool
}

func newExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec ID [flags] -- COMMAND [ARG...]", Short: "Run a command in a running task, and exit with its status",
		Long: `Run a command in a running task, and exit with its status. The command shares the task's resources,
account, environment and working directory, and ends with the task. Only the job's owner and admins may use exec.
Without --pty, a signal is forwarded to the command, and a second signal kills it.`,
		Example: "  heddle exec app-12 -- nvidia-smi\n  heddle exec app-12 --task 3 --pty -- bash",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("exec requires a job ID and a command, as in: heddle exec app-12 -- ps")
			}
			return nil
		},
	}
	r := &stepRunner{cmd: cmd}
	cmd.Flags().Int32Var(&r.task, "task", 0, "the index `N` of the task")
	cmd.Flags().BoolVar(&r.hasTerminal, "pty", false, "run the command on an interactive terminal")
	cmd.Flags().BoolVar(&r.isStdinDisabled, "no-stdin", false, "do not forward standard input; the command reads /dev/null")
	cmd.MarkFlagsMutuallyExclusive("pty", "no-stdin")
	cmd.RunE = withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		exit, err := r.runStep(cmd.Context(), c, client.AppID(args[0]), args[1:])
		if err != nil {
			return err
		}
		return reportRankExit(cmd, exit)
	})
	return cmd
}

func (r *stepRunner) runStep(
	ctx context.Context, c *client.Client, id client.AppID, command []string,
) (client.RankExit, error) {
	step, err := c.CreateStep(ctx, id, client.StepRequest{Tasks: []int32{r.task}})
	if err != nil {
		return client.RankExit{}, err
	}
	process := client.StepProcess{Command: command}
	if r.hasTerminal {
		return c.RunTerminal(ctx, step, client.TerminalOptions{
			StepProcess: process, Task: r.task, Stdin: os.Stdin, Stdout: r.cmd.OutOrStdout(),
			OnStartDelay: r.newPullReporter(ctx, c, id),
		})
	}
	var input stdin.Source
	if !r.isStdinDisabled {
		input, err = stdin.Open(os.Stdin)
	}
	if err != nil {
		return client.RankExit{}, newStdinError(err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	exits, err := c.RunStep(ctx, step, client.StepOptions{
		StepProcess: process, Ranks: []client.Rank{{Task: r.task, AttachStdin: input != nil}},
		Stdin: input, Output: r.printOutput, Signals: subscribeToSignals(ctx, cancel),
	})
	switch {
	case errors.Is(err, syscall.EPIPE):
		return client.RankExit{}, exitBrokenPipe
	case err != nil:
		return client.RankExit{}, err
	case input != nil:
		err = input.Commit(exits[0].StdinBytes)
	}
	return exits[0], err
}

// newPullReporter returns a function that prints the progress of the job's pulls, at increasing intervals. A terminal
// does not show the task's log, in which the node reports that progress.
func (r *stepRunner) newPullReporter(ctx context.Context, c *client.Client, id client.AppID) func() {
	var nextReportTime time.Time
	interval := initialExplainDelay
	return func() {
		if time.Now().Before(nextReportTime) {
			return
		}
		interval = min(2*interval, maxExplainDelay)
		nextReportTime = time.Now().Add(interval)
		reasons, _ := c.ListPendingReasons(ctx, id) // The step's requests report connection errors.
		for _, reason := range reasons {
			if reason.Code == string(messages.ReasonImage) {
				printNoticef(r.cmd, "%s", reason.Message)
			}
		}
	}
}

func (r *stepRunner) printOutput(output client.StepOutput) error {
	writer := r.cmd.OutOrStdout()
	if output.IsStderr {
		writer = r.cmd.ErrOrStderr()
	}
	if _, err := writer.Write(output.Data); err != nil {
		return fmt.Errorf("cannot write the output: %w", err)
	}
	return nil
}

// subscribeToSignals returns a channel with the first terminating signal. The second one calls cancel.
func subscribeToSignals(ctx context.Context, cancel context.CancelCauseFunc) <-chan os.Signal {
	// Subscribing to SIGPIPE turns it into an EPIPE write error, after which the step can be killed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	receivedSignals, forwardedSignals := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(receivedSignals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	go func() {
		defer signal.Stop(receivedSignals)
		select {
		case receivedSignal := <-receivedSignals:
			forwardedSignals <- receivedSignal
		case <-ctx.Done():
		}
		select {
		case <-receivedSignals:
			cancel(exitInterrupted)
		case <-ctx.Done():
		}
	}()
	return forwardedSignals
}

// reportRankExit prints the cause of exit unless the process ended by itself, and returns the exit status.
func reportRankExit(cmd *cobra.Command, exit client.RankExit) error {
	if exit.Cause == client.CauseExit || exit.Cause == client.CauseSignal {
		if exit.ExitCode == 0 {
			return nil
		}
		return exitStatus(exit.ExitCode)
	}
	printNoticef(cmd, "%s: %s", exit.Cause, exit.Message)
	return exitStatus(max(exit.ExitCode, exitFailed))
}
