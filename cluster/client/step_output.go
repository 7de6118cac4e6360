package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxStepReaders is the number of concurrent read requests above which one request reads several containers.
const maxStepReaders = 64

// readTargets delivers the output and the exit statuses of all targets.
func (r *stepRun) readTargets(ctx context.Context) error {
	readers, ctx := errgroup.WithContext(ctx)
	batchSize := min(MaxReads, (len(r.targets)+maxStepReaders-1)/maxStepReaders)
	for batch := range slices.Chunk(r.targets, batchSize) {
		readers.Go(func() error { return r.readBatch(ctx, batch) })
	}
	return readers.Wait()
}

func (r *stepRun) readBatch(ctx context.Context, targets []*stepTarget) error {
	for hasProgressed := false; ; {
		targets = removeEndedTargets(targets)
		if len(targets) == 0 {
			return nil
		}
		// A request with Wait is as slow as its slowest read, so an idle container must not delay an active one.
		outputs, err := r.client.ReadStreams(ctx, r.step.App, OutputRequest{
			Step: &r.step.Number, Reads: listStepOffsets(targets), Wait: len(targets) == 1 || !hasProgressed,
		})
		if err != nil {
			return err
		}
		hasProgressed = slices.ContainsFunc(outputs, func(output Output) bool { return len(output.Chunks) > 0 })
		for index, output := range outputs {
			if err := r.handleOutput(ctx, targets[index], output); err != nil {
				return err
			}
		}
	}
}

func (r *stepRun) handleOutput(ctx context.Context, target *stepTarget, output Output) error {
	if output.Error != nil {
		if err := r.handleNodeError(ctx, target, output.Error, CauseLost); err != nil || target.hasEnded.Load() {
			return err
		}
		return sleep(ctx, nodeRetryInterval)
	}
	for _, chunk := range output.Chunks {
		if chunk.Exit != nil {
			r.recordExit(chunk.Rank, *chunk.Exit)
		} else if err := r.deliverChunk(chunk); err != nil {
			return err
		}
	}
	target.offset = output.Next
	target.unreachableStartTime = time.Time{}
	if output.End {
		r.abandonTarget(target, CauseLost, "its stream ended without an exit status")
	}
	return nil
}

func (r *stepRun) deliverChunk(chunk Chunk) error {
	if r.options.Output == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.options.Output(StepOutput{Rank: chunk.Rank, IsStderr: chunk.Stderr, Data: chunk.Data})
}

// sendKeepalives keeps the step attached while StepOptions.Output blocks, until ctx is done.
func (r *stepRun) sendKeepalives(ctx context.Context) {
	var keepalives []OutputRead
	for _, target := range r.targets {
		keepalives = append(keepalives, OutputRead{Node: target.Node, Container: target.Container})
	}
	for sleep(ctx, keepaliveInterval) == nil {
		r.sendAcks(ctx, keepalives)
	}
}

// acknowledgeOutput frees the nodes' buffers after the last read.
func (r *stepRun) acknowledgeOutput(ctx context.Context) {
	isUnread := func(ack OutputRead) bool { return ack.Offset == 0 }
	r.sendAcks(ctx, slices.DeleteFunc(listStepOffsets(r.targets), isUnread))
}

// sendAcks is best effort: the reader reports a persistent failure, and a node frees the buffer of a detached step.
func (r *stepRun) sendAcks(ctx context.Context, acks []OutputRead) {
	var requests sync.WaitGroup
	for batch := range slices.Chunk(acks, MaxReads) {
		request := StreamAcks{Step: &r.step.Number, Acks: batch}
		requests.Go(func() { _, _ = r.client.AckStreams(ctx, r.step.App, request) })
	}
	requests.Wait()
}

func listStepOffsets(targets []*stepTarget) []OutputRead {
	reads := make([]OutputRead, len(targets))
	for index, target := range targets {
		reads[index] = OutputRead{Node: target.Node, Container: target.Container, Offset: target.offset}
	}
	return reads
}
