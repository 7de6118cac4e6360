//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/local"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// These constants are the sets of callers that a route allows. The caller "owner" owns every job and trigger in the
// request paths, and "master" is the application master of the owner's job.
const (
	allCallers    = "nobody revoked old-master other-master other master owner admin"
	allUsers      = "other owner admin"
	jobReaders    = "other master owner admin"
	jobPrincipals = "master owner admin"
	jobOwners     = "owner admin"
	adminsOnly    = "admin"
	// agentsOnly is empty because agents authenticate with a node credential, so no user token is allowed.
	agentsOnly = ""
	// delegationOnly matches no caller, because WebHDFS accepts only a Hadoop delegation token.
	delegationOnly = "delegation-token"
)

// routeAccess maps every route to its allowed callers. Only this package links all routes.
var routeAccess = map[string]string{
	"GET /healthz":      allCallers,
	"GET /openapi.json": allUsers,
	"GET /v1/status":    allUsers,
	"GET /v1/servers":   allUsers,
	"GET /v1/events":    allUsers,
	"GET /v1/usage":     allUsers,

	"GET /v1/apps":                             allUsers,
	"GET /v1/apps/summaries":                   allUsers,
	"POST /v1/apps":                            allUsers,
	"POST /v1/apps/batch":                      allUsers,
	"POST /v1/apps/dry-run":                    allUsers,
	"GET /v1/apps/{id}":                        jobReaders,
	"GET /v1/apps/{id}/tasks":                  jobReaders,
	"GET /v1/apps/{id}/why":                    jobReaders,
	"GET /v1/apps/{id}/wait":                   jobReaders,
	"GET /v1/apps/{id}/change":                 jobReaders,
	"GET /v1/apps/{id}/logs":                   jobPrincipals,
	"POST /v1/apps/{id}/output":                jobPrincipals,
	"POST /v1/apps/{id}/launch":                jobPrincipals,
	"POST /v1/apps/{id}/allocate":              jobPrincipals,
	"POST /v1/apps/{id}/streams/read":          jobOwners,
	"POST /v1/apps/{id}/streams/ack":           jobOwners,
	"POST /v1/apps/{id}/streams/stdin":         jobOwners,
	"POST /v1/apps/{id}/steps":                 jobOwners,
	"POST /v1/apps/{id}/steps/{step}/start":    jobOwners,
	"POST /v1/apps/{id}/steps/{step}/signal":   jobOwners,
	"POST /v1/apps/{id}/allocation/renew":      jobOwners,
	"POST /v1/apps/{id}/allocation/end":        jobOwners,
	"POST /v1/apps/{id}/cancel":                jobOwners,
	"POST /v1/apps/{id}/retry":                 jobOwners,
	"POST /v1/apps/{id}/retry-with-dependents": jobOwners,
	"POST /v1/apps/{id}/hold":                  jobOwners,
	"POST /v1/apps/{id}/release":               jobOwners,
	"POST /v1/apps/{id}/requeue":               jobOwners,
	"POST /v1/apps/{id}/tasks/cancel":          jobOwners,
	"PUT /v1/apps/{id}/queue":                  jobOwners,
	"PUT /v1/apps/{id}/priority":               jobOwners,
	"PUT /v1/apps/{id}/timeout":                jobOwners,
	"POST /v1/apps/{id}/signal":                jobOwners,
	"PUT /v1/apps/{id}/tasks/{task}/resources": jobOwners,

	"GET /v1/nodes":                  allUsers,
	"GET /v1/channels":               allUsers,
	"GET /v1/notifications":          allUsers,
	"GET /v1/reservations":           allUsers,
	"GET /v1/nodes/{name}":           allUsers,
	"POST /v1/reservations":          adminsOnly,
	"DELETE /v1/reservations/{name}": adminsOnly,
	"POST /v1/nodes/{name}/drain":    adminsOnly,
	"POST /v1/nodes/{name}/resume":   adminsOnly,
	"PUT /v1/nodes/{name}/partition": adminsOnly,
	"DELETE /v1/nodes/{name}":        adminsOnly,
	"GET /v1/shares":                 allUsers,
	"GET /v1/queues":                 allUsers,
	"POST /v1/queues/{path}/close":   adminsOnly,
	"POST /v1/queues/{path}/open":    adminsOnly,

	"GET /v1/tokens":               allUsers,
	"POST /v1/tokens":              adminsOnly,
	"DELETE /v1/tokens/{which}":    allUsers,
	"POST /v1/yarn/tokens":         allUsers,
	"POST /v1/cluster/resume":      adminsOnly,
	"POST /v1/join-tokens":         adminsOnly,
	"DELETE /v1/join-tokens":       adminsOnly,
	"POST /v1/first-admin/replace": adminsOnly,
	"POST " + identity.JoinPath:    agentsOnly,
	"POST " + identity.ConnectPath: agentsOnly,

	"GET " + identity.ArtifactsPath + "{digest}": agentsOnly,

	"GET /v1/uploads":                 allUsers,
	"GET /v1/uploads/limits":          allUsers,
	"POST /v1/uploads/{digest}/check": allUsers,
	"PUT /v1/uploads/{digest}":        allUsers,
	"DELETE /v1/uploads/{digest}":     allUsers,

	"GET /webhdfs/v1/":    delegationOnly,
	"PUT /webhdfs/v1/":    delegationOnly,
	"POST /webhdfs/v1/":   delegationOnly,
	"DELETE /webhdfs/v1/": delegationOnly,

	"GET /v1/backup":          adminsOnly,
	"GET /v1/config":          adminsOnly,
	"GET /v1/config/resolved": adminsOnly,
	"POST /v1/config/plan":    adminsOnly,
	"PUT /v1/config":          adminsOnly,

	"GET /sign-in":                 allCallers,
	"POST /sign-out":               allUsers,
	"POST /v1/sign-in-links":       allUsers,
	"GET /{$}":                     allUsers,
	"GET /queues":                  allUsers,
	"GET /nodes":                   allUsers,
	"GET /nodes/{name}":            allUsers,
	"GET /jobs":                    allUsers,
	"GET /jobs/{id}":               allUsers,
	"GET /triggers":                allUsers,
	"GET /triggers/{name}":         allUsers,
	"GET /shares":                  allUsers,
	"GET /usage":                   allUsers,
	"GET /reservations":            allUsers,
	"GET /servers":                 allUsers,
	"GET /pages/nodes/{name}":      allUsers,
	"GET /assets/{version}/{file}": allUsers,
	"GET /pages/overview":          allUsers,
	"GET /pages/queues":            allUsers,
	"GET /pages/nodes":             allUsers,
	"GET /pages/jobs":              allUsers,
	"GET /pages/jobs/{id}":         allUsers,
	"GET /pages/triggers/{name}":   jobOwners,

	"GET /v1/triggers":                allUsers,
	"POST /v1/triggers":               allUsers,
	"POST /v1/triggers/apply":         allUsers,
	"GET /v1/triggers/{name}":         jobOwners,
	"PUT /v1/triggers/{name}":         jobOwners,
	"DELETE /v1/triggers/{name}":      jobOwners,
	"GET /v1/triggers/{name}/history": jobOwners,
	"POST /v1/triggers/{name}/pause":  jobOwners,
	"POST /v1/triggers/{name}/resume": jobOwners,
	"POST /v1/triggers/{name}/fire":   jobOwners,

	"GET /metrics":                              allUsers,
	"GET /cluster":                              allUsers,
	"GET /ws/v1/cluster":                        allUsers,
	"GET /ws/v1/cluster/":                       allUsers,
	"POST /ws/v1/cluster/":                      allUsers,
	"PUT /ws/v1/cluster/":                       allUsers,
	"DELETE /ws/v1/cluster/":                    allUsers,
	"GET /ws/v1/cluster/info":                   allUsers,
	"GET /ws/v1/cluster/metrics":                allUsers,
	"GET /ws/v1/cluster/scheduler":              allUsers,
	"GET /ws/v1/cluster/nodes":                  allUsers,
	"GET /ws/v1/cluster/nodes/{node}":           allUsers,
	"GET /ws/v1/cluster/appstatistics":          allUsers,
	"GET /ws/v1/cluster/apps":                   allUsers,
	"POST /ws/v1/cluster/apps":                  allUsers,
	"GET /ws/v1/cluster/apps/new-application":   allUsers,
	"POST /ws/v1/cluster/apps/new-application":  allUsers,
	"GET /ws/v1/cluster/apps/{app}":             allUsers,
	"GET /ws/v1/cluster/apps/{app}/appattempts": allUsers,
	"GET /ws/v1/cluster/apps/{app}/state":       allUsers,
	"GET /ws/v1/cluster/apps/{app}/queue":       allUsers,
	"GET /ws/v1/cluster/apps/{app}/priority":    allUsers,
	"PUT /ws/v1/cluster/apps/{app}/state":       jobOwners,
	"PUT /ws/v1/cluster/apps/{app}/queue":       jobOwners,
	"PUT /ws/v1/cluster/apps/{app}/priority":    jobOwners,
}

