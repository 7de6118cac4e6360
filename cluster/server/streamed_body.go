package server

import (
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/webhdfs"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
)

// hasStreamedBody reports whether r is for a route with api.Route.StreamsBody. A standby has no routes to consult.
func hasStreamedBody(r *http.Request) bool {
	isUpload := strings.HasPrefix(r.URL.Path, api.UploadPathPrefix) || strings.HasPrefix(r.URL.Path, webhdfs.PathPrefix)
	return r.Method == http.MethodPut && isUpload
}

// withIdleTimeout returns a copy of r in which api.BodyTimeout bounds each read instead of the whole body.
func withIdleTimeout(w http.ResponseWriter, r *http.Request) *http.Request {
	requestCopy := r.WithContext(r.Context())
	requestCopy.Body = &idleTimeoutBody{ReadCloser: r.Body, controller: http.NewResponseController(w)}
	return requestCopy
}

type idleTimeoutBody struct {
	io.ReadCloser
	controller *http.ResponseController
	// hasEnded is set after the last read, because a later deadline would cancel the request's context.
	hasEnded bool
}

func (b *idleTimeoutBody) Read(buffer []byte) (int, error) {
	if !b.hasEnded {
		_ = b.controller.SetReadDeadline(time.Now().Add(api.BodyTimeout))
	}
	count, err := b.ReadCloser.Read(buffer)
	b.hasEnded = b.hasEnded || err != nil
	return count, err
}
