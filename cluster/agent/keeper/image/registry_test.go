//go:build linux

package image

import (
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// interceptBlob passes the requests for blob to interceptor.
func (f *fixture) interceptBlob(blob imagetest.Blob, interceptor imagetest.Interceptor) {
	f.registry.Intercept(func(writer http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, blob.Digest.Hex) {
			interceptor(writer, request, next)
			return
		}
		next.ServeHTTP(writer, request)
	})
}

// sendPrefix starts a response with all of blob, and sends its first byteCount bytes.
func sendPrefix(writer http.ResponseWriter, blob imagetest.Blob, byteCount int) {
	writer.Header().Set("Content-Length", fmt.Sprint(blob.Size))
	_, _ = writer.Write(blob.Content[:byteCount]) // The client reports a failure.
	writer.(http.Flusher).Flush()
}

func writeTestFile(path, content string) {
	testutil.Must(0, os.MkdirAll(filepath.Dir(path), 0o755))
	testutil.Must(0, os.WriteFile(path, []byte(content), 0o755))
}

// routeToRegistry makes the store connect to the fixture's registry, whichever host it dials.
func (f *fixture) routeToRegistry() {
	f.store.dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dialRegistry(ctx, network, f.registry.Host)
	}
}

// startTLSRegistry replaces the fixture's registry with one that is reached as example.com, and returns its
// certificate.
func (f *fixture) startTLSRegistry() (certificate string) {
	f.registry = imagetest.StartTLSRegistry(f)
	f.routeToRegistry()
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.registry.Server.Certificate().Raw}))
}

func (f *fixture) trustOnNode(certificate string) {
	f.store.certificateDirectories = []string{f.TempDir()}
	writeTestFile(f.store.certificateDirectories[0]+"/example.com/ca.crt", certificate)
}

func TestMissingImageIsPermanentFailure(t *testing.T) {
	f := newFixture(t, Options{})
	f.registry.Push("app:1", buildMarkedImage("", ""))
	failure := f.assertFailure(f.alice, f.registry.Host+"/app:2", CauseNotFound, "app:2", "HTTP 404 MANIFEST_UNKNOWN")
	testutil.AssertEqual(t, "whether the error is retryable", failure.IsRetryable(), false)
	f.assertFailure(f.alice, f.registry.Host+"/other:1", CauseNotFound, "NAME_UNKNOWN")
}

func TestOutageAndRateLimitAreRetried(t *testing.T) {
	f := newFixture(t, Options{})
	image := buildMarkedImage("valid", "")
	reference := f.registry.Push("app:1", image)
	f.registry.RequireLogin("other", "user", "password")
	for path, status := range map[string]int{"/token": 502, "/manifests/1": 429, image.Layers[0].Digest.Hex: 503} {
		var hasFailed atomic.Bool
		f.registry.Intercept(func(writer http.ResponseWriter, request *http.Request, next http.Handler) {
			if strings.HasSuffix(request.URL.Path, path) && !hasFailed.Swap(true) {
				writer.WriteHeader(status)
				return
			}
			next.ServeHTTP(writer, request)
		})
		f.alice.User += "x" // Each user has a separate cache.
		f.assertFile(f.requireImage(f.alice, reference), "marker", "valid")
		testutil.AssertEqual(t, "whether the request for "+path+" failed", hasFailed.Load(), true)
	}
}

func TestLongOutageIsRetryableFailure(t *testing.T) {
	f := newFixture(t, Options{RetryTimeout: 200 * time.Millisecond})
	reference := f.registry.Push("app:1", buildMarkedImage("", ""))
	f.registry.Intercept(func(writer http.ResponseWriter, _ *http.Request, _ http.Handler) {
		writer.Header().Set("Retry-After", "3600")
		writer.WriteHeader(http.StatusTooManyRequests)
	})
	failure := f.assertFailure(f.alice, reference, CauseUnavailable, "no progress for 200ms", "HTTP 429")
	testutil.AssertEqual(t, "the requested delay", failure.RetryAfter, time.Hour)
	testutil.AssertEqual(t, "the request count", f.registry.CountRequests("GET", "/"), 1)

	f.store.dial = func(context.Context, string, string) (net.Conn, error) { return nil, os.ErrDeadlineExceeded }
	failure = f.assertFailure(f.alice, reference, CauseUnavailable, "i/o timeout")
	testutil.AssertEqual(t, "whether the error is retryable", failure.IsRetryable(), true)
}

