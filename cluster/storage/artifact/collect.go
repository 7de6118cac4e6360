package artifact

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/heddle-scheduler/heddle/messages"
)

// Collect deletes the objects that listRegistered omits, including the chunks of interrupted uploads, and returns their
// number. listRegistered must fail unless this server is active.
//
// The order of the steps makes this safe. An object that is stored at the first step and not in use at the second is
// either registered by the third, or can never be registered.
func (s *Store) Collect(
	ctx context.Context, listRegistered func(context.Context) ([]messages.ObjectID, error),
) (deletedCount int, err error) {
	subjects, err := s.countMessages(ctx, chunkSubjectPrefix+"*")
	if err != nil || len(subjects) == 0 {
		return 0, err
	}
	s.mu.Lock()
	retainedObjects := maps.Clone(s.useCounts)
	s.mu.Unlock()
	registeredIDs, err := listRegistered(ctx)
	if err != nil {
		return 0, err
	}
	for _, id := range registeredIDs {
		retainedObjects[id]++
	}
	for subject := range subjects {
		id := messages.ObjectID(strings.TrimPrefix(subject, chunkSubjectPrefix))
		if retainedObjects[id] > 0 || s.isProtected(id) {
			continue
		}
		if err := s.deleteObject(ctx, id); err != nil {
			return deletedCount, err
		}
		deletedCount++
	}
	return deletedCount, nil
}

func (s *Store) isProtected(id messages.ObjectID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pauseCount > 0 || s.useCounts[id] > 0
}

// PauseCollection protects every object that is registered at or after the call, until resume is called.
func (s *Store) PauseCollection() (resume func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pauseCount++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pauseCount--
	})
}

// RequestCollection signals CollectionRequests. It does not block.
func (s *Store) RequestCollection() {
	select {
	case s.collectionRequests <- struct{}{}:
	default:
	}
}

// CollectionRequests receives a value when an object may have become unreferenced.
func (s *Store) CollectionRequests() <-chan struct{} { return s.collectionRequests }

// countMessages returns the number of messages for each subject that matches filter.
func (s *Store) countMessages(ctx context.Context, filter string) (counts map[string]uint64, err error) {
	err = callWithRetries(ctx, func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, StreamName)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err == nil {
			counts = info.State.Subjects
		}
		return err
	})
	return counts, err
}

// deleteObject deletes the chunks last, so that Collect finds the remains of an interrupted deletion.
func (s *Store) deleteObject(ctx context.Context, id messages.ObjectID) error {
	return callWithRetries(ctx, func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, StreamName)
		if err != nil {
			return err
		}
		if err := stream.Purge(ctx, jetstream.WithPurgeSubject(getInfoSubject(id))); err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject(getChunkSubject(id)))
	})
}
