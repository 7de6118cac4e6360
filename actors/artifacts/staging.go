package artifacts

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// defaultDirectoryPermission applies to the root, and to the directories that are created as parents.
const defaultDirectoryPermission = 0o755

func (a *account) findEntry(target messages.StagingPath) (entry messages.StagedEntry, exists bool) {
	if target == messages.StagingRoot {
		return messages.StagedEntry{Owner: a.user, Path: target, Permission: defaultDirectoryPermission}, true
	}
	entry, exists = a.entries[target]
	return entry, exists
}

// listSubtree returns the stored entries at and below root, each directory before its contents.
func (a *account) listSubtree(root messages.StagingPath) (entries []messages.StagedEntry) {
	for _, entry := range a.entries {
		if root.Contains(entry.Path) {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b messages.StagedEntry) int { return cmp.Compare(a.Path, b.Path) })
	return entries
}

func (a *account) describePath(m *messages.ListStagedPath) messages.Message {
	entry, exists := a.findEntry(m.Path)
	if !exists {
		return newMissingPathError(m.Path)
	}
	list := &messages.StagedEntryList{Entry: entry}
	if m.IncludeChildren {
		list.Children = slices.DeleteFunc(a.listSubtree(m.Path), func(child messages.StagedEntry) bool {
			return child.Path.Parent() != m.Path
		})
	}
	return list
}

func (r *Registry) changeStagedPath(now messages.Time, m *messages.ChangeStagedPath, out *actors.Effects) error {
	entries, err := r.getAccount(m.Owner).planChange(now, m)
	if err == nil {
		r.recordChanges(&messages.ArtifactChanges{Entries: entries}, out)
	}
	return err
}

// planChange returns the entries to record for m.
func (a *account) planChange(now messages.Time, m *messages.ChangeStagedPath) ([]messages.StagedEntry, error) {
	if err := m.Path.Check(); err != nil {
		return nil, err
	}
	entry, exists := a.findEntry(m.Path)
	switch {
	case m.Operation == messages.StagingMakeDirectories && !exists:
		return a.planCreation(now, messages.StagedEntry{Path: m.Path, Permission: m.Permission})
	case m.Operation == messages.StagingMakeDirectories && entry.IsDirectory():
		return nil, nil
	case m.Operation == messages.StagingMakeDirectories:
		return nil, newExistingPathError(m.Path)
	case !exists:
		return nil, newMissingPathError(m.Path)
	case m.Path == messages.StagingRoot:
		return nil, messages.Invalid("the root directory cannot be modified")
	case m.Operation == messages.StagingSetPermission:
		entry.Permission = m.Permission
		return []messages.StagedEntry{entry}, nil
	case m.Operation == messages.StagingRename:
		return a.planRename(m.Path, m.Destination)
	case m.Operation != messages.StagingDelete:
		return nil, messages.Invalid("unknown staging operation %d", m.Operation)
	}
	subtree := a.listSubtree(m.Path)
	if len(subtree) > 1 && !m.IsRecursive {
		return nil, messages.Fail(messages.CodeConflict, "directory %s is not empty; delete it recursively", m.Path)
	}
	return buildDeletions(subtree), nil
}

// planFileCreation returns the entries to record for the path of m, if it has one.
func (a *account) planFileCreation(now messages.Time, m *messages.AddArtifact) ([]messages.StagedEntry, error) {
	if m.Path == "" {
		return nil, nil
	}
	if err := m.Path.Check(); err != nil {
		return nil, err
	}
	if entry, exists := a.findEntry(m.Path); exists && (entry.IsDirectory() || !m.Overwrite) {
		return nil, newExistingPathError(m.Path)
	}
	return a.planCreation(now, messages.StagedEntry{
		Path: m.Path, Digest: m.Artifact.Digest, ByteCount: m.Artifact.ByteCount, Permission: m.Permission,
	})
}

