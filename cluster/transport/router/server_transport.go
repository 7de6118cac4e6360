package router

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxInFlightFragments limits the undelivered fragments between the server's actors. The limit keeps the backlog
	// below the size at which NATS drops a slow consumer.
	maxInFlightFragments = 32
	// maxNodeBatchBytes limits one batch from a node, and maxNodeBacklogBytes limits the unread bytes from all nodes.
	maxNodeBatchBytes   = 64 << 20
	maxNodeBacklogBytes = 256 << 20
)

// Dial opens a connection to NATS.
type Dial func(...nats.Option) (*nats.Conn, error)

// ServerTransport is the transport of a server's actors for one term. It delivers messages between those actors
// without loss and in total order, or else cancels its context. Messages to and from nodes may be lost.
type ServerTransport struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	log    hclog.Logger

	// Nodes use a separate connection, so that a slow or flooding node cannot stall the actors.
	actorConn, nodeConn           *nats.Conn
	actorPublisher, nodePublisher *publisher
	loopbackSubject               string
	inFlightSemaphore             chan struct{}
	publishers                    sync.WaitGroup

	localNodes         map[messages.NodeName]bool
	downstreamSubjects sync.Map
	requests           requestTable
	deliverEnvelopes   func([]messages.Envelope)

	actorAssembler assembler
	peersBySubject map[string]*peerState

	sentCount, rejectedCount atomic.Uint64
	logLimiter               rate.Sometimes
}

type peerState struct {
	assembler
	// name is empty for Local.
	name messages.NodeName
}

// NewServerTransport returns a transport that runs until ctx is done. localNodes lists the nodes of the Local peer.
func NewServerTransport(ctx context.Context, localNodes []messages.NodeName, log hclog.Logger) *ServerTransport {
	t := &ServerTransport{
		log: log, actorPublisher: newPublisher(), nodePublisher: newPublisher(), loopbackSubject: loopbackPrefix + rand.Text(),
		inFlightSemaphore: make(chan struct{}, maxInFlightFragments), localNodes: map[messages.NodeName]bool{},
		actorAssembler: assembler{isLossless: true}, peersBySubject: map[string]*peerState{},
		logLimiter: rate.Sometimes{Interval: 10 * time.Second},
	}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.requests.lastID, t.requests.pendingRequests = newRandomSequence(), map[uint64]pendingRequest{}
	for _, name := range localNodes {
		t.localNodes[name] = true
	}
	return t
}

// Start connects with dial and begins delivery, starting with the messages already queued. The caller must call Close
// even if Start fails.
func (t *ServerTransport) Start(dial Dial, deliverEnvelopes func([]messages.Envelope)) (err error) {
	t.deliverEnvelopes = deliverEnvelopes
	t.actorConn, err = t.dialAndSubscribe(dial, t.loopbackSubject, -1, t.handleActorMessage)
	if err != nil {
		return err
	}
	t.nodeConn, err = t.dialAndSubscribe(dial, upstreamPrefix+"*", maxNodeBacklogBytes, t.handlePeerMessage)
	if err != nil {
		return err
	}
	t.publishers.Go(func() { t.actorPublisher.run(t.ctx, 0, t.publishToActors) })
	t.publishers.Go(func() {
		t.nodePublisher.run(t.ctx, newRandomSequence(), func(subject string, fragment []byte) {
			t.publishFragment(t.nodeConn, subject, fragment)
		})
	})
	return nil
}

func (t *ServerTransport) dialAndSubscribe(dial Dial, subject string, maxBacklogBytes int, handler nats.MsgHandler) (*nats.Conn, error) {
	conn, err := dial(nats.NoReconnect(), nats.ClosedHandler(func(conn *nats.Conn) {
		t.cancel(errors.Join(errors.New("the actors' connection to NATS was closed"), conn.LastError()))
	}))
	if err != nil {
		return nil, err
	}
	return conn, subscribe(conn, subject, maxBacklogBytes, handler)
}

func subscribe(conn *nats.Conn, subject string, maxBacklogBytes int, handler nats.MsgHandler) error {
	subscription, err := conn.Subscribe(subject, handler)
	if err != nil {
		return err
	}
	return errors.Join(subscription.SetPendingLimits(-1, maxBacklogBytes), conn.Flush())
}

// Context returns a context that is cancelled, with the error as its cause, when lossless delivery becomes impossible.
func (t *ServerTransport) Context() context.Context { return t.ctx }

// Close stops the transport and closes its connections.
func (t *ServerTransport) Close() {
	t.cancel(context.Canceled)
	t.actorConn.Close()
	t.nodeConn.Close()
	t.publishers.Wait()
}

// GetMessageCounts returns the number of messages sent by actors, and the number of rejected messages from nodes.
func (t *ServerTransport) GetMessageCounts() (sentCount, rejectedCount uint64) {
	return t.sentCount.Load(), t.rejectedCount.Load()
}

