package testkit

import (
	"fmt"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/queue"
	"github.com/heddle-scheduler/heddle/cluster/config"
	"github.com/heddle-scheduler/heddle/cluster/sim"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxStepsPerSecond detects a livelock: actors that exchange messages without the virtual clock advancing.
	maxStepsPerSecond = 5_000_000
	// idleTimeout bounds RunUntilIdle in virtual time, which detects an actor in a crash loop.
	idleTimeout = time.Hour
	// A client waits requestTimeout for each response, and makes at most maxRequestAttempts attempts.
	requestTimeout     = 15 * time.Second
	maxRequestAttempts = 8
)

// T is the subset of testing.TB through which a Cluster reports failures.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

type (
	// Task is a simulated process on a node.
	Task = sim.Task
	// Outcome specifies when and how a simulated process exits.
	Outcome = sim.Outcome
	// Faults are the probabilities that a message is dropped, duplicated or delayed, and that an actor stalls.
	Faults = sim.Faults
)

// Cluster runs the real actors on one goroutine with a virtual clock. Each action returns when the cluster is idle (see
// RunUntilIdle), and fails the test if any step violated an invariant.
type Cluster struct {
	t               T
	options         sim.Options
	simulator       *sim.World
	auditor         *auditor
	hosts           []*Host
	requestKeyCount int

	probes         []func(*messages.Envelope) bool
	panicInjectors []*panicInjector
	stepCounts     map[messages.Kind]int
	startCounts    map[messages.Address]int
	decideOutcome  func(*Task) Outcome
	// onChange receives a line of text for each state change of a process or a job.
	onChange func(string)
	trace    func(string)

	windowStart     messages.Time
	windowStepCount int
}

// Option configures a Cluster in New.
type Option func(*Cluster)

// Seed processes the mailboxes in a pseudorandom order derived from seed. The default order is round-robin.
func Seed(seed uint64) Option {
	return func(c *Cluster) { c.options.Seed, c.options.Shuffle = seed, true }
}

// Planners sets the number of concurrent planners.
func Planners(count int) Option { return func(c *Cluster) { c.options.Planners = count } }

// Config sets the initial configuration from YAML.
func Config(yaml string) Option { return func(c *Cluster) { c.options.Config = c.parseConfig(yaml) } }

// Configured sets the initial configuration from a parsed value.
func Configured(config *messages.Config) Option {
	return func(c *Cluster) { c.options.Config = config }
}

// NodeTimeout sets how long a node may send no heartbeat before it is marked lost. The default is one minute.
func NodeTimeout(d time.Duration) Option { return func(c *Cluster) { c.options.NodeTimeout = d } }

// CommitDelay sets the latency of each journal commit. The default is zero.
func CommitDelay(d time.Duration) Option { return func(c *Cluster) { c.options.CommitDelay = d } }

// StartAt sets the initial virtual time. The default is midnight UTC on Monday, 1 January 2024.
func StartAt(t time.Time) Option { return func(c *Cluster) { c.options.Start = messages.TimeOf(t) } }

// Behave sets the function that decides each task's Outcome, overriding the job's Runs, Exits and Lingers.
func Behave(getOutcome func(*Task) Outcome) Option {
	return func(c *Cluster) { c.decideOutcome = getOutcome }
}

// Trace calls log, such as t.Log, with one line for every step, journal record and process state change.
func Trace(log func(...any)) Option {
	return func(c *Cluster) {
		c.trace = func(line string) { log(c.simulator.Now().Std().Format("15:04:05.000000 ") + line) }
	}
}

// New creates a cluster without nodes. If t is nil, as in an example, a failure panics.
func New(t T, options ...Option) *Cluster {
	if t == nil {
		t = panicReporter{}
	}
	t.Helper()
	c := &Cluster{t: t, decideOutcome: parseOutcome, stepCounts: map[messages.Kind]int{}, startCounts: map[messages.Address]int{}}
	for _, option := range options {
		option(c)
	}
	c.auditor = newAuditor(c)
	c.options.GetOutcome = c.getOutcome
	c.options.Hooks = sim.Hooks{
		OnSend: c.handleSend, BeforeStep: c.handleStep, OnCommit: c.auditor.handleCommit, OnTaskChange: c.auditor.handleTaskChange,
		OnPanic: func(actor messages.Address, reason string, stack []byte) {
			c.auditor.reportViolation("%s panicked: %s\n%s", actor, reason, stack)
		},
	}
	c.simulator = sim.New(c.options)
	c.RunUntilIdle()
	return c
}

