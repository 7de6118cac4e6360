// Package artifacts implements the artifact registry: the actor that records who owns each upload, enforces quotas,
// names staged files, and decides when an upload is collected. It is internal.
//
// The registry does not count references. Before it removes an artifact, it scans the live jobs and the triggers. Every
// submission with uploads passes through the registry and then along the scan's path, so a scan includes each job that
// the registry approved before the scan started. An artifact that is used after that start is not removed.
package artifacts

import (
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Registry is the artifact registry.
type Registry struct {
	accounts map[messages.UserName]*account
	scanner
}

// New returns the artifact registry.
func New(*actors.Cluster, messages.Address) actors.Actor {
	return &Registry{accounts: map[messages.UserName]*account{}}
}

// Apply adds, replaces and removes artifacts and staged entries.
func (r *Registry) Apply(record messages.Message) {
	changes := record.(*messages.ArtifactChanges)
	for _, changedArtifact := range changes.Artifacts {
		r.updateAccount(changedArtifact.Owner, func(owner *account) { owner.applyArtifact(changedArtifact) })
	}
	for _, changedEntry := range changes.Entries {
		r.updateAccount(changedEntry.Owner, func(owner *account) { owner.applyEntry(changedEntry) })
	}
}

func (r *Registry) updateAccount(user messages.UserName, update func(*account)) {
	owner := r.getAccount(user)
	update(owner)
	r.accounts[user] = owner
	if len(owner.artifacts) == 0 && len(owner.entries) == 0 {
		delete(r.accounts, user)
	}
}

// getAccount returns user's account, or an empty account that is not stored.
func (r *Registry) getAccount(user messages.UserName) *account {
	if owner := r.accounts[user]; owner != nil {
		return owner
	}
	return newAccount(user)
}

// Checkpoint returns all artifacts and staged entries.
func (r *Registry) Checkpoint() messages.Message {
	checkpoint := &messages.ArtifactChanges{}
	for _, user := range actors.SortedKeys(r.accounts) {
		owner := r.accounts[user]
		for _, storedArtifact := range owner.listArtifacts() {
			checkpoint.Artifacts = append(checkpoint.Artifacts, storedArtifact.Artifact)
		}
		checkpoint.Entries = append(checkpoint.Entries, owner.listSubtree(messages.StagingRoot)...)
	}
	return checkpoint
}

func (r *Registry) recordChanges(changes *messages.ArtifactChanges, out *actors.Effects) {
	if len(changes.Artifacts) > 0 || len(changes.Entries) > 0 {
		out.Record(r, changes)
	}
}

// Step handles one message.
func (r *Registry) Step(in actors.Input, out *actors.Effects) {
	switch m := in.Message.(type) {
	case *messages.Started:
		r.handleStart(in, m)
	case *messages.Wake:
		r.handleWake(in, out)
	case *messages.ArtifactScan:
		r.finishScan(in, m, out)
	case *messages.Submit:
		r.checkSubmission(in, m, out)
	case *messages.RetryArchivedApp:
		r.checkRetry(in, m, out)
	case *messages.RetainArtifacts:
		out.Reply(in.Sender, r.retainArtifacts(in, m, out))
	case *messages.FindArtifact:
		out.Send(in.Sender, r.findArtifact(in, m, out))
	case *messages.ListObjects:
		out.Send(in.Sender, r.listObjects())
	case *messages.AddArtifact:
		if r.getAccount(m.Artifact.Owner).exceedsQuota(m) {
			r.deferUntilScan(in, out)
		} else {
			out.Reply(in.Sender, r.addArtifact(in, m, out))
		}
	case *messages.ListArtifacts, *messages.DeleteArtifact:
		r.deferUntilScan(in, out)
	case *messages.ChangeStagedPath:
		out.Reply(in.Sender, r.changeStagedPath(in.Now, m, out))
	case *messages.ListStagedPath:
		out.Send(in.Sender, r.getAccount(m.Owner).describePath(m))
	}
	r.scheduleWake(in.Now, out)
}

// handleScannedRequest handles a deferred request, directly after a scan that started later than the request arrived.
func (r *Registry) handleScannedRequest(in actors.Input, out *actors.Effects) {
	switch m := in.Message.(type) {
	case *messages.AddArtifact:
		out.Reply(in.Sender, r.addArtifact(in, m, out))
	case *messages.DeleteArtifact:
		out.Reply(in.Sender, r.deleteArtifact(in, m, out))
	case *messages.ListArtifacts:
		list := &messages.ArtifactList{}
		for _, storedArtifact := range r.getAccount(m.Owner).listArtifacts() {
			list.Artifacts = append(list.Artifacts, storedArtifact.Artifact)
			list.Uses = append(list.Uses, storedArtifact.references)
		}
		out.Send(in.Sender, list)
	}
}

// listObjects returns the objects that must not be collected. A deferred request can register its object after its
// sender has stopped waiting, and so has stopped protecting that object.
func (r *Registry) listObjects() *messages.ObjectList {
	list := &messages.ObjectList{}
	for _, storedArtifact := range r.listAllArtifacts() {
		list.Objects = append(list.Objects, storedArtifact.Object)
	}
	for _, request := range slices.Concat(r.currentRequests, r.nextRequests) {
		if addition, isAddition := request.Message.(*messages.AddArtifact); isAddition && !addition.DryRun {
			list.Objects = append(list.Objects, addition.Artifact.Object)
		}
	}
	return list
}

// listAllArtifacts returns the artifacts of all users, in order of owner and digest.
func (r *Registry) listAllArtifacts() (allArtifacts []*artifact) {
	for _, user := range actors.SortedKeys(r.accounts) {
		allArtifacts = append(allArtifacts, r.accounts[user].listArtifacts()...)
	}
	return allArtifacts
}
