package journal

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/heddle-scheduler/heddle/messages"
)

// tryAcquireLeadership replays new commits, and begins a term if the lease is available.
func (r *Replica) tryAcquireLeadership(ctx context.Context) (*Term, error) {
	if err := r.replayNewCommits(ctx); err != nil {
		return nil, err
	}
	backupDigest, err := r.checkStagedBackup()
	if err != nil || !r.isLeaseAvailable() {
		return nil, err
	}
	if err := r.CheckFreeSpace(r.getMinFreeBytesToLead()); err != nil {
		return nil, err
	}
	if r.state.Sequence < r.history.Applied() {
		return nil, r.resolveGap(ctx)
	}
	if r.state.Sequence > 0 && r.state.format < Format && r.options.CheckFormatUpgrade != nil {
		if err := r.options.CheckFormatUpgrade(ctx); err != nil {
			return nil, err
		}
	}
	if r.state.Epoch.IsRestoring || (r.state.Sequence == 0 && backupDigest != "") {
		if err := r.restoreBackup(ctx, backupDigest); err != nil {
			return nil, err
		}
	}
	err = r.appendEpoch(ctx, r.state.Epoch.BackupDigest, false)
	if errors.Is(err, errCommitNotFound) || errors.Is(err, errSequenceConflict) {
		return nil, r.resolveGap(ctx)
	} else if err != nil {
		return nil, err
	}
	if _, err := r.checkStagedBackup(); err != nil {
		return nil, err
	}
	return r.beginTerm(), nil
}

func (r *Replica) replayNewCommits(ctx context.Context) error {
	if corruption := r.history.CorruptionError(); corruption != nil {
		r.log.Error("rebuilding the history from the journal", "cause", corruption)
		if err := r.history.Replace(0, func() (messages.Record, error) { return messages.Record{}, io.EOF }); err != nil {
			return err
		}
		r.isLoaded = false
	}
	if !r.isLoaded {
		if err := r.loadInitialState(ctx); err != nil {
			return err
		}
	}
	for {
		commits, err := r.stream.readCommits(ctx, r.state.Sequence+1)
		if len(commits) == 0 {
			return err
		}
		for _, c := range commits {
			if c.sequence != r.state.Sequence+1 {
				return r.resolveGap(ctx)
			}
			if err := r.replayCommit(c.sequence, c.data); err != nil {
				return err
			}
		}
		// A standby may lag behind a busy leader: Lead polls again after lease/20, and reads a larger batch.
		if len(commits) < maxReadCount/16 && r.state.Sequence >= r.history.Applied() && !r.isLeaseAvailable() &&
			!isLargeBatch(commits) {
			return nil
		}
	}
}

func isLargeBatch(commits []rawCommit) bool {
	size := 0
	for _, c := range commits {
		size += len(c.data)
	}
	return size > maxReadBytes/2
}

// loadInitialState creates the stream if the cluster is new, and otherwise loads the latest usable snapshot.
func (r *Replica) loadInitialState(ctx context.Context) error {
	_, _, err := r.stream.fetchBounds(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if maxApplied := r.history.Applied(); maxApplied > 0 {
			return newCorruptionError("its stream is missing, though this server has applied %d commits", maxApplied)
		}
		err = r.CheckFreeSpace(minFreeBytesForCommit)
		if err == nil {
			err = r.stream.createStream(ctx, max(1, r.options.Replicas))
		}
	}
	if err != nil {
		return err
	}
	state, err := r.loadSnapshot(ctx)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state, r.lastCommitTime, r.isLoaded = state, time.Now(), true
	return nil
}

// resolveGap queries the stream's leader when an expected next commit could not be read. It returns errSequenceConflict
// if more commits are now readable.
func (r *Replica) resolveGap(ctx context.Context) error {
	nextSequence := r.state.Sequence + 1
	firstSequence, lastSequence, err := r.stream.fetchBounds(ctx)
	maxApplied := max(r.state.Sequence, r.history.Applied())
	switch {
	case err != nil:
		return err
	case lastSequence < maxApplied:
		return newCorruptionError("it ends at commit %d, though this server has applied commit %d", lastSequence, maxApplied)
	case lastSequence < nextSequence:
		return nil
	case firstSequence > nextSequence:
		if err := r.loadInitialState(ctx); err != nil {
			return err
		}
		if r.state.Sequence+1 < firstSequence {
			return newCorruptionError("commits %d to %d are missing", r.state.Sequence+1, firstSequence-1)
		}
		return errSequenceConflict
	}
	_, data, err := r.stream.fetchCommit(ctx, getRequest{Sequence: nextSequence})
	if errors.Is(err, errCommitNotFound) {
		return newCorruptionError("commit %d is missing", nextSequence)
	} else if err != nil {
		return err
	}
	if err := r.replayCommit(nextSequence, data); err != nil {
		return err
	}
	return errSequenceConflict
}

// appendEpoch appends the next epoch record, which fences off every earlier writer.
func (r *Replica) appendEpoch(ctx context.Context, backupDigest string, isRestoring bool) error {
	nextEpoch := epochRecord{
		Cluster: r.state.Epoch.Cluster, Number: r.state.Epoch.Number +
			1, Address: r.options.Address, StartTime: time.Now().UTC(),
		ProcessID: r.processID, BackupDigest: backupDigest, IsRestoring: isRestoring,
	}
	if nextEpoch.Cluster == 0 {
		nextEpoch.Cluster = 1 + rand.N[messages.ClusterID](math.MaxUint32)
	}
	return r.writeCommit(ctx, kindEpoch, encodeJSON(nextEpoch), nil, r.stream.appendCommit)
}

// appendFunc durably stores one encoded commit.
type appendFunc func(context.Context, commit, []byte) error

// writeCommit stores the next commit with appendCommit, and applies it.
func (r *Replica) writeCommit(ctx context.Context, k commitKind, payload []byte, records []messages.Record, appendCommit appendFunc) error {
	c := commit{kind: k, sequence: r.state.Sequence + 1, previousChecksum: r.state.Checksum, payload: payload}
	data := c.encode()
	if err := appendCommit(ctx, c, data); err != nil {
		return err
	}
	r.writeWatermark(c.sequence)
	return r.applyCommit(c, records)
}

// writeRecords stores payload, which is the encoding of records, in as many commits as the payload limit requires.
func (r *Replica) writeRecords(ctx context.Context, payload []byte, records []messages.Record, appendCommit appendFunc) error {
	for limit := r.stream.getMaxPayload(); len(payload) > limit; payload = payload[limit:] {
		if err := r.writeCommit(ctx, kindFragment, payload[:limit], nil, appendCommit); err != nil {
			return err
		}
	}
	return r.writeCommit(ctx, kindRecords, payload, records, appendCommit)
}
