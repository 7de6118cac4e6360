package registry

import (
	"slices"

	"github.com/heddle-scheduler/heddle/messages"
)

// artifactKey identifies an artifact.
type artifactKey struct {
	owner  messages.UserName
	digest messages.ArtifactDigest
}

// SelectBackupArtifacts returns the artifact registry's checkpoint, reduced to the artifacts that a live job or a
// trigger refers to. A backup contains the content of exactly these.
func SelectBackupArtifacts(table Table) (*messages.ArtifactChanges, error) {
	checkpoint, err := readCheckpoint[*messages.ArtifactChanges](table, messages.Artifacts)
	if err != nil || len(checkpoint.Artifacts) == 0 {
		return checkpoint, err
	}
	isReferenced, isLive, err := findReferences(table)
	if err != nil {
		return nil, err
	}
	for _, artifact := range checkpoint.Artifacts {
		if slices.ContainsFunc(artifact.Jobs, func(job messages.AppID) bool { return isLive[job] }) {
			isReferenced[artifactKey{artifact.Owner, artifact.Digest}] = true
		}
	}
	checkpoint.Artifacts = slices.DeleteFunc(checkpoint.Artifacts, func(artifact messages.Artifact) bool {
		return !isReferenced[artifactKey{artifact.Owner, artifact.Digest}]
	})
	checkpoint.Entries = slices.DeleteFunc(checkpoint.Entries, func(entry messages.StagedEntry) bool {
		return !entry.IsDirectory() && !isReferenced[artifactKey{entry.Owner, entry.Digest}]
	})
	return checkpoint, nil
}

// findReferences returns the artifacts in the specifications of the live jobs and the triggers, and the live jobs.
func findReferences(table Table) (isReferenced map[artifactKey]bool, isLive map[messages.AppID]bool, err error) {
	isReferenced, isLive = map[artifactKey]bool{}, map[messages.AppID]bool{}
	appIndex, err := readCheckpoint[*messages.AppIndex](table, messages.Apps)
	if err != nil {
		return nil, nil, err
	}
	for _, entry := range appIndex.Entries {
		isLive[entry.ID] = entry.State == 0 && !entry.IsIDOnly
		for _, digest := range entry.Artifacts {
			isReferenced[artifactKey{entry.User, digest}] = true
		}
	}
	for _, key := range table.Keys() {
		if key.Kind != messages.KindTrigger || key.IsParent() || key.IsDeletedTriggerMonitor() {
			continue
		}
		state, err := readCheckpoint[*messages.TriggerState](table, key)
		if err != nil {
			return nil, nil, err
		}
		for _, digest := range messages.ListDigests(state.Settings.Spec.Job.Process.Uploads) {
			isReferenced[artifactKey{state.Settings.Owner.User, digest}] = true
		}
	}
	return isReferenced, isLive, nil
}
