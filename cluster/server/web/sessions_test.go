//go:build linux

package web_test

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent"
	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func newUserClient(t testing.TB, admin *client.Client, name string) *client.Client {
	context := admin.Context()
	context.Token = testutil.Must(admin.CreateToken(t.Context(), client.TokenRequest{User: name})).Secret
	user := testutil.Must(client.New(context))
	t.Cleanup(user.Close)
	return user
}

// mockBrowser is an HTTP client that stores cookies and follows redirects.
type mockBrowser struct {
	*http.Client
	t *testing.T
}

func newMockBrowser(t *testing.T) *mockBrowser {
	return &mockBrowser{&http.Client{Jar: testutil.Must(cookiejar.New(nil))}, t}
}

// assertStatus sends a request with headers of the form "Name: value", and checks the response status.
func (v *mockBrowser) assertStatus(status int, method, address string, headers ...string) (http.Header, string) {
	v.t.Helper()
	request := testutil.Must(http.NewRequestWithContext(v.t.Context(), method, address, nil))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	for startTime := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		response := testutil.Must(v.Do(request.Clone(request.Context())))
		body := string(testutil.Must(io.ReadAll(response.Body)))
		response.Body.Close()
		if response.StatusCode == http.StatusServiceUnavailable && time.Since(startTime) < testutil.Timeout {
			continue // The servers have not yet elected a leader.
		}
		if response.StatusCode != status {
			v.t.Errorf("%s %s %q: status is %s, expected %d: %.300s", method, address, headers, response.Status, status,
				body)
		}
		return response.Header, body
	}
}

func (v *mockBrowser) getCookie(address string) *http.Cookie {
	return v.Jar.Cookies(testutil.Must(url.Parse(address)))[0]
}

func signInBrowser(t *testing.T, c *client.Client) *mockBrowser {
	t.Helper()
	v := newMockBrowser(t)
	v.assertStatus(http.StatusOK, "GET", testutil.Must(c.CreateSignInLink(t.Context())).URL)
	return v
}

func startCluster(t testing.TB, nodes int) (admin *client.Client, baseURL string) {
	return startClusterWithOptions(t, local.Options{Nodes: nodes})
}

// startClusterWithOptions starts a cluster whose simulated nodes each have 4 cores, 4 GiB and a GPU.
func startClusterWithOptions(t testing.TB, options local.Options) (admin *client.Client, baseURL string) {
	options.Simulate, options.Node = true, agent.Description{
		Amounts: map[messages.ResourceName]int64{messages.CPU: 4000, messages.Mem: 4096, messages.GPU: 1},
	}
	cluster := testutil.Must(local.Start(t.Context(), options))
	t.Cleanup(func() { _ = cluster.Close() })
	return cluster.Client, cluster.Context().Servers[0]
}

func TestSignInLinkIsSingleUse(t *testing.T) {
	t.Parallel()
	admin, baseURL := startCluster(t, 0)
	link := testutil.Must(admin.CreateSignInLink(t.Context()))
	firstBrowser, secondBrowser := newMockBrowser(t), newMockBrowser(t)
	secondBrowser.assertStatus(http.StatusOK, "HEAD", link.URL)
	secondBrowser.assertStatus(http.StatusForbidden, "GET", link.URL, "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: image")
	secondBrowser.assertStatus(http.StatusUnauthorized, "GET", baseURL+"/sign-in?code=wrong")

	firstBrowser.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	header, _ := firstBrowser.assertStatus(http.StatusSeeOther, "GET", link.URL)
	cookie := testutil.Must(http.ParseSetCookie(header.Get("Set-Cookie")))
	testutil.AssertEqual(t, "hidden from scripts and other sites",
		cookie.HttpOnly && cookie.SameSite == http.SameSiteLaxMode, true)
	header, _ = firstBrowser.assertStatus(http.StatusOK, "GET", baseURL)
	policy := header.Get("Content-Security-Policy")
	testutil.AssertEqual(t, policy,
		strings.HasPrefix(policy, "default-src 'none';") && !strings.Contains(policy, "unsafe"), true)

	_, page := secondBrowser.assertStatus(http.StatusUnauthorized, "GET", link.URL)
	testutil.AssertEqual(t, "the cause and the fix are given",
		strings.Contains(page, "single-use") && strings.Contains(page, "heddle ui"), true)
	secondBrowser.assertStatus(http.StatusUnauthorized, "GET", baseURL+"/sign-in?code="+cookie.Value)
	_, code, _ := strings.Cut(testutil.Must(admin.CreateSignInLink(t.Context())).Path, "=")
	secondBrowser.assertStatus(http.StatusUnauthorized, "GET", baseURL, "Cookie: "+cookie.Name+"="+code)
}

