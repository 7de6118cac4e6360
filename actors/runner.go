package actors

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// recordOverheadBytes and minCheckpointThreshold keep small actors from writing a checkpoint at every change.
	recordOverheadBytes    = 32
	minCheckpointThreshold = 4 << 10
	// checkpointGrowthFactor postpones the next checkpoint after a checkpoint that did not reduce the stored size, as
	// when an array job only starts tasks.
	checkpointGrowthFactor = 4

	initialBackOff = 10 * time.Millisecond
	maxBackOff     = 5 * time.Second
	// An incarnation that ran for longer than crashCountResetAge was not part of a crash loop.
	crashCountResetAge = time.Minute

	// CrashLimit is the number of consecutive panics after which an application or a trigger fails.
	CrashLimit = 8
)

// Host provides a Runner with clocks, timers and message transport. System implements it in production, and the
// simulator in tests.
type Host interface {
	Now() messages.Time
	// ReadClocks returns Now and Input.Uptime from one reading.
	ReadClocks() (now messages.Time, uptime messages.Duration)
	NextIncarnation() messages.Incarnation
	// Send, Spawn and Remove are called when effects are released, which may be on the journal's goroutine. Send must
	// copy any data that it retains.
	Send(envelopes []messages.Envelope)
	Spawn(messages.Address)
	Remove(*Runner)
	// SetTimer replaces the runner's timer with a timer that calls Wake after delay.
	SetTimer(runner *Runner, delay messages.Duration)
}

// Runner runs one actor through all its incarnations. Its host calls Start, Deliver, Wake and Flush serially. After a
// panic in any of them, the host calls HandleCrash and then Start.
type Runner struct {
	Address messages.Address

	host    Host
	journal Journal
	factory Factory

	actor   Actor
	effects Effects
	// pendingCommitCount counts the steps whose effects wait for a journal commit.
	pendingCommitCount atomic.Int32
	needsFlush         bool
	isRetired          bool
	timerDeadline      messages.Time

	// A checkpoint is due when changeBytes, the size of the changes since the last checkpoint, exceeds
	// checkpointThreshold.
	checkpointBytes, changeBytes, checkpointThreshold int

	startTime  messages.Time
	crashCount int32
	lastPanic  string
}

// NewRunner returns a runner whose actor has not started. In an agent, journal is nil.
func NewRunner(address messages.Address, host Host, journal Journal, factory Factory) *Runner {
	return &Runner{Address: address, host: host, journal: journal, factory: factory}
}

// Actor returns the current incarnation, or nil between incarnations. Only a single-threaded host may call Actor.
func (r *Runner) Actor() Actor { return r.actor }

// Start creates a new incarnation, replays its records from the journal, and sends it Started.
func (r *Runner) Start() {
	if r.isRetired {
		return
	}
	r.startTime, r.timerDeadline = r.host.Now(), 0
	r.checkpointBytes, r.changeBytes, r.checkpointThreshold = 0, 0, 0
	r.actor = r.factory(r.Address)
	if durableActor, ok := r.actor.(Durable); ok {
		r.replayRecords(durableActor)
	}
	r.runStep(r.Address, r.Address, &messages.Started{
		Incarnation: r.host.NextIncarnation(), CrashCount: r.crashCount, PanicMessage: r.lastPanic,
	})
}

func (r *Runner) replayRecords(actor Durable) {
	for _, record := range r.journal.Load(r.Address) {
		change, err := record.DecodePooledMessage()
		if err != nil {
			panic(fmt.Errorf("cannot replay %s: %w", r.Address, err))
		}
		actor.Apply(change)
		messages.Release(change)
		if record.Op == messages.OpCheckpoint {
			r.checkpointBytes, r.checkpointThreshold = len(record.Body), len(record.Body)
		} else {
			r.changeBytes += len(record.Body) + recordOverheadBytes
		}
	}
}

// Deliver runs one step with the message in envelope. If decoding fails, it drops the message and returns the error.
func (r *Runner) Deliver(envelope *messages.Envelope) error {
	if r.isRetired {
		// Resend the envelope after the retirement takes effect, so that it is routed to the parent.
		r.effects = Effects{outbox: &outbox{envelopes: []messages.Envelope{*envelope}}}
		r.commitEffects()
		return nil
	}
	m, err := envelope.DecodePooledMessage()
	if err == nil {
		r.runStep(envelope.Sender, envelope.Recipient, m)
		messages.Release(m)
	}
	return err
}

