package sim

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// directLink connects the applications to one machine's keeper, in place of the node link and node actors. Without
// faults those two only relay commands and statuses, but take most of a replay's messages. It transfers no shared
// specs, so a gang member's Task.Process has no command or environment.
type directLink struct {
	machine *Machine
	inbox   fifo[*messages.Envelope]
	worker  worker
	// endedIDs lists the containers whose result was sent, and which their application still expects.
	endedIDs []messages.ContainerID
	update   messages.ContainerStatusUpdate
}

// deliverToDirectLink reports whether a directLink has accepted envelope.
func (w *World) deliverToDirectLink(envelope *messages.Envelope) bool {
	if !w.options.UseDirectLinks || envelope.Tag != (*messages.ExpectedContainers)(nil).MessageTag() {
		return false
	}
	link := &w.machines[messages.NodeName(envelope.Recipient.Name)][0].directLink
	link.inbox.push(envelope)
	w.scheduleWorker(&link.worker)
	return true
}

func (l *directLink) run() bool {
	for l.inbox.len() > 0 {
		envelope := l.inbox.pop()
		m, err := envelope.DecodePooledMessage()
		if err != nil {
			panic(err)
		}
		l.applyExpectedContainers(messages.AppID(envelope.Sender.ID), m.(*messages.ExpectedContainers))
		messages.Release(m)
	}
	return false
}

func (l *directLink) applyExpectedContainers(app messages.AppID, m *messages.ExpectedContainers) {
	keeper := &l.machine.keeper
	for i := range m.Containers {
		start := messages.Start{Container: m.Containers[i]}
		c := &start.Container
		c.ProcessOverride = m.Process
		isStopped := c.DesiredState == messages.DesiredStopped
		if isStopped {
			c.DesiredState = messages.DesiredHeld // A container that is new to the keeper ends without starting.
		}
		keeper.launchContainer(&start)
		if isStopped {
			keeper.stopContainer(messages.Stop{ID: c.ID, Cause: c.StopCause, GracePeriod: c.StopGracePeriod})
		}
	}
	l.endedIDs = slices.DeleteFunc(l.endedIDs, func(id messages.ContainerID) bool {
		if id.App != app || isStillExpected(id, m) {
			return false
		}
		delete(keeper.records, id)
		return true
	})
}

func isStillExpected(id messages.ContainerID, m *messages.ExpectedContainers) bool {
	if m.SequenceNumber != 0 {
		return !slices.Contains(m.EndedContainers, id)
	}
	return slices.ContainsFunc(m.Containers, func(c messages.Container) bool { return c.ID == id })
}

// sendStatuses sends one update to each application in statuses, which it modifies. Like a node link, it takes the
// applications in order of first appearance and their containers by serial, and does not report a mere start.
func (l *directLink) sendStatuses(statuses []messages.ContainerStatus) {
	statuses = slices.DeleteFunc(statuses, func(s messages.ContainerStatus) bool { return s.Phase == messages.PhaseRunning })
	for len(statuses) > 0 {
		app, update := statuses[0].ID.App, &l.update
		update.Node, update.Statuses = l.machine.Name(), update.Statuses[:0]
		statuses = slices.DeleteFunc(statuses, func(status messages.ContainerStatus) bool {
			if status.ID.App != app {
				return false
			}
			update.Statuses = append(update.Statuses, status)
			if status.Phase == messages.PhaseEnded {
				l.endedIDs = append(l.endedIDs, status.ID)
			}
			return true
		})
		slices.SortStableFunc(update.Statuses, func(a, b messages.ContainerStatus) int {
			return cmp.Compare(a.ID.Serial, b.ID.Serial)
		})
		world := l.machine.world
		world.deliverToLeader(world.envelopes.encodeEnvelope(update.Node.Link(), app.Address(), update))
	}
}