func TestSessionEndsOnRevocationOrSignOut(t *testing.T) {
	t.Parallel()
	admin, baseURL := startCluster(t, 0)
	ann := newUserClient(t, admin, "ann")
	signedOutBrowser, signedInBrowser, bob := signInBrowser(t, ann), signInBrowser(t, ann), signInBrowser(t,
		newUserClient(t, admin, "bob"))
	cookieHeader := "Cookie: " + signedOutBrowser.getCookie(baseURL).String()
	signedOutBrowser.assertStatus(http.StatusNoContent, "POST", baseURL+"/sign-out", "Heddle-Page: 1")
	signedOutBrowser.assertStatus(http.StatusUnauthorized, "GET", baseURL+"/v1/apps", cookieHeader)
	signedInBrowser.assertStatus(http.StatusOK, "GET", baseURL+"/v1/apps")

	unusedLink := testutil.Must(ann.CreateSignInLink(t.Context()))
	testutil.Must(admin.RevokeTokens(t.Context(), "ann"))
	signedInBrowser.assertStatus(http.StatusUnauthorized, "GET", baseURL+"/v1/apps")
	newMockBrowser(t).assertStatus(http.StatusUnauthorized, "GET", unusedLink.URL)
	bob.assertStatus(http.StatusOK, "GET", baseURL+"/v1/apps")
}

