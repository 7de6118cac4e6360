// Package api implements the HTTP API of the active server, with authentication, authorization and rate limits.
// It is internal.
package api

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/storage/artifact"
	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

// Options are the dependencies and settings of the API.
type Options struct {
	// Ask sends a request to an actor and waits for the response. A *messages.Failure is returned as the error.
	Ask func(context.Context, messages.Address, messages.Message) (messages.Message, error)
	// AskBatch is router.ServerTransport.AskBatch.
	AskBatch func(ctx context.Context, recipient messages.Address, requests, responses []messages.Message) error
	// History stores ended jobs, events and resource usage.
	History *history.Store
	// Artifacts stores the content of uploads.
	Artifacts *artifact.Store
	// Secret is the cluster's key for signing the first admin's token and application masters' tokens.
	Secret []byte
	// AdminSecret, if set, returns the key that replaces Secret for the first admin's token. Changing the key revokes
	// the token.
	AdminSecret func() []byte
	// GetAdminReplacementTime, if set, returns the time at which the first admin's token was last replaced, or zero.
	GetAdminReplacementTime func() messages.Time
	// Status returns the leadership fields: Leader, Servers, Cluster, Epoch, Version and Since. The API sets the
	// remaining fields.
	Status func() client.Status
	// Writable returns an error if changes cannot be stored now. A nil function means always writable.
	Writable func() error
	Log      hclog.Logger
	// CA is the PEM certificate with which clients verify the servers. It is empty without TLS, and if the issuer is
	// trusted system-wide.
	CA string
	// Backup writes a backup of all state.
	Backup func(io.Writer) error
	// Audit records an event that does not originate in an actor.
	Audit func(messages.Event)
	// RequestsPerSecond is the rate limit for each user. Zero selects DefaultRequestsPerSecond.
	RequestsPerSecond int
}

// Server is the API as an http.Handler.
type Server struct {
	Options

	mux     *http.ServeMux
	huma    huma.API
	routes  map[string]Route
	limiter *requestLimiter

	browserAuth BrowserAuth

	uploadSlots userSemaphores
	// admissionLock serializes configuration changes with trigger changes, because each is validated against the other.
	admissionLock sync.RWMutex
}

// routeGroups lists the routes of this package. Other packages add routes with Handle and Mount.
var routeGroups = []func(*Server){
	(*Server).addAllocateRoutes,
	(*Server).addAllocationRoutes,
	(*Server).addAppRoutes,
	(*Server).addBackupRoutes,
	(*Server).addConfigRoutes,
	(*Server).addHistoryRoutes,
	(*Server).addJobManagementRoutes,
	(*Server).addSignalRoutes,
	(*Server).addNodeRoutes,
	(*Server).addReservationRoutes,
	(*Server).addNotificationRoutes,
	(*Server).addOutputRoutes,
	(*Server).addQueueRoutes,
	(*Server).addResumeRoutes,
	(*Server).addStatusRoutes,
	(*Server).addStepRoutes,
	(*Server).addStreamRoutes,
	(*Server).addSubmitRoutes,
	(*Server).addTokenRoutes,
	(*Server).addTriggerRoutes,
	(*Server).addUploadRoutes,
}

// New returns an API server with the routes of routeGroups.
func New(options Options) *Server {
	if options.Log == nil {
		options.Log = hclog.NewNullLogger()
	}
	if options.AdminSecret == nil {
		options.AdminSecret = func() []byte { return options.Secret }
	}
	if options.Writable == nil {
		options.Writable = func() error { return nil }
	}
	s := &Server{
		Options: options, mux: http.NewServeMux(), routes: map[string]Route{},
		limiter: newRequestLimiter(options.RequestsPerSecond),
	}
	s.huma = newHuma(s)
	for _, addRoutes := range routeGroups {
		addRoutes(s)
	}
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if _, pattern := s.mux.Handler(r); pattern != "" {
		s.mux.ServeHTTP(w, r)
		return
	}
	if s.browserAuth.ServeUnknownPage != nil && isBrowserNavigation(r) {
		s.browserAuth.ServeUnknownPage(w, r)
		return
	}
	_, err := s.Authenticate(r.Context(), getBearerToken(r))
	if err == nil {
		err = messages.Fail(messages.CodeNotFound, "unknown route %s %.200q; /openapi.json lists the routes", r.Method,
			r.URL.Path)
	}
	WriteError(w, err)
}
