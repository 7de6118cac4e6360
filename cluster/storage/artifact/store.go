// Package artifact stores the content of uploads in a JetStream object store. The artifact registry, an actor, maps
// each digest to an object and decides which objects are retained. It is internal.
//
// The package uses the object store's stream and message format, but not the client library's Put and Get: Put buffers
// thousands of unacknowledged chunks, and Get needs a consumer and cannot seek.
package artifact

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	bucketName = "HEDDLE_ARTIFACTS"
	// StreamName is the object store's name in JetStream.
	StreamName         = "OBJ_" + bucketName
	chunkSubjectPrefix = "$O." + bucketName + ".C."
	infoSubjectPrefix  = "$O." + bucketName + ".M."

	maxChunkBytes = 512 << 10
	// maxChunksInFlight bounds the unacknowledged chunks of all uploads, and so the delay that they add to a journal
	// commit, which uses the same routes and disks.
	maxChunksInFlight = 4

	// A request's timeout starts at initialTimeout and doubles with each attempt. retryTimeout bounds all attempts, and
	// exceeds the duration of a leader election.
	initialTimeout = time.Second
	retryTimeout   = 30 * time.Second
	retryDelay     = 100 * time.Millisecond
)

// Options configures a Store.
type Options struct {
	// Conn should not be the journal's connection, on which chunks would delay commits.
	Conn     *nats.Conn
	Replicas int
	// Locate returns the object that stores the content with digest.
	Locate func(ctx context.Context, digest messages.ArtifactDigest) (messages.ObjectID, error)
	// CheckSpace, if set, is called before each chunk is written. An error aborts the upload.
	CheckSpace func() error
}

// Store reads and writes objects. It is safe for concurrent use.
type Store struct {
	options      Options
	js           jetstream.JetStream
	bucketExists atomic.Bool
	// chunkSlots is a semaphore with one element for each chunk in flight.
	chunkSlots chan struct{}
	// collectionRequests has an element if Collect should run soon.
	collectionRequests chan struct{}

	mu sync.Mutex
	// useCounts counts the readers and writers of each object in this process.
	useCounts map[messages.ObjectID]int
	// pauseCount counts the calls of PauseCollection that are in effect.
	pauseCount int
}

// Object describes stored content.
type Object struct {
	ID        messages.ObjectID
	Digest    messages.ArtifactDigest
	ByteCount int64
}

// NewStore returns a store. It performs no I/O.
func NewStore(options Options) *Store {
	js, _ := jetstream.New(options.Conn) // jetstream.New fails only for invalid options.
	return &Store{
		options: options, js: js, useCounts: map[messages.ObjectID]int{},
		chunkSlots: make(chan struct{}, maxChunksInFlight), collectionRequests: make(chan struct{}, 1),
	}
}

// CreateBucket creates the object store unless it exists. Put calls it too.
func (s *Store) CreateBucket(ctx context.Context) error {
	if s.bucketExists.Load() {
		return nil
	}
	err := callWithRetries(ctx, func(ctx context.Context) error {
		_, err := s.js.Stream(ctx, StreamName)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err = s.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
				Bucket: bucketName, Storage: jetstream.FileStorage, Replicas: s.options.Replicas,
			})
		}
		return err
	})
	if err == nil {
		s.bucketExists.Store(true)
	}
	return err
}

// markInUse protects the object id from Collect until release is called.
func (s *Store) markInUse(id messages.ObjectID) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.useCounts[id]++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.useCounts[id]--
		if s.useCounts[id] == 0 {
			delete(s.useCounts, id)
		}
	})
}

func generateObjectID() messages.ObjectID { return messages.ObjectID(rand.Text()) }

func getChunkSubject(id messages.ObjectID) string { return chunkSubjectPrefix + string(id) }

func getInfoSubject(id messages.ObjectID) string {
	return infoSubjectPrefix + base64.URLEncoding.EncodeToString([]byte(id))
}

// callWithRetries repeats the idempotent request until it succeeds or returns a *messages.Failure, for at most
// retryTimeout.
func callWithRetries(ctx context.Context, request func(context.Context) error) error {
	deadline := time.Now().Add(retryTimeout)
	for timeout := initialTimeout; ; {
		attemptCtx, cancel := context.WithTimeout(ctx, timeout)
		err := request(attemptCtx)
		cancel()
		if _, isFinal := errors.AsType[*messages.Failure](err); err == nil || isFinal {
			return err
		}
		if time.Now().After(deadline) {
			return messages.Fail(messages.CodeUnavailable, "the upload store is unavailable: %v", err)
		}
		if errors.Is(err, context.DeadlineExceeded) {
			timeout *= 2
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryDelay):
		}
	}
}
