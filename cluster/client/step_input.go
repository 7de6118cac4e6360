package client

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// forwardStdin copies StepOptions.Stdin to each container that has a rank with AttachStdin.
func (r *stepRun) forwardStdin(ctx context.Context) error {
	var source io.Reader = strings.NewReader("")
	if r.options.Stdin != nil {
		source = r.options.Stdin
	}
	forwarder := newStdinForwarder(r.client, r.step.App, source)
	var destinations []stdinDestination
	for _, target := range r.targets {
		if slices.ContainsFunc(target.Ranks, func(rank IndexedRank) bool { return rank.AttachStdin }) {
			destinations = append(destinations, stdinDestination{
				StepContainer: target.StepContainer, step: &r.step.Number,
				hasEnded: func(context.Context) (bool, error) { return target.hasEnded.Load(), nil },
			})
		}
	}
	if len(destinations) == 0 || !r.waitForStart(ctx) {
		return nil
	}
	write := func(offset int64, chunk stdinChunk) error {
		isClosed := make([]bool, len(destinations))
		var writers errgroup.Group
		for index, destination := range destinations {
			writers.Go(func() error {
				err := forwarder.writeChunk(ctx, destination, offset, chunk)
				isClosed[index] = errors.Is(err, errAttemptEnded)
				if isClosed[index] {
					return nil
				}
				return err
			})
		}
		if err := writers.Wait(); err != nil || slices.Contains(isClosed, false) {
			return err
		}
		return errAttemptEnded
	}
	firstChunk := forwarder.readChunk()
	err := write(0, firstChunk)
	if errors.Is(err, errAttemptEnded) {
		return nil
	}
	if err != nil || firstChunk.err != nil {
		return err
	}
	return forwarder.forwardRemainingInput(ctx, int64(len(firstChunk.data)), write)
}

// forwardSignals sends StepOptions.Signals and StepOptions.WindowSizes in order, until ctx is done. It also kills the
// ranks of an aborted MPI job.
func (r *stepRun) forwardSignals(ctx context.Context) error {
	if !r.waitForStart(ctx) {
		return nil
	}
	signals, windowSizes := r.options.Signals, r.options.WindowSizes
	for sequence := uint64(1); ; sequence++ {
		request := StepSignal{Sequence: sequence}
		select {
		case <-ctx.Done():
			return nil
		case <-r.abortSignal:
			request.Signal = "SIGKILL"
		case signal, isOpen := <-signals:
			if !isOpen {
				signals = nil
				continue
			}
			request.Signal = getSignalName(signal)
		case size, isOpen := <-windowSizes:
			if !isOpen {
				windowSizes = nil
				continue
			}
			request.WindowSize = &size
		}
		if err := r.deliverSignal(ctx, request); err != nil {
			return err
		}
	}
}

// deliverSignal repeats request until each target has accepted it or has ended.
func (r *stepRun) deliverSignal(ctx context.Context, request StepSignal) error {
	for targets := removeEndedTargets(r.targets); len(targets) > 0; targets = removeEndedTargets(targets) {
		request.Containers = listStepContainers(targets)
		acks, err := r.client.SignalStep(ctx, r.step.App, r.step.Number, request)
		if err != nil {
			return err
		}
		var remainingTargets []*stepTarget
		for index, ack := range acks {
			if ack.Error != nil && !isTransientError(ack.Error) {
				return ack.Error
			}
			if ack.Error != nil {
				remainingTargets = append(remainingTargets, targets[index])
			}
		}
		targets = remainingTargets
		if len(targets) > 0 && sleep(ctx, nodeRetryInterval) != nil {
			return nil
		}
	}
	return nil
}
