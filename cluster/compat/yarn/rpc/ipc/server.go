// Package ipc implements Hadoop's IPC protocol, version 9. Every connection is authenticated with a token by SASL
// DIGEST-MD5, and encrypted with 3DES. The package has a server, and a client for tests. It is internal.
package ipc

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
)

// acceptRetryDelay is the delay after a failed accept, as when the process has no free file descriptor.
const acceptRetryDelay = 100 * time.Millisecond

// Limits bound the resources that clients can hold.
type Limits struct {
	// MaxFrameBytes is the size limit of a request.
	MaxFrameBytes int
	// MaxHandshakes limits the unauthenticated connections. A further connection closes the oldest.
	MaxHandshakes int
	// MaxConnections and MaxConnectionsPerToken limit the authenticated connections.
	MaxConnections, MaxConnectionsPerToken int
	// MaxCallsPerConnection limits the calls in flight. Further requests wait in the socket.
	MaxCallsPerConnection int
	HandshakeTimeout      time.Duration
	// IdleTimeout closes a connection that has had no call in flight for this duration. A ping is not a call.
	IdleTimeout time.Duration
}

// DefaultLimits returns the limits that docs/security-network.md lists.
func DefaultLimits() Limits {
	return Limits{
		MaxFrameBytes: 2 << 20, MaxHandshakes: 1024, MaxConnections: 8192, MaxConnectionsPerToken: 256,
		MaxCallsPerConnection: 16, HandshakeTimeout: 20 * time.Second, IdleTimeout: 2 * time.Minute,
	}
}

// Credential is the part of a token that a client proves in the handshake.
type Credential struct{ Identifier, Password []byte }

// Call is one request on an authenticated connection.
type Call struct {
	Credential       Credential
	Protocol, Method string
	// Request is the encoded request message.
	Request []byte
}

// Backend authenticates connections and serves their calls. An error that wraps an *Exception is sent as that.
type Backend interface {
	// GetLifetime returns a context whose cancellation closes the backend's connections.
	GetLifetime() context.Context
	// GetPassword returns the password that a client with identifier must prove. The client is not yet authenticated.
	GetPassword(identifier []byte) ([]byte, error)
	// Authenticate checks that a credential that the client has proved is still valid.
	Authenticate(context.Context, Credential) error
	// ServeCall is called concurrently, also for one connection. The context ends with the connection.
	ServeCall(context.Context, *Call) (proto.Message, error)
}

// Options configure a Server. All fields are required.
type Options struct {
	// GetBackend returns the backend of a new connection, or the error with which the connection is rejected.
	GetBackend func() (Backend, error)
	Limits     Limits
	Log        hclog.Logger
}

// Server serves the connections of one listener.
type Server struct {
	Options
	listener   net.Listener
	limiter    *connectionLimiter
	stop       context.CancelFunc
	goroutines sync.WaitGroup
}

// Serve accepts connections from listener in the background, until Close.
func Serve(listener net.Listener, options Options) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{Options: options, listener: listener, limiter: newConnectionLimiter(options.Limits), stop: stop}
	s.goroutines.Go(func() { s.acceptConnections(ctx) })
	return s
}

func (s *Server) acceptConnections(ctx context.Context) {
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.Log.Warn("cannot accept a connection", "error", err)
			time.Sleep(acceptRetryDelay)
			continue
		}
		slot := s.limiter.addHandshake(socket)
		s.goroutines.Go(func() {
			defer s.limiter.releaseConnection(slot)
			s.serveConnection(ctx, socket, slot)
		})
	}
}

// Close closes the listener and all connections, and waits for the calls in flight to return.
func (s *Server) Close() error {
	s.stop()
	err := s.listener.Close()
	s.goroutines.Wait()
	return err
}
