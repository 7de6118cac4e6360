// Package actors is the actor runtime: the Runner that executes each actor, its effects, its mailbox and its
// supervision. It is internal.
package actors

import "github.com/heddle-scheduler/heddle/messages"

// Actor is a state transition function. It has no clock, I/O or randomness of its own, and does not depend on map
// iteration order, so any run can be replayed.
type Actor interface {
	Step(input Input, effects *Effects)
}

// Input is one message with its sender, its recipient and the current time.
type Input struct {
	Now messages.Time
	// Uptime is a monotonic clock, which no step of the wall clock affects. Its origin is the process's start.
	Uptime messages.Duration
	Sender messages.Address
	// Recipient is the actor's own address, unless the actor is a parent and the addressed child does not exist.
	Recipient messages.Address
	// Message may be pooled, in which case it is cleared after the step. Use Clone to retain it.
	Message messages.Message
}

// Clone returns a copy of the input that remains valid after the step.
func (in Input) Clone() Input {
	in.Message = messages.CloneIfPooled(in.Message)
	return in
}

// Flusher is an actor that batches its reports: Flush is called once each time its mailbox is drained.
type Flusher interface {
	Flush(now messages.Time, effects *Effects)
}

// Durable is an actor whose state is recovered from the journal.
type Durable interface {
	// Apply updates the state with record, which may be a checkpoint. Durable state changes only through Apply, so a
	// replay cannot differ from the original run.
	Apply(record messages.Message)
	// Checkpoint returns one record that replaces all earlier records.
	Checkpoint() messages.Message
}

// Factory creates the actor for an address, with empty state.
type Factory func(messages.Address) Actor

// Journal stores the actors' records.
type Journal interface {
	// Append stores records atomically, after the records of earlier calls, and then calls done. Append does not block.
	// The done callbacks run serially and in order; a callback is never called if the term ends before its commit.
	Append(records []messages.Record, onCommit func())
	// Load returns a key's durable records: its latest checkpoint, if any, and the changes since.
	Load(key messages.Address) []messages.Record
}

// DiscardingJournal is a Journal for a simulation in which no actor restarts and nothing reads the history. A Runner
// encodes only the checkpoints that create actors for it.
type DiscardingJournal struct{ Journal }

// Cluster holds the read-only settings that all actors of a server share.
type Cluster struct {
	Epoch        messages.Epoch
	PlannerCount int
	NodeTimeout  messages.Duration
	// LongLease is the lease duration that nodes are granted before a planned outage.
	LongLease messages.Duration
	// Version is the server's release version.
	Version string
	// MemoryBytes is the memory of the server's machine or cgroup. Zero means unknown.
	MemoryBytes int64
	// InitialConfig is used while the journal has no configuration.
	InitialConfig *messages.Config
	// InitialAdmin is the user of admin.json, whose token is not stored in the journal.
	InitialAdmin messages.UserName
	// MasterToken returns the credential for one attempt of an application master.
	MasterToken func(messages.AppID, messages.Attempt) string
	// DiscardsUsage stops the planner from updating the ledger. It is valid only in a simulation without restarts.
	DiscardsUsage bool
	// OmitsLiveSummaries makes a job send its parent no summary until it has ended. It is valid only in a simulation
	// without restarts, listings, moves or triggers.
	OmitsLiveSummaries bool
	// JobToken returns the credential of a container of a job with Process.NeedsJobToken.
	JobToken func(id messages.ContainerID, grantTime messages.Time) string
	// Restore is the restore actor's state at the start of the term. It is zero if no backup was ever restored.
	Restore messages.RestoreState
}

// SendToPlanners sends a message to every planner.
func (c *Cluster) SendToPlanners(effects *Effects, m messages.Message) {
	for index := range c.PlannerCount {
		effects.Send(messages.PlannerAt(index), m)
	}
}
