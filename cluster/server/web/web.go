// Package web serves the web UI: a JavaScript application that reads the JSON API, the browser sessions that
// authenticate its users, and the summary routes that only the UI uses. The package is internal.
package web

import (
	"net/http"

	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// Options are the dependencies and settings of the web UI.
type Options struct {
	API *api.Server
	// IsClusterHost reports whether host is one of the cluster's host names.
	IsClusterHost func(host string) bool
	// UsageFile is the path of the file that persists the usage history between terms.
	UsageFile string
	Log       hclog.Logger
}

// UI is the state of the web UI during one term.
type UI struct {
	Options

	nodes  cache[struct{}, []messages.NodeView]
	queues cache[messages.Partition, *messages.QueueList]
	usage  usageHistory
	// lostTasks contains each job's number of tasks that ended with the loss of a node.
	lostTasks cache[messages.NodeName, map[messages.AppID]int]
}

// pagePaths are the URL paths that the JavaScript application renders.
var pagePaths = []string{
	"/{$}", "/queues", "/nodes", "/nodes/{name}", "/jobs", "/jobs/{id}", "/triggers", "/triggers/{name}",
	"/shares", "/usage", "/reservations", "/servers",
}

// sessionAPIRoutes lists the API routes that accept a browser session. No listed route runs a new command or creates a
// credential.
var sessionAPIRoutes = []string{
	"GET /v1/apps", "GET /v1/apps/{id}", "GET /v1/apps/{id}/tasks", "GET /v1/apps/{id}/why", "GET /v1/apps/{id}/logs",
	"POST /v1/apps/{id}/output", "POST /v1/apps/{id}/cancel", "POST /v1/apps/{id}/retry",
	"POST /v1/apps/{id}/hold", "POST /v1/apps/{id}/release",
	"POST /v1/apps/{id}/tasks/cancel", "PUT /v1/apps/{id}/timeout",
	"GET /v1/shares", "GET /v1/usage", "GET /v1/reservations", "GET /v1/servers",
	"GET /v1/nodes/{name}", "POST /v1/nodes/{name}/drain", "POST /v1/nodes/{name}/resume",
	"GET /v1/triggers", "GET /v1/triggers/{name}", "GET /v1/triggers/{name}/history",
	"POST /v1/triggers/{name}/pause", "POST /v1/triggers/{name}/resume", "GET /v1/events",
}

// Mount adds the routes of the web UI to options.API.
func Mount(options Options) *UI {
	p, s := &UI{Options: options}, options.API
	routes := map[string]bool{}
	for _, pattern := range sessionAPIRoutes {
		routes[pattern] = true
	}
	addRoute := func(route api.Route, handler http.Handler) {
		routes[route.Pattern] = true
		s.Mount(route, handler)
	}
	for _, path := range pagePaths {
		addRoute(api.Route{
			Pattern: "GET " + path, Access: api.Users, ErrorHandler: p.rejectPageRequest,
		}, http.HandlerFunc(serveIndexPage))
	}
	addRoute(api.Route{Pattern: "GET /assets/{version}/{file}", Access: api.Users}, http.HandlerFunc(serveAsset))
	addRoute(api.Route{Pattern: "GET /pages/overview", Access: api.Users}, newJSONHandler(p.getOverview))
	addRoute(api.Route{Pattern: "GET /pages/queues", Access: api.Users}, newJSONHandler(p.getQueueTree))
	addRoute(api.Route{Pattern: "GET /pages/nodes", Access: api.Users}, newJSONHandler(p.getNodeMap))
	addRoute(api.Route{Pattern: "GET /pages/nodes/{name}", Access: api.Users}, newJSONHandler(p.getNodeJobs))
	addRoute(api.Route{Pattern: "GET /pages/jobs", Access: api.Users}, newJSONHandler(p.getJobTotals))
	addRoute(api.Route{Pattern: "GET /pages/jobs/{id}", Access: api.Users}, newJSONHandler(p.getJobPermissions))
	addRoute(api.Route{
		Pattern: "GET /pages/triggers/{name}", Access: api.TriggerOwners,
	}, newJSONHandler(p.listNextDueTimes))
	addRoute(api.Route{Pattern: "POST /sign-out", Access: api.Users}, http.HandlerFunc(p.signOut))
	s.Mount(api.Route{Pattern: "GET " + signInPath, Access: api.Anyone}, http.HandlerFunc(p.signIn))
	api.Handle(s, api.Route{
		Pattern: "POST /v1/sign-in-links", Summary: "Create a single-use sign-in link for the web UI",
		Access: api.CredentialOwners,
	}, p.createSignInLink)
	s.SetBrowserAuth(api.BrowserAuth{
		Routes: routes, GetSessionSecret: p.getSessionSecret, ServeUnknownPage: serveUnknownPage,
	})
	return p
}
