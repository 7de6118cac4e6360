package journal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// ErrResigned is the Err of a term that ended through Resign.
var ErrResigned = errors.New("the server is stopping")

// Term is one server's period as the active server. It implements actors.Journal.
type Term struct {
	replica    *Replica
	leadership Leadership
	startTime  time.Time
	// hadFreeSpace is set if the disk had free space when the term began. Low disk space ends the term only if
	// hadFreeSpace is set; otherwise leadership would alternate indefinitely between servers with full disks.
	hadFreeSpace bool

	mu    sync.Mutex
	queue []appendRequest
	// sendTime is when the commit in flight was first sent, or zero. stallCause is the error of the latest attempt to
	// store that commit.
	sendTime   time.Time
	stallCause error

	queueSignal     chan struct{}
	snapshotCommits chan snapshotCommit
	resignSignal    chan struct{}
	resignTerm      func()

	// confirmationTime is when this term was last confirmed to be the only active term.
	confirmationTime time.Time
	// storedAfter is when the latest stored commit was sent, relative to startTime. No successor existed at that time.
	storedAfter     atomic.Int64
	isSnapshotting  atomic.Bool
	snapshotWorkers sync.WaitGroup
	latency         latencyRecorder

	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
}

// appendRequest contains the arguments of one call of Append.
type appendRequest struct {
	records  []messages.Record
	onCommit func()
}

// snapshotCommit is a commit of a snapshot, which is interleaved with the actors' commits.
type snapshotCommit struct {
	kind           commitKind
	payload        []byte
	storedSequence chan<- Sequence
}

func (r *Replica) beginTerm() *Term {
	t := &Term{
		replica: r, leadership: r.state.Epoch.toLeadership(), startTime: time.Now(), hadFreeSpace: r.HasFreeSpace(),
		confirmationTime: time.Now(),
		queueSignal:      make(chan struct{}, 1), snapshotCommits: make(chan snapshotCommit),
		resignSignal: make(chan struct{}),
		done:         make(chan struct{}),
	}
	t.resignTerm = sync.OnceFunc(func() { close(t.resignSignal) })
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	r.mu.Lock()
	r.term, r.lastErr = t, nil
	r.mu.Unlock()
	go func() {
		t.cancel(t.run())
		t.snapshotWorkers.Wait()
		r.mu.Lock()
		r.term, r.lastErr = nil, t.stallCause
		r.mu.Unlock()
		close(t.done)
	}()
	return t
}

// Leadership returns the term's epoch, server address and start time.
func (t *Term) Leadership() Leadership { return t.leadership }

// Epoch returns the term's epoch, which is greater than the epoch of every earlier term.
func (t *Term) Epoch() messages.Epoch { return t.leadership.Epoch }

// Keys returns the addresses of the actors that have records, in ascending order.
func (t *Term) Keys() []messages.Address {
	t.replica.mu.RLock()
	keys := slices.Collect(maps.Keys(t.replica.state.table.keys))
	t.replica.mu.RUnlock()
	slices.SortFunc(keys, messages.Address.Compare)
	return keys
}

// Load returns a key's durable records.
func (t *Term) Load(key messages.Address) []messages.Record { return t.replica.loadRecords(key) }

// Append stores records atomically, and then calls onCommit. The caller must not modify records after the call.
func (t *Term) Append(records []messages.Record, onCommit func()) {
	t.mu.Lock()
	t.queue = append(t.queue, appendRequest{records, onCommit})
	t.mu.Unlock()
	t.signalCommitLoop()
}

func (t *Term) signalCommitLoop() {
	select {
	case t.queueSignal <- struct{}{}:
	default:
	}
}

// CheckWritable returns a Failure if new work must be rejected now, or nil. The code is CodeLimit for a full disk, and
// CodeUnavailable if another server or a later attempt may succeed.
func (t *Term) CheckWritable() error {
	if err := t.Err(); err != nil {
		return messages.Fail(messages.CodeUnavailable, "the leadership term of server %s has ended: %v; "+
			"retry the request", t.replica.options.Address, err)
	}
	if err := t.replica.CheckFreeSpace(minFreeBytesForNewWork); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stallCause != nil && time.Since(t.sendTime) > t.replica.tuning.lease {
		return t.replica.newUnavailableError(t.stallCause)
	}
	return nil
}

// IsConfirmedWithin reports whether any successor's term began less than limit ago. It is safe for concurrent use.
func (t *Term) IsConfirmedWithin(limit time.Duration) bool {
	return t.replica.options.IsSingleServer || time.Since(t.startTime)-time.Duration(t.storedAfter.Load()) < limit
}

// Done returns a channel that is closed when the term has ended, after the last done callback of Append.
func (t *Term) Done() <-chan struct{} { return t.done }

// Err returns the cause of the term's end, or nil while it is active.
func (t *Term) Err() error { return context.Cause(t.ctx) }

// Resign stores the queued records, releases the lease to a standby, and waits until the term has ended.
func (t *Term) Resign() {
	t.resignTerm()
	select {
	case <-t.done:
	case <-time.After(t.replica.tuning.getConfirmationTimeout()):
		t.cancel(ErrResigned)
		<-t.done
	}
}

