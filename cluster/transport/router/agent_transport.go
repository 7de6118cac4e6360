package router

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// After idleTimeout without a message, the agent pings the server, which must respond within pingTimeout.
	// idleTimeout exceeds the heartbeat interval.
	idleTimeout = 4 * time.Second
	pingTimeout = 3 * time.Second
)

// AgentTransport is the transport of an agent's nodes. Messages sent while it is disconnected are dropped.
type AgentTransport struct {
	peer            Peer
	upstreamSubject string
	publisher       *publisher
	conn            atomic.Pointer[nats.Conn]
}

// NewAgentTransport returns a transport for peer that runs until ctx is done.
func NewAgentTransport(ctx context.Context, peer Peer) *AgentTransport {
	t := &AgentTransport{peer: peer, upstreamSubject: peer.UpstreamSubject(), publisher: newPublisher()}
	go t.publisher.run(ctx, newRandomSequence(), func(subject string, fragment []byte) {
		if conn := t.conn.Load(); conn != nil {
			_ = conn.Publish(subject, fragment) // A sequence gap makes the node link resynchronise.
		}
	})
	return t
}

// Send queues envelopes for the server. It does not block, and does not retain envelopes.
func (t *AgentTransport) Send(envelopes []messages.Envelope) {
	t.publisher.enqueueEnvelopes(envelopes, func(messages.Address) string { return t.upstreamSubject })
}

// Serve connects with dial, calls onConnected, and passes the server's messages to deliverEnvelopes. It returns the
// error that ended the connection.
func (t *AgentTransport) Serve(
	ctx context.Context, dial Dial, onConnected func(), deliverEnvelopes func([]messages.Envelope),
) error {
	closeSignal := make(chan struct{})
	conn, err := dial(nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(closeSignal) }))
	if err != nil {
		return err
	}
	defer conn.Close()
	var serverAssembler assembler
	var lastReceiveTime atomic.Pointer[time.Time]
	recordReceiveTime := func() { lastReceiveTime.Store(new(time.Now())) }
	recordReceiveTime()
	err = subscribe(conn, t.peer.DownstreamSubject(), -1, func(m *nats.Msg) {
		recordReceiveTime()
		if envelopes, err := serverAssembler.addFragment(m.Data); err == nil {
			deliverEnvelopes(envelopes)
		}
	})
	if err != nil {
		return err
	}
	t.conn.Store(conn)
	defer t.conn.Store(nil)
	onConnected()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-closeSignal:
			return errors.New("the server closed the connection")
		case <-time.After(idleTimeout - time.Since(*lastReceiveTime.Load())):
		}
		if time.Since(*lastReceiveTime.Load()) < idleTimeout {
			continue
		}
		if err := conn.FlushTimeout(pingTimeout); err != nil && t.peer != Local {
			return fmt.Errorf("the server did not respond to a ping within %s: %w", pingTimeout, err)
		}
		recordReceiveTime()
	}
}
