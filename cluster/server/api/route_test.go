package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

var secret = []byte("the cluster's secret")

// fixture is an API server whose fake actors accept and record every submission.
type fixture struct {
	*Server
	submissions []*messages.Submit
}

func newFixture(ratePerSecond int) *fixture {
	s := &fixture{}
	ask := func(_ context.Context, _ messages.Address, m messages.Message) (messages.Message, error) {
		if submit, isSubmit := m.(*messages.Submit); isSubmit {
			s.submissions = append(s.submissions, submit)
			return &messages.Submitted{App: 1}, nil
		}
		return nil, messages.Fail(messages.CodeNotFound, "there is none")
	}
	s.Server = New(Options{Secret: secret, RequestsPerSecond: ratePerSecond, Ask: ask})
	return s
}

func (s *fixture) sendRequest(token, requestLine string, body io.Reader) (status int, rejection client.Error) {
	method, target, _ := strings.Cut(requestLine, " ")
	request, response := httptest.NewRequest(method, target, body), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded") // The default of curl -d.
	s.ServeHTTP(response, request)
	_ = json.Unmarshal(response.Body.Bytes(), &rejection) // rejection stays empty on success.
	return response.Code, rejection
}

func createAdminTokenFor(name string) string { return signClaim(secret, adminPrefix+name) }

var invalidRequests = []struct{ requestLine, body, expectedMessage string }{
	{"POST /v1/apps", ``, "body is required"},
	{"POST /v1/apps", `null`, "no command"},
	{"POST /v1/apps", `{"command": ["x"], "timeot": "1h"}`, `unknown field "timeot"`},
	{"POST /v1/apps", `{"command": "echo"}`, "command is a JSON string; expected an array"},
	{"POST /v1/apps", `{"command": ["x"]} {}`, "after top-level value"},
	{"POST /v1/apps", `{"command": "x"}`, "command"},
	{"POST /v1/apps", `{"command": ["x\u0000"]}`, "NUL"},
	{"POST /v1/apps", `{"command": ["x"], "tasks": -1}`, "between 0 and"},
	{"POST /v1/apps", `{"command": ["x"], "timeout": 60}`, "timeout"},
	{"POST /v1/apps", `{"command": ["x"], "resources": {"mem": 5}}`, "mem_mib"},
	{"POST /v1/apps", `{"command": ["x"], "resources": {"mem_mib": 9223372036854775807}}`, "out of range"},
	{"POST /v1/apps", `{"command": ["x"], "resources": {"cpu": 1e308}}`, "cores"},
	{"POST /v1/apps", `{"command": ["x"], "resources": {"fpga": -1}}`, "out of range"},
	{"POST /v1/apps", `{"command": ["x"], "as": "a b"}`, "not a valid user name"},
	{"POST /v1/apps", `{"tags": ` + strings.Repeat("[", 100_000), "max depth"},
	{"POST /v1/apps", `{"command": ["x"], "tasks": 1.5}`, "tasks is a JSON number"},
	{"POST /v1/apps", `{"command": ["\ud800"]}`, "unpaired surrogate"},
	{"POST /v1/apps", "{\"command\": [\"\xff\"]}", "not valid UTF-8"},
	{"GET /v1/apps?limit=1001", ``, "limit"},
	{"GET /v1/apps?stat=failed", ``, "stat"},
	{"GET /v1/apps?state=done", ``, "not a state"},
	{"GET /v1/apps/last", ``, "not a job id"},
	{"GET /v1/apps/1/change?from=x", ``, "not a job's version"},
	{"POST /v1/apps/1/output", `{"reads": [{"node": "n", "container": "app-2-1-00000001"}]}`, "is not valid for app-1"},
	{"POST /v1/apps/1/output", `{"reads": [{"node": "n.>", "container": "app-1-1-00000001"}]}`, "not a valid node name"},
	{"POST /v1/apps/1/allocate", `{"asks": [{"key": 1, "count": 1}]}`, "no command"},
	{"POST /v1/apps/1/allocate", `{"asks": [{"command": ["x"], "hosts": {"n": -1}}]}`, "invalid worker count -1"},
	{"POST /v1/apps/1/allocate", `{"finish": "running"}`, "invalid finish state"},
	{"PUT /v1/apps/1/priority", `{"priority": 2147483648}`, "priority"},
	{"POST /v1/apps/1/signal", `{"signal": "USR3"}`, "not a signal"},
	{"POST /v1/apps/1/signal", `{"signal": "USR1", "target": "shell"}`, "not a signal target"},
	{"PUT /v1/apps/1/timeout", `{"timeout": "soon"}`, "not a duration"},
	{"PUT /v1/apps/1/tasks/0/resources", `{}`, "empty"},
	{"POST /v1/nodes/n/drain", `{"deadline": "soon"}`, "not a duration"},
	{"PUT /v1/nodes/n/partition", `{"partition": "*"}`, "not a valid partition name"},
	{"POST /v1/tokens", `{"user": "a", "groups": ["b c"]}`, "not a valid group name"},
	{"GET /v1/usage?since=2030-01-02T00:00:00Z&until=2030-01-01T00:00:00Z", ``, "--until is earlier than --since"},
}

