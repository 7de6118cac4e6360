package rest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
)

// DefaultProxyAddress uses the default port of YARN's ResourceManager.
const DefaultProxyAddress = "127.0.0.1:8088"

const (
	// nativeErrorsParameter is the query parameter that selects Heddle's error format, which a client needs for failover.
	nativeErrorsParameter = "heddle-errors"
	// proxyTimeout is shorter than the typical 10-second timeout of a metrics scraper.
	proxyTimeout = 8 * time.Second
)

func isLoopback(host string) bool {
	ip := net.ParseIP(host)
	return strings.EqualFold(host, "localhost") || ip != nil && ip.IsLoopback()
}

// ListenProxy opens a listener for ServeProxy. The host of address must be loopback.
func ListenProxy(address string) (net.Listener, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil || !isLoopback(host) {
		return nil, fmt.Errorf("the proxy is unauthenticated, so it listens on loopback only; set --listen to an address such as %s, not %q",
			DefaultProxyAddress, address)
	}
	return net.Listen("tcp", address)
}

// ServeProxy serves YARN's read routes with the client's token, until the context ends.
func ServeProxy(ctx context.Context, listener net.Listener, c *client.Client) error {
	server := &http.Server{
		Handler: proxy{c}, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

type proxy struct{ cluster *client.Client }

func (p proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	target := path.Clean(r.URL.Path)
	switch {
	case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
		// The Host check prevents DNS rebinding, by which a web page could read the responses.
		writeException(w, http.StatusForbidden,
			fmt.Errorf("the proxy rejects Host %.200q; use localhost or a loopback address", r.Host))
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		writeException(w, http.StatusForbidden,
			errors.New("the proxy is read-only; send changes directly to the cluster, with a token"))
	case target != probePath && target != basePath && !strings.HasPrefix(target, basePath+"/"):
		writeException(w, http.StatusNotFound, errors.New("the proxy serves only "+basePath))
	default:
		p.forwardRequest(w, r, target)
	}
}

func (p proxy) forwardRequest(w http.ResponseWriter, r *http.Request, target string) {
	query := r.URL.Query()
	if query.Has(userNameParameter) {
		setAuthCookie(w, r, "proxy") // Clients that send user.name require a cookie.
	}
	query.Del(userNameParameter)
	query.Set(nativeErrorsParameter, "true")
	response, err := p.cluster.Stream(r.Context(),
		client.Request{Path: (&url.URL{Path: target}).EscapedPath(), Query: query, Patience: proxyTimeout})
	if err != nil {
		writeException(w, api.GetHTTPStatus(err), err)
		return
	}
	defer response.Body.Close()
	w.Header().Set("Content-Type", "application/json")
	if _, err := io.Copy(w, response.Body); err != nil {
		panic(http.ErrAbortHandler) // A truncated response must not appear complete.
	}
}
