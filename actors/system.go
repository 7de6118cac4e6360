package actors

import (
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/messages"
)

// Clock returns the current time for a System.
type Clock func() time.Time

// Transport delivers every message that an actor sends. Send does not block, and copies any data that it retains.
// Between the actors of a server, delivery is lossless and in one total order across all senders.
type Transport interface {
	Send(envelopes []messages.Envelope)
}

// Options are the dependencies of a System.
type Options struct {
	Factory   Factory
	Transport Transport
	// Journal is nil in an agent, whose actors write no records.
	Journal Journal
	Clock   Clock
	Log     hclog.Logger
	// OnRestart, if set, is called with the actor's kind after each panic.
	OnRestart func(messages.Kind)
}

// System hosts runners as protoactor actors.
type System struct {
	factory   Factory
	transport Transport
	journal   Journal
	clock     Clock
	startTime time.Time
	log       hclog.Logger
	onRestart func(messages.Kind)

	root        *actor.RootContext
	pool        *workerPool
	timers      *timerSet
	incarnation atomic.Uint64
	stopSignal  chan struct{}

	mu              sync.RWMutex
	actorsByAddress map[messages.Address]*protoActor
	actorsByPID     map[string]*protoActor
	spawnCount      int64
	countByKind     map[messages.Kind]int
}

// protoActor adapts a Runner to protoactor's Actor interface.
type protoActor struct {
	system  *System
	runner  *Runner
	pid     *actor.PID
	mailbox mailbox
}

// NewSystem returns a system with no actors.
func NewSystem(options Options) *System {
	s := &System{
		factory: options.Factory, transport: options.Transport, journal: options.Journal,
		clock: options.Clock, startTime: options.Clock(), log: options.Log, onRestart: options.OnRestart,
		pool: newWorkerPool(), timers: newTimerSet(options.Clock), stopSignal: make(chan struct{}),
		actorsByAddress: map[messages.Address]*protoActor{}, actorsByPID: map[string]*protoActor{},
		countByKind: map[messages.Kind]int{},
	}
	// Starting the counter at the current time keeps incarnations unique across restarts of an agent too.
	s.incarnation.Store(uint64(s.Now()))
	logger := slog.New(logAdapter{s.log.Named("protoactor")})
	protoSystem := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return logger }))
	s.root = protoSystem.Root.Copy().WithGuardian(&supervisor{s})
	go s.watchClock()
	return s
}

// Start starts the actors at addresses atomically: no actor receives a message before all of them exist.
func (s *System) Start(addresses ...messages.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, address := range addresses {
		if s.actorsByAddress[address] != nil {
			continue
		}
		c := &protoActor{system: s, mailbox: mailbox{pool: s.pool}}
		c.runner = NewRunner(address, (*runnerHost)(c), s.journal, s.factory)
		props := actor.PropsFromProducer(func() actor.Actor { return c },
			actor.WithMailbox(func() actor.Mailbox { return &c.mailbox }))
		s.spawnCount++
		pid, err := s.root.SpawnNamed(props, strconv.FormatInt(s.spawnCount, 36))
		if err != nil {
			panic(err) // SpawnNamed fails only for a duplicate name, and each name is unique.
		}
		c.pid = pid
		s.actorsByAddress[address], s.actorsByPID[pid.Id] = c, c
		s.countByKind[address.Kind]++
	}
}

// Deliver enqueues envelopes in their recipients' mailboxes, and takes ownership of the slice. A message for an actor
// that does not exist goes to the parent of its kind, if that exists.
func (s *System) Deliver(envelopes []messages.Envelope) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i := range envelopes {
		envelope := &envelopes[i]
		if c := s.actorsByAddress[envelope.Recipient]; c != nil && c.mailbox.postEnvelope(envelope) {
			continue
		}
		if parent := s.actorsByAddress[envelope.Recipient.Parent()]; parent != nil {
			parent.mailbox.postEnvelope(envelope)
		}
	}
}

// Stop returns once no actor is running. Queued messages are dropped, as in a crash, which every actor tolerates.
func (s *System) Stop() {
	close(s.stopSignal)
	s.pool.stopWorkers()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, c := range s.actorsByAddress {
		c.stopTimer()
	}
}

// CountActors returns the number of actors of kind, including their parent.
func (s *System) CountActors(kind messages.Kind) int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.countByKind[kind]
}

// Now returns the wall-clock time.
func (s *System) Now() messages.Time { return messages.Time(s.clock().UnixNano()) }

// watchClock wakes every actor when the wall clock is stepped, because timers do not follow it.
func (s *System) watchClock() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for lastReading := s.clock(); ; {
		select {
		case <-s.stopSignal:
			return
		case <-ticker.C:
		}
		now := s.clock()
		if step := now.Round(0).Sub(lastReading.Round(0)) - now.Sub(lastReading); step.Abs() > time.Second {
			s.log.Warn("the clock was stepped", "by", step)
			s.mu.RLock()
			for _, c := range s.actorsByAddress {
				c.mailbox.postWake()
			}
			s.mu.RUnlock()
		}
		lastReading = now
	}
}

func (c *protoActor) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *messages.Envelope:
		if err := c.runner.Deliver(m); err != nil {
			c.system.log.Warn("dropped a message", "from", m.Sender, "to", m.Recipient, "error", err)
		}
	case flushSignal:
		c.runner.Flush()
	case wakeSignal:
		c.runner.Wake()
	case *actor.Started:
		c.runner.Start()
	}
}

func (c *protoActor) stopTimer() { c.system.timers.stopTimer(&c.mailbox) }

// runnerHost implements Host for the runner of one protoActor.
type runnerHost protoActor

func (h *runnerHost) Now() messages.Time { return h.system.Now() }

func (h *runnerHost) ReadClocks() (messages.Time, messages.Duration) {
	now := h.system.clock()
	return messages.Time(now.UnixNano()), now.Sub(h.system.startTime)
}

func (h *runnerHost) NextIncarnation() messages.Incarnation {
	return messages.Incarnation(h.system.incarnation.Add(1))
}

func (h *runnerHost) Send(envelopes []messages.Envelope) { h.system.transport.Send(envelopes) }

func (h *runnerHost) Spawn(address messages.Address) { h.system.Start(address) }

func (h *runnerHost) Remove(*Runner) {
	c, s := (*protoActor)(h), h.system
	c.stopTimer()
	s.mu.Lock()
	delete(s.actorsByAddress, c.runner.Address)
	delete(s.actorsByPID, c.pid.Id)
	s.countByKind[c.runner.Address.Kind]--
	s.mu.Unlock()
	c.mailbox.closeMailbox(func() { s.root.Stop(c.pid) })
}

func (h *runnerHost) SetTimer(_ *Runner, delay messages.Duration) {
	c := (*protoActor)(h)
	if delay > 0 {
		c.system.timers.setTimer(&c.mailbox, delay)
		return
	}
	c.stopTimer()
	c.mailbox.postWake()
}