type panicReporter struct{}

func (panicReporter) Helper()                           {}
func (panicReporter) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func (c *Cluster) requireNoError(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

func (c *Cluster) parseConfig(yaml string) *messages.Config {
	c.t.Helper()
	parsedConfig, err := config.Parse(yaml)
	c.requireNoError(err)
	return parsedConfig
}

// World returns the underlying simulator. The simulator's methods do not call RunUntilIdle, so several events can be
// concurrent. Invariant violations are reported at the cluster's next action.
func (c *Cluster) World() *sim.World { return c.simulator }

// Now returns the virtual time.
func (c *Cluster) Now() time.Time { return c.simulator.Now().Std() }

// runUntil executes steps until isDone returns true or the clock reaches deadline. It returns the result of isDone.
func (c *Cluster) runUntil(deadline messages.Time, isDone func() bool) bool {
	c.t.Helper()
	for c.auditor.failure == "" && !isDone() {
		if !c.simulator.Step(deadline) {
			c.simulator.RunUntil(deadline)
			break
		}
		c.windowStepCount++
		if c.simulator.Now().Sub(c.windowStart) >= time.Second {
			c.windowStart, c.windowStepCount = c.simulator.Now(), 0
		} else if c.windowStepCount > maxStepsPerSecond {
			c.auditor.reportViolation("livelock: the actors executed more than %d steps in one second of virtual time",
				maxStepsPerSecond)
		}
	}
	if c.auditor.failure != "" {
		c.t.Fatalf("%s", c.auditor.failure)
	}
	return isDone()
}

// RunUntilIdle runs until the cluster is idle: no message or commit is pending. The clock advances only for commits,
// delayed messages and the restart backoff of actors that panicked.
func (c *Cluster) RunUntilIdle() {
	c.t.Helper()
	c.windowStepCount = 0
	if !c.runUntil(c.simulator.Now().Add(idleTimeout), c.simulator.IsIdle) {
		c.t.Fatalf("the cluster did not become idle within %s of virtual time", idleTimeout)
	}
}

// Advance runs the cluster for d of virtual time.
func (c *Cluster) Advance(d time.Duration) {
	c.t.Helper()
	c.runUntil(c.simulator.Now().Add(d), func() bool { return false })
}

// Await advances the clock until condition returns true, and fails the test if limit elapses first. condition is
// evaluated whenever the cluster is idle, and may query the cluster.
func (c *Cluster) Await(limit time.Duration, condition func() bool) {
	c.t.Helper()
	deadline := c.simulator.Now().Add(limit)
	for c.RunUntilIdle(); !condition(); c.RunUntilIdle() {
		if c.simulator.Now() >= deadline {
			c.t.Fatalf("the condition was not met within %s", limit)
		}
		if !c.simulator.Step(deadline) {
			c.simulator.RunUntil(deadline)
		}
	}
}

// Ask sends request m to recipient, and returns the response, which may be a Failure. Like a client, it
// resends the request after a timeout.
func (c *Cluster) Ask(recipient messages.Address, m messages.Message) messages.Message {
	c.t.Helper()
	var response messages.Message
	for range maxRequestAttempts {
		c.simulator.Request(recipient, m, func(m messages.Message) { response = m })
		if c.runUntil(c.simulator.Now().Add(requestTimeout), func() bool { return response != nil }) {
			c.RunUntilIdle()
			return response
		}
	}
	c.t.Fatalf("%s did not respond to %T in %d attempts", recipient, m, maxRequestAttempts)
	return nil
}

// Do calls Ask for a request whose response is Done. It returns an error if the request is rejected.
func (c *Cluster) Do(recipient messages.Address, m messages.Message) error {
	c.t.Helper()
	_, err := Try[*messages.Done](c, recipient, m)
	return err
}

// Try calls Ask and returns a response of type A. If the request is rejected, the error is a *messages.Failure.
func Try[A messages.Message](c *Cluster, recipient messages.Address, m messages.Message) (A, error) {
	c.t.Helper()
	response := c.Ask(recipient, m)
	typedResponse, hasExpectedType := response.(A)
	if failure, isRejected := response.(*messages.Failure); isRejected {
		return typedResponse, failure
	}
	if !hasExpectedType {
		c.t.Fatalf("%s responded to %T with %T, expected %T", recipient, m, response, typedResponse)
	}
	return typedResponse, nil
}

// Query is like Try, but fails the test if the request is rejected.
func Query[A messages.Message](c *Cluster, recipient messages.Address, m messages.Message) A {
	c.t.Helper()
	response, err := Try[A](c, recipient, m)
	c.requireNoError(err)
	return response
}

// Apply replaces the configuration with the parsed yaml. It returns an error if the cluster rejects the configuration.
func (c *Cluster) Apply(yaml string) error {
	c.t.Helper()
	return c.Do(messages.Queues, &messages.ApplyConfig{RequestingUser: Admin, Config: *c.parseConfig(yaml)})
}

// Nodes returns the data that `heddle node list` prints.
func (c *Cluster) Nodes() []messages.NodeView {
	c.t.Helper()
	return Query[*messages.NodeList](c, messages.PlannerAt(0), &messages.ListNodes{}).Nodes
}

// Queues returns the data that `heddle queue list` prints for the default partition.
func (c *Cluster) Queues() []messages.QueueView {
	c.t.Helper()
	return Query[*messages.QueueList](c, messages.PlannerAt(0), &messages.ListQueues{}).Queues
}

// Queue returns the element of Queues with the given path. The "root." prefix is optional.
func (c *Cluster) Queue(path messages.QueuePath) messages.QueueView {
	c.t.Helper()
	for _, view := range c.Queues() {
		if view.Path == path.GetFullPath() {
			return view
		}
	}
	c.t.Fatalf("queue %q does not exist", path)
	return messages.QueueView{}
}

// Charged returns the usage that the actor of the queue at path has recorded, summed over all partitions.
func (c *Cluster) Charged(path messages.QueuePath) (sum messages.Resources) {
	if actor, isQueue := c.simulator.Actor(path.GetFullPath().Address()).(*queue.Queue); isQueue {
		for _, usage := range actor.ListUsage() {
			sum = sum.Add(usage.Amount)
		}
	}
	return sum
}

// Running returns every running process, ordered by node and then by container.
func (c *Cluster) Running() []*Task {
	var tasks []*Task
	for _, host := range c.hosts {
		tasks = append(tasks, host.Running()...)
	}
	return tasks
}

// Used returns the total size of all running processes.
func (c *Cluster) Used() messages.Resources { return sumSizes(c.Running()) }

func sumSizes(tasks []*Task) (sum messages.Resources) {
	for _, task := range tasks {
		sum = sum.Add(task.Container.Size)
	}
	return sum
}

// Events returns the audit log.
func (c *Cluster) Events() []messages.Event { return c.auditor.events }

// Usage returns the committed usage records.
func (c *Cluster) Usage() []messages.Usage { return c.auditor.usage }

func (c *Cluster) handleSend(envelope *messages.Envelope) bool {
	c.auditor.checkSentMessage(envelope)
	c.auditor.checkPlannerMessage(envelope)
	shouldDeliver := true
	for _, probe := range c.probes {
		shouldDeliver = probe(envelope) && shouldDeliver
	}
	return shouldDeliver
}

func (c *Cluster) handleStep(actor messages.Address, input actors.Input) bool {
	c.stepCounts[actor.Kind]++
	if _, isStarted := input.Message.(*messages.Started); isStarted {
		c.startCounts[actor]++
	}
	shouldPanic := false
	for _, s := range c.panicInjectors {
		shouldPanic = s.shouldPanic(actor, input.Message) || shouldPanic
	}
	if c.trace != nil && input.Message != nil {
		c.trace(fmt.Sprintf("%s <- %s: %s", actor, input.Sender, formatMessage(input.Message)))
	}
	if c.trace != nil && shouldPanic {
		c.trace(fmt.Sprintf("%s panics", actor))
	}
	return shouldPanic
}

func formatMessage(m messages.Message) string {
	return fmt.Sprintf("%T {%s}", m, m)[len("*messages."):]
}
