package client

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func writeEmptyObject(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }

// startTLSServer starts a server with certificate, or with httptest's default certificate if certificate is nil.
func startTLSServer(t *testing.T, certificate *tls.Certificate, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if certificate != nil {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func TestUntrustedServerDoesNotDisableFailover(t *testing.T) {
	otherCluster, err := identity.New(nil)
	testutil.RequireNoError(t, err)
	issuedCertificate, err := otherCluster.Issue([]string{"127.0.0.1"})
	testutil.RequireNoError(t, err)
	rejectRequest := func(http.ResponseWriter, *http.Request) { t.Error("an untrusted server received a request") }
	untrustedURL := startTLSServer(t, &issuedCertificate.Certificate, rejectRequest).URL
	plaintextURL := strings.Replace(startServer(t, rejectRequest), "http:", "https:", 1)
	healthyServer := startTLSServer(t, nil, writeEmptyObject)
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: healthyServer.Certificate().Raw}))
	retryJob := func(servers ...string) error {
		c, err := New(Context{Servers: servers, Token: "token", CA: ca})
		testutil.RequireNoError(t, err)
		defer c.Close()
		c.Patience = time.Hour
		return c.Retry(t.Context(), "app-1")
	}

	if err := retryJob(untrustedURL, plaintextURL, healthyServer.URL); err != nil {
		t.Errorf("with a healthy third server: %v", err)
	}
	err = retryJob(untrustedURL, plaintextURL)
	_, isVerificationError := errors.AsType[x509.UnknownAuthorityError](err)
	if !isVerificationError || !strings.Contains(err.Error(), plaintextURL+" does not use TLS") {
		t.Errorf("with no trusted server, the error is %v, expected both causes", err)
	}
}

func TestRetryAfterDelaysRetry(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			t.Parallel()
			arrivals := make(chan time.Time, 100)
			c := newTestClient(t, startServer(t, func(w http.ResponseWriter, r *http.Request) {
				arrivals <- time.Now()
				if len(arrivals) > 1 {
					writeEmptyObject(w, r)
					return
				}
				w.Header().Set("Retry-After", "1")
				http.Error(w, "from a reverse proxy", status)
			}))
			testutil.RequireNoError(t, c.Retry(t.Context(), "app-1"))
			firstArrival, secondArrival := <-arrivals, <-arrivals
			if delay := secondArrival.Sub(firstArrival); delay < time.Second {
				t.Errorf("the retry came after %s, expected at least 1s", delay)
			}
		})
	}
}

func TestRetryAfterBeyondTimeoutFailsCallOrSkipsServer(t *testing.T) {
	var busyCalls, electingCalls atomic.Int32
	busyURL := startServer(t, func(w http.ResponseWriter, _ *http.Request) {
		busyCalls.Add(1)
		w.Header().Set("Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		w.WriteHeader(http.StatusTooManyRequests)
	})
	electingURL := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		if electingCalls.Add(1) < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		writeEmptyObject(w, r)
	})
	if err := newTestClient(t, busyURL).Retry(t.Context(), "app-1"); CodeOf(err) != CodeRateLimited ||
		busyCalls.Load() != 1 {
		t.Errorf("the error is %v after %d calls, expected rate_limited after 1", err, busyCalls.Load())
	}
	if err := newTestClient(t, busyURL, electingURL).Retry(t.Context(), "app-1"); err != nil || busyCalls.Load() != 2 {
		t.Errorf("the error is %v after %d calls of the busy server, expected success after 2", err, busyCalls.Load())
	}
}
