package client

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// keepaliveInterval must be well below the one-minute timeout after which a node detaches a job's output.
const keepaliveInterval = 10 * time.Second

// keepTasksAttached sends keepalives to every node of the job until ctx is done. It discovers those nodes independently,
// because outputReader may be blocked while new tasks start.
func (c *Client) keepTasksAttached(ctx context.Context, detail AppDetail, outputReader *logFollower) {
	finder, err := newLogFollower(c, detail, LogOptions{Follow: true, AllAttempts: true}, nil)
	if err != nil {
		return
	}
	// A node may still buffer the output of ended tasks. Any ended attempt identifies the job to that node.
	endedByNode := map[string]*attemptStream{}
	for sleep(ctx, keepaliveInterval) == nil {
		if outputReader.isAwaitingStart.Load() {
			continue
		}
		_ = finder.findRunningAttempts(ctx, endedByNode) // The output reader reports a persistent failure.
		var requests sync.WaitGroup
		for batch := range slices.Chunk(slices.Concat(finder.openStreams, slices.Collect(maps.Values(endedByNode))), MaxReads) {
			requests.Go(func() { _, _ = c.AckStreams(ctx, detail.ID, StreamAcks{Acks: listOffsets(batch)}) })
		}
		requests.Wait()
	}
}

// findRunningAttempts stores the running attempts in f.openStreams, and each node's latest ended attempt in
// endedByNode.
func (f *logFollower) findRunningAttempts(ctx context.Context, endedByNode map[string]*attemptStream) error {
	if err := f.refreshApp(ctx, ""); err != nil {
		return err
	}
	err := f.refreshActiveTasks(ctx)
	for hasMore := true; hasMore && err == nil; {
		hasMore, err = f.discoverTasks(ctx)
		f.openStreams = slices.DeleteFunc(f.openStreams, func(s *attemptStream) bool {
			if s.attempt.Ended != nil {
				endedByNode[s.attempt.Node] = s
			}
			return s.attempt.Ended != nil
		})
	}
	return err
}
