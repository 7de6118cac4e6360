package testkit

import (
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

type artifactKey struct {
	owner  messages.UserName
	digest messages.ArtifactDigest
}

// trackedArtifacts describes the registered artifacts.
type trackedArtifacts struct {
	// retainingJobs has an entry for each registered artifact, with the jobs that have called RetainArtifacts for it.
	retainingJobs map[artifactKey][]messages.AppID
	// isLive is false for a job from the time at which the applications' parent records its end, before its archival.
	isLive map[messages.AppID]bool
}

func newTrackedArtifacts() trackedArtifacts {
	return trackedArtifacts{retainingJobs: map[artifactKey][]messages.AppID{}, isLive: map[messages.AppID]bool{}}
}

// checkArtifacts verifies that every upload of a live job or of a trigger is registered for its owner.
func (a *auditor) checkArtifacts(record *messages.Record, m messages.Message) {
	switch m := m.(type) {
	case *messages.AppIndexEntry:
		a.artifacts.isLive[m.ID] = m.State == 0 && !m.IsIDOnly
	case *messages.AppState:
		if record.Op != messages.OpArchive && !m.Summary.State.IsEnded() {
			a.checkUploadsExist(record.Key, m.Summary.User, m.Spec.Process.Uploads)
		}
	case *messages.TriggerState:
		a.checkUploadsExist(record.Key, m.Settings.Owner.User, m.Settings.Spec.Job.Process.Uploads)
	case *messages.TriggerSettings:
		a.checkUploadsExist(record.Key, m.Owner.User, m.Spec.Job.Process.Uploads)
	case *messages.ArtifactChanges:
		a.applyArtifactChanges(record.Op, m)
	}
}

func (a *auditor) applyArtifactChanges(op messages.Op, changes *messages.ArtifactChanges) {
	previousJobs := a.artifacts.retainingJobs
	currentJobs := map[artifactKey][]messages.AppID{}
	if op == messages.OpChange {
		maps.Copy(currentJobs, previousJobs)
	}
	for _, artifact := range changes.Artifacts {
		key := artifactKey{artifact.Owner, artifact.Digest}
		currentJobs[key] = artifact.Jobs
		if artifact.IsDeleted {
			delete(currentJobs, key)
		}
	}
	a.artifacts.retainingJobs = currentJobs
	for key, jobs := range previousJobs {
		for _, job := range jobs {
			if a.artifacts.isLive[job] && !slices.Contains(currentJobs[key], job) {
				a.reportViolation("the live job %s no longer retains upload %.12s", job, key.digest)
			}
		}
	}
	for _, app := range a.appsInOrder {
		if a.artifacts.isLive[app.id] {
			a.checkUploadsExist(app.id.Address(), app.user, app.spec.Process.Uploads)
		}
	}
	for _, name := range actors.SortedKeys(a.triggers) {
		settings := &a.triggers[name].settings
		a.checkUploadsExist(name.Address(), settings.Owner.User, settings.Spec.Job.Process.Uploads)
	}
}

func (a *auditor) checkUploadsExist(referrer messages.Address, owner messages.UserName, uploads []messages.Upload) {
	for _, digest := range messages.ListDigests(uploads) {
		if _, exists := a.artifacts.retainingJobs[artifactKey{owner, digest}]; !exists {
			a.reportViolation("%s refers to upload %.12s, which is not registered for user %s", referrer, digest, owner)
		}
	}
}
