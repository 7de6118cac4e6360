package ipc

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/rpc/schema"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// testServer is a server and its backend, in which every identifier has the password "password".
type testServer struct {
	*Server
	t           *testing.T
	lifetime    context.Context
	endLifetime context.CancelFunc
	// blockedCallCount counts the calls of the method "block", each of which waits for a value from unblock.
	blockedCallCount atomic.Int32
	unblock          chan struct{}
}

func startServer(t *testing.T, modifyLimits func(*Limits)) *testServer {
	t.Parallel()
	s := &testServer{t: t, unblock: make(chan struct{})}
	s.lifetime, s.endLifetime = context.WithCancel(t.Context())
	options := Options{
		GetBackend: func() (Backend, error) { return s, nil }, Limits: DefaultLimits(), Log: hclog.NewNullLogger(),
	}
	if modifyLimits != nil {
		modifyLimits(&options.Limits)
	}
	s.Server = Serve(testutil.Must(net.Listen("tcp", "127.0.0.1:0")), options)
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *testServer) GetLifetime() context.Context                   { return s.lifetime }
func (s *testServer) GetPassword([]byte) ([]byte, error)             { return []byte("password"), nil }
func (s *testServer) Authenticate(context.Context, Credential) error { return nil }

// ServeCall echoes the request.
func (s *testServer) ServeCall(ctx context.Context, call *Call) (proto.Message, error) {
	switch call.Method {
	case "panic":
		panic("requested")
	case "block":
		s.blockedCallCount.Add(1)
		select {
		case <-s.unblock:
		case <-ctx.Done():
		}
	}
	response := &schema.NodeID{}
	return response, proto.Unmarshal(call.Request, response)
}

func (s *testServer) tryDial(identifier, password string) (*Client, error) {
	c, err := Dial(s.t.Context(), s.listener.Addr().String(), "test", Credential{[]byte(identifier), []byte(password)})
	if err == nil {
		s.t.Cleanup(func() { c.Close() })
	}
	return c, err
}

func (s *testServer) dialClient() *Client { return testutil.Must(s.tryDial("ann", "password")) }

// sendRawBytes writes data to a new connection, and returns the connection.
func (s *testServer) sendRawBytes(data string) *stream {
	socket := testutil.Must(net.Dial("tcp", s.listener.Addr().String()))
	s.t.Cleanup(func() { socket.Close() })
	testutil.RequireNoError(s.t, socket.SetDeadline(time.Now().Add(testutil.Timeout)))
	testutil.Must(io.WriteString(socket, data))
	return newStream(socket, false)
}

func (s *testServer) callEcho(c *Client, method, payload string) error {
	response := &schema.NodeID{}
	err := c.Call(s.t.Context(), method, &schema.NodeID{Host: &payload}, response)
	if err == nil && response.GetHost() != payload {
		return fmt.Errorf("the response to %s has host %.100q, expected %.100q", method, response.GetHost(), payload)
	}
	return err
}

// startBlockedCalls returns the results of callCount calls, once the backend has blockedCount of them.
func (s *testServer) startBlockedCalls(c *Client, callCount, blockedCount int) <-chan error {
	results := make(chan error, callCount)
	for i := range callCount {
		go func() { results <- s.callEcho(c, "block", strings.Repeat("x", i)) }()
	}
	testutil.WaitUntil(s.t, "the calls block", func() bool { return int(s.blockedCallCount.Load()) >= blockedCount })
	return results
}

func TestCallsOverlapAndPingsGetNoResponse(t *testing.T) {
	s := startServer(t, nil)
	c := s.dialClient()
	results := s.startBlockedCalls(c, 1, 1)
	testutil.RequireNoError(t, c.stream.writeFrame(newRequestHeader(pingCallID)))
	testutil.RequireNoError(t, s.callEcho(c, "echo", strings.Repeat("x", 200_000)))
	s.unblock <- struct{}{}
	testutil.RequireNoError(t, <-results)
}

func TestCallsInFlightAreBounded(t *testing.T) {
	const limit, callCount = 2, 8
	s := startServer(t, func(limits *Limits) { limits.MaxCallsPerConnection = limit })
	results := s.startBlockedCalls(s.dialClient(), callCount, limit)
	for completedCount := range callCount {
		testutil.RequireNoError(t, s.callEcho(s.dialClient(), "echo", "another connection"))
		if inFlightCount := int(s.blockedCallCount.Load()) - completedCount; inFlightCount > limit {
			t.Fatalf("%d calls are in flight, expected at most %d", inFlightCount, limit)
		}
		s.unblock <- struct{}{}
		testutil.RequireNoError(t, <-results)
	}
}

func TestPanicFailsOnlyItsCall(t *testing.T) {
	s := startServer(t, nil)
	c := s.dialClient()
	testutil.AssertError(t, s.callEcho(c, "panic", ""), string(ClassServerError), "internal error in method panic")
	testutil.RequireNoError(t, s.callEcho(c, "echo", "text"))
}