// accessFixture is a cluster in which the owner has a job with a running master, and a trigger.
type accessFixture struct {
	*testing.T
	cluster *local.Cluster
	api     *api.Server
	owner   *client.Client
	tokens  map[string]string
	job     client.AppID
}

func newAccessFixture(t *testing.T) *accessFixture {
	ctx := t.Context()
	cluster := testutil.Must(local.Start(ctx, local.Options{Nodes: 1, Simulate: true}))
	f := &accessFixture{T: t, cluster: cluster, tokens: map[string]string{"nobody": ""}}
	t.Cleanup(func() { _ = f.cluster.Close() })
	f.api = testutil.Must(f.cluster.WaitForTerm(ctx)).API
	for _, user := range []string{"owner", "other", "revoked", "admin"} {
		request := client.TokenRequest{User: user, Admin: user == "admin" || user == "revoked"}
		f.tokens[user] = testutil.Must(f.cluster.Client.CreateToken(ctx, request)).Secret
	}
	testutil.Must(f.cluster.Client.RevokeTokens(ctx, "revoked"))
	f.owner = testutil.Must(client.New(client.Context{Servers: f.cluster.Context().Servers, Token: f.tokens["owner"]}))
	t.Cleanup(f.owner.Close)
	f.tokens["old-master"] = f.startMaster()
	testutil.Must(f.owner.Cancel(ctx, f.job))
	testutil.Must(f.owner.Wait(ctx, f.job))
	f.tokens["other-master"] = f.startMaster()
	f.tokens["master"] = f.startMaster()
	testutil.Must(client.Call[client.TriggerStatus](ctx, f.owner, client.Request{
		Method: http.MethodPost, Path: "/v1/triggers",
		Body: client.Trigger{Name: "name", Cron: "@yearly", Job: client.Job{Command: []string{"work"}}},
	}))
	return f
}

