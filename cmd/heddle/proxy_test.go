//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// The server's name does not resolve. Only the mock proxy maps it to the mock server.
func TestCommandsUseHTTPSProxy(t *testing.T) {
	t.Parallel()
	credentials := testutil.Must(testutil.Must(identity.New(nil)).Issue([]string{"head.invalid"}))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"nodes": [{"name": "behind-the-proxy"}]}`)
	}))
	server.TLS = credentials.NewServerTLSConfig()
	server.StartTLS()
	defer server.Close()
	var isRejecting atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		testutil.AssertEqual(t, "the proxy's request", r.Method+" "+r.Host+" "+r.Header.Get("Authorization"),
			"CONNECT head.invalid:7460 ")
		if isRejecting.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		upstream := testutil.Must(net.Dial("tcp", server.Listener.Addr().String()))
		defer upstream.Close()
		downstream, _, err := http.NewResponseController(w).Hijack()
		testutil.AssertEqual(t, "hijacking", err, nil)
		defer downstream.Close()
		fmt.Fprint(downstream, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(downstream, upstream) }()
		_, _ = io.Copy(upstream, downstream)
	}))
	defer proxy.Close()

	path := filepath.Join(t.TempDir(), "context.json")
	context := client.Context{Servers: []string{"https://head.invalid:7460"}, Token: "token", CA: credentials.CA}
	testutil.AssertEqual(t, "saving the context", context.Save(path), nil)
	listNodes := func() string {
		command := newChildProcess("--context", path, "node", "list")
		command.Env = append(command.Env, "HTTPS_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy=")
		return command.start(t).waitForResult().String()
	}
	testutil.AssertContains(t, listNodes(), "status 0", "behind-the-proxy")
	isRejecting.Store(true)
	testutil.AssertContains(t, listNodes(), "status 1", "responded with 403 Forbidden to CONNECT head.invalid:7460", "NO_PROXY")
}
