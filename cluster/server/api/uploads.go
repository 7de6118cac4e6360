package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

// UploadPathPrefix is the path of the route that stores an upload, without the digest.
const UploadPathPrefix = "/v1/uploads/"

// maxListedUses bounds the jobs, and the triggers, that a listing shows for one upload.
const maxListedUses = 100

func (s *Server) addUploadRoutes() {
	Handle(s, Route{
		Pattern: "GET /v1/uploads", Summary: "List your uploads, most recently used first, and your quota",
		Access: Users,
	}, s.listUploads)
	Handle(s, Route{
		Pattern: "GET /v1/uploads/limits", Summary: "Show the limits on uploads", Access: Users,
	}, s.showUploadLimits)
	Handle(s, Route{
		Pattern: "POST /v1/uploads/{digest}/check", Access: Users, IsReadOnly: true,
		Summary: "Check whether you have stored this content, and otherwise whether it would be accepted",
	}, s.checkUpload)
	Handle(s, Route{
		Pattern: "DELETE /v1/uploads/{digest}", Summary: "Delete an upload that no job or trigger uses", Access: Users,
	}, s.deleteUpload)
	s.Mount(Route{
		Pattern: "PUT " + UploadPathPrefix + "{digest}", Access: Users, StreamsBody: true,
		Summary: "Store the request body, whose SHA-256 is the digest; the query may have name and as",
	}, http.HandlerFunc(s.serveUpload))
}

// UploadOwner is embedded in the input of a route for one user's uploads.
type UploadOwner struct {
	OwnerName messages.UserName `query:"as" doc:"The owner, if it is not the caller. Only an admin may set it."`
}

func (o UploadOwner) resolveOwner(caller *Caller) (messages.UserName, error) {
	owner := cmp.Or(o.OwnerName, caller.User)
	if owner != caller.User && !caller.IsAdmin {
		return "", messages.Fail(messages.CodeForbidden, "only an admin may access another user's uploads; omit --as")
	}
	return owner, messages.CheckName("user", owner)
}

// UploadPath identifies one upload of one user.
type UploadPath struct {
	UploadOwner
	Digest messages.ArtifactDigest `path:"digest" doc:"The SHA-256 of the content, in lower-case hexadecimal."`
}

// buildAddRequest returns the request that registers the upload as byteCount bytes from a file with name.
func (p UploadPath) buildAddRequest(caller *Caller, name string, byteCount int64) (*messages.AddArtifact, error) {
	owner, err := p.resolveOwner(caller)
	request := &messages.AddArtifact{
		Artifact: messages.Artifact{Owner: owner, Digest: p.Digest, Name: name, ByteCount: byteCount},
	}
	return request, cmp.Or(err, p.Digest.Check(), messages.CheckUploadName(cmp.Or(name, "unnamed")))
}

func (s *Server) showUploadLimits(ctx context.Context, _ *Caller, _ *NoInput) (client.UploadLimits, error) {
	settings, err := s.GetUploadSettings(ctx)
	return client.UploadLimits{
		MaxBytes: settings.MaxSize.Bytes(), QuotaBytes: settings.UserQuota.Bytes(),
		Retention: client.Duration(settings.Retention),
	}, err
}

func (s *Server) listUploads(ctx context.Context, caller *Caller, in *UploadOwner) (list client.UploadList, err error) {
	owner, err := in.resolveOwner(caller)
	if err != nil {
		return list, err
	}
	response, err := Ask[*messages.ArtifactList](ctx, s, messages.Artifacts, &messages.ListArtifacts{Owner: owner})
	if err != nil {
		return list, err
	}
	s.Artifacts.RequestCollection() // The scan for the listing may have removed expired artifacts.
	list.Owner, list.Uploads = string(owner), make([]client.StoredUpload, len(response.Artifacts))
	for index := range response.Artifacts {
		list.Uploads[index] = convertArtifact(&response.Artifacts[index], &response.Uses[index])
		list.UsedBytes += response.Artifacts[index].ByteCount
	}
	slices.SortStableFunc(list.Uploads, func(a, b client.StoredUpload) int { return b.LastUseTime.Compare(a.LastUseTime) })
	list.Limits, err = s.showUploadLimits(ctx, caller, nil)
	return list, err
}

func convertArtifact(storedArtifact *messages.Artifact, artifactUse *messages.ArtifactUse) client.StoredUpload {
	convertedUpload := client.StoredUpload{
		Digest: client.Digest(storedArtifact.Digest), Name: storedArtifact.Name, Bytes: storedArtifact.ByteCount,
		CreationTime: storedArtifact.CreationTime.Std(), LastUseTime: storedArtifact.LastUseTime.Std(),
		Jobs:     []client.AppID{},
		Triggers: spec.ConvertNames[string](artifactUse.Triggers[:min(len(artifactUse.Triggers), maxListedUses)]),
	}
	for _, job := range artifactUse.Jobs[:min(len(artifactUse.Jobs), maxListedUses)] {
		convertedUpload.Jobs = append(convertedUpload.Jobs, ConvertAppID(job))
	}
	return convertedUpload
}

type checkUploadInput struct {
	UploadPath
	Name  string `query:"name" doc:"The file's name, for error messages."`
	Bytes int64  `query:"bytes" minimum:"0" doc:"The size of the content."`
}

func (s *Server) checkUpload(ctx context.Context, caller *Caller, in *checkUploadInput) (client.UploadCheck, error) {
	request, err := in.buildAddRequest(caller, in.Name, in.Bytes)
	if err != nil {
		return client.UploadCheck{}, err
	}
	query := &messages.FindArtifact{Owner: request.Artifact.Owner, Digest: in.Digest}
	storedArtifact, err := Ask[*messages.Artifact](ctx, s, messages.Artifacts, query)
	if err == nil {
		err = s.Artifacts.CheckComplete(ctx, storedArtifact.Object)
	}
	if HasCode(err, messages.CodeNotFound) {
		return client.UploadCheck{}, s.CheckArtifactRequest(ctx, request)
	}
	return client.UploadCheck{IsStored: true}, err
}

func (s *Server) serveUpload(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	target := UploadPath{
		UploadOwner{messages.UserName(query.Get("as"))}, messages.ArtifactDigest(r.PathValue("digest")),
	}
	request, err := target.buildAddRequest(GetCaller(r.Context()), query.Get("name"), max(0, r.ContentLength))
	if err == nil {
		err = s.StoreArtifact(r.Context(), request, r.Body)
	}
	if err != nil {
		WriteError(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(Done{}) // The write fails only if the client has disconnected.
}

func (s *Server) deleteUpload(ctx context.Context, caller *Caller, in *UploadPath) (Done, error) {
	owner, err := in.resolveOwner(caller)
	if err := cmp.Or(err, in.Digest.Check()); err != nil {
		return Done{}, err
	}
	defer s.Artifacts.RequestCollection()
	_, err = AskOnce[*messages.Done](ctx, s, messages.Artifacts, &messages.DeleteArtifact{
		Owner: owner, Digest: in.Digest,
	})
	return Done{}, err
}