func TestInvalidRequestIsRejectedWithCause(t *testing.T) {
	s := newFixture(0)
	for _, invalidRequest := range invalidRequests {
		status, rejection := s.sendRequest(createAdminTokenFor("ann"), invalidRequest.requestLine,
			strings.NewReader(invalidRequest.body))
		if status != http.StatusBadRequest || rejection.Code != client.CodeInvalid ||
			!strings.Contains(rejection.Message, invalidRequest.expectedMessage) || len(rejection.Message) > 500 {
			t.Errorf("%s %.80s: the response is %d %.600q, expected %q",
				invalidRequest.requestLine, invalidRequest.body, status,
				rejection, invalidRequest.expectedMessage)
		}
	}
	if len(s.submissions) > 0 {
		t.Errorf("%v reached the actors", s.submissions[0])
	}
}

func TestDecodingAcceptsCaseVariantsDuplicatesAndNulls(t *testing.T) {
	var job client.Job
	body := `{"Command": ["x"], "name": "first", "name": "second", "queue": null}`
	testutil.RequireNoError(t, decodeRequestBody([]byte(body), &job))
	testutil.AssertEqual(t, "command", strings.Join(job.Command, " "), "x")
	testutil.AssertEqual(t, "name", job.Name, "second")
}

// repeatingReader repeats pattern indefinitely, without allocating.
type repeatingReader struct {
	pattern   string
	readBytes int
}

func (e *repeatingReader) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = e.pattern[(e.readBytes+i)%len(e.pattern)]
	}
	e.readBytes += len(buffer)
	return len(buffer), nil
}

func TestOversizedBodyIsRejectedWithBoundedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("counts allocations, which the race detector inflates")
	}
	s := newFixture(0)
	unauthenticatedBody := &repeatingReader{pattern: " "}
	status, _ := s.sendRequest("", "POST /v1/apps", unauthenticatedBody)
	if status != http.StatusUnauthorized || unauthenticatedBody.readBytes > 0 {
		t.Errorf("an unauthenticated request returned %d after %d bytes were read", status, unauthenticatedBody.readBytes)
	}
	buildBody := func(start, item, end string, size int) io.Reader {
		return io.MultiReader(strings.NewReader(start),
			io.LimitReader(&repeatingReader{pattern: item}, int64(size/len(item)*len(item))), strings.NewReader(end))
	}
	const nearLimitBytes = messages.MaxRequestBytes - 100
	for name, request := range map[string]struct {
		requestLine string
		body        io.Reader
	}{
		"endless":       {"POST /v1/apps", &repeatingReader{pattern: " "}},
		"endless token": {"POST /v1/tokens", &repeatingReader{pattern: " "}},
		"empty asks":    {"POST /v1/apps/1/allocate", buildBody(`{"asks": [`, `{},`, `{}]}`, nearLimitBytes)},
		"empty words":   {"POST /v1/apps", buildBody(`{"command": [`, `"",`, `""]}`, nearLimitBytes)},
	} {
		var initialStats, finalStats runtime.MemStats
		runtime.ReadMemStats(&initialStats)
		status, rejection := s.sendRequest(createAdminTokenFor("ann"), request.requestLine, request.body)
		runtime.ReadMemStats(&finalStats)
		allocatedBytes := finalStats.TotalAlloc - initialStats.TotalAlloc
		if status/100 != 4 || !strings.Contains(rejection.Message, "split it") ||
			allocatedBytes > 8*messages.MaxRequestBytes {
			t.Errorf("%s: the response is %d %q after allocating %d MiB", name, status, rejection, allocatedBytes>>20)
		}
	}
}

func TestRateLimitIsPerUser(t *testing.T) {
	s := newFixture(1)
	servedCount := 0
	for ; servedCount < 1000; servedCount++ {
		status, rejection := s.sendRequest(createAdminTokenFor("ann"), "GET /v1/nodes/n", nil)
		if status == http.StatusTooManyRequests && rejection.Code == client.CodeRateLimited {
			break
		}
	}
	if servedCount < burstSeconds || servedCount == 1000 {
		t.Errorf("%d requests were served, at 1 a second", servedCount)
	}
	if status, _ := s.sendRequest(createAdminTokenFor("bob"), "GET /v1/nodes/n", nil); status != http.StatusNotFound {
		t.Errorf("the other user's status is %d, expected 404", status)
	}
}

