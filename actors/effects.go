package actors

import (
	"sync"

	"github.com/heddle-scheduler/heddle/messages"
)

// Effects collects the side effects of one step. Messages are encoded immediately, so the actor may modify them
// afterwards. No effect is released until the step's records and all earlier records are durable.
type Effects struct {
	self    messages.Address
	records []messages.Record
	// outbox is nil until the step sends a message, spawns a child or retires the actor.
	outbox   *outbox
	wakeTime messages.Time
	// changeBytes is the total size of the OpChange records in records.
	changeBytes int
	// skipsEncoding is set if the journal is a DiscardingJournal.
	skipsEncoding bool
}

// placeholderRecords replaces the records of a step for a DiscardingJournal, so that its effects still wait for a commit.
var placeholderRecords = []messages.Record{{Op: messages.OpEvent}}

// appendRecord adds a record to the step's commit, and returns its stored size.
func (e *Effects) appendRecord(op messages.Op, key messages.Address, m messages.Message) (byteCount int) {
	if e.skipsEncoding {
		if len(e.records) == 0 {
			e.records = placeholderRecords
		}
		return 0
	}
	record := messages.NewRecord(op, key, m)
	e.records = append(e.records, record)
	return len(record.Body) + recordOverheadBytes
}

// outbox holds the effects that are released after the journal commit.
type outbox struct {
	childrenToSpawn []messages.Address
	envelopes       []messages.Envelope
	// bodies is the buffer that holds the encoded bodies of envelopes.
	bodies       messages.Buffer
	shouldRetire bool
}

// outboxPool lets a step that only sends messages run without allocating.
var outboxPool = sync.Pool{New: func() any { return new(outbox) }}

func (e *Effects) getOutbox() *outbox {
	if e.outbox == nil {
		e.outbox = outboxPool.Get().(*outbox)
	}
	return e.outbox
}

func (e *Effects) isRetiring() bool { return e.outbox != nil && e.outbox.shouldRetire }

func (o *outbox) returnToPool() {
	if cap(o.bodies) <= messages.MaxBlockBytes {
		clear(o.envelopes)
		*o = outbox{envelopes: o.envelopes[:0], bodies: o.bodies[:0]}
		outboxPool.Put(o)
	}
}

// Send sends m from this actor to recipient.
func (e *Effects) Send(recipient messages.Address, m messages.Message) {
	e.SendAs(e.self, recipient, m)
}

// SendAs sends m with sender as its sender, so that the response goes to sender.
func (e *Effects) SendAs(sender, recipient messages.Address, m messages.Message) {
	o := e.getOutbox()
	o.envelopes = append(o.envelopes, messages.Envelope{Recipient: recipient, Sender: sender, Tag: m.MessageTag(),
		Body: o.bodies.Encode(m)})
}

// Reply responds to a request with Done if err is nil, and otherwise with err as a Failure.
func (e *Effects) Reply(recipient messages.Address, err error) {
	if err == nil {
		e.Send(recipient, &messages.Done{})
		return
	}
	e.Send(recipient, messages.AsFailure(err))
}

// Record applies a change to the actor and writes it to the journal.
func (e *Effects) Record(actor Durable, change messages.Message) {
	e.changeBytes += e.appendRecord(messages.OpChange, e.self, change)
	actor.Apply(change)
}

// Create writes a new child's first checkpoint, in one commit with the step's other records, and starts it.
func (e *Effects) Create(child messages.Address, checkpoint messages.Message) {
	e.records = append(e.records, messages.NewRecord(messages.OpCheckpoint, child, checkpoint))
	e.Spawn(child)
}

// Spawn starts child, unless it is already running.
func (e *Effects) Spawn(child messages.Address) {
	e.getOutbox().childrenToSpawn = append(e.getOutbox().childrenToSpawn, child)
}

// Retire deletes the actor's records and stops it. Later messages go to its parent.
func (e *Effects) Retire() { e.getOutbox().shouldRetire = true }

// Archive stores an ended job in the history.
func (e *Effects) Archive(state *messages.AppState) {
	e.appendRecord(messages.OpArchive, state.Summary.ID.Address(), state)
}

// EmitEvent appends event to the audit log.
func (e *Effects) EmitEvent(event messages.Event) {
	e.appendRecord(messages.OpEvent, e.self, &event)
}

// RecordUsage appends usage to the usage history.
func (e *Effects) RecordUsage(usage messages.Usage) {
	e.appendRecord(messages.OpUsage, e.self, &usage)
}

// WakeAt requests a Wake at time t. An actor has one timer, which keeps the earliest requested time, so on each Wake
// the actor must request its remaining deadlines again.
func (e *Effects) WakeAt(t messages.Time) {
	if e.wakeTime == 0 || t < e.wakeTime {
		e.wakeTime = t
	}
}
