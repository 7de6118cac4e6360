package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cmd/heddle/stdin"
)

// localStreamError is an I/O error on this process's stdin, stdout or stderr. The job is cancelled after such an error,
// because it cannot produce a correct result.
type localStreamError struct{ error }

func (e localStreamError) Unwrap() error { return e.error }

func newStdinError(cause error) error {
	return localStreamError{fmt.Errorf("%w; redirect stdin, or pass --no-stdin", cause)}
}

// errorWrappingStdin wraps each read error except io.EOF in a localStreamError.
type errorWrappingStdin struct{ io.Reader }

func (s errorWrappingStdin) Read(buffer []byte) (int, error) {
	byteCount, err := s.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = newStdinError(err)
	}
	return byteCount, err
}

// hasMultipleTasks also reports true for an --array of one index, which then behaves like any other array.
func hasMultipleTasks(job client.Job) bool {
	return job.Array != "" || !job.Master && !job.Allocation && max(int(job.Tasks), len(job.Commands)) > 1
}

// requestStreams sets the fields of job that attach the streams which this command will serve.
func (r *jobRunner) requestStreams(job *client.Job) (err error) {
	job.AttachOutput = !r.isQuiet && job.Output == ""
	if r.isStdinDisabled || hasMultipleTasks(*job) {
		return nil
	}
	r.stdin, err = stdin.Open(os.Stdin)
	if err != nil {
		return newStdinError(err)
	}
	job.AttachStdin = r.stdin != nil
	return nil
}

// attachStreams forwards the standard streams of job id until the job has ended.
func (r *jobRunner) attachStreams(ctx context.Context, id client.AppID) (client.AttachResult, error) {
	options := client.AttachOptions{Progress: r.display.updateProgress}
	if !r.isQuiet {
		options.Output = r.printOutput
	}
	if r.stdin != nil {
		options.Stdin = errorWrappingStdin{r.stdin}
	}
	result, err := r.client.Attach(ctx, id, options)
	if err == nil && r.stdin != nil {
		err = r.stdin.Commit(result.StdinBytes)
	}
	return result, err
}

func (r *jobRunner) printOutput(entry client.LogEntry) error {
	if err := r.display.printEntry(entry); err != nil {
		return localStreamError{fmt.Errorf("cannot write the output: %w", err)}
	}
	return nil
}
