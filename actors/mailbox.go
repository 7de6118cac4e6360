package actors

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/heddle-scheduler/heddle/messages"
)

// maxBatchSize bounds how long one busy mailbox occupies a worker, and so how stale its actor's reports can be.
const maxBatchSize = 4096

type (
	wakeSignal  struct{}
	flushSignal struct{}
)

// mailbox implements protoactor's Mailbox. Unlike the default, it runs on the worker pool, yields its worker after
// each batch, and sends its actor a flushSignal at the end of each batch.
type mailbox struct {
	pool    *workerPool
	invoker actor.MessageInvoker

	mu             sync.Mutex
	envelopes      []*messages.Envelope
	systemMessages []any // protoactor's system messages, which have no common type.
	isWakePending  bool
	isScheduled    bool
	isSuspended    bool
	// onDrained is set when the actor has retired, and is called after the last envelope.
	onDrained func()
	isClosed  bool

	// batch is owned by the worker, which has delivered the first deliveredCount envelopes. After a panic, the
	// undelivered envelopes remain in batch for the next incarnation.
	batch          []*messages.Envelope
	deliveredCount int
	// nextMailbox links the mailboxes that wait for a worker.
	nextMailbox *mailbox
	timerSlot   timerSlot
}

// postEnvelope enqueues envelope. It returns false if the actor has retired.
func (m *mailbox) postEnvelope(envelope *messages.Envelope) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isClosed {
		return false
	}
	m.envelopes = append(m.envelopes, envelope)
	m.scheduleOnPool()
	return true
}

func (m *mailbox) postWake() { m.updateAndSchedule(func() { m.isWakePending = true }) }

func (m *mailbox) closeMailbox(onDrained func()) {
	m.updateAndSchedule(func() { m.isClosed, m.onDrained = true, onDrained })
}

func (m *mailbox) updateAndSchedule(applyUpdate func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	applyUpdate()
	m.scheduleOnPool()
}

func (m *mailbox) scheduleOnPool() {
	if !m.isScheduled {
		m.isScheduled = true
		m.pool.enqueueMailbox(m)
	}
}

func (m *mailbox) runOnWorker() {
	m.processBatch()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isScheduled = false
	hasUserWork := m.deliveredCount < len(m.batch) || len(m.envelopes) > 0 || m.isWakePending || m.onDrained != nil
	if len(m.systemMessages) > 0 || !m.isSuspended && hasUserWork {
		m.scheduleOnPool()
	}
}

func (m *mailbox) processBatch() {
	defer func() {
		if reason := recover(); reason != nil {
			m.invoker.EscalateFailure(newPanicInfo(reason), nil)
		}
	}()
	if !m.processSystemMessages() {
		return
	}
	m.mu.Lock()
	if m.deliveredCount == len(m.batch) {
		m.batch, m.envelopes, m.deliveredCount = m.envelopes, m.batch[:0], 0
	}
	isWakePending, onDrained := m.isWakePending, m.onDrained
	m.isWakePending = false
	if len(m.batch) == 0 {
		m.onDrained = nil
	} else {
		onDrained = nil
	}
	m.mu.Unlock()

	if onDrained != nil {
		onDrained()
		return
	}
	for range min(len(m.batch)-m.deliveredCount, maxBatchSize) {
		envelope := m.batch[m.deliveredCount]
		m.batch[m.deliveredCount] = nil
		m.deliveredCount++
		m.invoker.InvokeUserMessage(envelope)
	}
	if isWakePending {
		m.invoker.InvokeUserMessage(wakeSignal{})
	}
	m.invoker.InvokeUserMessage(flushSignal{})
}

// processSystemMessages handles all queued system messages, and reports whether the actor may receive user messages.
func (m *mailbox) processSystemMessages() bool {
	for {
		m.mu.Lock()
		if len(m.systemMessages) == 0 {
			m.mu.Unlock()
			return !m.isSuspended
		}
		message := m.systemMessages[0]
		m.systemMessages = m.systemMessages[1:]
		m.mu.Unlock()
		switch message.(type) {
		case *actor.SuspendMailbox:
			m.isSuspended = true
		case *actor.ResumeMailbox:
			m.isSuspended = false
		default:
			m.invoker.InvokeSystemMessage(message)
		}
	}
}

func (m *mailbox) PostUserMessage(message any) { m.postEnvelope(message.(*messages.Envelope)) }

func (m *mailbox) PostSystemMessage(message any) {
	m.updateAndSchedule(func() { m.systemMessages = append(m.systemMessages, message) })
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

func (m *mailbox) Start() {}

func (m *mailbox) UserMessageCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.envelopes)
}