func TestSessionIsValidOnlyForWebUIRequests(t *testing.T) {
	t.Parallel()
	admin, baseURL := startCluster(t, 0)
	job := testutil.Must(admin.Submit(t.Context(), client.Job{Command: []string{"work"}})).ID
	v, cancel := signInBrowser(t, admin), baseURL+"/v1/apps/"+string(job)+"/cancel"

	v.assertStatus(http.StatusForbidden, "POST", cancel)
	v.assertStatus(http.StatusForbidden, "POST", cancel, "Heddle-Page: 1", "Origin: http://other.example")
	v.assertStatus(http.StatusForbidden, "POST", cancel, "Heddle-Page: 1", "Sec-Fetch-Site: same-site")
	v.assertStatus(http.StatusForbidden, "GET", baseURL+"/v1/apps", "Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: script")
	v.assertStatus(http.StatusOK, "GET", baseURL+"/jobs", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document")
	signInBrowser(t, newUserClient(t, admin, "ann")).assertStatus(http.StatusForbidden, "POST", cancel, "Heddle-Page: 1")

	// These host names appear only in the Host header: every request is sent to the test server.
	hostBrowser, cookie := newMockBrowser(t), "Cookie: "+v.getCookie(baseURL).String()
	for _, path := range []string{"/", "/v1/apps", "/assets/0/app.js", testutil.Must(admin.CreateSignInLink(t.Context())).Path} {
		hostBrowser.assertStatus(http.StatusForbidden, "GET", baseURL+path, cookie, "Host: rebound.example:7460")
		hostBrowser.assertStatus(http.StatusForbidden, "GET", baseURL+path, cookie, "Host: localhost.rebound.example")
	}
	for _, host := range []string{"localhost:8000", "LOCALHOST", "[::1]:7460"} {
		hostBrowser.assertStatus(http.StatusOK, "GET", baseURL, cookie, "Host: "+host)
	}

	for _, routePath := range []string{
		"POST /v1/apps", "POST /v1/triggers", "POST /v1/tokens", "POST /v1/sign-in-links", "POST /v1/join-tokens",
		"GET /v1/backup", "PUT /v1/config",
	} {
		method, path, _ := strings.Cut(routePath, " ")
		v.assertStatus(http.StatusUnauthorized, method, baseURL+path, "Heddle-Page: 1")
	}
	hostBrowser.assertStatus(http.StatusUnauthorized, "GET", baseURL+"/v1/apps",
		"Authorization: Bearer "+v.getCookie(baseURL).Value)

	testutil.AssertEqual(t, "the job after all that", testutil.Must(admin.App(t.Context(), job)).State, client.Pending)
	v.assertStatus(http.StatusOK, "POST", cancel, "Heddle-Page: 1", "Origin: "+baseURL)
	testutil.AssertEqual(t, "the job", testutil.Must(admin.Wait(t.Context(), job)).State, client.Cancelled)
}

func TestSignInRedirectsOnlyToPagesOfTheServer(t *testing.T) {
	t.Parallel()
	admin, baseURL := startCluster(t, 0)
	header, _ := newMockBrowser(t).assertStatus(http.StatusUnauthorized, "GET", baseURL+"/jobs")
	cookieName := testutil.Must(http.ParseSetCookie(header.Get("Set-Cookie"))).Name
	for returnURL, expectedLocation := range map[string]string{
		"/jobs?user=bo": "/jobs?user=bo", "//jobs": "/jobs", "//other.example/": "/", "https://other.example/nodes": "/nodes",
		`/\other.example`: "/", "/v1/backup": "/", "jobs": "/",
		"/triggers/bob%2Fnightly/?more=1": "/triggers/bob%2Fnightly?more=1",
	} {
		browser := newMockBrowser(t)
		browser.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		cookie := "Cookie: " + cookieName + "=" + base64.RawURLEncoding.EncodeToString([]byte(returnURL))
		link := testutil.Must(admin.CreateSignInLink(t.Context()))
		header, _ := browser.assertStatus(http.StatusSeeOther, "GET", link.URL, cookie)
		testutil.AssertEqual(t, "the location for "+returnURL, header.Get("Location"), expectedLocation)
	}
}

func TestNodeMapHasAllNodesAndPaginatedRows(t *testing.T) {
	t.Parallel()
	admin, baseURL := startCluster(t, 120)
	v := signInBrowser(t, admin)
	var nodeMap struct {
		Total int
		Rows  []client.Node
		Racks []struct{ Nodes []string }
	}
	_, body := v.assertStatus(http.StatusOK, "GET", baseURL+"/pages/nodes?search=DEV-1&from=30")
	testutil.RequireNoError(t, json.Unmarshal([]byte(body), &nodeMap))
	testutil.AssertEqual(t, "the matches", nodeMap.Total, 32)
	testutil.AssertEqual(t, "the map's order", strings.Join(nodeMap.Racks[0].Nodes[9:13], " "),
		"dev-18 dev-19 dev-100 dev-101")
	testutil.AssertEqual(t, "the rows", len(nodeMap.Rows) == 2 && nodeMap.Rows[1].Name == "dev-120", true)

	for _, invalidPath := range []string{
		"nodes?from=-1", "nodes?from=x", "nodes?search=" + strings.Repeat("x", 201), "overview?span=2h",
		"queues?partition=a+b", "jobs/first", "nodes/dev-1?from_task=app-1", "nodes/dev-1?from=-1",
	} {
		v.assertStatus(http.StatusBadRequest, "GET", baseURL+"/pages/"+invalidPath)
	}
	v.assertStatus(http.StatusNotFound, "GET", baseURL+"/assets/0/..%2Ftemplates.html")
}
