// Package webhdfs serves the subset of WebHDFS with which Spark stages its files, as an adapter over the artifact
// store. Each user has a separate namespace. It is internal.
package webhdfs

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/token"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// PathPrefix precedes the file's path in the URL of every request.
const PathPrefix = "/webhdfs/v1/"

type service struct{ model.Cluster }

// request is one authenticated request. Its query contains a password, and must never be logged.
type request struct {
	*http.Request
	caller *api.Caller
	path   messages.StagingPath
	query  url.Values
}

// operation is one value of the op parameter.
type operation struct {
	method string
	serve  func(*service, http.ResponseWriter, *request) error
	// isUnrestricted lets a master call the operation for any path of its job's owner.
	isUnrestricted bool
}

var operations = map[string]operation{
	"GETFILESTATUS":     {http.MethodGet, (*service).serveFileStatus, true},
	"GETHOMEDIRECTORY":  {http.MethodGet, (*service).serveHomeDirectory, true},
	"GETSERVERDEFAULTS": {http.MethodGet, (*service).serveDefaults, true},
	"LISTSTATUS":        {http.MethodGet, (*service).serveListing, false},
	"LISTSTATUS_BATCH":  {http.MethodGet, (*service).serveBatchListing, false},
	"OPEN":              {http.MethodGet, (*service).serveContent, false},
	"CREATE":            {http.MethodPut, (*service).createFile, false},
	"MKDIRS":            {http.MethodPut, (*service).makeDirectories, false},
	"RENAME":            {http.MethodPut, (*service).renamePath, false},
	"SETPERMISSION":     {http.MethodPut, (*service).setPermission, false},
	"SETREPLICATION":    {http.MethodPut, (*service).ignoreReplication, false},
	"DELETE":            {http.MethodDelete, (*service).deletePath, false},
}

// Mount adds the WebHDFS routes to server.
func Mount(server *api.Server) {
	s := &service{model.NewCluster(server)}
	for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete} {
		s.Mount(api.Route{
			Pattern: method + " " + PathPrefix, Access: api.UsersAndMasters, StreamsBody: method == http.MethodPut,
			Authenticate: s.authenticateRequest, ErrorHandler: writeError,
		}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := s.serveOperation(w, r); err != nil {
				writeError(w, r, err)
			}
		}))
	}
}

func (s *service) authenticateRequest(r *http.Request) (*api.Caller, error) {
	delegation := r.URL.Query().Get("delegation")
	if delegation == "" {
		return nil, &client.Error{
			Code:    client.CodeUnauthenticated,
			Message: "the request has no delegation token; use the environment that `heddle yarn-env` prints",
		}
	}
	decodedToken, err := token.DecodeURL(delegation)
	if err != nil {
		return nil, &client.Error{Code: client.CodeUnauthenticated, Message: err.Error()}
	}
	return s.AuthenticateCredential(r.Context(), api.DerivedCredential{
		Identifier: string(decodedToken.Identifier), Password: string(decodedToken.Password),
	})
}

func (s *service) serveOperation(w http.ResponseWriter, r *http.Request) error {
	parsedRequest := &request{
		Request: r, caller: api.GetCaller(r.Context()), query: r.URL.Query(),
		path: trimPath("/" + strings.TrimPrefix(r.URL.Path, PathPrefix)),
	}
	name := strings.ToUpper(parsedRequest.query.Get("op"))
	selectedOperation, isSupported := operations[name]
	if !isSupported || selectedOperation.method != r.Method {
		return &remoteError{
			classUnsupported,
			messages.Invalid("Heddle does not support the WebHDFS operation %s %.100q", r.Method, name),
		}
	}
	if err := parsedRequest.path.Check(); err != nil {
		return err
	}
	if !selectedOperation.isUnrestricted {
		if err := CheckMasterAccess(s.ID, parsedRequest.caller.Master, parsedRequest.path); err != nil {
			return err
		}
	}
	return selectedOperation.serve(s, w, parsedRequest)
}

// trimPath removes a trailing slash.
func trimPath(rawPath string) messages.StagingPath {
	if len(rawPath) > 1 {
		rawPath = strings.TrimSuffix(rawPath, "/")
	}
	return messages.StagingPath(rawPath)
}

// CheckMasterAccess confines the master of the job app to the paths of which one element is its application id. If app
// is zero, the caller is a user, and every path is allowed.
func CheckMasterAccess(cluster model.ClusterID, app messages.AppID, path messages.StagingPath) error {
	if app == 0 {
		return nil
	}
	applicationID := cluster.FormatApplicationID(app)
	if !slices.Contains(strings.Split(string(path), "/"), applicationID) {
		return messages.Fail(messages.CodeForbidden,
			"a master's token is valid only below a directory named %s, and not for %s", applicationID, path)
	}
	return nil
}

// jsonObject is an untyped JSON object, for responses that do not need a struct type.
type jsonObject map[string]any

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // Encode fails only if the client has disconnected.
}
