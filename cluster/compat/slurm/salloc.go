package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/syntax"
)

func (call *invocation) runSalloc(ctx context.Context, args []string) error {
	options := getSallocOptions()
	commandLine, command, err := call.parseJobCommandLine(options, args)
	if err != nil {
		return err
	}
	variables := readVariables(options.buildTable(), "SALLOC_", sallocVariables)
	settings, err := call.mergeJobSettings(options, variables, commandLine)
	if err != nil {
		return newOptionError(err)
	}
	r, err := parseRequest(settings)
	reader := &valueReader{Settings: settings}
	revocationSignal := readValue(reader, "kill-command", func(signalText string) (syntax.SignalName, error) {
		return syntax.ParseSignal(cmp.Or(signalText, "TERM"))
	})
	if err := cmp.Or(err, reader.err); err != nil {
		return newOptionError(err)
	}
	defaultName := "interactive"
	if len(command) > 0 {
		defaultName = filepath.Base(command[0])
	} else {
		command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	}
	job, err := call.buildJob(ctx, r, defaultName)
	if err != nil {
		return err
	}
	if settings.Has("no-shell") {
		job.Command = []string{"sleep", "2147483647"} // No client remains to renew an allocation without a command.
	}
	a, err := call.acquireAllocation(ctx, r, job)
	if err != nil {
		return fmt.Errorf("Job submit/allocate failed: %w", err) //nolint:staticcheck // Tools match Slurm's text.
	}
	call.printNoticef("Granted job allocation %s", a.identity.Job)
	if settings.Has("no-shell") {
		return nil
	}
	err = call.runLocalCommand(ctx, a, command, settings.Get("chdir"), revocationSignal)
	call.printNoticef("Relinquishing job allocation %s", a.identity.Job)
	return call.releaseAllocation(ctx, a, err)
}

// runLocalCommand runs command on this machine with the variables of a. If the job ends first, the command receives
// revocationSignal, unless that is empty.
func (call *invocation) runLocalCommand(
	ctx context.Context, a *allocation, command []string, directory string, revocationSignal syntax.SignalName,
) error {
	privateDirectory, err := os.MkdirTemp("", "heddle-salloc-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(privateDirectory)
	environment := inheritEnvironment(a.variables)
	environment[launch.DirectoryVariable] = privateDirectory
	if err := launch.ProvideCommands(environment, privateDirectory, Install); err != nil {
		return err
	}
	process := &exec.Cmd{
		Path: environment.FindExecutable(command[0]), Args: command, Dir: directory, Env: environment.ListEntries(),
		Stdin: os.Stdin, Stdout: call.stdout, Stderr: call.stderr,
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	if err := process.Start(); err != nil {
		return fmt.Errorf("unable to run the command: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go relayTerminationSignals(ctx, signals, process.Process)
	go func() {
		app, err := call.client.Wait(ctx, a.identity.Job.GetAppID())
		if err != nil || app.State == client.Succeeded {
			return
		}
		call.printNoticef("Job allocation %s has been revoked (%s).",
			a.identity.Job, convertState(app.State, app.Cause).name)
		if revocationSignal != "" {
			_ = process.Process.Signal(revocationSignal.GetNumber()) // The command may have exited.
		}
	}()
	return convertWaitError(process.Wait())
}

// relayTerminationSignals sends SIGTERM and SIGHUP to process. It discards the signals that a terminal generates, which
// process also receives.
func relayTerminationSignals(ctx context.Context, signals <-chan os.Signal, process *os.Process) {
	for {
		select {
		case <-ctx.Done():
			return
		case receivedSignal := <-signals:
			if receivedSignal == syscall.SIGTERM || receivedSignal == syscall.SIGHUP {
				_ = process.Signal(receivedSignal) // The command may have exited.
			}
		}
	}
}

func convertWaitError(err error) error {
	exitErr, hasExited := errors.AsType[*exec.ExitError](err)
	if !hasExited {
		return err
	}
	if status, isWaitStatus := exitErr.Sys().(syscall.WaitStatus); isWaitStatus && status.Signaled() {
		return statusError{status: signalExitBase + int(status.Signal())}
	}
	return statusError{status: exitErr.ExitCode()}
}
