package api

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// defaultMaxBodyBytes bounds the request body of a route that does not set MaxBody.
	defaultMaxBodyBytes = 1 << 20
	// BodyTimeout bounds the time to transfer a request body.
	BodyTimeout = time.Minute
)

// Route describes one HTTP route.
type Route struct {
	// Pattern is a method and a path, as for http.ServeMux: "POST /v1/apps/{id}/cancel".
	Pattern string
	Summary string
	// Access is the authorization rule. Handle and Mount panic if Access is unset.
	Access Access
	// IsReadOnly marks a non-GET route that stores nothing, and therefore works on a full disk.
	IsReadOnly bool
	// MaxBody overrides defaultMaxBodyBytes. If MaxBody is set, the body is not validated against its schema.
	MaxBody int64
	// StreamsBody marks a route whose handler reads the body in bounded memory and enforces its own size limit.
	StreamsBody bool
	// Authenticate, if set, replaces every other way to identify the caller.
	Authenticate func(*http.Request) (*Caller, error)
	// Token extracts the caller's token from a request that has no Authorization header.
	Token func(*http.Request) string
	// ErrorHandler, if set, replaces WriteError for requests that are rejected before the handler runs.
	ErrorHandler func(http.ResponseWriter, *http.Request, error)

	acceptsJSON bool
	// minChargedBytes is the minimum size with which a request counts against its caller's concurrent body bytes.
	minChargedBytes int64
}

type (
	// NoInput is the input of a route without parameters or a body.
	NoInput struct{}
	// Done is the empty response body of a successful command.
	Done struct{}
)

// Handle adds a JSON route, and describes it in the OpenAPI document. In is a huma input: a struct
// with `path` and `query` tags, and a field Body. Out is the body of the response.
func Handle[In, Out any](s *Server, route Route, handler func(context.Context, *Caller, *In) (Out, error)) {
	type response struct{ Body Out }
	route.acceptsJSON = true
	huma.Register(s.huma, s.declareOperation(route), func(ctx context.Context, input *In) (*response, error) {
		output, err := handler(ctx, GetCaller(ctx), input)
		if err != nil {
			return nil, toHTTPError(err)
		}
		return &response{output}, nil
	})
}

// Mount adds a route that is served by a plain handler, which gets its caller from GetCaller.
// The route is listed in the OpenAPI document if it has a Summary.
func (s *Server) Mount(route Route, handler http.Handler) {
	operation := s.declareOperation(route)
	if route.Summary != "" {
		operation.Responses = map[string]*huma.Response{"200": {Description: "OK"}}
		s.huma.OpenAPI().AddOperation(&operation)
	}
	authorizingMux{s}.HandleFunc(route.Pattern, handler.ServeHTTP)
}

// ListPatterns returns the sorted patterns of all routes.
func (s *Server) ListPatterns() []string { return slices.Sorted(maps.Keys(s.routes)) }

func (s *Server) declareRoute(route Route) {
	if route.Access.description == "" {
		panic("route " + route.Pattern + " has no access rule")
	}
	route.MaxBody = cmp.Or(route.MaxBody, defaultMaxBodyBytes)
	s.routes[route.Pattern] = route
}

func (s *Server) declareOperation(route Route) huma.Operation {
	s.declareRoute(route)
	method, path, _ := strings.Cut(route.Pattern, " ")
	return huma.Operation{
		OperationID: huma.GenerateOperationID(method, path, Done{}), Method: method, Path: path,
		Summary: route.Summary, Description: "Open to " + route.Access.description + ".",
		// huma rejects a body that reaches MaxBodyBytes, whereas MaxBody is inclusive.
		MaxBodyBytes: s.routes[route.Pattern].MaxBody + 1, BodyReadTimeout: BodyTimeout,
		SkipValidateBody:             route.MaxBody != 0,
		RejectUnknownQueryParameters: true,
	}
}

// authorizingMux is the only way to add a handler to the server's mux, so that every route is authorized.
type authorizingMux struct{ *Server }

func (m authorizingMux) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	route, isDeclared := m.routes[pattern]
	if !isDeclared {
		panic("route " + pattern + " was not added with Handle or Mount")
	}
	m.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		err := m.authorizeAndServe(route, w, r, handler)
		switch {
		case err != nil && route.ErrorHandler != nil:
			route.ErrorHandler(w, r, err)
		case err != nil:
			WriteError(w, err)
		}
	})
}

// authorizeAndServe calls handler if the request passes the size, authentication, rate and access checks. The checks do
// not read the body.
func (s *Server) authorizeAndServe(route Route, w http.ResponseWriter, r *http.Request, handler http.HandlerFunc) error {
	var bufferedBytes int64
	if !route.StreamsBody {
		if r.ContentLength > route.MaxBody {
			return newBodyTooLargeError(route.MaxBody)
		}
		r.Body = http.MaxBytesReader(w, r.Body, route.MaxBody+1)
		bufferedBytes = r.ContentLength
	}
	if bufferedBytes < 0 {
		bufferedBytes = route.MaxBody
	}
	if route.Access.isPublic {
		handler(w, r)
		return nil
	}
	if route.acceptsJSON && getBearerToken(r) != "" {
		r.Header.Set("Content-Type", "application/json") // curl -d sends a form content type for any body.
	}
	caller, err := s.identifyCaller(route, w, r)
	if err != nil {
		if r.ContentLength != 0 {
			w.Header().Set("Connection", "close") // Otherwise net/http waits for the body before it responds.
		}
		return err
	}
	ctx, release, err := s.AdmitRequest(r.Context(), caller, max(bufferedBytes, route.minChargedBytes))
	if err != nil {
		return err
	}
	defer release()
	if err := route.Access.authorize(s, r, caller); err != nil {
		return err
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead && !route.IsReadOnly {
		if err := s.CheckWritable(); err != nil {
			return err
		}
	}
	handler(w, r.WithContext(ctx))
	return nil
}

// CheckWritable returns an error if changes cannot be stored. The error code is unavailable if the client should fail
// over to another server, and read-only otherwise.
func (s *Server) CheckWritable() error {
	err := s.Writable()
	if err == nil || HasCode(err, messages.CodeUnavailable) {
		return err
	}
	return &client.Error{Code: client.CodeReadOnly, Message: err.Error()}
}

func getBearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

func newBodyTooLargeError(maxBytes int64) error {
	return &httpError{
		status: http.StatusRequestEntityTooLarge, Code: client.CodeLimit,
		Message: messages.Invalid(
			"the request body exceeds the limit of %d MiB; split it, or put long commands in a script", maxBytes>>20,
		).Message,
	}
}

func newHuma(s *Server) huma.API {
	installErrorFormat()
	config := huma.DefaultConfig("Heddle", "1")
	// Disable huma's built-in routes, which have no access rule, and its schema links, which add a field to every response.
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", "", nil
	format := huma.Format{Marshal: huma.DefaultJSONFormat.Marshal, Unmarshal: decodeRequestBody}
	config.Formats = map[string]huma.Format{"application/json": format, "json": format}
	config.Formats[client.OutputMediaType] = huma.Format{Marshal: encodeOutputResponse, Unmarshal: decodeRequestBody}
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"token": {}}}
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[client.Resources](), reflect.TypeFor[map[string]float64]())
	return humago.New(authorizingMux{s}, config)
}
