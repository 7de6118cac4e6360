package sim

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// DefaultStart is the default of Options.Start: midnight UTC on Monday, 1 January 2024.
const DefaultStart = messages.Time(1704067200 * time.Second)

// Options configures a simulation. The zero value is valid.
type Options struct {
	Seed uint64
	// Shuffle runs the mailboxes in a random order derived from Seed, instead of in FIFO order.
	Shuffle bool
	Start   messages.Time
	// CommitDelay is the latency of a journal commit.
	CommitDelay messages.Duration
	// StepTime is the virtual time that each step consumes.
	StepTime messages.Duration

	Planners    int
	NodeTimeout messages.Duration
	// MemoryBytes is the server's memory. Zero means unlimited.
	MemoryBytes int64
	LongLease   messages.Duration
	Config      *messages.Config
	// NoHeartbeats disables the timers of node links and nodes, and the ledger's updates, so that idle time requires no
	// steps. It is valid only for a run without faults, limiters or drain deadlines.
	NoHeartbeats bool
	// UseDirectLinks replaces each registered node's link and node actors by a directLink. It requires NoHeartbeats, and
	// jobs without masters, resizes or changes of their time limit.
	UseDirectLinks bool
	// DiscardRecords makes the journal an actors.DiscardingJournal, and sets actors.Cluster.OmitsLiveSummaries. It is
	// valid only for a run without faults, restarts, listings, moves or triggers.
	DiscardRecords bool
	// GetOutcome returns the Outcome of a task that is starting. If it is nil, a task runs until it is stopped.
	GetOutcome func(*Task) Outcome
	Hooks      Hooks
}

// Hooks are callbacks that observe a run and can inject faults. Each may be nil.
type Hooks struct {
	// OnSend is called with each message that an actor sends. Returning false drops the message.
	OnSend func(*messages.Envelope) bool
	// BeforeStep is called with each input before the actor handles it; a flush has no message. Returning true makes the
	// actor panic at the end of that step.
	BeforeStep func(actor messages.Address, input actors.Input) bool
	// OnPanic is called for each panic that BeforeStep did not inject.
	OnPanic func(actor messages.Address, reason string, stack []byte)
	// OnCommit is called with the records of one step when they become durable.
	OnCommit func([]messages.Record)
	// OnTaskChange is called when a task's process starts, changes its size, is frozen, resumes or ends.
	OnTaskChange func(*Task)
	// AfterStep is called after each simulation step.
	AfterStep func()
}

// World is a simulated cluster: at most one active server, its journal, and the machines.
type World struct {
	options  Options
	random   *rand.Rand
	now      messages.Time
	timers   timerHeap
	runQueue fifo[*worker]
	// pendingOperations counts the timers that RunUntilIdle waits for.
	pendingOperations int
	incarnationCount  uint64

	// server is nil while no server is active. Deposed servers keep running until they detect that their term has
	// ended.
	server         *server
	deposedServers []*server
	epoch          messages.Epoch
	// crashTime is the time of the latest server crash, which a restore uses as the time of its backup.
	crashTime messages.Time
	records   recordTable

	machines         map[messages.NodeName][]*Machine
	faults           Faults
	envelopes        envelopeArena
	responseHandlers map[uint64]func(messages.Message)
	lastRequestID    uint64

	// images is the content of the simulated registry.
	images map[messages.ImageReference]Image
}

// New returns a simulation with a newly started server and no machines.
func New(options Options) *World {
	options.Planners = cmp.Or(options.Planners, 1)
	options.NodeTimeout = cmp.Or(options.NodeTimeout, time.Minute)
	options.LongLease = cmp.Or(options.LongLease, messages.LongLease)
	w := &World{
		options: options, random: rand.New(rand.NewPCG(options.Seed, 0)), now: cmp.Or(options.Start, DefaultStart),
		epoch: messages.Epoch{Cluster: 1}, records: recordTable{},
		machines: map[messages.NodeName][]*Machine{}, responseHandlers: map[uint64]func(messages.Message){},
	}
	w.StartServer(0)
	return w
}

// Now returns the simulation time. The clock of a server or a machine may be skewed from it.
func (w *World) Now() messages.Time { return w.now }

