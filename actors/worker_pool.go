package actors

import (
	"runtime"
	"sync"
)

// workerPool runs mailboxes on long-lived goroutines. Starting a goroutine at each wake-up, as protoactor does by
// default, spends much of the CPU time on stack growth.
type workerPool struct {
	mu            sync.Mutex
	workAvailable sync.Cond
	head, tail    *mailbox
	isStopped     bool
	workers       sync.WaitGroup
}

func newWorkerPool() *workerPool {
	p := &workerPool{}
	p.workAvailable.L = &p.mu
	// The pool has one extra worker, so that a long step on a machine with few cores does not block other actors.
	for range runtime.GOMAXPROCS(0) + 1 {
		p.workers.Go(p.runWorker)
	}
	return p
}

func (p *workerPool) enqueueMailbox(m *mailbox) {
	p.mu.Lock()
	if p.head == nil {
		p.head = m
	} else {
		p.tail.nextMailbox = m
	}
	p.tail = m
	p.mu.Unlock()
	p.workAvailable.Signal()
}

func (p *workerPool) runWorker() {
	for m := p.dequeueMailbox(); m != nil; m = p.dequeueMailbox() {
		m.runOnWorker()
	}
}

func (p *workerPool) dequeueMailbox() *mailbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.head == nil && !p.isStopped {
		p.workAvailable.Wait()
	}
	if p.isStopped {
		return nil
	}
	m := p.head
	p.head, m.nextMailbox = m.nextMailbox, nil
	return m
}

func (p *workerPool) stopWorkers() {
	p.mu.Lock()
	p.isStopped = true
	p.mu.Unlock()
	p.workAvailable.Broadcast()
	p.workers.Wait()
}
