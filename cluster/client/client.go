// Package client is the Go client of a Heddle cluster, and defines the JSON of its HTTP API.
//
// Open locates the cluster as the heddle command does. A Client is safe for concurrent use. It fails over to another
// server when one fails, and retries a request only if that cannot duplicate its effect. API errors are of type
// *Error.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// DefaultPatience is the default retry timeout. It is longer than a failover of the active server.
	DefaultPatience = time.Minute
	// firstContactTimeout is the retry timeout until the first successful connection. It is short because an initial
	// connection failure usually means that the cluster is not running.
	firstContactTimeout = time.Second
	// responseTimeout is longer than any long poll, so it expires only for an unresponsive server.
	responseTimeout   = 45 * time.Second
	dialTimeout       = 3 * time.Second
	minRetryDelay     = 10 * time.Millisecond
	maxRetryDelay     = 500 * time.Millisecond
	maxErrorBodyBytes = 64 << 10
)

// Client sends requests to one cluster as one user. Set its fields before the first call.
type Client struct {
	// Patience is the retry timeout of a call while the cluster is unavailable. Zero means DefaultPatience.
	Patience time.Duration
	// OnRetry, if set, is called before each retry with the error and the time since the call began to fail.
	OnRetry func(cause error, failureDuration time.Duration)
	// OnUploadProgress, if set, is called while an upload is sent. The calls for one upload are not concurrent.
	OnUploadProgress func(UploadProgress)
	// NoProxy makes the client ignore HTTPS_PROXY and connect directly.
	NoProxy bool

	context Context
	// contextPath is the path of the context file, if the context was loaded from one.
	contextPath string
	httpClient  *http.Client
	// serverIndex is the index of the server to call first.
	serverIndex  atomic.Int64
	hasConnected atomic.Bool
	// isLongWaiting is set if the latest long poll for a job lasted at least longWaitProbeInterval.
	isLongWaiting atomic.Bool
}

// Open returns a client for a context file; see LoadContext for the meaning of an empty path.
func Open(path string) (*Client, error) {
	path, err := findContextPath(path)
	if err != nil {
		return nil, err
	}
	loadedContext, err := readContext(path)
	if err != nil {
		return nil, err
	}
	c, err := New(loadedContext)
	if err == nil {
		c.contextPath = path
	}
	return c, err
}

// New returns a client. It does not contact the cluster.
func New(c Context) (*Client, error) {
	if err := c.validate(); err != nil {
		return nil, fmt.Errorf("invalid context: %w", err)
	}
	transport := &http.Transport{
		DialContext:         c.dialServer,
		TLSHandshakeTimeout: 10 * time.Second, ResponseHeaderTimeout: responseTimeout,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second,
	}
	if c.CA != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(c.CA)) {
			return nil, errors.New(`the context's "ca" is not a PEM certificate; ask an admin for a new context file`)
		}
	}
	newClient := &Client{context: c, httpClient: &http.Client{Transport: transport}}
	transport.Proxy, transport.OnProxyConnectResponse = newClient.findProxy, checkProxyResponse
	return newClient, nil
}

// Context returns the Context that the client was created with.
func (c *Client) Context() Context { return c.context }

// GetTransport returns the client's HTTP transport, which verifies the servers and adds no credential.
func (c *Client) GetTransport() http.RoundTripper { return c.httpClient.Transport }

// Close closes idle connections.
func (c *Client) Close() { c.httpClient.CloseIdleConnections() }

// Request is an HTTP API request, for routes that have no dedicated Client method.
type Request struct {
	// Method is GET when empty.
	Method string
	// Path begins with a slash; its variable segments must be escaped.
	Path  string
	Query url.Values
	// Body, unless nil, is sent as JSON.
	Body any
	// Repeatable marks the request as idempotent. A GET is always idempotent.
	Repeatable bool
	// Patience, unless zero, overrides the client's retry timeout.
	Patience time.Duration

	// openBody, if set, returns a raw body of bodyBytes for each attempt. It replaces Body.
	openBody  func() io.ReadCloser
	bodyBytes int64
	// acceptedType, if set, is the Accept header.
	acceptedType string
	// probeInterval, unless zero, replaces defaultProbeInterval.
	probeInterval time.Duration
}

// Call sends request and decodes its JSON response.
func Call[Response any](ctx context.Context, c *Client, request Request) (Response, error) {
	var result Response
	err := c.sendWithRetry(ctx, request, func(response *http.Response) error {
		return decodeJSONResponse(response, &result)
	})
	return result, err
}

func decodeJSONResponse(response *http.Response, result any) error {
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return newNoResponseError(err)
	}
	return json.Unmarshal(data, result)
}

// Do sends request and discards the response body.
func (c *Client) Do(ctx context.Context, request Request) error {
	_, err := Call[struct{}](ctx, c, request)
	return err
}

// Stream sends request and returns its successful response, whose body the caller must close.
func (c *Client) Stream(ctx context.Context, request Request) (*http.Response, error) {
	var result *http.Response
	err := c.sendWithRetry(ctx, request, func(response *http.Response) error {
		result = response
		return nil
	})
	return result, err
}

