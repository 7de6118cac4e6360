package webhdfs

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"path"

	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	defaultFilePermission      = 0o644
	defaultDirectoryPermission = 0o755
	// dataParameter marks the second request of CREATE, which has the content.
	dataParameter = "data"
)

// createFile serves both requests of CREATE. The first is only validated, and redirected to the second.
func (s *service) createFile(w http.ResponseWriter, r *request) error {
	permission, err := r.parsePermission(defaultFilePermission)
	if err != nil {
		return err
	}
	creation := &messages.AddArtifact{
		Artifact: messages.Artifact{
			Owner: r.caller.User, Name: path.Base(string(r.path)), ByteCount: max(0, r.ContentLength),
		},
		Path: r.path, Permission: permission, Overwrite: r.isTrue("overwrite"),
	}
	if !r.isTrue(dataParameter) {
		if err := s.CheckArtifactRequest(r.Context(), creation); err != nil {
			return err
		}
		redirectToData(w, r)
		return nil
	}
	if err := s.StoreArtifact(r.Context(), creation, r.Body); err != nil {
		// Java's client reads the response only after it has written the whole body.
		_, _ = io.CopyN(io.Discard, r.Body, creation.Settings.WithDefaults().MaxSize.Bytes())
		return err
	}
	w.WriteHeader(http.StatusCreated)
	return nil
}

// redirectToData names the host that the client contacted, which a forwarding standby preserves.
func redirectToData(w http.ResponseWriter, r *request) {
	r.query.Set(dataParameter, "true")
	location := url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path, RawQuery: r.query.Encode()}
	if r.TLS != nil {
		location.Scheme = "https"
	}
	if r.isTrue("noredirect") {
		writeJSON(w, http.StatusOK, jsonObject{"Location": location.String()})
		return
	}
	w.Header().Set("Location", location.String())
	w.WriteHeader(http.StatusTemporaryRedirect)
}

// applyChange sends change for the request's path. It does not retry, because a rename or a deletion would then report
// that the path is missing.
func (s *service) applyChange(r *request, change *messages.ChangeStagedPath) error {
	change.Owner, change.Path = r.caller.User, r.path
	_, err := api.AskOnce[*messages.Done](r.Context(), s.Server, messages.Artifacts, change)
	return err
}

// writeBoolean responds with true if err is nil, and with false if err has one of falseCodes. It returns any other err.
func writeBoolean(w http.ResponseWriter, err error, falseCodes ...messages.Code) error {
	isExpected := err == nil
	for _, code := range falseCodes {
		isExpected = isExpected || api.HasCode(err, code)
	}
	if !isExpected {
		return err
	}
	writeJSON(w, http.StatusOK, jsonObject{"boolean": err == nil})
	return nil
}

func (s *service) makeDirectories(w http.ResponseWriter, r *request) error {
	permission, err := r.parsePermission(defaultDirectoryPermission)
	if err != nil {
		return err
	}
	change := &messages.ChangeStagedPath{Operation: messages.StagingMakeDirectories, Permission: permission}
	return writeBoolean(w, s.applyChange(r, change))
}

func (s *service) setPermission(_ http.ResponseWriter, r *request) error {
	permission, err := r.parsePermission(defaultDirectoryPermission)
	if err != nil {
		return err
	}
	return s.applyChange(r, &messages.ChangeStagedPath{
		Operation: messages.StagingSetPermission, Permission: permission,
	})
}

// ignoreReplication reports success for any file, because every file has as many replicas as the journal.
func (s *service) ignoreReplication(w http.ResponseWriter, r *request) error {
	_, err := ResolveFile(r.Context(), s.Server, r.caller.User, string(r.path))
	return writeBoolean(w, err, messages.CodeNotFound, messages.CodeInvalid)
}

func (s *service) renamePath(w http.ResponseWriter, r *request) error {
	if r.query.Has("renameoptions") {
		return &remoteError{classUnsupported, messages.Invalid("Heddle does not support RENAME with renameoptions")}
	}
	destination := trimPath(r.query.Get("destination"))
	if err := cmp.Or(destination.Check(), CheckMasterAccess(s.ID, r.caller.Master, destination)); err != nil {
		return err
	}
	err := s.applyChange(r, &messages.ChangeStagedPath{Operation: messages.StagingRename, Destination: destination})
	return writeBoolean(w, err, messages.CodeNotFound, messages.CodeConflict)
}

// deletePath responds with false for a missing path, because Spark's client and its master both delete the same one.
func (s *service) deletePath(w http.ResponseWriter, r *request) error {
	err := s.applyChange(r, &messages.ChangeStagedPath{
		Operation: messages.StagingDelete, IsRecursive: r.isTrue("recursive"),
	})
	if api.HasCode(err, messages.CodeConflict) {
		return &remoteError{classNotEmpty, err}
	}
	return writeBoolean(w, err, messages.CodeNotFound)
}
