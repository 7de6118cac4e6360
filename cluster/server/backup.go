package server

import (
	"context"
	"io"

	"github.com/heddle-scheduler/heddle/actors/registry"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/messages"
)

// writeBackup writes the journal's state, and the artifacts that it refers to, to w.
func (t *Term) writeBackup(w io.Writer) error {
	defer t.Artifacts.PauseCollection()()
	return t.Journal.Backup(w, func(table journal.BackupTable, visit journal.ArtifactVisitor) error {
		selectedArtifacts, err := registry.SelectBackupArtifacts(table)
		if err != nil {
			return err
		}
		for index := range selectedArtifacts.Artifacts {
			if err := t.exportArtifact(t.Transport.Context(), &selectedArtifacts.Artifacts[index], visit); err != nil {
				return err
			}
		}
		return nil
	})
}

// exportArtifact skips an artifact whose content is lost, which must not prevent a backup of everything else.
func (t *Term) exportArtifact(
	ctx context.Context, exportedArtifact *messages.Artifact, visit journal.ArtifactVisitor,
) error {
	err := t.Artifacts.CheckComplete(ctx, exportedArtifact.Object)
	if api.HasCode(err, messages.CodeNotFound) {
		t.Log.Warn("the backup omits an upload whose content is missing; check the disk",
			"owner", exportedArtifact.Owner, "digest", exportedArtifact.Digest)
		return nil
	}
	if err != nil {
		return err
	}
	content, err := t.Artifacts.OpenObject(ctx, exportedArtifact.Object)
	if err != nil {
		return err
	}
	defer content.Close()
	return visit(exportedArtifact, content)
}

// restoreArtifact implements journal.Options.RestoreArtifact.
func (s *Server) restoreArtifact(ctx context.Context, restoredArtifact *messages.Artifact, content io.Reader) error {
	return s.newArtifactStore(nil).RestoreObject(ctx, restoredArtifact.Object, content)
}
