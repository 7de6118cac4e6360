package artifact

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/heddle-scheduler/heddle/messages"
)

var errContentMissing = messages.Fail(messages.CodeNotFound,
	"the upload's content is missing from the store; submit the job again to upload it again")

// Reader reads one object with Read, ReadAt and Seek, and reports its Size. It buffers one chunk. It does not verify
// the digest, which is the task of the final consumer.
type Reader struct {
	*io.SectionReader
	release func()
}

// Close allows the collection of the object.
func (r *Reader) Close() error {
	r.release()
	return nil
}

// Open returns a reader of the content with digest, whichever user owns it, so the caller must authorize the access.
// ctx bounds the reads too. For an unknown digest the error is a *messages.Failure with CodeNotFound.
func (s *Store) Open(ctx context.Context, digest messages.ArtifactDigest) (*Reader, error) {
	id, err := s.options.Locate(ctx, digest)
	if err != nil {
		return nil, err
	}
	return s.OpenObject(ctx, id)
}

// OpenObject is Open for the object id.
func (s *Store) OpenObject(ctx context.Context, id messages.ObjectID) (*Reader, error) {
	release := s.markInUse(id)
	index, err := s.fetchChunkIndex(ctx, id)
	if err != nil {
		release()
		return nil, err
	}
	chunks := &chunkReader{index: index, fetchChunk: func(sequence uint64) ([]byte, error) {
		return s.fetchChunk(ctx, id, sequence)
	}}
	return &Reader{SectionReader: io.NewSectionReader(chunks, 0, index.byteCount), release: release}, nil
}

// CheckComplete returns an error with CodeNotFound unless every chunk of the object id is stored. JetStream discards
// the messages of a corrupt block file when it starts.
func (s *Store) CheckComplete(ctx context.Context, id messages.ObjectID) error {
	index, err := s.fetchChunkIndex(ctx, id)
	if err != nil {
		return err
	}
	counts, err := s.countMessages(ctx, getChunkSubject(id))
	if err == nil && counts[getChunkSubject(id)] < uint64(len(index.sequences)) {
		return errContentMissing
	}
	return err
}

func (s *Store) fetchChunkIndex(ctx context.Context, id messages.ObjectID) (*chunkIndex, error) {
	data, err := s.fetchFromLeader(ctx, getRequest{LastBySubject: getInfoSubject(id)})
	if err != nil {
		return nil, err
	}
	return decodeObjectInfo(data)
}

// getRequest is a message-get request of JetStream's API.
type getRequest struct {
	Sequence      uint64 `json:"seq,omitempty"`
	LastBySubject string `json:"last_by_subj,omitempty"`
}

func (r getRequest) encode() []byte {
	data, _ := json.Marshal(r)
	return data
}

// fetchChunk first asks any replica, whose response needs no decoding, and then the leader, because a replica may lag.
func (s *Store) fetchChunk(ctx context.Context, id messages.ObjectID, sequence uint64) ([]byte, error) {
	request := getRequest{Sequence: sequence}
	directCtx, cancel := context.WithTimeout(ctx, initialTimeout)
	defer cancel()
	reply, err := s.options.Conn.RequestWithContext(directCtx, "$JS.API.DIRECT.GET."+StreamName, request.encode())
	if err == nil && reply.Header.Get(jetstream.SubjectHeader) == getChunkSubject(id) {
		return reply.Data, nil
	}
	return s.fetchFromLeader(ctx, request)
}

func (s *Store) fetchFromLeader(ctx context.Context, request getRequest) (data []byte, err error) {
	err = callWithRetries(ctx, func(ctx context.Context) error {
		reply, err := s.options.Conn.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+StreamName, request.encode())
		if err != nil {
			return err
		}
		var response struct {
			Error   *jetstream.APIError
			Message struct{ Data []byte }
		}
		if err := json.Unmarshal(reply.Data, &response); err != nil {
			return err
		}
		if response.Error == nil {
			data = response.Message.Data
			return nil
		}
		code := response.Error.ErrorCode
		if code == jetstream.JSErrCodeMessageNotFound || code == jetstream.JSErrCodeStreamNotFound {
			return errContentMissing
		}
		return response.Error
	})
	return data, err
}

// chunkReader implements io.ReaderAt for offsets within an object.
type chunkReader struct {
	index      *chunkIndex
	fetchChunk func(sequence uint64) ([]byte, error)

	mu           sync.Mutex
	cachedChunk  []byte
	cachedNumber int64
}

func (r *chunkReader) ReadAt(buffer []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	length := 0
	for length < len(buffer) {
		position := offset + int64(length)
		if err := r.loadChunk(position / r.index.chunkBytes); err != nil {
			return length, err
		}
		length += copy(buffer[length:], r.cachedChunk[position%r.index.chunkBytes:])
	}
	return length, nil
}

func (r *chunkReader) loadChunk(number int64) error {
	if r.cachedChunk != nil && r.cachedNumber == number {
		return nil
	}
	chunk, err := r.fetchChunk(r.index.sequences[number])
	if err != nil {
		return err
	}
	expectedBytes := min(r.index.chunkBytes, r.index.byteCount-number*r.index.chunkBytes)
	if int64(len(chunk)) != expectedBytes {
		return fmt.Errorf("chunk %d of the upload has %d bytes; expected %d", number, len(chunk), expectedBytes)
	}
	r.cachedChunk, r.cachedNumber = chunk, number
	return nil
}
