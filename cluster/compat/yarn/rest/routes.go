// Package rest serves the REST API of YARN's ResourceManager. It is internal.
package rest

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	basePath = "/ws/v1/cluster"
	// probePath is the path that clients probe to find the active ResourceManager.
	probePath         = "/cluster"
	authCookie        = "hadoop.auth"
	userNameParameter = "user.name"
)

type service struct{ model.Cluster }

// jsonObject is an untyped JSON object, for responses that do not need a struct type.
type jsonObject map[string]any

// acceptedResponse is a response with status 202 and a Location header.
type acceptedResponse struct {
	location string
	body     any
}

type handler func(*http.Request) (any, error)

// Mount adds YARN's routes to server.
func Mount(server *api.Server) {
	s := &service{model.NewCluster(server)}
	managers := api.JobManagers.WithJobResolver(s.parsePathAppID)
	for pattern, handleRoute := range map[string]handler{
		"GET " + probePath:                            s.handleInfo,
		"GET " + basePath:                             s.handleInfo,
		"GET " + basePath + "/info":                   s.handleInfo,
		"GET " + basePath + "/metrics":                s.handleMetrics,
		"GET " + basePath + "/scheduler":              s.handleScheduler,
		"GET " + basePath + "/nodes":                  s.handleNodes,
		"GET " + basePath + "/nodes/{node}":           s.handleNode,
		"GET " + basePath + "/appstatistics":          s.handleStatistics,
		"GET " + basePath + "/apps":                   s.handleApps,
		"GET " + basePath + "/apps/{app}":             s.handleApp,
		"GET " + basePath + "/apps/{app}/appattempts": s.handleAttempts,
		"GET " + basePath + "/apps/{app}/state":       s.newFieldHandler(buildStateResponse),
		"GET " + basePath + "/apps/{app}/queue":       s.newFieldHandler(buildQueueResponse),
		"GET " + basePath + "/apps/{app}/priority":    s.newFieldHandler(buildPriorityResponse),
		"POST " + basePath + "/apps":                  s.handleSubmit,
		"POST " + basePath + "/apps/new-application":  s.handleNewApplication,
		// A client may request its cookie with a GET of the same URL before the POST.
		"GET " + basePath + "/apps/new-application": func(*http.Request) (any, error) { return jsonObject{}, nil },
	} {
		s.mountRoute(pattern, api.Users, handleRoute)
	}
	s.mountRoute("PUT "+basePath+"/apps/{app}/state", managers, s.handleSetState)
	s.mountRoute("PUT "+basePath+"/apps/{app}/queue", managers, s.handleSetQueue)
	s.mountRoute("PUT "+basePath+"/apps/{app}/priority", managers, s.handleSetPriority)
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		route := api.Route{
			Pattern: method + " " + basePath +
				"/", Access: api.Users, IsReadOnly: true, Token: extractToken, ErrorHandler: writeError,
		}
		s.Mount(route, http.HandlerFunc(s.handleUnmatchedPath))
	}
}

func (s *service) mountRoute(pattern string, access api.Access, handleRoute handler) {
	route := api.Route{Pattern: pattern, Access: access, Token: extractToken, ErrorHandler: writeError}
	s.Mount(route, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.URL.Query().Get(userNameParameter); isToken(token) {
			setAuthCookie(w, r, token)
		}
		response, err := handleRoute(r)
		if err != nil {
			writeError(w, r, err)
		} else if acceptedResult, isAccepted := response.(acceptedResponse); isAccepted {
			w.Header().Set("Location", acceptedResult.location)
			writeJSON(w, http.StatusAccepted, acceptedResult.body)
		} else {
			writeJSON(w, http.StatusOK, response)
		}
	}))
}

