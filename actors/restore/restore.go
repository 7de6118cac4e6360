// Package restore is the actor that records which jobs, triggers and nodes are suspended after the restore of a
// backup, and reactivates them. It is internal.
package restore

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Coordinator owns the RestoreState. Suspended actors keep only a flag, which Cluster.CheckSuspension initializes.
type Coordinator struct {
	cluster *actors.Cluster
	// state.Suspended is always nil; the suspended map stores those addresses.
	state           messages.RestoreState
	suspendedActors map[messages.Address]bool
}

// New returns a Coordinator with an empty state.
func New(cluster *actors.Cluster, _ messages.Address) actors.Actor {
	return &Coordinator{cluster: cluster}
}

// Apply applies a checkpoint, the reactivation of one node, or the reactivation of the cluster.
func (c *Coordinator) Apply(record messages.Message) {
	switch m := record.(type) {
	case *messages.RestoreState:
		c.state = *m
		c.state.SuspendedActors = nil
		c.suspendedActors = make(map[messages.Address]bool, len(m.SuspendedActors))
		for _, address := range m.SuspendedActors {
			c.suspendedActors[address] = true
		}
	case *messages.ReactivateNode:
		delete(c.suspendedActors, m.Name.Link())
	case *messages.Reactivated:
		c.state.ResumeTime = m.Time
		c.suspendedActors = nil
	}
}

// Checkpoint returns the complete RestoreState.
func (c *Coordinator) Checkpoint() messages.Message {
	state := c.state
	state.SuspendedActors = c.listSuspendedActors()
	return &state
}

func (c *Coordinator) listSuspendedActors() []messages.Address {
	return slices.SortedFunc(maps.Keys(c.suspendedActors), messages.Address.Compare)
}

// Step handles one message.
func (c *Coordinator) Step(input actors.Input, effects *actors.Effects) {
	switch m := input.Message.(type) {
	case *messages.Started:
		// A crash may have discarded a CheckSuspension, which its sender does not repeat.
		if m.CrashCount > 0 {
			c.notifyReactivatedActors(effects, c.cluster.Restore.SuspendedActors...)
		}
	case *messages.CheckSuspension:
		c.notifyReactivatedActors(effects, input.Sender)
	case *messages.GetRestoreState:
		state := &messages.RestoreState{RestoreTime: c.state.RestoreTime, ResumeTime: c.state.ResumeTime,
			JobIDFloor: c.state.JobIDFloor}
		if m.IncludeSuspended {
			state.SuspendedActors = c.listSuspendedActors()
		}
		effects.Send(input.Sender, state)
	case *messages.ReactivateNode:
		if c.suspendedActors[m.Name.Link()] {
			effects.Record(c, m)
			c.notifyReactivatedActors(effects, m.Name.Link())
		}
		effects.Reply(input.Sender, nil)
	case *messages.ResumeCluster:
		c.resumeCluster(input.Now, m.RequestingUser, effects)
		effects.Reply(input.Sender, nil)
	}
}

func (c *Coordinator) resumeCluster(now messages.Time, user messages.UserName, effects *actors.Effects) {
	if !c.state.IsSuspended() {
		return
	}
	suspendedActors := c.listSuspendedActors()
	effects.Record(c, &messages.Reactivated{Time: now})
	effects.EmitEvent(messages.Event{Time: now, Kind: "cluster_resumed", RequestingUser: user, Owner: user})
	c.notifyReactivatedActors(effects, suspendedActors...)
}

// notifyReactivatedActors sends Reactivated to each of addresses that is not suspended.
func (c *Coordinator) notifyReactivatedActors(effects *actors.Effects, addresses ...messages.Address) {
	for _, address := range addresses {
		if !c.suspendedActors[address] {
			effects.Send(address, &messages.Reactivated{Time: c.state.ResumeTime})
		}
	}
}
