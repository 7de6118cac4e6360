package ipc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

// drainTimeout bounds how long a closing connection discards its input.
const drainTimeout = 2 * time.Second

var errIdle = errors.New("the connection is idle")

// connection is the server's end of one connection.
type connection struct {
	server     *Server
	stream     *stream
	slot       *connectionSlot
	backend    Backend
	credential Credential

	// cancelWithCause ends an authenticated connection. The client receives the cause if it is an exception or
	// malformed data.
	cancelWithCause context.CancelCauseFunc
	calls           sync.WaitGroup
	// callSlots is a semaphore with one element for each call in flight.
	callSlots chan struct{}
	idleTimer *time.Timer
}

func (s *Server) serveConnection(ctx context.Context, socket net.Conn, slot *connectionSlot) {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	c := &connection{server: s, stream: newStream(socket, true), slot: slot}
	// An error from a deadline method means that the socket is closed, which the next read reports too.
	_ = socket.SetReadDeadline(time.Now().Add(s.Limits.HandshakeTimeout))
	err := c.runHandshake(ctx)
	if err == nil {
		_ = socket.SetReadDeadline(time.Time{})
		err = c.serveCalls(ctx)
	}
	s.Log.Debug("closing a connection", "client", socket.RemoteAddr(), "cause", err)
	c.sendFatalResponse(err)
	drainSocket(socket)
}

// sendFatalResponse reports cause to the client, unless it is a timeout, an I/O error or the end of the backend.
func (c *connection) sendFatalResponse(cause error) {
	if _, isException := errors.AsType[*Exception](cause); !isException && !errors.Is(cause, errMalformed) {
		return
	}
	exception := *convertToException(cause)
	exception.IsFatal = true
	// The connection closes whether or not the write succeeds.
	_ = c.stream.writeFrame(newResponseHeader(newRequestHeader(unknownCallID), &exception))
}

// drainSocket half-closes socket and discards its input. A close with unread input would reset the connection, and the
// client could lose the last response.
func drainSocket(socket net.Conn) {
	halfCloser, canHalfClose := socket.(interface{ CloseWrite() error })
	if !canHalfClose || halfCloser.CloseWrite() != nil {
		return
	}
	_ = socket.SetReadDeadline(time.Now().Add(drainTimeout))
	_, _ = io.Copy(io.Discard, socket)
}

// serveCalls returns the cause of the connection's end, once all of its calls have returned.
func (c *connection) serveCalls(ctx context.Context) error {
	ctx, c.cancelWithCause = context.WithCancelCause(ctx)
	defer context.AfterFunc(c.backend.GetLifetime(), func() { c.cancelWithCause(nil) })()
	readInterrupted := make(chan struct{})
	context.AfterFunc(ctx, func() {
		_ = c.stream.socket.SetReadDeadline(time.Now())
		close(readInterrupted)
	})
	c.callSlots = make(chan struct{}, c.server.Limits.MaxCallsPerConnection)
	c.idleTimer = time.AfterFunc(c.server.Limits.IdleTimeout, func() {
		if len(c.callSlots) == 0 {
			c.cancelWithCause(errIdle)
		}
	})
	defer c.idleTimer.Stop()
	for ctx.Err() == nil {
		if err := c.dispatchFrame(ctx); err != nil {
			c.cancelWithCause(err)
		}
	}
	c.calls.Wait()
	<-readInterrupted
	return context.Cause(ctx)
}

// dispatchFrame reads one frame and, if it is a call, starts a goroutine that serves it.
func (c *connection) dispatchFrame(ctx context.Context) error {
	header := &schema.RequestHeader{}
	body, err := c.stream.readFrame(header)
	if err != nil {
		return err
	}
	if id := callID(header.GetCallId()); id == pingCallID || id == connectionContextCallID {
		return nil
	}
	call, err := parseCall(header, body)
	if err != nil {
		return err
	}
	call.Credential = c.credential
	select {
	case c.callSlots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	c.calls.Go(func() {
		if err := c.respondToCall(ctx, header, call); err != nil {
			c.cancelWithCause(err)
		}
		<-c.callSlots
		c.idleTimer.Reset(c.server.Limits.IdleTimeout)
	})
	return nil
}

// parseCall decodes body, the part of a call's frame that follows header.
func parseCall(header *schema.RequestHeader, body frame) (*Call, error) {
	if header.GetCallId() < 0 {
		return nil, fmt.Errorf("%w: unexpected call id %d", errMalformed, header.GetCallId())
	}
	if header.GetKind() != schema.RPCKind_RPC_PROTOBUF {
		return nil, fmt.Errorf("%w: unsupported serialization %s, expected protobuf", errMalformed, header.GetKind())
	}
	method := &schema.MethodHeader{}
	if err := body.consumeMessage(method); err != nil {
		return nil, err
	}
	request, err := body.consumeBytes()
	if err != nil {
		return nil, err
	}
	return &Call{Protocol: method.GetProtocol(), Method: method.GetMethod(), Request: request}, nil
}

// respondToCall serves call and writes its response. It returns an error if the connection must close.
func (c *connection) respondToCall(ctx context.Context, header *schema.RequestHeader, call *Call) error {
	var encodedResponse []byte
	response, err := c.invokeBackend(ctx, call)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil {
		encodedResponse, err = encodeFrame(newResponseHeader(header, nil), response)
	}
	if err == nil {
		return c.stream.writeEncodedFrame(encodedResponse)
	}
	exception := convertToException(err)
	if exception.IsFatal {
		return exception
	}
	return c.stream.writeFrame(newResponseHeader(header, exception))
}

// invokeBackend converts a panic to an error, so that one call cannot stop the server.
func (c *connection) invokeBackend(ctx context.Context, call *Call) (_ proto.Message, err error) {
	defer func() {
		if value := recover(); value != nil {
			c.server.Log.Error("a call panicked", "method", call.Method, "panic", value, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error in method %s; see the server's log", call.Method)
		}
	}()
	return c.backend.ServeCall(ctx, call)
}