// handleUnmatchedPath reroutes a path with a trailing slash, as YARN does, and responds to any other path with 404.
func (s *service) handleUnmatchedPath(w http.ResponseWriter, r *http.Request) {
	if trimmedPath, found := strings.CutSuffix(r.URL.Path, "/"); found {
		reroutedRequest := r.Clone(r.Context())
		reroutedRequest.URL.Path, reroutedRequest.URL.RawPath = trimmedPath, ""
		s.ServeHTTP(w, reroutedRequest)
		return
	}
	writeError(w, r, messages.Fail(messages.CodeNotFound,
		"Heddle does not support %s %.200q; docs/from-yarn.md lists the supported routes",
		r.Method, r.URL.Path))
}

func isToken(candidate string) bool {
	return strings.HasPrefix(candidate, "heddle-") && len(candidate) > 43
}

// extractToken returns the token in user.name or in the cookie, for clients that support only Hadoop's simple
// authentication.
func extractToken(r *http.Request) string {
	if name := r.URL.Query().Get(userNameParameter); isToken(name) {
		return name
	}
	// The cookie is ignored in browser requests, because a browser also sends it with cross-site requests.
	if cookie, err := r.Cookie(authCookie); err == nil && r.Header.Get("Origin") == "" && r.Header.Get("Sec-Fetch-Site") == "" {
		return cookie.Value
	}
	return ""
}

func setAuthCookie(w http.ResponseWriter, r *http.Request, value string) {
	http.SetCookie(w, &http.Cookie{Name: authCookie, Value: value, Path: "/", HttpOnly: true, Secure: r.TLS != nil,
		SameSite: http.SameSiteStrictMode})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if body != nil {
		_ = json.NewEncoder(w).Encode(body) // Encode fails only if the client has disconnected.
	}
}

func readJSON(r *http.Request, target any) error {
	data, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(data, target)
	}
	if typeErr, found := errors.AsType[*json.UnmarshalTypeError](err); found {
		return messages.Invalid("the request body has a JSON %.40s at %q, which is the wrong type for that field",
			typeErr.Value, typeErr.Field)
	}
	if err != nil {
		return messages.Invalid("the body is not valid JSON: %.200s", err)
	}
	return api.CheckJSONEncoding(data)
}

var exceptionClasses = map[int]string{
	http.StatusBadRequest:   "org.apache.hadoop.yarn.webapp.BadRequestException",
	http.StatusUnauthorized: "org.apache.hadoop.security.authorize.AuthorizationException",
	http.StatusForbidden:    "org.apache.hadoop.yarn.webapp.ForbiddenException",
	http.StatusNotFound:     "org.apache.hadoop.yarn.webapp.NotFoundException",
}

// writeError writes err in YARN's error format, or in Heddle's if the query has nativeErrorsParameter.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	if r.URL.Query().Has(nativeErrorsParameter) {
		api.WriteError(w, err)
		return
	}
	status := api.GetHTTPStatus(err)
	isPlainText := r.Method == http.MethodPut && (status == http.StatusForbidden || status == http.StatusConflict)
	if status == http.StatusConflict {
		status = http.StatusBadRequest
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if isPlainText {
		http.Error(w, err.Error(), status)
		return
	}
	writeException(w, status, err)
}

func writeException(w http.ResponseWriter, status int, err error) {
	class, isKnown := exceptionClasses[status]
	if !isKnown {
		class = "org.apache.hadoop.yarn.exceptions.YarnException"
	}
	writeJSON(w, status, jsonObject{"RemoteException": jsonObject{
		"exception": class[strings.LastIndexByte(class, '.')+1:], "message": err.Error(), "javaClassName": class,
	}})
}

func (s *service) parsePathAppID(r *http.Request) (messages.AppID, error) {
	return s.ID.ParseApplicationID(r.PathValue("app"))
}

// buildURL returns the absolute URL of path, with the scheme and host of r.
func buildURL(r *http.Request, path string) string {
	if r.TLS != nil {
		return "https://" + r.Host + path
	}
	return "http://" + r.Host + path
}
