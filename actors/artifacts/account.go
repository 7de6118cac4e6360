package artifacts

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// account holds one user's artifacts and staging namespace.
type account struct {
	user      messages.UserName
	artifacts map[messages.ArtifactDigest]*artifact
	usedBytes int64
	entries   map[messages.StagingPath]messages.StagedEntry
}

// artifact is a durable Artifact with its volatile state.
type artifact struct {
	messages.Artifact
	// references is the result of the latest scan.
	references messages.ArtifactUse
	// usedInScan is the nonce of the latest scan that had started at the artifact's latest use.
	usedInScan uint64
	// The artifact is not removed before either uptime. submitPinExpiry covers the time between an upload and its
	// submission, and requestPinExpiry a request that stores a reference without passing through the registry.
	submitPinExpiry, requestPinExpiry messages.Duration
}

func newAccount(user messages.UserName) *account {
	return &account{
		user: user, artifacts: map[messages.ArtifactDigest]*artifact{},
		entries: map[messages.StagingPath]messages.StagedEntry{},
	}
}

func (a *account) applyArtifact(changedArtifact messages.Artifact) {
	storedArtifact := a.artifacts[changedArtifact.Digest]
	if storedArtifact == nil {
		storedArtifact = &artifact{}
	}
	a.usedBytes -= storedArtifact.ByteCount
	if changedArtifact.IsDeleted {
		delete(a.artifacts, changedArtifact.Digest)
		return
	}
	storedArtifact.Artifact = changedArtifact
	a.artifacts[changedArtifact.Digest] = storedArtifact
	a.usedBytes += changedArtifact.ByteCount
}

func (a *account) applyEntry(changedEntry messages.StagedEntry) {
	if changedEntry.IsDeleted {
		delete(a.entries, changedEntry.Path)
	} else {
		a.entries[changedEntry.Path] = changedEntry
	}
}

// listArtifacts returns the account's artifacts in order of digest.
func (a *account) listArtifacts() []*artifact {
	sortedArtifacts := make([]*artifact, 0, len(a.artifacts))
	for _, digest := range actors.SortedKeys(a.artifacts) {
		sortedArtifacts = append(sortedArtifacts, a.artifacts[digest])
	}
	return sortedArtifacts
}

// buildRemoval returns the changes that remove removedArtifacts, and the staged files with their content.
func (a *account) buildRemoval(removedArtifacts []*artifact) *messages.ArtifactChanges {
	changes := &messages.ArtifactChanges{}
	if len(removedArtifacts) == 0 {
		return changes
	}
	isRemoved := map[messages.ArtifactDigest]bool{}
	for _, storedArtifact := range removedArtifacts {
		isRemoved[storedArtifact.Digest] = true
		changes.Artifacts = append(changes.Artifacts, messages.Artifact{
			Owner: a.user, Digest: storedArtifact.Digest, IsDeleted: true,
		})
	}
	isRetained := func(entry messages.StagedEntry) bool { return !isRemoved[entry.Digest] }
	changes.Entries = buildDeletions(slices.DeleteFunc(a.listSubtree(messages.StagingRoot), isRetained))
	return changes
}

// isReferenced reports whether the latest scan found a live job or a trigger that refers to the artifact.
func (a *artifact) isReferenced() bool {
	return len(a.references.Jobs) > 0 || len(a.references.Triggers) > 0
}
