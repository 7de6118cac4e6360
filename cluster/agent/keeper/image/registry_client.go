//go:build linux

package image

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// registryClient sends one account's requests to one repository. It is safe for concurrent use.
type registryClient struct {
	store       *Store
	account     Account
	repository  name.Repository
	progress    *progress
	credentials credentials
	tlsConfig   *tls.Config
	// isAuthenticatedByNode is true if only the node's CA certificates can vouch for the registry. Any account can
	// listen on a loopback port, and can issue a certificate that its own CA verifies.
	isAuthenticatedByNode bool

	mu sync.Mutex
	// idleSessions is nil after close. A shared download can send requests after that.
	idleSessions []*session
}

// session is an authenticated connection. It serves one request at a time, because the token refresh of
// go-containerregistry is not safe for concurrent use.
type session struct {
	client    *http.Client
	transport *registryTransport
}

// registryRequest is a request whose path is relative to the repository.
type registryRequest struct {
	method, path string
	header       http.Header
}

func newRegistryClient(
	ctx context.Context, store *Store, account Account, repository name.Repository, progress *progress,
) *registryClient {
	host := repository.RegistryStr()
	tlsConfig, hasUserCA := buildTLSConfig(account, store.certificateDirectories, host)
	return &registryClient{
		store: store, account: account, repository: repository, progress: progress, idleSessions: []*session{},
		credentials: findCredentials(ctx, account, repository), tlsConfig: tlsConfig,
		isAuthenticatedByNode: !hasUserCA && !isLoopbackHost(host),
	}
}

func (c *registryClient) newRetrier() *retrier {
	return &retrier{timeout: c.store.options.RetryTimeout, progress: c.progress}
}

func (c *registryClient) sendWithRetries(
	ctx context.Context, request registryRequest, readResponse func(*http.Response) error,
) error {
	return c.newRetrier().retryOperation(ctx, func() error { return c.sendRequest(ctx, request, readResponse) })
}

// sendRequest sends request once, and calls readResponse if its status is 200 or 206.
func (c *registryClient) sendRequest(
	ctx context.Context, request registryRequest, readResponse func(*http.Response) error,
) error {
	session, err := c.takeSession(ctx)
	if err != nil {
		return c.describeError(err)
	}
	target := url.URL{
		Scheme: "https", Host: c.repository.RegistryStr(), // The session selects HTTP for a loopback registry.
		Path: "/v2/" + c.repository.RepositoryStr() + "/" + request.path,
	}
	httpRequest := &http.Request{Method: request.method, URL: &target, Header: request.header.Clone()}
	response, err := session.client.Do(httpRequest.WithContext(ctx))
	if err == nil {
		if err = transport.CheckError(response, http.StatusOK, http.StatusPartialContent); err == nil {
			err = readResponse(response)
		}
		response.Body.Close()
	}
	if err != nil {
		session.transport.inner.CloseIdleConnections()
		return c.describeError(err)
	}
	c.returnSession(session)
	return nil
}

func (c *registryClient) takeSession(ctx context.Context) (*session, error) {
	c.mu.Lock()
	if count := len(c.idleSessions); count > 0 {
		defer c.mu.Unlock()
		idleSession := c.idleSessions[count-1]
		c.idleSessions = c.idleSessions[:count-1]
		return idleSession, nil
	}
	c.mu.Unlock()
	base := newRegistryTransport(c)
	// The timeout bounds a response that never ends, which the handshake would read to its end.
	ctx, cancel := context.WithTimeout(ctx, 4*c.store.options.IdleTimeout)
	defer cancel()
	authenticatedTransport, err := transport.NewWithContext(
		ctx,
		c.repository.Registry,
		c.credentials.authenticator,
		base,
		[]string{c.repository.Scope(transport.PullScope)},
	)
	if err != nil {
		base.inner.CloseIdleConnections()
		return nil, err
	}
	return &session{client: &http.Client{Transport: authenticatedTransport}, transport: base}, nil
}

func (c *registryClient) returnSession(idleSession *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idleSessions == nil {
		idleSession.transport.inner.CloseIdleConnections()
		return
	}
	c.idleSessions = append(c.idleSessions, idleSession)
}

func (c *registryClient) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, idleSession := range c.idleSessions {
		idleSession.transport.inner.CloseIdleConnections()
	}
	c.idleSessions = nil
}

// describeError classifies the failure of a request. The message omits URLs and response bodies, which can contain
// tokens.
func (c *registryClient) describeError(err error) error {
	host := c.repository.RegistryStr()
	// The handshake with a loopback registry reports the failures of both HTTPS and HTTP, so the order matters.
	if certificateError, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err); isUntrusted {
		return newError(CauseDenied, "%w; for a private CA, put its certificate in /etc/containers/certs.d/%s/ca.crt "+
			"or ~/.config/containers/certs.d/%[2]s/ca.crt on the node", certificateError, host)
	}
	if failure, isError := errors.AsType[*Error](err); isError {
		return failure
	}
	if dnsError, isDNSError := errors.AsType[*net.DNSError](err); isDNSError && dnsError.IsNotFound {
		return newError(CauseNotFound, "the host %.200q does not exist", dnsError.Name)
	}
	if errors.Is(err, errLinkLocalAddress) {
		return newError(CauseDenied, "registry %s: %w", host, errLinkLocalAddress)
	}
	if failure, isTransferError := errors.AsType[*transferError](err); isTransferError {
		return newError(CauseUnavailable, "registry %s is unavailable: %w", host, failure.error)
	}
	if statusError, isStatusError := errors.AsType[*transport.Error](err); isStatusError {
		return c.describeStatus(statusError)
	}
	if urlError, isURLError := errors.AsType[*url.Error](err); isURLError {
		err = urlError.Err
	}
	firstLine, _, _ := strings.Cut(err.Error(), "\n")
	return newError(CauseInvalid, "invalid response from registry %s: %.200s", host, firstLine)
}

func (c *registryClient) describeStatus(failure *transport.Error) error {
	status := fmt.Sprint("HTTP ", failure.StatusCode)
	const errorCodeAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	if len(failure.Errors) > 0 && strings.Trim(string(failure.Errors[0].Code), errorCodeAlphabet) == "" {
		status += fmt.Sprintf(" %.40s", failure.Errors[0].Code)
	}
	host := c.repository.RegistryStr()
	switch failure.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return newError(
			CauseDenied,
			"registry %s denied access (%s): %s",
			host,
			status,
			c.credentials.describeRejection(),
		)
	case http.StatusNotFound:
		return newError(CauseNotFound, "not found in registry %s (%s)", host, status)
	}
	return newError(CauseInvalid, "registry %s rejected the request (%s)", host, status)
}