// startMaster returns the token of a new job's master.
func (f *accessFixture) startMaster() string {
	resources := client.Resources{CPU: 0.01, MemMiB: 1}
	f.job = testutil.Must(f.owner.Submit(f.Context(), client.Job{Command: []string{"lead"}, Master: true, Resources: resources})).ID
	testutil.WaitUntil(f.T, "the master runs", func() bool {
		return testutil.Must(f.owner.App(f.Context(), f.job)).State == client.Running
	})
	return api.NewMasterTokenSigner(f.api.Secret)(testutil.Must(messages.ParseAppID(string(f.job))), 1)
}

// sendInvalidRequest sends a request with an invalid body and query, so that the route fails right after authorization.
func (f *accessFixture) sendInvalidRequest(pattern, token string) (status int, body string) {
	method, path, _ := strings.Cut(pattern, " ")
	clusterID := testutil.Must(strconv.ParseUint(f.api.Status().Cluster, 16, 32))
	yarnID := fmt.Sprintf("application_%d_%04d", clusterID, uint64(testutil.Must(messages.ParseAppID(string(f.job)))))
	path = strings.NewReplacer("{id}", string(f.job), "{app}", yarnID, "{task}", "0", "{path}", "default", "{$}", "").Replace(path)
	path = strings.NewReplacer("{", "", "...}", "", "}", "").Replace(path)
	url := f.cluster.Context().Servers[0] + path + "?invalid=1"
	request := testutil.Must(http.NewRequestWithContext(f.Context(), method, url, strings.NewReader("invalid")))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response := testutil.Must(http.DefaultTransport.RoundTrip(request))
	defer response.Body.Close()
	return response.StatusCode, string(testutil.Must(io.ReadAll(response.Body)))
}

func TestRouteAuthorization(t *testing.T) {
	t.Parallel()
	f := newAccessFixture(t)
	for pattern := range routeAccess {
		if !slices.Contains(f.api.ListPatterns(), pattern) {
			t.Errorf("routeAccess has %q, which is not a registered route", pattern)
		}
	}
	for _, pattern := range f.api.ListPatterns() {
		allowedCallers, isListed := routeAccess[pattern]
		if !isListed {
			t.Errorf("routeAccess lacks %q; add a row with its allowed callers", pattern)
			continue
		}
		for caller := range strings.FieldsSeq(allCallers) {
			status, body := f.sendInvalidRequest(pattern, f.tokens[caller])
			expected := cmp.Or(map[string]int{"nobody": 401, "revoked": 401, "old-master": 401}[caller], 403)
			switch allowedCallers {
			case agentsOnly:
				expected = 401
			case delegationOnly:
				expected = 403
			}
			if !slices.Contains(strings.Fields(allowedCallers), caller) {
				testutil.AssertEqual(t, fmt.Sprintf("%s as %s (%s)", pattern, caller, body), status, expected)
				continue
			}
			if status == 401 || status == 403 || status >= 500 {
				t.Errorf("%s rejects %s: %d %s", pattern, caller, status, body)
			}
		}
	}
	status, _ := f.sendInvalidRequest("GET /v1/no-such-route", "")
	testutil.AssertEqual(t, "an unknown route without a token", status, 401)
}
