package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"
)

const (
	// defaultProbeInterval is the interval between liveness probes while a response is pending. One probe timeout
	// cancels the request.
	defaultProbeInterval = 2 * time.Second
	probeTimeout         = 4 * time.Second
	// longWaitProbeInterval is more than half of the server's long poll timeout, so a poll needs only one probe.
	longWaitProbeInterval = 11 * time.Second
	// hedgeDelay is the time without a connection after which a request may be abandoned for another server.
	hedgeDelay = 100 * time.Millisecond
)

var errUnresponsive = errors.New("the server has stopped responding")

// longPollApp sends request, which waits for a change of a job. It probes less often if the previous poll was long,
// because the probes of many waiting clients would otherwise be most of a server's load.
func (c *Client) longPollApp(ctx context.Context, request Request) (App, error) {
	if c.isLongWaiting.Load() {
		request.probeInterval = longWaitProbeInterval
	}
	startTime := time.Now()
	app, err := Call[App](ctx, c, request)
	c.isLongWaiting.Store(time.Since(startTime) >= longWaitProbeInterval)
	return app, err
}

// roundTrip sends request. isSent is false if no byte of it has left this process. If there are several servers, it
// uses liveness probes to distinguish a long poll from an unresponsive or partitioned server.
func (c *Client) roundTrip(
	request *http.Request, probeInterval time.Duration,
) (response *http.Response, isSent bool, err error) {
	if len(c.context.Servers) == 1 {
		return c.sendWithTrace(request, func() {})
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	go func() {
		for sleep(ctx, probeInterval) == nil {
			if isTimeout(c.probeServer(ctx, request.URL)) {
				cancel(errUnresponsive)
			}
		}
	}()
	connectCtx, stopHedging := context.WithCancel(ctx)
	defer stopHedging()
	go c.probeOtherServers(connectCtx, request.URL, func() { cancel(errUnresponsive) })
	// The kernel accepts connections for a stopped process. Only a TLS handshake or a response shows that it runs.
	if request.URL.Scheme == "http" && !c.hasConnected.Load() && isTimeout(c.probeServer(ctx, request.URL)) {
		cancel(errUnresponsive)
	}
	response, isSent, err = c.sendWithTrace(request.WithContext(ctx), stopHedging)
	if err != nil {
		cancel(nil)
		return nil, isSent, err
	}
	response.Body = probedBody{response.Body, cancel}
	return response, isSent, nil
}

// sendWithTrace sends request, and calls onConnect before it writes the first byte.
func (c *Client) sendWithTrace(request *http.Request, onConnect func()) (_ *http.Response, isSent bool, _ error) {
	var isConnected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		isConnected.Store(true)
		onConnect()
	}}
	response, err := c.httpClient.Do(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	return response, isConnected.Load(), err
}

// probeOtherServers waits for hedgeDelay, and then calls onResponse if a server other than pendingServer responds
// before ctx is done.
func (c *Client) probeOtherServers(ctx context.Context, pendingServer *url.URL, onResponse func()) {
	if sleep(ctx, hedgeDelay) != nil {
		return
	}
	for _, server := range c.context.Servers {
		go func() {
			address, err := url.Parse(server)
			if err == nil && address.Host != pendingServer.Host && c.probeServer(ctx, address) == nil && ctx.Err() == nil {
				onResponse()
			}
		}()
	}
}

// probeServer sends OPTIONS * to the host of address. net/http responds to it without a route.
func (c *Client) probeServer(ctx context.Context, address *url.URL) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	probeURL := &url.URL{Scheme: address.Scheme, Host: address.Host, Path: "*"}
	probe := &http.Request{Method: http.MethodOptions, URL: probeURL}
	response, err := c.httpClient.Do(probe.WithContext(ctx))
	if err == nil {
		response.Body.Close()
	}
	return err
}

// isTimeout reports whether a probe timed out. The pending request detects other connection errors itself.
func isTimeout(probeErr error) bool {
	failure, isURLError := errors.AsType[*url.Error](probeErr)
	return isURLError && failure.Timeout()
}

// probedBody is a response body that stops the liveness probes when it is closed.
type probedBody struct {
	io.ReadCloser
	stopProbing context.CancelCauseFunc
}

func (b probedBody) Close() error {
	defer b.stopProbing(nil)
	return b.ReadCloser.Close()
}
