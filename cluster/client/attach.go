package client

import (
	"cmp"
	"context"
	"io"
	"time"
)

// progressPollInterval is the minimum interval between status requests for a job whose counts change continuously.
const progressPollInterval = 25 * time.Millisecond

// AttachOptions connects a job's standard streams to the caller.
type AttachOptions struct {
	// Stdin, unless nil, is sent to the task of a job with AttachStdin. Attach calls Read a second time only after the
	// task has consumed the data of the first Read. A Read may still be blocked when Attach returns.
	Stdin io.Reader
	// Output, unless nil, is called with the output of every attempt. If the job has AttachOutput set, a blocked Output
	// call applies backpressure to the tasks. Like an io.Writer, Output must not retain the entry's Data.
	Output func(LogEntry) error
	// Progress, unless nil, is called with the job whenever its state or counts change.
	Progress func(App)
}

// AttachResult describes a job that has ended, and its streams.
type AttachResult struct {
	App App
	// StdinBytes is the number of bytes of AttachOptions.Stdin that the task read.
	StdinBytes int64
	// Inexact describes why the delivered standard output differs from that of each task's last attempt. It is empty
	// if the output is exact.
	Inexact string
}

// Attach connects to a job's standard streams and returns when the job has ended. It resumes from the last offset after
// a lost connection, an agent restart or a failover. If options.Stdin or options.Output fails, or the output has a gap,
// Attach returns an error immediately and does not cancel the job.
func (c *Client) Attach(ctx context.Context, id AppID, options AttachOptions) (AttachResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	detail, err := c.App(ctx, id)
	result := AttachResult{App: detail.App}
	if err != nil {
		return result, err
	}
	forwarder := newStdinForwarder(c, id, options.Stdin)
	if options.Stdin != nil && detail.Job.AttachStdin {
		go func() {
			if err := forwarder.forwardInput(ctx); err != nil {
				cancel(err)
			}
		}()
	}
	if options.Output != nil {
		result, err = c.readAttachedOutput(ctx, detail, options)
	}
	if err == nil {
		result.App, err = c.waitWithProgress(ctx, result.App, options.Progress)
	}
	if err == nil {
		result.StdinBytes, err = forwarder.getConsumedBytes(ctx)
	}
	if err != nil {
		return result, cmp.Or(context.Cause(ctx), err)
	}
	return result, nil
}

func (c *Client) readAttachedOutput(ctx context.Context, detail AppDetail, options AttachOptions) (AttachResult, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var checker outputChecker
	emitEntry := func(entry LogEntry) error {
		// The Tail that replaces missing output interleaves stdout and stderr, so it is reported as stderr.
		entry.Stderr = entry.Stderr || entry.Problem != ""
		// If Job.Output is set, the log contains only the node's diagnostics, and none of the job's output.
		if detail.Job.Output == "" {
			if err := checker.recordEntry(entry); err != nil {
				return err
			}
		}
		return options.Output(entry)
	}
	f, err := newLogFollower(c, detail, LogOptions{Follow: true, AllAttempts: true, Progress: options.Progress}, emitEntry)
	if err != nil {
		return AttachResult{App: detail.App}, err
	}
	if detail.Job.AttachOutput {
		f.isAttached = true
		go c.keepTasksAttached(ctx, detail, f)
	}
	err = f.run(ctx)
	return AttachResult{App: f.app, Inexact: checker.describeInexactness()}, err
}

// waitWithProgress blocks until app reaches a terminal state, which may be after its master's output has ended.
func (c *Client) waitWithProgress(ctx context.Context, app App, progress func(App)) (App, error) {
	for !app.State.Ended() {
		if progress != nil {
			progress(app)
		}
		if app.Counts.Total() > 1 {
			time.Sleep(progressPollInterval)
		}
		updatedApp, err := c.AwaitChange(ctx, app.ID, app.Version)
		if err != nil {
			return app, err
		}
		app = updatedApp
	}
	return app, nil
}
