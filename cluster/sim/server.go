package sim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/actors/registry"
	"github.com/heddle-scheduler/heddle/messages"
)

// server is one term of an active server.
type server struct {
	process
	journal *journal
	// inFlightEnvelopes queues the messages that the router has accepted and not yet delivered to a mailbox.
	inFlightEnvelopes fifo[*messages.Envelope]
	router            worker
	// deposeTime is zero while the server is the leader.
	deposeTime messages.Time
}

// StartServer begins a term on a server whose clock is ahead by skew. It first crashes the active server, if any.
func (w *World) StartServer(skew messages.Duration) {
	w.CrashServer()
	w.epoch.Number++
	restore, err := registry.ReadRestoreState(w.records)
	if err != nil {
		panic(err)
	}
	cluster := &actors.Cluster{
		MemoryBytes: w.options.MemoryBytes,
		Epoch:       w.epoch, PlannerCount: w.options.Planners, NodeTimeout: w.options.NodeTimeout,
		LongLease: w.options.LongLease, InitialConfig: w.options.Config,
		MasterToken: func(app messages.AppID, attempt messages.Attempt) string { return fmt.Sprintf("%s/%d", app, attempt) },
		Restore:     restore, DiscardsUsage: w.options.NoHeartbeats, OmitsLiveSummaries: w.options.DiscardRecords,
	}
	s := &server{journal: newJournal(w)}
	s.process = process{
		world: w, factory: registry.NewFactory(cluster), journal: s.journal, routeEnvelope: s.send,
		actorHosts: map[messages.Address]*actorHost{}, clockSkew: skew, localStartTime: w.now.Add(skew), launchTime: w.now,
	}
	if w.options.DiscardRecords {
		s.process.journal = actors.DiscardingJournal{Journal: s.journal}
	}
	s.router.run = s.deliverBatch
	w.server = s
	storedAddresses := slices.SortedFunc(maps.Keys(w.records), messages.Address.Compare)
	for _, address := range slices.Concat(registry.ListInitialAddresses(cluster), storedAddresses) {
		s.spawn(address)
	}
}

// CrashServer ends the term. An in-flight commit may become durable, but its effects are never sent.
func (w *World) CrashServer() {
	if w.server != nil {
		w.server.journal.fence()
		w.server.terminate()
		w.server, w.crashTime = nil, w.now
	}
}

// DeposeServer fences the active server's journal, and lets the server keep running as a stale leader for
// detectionDelay. StartServer begins the next term concurrently.
func (w *World) DeposeServer(detectionDelay messages.Duration) {
	s := w.server
	if s == nil {
		return
	}
	s.journal.fence()
	s.journal.records, s.deposeTime = maps.Clone(w.records), w.now
	w.server, w.deposedServers = nil, append(w.deposedServers, s)
	w.After(detectionDelay, func() {
		s.terminate()
		w.deposedServers = slices.DeleteFunc(w.deposedServers, func(otherServer *server) bool { return otherServer == s })
	})
}

// Epoch returns the epoch of the latest term.
func (w *World) Epoch() messages.Epoch { return w.epoch }

// HasActiveServer reports whether there is an active server.
func (w *World) HasActiveServer() bool { return w.server != nil }

// ServerTime returns the active server's clock, or the simulation time if no server is active.
func (w *World) ServerTime() messages.Time {
	if w.server == nil {
		return w.now
	}
	return w.server.now()
}

// StepServerClock adds offset, which may be negative, to the active server's clock.
func (w *World) StepServerClock(offset messages.Duration) {
	if w.server != nil {
		w.server.stepClock(offset)
	}
}

// Addresses returns the sorted addresses of the active server's actors.
func (w *World) Addresses() []messages.Address {
	if w.server == nil {
		return nil
	}
	return w.server.listAddresses()
}

func (s *server) send(envelope *messages.Envelope) {
	switch {
	case envelope.Recipient.IsOnNode() && s.deposeTime != 0 && s.world.now.Sub(s.deposeTime) > messages.MaxLeaderOverlap:
		// A real server stops sending to nodes once its term has been unconfirmed for MaxLeaderOverlap.
	case envelope.Recipient.IsOnNode():
		s.world.transmit(envelope, s.world.deliverToNode)
	case envelope.Recipient.Kind == messages.KindClient:
		s.world.transmit(envelope, s.world.deliverToClient)
	default:
		s.enqueueMessage(envelope)
	}
}

func (s *server) enqueueMessage(envelope *messages.Envelope) {
	s.inFlightEnvelopes.push(envelope)
	s.world.scheduleWorker(&s.router)
}

func (s *server) deliverBatch() bool {
	for range s.world.pickBatchSize(s.inFlightEnvelopes.len()) {
		if envelope := s.inFlightEnvelopes.pop(); !s.world.deliverToDirectLink(envelope) {
			s.deliver(envelope)
		}
	}
	return s.inFlightEnvelopes.len() > 0
}