// planCreation returns newEntry and its missing parent directories.
func (a *account) planCreation(now messages.Time, newEntry messages.StagedEntry) ([]messages.StagedEntry, error) {
	newEntry.Owner, newEntry.ModificationTime = a.user, now-now%messages.Time(time.Millisecond)
	entries := []messages.StagedEntry{newEntry}
	for parent := newEntry.Path.Parent(); parent != messages.StagingRoot; parent = parent.Parent() {
		entry, exists := a.entries[parent]
		if !exists {
			entries = append(entries, messages.StagedEntry{
				Owner: a.user, Path: parent, ModificationTime: newEntry.ModificationTime,
				Permission: defaultDirectoryPermission,
			})
		} else if !entry.IsDirectory() {
			return nil, messages.Invalid("cannot create %s: %s is not a directory", newEntry.Path, parent)
		}
	}
	_, isReplacement := a.entries[newEntry.Path]
	if !isReplacement && len(a.entries)+len(entries) > messages.MaxStagedEntriesPerUser {
		return nil, messages.Fail(messages.CodeLimit,
			"user %s has %d staged files and directories (limit %d); delete some",
			a.user, len(a.entries), messages.MaxStagedEntriesPerUser)
	}
	return entries, nil
}

// planRename moves source to destination, or into destination if that is a directory.
func (a *account) planRename(source, destination messages.StagingPath) ([]messages.StagedEntry, error) {
	if entry, exists := a.findEntry(destination); exists && entry.IsDirectory() && destination != source {
		destination = messages.StagingPath(path.Join(string(destination), path.Base(string(source))))
	}
	_, exists := a.findEntry(destination)
	parent, parentExists := a.findEntry(destination.Parent())
	switch {
	case destination == source:
		return nil, nil
	case exists:
		return nil, newExistingPathError(destination)
	case !parentExists || !parent.IsDirectory():
		return nil, newMissingPathError(destination.Parent())
	case source.Contains(destination):
		return nil, messages.Fail(messages.CodeConflict, "cannot move %s into itself", source)
	}
	subtree := a.listSubtree(source)
	changedEntries := buildDeletions(subtree)
	for _, entry := range subtree {
		entry.Path = destination + entry.Path[len(source):]
		if err := entry.Path.Check(); err != nil {
			return nil, err
		}
		changedEntries = append(changedEntries, entry)
	}
	return changedEntries, nil
}

// buildEntryExpiry returns the changes that delete the entries that were modified before cutoff, except the files whose
// content is in use and the directories of retained entries. The newest file with content that was used after cutoff is
// retained too, so that a file that many jobs share does not expire between two of them.
func (a *account) buildEntryExpiry(cutoff messages.Time) *messages.ArtifactChanges {
	latestModification := map[messages.ArtifactDigest]messages.Time{}
	for _, entry := range a.entries {
		latestModification[entry.Digest] = max(latestModification[entry.Digest], entry.ModificationTime)
	}
	var expiredEntries []messages.StagedEntry
	hasRetainedChild := map[messages.StagingPath]bool{}
	for _, entry := range slices.Backward(a.listSubtree(messages.StagingRoot)) {
		content, isNewest := a.artifacts[entry.Digest], entry.ModificationTime == latestModification[entry.Digest]
		isInUse := !entry.IsDirectory() && (content.isReferenced() || isNewest && content.LastUseTime > cutoff)
		if entry.ModificationTime > cutoff || isInUse || hasRetainedChild[entry.Path] {
			hasRetainedChild[entry.Path.Parent()] = true
		} else {
			expiredEntries = append(expiredEntries, entry)
		}
	}
	return &messages.ArtifactChanges{Entries: buildDeletions(expiredEntries)}
}

func buildDeletions(entries []messages.StagedEntry) (deletions []messages.StagedEntry) {
	for _, entry := range entries {
		deletions = append(deletions, messages.StagedEntry{Owner: entry.Owner, Path: entry.Path, IsDeleted: true})
	}
	return deletions
}

func newMissingPathError(missingPath messages.StagingPath) *messages.Failure {
	return messages.Fail(messages.CodeNotFound, "file or directory %s does not exist", missingPath)
}

func newExistingPathError(existingPath messages.StagingPath) *messages.Failure {
	return messages.Fail(messages.CodeConflict, "%s already exists", existingPath)
}