func TestInvalidHandshakesGetAFatalResponse(t *testing.T) {
	const preamble = "hrpc\x09\x00\xdf"
	s := startServer(t, nil)
	unauthenticatedCall := testutil.Must(encodeFrame(newRequestHeader(0), newMethodHeader("echo"), &schema.NodeID{}))
	for data, message := range map[string]string{
		"hrpc\x09\x00\x00":                     "AccessControlException: the client has no token",
		"hrpc\x08\x00\xdf":                     "unsupported IPC version 8",
		"GET / HTTP/1.1\r\n":                   "serves only Hadoop RPC",
		preamble + "\x00\x00\x08\x01":          "2049 bytes exceeds the limit of 2048",
		preamble + string(unauthenticatedCall): "unencrypted frame with call id 0",
	} {
		// Unread input must not reset the connection before the client reads the response.
		input := s.sendRawBytes(data + strings.Repeat("x", 1<<20))
		_, err := input.readSASL(schema.SASLState_SASL_NEGOTIATE)
		testutil.AssertError(t, err, message)
		_, err = input.bufferedReader.ReadByte()
		testutil.AssertEqual(t, "error after the response", err, io.EOF)
	}
	_, err := s.tryDial("ann", "wrong")
	testutil.AssertError(t, err, string(ClassInvalidToken), "password is wrong")
}

func TestOversizedAndUnencryptedRequestsCloseTheConnection(t *testing.T) {
	s := startServer(t, func(limits *Limits) { limits.MaxFrameBytes = 4096 })
	testutil.RequireNoError(t, s.callEcho(s.dialClient(), "echo", strings.Repeat("x", 4000)))
	for _, size := range []int{4097, 100_000} {
		testutil.AssertError(t, s.callEcho(s.dialClient(), "echo", strings.Repeat("x", size)), "exceeds the limit")
	}
	c := s.dialClient()
	c.stream.encrypter = nil
	testutil.AssertError(t, s.callEcho(c, "echo", ""), string(ClassMalformed), "unencrypted frame")
}

func TestHandshakeTimesOut(t *testing.T) {
	s := startServer(t, func(limits *Limits) { limits.HandshakeTimeout = time.Millisecond })
	_, err := s.sendRawBytes("hrpc").bufferedReader.ReadByte()
	testutil.AssertEqual(t, "read error", err, io.EOF)
}

func TestIdleTimeoutIgnoresPingsAndWaitsForCalls(t *testing.T) {
	s := startServer(t, func(limits *Limits) { limits.IdleTimeout = time.Second })
	busyClient := s.dialClient()
	results := s.startBlockedCalls(busyClient, 1, 1)
	idleClient := s.dialClient()
	testutil.WaitUntil(t, "the idle connection closes", func() bool {
		return idleClient.stream.writeFrame(newRequestHeader(pingCallID)) != nil
	})
	s.unblock <- struct{}{}
	testutil.RequireNoError(t, <-results)
	<-busyClient.Done()
}

func TestOldestHandshakeIsClosedAtTheLimit(t *testing.T) {
	s := startServer(t, func(limits *Limits) { limits.MaxHandshakes, limits.HandshakeTimeout = 2, time.Hour })
	authenticatedClient, oldestConn := s.dialClient(), s.sendRawBytes("")
	s.sendRawBytes("")
	testutil.RequireNoError(t, s.callEcho(s.dialClient(), "echo", "a new connection"))
	_, err := oldestConn.bufferedReader.ReadByte()
	testutil.AssertEqual(t, "read error", err, io.EOF)
	testutil.RequireNoError(t, s.callEcho(authenticatedClient, "echo", "an older connection"))
}

func TestAuthenticatedConnectionsAreBounded(t *testing.T) {
	s := startServer(t, func(limits *Limits) { limits.MaxConnections, limits.MaxConnectionsPerToken = 2, 1 })
	firstClient := s.dialClient()
	_, err := s.tryDial("ann", "password")
	testutil.AssertError(t, err, string(ClassRetriable), "the token has reached its limit of 1")
	testutil.Must(s.tryDial("bob", "password"))
	_, err = s.tryDial("cat", "password")
	testutil.AssertError(t, err, string(ClassRetriable), "the server has reached its limit of 2")
	firstClient.Close()
	testutil.WaitUntilNoError(t, func() error {
		_, err := s.tryDial("ann", "password")
		return err
	})
}

func TestEndOfTheBackendClosesItsConnections(t *testing.T) {
	s := startServer(t, nil)
	results := s.startBlockedCalls(s.dialClient(), 1, 1)
	s.endLifetime()
	testutil.AssertEqual(t, "call error", <-results, io.EOF)
}
