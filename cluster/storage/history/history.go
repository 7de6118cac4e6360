// Package history stores ended jobs, events and resource usage on a server's disk. Every server populates its own copy
// by replaying the journal, and can rebuild that copy from the journal. It is internal.
package history

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// flushDelay is how long records are buffered to share a transaction. A query flushes the buffer immediately.
const flushDelay = 100 * time.Millisecond

// Sequence is a position in the journal.
type Sequence uint64

// Limits bound the size of a history. The oldest entries are evicted first.
type Limits struct {
	Jobs int
	// JobBytes bounds the total size of the encoded jobs. The latest job is retained regardless of its size.
	JobBytes int
	Events   int
}

// DefaultLimits are the limits that a server uses.
var DefaultLimits = Limits{Jobs: messages.MaxRetainedJobs, JobBytes: 512 << 20, Events: 200_000}

// Store is an open history. A query observes every call of Add that returned before the query began.
type Store struct {
	path   string
	limits Limits
	// discardCause is the corruption error that caused Open to replace the file, or nil.
	discardCause error

	// writeMutex is held for each write transaction, and while the file is replaced.
	writeMutex sync.Mutex

	mu             sync.Mutex
	database       *database
	pendingRecords []messages.Record
	// addedSequence is the latest sequence passed to Add; storedSequence is the latest on disk.
	addedSequence, storedSequence Sequence
	flushSignal                   chan struct{}
	corruptionErr                 error

	flushRequested chan struct{}
	closeContext   context.Context
	cancel         context.CancelFunc
	stopSignal     chan struct{}
}

// Open opens or creates the history at path. It replaces a corrupt file with an empty history.
func Open(path string, limits Limits) (*Store, error) {
	f, err := openFile(path)
	var discardCause error
	if errors.Is(err, ErrCorrupt) {
		discardCause = err
		f, err = createFile(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the history: %w", err)
	}
	s := &Store{
		path: path, limits: limits, discardCause: discardCause, database: f, addedSequence: f.totals.Applied,
		storedSequence: f.totals.Applied,
		flushSignal:    make(chan struct{}), flushRequested: make(chan struct{}, 1), stopSignal: make(chan struct{}),
	}
	s.closeContext, s.cancel = context.WithCancel(context.Background())
	go s.runFlushLoop()
	return s, nil
}

// DiscardCause returns the corruption error that caused Open to replace the file with an empty history, or nil.
func (s *Store) DiscardCause() error { return s.discardCause }

// IsHistoryOp reports whether records with op belong in the history.
func IsHistoryOp(op messages.Op) bool {
	return op == messages.OpArchive || op == messages.OpEvent || op == messages.OpUsage
}

// Add buffers the history records of the commit at sequence, without waiting for the disk. It ignores a commit that was
// already added.
func (s *Store) Add(sequence Sequence, records []messages.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sequence <= s.addedSequence {
		return
	}
	s.addedSequence = sequence
	previousCount := len(s.pendingRecords)
	for i := range records {
		if IsHistoryOp(records[i].Op) {
			s.pendingRecords = append(s.pendingRecords, records[i])
		}
	}
	if len(s.pendingRecords) > previousCount {
		s.requestFlush()
	}
}

// Applied returns the sequence of the latest added commit.
func (s *Store) Applied() Sequence {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addedSequence
}

// CorruptionError returns the first detected corruption, or nil. Replace, or the next Open, creates a new file.
func (s *Store) CorruptionError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.corruptionErr
}

// Flush blocks until all added records and the applied sequence are on disk.
func (s *Store) Flush() error { return s.flushPendingRecords(true) }

func (s *Store) flushPendingRecords(shouldFlushIfEmpty bool) error {
	s.mu.Lock()
	targetSequence, isBufferEmpty := s.addedSequence, len(s.pendingRecords) == 0
	s.mu.Unlock()
	if isBufferEmpty && !shouldFlushIfEmpty {
		return nil
	}

	s.writeMutex.Lock()
	defer s.writeMutex.Unlock()
	s.mu.Lock()
	f, records, addedSequence, storedSequence := s.database, s.pendingRecords, s.addedSequence, s.storedSequence
	s.mu.Unlock()
	if storedSequence >= targetSequence {
		return nil
	}
	if err := f.writeRecords(records, addedSequence, s.limits); err != nil {
		return s.recordCorruption(fmt.Errorf("cannot write the history: %w", err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingRecords, s.storedSequence = append([]messages.Record(nil), s.pendingRecords[len(records):]...), addedSequence
	s.notifyFlushWaiters()
	return nil
}

func (s *Store) notifyFlushWaiters() {
	close(s.flushSignal)
	s.flushSignal = make(chan struct{})
}

func (s *Store) requestFlush() {
	select {
	case s.flushRequested <- struct{}{}:
	default:
	}
}

func (s *Store) runFlushLoop() {
	defer close(s.stopSignal)
	for {
		select {
		case <-s.flushRequested:
		case <-s.closeContext.Done():
			return
		}
		select {
		case <-time.After(flushDelay):
		case <-s.closeContext.Done():
			return
		}
		if s.flushPendingRecords(false) != nil {
			s.requestFlush() // Retry, because disk space may be freed. Queries fail until a flush succeeds.
		}
	}
}

// recordCorruption saves err if it is ErrCorrupt, and removes the file so that the next start rebuilds it.
func (s *Store) recordCorruption(err error) error {
	if !errors.Is(err, ErrCorrupt) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.corruptionErr == nil {
		s.corruptionErr = errors.Join(fmt.Errorf("%s: %w; it is being rebuilt from the journal, so retry the request", s.path,
			err), removeFileIfExists(s.path))
	}
	return s.corruptionErr
}

// runQuery flushes the pending records, and then runs query.
func (s *Store) runQuery(query func(tables) error) error {
	if err := s.flushPendingRecords(false); err != nil {
		return messages.Fail(messages.CodeUnavailable, "%v", err)
	}
	return s.runQueryOnDisk(query)
}

// runQueryOnDisk runs query without flushing, so it observes only stored records.
func (s *Store) runQueryOnDisk(query func(tables) error) error {
	s.mu.Lock()
	f := s.database
	s.mu.Unlock()
	err := s.recordCorruption(f.runReadTransaction(query))
	if errors.Is(err, ErrCorrupt) {
		return messages.Fail(messages.CodeUnavailable, "%v", err)
	}
	return err
}

// Close flushes the pending records, and waits for running queries.
func (s *Store) Close() error {
	s.cancel()
	<-s.stopSignal
	return errors.Join(s.Flush(), s.database.db.Close())
}
