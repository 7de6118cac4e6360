package main

import (
	"cmp"
	"context"
	"errors"
	"path"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// requestTerminal converts job to an allocation without a command, and stores the command in r.terminalCommand.
func (r *jobRunner) requestTerminal(job *client.Job) error {
	conflicts := []struct {
		flag  string
		isSet bool
	}{
		{"--tasks without --allocation", hasMultipleTasks(*job)}, {"--commands", len(job.Commands) > 0},
		{"--script", job.Script != ""}, {"--master", job.Master}, {"--retries", job.Retries > 0},
		{"--output", job.Output != ""}, {"--error", job.Error != ""}, {"--key", job.Key != ""},
		{"--quiet", r.isQuiet}, {"--label", r.prefixLines}, {"--no-stdin", r.isStdinDisabled},
		{"--json", isJSONRequested(r.cmd)},
	}
	for _, conflict := range conflicts {
		if conflict.isSet {
			return newUsageErrorf("--pty conflicts with %s; pass only one of them", conflict.flag)
		}
	}
	program := messages.ImageReference(job.Image).GetBaseName()
	r.terminalCommand = []string{keeper.ImageCommand}
	if len(job.Command) > 0 {
		program, r.terminalCommand = path.Base(job.Command[0]), job.Command
	}
	if messages.CheckText("name", program) == nil {
		job.Name = cmp.Or(job.Name, program)
	}
	job.Command, job.Allocation = nil, true
	return nil
}

// runTerminalJob runs r.terminalCommand on a terminal in the allocation id, and ends the allocation with its result.
func (r *jobRunner) runTerminalJob(ctx context.Context, id client.AppID) error {
	// If a renewal is rejected, the step's requests are rejected too, and report the error.
	go func() { _ = r.client.KeepAllocation(ctx, id) }()
	// A cancellation keeps the retry timeout, because an allocation also ends once it is no longer renewed.
	cancellationCtx := ctx
	ctx = client.WithUnlimitedRetries(ctx)
	app, err := r.client.WaitUntilStarted(ctx, id)
	r.display.updateProgress(app)
	r.display.close()
	if err != nil {
		return err
	}
	if app.State.Ended() {
		return r.reportOutcome(ctx, app, false, false)
	}
	runner := stepRunner{cmd: r.cmd, hasTerminal: true}
	exit, err := runner.runStep(ctx, r.client, id, r.terminalCommand)
	if err != nil {
		_, cancelErr := r.client.Cancel(cancellationCtx, id)
		return errors.Join(err, cancelErr)
	}
	switch exit.Cause {
	case client.CauseExit, client.CauseSignal, client.CauseLaunchFailed:
		err = r.client.EndAllocation(ctx, id, client.AllocationEnd{ExitCode: exit.ExitCode})
	case client.CauseCancelled, client.CauseLost:
		err = r.client.EndAllocation(ctx, id, client.AllocationEnd{State: client.Cancelled, Message: exit.Message})
	default: // The task is stopping, and its result ends the job.
	}
	if err == nil {
		_, err = r.client.Wait(ctx, id)
	}
	return cmp.Or(err, reportRankExit(r.cmd, exit))
}