// Send queues envelopes for delivery. It does not block.
func (t *ServerTransport) Send(envelopes []messages.Envelope) {
	t.sentCount.Add(uint64(len(envelopes)))
	t.actorPublisher.enqueueEnvelopes(envelopes, t.getActorSubject)
	t.nodePublisher.enqueueEnvelopes(envelopes, t.getNodeSubject)
}

func (t *ServerTransport) getActorSubject(recipient messages.Address) string {
	if recipient.IsOnNode() {
		return ""
	}
	return t.loopbackSubject
}

func (t *ServerTransport) getNodeSubject(recipient messages.Address) string {
	name := messages.NodeName(recipient.Name)
	switch {
	case !recipient.IsOnNode() || name == "":
		return ""
	case t.localNodes[name]:
		return downstreamPrefix + string(Local)
	}
	subject, isCached := t.downstreamSubjects.Load(name)
	if !isCached {
		subject = NewPeer(name).DownstreamSubject()
		t.downstreamSubjects.Store(name, subject)
	}
	return subject.(string)
}

func (t *ServerTransport) publishToActors(subject string, fragment []byte) {
	select {
	case t.inFlightSemaphore <- struct{}{}:
		t.publishFragment(t.actorConn, subject, fragment)
	case <-t.ctx.Done():
	}
}

func (t *ServerTransport) publishFragment(conn *nats.Conn, subject string, fragment []byte) {
	if err := conn.Publish(subject, fragment); err != nil {
		t.cancel(fmt.Errorf("cannot publish the actors' messages: %w", err))
	}
}

func (t *ServerTransport) handleActorMessage(m *nats.Msg) {
	envelopes, err := t.actorAssembler.addFragment(m.Data)
	if err != nil {
		t.cancel(fmt.Errorf("messages between actors were lost: %w", err))
	}
	if t.ctx.Err() != nil {
		return
	}
	// Client responses are delivered last, so that a client's next request is ordered after the rest of this batch.
	var responses []messages.Envelope
	deliverableEnvelopes := envelopes[:0]
	for i := range envelopes {
		if envelopes[i].Recipient.Kind == messages.KindClient {
			responses = append(responses, envelopes[i])
		} else {
			deliverableEnvelopes = append(deliverableEnvelopes, envelopes[i])
		}
	}
	t.deliverEnvelopes(deliverableEnvelopes)
	for i := range responses {
		t.requests.completeRequest(&responses[i])
	}
	select {
	case <-t.inFlightSemaphore:
	default:
	}
}

// handlePeerMessage processes a fragment from an agent. It never publishes to m.Reply, which a node could set to any
// subject.
func (t *ServerTransport) handlePeerMessage(m *nats.Msg) {
	sender := t.peersBySubject[m.Subject]
	if sender == nil {
		sender = &peerState{assembler{maxBatchBytes: maxNodeBatchBytes},
			Peer(strings.TrimPrefix(m.Subject, upstreamPrefix)).getNodeName()}
		t.peersBySubject[m.Subject] = sender
	}
	envelopes, err := sender.addFragment(m.Data)
	if err != nil {
		t.rejectMessage(sender, err)
	}
	deliverableEnvelopes := envelopes[:0]
	for i := range envelopes {
		envelope, name := &envelopes[i], sender.name
		if name == "" {
			name = messages.NodeName(envelope.Sender.Name)
		}
		switch {
		case t.localNodes[name] != (sender.name == ""):
			t.rejectMessage(sender, fmt.Errorf("the sending agent does not host node %.200q", name))
		case envelope.Recipient == name.Link() && slices.Contains(nodeTags[:], envelope.Tag):
			envelope.Sender = name.Address()
			deliverableEnvelopes = append(deliverableEnvelopes, *envelope)
		case envelope.Recipient.Kind == messages.KindClient:
			t.requests.completeRequestFrom(name.Output(), envelope)
		default:
			t.rejectMessage(sender, fmt.Errorf("a node may not send message tag %d to %.200q", envelope.Tag,
				envelope.Recipient))
		}
	}
	if t.ctx.Err() == nil {
		t.deliverEnvelopes(deliverableEnvelopes)
	}
}

// A node link also handles commands from the server, so a node may send it only messages with these tags.
var nodeTags = [...]messages.Tag{
	(*messages.NodeReport)(nil).MessageTag(), (*messages.NodeSnapshot)(nil).MessageTag(),
	(*messages.PMIArrival)(nil).MessageTag(),
}

func (t *ServerTransport) rejectMessage(sender *peerState, cause error) {
	t.rejectedCount.Add(1)
	t.logLimiter.Do(func() { t.log.Warn("dropped a message from a node", "node", sender.name, "cause", cause) })
}
