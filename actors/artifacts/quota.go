package artifacts

import (
	"cmp"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// computeExcess returns the number of bytes and of artifacts by which request would exceed the account's limits.
func (a *account) computeExcess(request *messages.AddArtifact) (byteCount int64, artifactCount int) {
	if a.artifacts[request.Artifact.Digest] != nil {
		return 0, 0
	}
	quota := request.Settings.WithDefaults().UserQuota
	return a.usedBytes + request.Artifact.ByteCount - quota.Bytes(), len(a.artifacts) + 1 - messages.MaxArtifactsPerUser
}

func (a *account) exceedsQuota(request *messages.AddArtifact) bool {
	excessBytes, excessCount := a.computeExcess(request)
	return excessBytes > 0 || excessCount > 0
}

// selectEvictions returns the least recently used artifacts whose removal makes space for request. If the quota is
// exceeded, a scan must have finished in the current step.
func (r *Registry) selectEvictions(uptime messages.Duration, request *messages.AddArtifact) ([]*artifact, error) {
	owner := r.getAccount(request.Artifact.Owner)
	if !owner.exceedsQuota(request) {
		return nil, nil
	}
	candidates := slices.DeleteFunc(owner.listArtifacts(), func(storedArtifact *artifact) bool {
		return !r.isRemovable(uptime, storedArtifact) || uptime < storedArtifact.submitPinExpiry
	})
	slices.SortStableFunc(candidates, func(a, b *artifact) int { return cmp.Compare(a.LastUseTime, b.LastUseTime) })
	excessBytes, excessCount := owner.computeExcess(request)
	retainedBytes := owner.usedBytes
	for index, candidate := range candidates {
		excessBytes -= candidate.ByteCount
		retainedBytes -= candidate.ByteCount
		excessCount--
		if excessBytes <= 0 && excessCount <= 0 {
			return candidates[:index+1], nil
		}
	}
	const hint = "`heddle upload list` shows them; delete some, or wait for their jobs to end"
	if excessBytes <= 0 {
		return nil, messages.Fail(messages.CodeLimit, "user %s has %d uploads that are in use or recent (limit %d); %s",
			owner.user, len(owner.artifacts), messages.MaxArtifactsPerUser, hint)
	}
	return nil, messages.Fail(messages.CodeLimit,
		"upload %.200q (%s) exceeds the quota of %s for user %s, whose uploads that are in use or recent occupy %s; %s",
		request.Artifact.Name, messages.RoundUpToMiB(request.Artifact.ByteCount),
		request.Settings.WithDefaults().UserQuota, owner.user, messages.RoundUpToMiB(retainedBytes), hint)
}

func (r *Registry) addArtifact(in actors.Input, m *messages.AddArtifact, out *actors.Effects) error {
	newArtifact, owner := m.Artifact, r.getAccount(m.Artifact.Owner)
	existingArtifact := owner.artifacts[newArtifact.Digest]
	if existingArtifact != nil && existingArtifact.Object == newArtifact.Object {
		return nil
	}
	if err := m.Settings.CheckSize(newArtifact.Name, newArtifact.ByteCount); err != nil {
		return err
	}
	entries, err := owner.planFileCreation(in.Now, m)
	if err != nil {
		return err
	}
	evictions, err := r.selectEvictions(in.Uptime, m)
	if err != nil || m.DryRun {
		return err
	}
	newArtifact.CreationTime, newArtifact.LastUseTime, newArtifact.IsStagedOnly = in.Now, in.Now, m.Path != ""
	if existingArtifact != nil {
		// The new object replaces the old one, which may be incomplete.
		newArtifact.Jobs, newArtifact.IsStagedOnly = existingArtifact.Jobs, newArtifact.IsStagedOnly &&
			existingArtifact.IsStagedOnly
	}
	changes := owner.buildRemoval(evictions)
	changes.Artifacts = append(changes.Artifacts, newArtifact)
	changes.Entries = append(changes.Entries, entries...)
	r.recordChanges(changes, out)
	storedArtifact := r.accounts[newArtifact.Owner].artifacts[newArtifact.Digest]
	storedArtifact.usedInScan, storedArtifact.submitPinExpiry = r.nonce, in.Uptime+submitPinDuration
	return nil
}

func (r *Registry) deleteArtifact(in actors.Input, m *messages.DeleteArtifact, out *actors.Effects) error {
	owner := r.getAccount(m.Owner)
	storedArtifact := owner.artifacts[m.Digest]
	switch {
	case storedArtifact == nil:
		return newUnknownDigestError(m.Digest)
	case len(storedArtifact.references.Jobs) > 0:
		return messages.Fail(messages.CodeConflict, "upload %.12s is used by the live job %s; cancel the job first",
			m.Digest, storedArtifact.references.Jobs[0])
	case len(storedArtifact.references.Triggers) > 0:
		return messages.Fail(messages.CodeConflict,
			"upload %.12s is used by trigger %q; update or delete the trigger first",
			m.Digest, storedArtifact.references.Triggers[0])
	case !r.isRemovable(in.Uptime, storedArtifact):
		return messages.Fail(messages.CodeConflict, "a recent request refers to upload %.12s; retry in %d minutes",
			m.Digest, int(requestPinDuration.Minutes()))
	}
	r.recordChanges(owner.buildRemoval([]*artifact{storedArtifact}), out)
	return nil
}
