package sim

import (
	"fmt"
	"maps"
	"runtime/debug"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// process is one run of a server or an agent.
type process struct {
	world         *World
	factory       actors.Factory
	journal       actors.Journal
	routeEnvelope func(*messages.Envelope)
	actorHosts    map[messages.Address]*actorHost
	// clockSkew is the offset of the process's clock from the simulation time.
	clockSkew      messages.Duration
	localStartTime messages.Time
	// launchTime is the start time on the simulation clock, without clockSkew.
	launchTime messages.Time
	hasEnded   bool
}

func (p *process) now() messages.Time { return p.world.now.Add(p.clockSkew) }

func (p *process) spawn(address messages.Address) {
	if p.actorHosts[address] != nil {
		return
	}
	c := &actorHost{process: p, isStarting: true}
	c.runner = actors.NewRunner(address, c, p.journal, c.newActor)
	c.worker.run, c.timer.callback = c.run, c.wakeUp
	p.actorHosts[address] = c
	p.world.scheduleWorker(&c.worker)
}

// deliver appends envelope to the recipient's mailbox, or to its parent's if the recipient does not exist.
func (p *process) deliver(envelope *messages.Envelope) {
	c := p.actorHosts[envelope.Recipient]
	if c == nil {
		c = p.actorHosts[envelope.Recipient.Parent()]
	}
	if c != nil {
		c.mailbox.push(envelope)
		p.world.scheduleWorker(&c.worker)
	}
}

func (p *process) listAddresses() []messages.Address {
	return slices.SortedFunc(maps.Keys(p.actorHosts), messages.Address.Compare)
}

// stepClock adds offset to the clock and wakes every actor, as a real process does within a second of a clock jump.
func (p *process) stepClock(offset messages.Duration) {
	p.clockSkew += offset
	for _, address := range p.listAddresses() {
		p.actorHosts[address].wakeUp()
	}
}

func (p *process) terminate() {
	p.hasEnded = true
	for _, c := range p.actorHosts {
		p.world.cancelTimer(&c.timer)
	}
	p.actorHosts = nil
}

// actorHost contains one actor's Runner, mailbox and timer, and implements the Runner's host interface.
type actorHost struct {
	*process
	runner *actors.Runner
	actor  actors.Actor
	worker worker
	timer  timer

	mailbox                fifo[*messages.Envelope]
	isWakeupPending        bool
	isStarting, hasCrashed bool
	// isInTurn is set during a turn, which handles the messages queued at its start, then the wakeup, then a flush.
	isInTurn         bool
	turnMessageCount int
	turnHasWakeup    bool
}

func (c *actorHost) wakeUp() {
	c.isWakeupPending = true
	c.world.scheduleWorker(&c.worker)
}

func (c *actorHost) hasWork() bool {
	return !c.hasEnded && !c.hasCrashed && (c.isStarting || c.isInTurn || c.isWakeupPending || c.mailbox.len() > 0)
}

func (c *actorHost) run() bool {
	if c.hasWork() {
		c.step()
	}
	return c.hasWork()
}

func (c *actorHost) step() {
	defer func() {
		if reason := recover(); reason != nil {
			c.handlePanic(reason)
		}
	}()
	if c.isStarting {
		c.isStarting, c.isInTurn, c.turnMessageCount, c.turnHasWakeup = false, true, c.mailbox.len(), false
		c.runner.Start()
		return
	}
	if !c.isInTurn {
		c.isInTurn, c.turnMessageCount, c.turnHasWakeup, c.isWakeupPending = true, c.mailbox.len(), c.isWakeupPending, false
	}
	switch {
	case c.turnMessageCount > 0:
		c.turnMessageCount--
		if err := c.runner.Deliver(c.mailbox.pop()); err != nil {
			panic(err)
		}
	case c.turnHasWakeup:
		c.turnHasWakeup = false
		c.runner.Wake()
	default:
		c.isInTurn = false
		c.runner.Flush()
	}
}

func (c *actorHost) handlePanic(reason any) {
	if _, isInjected := reason.(injectedPanicReason); !isInjected && c.world.options.Hooks.OnPanic != nil {
		c.world.options.Hooks.OnPanic(c.runner.Address, fmt.Sprint(reason), debug.Stack())
	}
	c.hasCrashed = true
	c.runner.HandleCrash(fmt.Sprint(reason), func(backOff messages.Duration) {
		c.world.scheduleOperation(backOff, func() {
			c.hasCrashed, c.isStarting = false, true
			c.world.scheduleWorker(&c.worker)
		})
	})
}

func (c *actorHost) Now() messages.Time { return c.now() }

func (c *actorHost) ReadClocks() (messages.Time, messages.Duration) {
	return c.now(), c.world.now.Sub(c.launchTime)
}

func (c *actorHost) NextIncarnation() messages.Incarnation {
	c.world.incarnationCount++
	return messages.Incarnation(uint64(c.localStartTime) + c.world.incarnationCount)
}

func (c *actorHost) Send(envelopes []messages.Envelope) {
	for i := range envelopes {
		envelope := c.world.envelopes.copyEnvelope(&envelopes[i])
		if onSend := c.world.options.Hooks.OnSend; onSend == nil || onSend(envelope) {
			c.routeEnvelope(envelope)
		}
	}
}

func (c *actorHost) Spawn(address messages.Address) { c.spawn(address) }

func (c *actorHost) Remove(*actors.Runner) {
	c.world.cancelTimer(&c.timer)
	delete(c.actorHosts, c.runner.Address)
}

func (c *actorHost) SetTimer(_ *actors.Runner, delay messages.Duration) {
	switch kind := c.runner.Address.Kind; {
	case c.world.options.NoHeartbeats && (kind == messages.KindLink || kind == messages.KindNode):
	case delay == 0:
		c.world.cancelTimer(&c.timer)
		c.wakeUp()
	default:
		c.world.setTimer(&c.timer, delay)
	}
}

func (c *actorHost) newActor(address messages.Address) actors.Actor {
	c.actor = c.factory(address)
	beforeStep := c.world.options.Hooks.BeforeStep
	if beforeStep == nil {
		return c.actor
	}
	w := &hookedActor{address: address, actor: c.actor, hook: beforeStep}
	if durableActor, ok := c.actor.(actors.Durable); ok {
		return struct {
			*hookedActor
			actors.Durable
		}{w, durableActor}
	}
	return w
}

// injectedPanicReason is the panic value of a panic that Hooks.BeforeStep requested.
type injectedPanicReason string

const injectedPanic injectedPanicReason = "injected panic"

// hookedActor passes an actor's inputs to Hooks.BeforeStep. An injected panic occurs after the step, so that the Runner
// must discard the step's effects.
type hookedActor struct {
	address messages.Address
	actor   actors.Actor
	hook    func(messages.Address, actors.Input) bool
}

func (w *hookedActor) Step(input actors.Input, effects *actors.Effects) {
	shouldPanic := w.hook(w.address, input)
	w.actor.Step(input, effects)
	if shouldPanic {
		panic(injectedPanic)
	}
}

func (w *hookedActor) Flush(now messages.Time, effects *actors.Effects) {
	if flusher, ok := w.actor.(actors.Flusher); ok {
		shouldPanic := w.hook(w.address, actors.Input{Now: now, Sender: w.address, Recipient: w.address})
		flusher.Flush(now, effects)
		if shouldPanic {
			panic(injectedPanic)
		}
	}
}
