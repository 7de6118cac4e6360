package sim

import "github.com/heddle-scheduler/heddle/messages"

// Faults contains the probabilities, from 0 to 1, of randomly injected faults.
type Faults struct {
	// Drop, Repeat and Delay apply to each message between a server and a node or a client. Messages within a server
	// are never lost.
	Drop, Repeat, Delay float64
	MaxDelay            messages.Duration
	// Stall is the probability, at each step, that a mailbox, the router, the journal or a keeper pauses.
	Stall    float64
	MaxStall messages.Duration
}

// SetFaults replaces the fault probabilities. Messages that are already delayed are still delivered.
func (w *World) SetFaults(faults Faults) { w.faults = faults }

// transmit passes envelope to deliverEnvelope, subject to the network faults.
func (w *World) transmit(envelope *messages.Envelope, deliverEnvelope func(*messages.Envelope)) {
	if w.sampleProbability(w.faults.Drop) {
		return
	}
	if w.sampleProbability(w.faults.Repeat) {
		w.scheduleOperation(w.randomDuration(w.faults.MaxDelay), func() { deliverEnvelope(envelope) })
	}
	if w.sampleProbability(w.faults.Delay) {
		w.scheduleOperation(w.randomDuration(w.faults.MaxDelay), func() { deliverEnvelope(envelope) })
		return
	}
	deliverEnvelope(envelope)
}

func (w *World) deliverToNode(envelope *messages.Envelope) {
	for _, m := range w.machines[messages.NodeName(envelope.Recipient.Name)] {
		if m.agent != nil && !m.isDisconnected {
			m.agent.deliver(envelope)
		}
	}
}

// deliverToServers delivers envelope to the active server and to each deposed server, because all are subscribed.
func (w *World) deliverToServers(envelope *messages.Envelope) {
	w.deliverToLeader(envelope)
	for _, s := range w.deposedServers {
		s.enqueueMessage(envelope)
	}
}

func (w *World) deliverToLeader(envelope *messages.Envelope) {
	if w.server != nil {
		w.server.enqueueMessage(envelope)
	}
}

func (w *World) deliverToClient(envelope *messages.Envelope) {
	onResponse, isPending := w.responseHandlers[envelope.Recipient.ID]
	if !isPending {
		return
	}
	delete(w.responseHandlers, envelope.Recipient.ID)
	response, err := envelope.Decode()
	if err != nil {
		panic(err)
	}
	// The callback runs outside the responding actor's step, so that its panics are not attributed to that actor.
	w.After(0, func() { onResponse(response) })
}

// Request sends m as a client would. onResponse, which may be nil, receives the first response. It is never called if
// the request or the response is lost.
func (w *World) Request(recipient messages.Address, m messages.Message, onResponse func(messages.Message)) {
	w.lastRequestID++
	if onResponse != nil {
		w.responseHandlers[w.lastRequestID] = onResponse
	}
	w.transmit(new(messages.NewEnvelope(messages.ClientAddress(w.lastRequestID), recipient, m)), w.deliverToLeader)
}

// Inject delivers envelope with any sender address, bypassing the hooks and the faults.
func (w *World) Inject(envelope messages.Envelope) {
	switch envelope.Recipient.Kind {
	case messages.KindClient:
		w.deliverToClient(&envelope)
	case messages.KindNode:
		w.deliverToNode(&envelope)
	case messages.KindKeeper:
		for _, m := range w.machines[messages.NodeName(envelope.Recipient.Name)] {
			m.route(&envelope)
		}
	default:
		w.deliverToLeader(&envelope)
	}
}
