package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
)

const (
	// leaderWaitTimeout is how long a request waits for an active server, so that a failover is transparent to clients.
	leaderWaitTimeout  = time.Second
	leaderPollInterval = 25 * time.Millisecond
	forwardedByHeader  = "Heddle-Forwarded-By"
	maxHeaderBytes     = 64 << 10
	readHeaderTimeout  = 20 * time.Second
)

// httpFrontend is a server's HTTP listener. It serves the API during a term, and otherwise proxies to the active server.
type httpFrontend struct {
	server    *Server
	http      *http.Server
	transport *http.Transport
	// yarnRPCAddresses maps each server's identity.Address to the RPC address that it last reported.
	yarnRPCAddresses sync.Map
}

func startHTTPFrontend(s *Server, listener net.Listener) *httpFrontend {
	f := &httpFrontend{server: s, transport: &http.Transport{
		DialContext:     (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig: &tls.Config{RootCAs: identity.NewCertPool(s.credentials.CA)}, TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
	}}
	f.http = &http.Server{
		Handler: f, ReadHeaderTimeout: readHeaderTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: s.log.Named("http").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	if config := s.addresses.getServerTLSConfig(s.credentials); config != nil {
		listener = tls.NewListener(listener, config)
	}
	go func() {
		if err := f.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("cannot serve HTTP, so the server stops", "error", err)
			s.stop()
		}
	}()
	return f
}

func (f *httpFrontend) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGracePeriod/3)
	defer cancel()
	_ = f.http.Shutdown(ctx) // Close aborts the requests that remain after the timeout.
	f.transport.CloseIdleConnections()
	return f.http.Close()
}

func (f *httpFrontend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := f.server
	if r.ContentLength != 0 {
		// net/http drains the unread part of a body, and clears the deadline at the end of the body.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(api.BodyTimeout))
		if hasStreamedBody(r) {
			r = withIdleTimeout(w, r)
		}
	}
	s.addCertificateExpiry(r)
	if s.isPeerRequest(r, extendLeasesPath) {
		s.serveLeaseExtension(w, r)
		return
	}
	if s.isPeerRequest(r, peerReportPath) {
		s.servePeerReport(w, r)
		return
	}
	// An agent is redirected instead of proxied, because it must connect to the active server's NATS.
	isFromAgent := r.URL.Path == identity.JoinPath || r.URL.Path == identity.ConnectPath
	for startTime := time.Now(); ; {
		term, termChanged := s.getCurrentTerm()
		if term != nil {
			term.serveHTTP(w, r)
			return
		}
		leader, err := s.replica.Leader()
		hasTimedOut := time.Since(startTime) > leaderWaitTimeout
		switch {
		case err != nil:
		case leader.Address == s.addresses.self.String() || s.options.ClusterFile == "":
			err = newUnavailableError("server %s is starting or stopping; retry the request", s.addresses.self)
		case isFromAgent && hasTimedOut:
			writeJoinResponse(w, identity.JoinResponse{LeaderURL: f.getLeaderURL(leader).String()})
			return
		case isFromAgent || r.Header.Get(forwardedByHeader) != "":
			err = newUnavailableError("server %s is a standby; the active server is %s", s.addresses.self, leader.Address)
		default:
			err = f.forwardRequest(w, r, leader)
			if err == nil {
				return
			}
		}
		if hasTimedOut || s.lifetime.Err() != nil || r.Context().Err() != nil {
			api.WriteError(w, err)
			return
		}
		select {
		case <-termChanged:
		case <-time.After(leaderPollInterval):
		}
	}
}

func newUnavailableError(format string, args ...any) error {
	return &client.Error{Code: client.CodeUnavailable, Message: fmt.Sprintf(format, args...)}
}

func (t *Term) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		t.inFlightWriteCount.Add(1)
		defer t.inFlightWriteCount.Add(-1)
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(t.Transport.Context(), cancel)()
	t.API.ServeHTTP(w, r.WithContext(ctx))
}

// getLeaderURL uses the address in the journal, because this server's cluster file may predate the leader's replacement.
func (f *httpFrontend) getLeaderURL(leader journal.Leadership) *url.URL {
	if f.server.addresses.usesTLS {
		return &url.URL{Scheme: "https", Host: leader.Address}
	}
	return &url.URL{Scheme: "http", Host: leader.Address}
}

// forwardRequest proxies r to leader. It returns an error only if it has neither sent the request nor written a response.
func (f *httpFrontend) forwardRequest(w http.ResponseWriter, r *http.Request, leader journal.Leadership) (unsentErr error) {
	s := f.server
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go f.watchLeader(ctx, leader, cancel)
	var isConnected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		isConnected.Store(true)
	}})
	proxy := httputil.ReverseProxy{
		Transport: f.transport, FlushInterval: -1, ErrorLog: f.http.ErrorLog,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(f.getLeaderURL(leader))
			request.Out.Host = request.In.Host
			request.Out.Header.Set(forwardedByHeader, s.addresses.self.String())
		},
		ModifyResponse: func(response *http.Response) error { return f.substituteServerList(response, leader) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if !isConnected.Load() {
				unsentErr = newUnavailableError(
					"server %s cannot reach the active server, %s: %v; "+
						"retry after failover, which requires a majority of the servers",
					s.addresses.self, leader.Address, err,
				)
				return
			}
			api.WriteError(w, &client.Error{Code: client.CodeUnanswered, Message: fmt.Sprintf(
				"the active server, %s, did not respond (%v); check whether the request took effect before you retry",
				leader.Address, err)})
		},
	}
	// The proxy closes the body, which the next attempt may need.
	outgoingRequest := r.WithContext(ctx)
	outgoingRequest.Body = io.NopCloser(r.Body)
	proxy.ServeHTTP(w, outgoingRequest)
	return unsentErr
}

// watchLeader calls cancel once leader is replaced, or is unknown for two leases. A paused leader never responds.
func (f *httpFrontend) watchLeader(ctx context.Context, leader journal.Leadership, cancel func()) {
	lastKnown := time.Now()
	for ticks := time.Tick(10 * leaderPollInterval); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		leadership, err := f.server.replica.Leader()
		if err == nil {
			lastKnown = time.Now()
		}
		if err == nil && leadership.Epoch != leader.Epoch || time.Since(lastKnown) > 2*journal.Lease {
			cancel()
		}
	}
}
