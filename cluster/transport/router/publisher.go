package router

import (
	"context"
	"sync"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxPooledBatchBytes exceeds the buffer size for the largest read of an attached stream.
const maxPooledBatchBytes = 4 << 20

var batchPool = sync.Pool{New: func() any { return &batch{data: make([]byte, headerBytes, 1<<10)} }}

// publisher publishes envelopes in order. It adds no batching delay: a batch contains the envelopes that arrived while
// the previous batch was being published.
type publisher struct {
	mu    sync.Mutex
	queue []*batch
	// openBatches maps each subject to its latest batch in queue.
	openBatches map[string]*batch
	wakeup      chan struct{}
}

func newPublisher() *publisher {
	return &publisher{openBatches: map[string]*batch{}, wakeup: make(chan struct{}, 1)}
}

// enqueueEnvelopes queues each envelope for which getSubject returns a nonempty subject.
func (p *publisher) enqueueEnvelopes(envelopes []messages.Envelope, getSubject func(messages.Address) string) {
	var currentBatch *batch
	for i := range envelopes {
		subject := getSubject(envelopes[i].Recipient)
		if subject == "" {
			continue
		}
		if currentBatch == nil {
			p.mu.Lock()
		}
		if currentBatch == nil || currentBatch.subject != subject {
			currentBatch = p.openBatches[subject]
		}
		if currentBatch == nil || len(currentBatch.data) >= fullBatchBytes {
			currentBatch = batchPool.Get().(*batch)
			currentBatch.subject, currentBatch.data = subject, currentBatch.data[:headerBytes]
			p.openBatches[subject], p.queue = currentBatch, append(p.queue, currentBatch)
		}
		currentBatch.addEnvelope(&envelopes[i])
	}
	if currentBatch == nil {
		return
	}
	p.mu.Unlock()
	select {
	case p.wakeup <- struct{}{}:
	default:
	}
}

// run publishes queued batches until ctx is done, numbering fragments from lastSequence+1. publishBatch must not retain
// fragment.
func (p *publisher) run(ctx context.Context, lastSequence uint64, publishBatch func(subject string, fragment []byte)) {
	var batches []*batch
	for {
		select {
		case <-p.wakeup:
		case <-ctx.Done():
			return
		}
		p.mu.Lock()
		batches, p.queue = p.queue, batches[:0]
		for _, nextBatch := range batches {
			delete(p.openBatches, nextBatch.subject)
		}
		p.mu.Unlock()
		for _, nextBatch := range batches {
			nextBatch.forEachFragment(&lastSequence, func(fragment []byte) { publishBatch(nextBatch.subject, fragment) })
			if cap(nextBatch.data) <= maxPooledBatchBytes {
				batchPool.Put(nextBatch)
			}
		}
		clear(batches)
	}
}