func TestParseRetryAfter(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for value, expected := range map[string]time.Duration{
		"7": 7 * time.Second, "Fri, 01 Jan 2027 00:01:00 GMT": time.Minute, "Thu, 31 Dec 2026 00:00:00 GMT": 0,
		"-1": 0, "": 0, "4000000000": 24 * time.Hour,
	} {
		testutil.AssertEqual(t, "the delay for "+value, parseRetryAfter(value, now), expected)
	}
}

func TestInterruptedDownloadResumes(t *testing.T) {
	for _, scenario := range []string{"disconnect", "stall", "range is ignored"} {
		options := Options{}
		if scenario == "stall" {
			options.IdleTimeout = 300 * time.Millisecond
		}
		f := newFixture(t, options)
		layer := buildRandomLayer(100_000)
		reference := f.pushLayers("app:1", layer)
		var resumedRange atomic.Value
		f.interceptBlob(layer.Blob, func(writer http.ResponseWriter, request *http.Request, next http.Handler) {
			if request.Header.Get("Range") == "" {
				sendPrefix(writer, layer.Blob, 1000)
				if scenario == "stall" {
					<-request.Context().Done()
				}
				return
			}
			resumedRange.CompareAndSwap(nil, request.Header.Get("Range"))
			if scenario == "range is ignored" {
				request.Header.Del("Range")
			}
			next.ServeHTTP(writer, request)
		})
		f.assertFile(f.requireImage(f.alice, reference), "data", string(layer.Content[512:][:100_000]))
		testutil.AssertEqual[any](
			t,
			"the range after: "+scenario,
			resumedRange.Load(),
			fmt.Sprint("bytes=1000-", layer.Size-1),
		)
	}
}

func TestRedirectReceivesNoCredentials(t *testing.T) {
	f := newFixture(t, Options{})
	image := buildMarkedImage("valid", "")
	reference := f.registry.Push("app:1", image)
	f.registry.RequireLogin("app", "alice", "password")
	imagetest.WriteDockerConfig(f.alice.getVariable("HOME"), f.registry.Host, "alice", "password")
	var isExpired atomic.Bool
	storage := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		testutil.AssertEqual(t, "the Authorization header", request.Header.Get("Authorization"), "")
		if !isExpired.Swap(true) {
			http.Error(writer, "expired "+request.URL.String(), http.StatusForbidden)
			return
		}
		testutil.Must(writer.Write(image.Layers[0].Content))
	}))
	defer storage.Close()
	f.interceptBlob(image.Layers[0].Blob, func(writer http.ResponseWriter, request *http.Request, _ http.Handler) {
		http.Redirect(writer, request, storage.URL+"/blob?signature=secret", http.StatusTemporaryRedirect)
	})
	failure := f.assertFailure(f.alice, reference, CauseDenied, "HTTP 403")
	testutil.AssertEqual(t, "whether the error has the signature", strings.Contains(failure.Error(), "secret"), false)
	f.assertFile(f.requireImage(f.alice, reference), "marker", "valid")
}

func TestRemoteRegistryRequiresTrustedCertificate(t *testing.T) {
	f := newFixture(t, Options{})
	f.registry.Push("app:1", buildMarkedImage("plain", ""))
	f.routeToRegistry()
	// go-containerregistry would fall back to plain HTTP for a private address.
	for _, host := range []string{"example.com", "10.0.0.1:5000"} {
		f.assertFailure(f.alice, host+"/app:1", CauseDenied, "plain HTTP is allowed only on loopback")
	}
	testutil.AssertEqual(t, "the count of plain requests", f.registry.CountRequests("GET", "/"), 0)

	certificate := f.startTLSRegistry()
	loopbackReference := f.registry.Push("app:1", buildMarkedImage("valid", ""))
	f.assertFailure(f.alice, loopbackReference, CauseDenied, "unknown authority")
	f.assertFailure(f.alice, "example.com/app:1", CauseDenied, "/etc/containers/certs.d/example.com/ca.crt")
	writeTestFile(f.alice.getConfigPath("containers/certs.d/example.com/ca.crt"), certificate)
	f.assertFile(f.requireImage(f.alice, "example.com/app:1"), "marker", "valid")
	f.assertFailure(f.bob, "example.com/app:1", CauseDenied, "unknown authority")
}

