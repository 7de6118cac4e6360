package registry

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/heddle-scheduler/heddle/actors"
	"github.com/heddle-scheduler/heddle/messages"
)

// Table provides read access to the durable records of the live actors.
type Table interface {
	// Keys lists the actors that have records.
	Keys() []messages.Address
	Load(key messages.Address) []messages.Record
}

// readCheckpoint replays the records of the durable actor at address, and returns its checkpoint.
func readCheckpoint[Checkpoint messages.Message](table Table, address messages.Address) (Checkpoint, error) {
	actor := constructors[address.Kind](&actors.Cluster{}, address).(actors.Durable)
	for _, record := range table.Load(address) {
		change, err := record.Decode()
		if err != nil {
			return *new(Checkpoint), fmt.Errorf("cannot replay the records of %s: %w", address, err)
		}
		actor.Apply(change)
	}
	return actor.Checkpoint().(Checkpoint), nil
}

// ReadRestoreState returns the value for actors.Cluster.Restore.
func ReadRestoreState(table Table) (messages.RestoreState, error) {
	state, err := readCheckpoint[*messages.RestoreState](table, messages.Restore)
	if err != nil {
		return messages.RestoreState{}, err
	}
	return *state, nil
}

// Restoration describes one restore of a backup.
type Restoration struct {
	// KeepTokens keeps users' tokens, browser sessions and join tokens valid.
	KeepTokens bool
	// Resume leaves jobs, triggers and nodes active instead of suspending them.
	Resume bool
	Now    messages.Time
	// LastEvent is the backup's latest event. LastEvent.Time approximates the time of the backup.
	LastEvent messages.Event
	// Salt is a random value that is unique to this restore.
	Salt string
	// LocalNodes are the nodes in the server's process, which have no credential that could have been revoked.
	LocalNodes []messages.NodeName
}

// BuildRecords returns the records that convert the contents of backup to the state of a new cluster. Appending the
// records is idempotent, so an interrupted restore can be retried.
func (r *Restoration) BuildRecords(backup Table) ([]messages.Record, error) {
	previousState, err := ReadRestoreState(backup)
	if err != nil {
		return nil, err
	}
	appIndex, err := readCheckpoint[*messages.AppIndex](backup, messages.Apps)
	if err != nil {
		return nil, err
	}
	backupAge := max(0, r.Now.Sub(cmp.Or(r.LastEvent.Time, r.Now)))
	state := messages.RestoreState{
		RestoreTime: r.Now, JobIDFloor: computeJobIDFloor(appIndex.LastID, backupAge), MasterSalt: r.Salt, JoinSalt: r.Salt,
		BackupTime: r.Now.Add(-backupAge),
	}
	if r.Resume {
		state.ResumeTime = r.Now
	} else {
		state.SuspendedActors, err = r.listActorsToSuspend(backup)
	}
	if err != nil {
		return nil, err
	}

	artifacts, err := SelectBackupArtifacts(backup)
	if err != nil {
		return nil, err
	}
	records := []messages.Record{messages.NewRecord(messages.OpCheckpoint, messages.Artifacts, artifacts)}
	if r.KeepTokens {
		state.JoinSalt = previousState.JoinSalt
	} else {
		records = append(records,
			messages.Record{Op: messages.OpDelete, Key: messages.UserTokenStore},
			messages.Record{Op: messages.OpDelete, Key: messages.BrowserSessions})
	}
	event := messages.Event{
		Sequence: computeEventSequenceFloor(r.LastEvent.Sequence, backupAge), Time: r.Now, Kind: "cluster_restored",
		Message: fmt.Sprintf("keep_tokens=%t resume=%t; job ids continue after %s", r.KeepTokens, r.Resume, state.JobIDFloor),
	}
	return append(records,
		// This entry reserves JobIDFloor, so the next job id is JobIDFloor+1.
		messages.NewRecord(messages.OpChange, messages.Apps, &messages.AppIndexEntry{ID: state.JobIDFloor, IsIDOnly: true}),
		messages.NewRecord(messages.OpCheckpoint, messages.Restore, &state),
		messages.NewRecord(messages.OpEvent, messages.Restore, &event),
	), nil
}

// listActorsToSuspend returns the addresses of the backup's live jobs, triggers and links, in ascending order.
func (r *Restoration) listActorsToSuspend(backup Table) ([]messages.Address, error) {
	credentials, err := readCheckpoint[*messages.NodeCredentialList](backup, messages.NodeCredentials)
	if err != nil {
		return nil, err
	}
	addresses := map[messages.Address]bool{}
	// A node that has joined and never reported has a credential but no link.
	for _, credential := range credentials.Credentials {
		addresses[credential.Name.Link()] = true
	}
	for _, key := range backup.Keys() {
		startsWork := key.Kind == messages.KindApp || key.Kind == messages.KindLink || key.Kind == messages.KindTrigger
		if startsWork && !key.IsParent() && !key.IsDeletedTriggerMonitor() {
			addresses[key] = true
		}
	}
	for _, name := range r.LocalNodes {
		delete(addresses, name.Link())
	}
	return slices.SortedFunc(maps.Keys(addresses), messages.Address.Compare), nil
}
