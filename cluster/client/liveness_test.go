package client

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestClientFailsOverFromUnresponsiveServerButNotSlowServer(t *testing.T) {
	t.Parallel()
	newDelayedServer := func(delay time.Duration, leader string) *httptest.Server {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(delay)
			fmt.Fprintf(w, `{"leader": %q}`, leader)
		}))
		t.Cleanup(server.Close)
		return server
	}
	// The kernel accepts connections for an unstarted server, as it does for a stopped process.
	unresponsiveServer, fastServer := newDelayedServer(0, "frozen"), newDelayedServer(0, "quick")
	slowServer := newDelayedServer(defaultProbeInterval+probeTimeout+time.Second/2, "slow")
	slowServer.Start()
	fastServer.Start()
	for expected, firstURL := range map[string]string{"quick": "http://" +
		unresponsiveServer.Listener.Addr().String(), "slow": slowServer.URL} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			c, err := New(Context{Servers: []string{firstURL, fastServer.URL}, Token: "t"})
			testutil.RequireNoError(t, err)
			defer c.Close()
			c.hasConnected.Store(true) // The server stops responding after the client's first request.
			startTime := time.Now()
			if status, err := c.Status(t.Context()); err != nil || status.Leader != expected || time.Since(startTime) >= responseTimeout {
				t.Errorf("leader %q responded after %s with error %v, expected %q", status.Leader, time.Since(startTime), err, expected)
			}
		})
	}
}

// roundTripFunc is an in-memory transport, which a synctest bubble can wait for.
type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func TestLongWaitingClientSendsOneProbePerPollAndLeavesFrozenServer(t *testing.T) {
	const pollTimeout, pendingJob = 20 * time.Second, `{"id": "app-1", "state": "pending", "version": "1"}`
	synctest.Test(t, func(t *testing.T) {
		var requestCount atomic.Int32
		var isFrozen atomic.Bool
		c := testutil.Must(New(Context{Servers: []string{"https://first", "https://second"}, Token: "t"}))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		c.httpClient.Transport = roundTripFunc(func(request *http.Request) (*http.Response, error) {
			requestCount.Add(1)
			if request.URL.Host == "second" {
				cancel()
			}
			if trace := httptrace.ContextClientTrace(request.Context()); trace != nil {
				trace.GotConn(httptrace.GotConnInfo{})
			}
			if request.URL.Query().Has("from") {
				_ = sleep(request.Context(), pollTimeout)
			}
			if isFrozen.Load() {
				<-request.Context().Done()
				return nil, request.Context().Err()
			}
			body := pendingJob
			if request.URL.Path == "/v1/apps/app-1" {
				body = strings.Replace(body, "{", `{"job": {"attach_output": true}, `, 1)
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
		})
		go func() { _, _ = c.Attach(ctx, "app-1", AttachOptions{Output: func(LogEntry) error { return nil }}) }()

		time.Sleep(pollTimeout + time.Second)
		requestCount.Store(0)
		time.Sleep(10 * pollTimeout)
		testutil.AssertEqual(t, "the request count of 10 polls", requestCount.Load(), 20)

		isFrozen.Store(true)
		freezeTime := time.Now()
		<-ctx.Done()
		if delay := time.Since(freezeTime); delay > 15*time.Second {
			t.Errorf("the client called the second server after %s, expected at most 15s", delay)
		}
	})
}

func TestNonIdempotentRequestIsNotSentToStoppedServer(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			stoppedListener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
			defer stoppedListener.Close()
			var requestCount atomic.Int32
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				requestCount.Add(1)
				fmt.Fprint(w, "{}")
			}))
			defer server.Close()
			clusterContext := Context{Token: "t"}
			if scheme == "https" {
				server.StartTLS()
				clusterContext.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
			} else {
				server.Start()
			}
			clusterContext.Servers = []string{scheme + "://" + stoppedListener.Addr().String(), server.URL}
			c := testutil.Must(New(clusterContext))
			defer c.Close()
			testutil.RequireNoError(t, c.Do(t.Context(), Request{Method: http.MethodPost, Path: "/command"}))
			testutil.AssertEqual(t, "the request count", requestCount.Load(), 1)

			conn := testutil.Must(stoppedListener.Accept())
			defer conn.Close()
			testutil.RequireNoError(t, conn.(*net.TCPConn).CloseWrite())
			receivedBytes := string(testutil.Must(io.ReadAll(conn)))
			testutil.AssertEqual(t, "the stopped server has the request", strings.Contains(receivedBytes, "POST"), false)
		})
	}
}
