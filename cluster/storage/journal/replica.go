// Package journal stores the actors' records in one synced JetStream stream, and elects the active server. It is
// internal.
//
// Each server has a Replica, which replays the stream to maintain the table of live keys and the history. Every commit
// specifies its expected sequence, so only one of two concurrent writers succeeds; this provides fencing. The lease is
// advisory: a standby does not attempt to write while new commits arrive.
package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

// Lease is how long a standby waits after the latest commit before it takes over.
const Lease = 2 * time.Second

const historyFile = "history.db"

// Options configure a Replica.
type Options struct {
	// Conn should be dedicated to the journal, so that commits are not queued behind the actors' messages.
	Conn *nats.Conn
	// Dir is the server's data directory.
	Dir string
	// Address is the HOST:PORT at which clients connect to this server.
	Address string
	// Replicas is the replication factor of a new stream. Zero means one.
	Replicas int
	// IsExternal is set if the stream is stored on an external NATS cluster, and not on Heddle's servers.
	IsExternal bool
	// IsSingleServer is set if no other server can reach the stream, so there is no lease to wait for or renew.
	IsSingleServer bool
	// FinishRestore, if set, returns the records to append after a backup's records, before the cluster's first term.
	FinishRestore func(*RestoredBackup) ([]messages.Record, error)
	// RestoreArtifact stores the content of an artifact from a backup. It must be idempotent.
	RestoreArtifact func(context.Context, *messages.Artifact, io.Reader) error
	// CheckFormatUpgrade, if set, must return nil before this server appends to a journal of an earlier format.
	CheckFormatUpgrade func(context.Context) error
	Log                hclog.Logger
}

// tuning contains the parameters that only tests override.
type tuning struct {
	lease time.Duration
	// maxPause is the longest process pause that a single server's term survives.
	maxPause time.Duration
	// tableSnapshotBytes and fullSnapshotBytes are the minimum ReplayCost between two snapshots of each kind.
	tableSnapshotBytes, fullSnapshotBytes int64
	// fullSnapshotDelay is the minimum age of a term at its first full snapshot. The delay prevents a snapshot from
	// slowing startup, and prevents a crash loop from accumulating incomplete snapshots.
	fullSnapshotDelay time.Duration
	getFreeBytes      func(dir string) (int64, error)
}

// getPollInterval returns the delay between a standby's reads of the stream.
func (t *tuning) getPollInterval() time.Duration { return t.lease / 20 }

// getConfirmationTimeout returns the maximum duration of a term without confirmation. The term ends at this timeout
// even if no other server has become the leader, so that the actors do not misinterpret the outage as node failures.
func (t *tuning) getConfirmationTimeout() time.Duration { return 2 * t.lease }

// Replica is one server's copy of the state that results from replaying the journal.
type Replica struct {
	options   Options
	tuning    tuning
	log       hclog.Logger
	processID string
	stream    stream
	history   *history.Store
	// watermark is the open watermarkFile of a single server, and otherwise nil.
	watermark *os.File
	// isLoaded is set once state has been initialized, from a snapshot or as empty.
	isLoaded bool
	// backupDigest is the digest of the staged backup, once it has been validated.
	backupDigest   string
	warningLimiter rate.Sometimes
	// loggedEpoch is the latest epoch number for which "standing by" was logged.
	loggedEpoch uint64

	// mu guards the fields below. Only one goroutine writes at a time, first Lead's and then the term's, and that
	// goroutine may read the fields without mu.
	mu             sync.RWMutex
	state          replayState
	lastCommitTime time.Time
	lastErr        error
	term           *Term
}

// Open opens the files in the data directory. It does not wait for NATS.
func Open(options Options) (*Replica, error) {
	if options.Log == nil {
		options.Log = hclog.NewNullLogger()
	}
	js, err := jetstream.New(options.Conn)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, err
	}
	store, err := history.Open(filepath.Join(options.Dir, historyFile), history.DefaultLimits)
	if err != nil {
		return nil, err
	}
	if cause := store.DiscardCause(); cause != nil {
		options.Log.Warn("replaced an unreadable history with an empty one, which the journal fills again", "cause", cause)
	}
	var watermark *os.File
	if options.IsSingleServer {
		watermark, err = openWatermark(options.Dir)
		if err != nil {
			return nil, errors.Join(err, store.Close())
		}
	}
	return &Replica{
		options: options, log: options.Log, processID: rand.Text(),
		stream: stream{conn: options.Conn, js: js, useMaxTimeout: options.IsSingleServer}, history: store,
		watermark: watermark, lastCommitTime: time.Now(), warningLimiter: rate.Sometimes{Interval: 30 * time.Second},
		tuning: tuning{lease: Lease, maxPause: time.Minute, tableSnapshotBytes: 4 << 20, fullSnapshotBytes: 32 << 20,
			fullSnapshotDelay: 2 * time.Second, getFreeBytes: getFreeBytes},
	}, nil
}

// History returns the store of ended jobs, events and usage. It is complete while this server is the leader.
func (r *Replica) History() *history.Store { return r.history }

