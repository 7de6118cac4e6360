//go:build linux

package image

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// blobQueue opens the blobs of an image in the order of its layers, maxParallelLayers at a time.
type blobQueue struct {
	// ctx is cancelled with the first failure as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// blobs has one channel with capacity 1 for each layer.
	blobs []chan *blob
	// doneSignal is closed once no further blob will be sent.
	doneSignal chan struct{}
}

func startBlobQueue(ctx context.Context, source source, layers []*layer) *blobQueue {
	q := &blobQueue{blobs: make([]chan *blob, len(layers)), doneSignal: make(chan struct{})}
	q.ctx, q.cancel = context.WithCancelCause(ctx)
	for index := range q.blobs {
		q.blobs[index] = make(chan *blob, 1)
	}
	go func() {
		defer close(q.doneSignal)
		var workers errgroup.Group
		workers.SetLimit(maxParallelLayers)
		for index, l := range layers {
			workers.Go(func() error {
				q.openBlob(source, index, l)
				return nil
			})
		}
		_ = workers.Wait() // A failure is the cause of q.ctx.
	}()
	return q
}

func (q *blobQueue) openBlob(source source, index int, l *layer) {
	if q.ctx.Err() != nil {
		return
	}
	blob, err := source.openLayer(q.ctx, l)
	if err != nil {
		q.cancel(wrapLayerError(index, err))
		return
	}
	l.availableBytes.Store(l.Size)
	q.blobs[index] <- blob
}

// takeBlob waits for the blob of a layer, which the caller must close.
func (q *blobQueue) takeBlob(index int) (*blob, error) {
	select {
	case blob := <-q.blobs[index]:
		return blob, nil
	case <-q.ctx.Done():
		return nil, context.Cause(q.ctx)
	}
}

// close cancels the downloads, and closes the blobs that were not taken.
func (q *blobQueue) close() {
	q.cancel(nil)
	<-q.doneSignal
	for _, pendingBlobs := range q.blobs {
		if len(pendingBlobs) > 0 {
			(<-pendingBlobs).close()
		}
	}
}
