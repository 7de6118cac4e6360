package api

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/heddle-scheduler/heddle/cluster/storage/artifact"
	"github.com/heddle-scheduler/heddle/messages"
)

// maxConcurrentUploads bounds each user's uploads in progress, which occupy memory and disk but no quota yet.
const maxConcurrentUploads = 4

// RetainUploads verifies that owner has stored every upload with a digest, and prevents their collection until the job
// app ends. If app is only reserved, it must be submitted within five minutes. The call writes nothing if app already
// retains the uploads.
//
// A submission retains the uploads of its own specification without this call. With app zero, the uploads are
// retained for five minutes, during which the caller stores a trigger.
func (s *Server) RetainUploads(
	ctx context.Context, owner messages.UserName, app messages.AppID, uploads []messages.Upload,
) error {
	if len(messages.ListDigests(uploads)) == 0 {
		return nil
	}
	_, err := s.SendCommand(ctx, messages.Artifacts, &messages.RetainArtifacts{
		Owner: owner, App: app, Uploads: uploads,
	})
	return err
}

// GetUploadSettings returns the configured limits on uploads, with defaults applied.
func (s *Server) GetUploadSettings(ctx context.Context) (messages.UploadSettings, error) {
	config, err := s.getCurrentConfig(ctx)
	if err != nil {
		return messages.UploadSettings{}, err
	}
	return config.Uploads.WithDefaults(), nil
}

// CheckArtifactRequest returns the error that StoreArtifact would return for content of request's size. It sets
// request.Settings.
func (s *Server) CheckArtifactRequest(ctx context.Context, request *messages.AddArtifact) (err error) {
	request.Settings, err = s.GetUploadSettings(ctx)
	if err != nil {
		return err
	}
	dryRun := *request
	dryRun.DryRun, dryRun.Artifact.Object = true, ""
	_, err = s.SendCommand(ctx, messages.Artifacts, &dryRun)
	return err
}

// StoreArtifact stores content durably, and registers it as request describes. If request has a digest, content must
// match it. The request's size is used only to reject it early.
func (s *Server) StoreArtifact(ctx context.Context, request *messages.AddArtifact, content io.Reader) error {
	newArtifact := &request.Artifact
	release, err := s.uploadSlots.acquire(ctx, newArtifact.Owner)
	if err != nil {
		return err
	}
	defer release()
	if err := s.CheckArtifactRequest(ctx, request); err != nil {
		return err
	}
	limitedContent := &uploadReader{content: content, checkSize: func(byteCount int64) error {
		return request.Settings.CheckSize(newArtifact.Name, byteCount)
	}}
	return s.Artifacts.PutObject(ctx, limitedContent, func(object artifact.Object) error {
		if newArtifact.Digest != "" && newArtifact.Digest != object.Digest {
			return messages.Invalid("the content of upload %.200q has the digest %s, not %s; "+
				"if the file changed during the upload, submit it again", newArtifact.Name, object.Digest,
				newArtifact.Digest)
		}
		newArtifact.Digest, newArtifact.Object, newArtifact.ByteCount = object.Digest, object.ID, object.ByteCount
		_, err := s.SendCommand(ctx, messages.Artifacts, request)
		return err
	})
}

// uploadReader enforces the size limit on content, and converts its errors to API errors.
type uploadReader struct {
	content   io.Reader
	checkSize func(byteCount int64) error
	byteCount int64
}

func (r *uploadReader) Read(buffer []byte) (int, error) {
	count, err := r.content.Read(buffer)
	r.byteCount += int64(count)
	if err := r.checkSize(r.byteCount); err != nil {
		return 0, err
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return count, messages.Fail(messages.CodeUnavailable, "the upload was interrupted after %d bytes: %v",
			r.byteCount, err)
	}
	return count, err
}

// userSemaphores holds one semaphore of maxConcurrentUploads for each user who has uploaded in this term.
type userSemaphores struct{ semaphoresByUser sync.Map }

func (u *userSemaphores) acquire(ctx context.Context, user messages.UserName) (release func(), err error) {
	value, _ := u.semaphoresByUser.LoadOrStore(user, make(chan struct{}, maxConcurrentUploads))
	slots := value.(chan struct{})
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