func TestProxyComesFromAccountEnvironment(t *testing.T) {
	f := newFixture(t, Options{})
	f.alice.Env = append(f.alice.Env, "https_proxy=http://proxy.example:3128", "NO_PROXY=.internal")
	location := testutil.Must(parseReference("example.com/app:1", ""))
	client := newRegistryClient(t.Context(), f.store, f.alice, location.remote.Context(), &progress{})
	for host, expected := range map[string]string{"example.com": "http://proxy.example:3128", "a.internal": "<nil>"} {
		proxy, err := newRegistryTransport(
			client,
		).inner.Proxy(
			&http.Request{URL: &url.URL{Scheme: "https", Host: host}},
		)
		testutil.AssertEqual(t, "the proxy for "+host, fmt.Sprint(testutil.Must(proxy, err)), expected)
	}
}

func TestUsersShareBlobOnlyWithAuthorizationOfItsRegistry(t *testing.T) {
	f := newFixture(t, Options{})
	f.trustOnNode(f.startTLSRegistry())
	baseLayer, secretLayer := buildRandomLayer(10), buildRandomLayer(20)
	f.pushLayers("public:1", baseLayer)
	f.pushLayers("private:1", baseLayer, secretLayer)
	f.registry.RequireLogin("private", "alice", "password")
	imagetest.WriteDockerConfig(f.alice.getVariable("HOME"), "example.com", "alice", "password")
	privateImage := f.requireImage(f.alice, "example.com/private:1")
	f.requireImage(f.bob, "example.com/public:1")
	testutil.AssertEqual(t, "the downloads of the base layer", f.registry.CountRequests("GET", baseLayer.Digest.Hex), 1)
	f.assertFailure(f.bob, "example.com/private@"+string(privateImage.Digest), CauseDenied, "HTTP 401")

	// Bob's manifest names the secret layer, which his repository does not have.
	imageWithoutBlob := imagetest.Build(imagetest.Spec{Layers: []imagetest.Layer{secretLayer}})
	imageWithoutBlob.Layers = nil
	f.registry.Push("bob:1", imageWithoutBlob)
	f.assertFailure(f.bob, "example.com/bob:1", CauseNotFound, "layer 1", "BLOB_UNKNOWN")

	// Bob's own server claims the blob, under the registry's name and with a CA that only Bob trusts.
	writeTestFile(f.bob.getConfigPath("containers/certs.d/example.com/ca.crt"), f.startTLSRegistry())
	f.registry.Push("bob:1", imageWithoutBlob)
	f.interceptBlob(secretLayer.Blob, func(writer http.ResponseWriter, _ *http.Request, _ http.Handler) {
		_, _ = writer.Write(make([]byte, secretLayer.Size)) // The client reports a failure.
	})
	f.assertFailure(f.bob, "example.com/bob:1", CauseInvalid, "corrupt content")
}

func TestFailureOfOneAccessDoesNotFailAnother(t *testing.T) {
	f := newFixture(t, Options{})
	image := buildMarkedImage("valid", "")
	validRequest := Request{Reference: f.registry.Push("app:1", image), Account: f.alice}
	lookupSignal, waitSignal := make(chan struct{}), make(chan struct{}, 2)
	f.registry.Intercept(func(writer http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.Contains(request.URL.Path, "/missing/") {
			close(lookupSignal)
			<-waitSignal
		}
		next.ServeHTTP(writer, request)
	})
	results := make(chan error)
	go func() {
		request := Request{Reference: f.registry.Host + "/missing:1", Account: f.alice}
		_, err := f.store.Acquire(t.Context(), request, Digest(image.Digest.String()))
		results <- err
	}()
	<-lookupSignal
	validRequest.OnWait = func(func() Progress) { waitSignal <- struct{}{} }
	f.assertFile(
		testutil.Must(f.store.Acquire(t.Context(), validRequest, Digest(image.Digest.String()))),
		"marker",
		"valid",
	)
	testutil.AssertEqual(t, "the cause of the first failure", CauseOf(<-results), CauseNotFound)
}