func (t *Term) run() error {
	r := t.replica
	renewal := time.NewTicker(r.tuning.lease / 4)
	defer renewal.Stop()
	var buffer bytes.Buffer
	for {
		var err error
		select {
		case <-t.queueSignal:
			err = t.commitQueuedRecords(&buffer)
		case request := <-t.snapshotCommits:
			err = r.writeCommit(t.ctx, request.kind, request.payload, nil, t.appendCommitWithRetry)
			if err == nil {
				request.storedSequence <- r.state.Sequence
			}
		case <-renewal.C:
			err = t.renewLease()
		case <-t.resignSignal:
			return t.drainAndResign(&buffer)
		}
		if err != nil {
			return err
		}
		t.startSnapshotIfDue()
	}
}

// commitQueuedRecords stores the oldest append requests in t.queue, until their size reaches half the payload limit.
func (t *Term) commitQueuedRecords(buffer *bytes.Buffer) error {
	t.mu.Lock()
	requests := t.queue
	t.mu.Unlock()

	limit := t.replica.stream.getMaxPayload()
	buffer.Reset()
	if buffer.Cap() > 4*limit {
		*buffer = bytes.Buffer{}
	}
	batchSize, count := 0, 0
	for ; batchSize < len(requests) && buffer.Len() < limit/2; batchSize++ {
		for i := range requests[batchSize].records {
			appendRecord(buffer, &requests[batchSize].records[i])
		}
		count += len(requests[batchSize].records)
	}
	records := make([]messages.Record, 0, count)
	for _, request := range requests[:batchSize] {
		records = append(records, request.records...)
	}
	if len(records) > 0 {
		t.latency.start()
		if err := t.replica.writeRecords(t.ctx, buffer.Bytes(), records, t.appendCommitWithRetry); err != nil {
			return err
		}
		t.latency.stop()
	}
	for _, request := range requests[:batchSize] {
		request.onCommit()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.queue[:batchSize])
	t.queue = t.queue[batchSize:]
	if len(t.queue) > 0 {
		t.signalCommitLoop()
	}
	return nil
}

func (t *Term) renewLease() error {
	r := t.replica
	if err := r.history.CorruptionError(); err != nil {
		return err
	}
	if r.options.IsSingleServer {
		return t.checkConfirmation()
	}
	if t.hadFreeSpace {
		if spaceErr := r.CheckFreeSpace(minFreeBytesForNewWork); spaceErr != nil {
			return cmp.Or(r.writeCommit(t.ctx, kindResign, nil, nil, t.appendCommitWithRetry), spaceErr)
		}
	}
	if time.Since(t.confirmationTime) < r.tuning.lease/8 {
		return nil
	}
	return r.writeCommit(t.ctx, kindRecords, nil, nil, t.appendCommitWithRetry)
}

func (t *Term) drainAndResign(buffer *bytes.Buffer) error {
	for hasQueued := true; hasQueued && t.Err() == nil; {
		if err := t.commitQueuedRecords(buffer); err != nil {
			return err
		}
		t.mu.Lock()
		hasQueued = len(t.queue) > 0
		t.mu.Unlock()
	}
	if !t.replica.options.IsSingleServer {
		if err := t.replica.writeCommit(t.ctx, kindResign, nil, nil, t.appendCommitWithRetry); err != nil {
			return err
		}
	}
	return ErrResigned
}

// checkConfirmation returns an error if the term has been unconfirmed for longer than getConfirmationTimeout. It also
// compares wall-clock times, to detect a suspended machine.
//
// A single server needs no confirmation, and its term survives overload, which restarting every actor would worsen. Its
// term ends only after a pause longer than maxPause, during which the actors' deadlines may have passed.
func (t *Term) checkConfirmation() error {
	r, now := t.replica, time.Now()
	unconfirmedDuration := max(now.Sub(t.confirmationTime), now.Round(0).Sub(t.confirmationTime.Round(0)))
	switch {
	case !r.options.IsSingleServer && unconfirmedDuration > r.tuning.getConfirmationTimeout():
		return fmt.Errorf("the lease was not renewed for %s (limit %s)", unconfirmedDuration.Round(100*time.Millisecond),
			r.tuning.getConfirmationTimeout())
	case r.options.IsSingleServer && unconfirmedDuration > r.tuning.maxPause:
		return fmt.Errorf("process paused or wall clock jumped by %s (limit %s)", unconfirmedDuration.Round(time.Second),
			r.tuning.maxPause)
	case r.options.IsSingleServer:
		t.confirmationTime = now
	}
	return nil
}

// appendCommitWithRetry sends c until it is stored, or the term ends.
func (t *Term) appendCommitWithRetry(ctx context.Context, c commit, data []byte) error {
	r, sendTime := t.replica, time.Now()
	for {
		if err := t.checkConfirmation(); err != nil {
			return err
		}
		err := r.CheckFreeSpace(minFreeBytesForCommit)
		if err == nil {
			// A single attempt must not outlast the term.
			attemptCtx, cancel := context.WithTimeout(ctx, r.tuning.lease)
			err = r.stream.appendCommit(attemptCtx, c, data)
			cancel()
		}
		if errors.Is(err, errSequenceConflict) {
			t.setStallCause(sendTime, nil)
			return err
		}
		t.setStallCause(sendTime, err)
		if err == nil {
			if !r.options.IsSingleServer {
				t.confirmationTime = time.Now()
				t.storedAfter.Store(int64(sendTime.Sub(t.startTime)))
			}
			return nil
		}
		select {
		case <-time.After(r.tuning.lease / 40):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (t *Term) setStallCause(sendTime time.Time, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if cause != nil && t.stallCause == nil {
		t.replica.log.Warn("a commit is stalled; retrying", "cause", cause)
	}
	t.sendTime, t.stallCause = sendTime, cause
}