func (c *Client) sendWithRetry(ctx context.Context, request Request, readResponse func(*http.Response) error) error {
	body, err := encodeBody(request.Body)
	if err != nil {
		return err
	}
	request.Method = cmp.Or(request.Method, http.MethodGet)
	startTime, serverCount := time.Now(), int64(len(c.context.Servers))
	failures := failureLog{serverFailures: make([]serverFailure, serverCount)}
	outage := outageReport{observer: getOutageObserver(ctx)}
	defer outage.reportEnd()
	for delay := minRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		firstIndex, roundStart := c.serverIndex.Load(), time.Now()
		for offset := range serverCount {
			serverIndex := (firstIndex + offset) % serverCount
			if !failures.mayCallServer(serverIndex) {
				continue
			}
			response, err := c.sendRequest(ctx, c.context.Servers[serverIndex], request, body)
			if err == nil {
				c.serverIndex.Store(serverIndex)
				err = readResponse(response)
			}
			if err != nil && ctx.Err() != nil {
				return ctx.Err()
			}
			if !request.mayRepeatAfter(err) {
				return err
			}
			failures.recordFailure(serverIndex, err)
			c.serverIndex.CompareAndSwap(serverIndex, (serverIndex+1)%serverCount)
		}
		// Time during which this process was suspended (SIGTSTP) does not count toward the retry timeout.
		startTime = startTime.Add(max(0, time.Since(roundStart)-responseTimeout))
		if !failures.mayRetryBefore(startTime.Add(c.getRetryTimeout(ctx, request))) {
			return failures.getError()
		}
		if time.Since(startTime) > c.getOutageThreshold() {
			outage.reportStart()
		}
		if c.OnRetry != nil {
			c.OnRetry(failures.getError(), time.Since(startTime))
		}
		// A standby holds a request until a server is active, so that time counts toward the delay.
		if err := sleep(ctx, max(minRetryDelay, delay-time.Since(roundStart))); err != nil {
			return err
		}
	}
}

func (r Request) mayRepeatAfter(err error) bool {
	code := CodeOf(err)
	if code == CodeUnanswered {
		return r.Repeatable || r.Method == http.MethodGet
	}
	return code == CodeUnavailable || code == CodeRateLimited || isUntrustedServer(err)
}

func (c *Client) getRetryTimeout(ctx context.Context, request Request) time.Duration {
	if ctx.Value(unlimitedRetriesKey{}) != nil {
		return math.MaxInt64
	}
	if c.Patience == 0 && request.Patience == 0 && !c.hasConnected.Load() {
		return firstContactTimeout
	}
	return cmp.Or(request.Patience, c.Patience, DefaultPatience)
}

func (c *Client) sendRequest(ctx context.Context, server string, request Request, body []byte) (*http.Response, error) {
	address := strings.TrimSuffix(server, "/") + request.Path
	if len(request.Query) > 0 {
		address += "?" + request.Query.Encode()
	}
	httpRequest, err := http.NewRequestWithContext(ctx, request.Method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	httpRequest.Header.Set("Authorization", "Bearer "+c.context.Token)
	if request.acceptedType != "" {
		httpRequest.Header.Set("Accept", request.acceptedType)
	}
	if body != nil {
		httpRequest.Header.Set("Content-Type", "application/json")
	}
	if request.openBody != nil && request.bodyBytes > 0 {
		httpRequest.Body, httpRequest.GetBody, httpRequest.ContentLength = request.openBody(), nil, request.bodyBytes
	}
	response, isSent, err := c.roundTrip(httpRequest, cmp.Or(request.probeInterval, defaultProbeInterval))
	networkError, _ := errors.AsType[*net.OpError](err)
	if err != nil && !isSent || networkError != nil && networkError.Op == "dial" {
		return nil, c.describeConnectFailure(server, httpRequest, err)
	}
	c.hasConnected.Store(true)
	if err != nil {
		return nil, newNoResponseError(err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		return nil, decodeErrorResponse(response)
	}
	return response, nil
}

// decodeErrorResponse returns the *Error in response, wrapped with its Retry-After if the call may be retried.
func decodeErrorResponse(response *http.Response) error {
	// If the read fails, the status code is used.
	data, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes))
	apiError := new(Error)
	isAPIError := json.Unmarshal(data, apiError) == nil && apiError.Code != ""
	if !isAPIError {
		message := fmt.Sprintf("%s responded with %s: %.200s", response.Request.URL.Host, response.Status, bytes.TrimSpace(data))
		apiError = &Error{cmp.Or(proxyStatusCodes[response.StatusCode], CodeInternal), message}
	}
	// A leader handover usually completes in much less than one second, the minimum Retry-After delay.
	isHandover := isAPIError && apiError.Code == CodeUnavailable && response.Header.Get("Retry-After") == "1"
	if apiError.Code == CodeRateLimited || apiError.Code == CodeUnavailable && !isHandover {
		return attachRetryAfter(apiError, response.Header)
	}
	return apiError
}

func newNoResponseError(cause error) *Error {
	message := fmt.Sprintf("no response from the server (%v); check whether the request took effect before you retry it", cause)
	return &Error{CodeUnanswered, message}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
