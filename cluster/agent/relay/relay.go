// Package relay copies TCP connections from a node's port to the active server's Hadoop RPC port. A YARN master starts
// a container by connecting to that container's node, but the server implements the protocol. It is internal.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	dialTimeout   = 5 * time.Second
	retryInterval = 200 * time.Millisecond
	bufferBytes   = 8 << 10
)

// Limits bound the resources that peers can use. The relay performs no authentication; the server does.
type Limits struct {
	// MaxConnections is the number of connections above which a new one is closed immediately.
	MaxConnections int
	// IdleTimeout closes a connection that carries no data in either direction.
	IdleTimeout time.Duration
	// FailoverTimeout is the maximum time that a connection waits for an active server.
	FailoverTimeout time.Duration
}

// DefaultLimits suit Hadoop's client, which sends a ping after 60 seconds and abandons a call after 120.
var DefaultLimits = Limits{MaxConnections: 256, IdleTimeout: 150 * time.Second, FailoverTimeout: 100 * time.Second}

// Relay serves one listener.
type Relay struct {
	listener *net.TCPListener
	target   *Target
	limits   Limits
	log      hclog.Logger
	cancel   context.CancelFunc
	workers  sync.WaitGroup
}

// Start relays the connections of listener to target until Close is called.
func Start(listener *net.TCPListener, target *Target, limits Limits, log hclog.Logger) *Relay {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Relay{listener: listener, target: target, limits: limits, log: log, cancel: cancel}
	r.workers.Go(func() { r.acceptConnections(ctx) })
	return r
}

// Port returns the port on which the relay listens.
func (r *Relay) Port() Port { return Port(r.listener.Addr().(*net.TCPAddr).Port) }

// Close closes the listener and all connections.
func (r *Relay) Close() {
	r.cancel()
	r.listener.Close()
	r.workers.Wait()
}

func (r *Relay) acceptConnections(ctx context.Context) {
	semaphore := make(chan struct{}, r.limits.MaxConnections)
	for ctx.Err() == nil {
		peer, err := r.listener.AcceptTCP()
		if err != nil {
			waitToRetry(ctx)
			continue
		}
		select {
		case semaphore <- struct{}{}:
			r.workers.Go(func() {
				defer peer.Close()
				defer func() { <-semaphore }()
				r.relayConnection(ctx, peer)
			})
		default:
			r.log.Debug("too many connections", "peer", peer.RemoteAddr(), "limit", r.limits.MaxConnections)
			peer.Close()
		}
	}
}

func waitToRetry(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(retryInterval):
	}
}

func (r *Relay) relayConnection(ctx context.Context, peer *net.TCPConn) {
	server, serverCtx, err := r.dialActiveServer(ctx)
	if err != nil {
		if ctx.Err() == nil {
			r.log.Warn("cannot reach the server's Hadoop RPC port", "peer", peer.RemoteAddr(), "error", err)
		}
		return
	}
	defer server.Close()
	abortRelay := func() {
		server.Close()
		peer.Close()
	}
	defer context.AfterFunc(ctx, abortRelay)()
	defer context.AfterFunc(serverCtx, abortRelay)()
	idleTimer := time.AfterFunc(r.limits.IdleTimeout, abortRelay)
	defer idleTimer.Stop()
	copyStream := func(destination, source *net.TCPConn) {
		reader := activityReader{source, func() { idleTimer.Reset(r.limits.IdleTimeout) }}
		_, err := io.CopyBuffer(struct{ io.Writer }{destination}, reader, make([]byte, bufferBytes))
		// A half-close lets the other end read a final error response before the connection ends.
		if err != nil || destination.CloseWrite() != nil {
			abortRelay()
		}
	}
	var copies sync.WaitGroup
	copies.Go(func() { copyStream(server, peer) })
	copyStream(peer, server)
	copies.Wait()
}

// dialActiveServer retries until FailoverTimeout. serverCtx ends when that server is no longer the target.
func (r *Relay) dialActiveServer(ctx context.Context) (server *net.TCPConn, serverCtx context.Context, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.limits.FailoverTimeout)
	defer cancel()
	err = errors.New("the agent is not connected to an active server")
	for ; ctx.Err() == nil; waitToRetry(ctx) {
		destination := r.target.currentDestination.Load()
		if destination == nil {
			continue
		}
		dialer := net.Dialer{Timeout: dialTimeout}
		var connection net.Conn
		connection, err = dialer.DialContext(ctx, "tcp", destination.address)
		if err == nil {
			return connection.(*net.TCPConn), destination.ctx, nil
		}
	}
	return nil, nil, err
}

// activityReader calls onRead after each read.
type activityReader struct {
	source io.Reader
	onRead func()
}

func (r activityReader) Read(buffer []byte) (int, error) {
	defer r.onRead()
	return r.source.Read(buffer)
}
