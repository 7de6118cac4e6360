package download

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const content = "0123456789"

// downloadContent reads the artifact with the digest of content from a mock server.
func downloadContent(ctx context.Context, t *testing.T, handler http.HandlerFunc) (string, error) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	reader := NewReader(ctx, Request{
		Digest:      messages.ArtifactDigest(fmt.Sprintf("%x", sha256.Sum256([]byte(content)))),
		GetEndpoint: func() Endpoint { return Endpoint{Servers: []string{server.URL}, Node: "n1", NodeKey: "key"} },
		OnRetry:     func(error) {},
	})
	defer reader.Close()
	data, err := io.ReadAll(reader)
	return string(data), err
}

func writeError(w http.ResponseWriter, status int, code string) {
	http.Error(w, fmt.Sprintf(`{"code": %q, "message": "mock error"}`, code), status)
}

func TestDownloadResumesAtOffset(t *testing.T) {
	var requestCount atomic.Int64
	actual, err := downloadContent(t.Context(), t, func(w http.ResponseWriter, r *http.Request) {
		if requestCount.Add(1) == 2 {
			writeError(w, http.StatusServiceUnavailable, "unavailable")
			return
		}
		remainder := content[testutil.Must(strconv.Atoi(r.URL.Query().Get("offset"))):]
		w.Header().Set("Content-Length", strconv.Itoa(len(remainder)))
		_, _ = io.WriteString(w, remainder[:min(4, len(remainder))])
	})
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the content", actual, content)
	testutil.AssertEqual(t, "the request count", requestCount.Load(), 4)
}

func TestDigestIsVerified(t *testing.T) {
	_, err := downloadContent(t.Context(), t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Replace(content, "5", "x", 1))
	})
	testutil.AssertError(t, err, "has SHA-256", "expected")
}

func TestRevokedCredentialIsNotRetried(t *testing.T) {
	_, err := downloadContent(t.Context(), t, func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, http.StatusForbidden, "forbidden")
	})
	if !errors.Is(err, ErrCredentialRejected) {
		t.Errorf("the error is %v, expected ErrCredentialRejected", err)
	}
}

func TestCancellationEndsRetries(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var requestCount atomic.Int64
	_, err := downloadContent(ctx, t, func(w http.ResponseWriter, _ *http.Request) {
		if requestCount.Add(1) == 3 {
			cancel()
		}
		writeError(w, http.StatusServiceUnavailable, "unavailable")
	})
	testutil.AssertError(t, err, context.Canceled.Error())
}
