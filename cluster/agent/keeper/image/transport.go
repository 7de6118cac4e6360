//go:build linux

package image

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"
)

var errLinkLocalAddress = errors.New("a link-local address is not allowed")

// dialRegistry refuses link-local addresses. Firewalls commonly allow only root to reach a cloud's metadata service
// there, and a user's registry could redirect the keeper to it.
func dialRegistry(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, resolvedAddress string, _ syscall.RawConn) error {
		if endpoint, _ := netip.ParseAddrPort(resolvedAddress); endpoint.Addr().IsLinkLocalUnicast() {
			return errLinkLocalAddress
		}
		return nil
	}}
	return dialer.DialContext(ctx, network, address)
}

// buildTLSConfig trusts the system's CAs, and the *.crt files for host in nodeDirectories and in the account's
// configuration. hasUserCA reports whether the account has contributed a certificate.
func buildTLSConfig(account Account, nodeDirectories []string, host string) (config *tls.Config, hasUserCA bool) {
	var certificates [][]byte
	for _, directory := range nodeDirectories {
		for _, path := range filterCertificatePaths(os.ReadDir, filepath.Join(directory, host)) {
			data, _ := os.ReadFile(path) // A missing CA causes a verification error, which names the directory.
			certificates = append(certificates, data)
		}
	}
	userPaths := filterCertificatePaths(account.readDirectory, account.getConfigPath("containers/certs.d/"+host))
	for _, path := range append(userPaths, account.getVariable("SSL_CERT_FILE")) {
		if !filepath.IsAbs(path) {
			continue
		}
		if data, err := account.readFile(path, maxDocumentBytes); err == nil {
			certificates, hasUserCA = append(certificates, data), true
		}
	}
	if len(certificates) == 0 {
		return &tls.Config{}, false
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, data := range certificates {
		pool.AppendCertsFromPEM(data)
	}
	return &tls.Config{RootCAs: pool}, hasUserCA
}

func filterCertificatePaths(readDirectory func(path string) ([]fs.DirEntry, error), directory string) (paths []string) {
	entries, _ := readDirectory(directory) // The directory is optional.
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".crt") {
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	return paths
}

// transferError is a failure of the connection.
type transferError struct{ error }

func (e *transferError) Unwrap() error { return e.error }

// registryTransport sends all HTTP requests of a session, including those for tokens and redirects.
type registryTransport struct {
	inner        *http.Transport
	registryHost string
	idleTimeout  time.Duration
}

func newRegistryTransport(client *registryClient) *registryTransport {
	getVariable := func(name string) string {
		return cmp.Or(client.account.getVariable(name), client.account.getVariable(strings.ToLower(name)))
	}
	selectProxy := (&httpproxy.Config{
		HTTPProxy: getVariable("HTTP_PROXY"), HTTPSProxy: getVariable("HTTPS_PROXY"), NoProxy: getVariable("NO_PROXY"),
	}).ProxyFunc()
	return &registryTransport{
		registryHost: client.repository.RegistryStr(), idleTimeout: client.store.options.IdleTimeout,
		inner: &http.Transport{
			Proxy:       func(request *http.Request) (*url.URL, error) { return selectProxy(request.URL) },
			DialContext: client.store.dial, TLSClientConfig: client.tlsConfig, DisableCompression: true,
			TLSHandshakeTimeout: client.store.options.IdleTimeout, IdleConnTimeout: time.Minute,
		},
	}
}

// checkDestination allows plain HTTP only on loopback, and for a redirect to a storage server, whose content is
// verified by its digest. Only a loopback registry can refer to a loopback address.
func (t *registryTransport) checkDestination(request *http.Request) error {
	if isLoopbackHost(request.URL.Host) {
		if isLoopbackHost(t.registryHost) {
			return nil
		}
		return newError(CauseDenied, "registry %s refers to a loopback address", t.registryHost)
	}
	isRedirect := request.Response != nil
	isOtherHost := request.URL.Hostname() != (&url.URL{Host: t.registryHost}).Hostname()
	hasCredentials := request.Method == http.MethodPost || request.Header.Get("Authorization") != ""
	if request.URL.Scheme == "https" || isRedirect && isOtherHost && !hasCredentials {
		return nil
	}
	return errPlainHTTP
}

// errPlainHTTP is not an *Error, so that the failure of the HTTPS request that precedes an HTTP request is reported.
var errPlainHTTP = errors.New("plain HTTP is allowed only on loopback")

// RoundTrip implements http.RoundTripper. It converts a temporary status to an *Error, and ends a stalled request.
func (t *registryTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.checkDestination(request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &timedBody{idleTimeout: t.idleTimeout, cancel: cancel}
	body.idleTimer = time.AfterFunc(t.idleTimeout, func() { cancel(fmt.Errorf("no data for %s", t.idleTimeout)) })
	response, err := t.inner.RoundTrip(request.WithContext(ctx))
	body.idleTimer.Stop()
	if err != nil {
		cancel(nil)
		return nil, classifyConnectionError(err, request.URL.Host)
	}
	body.ReadCloser, response.Body = response.Body, body
	status := response.StatusCode
	isServerFailure := status >= http.StatusInternalServerError && status != http.StatusNotImplemented
	if isServerFailure || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		body.Close()
		failure := newError(CauseUnavailable, "registry %s is unavailable: HTTP %d %s",
			t.registryHost, status, http.StatusText(status))
		failure.RetryAfter = parseRetryAfter(response.Header.Get("Retry-After"), time.Now())
		return nil, failure
	}
	return response, nil
}

func classifyConnectionError(err error, host string) error {
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case !isNotTLS:
		return &transferError{err}
	case isLoopbackHost(host):
		return err // The handshake continues with plain HTTP.
	}
	return newError(CauseDenied, "%s does not support HTTPS, and %w", host, errPlainHTTP)
}

// parseRetryAfter returns the delay in value, which is a number of seconds or an HTTP date, or zero.
func parseRetryAfter(value string, now time.Time) time.Duration {
	const maxDelay = 24 * time.Hour
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxDelay)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(date.Sub(now), 0), maxDelay)
	}
	return 0
}

// timedBody is a response body whose Read fails after idleTimeout.
type timedBody struct {
	io.ReadCloser
	idleTimeout time.Duration
	idleTimer   *time.Timer
	cancel      context.CancelCauseFunc
}

func (b *timedBody) Read(buffer []byte) (int, error) {
	b.idleTimer.Reset(b.idleTimeout)
	count, err := b.ReadCloser.Read(buffer)
	b.idleTimer.Stop()
	if err != nil && err != io.EOF { //nolint:errorlint // A connection error can wrap io.EOF.
		err = &transferError{err}
	}
	return count, err
}

func (b *timedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
