package client

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func startServer(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func newTestClient(t *testing.T, servers ...string) *Client {
	c, err := New(Context{Servers: servers, Token: "token"})
	testutil.RequireNoError(t, err)
	c.Patience = time.Minute
	t.Cleanup(c.Close)
	return c
}

func TestSubmitRetriesWithSameRequestID(t *testing.T) {
	ids := make(chan string, 10)
	abortingURL := startServer(t, func(_ http.ResponseWriter, r *http.Request) {
		ids <- r.URL.Query().Get("request_id")
		panic(http.ErrAbortHandler)
	})
	standby := startServer(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	leader := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		ids <- r.URL.Query().Get("request_id")
		fmt.Fprint(w, `{"id": "app-7"}`)
	})
	c := newTestClient(t, abortingURL, standby, leader)
	for range 2 {
		if submission, err := c.Submit(t.Context(), Job{}); err != nil || submission.ID != "app-7" {
			t.Fatalf("Submit returned %v, %v, expected app-7", submission, err)
		}
	}
	if firstID, retryID, secondID := <-ids, <-ids, <-ids; firstID == "" || retryID != firstID || secondID == firstID ||
		len(ids) > 0 {
		t.Errorf("the request IDs were %q, %q, %q and %d more", firstID, retryID, secondID, len(ids))
	}
}

func TestNonIdempotentRequestIsNotRetried(t *testing.T) {
	var callCount atomic.Int32
	c := newTestClient(t, startServer(t, func(http.ResponseWriter, *http.Request) {
		callCount.Add(1)
		panic(http.ErrAbortHandler)
	}))
	if err := c.Retry(t.Context(), "app-1"); CodeOf(err) != CodeUnanswered || callCount.Load() != 1 {
		t.Errorf("the error is %v after %d calls, expected CodeUnanswered after 1", err, callCount.Load())
	}
}

func TestPathSegmentIsEscaped(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/nodes/{name}", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(Node{Name: r.PathValue("name")})
	})
	c := newTestClient(t, startServer(t, mux.ServeHTTP))
	for _, name := range []string{"a.b", "..", "../tokens", "a?b#c", "a%2Fb"} {
		if node, err := c.Node(t.Context(), name); err != nil || node.Name != name {
			t.Errorf("the name %q was decoded as %q, with error %v", name, node.Name, err)
		}
	}
}

func TestContextFileLookupOrder(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", filepath.Join(dir, "config"))
	t.Setenv("XDG_STATE_HOME", filepath.Join(dir, "state"))
	t.Setenv(ContextVariable, "")
	_, err := LoadContext("")
	testutil.AssertError(t, err, "heddle dev")
	explicitPath := filepath.Join(dir, "named.json")
	for _, path := range []string{filepath.Join(DevDir(), "admin.json"), DefaultContextPath(), explicitPath} {
		if path == explicitPath {
			t.Setenv(ContextVariable, path)
		}
		testutil.RequireNoError(t, (Context{Servers: []string{"http://127.0.0.1:1"}, Token: path}).Save(path))
		info, _ := os.Stat(path)
		if loadedContext, err := LoadContext(""); err != nil || loadedContext.Token != path || info.Mode().Perm() != 0o600 {
			t.Errorf("loaded token %q with error %v, expected %s; the file mode is %v, expected 0600",
				loadedContext.Token, err, path, info.Mode())
		}
	}
}

func TestPlainHTTPRequiresLoopback(t *testing.T) {
	_, err := New(Context{Servers: []string{"http://head.example:7460"}, Token: "token"})
	testutil.AssertError(t, err, "https")
}

func FuzzResources(f *testing.F) {
	for _, seed := range []string{`{"cpu": 0.5, "mem_mib": 2048, "gpu": 0, "fpga": 1}`, `{"gpu": 1.5}`, `{"mem_mib": 9223372036854775808}`, `[]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var firstResources, secondResources Resources
		if json.Unmarshal(data, &firstResources) != nil {
			return
		}
		writtenJSON, err := json.Marshal(firstResources)
		if err != nil || json.Unmarshal(writtenJSON, &secondResources) != nil ||
			!reflect.DeepEqual(firstResources, secondResources) {
			t.Errorf("%+v was written as %s (%v), and read as %+v", firstResources, writtenJSON, err, secondResources)
		}
	})
}
