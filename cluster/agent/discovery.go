package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/cluster/transport/router"
)

const (
	handshakeTimeout = 20 * time.Second
	dialTimeout      = 5 * time.Second
	minRetryInterval = 20 * time.Millisecond
	maxRetryInterval = 600 * time.Millisecond
)

// discovery finds the active server. It sends handshakes to all servers concurrently, so that an unreachable server
// adds no delay.
type discovery struct {
	servers []string
	// caCertificate is the CA certificate. If caFingerprint is set, the certificate is instead fetched from the server
	// and verified against caFingerprint.
	caCertificate string
	caFingerprint []byte
	request       identity.JoinRequest
	// isJoining makes a certificate error permanent. After the join, the handshake is retried on that error, because an
	// administrator may fix the server's certificate.
	isJoining bool
	log       hclog.Logger
}

// handshakeResponse is a server's response to a handshake, with that server's URL.
type handshakeResponse struct {
	identity.JoinResponse
	serverURL *url.URL
}

// handshakeResult is the response or the error of one handshake.
type handshakeResult struct {
	handshakeResponse
	err error
}

// findActiveServer retries until the active server has responded, or every server has returned a permanent error.
func (d discovery) findActiveServer(ctx context.Context, path, token string) (handshakeResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, contactedServers, rejectionCount := make(chan handshakeResult), map[string]bool{}, 0
	startHandshake := func(server string) {
		if !contactedServers[server] {
			contactedServers[server] = true
			go d.retryHandshake(ctx, server, path, token, results)
		}
	}
	for _, server := range d.servers {
		startHandshake(server)
	}
	startTime, logLimiter := time.Now(), rate.Sometimes{Interval: 30 * time.Second}
	for {
		var result handshakeResult
		select {
		case result = <-results:
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return handshakeResponse{}, ctx.Err()
		case result.LeaderURL != "":
			startHandshake(result.LeaderURL)
		case result.err == nil || d.isAuthoritativeRejection(result.err):
			return result.handshakeResponse, result.err
		case d.isPermanentError(result.err):
			rejectionCount++
			if rejectionCount == len(contactedServers) {
				return handshakeResponse{}, result.err
			}
		case time.Since(startTime) > 2*time.Second:
			logLimiter.Do(func() { d.logRetryWarning(result.err) })
		}
	}
}

func (d discovery) retryHandshake(ctx context.Context, server, path, token string, results chan<- handshakeResult) {
	for retryInterval := minRetryInterval; ; retryInterval = min(2*retryInterval, maxRetryInterval) {
		response, err := d.sendHandshake(ctx, server, path, token)
		select {
		case results <- handshakeResult{response, err}:
		case <-ctx.Done():
			return
		}
		if err == nil && response.LeaderURL == "" || d.isPermanentError(err) {
			return
		}
		time.Sleep(retryInterval/2 + rand.N(retryInterval/2))
	}
}

func (d discovery) logRetryWarning(cause error) {
	fields := []any{"cause", cause}
	if d.isJoining && strings.HasPrefix(d.servers[0], "http://") {
		fields = append(fields, "hint", "a server on loopback is reachable only from its own machine; "+
			"for other machines, start it with --listen 0.0.0.0:7460 and create a new token")
	}
	d.log.Warn("waiting for an active server", fields...)
}

// isAuthoritativeRejection reports whether err is a rejection by the active server, which makes the other servers'
// responses irrelevant.
func (d discovery) isAuthoritativeRejection(err error) bool {
	code := client.CodeOf(err)
	return code == client.CodeForbidden || code == client.CodeConflict || code == client.CodeInvalid ||
		d.isJoining && code == client.CodeUnauthenticated
}

// isPermanentError reports whether a retry of the handshake that returned err cannot succeed.
func (d discovery) isPermanentError(err error) bool {
	_, isCertificateError := errors.AsType[*tls.CertificateVerificationError](err)
	_, isPlaintextServer := errors.AsType[tls.RecordHeaderError](err)
	isRejected := d.isAuthoritativeRejection(err) || client.CodeOf(err) == client.CodeUnauthenticated
	isUntrusted := isCertificateError || isPlaintextServer || errors.Is(err, identity.ErrNotPinned)
	return isRejected || errors.Is(err, errInvalidServerConfig) || d.isJoining && isUntrusted
}

var errInvalidServerConfig = errors.New(
	"the server URL or CA certificate is invalid; create a new token with `heddle node token`")

func (d discovery) sendHandshake(ctx context.Context, server, path, token string) (handshakeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	address, err := url.Parse(server)
	if err != nil {
		return handshakeResponse{}, errors.Join(err, errInvalidServerConfig)
	}
	if d.caFingerprint != nil && address.Scheme == "https" {
		d.caCertificate, err = identity.FetchCA(ctx, address.Host, d.caFingerprint)
		if err != nil {
			return handshakeResponse{}, err
		}
	}
	apiClient, err := client.New(client.Context{Servers: []string{server}, Token: token, CA: d.caCertificate})
	if err != nil {
		return handshakeResponse{}, errors.Join(err, errInvalidServerConfig)
	}
	defer apiClient.Close()
	apiClient.NoProxy = true // The subsequent NATS connection also uses no proxy.
	request := client.Request{Method: http.MethodPost, Path: path, Body: d.request, Patience: time.Nanosecond}
	response, err := client.Call[identity.JoinResponse](ctx, apiClient, request)
	return handshakeResponse{response, address}, err
}

// newDialer returns a function that connects to the responding server's NATS port with the node's credential.
func (r handshakeResponse) newDialer(m membership, log hclog.Logger) router.Dial {
	return func(options ...nats.Option) (*nats.Conn, error) {
		options = append(options, nats.UserInfo(string(m.Name), m.Key),
			nats.Timeout(dialTimeout), nats.FlusherTimeout(handshakeTimeout), broker.LogErrors(log))
		if r.serverURL.Scheme == "https" {
			options = append(options, nats.Secure(&tls.Config{RootCAs: identity.NewCertPool(m.CA), ServerName: r.serverURL.Hostname()}))
		}
		return nats.Connect("nats://"+r.getNATSAddress(), options...)
	}
}

func (r handshakeResponse) getNATSAddress() string {
	return net.JoinHostPort(r.serverURL.Hostname(), strconv.Itoa(r.NATSPort))
}
