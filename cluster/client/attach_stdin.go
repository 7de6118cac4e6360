package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

const (
	stdinReadBytes = 64 << 10
	// stdinRetryInterval is the delay before retrying a write to which the node did not respond.
	stdinRetryInterval = 100 * time.Millisecond
)

// errAttemptEnded reports that an attempt accepts no more input.
var errAttemptEnded = errors.New("the attempt has ended")

// stdinForwarder copies a reader to the standard input of a job's task 0.
//
// The first chunk is retained until an attempt has consumed it completely, so that it can be resent if an attempt reads
// no input. The server does not rerun a task that has read any input.
type stdinForwarder struct {
	client   *Client
	app      AppID
	source   io.Reader
	writerID string
	// hasSentData reports that the task's count of consumed bytes refers to this source.
	hasSentData atomic.Bool
}

// stdinChunk is the result of reading the source: the data and the read error, which may be io.EOF.
type stdinChunk struct {
	data []byte
	err  error
}

// stdinDestination is the standard input of a container's main process or, if step is set, of that step's ranks.
type stdinDestination struct {
	StepContainer
	step *StepNumber
	// hasEnded is called when a write makes no progress.
	hasEnded func(context.Context) (bool, error)
}

func (f *stdinForwarder) newAttemptDestination(attempt *Try) stdinDestination {
	return stdinDestination{
		StepContainer: StepContainer{Node: attempt.Node, Container: attempt.Container},
		hasEnded: func(ctx context.Context) (bool, error) {
			latestAttempt, err := f.getLatestAttempt(ctx)
			return latestAttempt.Container != attempt.Container || latestAttempt.Ended != nil, err
		},
	}
}

func newStdinForwarder(c *Client, id AppID, source io.Reader) *stdinForwarder {
	return &stdinForwarder{client: c, app: id, source: source, writerID: rand.Text()}
}

// forwardInput copies f.source to the task. It returns nil when the source is exhausted or the task accepts no more
// input.
func (f *stdinForwarder) forwardInput(ctx context.Context) error {
	firstChunk := f.readChunk()
	for previousContainer := ""; ; {
		attempt, err := f.waitForAttempt(ctx, previousContainer)
		if err != nil || attempt == nil {
			return err
		}
		previousContainer = attempt.Container
		destination := f.newAttemptDestination(attempt)
		writeAttemptChunk := func(offset int64, chunk stdinChunk) error {
			return f.writeChunk(ctx, destination, offset, chunk)
		}
		err = writeAttemptChunk(0, firstChunk)
		switch {
		case CodeOf(err) == CodeConflict:
			f.hasSentData.Store(false) // An earlier submission with the same key supplies the input.
			return nil
		case errors.Is(err, errAttemptEnded):
		case err != nil:
			return err
		case firstChunk.err == nil:
			return f.forwardRemainingInput(ctx, int64(len(firstChunk.data)), writeAttemptChunk)
		}
	}
}

func (f *stdinForwarder) readChunk() stdinChunk {
	buffer := make([]byte, stdinReadBytes)
	for {
		byteCount, err := f.source.Read(buffer)
		if byteCount > 0 || err != nil {
			return stdinChunk{buffer[:byteCount], err}
		}
	}
}

// forwardRemainingInput passes the input from offset to writeAttemptChunk. It reads ahead during a write, and passes
// the buffered data in one call.
func (f *stdinForwarder) forwardRemainingInput(
	ctx context.Context, offset int64, writeAttemptChunk func(offset int64, chunk stdinChunk) error,
) error {
	chunks := make(chan stdinChunk, MaxStdinBytes/stdinReadBytes)
	go func() {
		for ctx.Err() == nil {
			chunk := f.readChunk()
			select {
			case chunks <- chunk:
			case <-ctx.Done():
			}
			if chunk.err != nil {
				return
			}
		}
	}()
	for {
		var batch stdinChunk
		select {
		case batch = <-chunks:
		case <-ctx.Done():
			return ctx.Err()
		}
		for len(chunks) > 0 && len(batch.data)+stdinReadBytes <= MaxStdinBytes {
			nextChunk := <-chunks
			batch = stdinChunk{append(batch.data, nextChunk.data...), nextChunk.err}
		}
		err := writeAttemptChunk(offset, batch)
		if errors.Is(err, errAttemptEnded) {
			return nil
		}
		if err != nil || batch.err != nil {
			return err
		}
		offset += int64(len(batch.data))
	}
}

// writeChunk blocks until the node has received chunk and, if offset is 0, until destination has consumed it. A read
// error in chunk is returned, and never sent as EOF.
func (f *stdinForwarder) writeChunk(
	ctx context.Context, destination stdinDestination, offset int64, chunk stdinChunk,
) error {
	isEOF := errors.Is(chunk.err, io.EOF)
	if chunk.err != nil && !isEOF {
		return fmt.Errorf("cannot read stdin: %w", chunk.err)
	}
	end := offset + int64(len(chunk.data))
	request := StdinWrite{
		Node: destination.Node, Container: destination.Container, Step: destination.step, Writer: f.writerID,
		Offset: offset, Data: chunk.data, EOF: isEOF, Drain: offset == 0,
	}
	f.hasSentData.Store(end > 0)
	for {
		status, err := f.client.WriteStdin(ctx, f.app, request)
		isComplete := status.Next == end && !isEOF && (!request.Drain || status.Consumed == end)
		switch {
		case err != nil:
			return err
		case status.Closed:
			return errAttemptEnded
		case status.Error != nil:
			time.Sleep(stdinRetryInterval)
		case isComplete:
			return nil
		case status.Next > request.Offset && status.Next <= end:
			request.Offset, request.Data = status.Next, chunk.data[status.Next-offset:]
			continue
		}
		// The write made no progress, so the node may be lost or may have deleted the container's record.
		hasEnded, err := destination.hasEnded(ctx)
		if err != nil {
			return err
		}
		if hasEnded {
			return errAttemptEnded
		}
	}
}

// waitForAttempt returns the first active attempt in a container other than previousContainer, or nil if the job ends
// first.
func (f *stdinForwarder) waitForAttempt(ctx context.Context, previousContainer string) (*Try, error) {
	for version := ""; ; {
		app, err := f.client.AwaitChange(ctx, f.app, version)
		if err != nil || app.State.Ended() {
			return nil, err
		}
		version = app.Version
		attempt, err := f.getLatestAttempt(ctx)
		if err != nil {
			return nil, err
		}
		if attempt.Container != "" && attempt.Container != previousContainer && attempt.Ended == nil {
			return &attempt, nil
		}
	}
}

// getLatestAttempt returns the latest attempt of task 0, or the zero Try if the task has no attempt.
func (f *stdinForwarder) getLatestAttempt(ctx context.Context) (Try, error) {
	page, err := f.client.TaskPage(ctx, f.app, TaskQuery{Limit: 1})
	if err != nil || len(page.Tasks) == 0 || len(page.Tasks[0].Tries) == 0 {
		return Try{}, err
	}
	attempts := page.Tasks[0].Tries
	return attempts[len(attempts)-1], nil
}

// getConsumedBytes returns the number of source bytes that the task of an ended job has read.
func (f *stdinForwarder) getConsumedBytes(ctx context.Context) (int64, error) {
	if !f.hasSentData.Load() {
		return 0, nil
	}
	attempt, err := f.getLatestAttempt(ctx)
	return attempt.StdinBytes, err
}
