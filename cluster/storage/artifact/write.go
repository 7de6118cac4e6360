package artifact

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/heddle-scheduler/heddle/messages"
)

// headerAllowance is the part of NATS's payload limit that is reserved for a chunk's headers.
const headerAllowance = 1024

// PutObject stores content as a new object, and calls register once the object is durable. Collect ignores the object
// until register returns, and afterwards deletes it unless the registry lists it. Put returns an error from content
// unchanged.
func (s *Store) PutObject(ctx context.Context, content io.Reader, register func(Object) error) error {
	id := generateObjectID()
	// A failed upload leaves chunks, and a successful one may replace or evict other objects.
	defer s.RequestCollection()
	defer s.markInUse(id)()
	object, err := s.writeObject(ctx, id, content)
	if err != nil {
		return err
	}
	return register(object)
}

// RestoreObject stores content under the id that it had in a backup, unless an earlier call has completed. Collect must
// not run concurrently.
func (s *Store) RestoreObject(ctx context.Context, id messages.ObjectID, content io.Reader) error {
	if err := s.CreateBucket(ctx); err != nil {
		return err
	}
	err := s.CheckComplete(ctx, id)
	if errors.Is(err, errContentMissing) {
		_, err = s.writeObject(ctx, id, content)
	}
	return err
}

// writeObject keeps one chunk in flight while it reads the next one, so chunks are stored in order despite retries.
func (s *Store) writeObject(ctx context.Context, id messages.ObjectID, content io.Reader) (Object, error) {
	if err := s.CreateBucket(ctx); err != nil {
		return Object{}, err
	}
	index := &chunkIndex{chunkBytes: min(maxChunkBytes, s.options.Conn.MaxPayload()-headerAllowance)}
	buffers := [2][]byte{make([]byte, index.chunkBytes), make([]byte, index.chunkBytes)}
	contentHash := sha256.New()
	// writeID makes the message ids differ from those of an earlier Restore of the same object.
	writeID := generateObjectID()
	var publisher errgroup.Group
	for chunkNumber, isLast := 0, false; !isLast; chunkNumber++ {
		chunk, readErr := readChunk(content, buffers[chunkNumber%len(buffers)])
		contentHash.Write(chunk)
		index.byteCount += int64(len(chunk))
		isLast = errors.Is(readErr, io.EOF)
		if err := publisher.Wait(); err != nil {
			return Object{}, err
		}
		if readErr != nil && !isLast {
			return Object{}, readErr
		}
		// An empty object has one empty chunk, because Collect finds objects by their chunks.
		if len(chunk) > 0 || chunkNumber == 0 {
			publisher.Go(func() error {
				sequence, err := s.publishMessage(ctx, getChunkSubject(id), fmt.Sprint(writeID, ".", chunkNumber),
					chunk)
				index.sequences = append(index.sequences, sequence)
				return err
			})
		}
	}
	if err := publisher.Wait(); err != nil {
		return Object{}, err
	}
	info, err := encodeObjectInfo(id, index, contentHash)
	if err == nil {
		_, err = s.publishMessage(ctx, getInfoSubject(id), string(writeID), info)
	}
	digest := messages.ArtifactDigest(hex.EncodeToString(contentHash.Sum(nil)))
	return Object{ID: id, Digest: digest, ByteCount: index.byteCount}, err
}

// readChunk fills buffer. Unlike io.ReadFull, it distinguishes the end of content from an io.ErrUnexpectedEOF that
// content returns, as a truncated HTTP body does.
func readChunk(content io.Reader, buffer []byte) (chunk []byte, err error) {
	length := 0
	for length < len(buffer) && err == nil {
		var count int
		count, err = content.Read(buffer[length:])
		length += count
	}
	return buffer[:length], err
}

// publishMessage stores data durably, and returns its sequence. JetStream deduplicates retries by messageID.
func (s *Store) publishMessage(ctx context.Context, subject, messageID string, data []byte) (uint64, error) {
	select {
	case s.chunkSlots <- struct{}{}:
		defer func() { <-s.chunkSlots }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if s.options.CheckSpace != nil {
		if err := s.options.CheckSpace(); err != nil {
			return 0, err
		}
	}
	var sequence uint64
	err := callWithRetries(ctx, func(ctx context.Context) error {
		ack, err := s.js.Publish(ctx, subject, data, jetstream.WithMsgID(messageID), jetstream.WithRetryAttempts(0))
		if err == nil {
			sequence = ack.Sequence
		}
		return err
	})
	return sequence, err
}