// Leader returns the active server, which may be this server. If no server is active, it returns a Failure with the
// cause.
func (r *Replica) Leader() (Leadership, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	epoch := r.state.Epoch
	isHeldByOther := epoch.ProcessID != r.processID && !epoch.IsRestoring && !r.isLeaseAvailable()
	switch {
	case r.term != nil || isHeldByOther:
		return epoch.toLeadership(), nil
	case r.lastErr != nil:
		return Leadership{}, r.newUnavailableError(r.lastErr)
	case epoch.IsRestoring:
		return Leadership{}, messages.Fail(messages.CodeUnavailable, "the cluster is being restored from a backup; retry the request")
	}
	return Leadership{}, messages.Fail(messages.CodeUnavailable, "no server is active yet; retry the request")
}

func (r *Replica) isLeaseAvailable() bool {
	isOwnLease := r.state.Epoch.ProcessID == r.processID
	isExpired := time.Since(r.lastCommitTime) >= r.tuning.lease
	return r.options.IsSingleServer || r.state.Sequence == 0 || r.state.hasResigned || isOwnLease || isExpired
}

// updateLease renews the lease for a commit that was just applied. The caller must hold mu.
//
// NATS makes a dead server's last commit readable only once it has elected a new stream leader, so that commit is no
// evidence of a live writer. A term ends if it stores nothing for its confirmation timeout. The first commit after such
// a gap therefore leaves the lease expired, unless it begins a term, and a second commit renews it.
func (r *Replica) updateLease(kind commitKind) {
	now := time.Now()
	// The previous commit was observed up to one poll interval after it was stored.
	isAfterGap := now.Sub(r.lastCommitTime) > r.tuning.getConfirmationTimeout()-r.tuning.getPollInterval()
	r.lastCommitTime = now
	if isAfterGap && kind != kindEpoch {
		r.lastCommitTime = now.Add(-r.tuning.lease)
	}
}

// newUnavailableError converts the cause of a stalled journal to a Failure with CodeUnavailable.
func (r *Replica) newUnavailableError(cause error) error {
	if failure, found := errors.AsType[*messages.Failure](cause); found {
		return messages.Fail(messages.CodeUnavailable, "%s", failure.Message)
	}
	if r.options.Replicas > 1 && !errors.Is(cause, ErrCorrupt) {
		serverKind := "servers"
		if r.options.IsExternal {
			serverKind = "NATS servers"
		}
		return messages.Fail(messages.CodeUnavailable,
			"changes cannot be stored, because the journal has no majority: "+
				"%d of its %d %s must be running and connected (all of them at the first start): %v; "+
				"start the other servers, or retry after the leader election",
			r.options.Replicas/2+1, r.options.Replicas, serverKind, cause)
	}
	return messages.Fail(messages.CodeUnavailable,
		"changes cannot be stored, because the journal cannot be written (%v); see the server's log", cause)
}

// Lead replays the journal until this server becomes the active server. Call Lead again when the term ends. Lead
// retries transient errors, which Leader reports. Any returned error other than ctx.Err() is fatal for the server.
func (r *Replica) Lead(ctx context.Context) (*Term, error) {
	var lastHealthyTime time.Time
	for {
		term, err := r.tryAcquireLeadership(ctx)
		switch {
		case term != nil:
			return term, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, errSequenceConflict):
			continue
		case errors.Is(err, errBackupMismatch), errors.Is(err, errInvalidBackup), errors.Is(err, nats.ErrConnectionClosed):
			return nil, err
		case errors.Is(err, ErrNewerFormat):
			return nil, wrapFatalError(err)
		case !errors.Is(err, ErrCorrupt) || lastHealthyTime.IsZero():
			lastHealthyTime = time.Now()
		}
		// With several servers, a purge or a deposed stream replica can briefly appear as corruption.
		if errors.Is(err, ErrCorrupt) && (r.options.IsSingleServer || time.Since(lastHealthyTime) > 8*r.tuning.lease) {
			return nil, wrapFatalError(err)
		}
		r.recordStatus(err)
		select {
		case <-time.After(r.tuning.getPollInterval()):
		case <-ctx.Done():
		}
	}
}

// wrapFatalError adds the remedy to an error that stops the server.
func wrapFatalError(err error) error {
	switch {
	case errors.Is(err, ErrNewerFormat):
		return fmt.Errorf("the journal was %w; upgrade this server", err)
	case errors.Is(err, ErrCorrupt):
		return fmt.Errorf("the journal is %w; replace this server if the others are healthy, "+
			"or else use `heddle restore` with a backup and an empty data directory", err)
	}
	return fmt.Errorf("cannot read the journal: %w", err)
}

func (r *Replica) recordStatus(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastErr = err
	epoch := r.state.Epoch
	switch {
	case err != nil && (r.options.IsSingleServer || time.Since(r.lastCommitTime) > r.tuning.lease):
		r.warningLimiter.Do(func() { r.log.Warn(r.newUnavailableError(err).Error()) })
	case err == nil && !r.isLeaseAvailable() && r.loggedEpoch != epoch.Number:
		r.loggedEpoch = epoch.Number
		r.log.Info("standing by", "active", epoch.Address, "epoch", epoch.Number)
	}
}

// Close resigns the current term, if any, and closes the history. Lead must have returned.
func (r *Replica) Close() error {
	r.mu.RLock()
	term := r.term
	r.mu.RUnlock()
	if term != nil {
		term.Resign()
	}
	if r.watermark != nil {
		r.watermark.Close()
	}
	return r.history.Close()
}
