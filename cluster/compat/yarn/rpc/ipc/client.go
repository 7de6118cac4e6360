package ipc

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
)

// maxResponseBytes is the frame size limit of Hadoop's client.
const maxResponseBytes = 128 << 20

// Client is one connection for one protocol. It lets tests call a server without Java, and never retries.
// Its calls may overlap.
type Client struct {
	stream     *stream
	protocol   string
	lastCallID atomic.Int32
	// pendingCalls maps the callID of each call in flight to its chan response.
	pendingCalls sync.Map
	// closedSignal is closed once err is set.
	closedSignal chan struct{}
	err          error
}

type response struct {
	header *schema.ResponseHeader
	body   frame
}

// Dial connects to address and authenticates. A rejection is returned as an *Exception.
func Dial(ctx context.Context, address, protocol string, credential Credential) (*Client, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	c := &Client{stream: newStream(socket, false), protocol: protocol, closedSignal: make(chan struct{})}
	if err := c.runHandshake(credential); err != nil {
		socket.Close()
		return nil, err
	}
	go func() {
		c.err = c.readResponses()
		close(c.closedSignal)
	}()
	return c, nil
}

func (c *Client) runHandshake(credential Credential) error {
	if _, err := c.stream.socket.Write(append([]byte(preambleMagic), ipcVersion, 0, authProtocolSASL)); err != nil {
		return err
	}
	nonce, err := c.requestNonce()
	if err != nil {
		return err
	}
	digest := &digestResponse{identifier: credential.Identifier, nonce: nonce, clientNonce: rand.Text()}
	session := digest.deriveSession(credential.Password)
	digest.proof = session.computeClientProof()
	if err := c.stream.writeSASL(schema.SASLState_SASL_INITIATE, digest.formatDirectives(),
		newTokenMethod(nil)); err != nil {
		return err
	}
	success, err := c.stream.readSASL(schema.SASLState_SASL_SUCCESS)
	if err != nil {
		return err
	}
	if !hmac.Equal(success.Token, session.formatServerProof()) {
		return errors.New("the server did not prove that it knows the token's password")
	}
	c.stream.enableEncryption(session, maxResponseBytes)
	connectionContext := &schema.ConnectionContext{Protocol: &c.protocol}
	return c.stream.writeFrame(newRequestHeader(connectionContextCallID), connectionContext)
}

func (c *Client) requestNonce() (string, error) {
	if err := c.stream.writeSASL(schema.SASLState_SASL_NEGOTIATE, nil); err != nil {
		return "", err
	}
	offer, err := c.stream.readSASL(schema.SASLState_SASL_NEGOTIATE)
	if err != nil {
		return "", err
	}
	if len(offer.Methods) != 1 {
		return "", fmt.Errorf("the server offers %d authentication methods, expected 1", len(offer.Methods))
	}
	directives, err := parseDirectives(string(offer.Methods[0].Challenge))
	return directives["nonce"], err
}

// readResponses delivers responses to their calls, and returns the error that ends the connection.
func (c *Client) readResponses() error {
	for {
		header := &schema.ResponseHeader{}
		body, err := c.stream.readFrame(header)
		if err != nil {
			return err
		}
		if header.GetStatus() == schema.ResponseStatus_STATUS_FATAL {
			return getResponseError(header)
		}
		if responses, isPending := c.pendingCalls.LoadAndDelete(callID(header.GetCallId())); isPending {
			responses.(chan response) <- response{header, body}
		}
	}
}

// Call sends request to method and decodes the response into result. An error response is returned as an *Exception.
func (c *Client) Call(ctx context.Context, method string, request, result proto.Message) error {
	id, responses := callID(c.lastCallID.Add(1)), make(chan response, 1)
	c.pendingCalls.Store(id, responses)
	defer c.pendingCalls.Delete(id)
	methodHeader := &schema.MethodHeader{Method: &method, Protocol: &c.protocol, ProtocolVersion: new(uint64(1))}
	if err := c.stream.writeFrame(newRequestHeader(id), methodHeader, request); err != nil {
		return err
	}
	select {
	case callResponse := <-responses:
		return callResponse.decodeBody(result)
	case <-ctx.Done():
		return ctx.Err()
	case <-c.closedSignal:
		if len(responses) > 0 {
			return (<-responses).decodeBody(result)
		}
		return c.err
	}
}

func (r response) decodeBody(result proto.Message) error {
	if err := getResponseError(r.header); err != nil {
		return err
	}
	return r.body.consumeMessage(result)
}

// Done is closed once the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.closedSignal }

// Close closes the connection, which fails the calls in flight.
func (c *Client) Close() error {
	err := c.stream.socket.Close()
	<-c.closedSignal
	return err
}