// Wake runs one step with a Wake message. The timer calls it.
func (r *Runner) Wake() {
	if !r.isRetired {
		r.timerDeadline = 0
		r.runStep(r.Address, r.Address, &messages.Wake{})
	}
}

// Flush calls the actor's Flush if the actor has run a step since the last call. The host calls Flush when the mailbox
// is drained.
func (r *Runner) Flush() {
	if flusher, ok := r.actor.(Flusher); ok && r.needsFlush && !r.isRetired {
		r.needsFlush = false
		now := r.host.Now()
		r.resetEffects()
		flusher.Flush(now, &r.effects)
		r.finishStep(now)
	}
}

func (r *Runner) runStep(sender, recipient messages.Address, m messages.Message) {
	now, uptime := r.host.ReadClocks()
	r.needsFlush = true
	r.resetEffects()
	r.actor.Step(Input{Now: now, Uptime: uptime, Sender: sender, Recipient: recipient, Message: m}, &r.effects)
	r.finishStep(now)
}

func (r *Runner) resetEffects() {
	_, skipsEncoding := r.journal.(DiscardingJournal)
	r.effects = Effects{self: r.Address, skipsEncoding: skipsEncoding}
}

func (r *Runner) finishStep(now messages.Time) {
	effects := &r.effects
	if durableActor, ok := r.actor.(Durable); ok {
		// One large change, such as the grants of a whole array, is no slower to replay than a checkpoint of its result.
		hasEarlierChanges := r.changeBytes > 0
		r.changeBytes += effects.changeBytes
		if effects.isRetiring() {
			effects.records = append(effects.records, messages.Record{Op: messages.OpDelete, Key: r.Address})
		} else if hasEarlierChanges && effects.changeBytes > 0 &&
			r.changeBytes > max(r.checkpointThreshold, minCheckpointThreshold) {
			effects.records = append(effects.records, r.buildCheckpoint(durableActor))
		}
	}
	if effects.isRetiring() {
		r.isRetired, r.actor = true, nil
	} else if effects.wakeTime != 0 && (r.timerDeadline == 0 || effects.wakeTime < r.timerDeadline) {
		r.timerDeadline = effects.wakeTime
		r.host.SetTimer(r, max(0, effects.wakeTime.Sub(now)))
	}
	r.commitEffects()
}

func (r *Runner) buildCheckpoint(actor Durable) messages.Record {
	record := messages.NewRecord(messages.OpCheckpoint, r.Address, actor.Checkpoint())
	size := len(record.Body)
	r.checkpointThreshold = size
	if size >= r.checkpointBytes+r.changeBytes {
		r.checkpointThreshold *= checkpointGrowthFactor
	}
	r.checkpointBytes, r.changeBytes = size, 0
	return record
}

func (r *Runner) commitEffects() {
	records, pendingOutbox := r.effects.records, r.effects.outbox
	r.effects = Effects{}
	if len(records) == 0 && (pendingOutbox == nil || r.pendingCommitCount.Load() == 0) {
		r.releaseEffects(pendingOutbox)
		return
	}
	r.pendingCommitCount.Add(1)
	r.journal.Append(records, func() {
		r.releaseEffects(pendingOutbox)
		r.pendingCommitCount.Add(-1)
	})
}

func (r *Runner) releaseEffects(pendingOutbox *outbox) {
	if pendingOutbox == nil {
		return
	}
	for _, child := range pendingOutbox.childrenToSpawn {
		r.host.Spawn(child)
	}
	// Send before Remove, so that the parent receives the child's final messages before any message for the removed
	// child.
	if len(pendingOutbox.envelopes) > 0 {
		r.host.Send(pendingOutbox.envelopes)
	}
	if pendingOutbox.shouldRetire {
		r.host.Remove(r)
	}
	pendingOutbox.returnToPool()
}

// HandleCrash discards the incarnation and the effects of its last step. It calls restartActor with the back-off delay
// once all earlier records are durable and their effects are released. An earlier restart would load a state that is
// older than the messages about to be sent.
func (r *Runner) HandleCrash(reason string, restartActor func(backOff messages.Duration)) {
	if r.host.Now().Sub(r.startTime) > crashCountResetAge {
		r.crashCount = 0
	}
	backOff := min(maxBackOff, initialBackOff<<min(r.crashCount, 16))
	r.crashCount++
	r.actor, r.effects, r.lastPanic = nil, Effects{}, reason
	if r.pendingCommitCount.Load() == 0 {
		restartActor(backOff)
		return
	}
	r.journal.Append(nil, func() { restartActor(backOff) })
}
