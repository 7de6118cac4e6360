package server

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/heddle-scheduler/heddle/actors/registry"
	"github.com/heddle-scheduler/heddle/cluster/storage/journal"
	"github.com/heddle-scheduler/heddle/cluster/transport/identity"
	"github.com/heddle-scheduler/heddle/messages"
)

// finishRestore implements journal.Options.FinishRestore.
func (s *Server) finishRestore(backup *journal.RestoredBackup) ([]messages.Record, error) {
	restoration := registry.Restoration{
		KeepTokens: backup.Options.KeepTokens, Resume: backup.Options.Resume, LastEvent: backup.LastEvent,
		Now: messages.TimeOf(time.Now()), Salt: s.getRestoreSaltPrefix() + rand.Text(), LocalNodes: s.options.LocalNodes,
	}
	return restoration.BuildRecords(backup)
}

// getRestoreSaltPrefix returns the prefix that marks a restore's salt as created under this server's keys.
func (s *Server) getRestoreSaltPrefix() string { return s.identity.Name() + ":" }

// loadRestoreState initializes t.restore. It must be called before the actors and the API start.
func (t *Term) loadRestoreState() (err error) {
	t.restore, err = registry.ReadRestoreState(t.Journal)
	if t.restore.IsSuspended() {
		t.Log.Warn("restored jobs, triggers and nodes are suspended; review them with `heddle cluster resume --dry-run`, "+
			"then run `heddle cluster resume`", "restored", t.restore.RestoreTime)
	}
	return err
}

// getMasterSecret returns the key of masters' tokens. The key changes at each restore, because the restored jobs repeat
// attempt numbers for which the old cluster may have issued tokens.
func (t *Term) getMasterSecret() []byte {
	if t.restore.MasterSalt == "" {
		return t.server.identity.Secret
	}
	return []byte(t.server.identity.DeriveSecret("master " + t.restore.MasterSalt))
}

// getJoinSalt returns the salt of join tokens, which a revocation or a restore changes.
func (t *Term) getJoinSalt() string { return t.salts.Load().JoinSalt + t.restore.JoinSalt }

// joinAndReactivateNode ends the suspension of a restored node whose name an agent claims with a valid join token.
func (t *Term) joinAndReactivateNode(ctx context.Context, grant string, joinRequest identity.JoinRequest) error {
	if err := t.joinNode(ctx, grant, joinRequest); err != nil || !t.restore.IsSuspended() {
		return err
	}
	_, err := t.API.SendCommand(ctx, messages.Restore, &messages.ReactivateNode{Name: messages.NodeName(joinRequest.Node)})
	return err
}
