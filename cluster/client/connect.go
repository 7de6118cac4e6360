package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// proxyStatusCodes classifies the responses of a reverse proxy in front of the API.
var proxyStatusCodes = map[int]Code{
	http.StatusTooManyRequests:    CodeRateLimited,
	http.StatusServiceUnavailable: CodeUnavailable,
	http.StatusBadGateway:         CodeUnanswered,
	http.StatusGatewayTimeout:     CodeUnanswered,
}

// findProxy applies HTTPS_PROXY and NO_PROXY. Plain HTTP is allowed only on loopback, which is never proxied, so a
// proxy never receives the token.
func (c *Client) findProxy(request *http.Request) (*url.URL, error) {
	if c.NoProxy {
		return nil, nil
	}
	return http.ProxyFromEnvironment(request)
}

// checkProxyResponse converts a proxy's rejection of CONNECT into a retryable error.
func checkProxyResponse(_ context.Context, proxy *url.URL, connectRequest *http.Request, response *http.Response) error {
	if response.StatusCode == http.StatusOK {
		return nil
	}
	message := fmt.Sprintf("the proxy %s responded with %s to CONNECT %s; check HTTPS_PROXY, or add the server to NO_PROXY",
		proxy.Host, response.Status, connectRequest.Host)
	return attachRetryAfter(&Error{CodeUnavailable, message}, response.Header)
}

// describeConnectFailure classifies the error of a request that was not sent.
func (c *Client) describeConnectFailure(server string, request *http.Request, err error) error {
	if retryAfterErr, found := errors.AsType[retryAfterError](err); found {
		return retryAfterErr
	}
	if trustErr, found := errors.AsType[untrustedServerError](err); found {
		return trustErr
	}
	if apiError, found := errors.AsType[*Error](err); found {
		return apiError
	}
	const otherCluster = "the context file may belong to another cluster"
	if trustErr, found := errors.AsType[*tls.CertificateVerificationError](err); found {
		hint := otherCluster
		if invalidCertErr, found := errors.AsType[x509.CertificateInvalidError](err); found && invalidCertErr.Reason == x509.Expired {
			hint = "renew that server's --tls-cert, or correct this machine's clock"
		}
		return untrustedServerError{fmt.Errorf("%s is not trusted: %w; %s", server, trustErr, hint)}
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return untrustedServerError{fmt.Errorf("%s does not use TLS; %s", server, otherCluster)}
	}
	cause := cmp.Or(errors.Unwrap(err), err) // The *url.Error only repeats the request's URL.
	proxy, _ := c.findProxy(request)         // If findProxy fails, cause already contains its error.
	if proxy != nil {
		return &Error{CodeUnavailable, fmt.Sprintf("cannot reach %s through the proxy %s: %v; check HTTPS_PROXY, or add the server to NO_PROXY",
			server, proxy.Host, cause)}
	}
	if networkError, found := errors.AsType[*net.OpError](err); found {
		cause = networkError.Err
	}
	message := fmt.Sprintf("cannot reach the cluster at %s: %v; check that it is running, and that %s is the right context file",
		strings.Join(c.context.Servers, ", "), cause, cmp.Or(c.contextPath, "this"))
	return &Error{CodeUnavailable, message}
}