// Step executes one event: an actor handles a message, the router delivers messages, a commit completes or a timer
// fires. It returns false, and has no effect, if no event is due by deadline.
func (w *World) Step(deadline messages.Time) bool {
	nextTimer := w.timers.peek()
	switch {
	case w.now > deadline:
		return false
	case nextTimer != nil && (nextTimer.deadline <= w.now || w.runQueue.len() == 0 && nextTimer.deadline <= deadline):
		w.recycleEnvelopes()
		w.fireTimer(nextTimer)
	case w.runQueue.len() > 0:
		w.runNextWorker()
	default:
		return false
	}
	if w.options.Hooks.AfterStep != nil {
		w.options.Hooks.AfterStep()
	}
	return true
}

// recycleEnvelopes reuses the memory of all envelopes, if no mailbox, fault or hook can refer to one.
func (w *World) recycleEnvelopes() {
	if w.options.DiscardRecords && w.options.Hooks.OnSend == nil && w.runQueue.len() == 0 && w.pendingOperations == 0 {
		w.envelopes.reset()
	}
}

// RunUntil executes all events that are due by t, and advances the clock to t.
func (w *World) RunUntil(t messages.Time) {
	for w.Step(t) {
	}
	w.now = max(w.now, t)
}

// RunUntilIdle runs until IsIdle returns true. Time advances only for commits, delayed messages and restarts.
func (w *World) RunUntilIdle() {
	for !w.IsIdle() {
		w.Step(w.now.Add(messages.Never))
	}
}

// IsIdle reports whether the simulation is idle: all messages are delivered, all commits are complete, and no timer is
// due.
func (w *World) IsIdle() bool {
	nextTimer := w.timers.peek()
	return w.runQueue.len() == 0 && w.pendingOperations == 0 && (nextTimer == nil || nextTimer.deadline > w.now)
}

// After schedules callback to run after delay of simulation time.
func (w *World) After(delay messages.Duration, callback func()) {
	w.setTimer(&timer{callback: callback}, delay)
}

// scheduleOperation is like After, for an in-flight operation: IsIdle returns false until callback has run.
func (w *World) scheduleOperation(delay messages.Duration, callback func()) {
	w.pendingOperations++
	w.After(delay, func() {
		w.pendingOperations--
		callback()
	})
}

// Actor returns the current incarnation at address, or nil. The caller may inspect it, but must not step it.
func (w *World) Actor(address messages.Address) actors.Actor {
	var host *process
	if machines := w.machines[messages.NodeName(address.Name)]; address.IsOnNode() && len(machines) > 0 {
		host = machines[0].agent
	} else if w.server != nil {
		host = &w.server.process
	}
	if host == nil || host.actorHosts[address] == nil || host.actorHosts[address].runner.Actor() == nil {
		return nil
	}
	return host.actorHosts[address].actor
}

// worker is a simulated concurrent activity: a mailbox, the router, a journal or a keeper.
type worker struct {
	// run executes one unit of work, and reports whether more work remains.
	run       func() bool
	isQueued  bool
	isStalled bool
}

func (w *World) scheduleWorker(target *worker) {
	if !target.isQueued && !target.isStalled {
		target.isQueued = true
		w.runQueue.push(target)
	}
}

func (w *World) runNextWorker() {
	if w.options.Shuffle {
		readyWorkers := w.runQueue.peekItems()
		// Favouring the current worker makes both long and short batches likely.
		if workerIndex := w.random.IntN(2 * len(readyWorkers)); workerIndex < len(readyWorkers) {
			readyWorkers[0], readyWorkers[workerIndex] = readyWorkers[workerIndex], readyWorkers[0]
		}
	}
	nextWorker := w.runQueue.peekItems()[0]
	w.now = w.now.Add(w.options.StepTime)
	if w.sampleProbability(w.faults.Stall) {
		nextWorker.isStalled = true
		w.scheduleOperation(w.randomDuration(w.faults.MaxStall), func() {
			nextWorker.isStalled = false
			w.scheduleWorker(nextWorker)
		})
	}
	if nextWorker.isStalled || !nextWorker.run() {
		nextWorker.isQueued = false
		w.runQueue.pop()
	}
}

func (w *World) sampleProbability(probability float64) bool {
	return probability > 0 && w.random.Float64() < probability
}

// randomDuration returns a duration from 0 to maxDuration, skewed toward short durations.
func (w *World) randomDuration(maxDuration messages.Duration) messages.Duration {
	return messages.Duration(w.random.Int64N(int64(maxDuration)+1)) >> w.random.IntN(10)
}

// pickBatchSize returns count or, if Options.Shuffle is set, a random number from 0 to count.
func (w *World) pickBatchSize(count int) int {
	if w.options.Shuffle {
		return w.random.IntN(count + 1)
	}
	return count
}