func TestConcurrentRequestQuotaIsEnforcedAndReleased(t *testing.T) {
	l, ann := newRequestLimiter(0), &Caller{Caller: messages.Caller{User: "ann"}}
	release, _ := l.acquire(ann, messages.MaxRequestBytes)
	_, secondErr := l.acquire(ann, messages.MaxRequestBytes)
	_, thirdErr := l.acquire(ann, 1)
	release()
	if _, fourthErr := l.acquire(ann, 1); secondErr != nil || thirdErr == nil || fourthErr != nil {
		t.Errorf("large bodies: %v, %v, %v", secondErr, thirdErr, fourthErr)
	}
	openCount := 2
	for ; openCount <= maxOpenRequests; openCount++ {
		if _, err := l.acquire(ann, 0); err != nil {
			break
		}
	}
	if openCount != maxOpenRequests {
		t.Errorf("%d requests were open", openCount)
	}
}

func TestPlannerQueriesAreLimitedPerUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		s, response := newFixture(0), make(chan struct{})
		s.Ask = func(context.Context, messages.Address, messages.Message) (messages.Message, error) {
			requests.Add(1)
			<-response
			return &messages.NodeList{}, nil
		}
		for range 50 {
			go s.sendRequest(createAdminTokenFor("ann"), "GET /v1/nodes", nil)
		}
		go s.sendRequest(createAdminTokenFor("bob"), "GET /v1/nodes", nil)
		synctest.Wait()
		initialCount := requests.Load()
		close(response)
		synctest.Wait()
		if initialCount != maxPlannerQueries+1 || requests.Load() != 51 {
			t.Errorf("the planner had %d concurrent and %d total queries, expected %d and 51",
				initialCount, requests.Load(),
				maxPlannerQueries+1)
		}
	})
}

func TestTokenRequiresValidSignature(t *testing.T) {
	s, validToken := newFixture(0), createAdminTokenFor("ann")
	for _, token := range []string{
		"", ".", adminPrefix + "ann", validToken[:len(validToken)-1], strings.Replace(validToken, "ann", "bob", 1),
		signClaim([]byte("another"), adminPrefix+"ann"), signClaim(secret, "ann"),
	} {
		if caller, err := s.Authenticate(t.Context(), token); client.CodeOf(err) != client.CodeUnauthenticated {
			t.Errorf("%q: Authenticate returned %+v, %v; expected an authentication error", token, caller, err)
		}
	}
}

func TestRouteWithoutAccessRulePanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("Mount accepted a route without an access rule, expected a panic")
		}
	}()
	newFixture(0).Mount(Route{Pattern: "GET /new"}, http.NotFoundHandler())
}

func TestRetriedRequestReusesIdempotencyKey(t *testing.T) {
	s := newFixture(0)
	for _, query := range []string{"?request_id=a", "?request_id=a", "?request_id=b", "", ""} {
		s.sendRequest(createAdminTokenFor("ann"), "POST /v1/apps"+query, strings.NewReader(`{"command": ["x"]}`))
	}
	keys := map[string]bool{}
	for _, submit := range s.submissions {
		keys[submit.Spec.IdempotencyKey] = true
	}
	if len(s.submissions) != 5 || len(keys) != 4 || keys[""] {
		t.Errorf("%d submissions had the keys %v", len(s.submissions), keys)
	}
}

func TestOpenAPIDocumentDescribesEveryRoute(t *testing.T) {
	s, request, response := newFixture(0), httptest.NewRequest("GET", "/openapi.json", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+createAdminTokenFor("ann"))
	s.ServeHTTP(response, request)
	var document struct {
		Paths map[string]map[string]struct{ Summary, OperationID string }
	}
	testutil.RequireNoError(t, json.Unmarshal(response.Body.Bytes(), &document))
	for _, pattern := range s.ListPatterns() {
		method, path, _ := strings.Cut(pattern, " ")
		if strings.HasPrefix(path, "/v1/") && document.Paths[path][strings.ToLower(method)].Summary == "" {
			t.Errorf("%s is not described", pattern)
		}
	}
}

func FuzzSubmit(f *testing.F) {
	f.Add(
		`{"command": ["x"], "env": {"A": "b"}, "resources": {"cpu": 0.5, "fpga": 1}, "after": ["app-1"], "grace": "0s", "require": {"a": "b"}}`,
	)
	for _, invalidRequest := range invalidRequests {
		f.Add(invalidRequest.body[:min(len(invalidRequest.body), 200)])
	}
	s := newFixture(1 << 20)
	f.Fuzz(func(t *testing.T, body string) {
		s.submissions = nil
		status, rejection := s.sendRequest(createAdminTokenFor("ann"), "POST /v1/apps", strings.NewReader(body))
		if status >= http.StatusInternalServerError || status != http.StatusOK && len(s.submissions) > 0 {
			t.Fatalf("unexpected response %d %q", status, rejection)
		}
		for _, submit := range s.submissions {
			roundTripResult, err := spec.BuildJobSpec(ConvertJobSpec(&submit.Spec))
			roundTripResult.Process.User, roundTripResult.Process.IsAdmin =
				submit.Spec.Process.User, submit.Spec.Process.IsAdmin
			if err != nil || roundTripResult.String() != submit.Spec.String() {
				t.Errorf("%v round-trips to %v, %v", &submit.Spec, &roundTripResult, err)
			}
		}
	})
}
