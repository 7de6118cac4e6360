package testkit

import (
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// CrashServer kills the server. Nodes keep their tasks running.
func (c *Cluster) CrashServer() {
	c.t.Helper()
	c.simulator.CrashServer()
	c.RunUntilIdle()
}

// RestartServer starts a new term from the journal. It first kills the server if it is running.
func (c *Cluster) RestartServer() {
	c.t.Helper()
	c.simulator.StartServer(0)
	c.RunUntilIdle()
}

// DeposeServer elects a new leader. The old leader keeps running for detectionDelay, but cannot commit.
func (c *Cluster) DeposeServer(detectionDelay time.Duration) {
	c.t.Helper()
	c.simulator.DeposeServer(detectionDelay)
	c.RestartServer()
}

// RestoreBackup starts a new cluster from a backup of the current state, like `heddle restore` without --resume.
func (c *Cluster) RestoreBackup() {
	c.t.Helper()
	c.simulator.RestoreSuspended()
	c.RestartServer()
}

// ResumeCluster reactivates the jobs, triggers and nodes that RestoreBackup has suspended.
func (c *Cluster) ResumeCluster() {
	c.t.Helper()
	c.requireNoError(c.Do(messages.Restore, &messages.ResumeCluster{RequestingUser: Admin}))
}

// StepClock adds offset, which may be negative, to the server's clock. The next server has no offset.
func (c *Cluster) StepClock(offset time.Duration) {
	c.t.Helper()
	c.auditor.advanceReservations.isClockStepped = true
	c.simulator.StepServerClock(offset)
	c.RunUntilIdle()
}

// SetFaults sets the probabilities of network faults and actor stalls. The random numbers derive from the seed.
func (c *Cluster) SetFaults(faults Faults) { c.simulator.SetFaults(faults) }

type panicInjector struct {
	remainingCount int
	matches        func(messages.Address, messages.Message) bool
}

func (s *panicInjector) shouldPanic(actor messages.Address, m messages.Message) bool {
	if s.remainingCount == 0 || !s.matches(actor, m) {
		return false
	}
	s.remainingCount--
	return true
}

// PanicWhen injects a panic at the end of each step for which shouldPanic returns true, up to maxPanics panics in
// total. m is nil for the report step that follows a drained mailbox.
func (c *Cluster) PanicWhen(maxPanics int, shouldPanic func(actor messages.Address, m messages.Message) bool) {
	c.panicInjectors = append(c.panicInjectors, &panicInjector{maxPanics, shouldPanic})
}

// PanicAt injects a panic into the given future step of the actors of kind. The next step is 1.
func (c *Cluster) PanicAt(kind messages.Kind, step int) {
	step += c.stepCounts[kind]
	c.PanicWhen(1, func(actor messages.Address, _ messages.Message) bool {
		return actor.Kind == kind && c.stepCounts[kind] == step
	})
}

// Panic makes an actor panic now, and waits for its restart.
func (c *Cluster) Panic(actor messages.Address) {
	c.t.Helper()
	if c.simulator.Actor(actor) == nil {
		c.t.Fatalf("cannot inject a panic: actor %s is not running", actor)
	}
	c.PanicWhen(1, func(recipient messages.Address, _ messages.Message) bool { return recipient == actor })
	c.Inject(actor, actor, &messages.Wake{})
}

// Steps returns the number of steps that the actors of kind have executed.
func (c *Cluster) Steps(kind messages.Kind) int { return c.stepCounts[kind] }

// Starts returns the number of times that the actor has started, including restarts.
func (c *Cluster) Starts(actor messages.Address) int { return c.startCounts[actor] }
