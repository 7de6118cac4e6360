package artifacts

import (
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// submitPinDuration is the time that a client has between an upload and the submission that refers to it.
	submitPinDuration = time.Hour
	// requestPinDuration is much longer than the timeout of an API request.
	requestPinDuration = 5 * time.Minute
)

// resolveUploads returns the artifacts of user that uploads refer to, and sets the size of each upload. The error does
// not reveal whether another user has the content.
func (r *Registry) resolveUploads(user messages.UserName, uploads []messages.Upload) ([]*artifact, error) {
	owner := r.getAccount(user)
	for i := range uploads {
		upload := &uploads[i]
		if storedArtifact := owner.artifacts[upload.Digest]; storedArtifact != nil {
			upload.ByteCount = storedArtifact.ByteCount
		} else if upload.Digest != "" {
			return nil, messages.Invalid("upload %.200q (digest %.12s) is not stored for user %s: "+
				"it was never uploaded, or has been deleted; submit the job again with the original file",
				upload.Name, upload.Digest, user)
		}
	}
	var resolvedArtifacts []*artifact
	for _, digest := range messages.ListDigests(uploads) {
		resolvedArtifacts = append(resolvedArtifacts, owner.artifacts[digest])
	}
	return resolvedArtifacts, nil
}

// markUsed protects the artifacts from the scan in progress, and restarts their retention period.
func (r *Registry) markUsed(now messages.Time, usedArtifacts []*artifact, out *actors.Effects) {
	changes := &messages.ArtifactChanges{}
	for _, storedArtifact := range usedArtifacts {
		storedArtifact.usedInScan = r.nonce
		if now.Sub(storedArtifact.LastUseTime) >= r.getUsePrecision() {
			changedArtifact := storedArtifact.Artifact
			changedArtifact.LastUseTime = now
			changes.Artifacts = append(changes.Artifacts, changedArtifact)
		}
	}
	r.recordChanges(changes, out)
}

// approveJob verifies that user owns the uploads of a job that is about to become live.
func (r *Registry) approveJob(
	now messages.Time, user messages.UserName, uploads []messages.Upload, out *actors.Effects,
) error {
	resolvedArtifacts, err := r.resolveUploads(user, uploads)
	for _, storedArtifact := range resolvedArtifacts {
		storedArtifact.submitPinExpiry = 0
	}
	r.markUsed(now, resolvedArtifacts, out)
	return err
}

// checkSubmission returns a rejected submission too, because a duplicate must still find its job.
func (r *Registry) checkSubmission(in actors.Input, m *messages.Submit, out *actors.Effects) {
	if err := r.approveJob(in.Now, m.Caller.User, m.Spec.Process.Uploads, out); err != nil {
		m.UploadRejection = messages.AsFailure(err)
	}
	m.HasCheckedUploads = true
	out.SendAs(in.Sender, messages.Queues, m)
}

func (r *Registry) checkRetry(in actors.Input, m *messages.RetryArchivedApp, out *actors.Effects) {
	if err := r.approveJob(in.Now, m.State.Summary.User, m.State.Spec.Process.Uploads, out); err != nil {
		out.Reply(in.Sender, messages.Fail(messages.CodeConflict, "%s cannot be retried: %v", m.State.Summary.ID, err))
		return
	}
	m.HasCheckedUploads = true
	out.SendAs(in.Sender, messages.Queues, m)
}

func (r *Registry) retainArtifacts(in actors.Input, m *messages.RetainArtifacts, out *actors.Effects) error {
	resolvedArtifacts, err := r.resolveUploads(m.Owner, m.Uploads)
	changes := &messages.ArtifactChanges{}
	for _, storedArtifact := range resolvedArtifacts {
		storedArtifact.usedInScan = r.nonce
		if slices.Contains(storedArtifact.Jobs, m.App) {
			continue
		}
		storedArtifact.submitPinExpiry, storedArtifact.requestPinExpiry = 0, in.Uptime+requestPinDuration
		if m.App != 0 {
			changedArtifact := storedArtifact.Artifact
			changedArtifact.Jobs, changedArtifact.LastUseTime = append(slices.Clone(storedArtifact.Jobs), m.App), in.Now
			changes.Artifacts = append(changes.Artifacts, changedArtifact)
		}
	}
	r.recordChanges(changes, out)
	return err
}

func (r *Registry) findArtifact(in actors.Input, m *messages.FindArtifact, out *actors.Effects) messages.Message {
	foundArtifact := r.getAccount(m.Owner).artifacts[m.Digest]
	if foundArtifact != nil {
		foundArtifact.submitPinExpiry = in.Uptime + submitPinDuration
		r.markUsed(in.Now, []*artifact{foundArtifact}, out)
		if foundArtifact.IsStagedOnly {
			// The client skips its upload, so the content needs the retention period that the upload would have had.
			changedArtifact := foundArtifact.Artifact
			changedArtifact.IsStagedOnly = false
			r.recordChanges(&messages.ArtifactChanges{Artifacts: []messages.Artifact{changedArtifact}}, out)
		}
	} else if m.Owner == "" {
		foundArtifact = r.findNewestCopy(m.Digest)
	}
	if foundArtifact == nil {
		return newUnknownDigestError(m.Digest)
	}
	return &foundArtifact.Artifact
}

func (r *Registry) findNewestCopy(digest messages.ArtifactDigest) (newestCopy *artifact) {
	for _, user := range actors.SortedKeys(r.accounts) {
		storedArtifact := r.accounts[user].artifacts[digest]
		if storedArtifact != nil && (newestCopy == nil || storedArtifact.CreationTime > newestCopy.CreationTime) {
			newestCopy = storedArtifact
		}
	}
	return newestCopy
}

func newUnknownDigestError(digest messages.ArtifactDigest) *messages.Failure {
	return messages.Fail(messages.CodeNotFound, "no upload has the digest %s; `heddle upload list` lists yours", digest)
}
