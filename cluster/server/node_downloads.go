package server

import (
	"crypto/subtle"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// downloadWriteTimeout ends a download whose node has stopped reading. The node resumes at its offset.
	downloadWriteTimeout = time.Minute
	downloadBufferBytes  = 128 << 10
)

// GetLocalNodeKey returns the credential with which the nodes of Options.LocalNodes download artifacts.
func (s *Server) GetLocalNodeKey() string { return s.identity.DeriveSecret("local nodes") }

func (t *Term) addNodeDownloadRoute() {
	// A node has no user token, so the handler authenticates the request itself.
	t.API.Mount(api.Route{Pattern: "GET " + identity.ArtifactsPath + "{digest}", Access: api.Anyone},
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := t.serveNodeDownload(w, r); err != nil {
				api.WriteError(w, err)
			}
		}))
}

// serveNodeDownload streams an artifact to a node. It returns an error only if it has written no response.
func (t *Term) serveNodeDownload(w http.ResponseWriter, r *http.Request) error {
	if err := t.authenticateNodeRequest(r); err != nil {
		return err
	}
	content, err := t.Artifacts.Open(r.Context(), messages.ArtifactDigest(r.PathValue("digest")))
	if api.HasCode(err, messages.CodeNotFound) || api.HasCode(err, messages.CodeInvalid) {
		return err
	}
	if err != nil {
		return newUnavailableError("cannot read the artifact store: %v", err)
	}
	defer content.Close()
	offsetText := r.URL.Query().Get("offset")
	offset, err := strconv.ParseInt(offsetText, 10, 64)
	if err != nil || offset < 0 || offset > content.Size() {
		return messages.Invalid("offset is %.40q, expected an integer from 0 to %d", offsetText, content.Size())
	}
	remainder := io.NewSectionReader(content, offset, content.Size()-offset)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Length", strconv.FormatInt(remainder.Size(), 10))
	// After an error the body is shorter than Content-Length, which the node detects.
	if _, err := io.CopyBuffer(deadlineWriter{w}, remainder, make([]byte, downloadBufferBytes)); err != nil {
		t.Log.Debug("a node's download was interrupted", "node", r.URL.Query().Get("node"), "error", err)
	}
	return nil
}

func (t *Term) authenticateNodeRequest(r *http.Request) error {
	name := r.URL.Query().Get("node")
	key, hasKey := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if name == "" || !hasKey {
		return &client.Error{
			Code:    client.CodeUnauthenticated,
			Message: "this route requires the query parameter node and that node's key",
		}
	}
	isLocalKey := subtle.ConstantTimeCompare([]byte(key), []byte(t.server.GetLocalNodeKey())) == 1
	if isLocalKey && slices.Contains(t.server.options.LocalNodes, messages.NodeName(name)) {
		return nil
	}
	return t.verifyNodeCredential(r.Context(), key, identity.JoinRequest{Node: name})
}

// deadlineWriter applies downloadWriteTimeout to each write of a response.
type deadlineWriter struct{ response http.ResponseWriter }

func (w deadlineWriter) Write(data []byte) (int, error) {
	// SetWriteDeadline fails only on a closed connection, on which Write also fails.
	_ = http.NewResponseController(w.response).SetWriteDeadline(time.Now().Add(downloadWriteTimeout))
	return w.response.Write(data)
}
