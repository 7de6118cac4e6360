package journal

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// A backup ends with the content of artifacts, in records that never enter the journal. Each artifact is one record
// with opArtifact and an Artifact, followed by records with opArtifactChunk and raw content.
const (
	opArtifact messages.Op = 100 + iota
	opArtifactChunk

	artifactChunkBytes = 512 << 10
)

// ArtifactVisitor consumes the content of one artifact.
type ArtifactVisitor func(artifact *messages.Artifact, content io.Reader) error

// ArtifactExporter calls visit for each artifact that a backup of table must contain.
type ArtifactExporter func(table BackupTable, visit ArtifactVisitor) error

// BackupTable contains the live actors' records as of a backup.
type BackupTable map[messages.Address][]messages.Record

// Keys lists the actors that have records.
func (t BackupTable) Keys() []messages.Address { return slices.Collect(maps.Keys(t)) }

// Load returns a key's records.
func (t BackupTable) Load(key messages.Address) []messages.Record { return t[key] }

func emitArtifact(artifact *messages.Artifact, content io.Reader, emitRecord func(messages.Record) error) error {
	if err := emitRecord(messages.NewRecord(opArtifact, messages.Artifacts, artifact)); err != nil {
		return err
	}
	buffer := make([]byte, min(artifactChunkBytes, artifact.ByteCount))
	for remainingBytes := artifact.ByteCount; remainingBytes > 0; remainingBytes -= int64(len(buffer)) {
		buffer = buffer[:min(remainingBytes, int64(len(buffer)))]
		if _, err := io.ReadFull(content, buffer); err != nil {
			return err
		}
		if err := emitRecord(messages.Record{Op: opArtifactChunk, Body: buffer}); err != nil {
			return err
		}
	}
	return nil
}

// readArtifact passes the artifact that begins with header to visit, and verifies its digest. It calls beforeChunk
// before it reads each chunk.
func (i *imageReader) readArtifact(header messages.Record, visit ArtifactVisitor, beforeChunk func() error) error {
	var artifact messages.Artifact
	if err := artifact.Unmarshal(header.Body); err != nil {
		return newCorruptionError("%v", err)
	}
	contentHash := sha256.New()
	content := io.TeeReader(&artifactReader{image: i, remainingBytes: artifact.ByteCount, beforeChunk: beforeChunk},
		contentHash)
	if err := visit(&artifact, content); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if hex.EncodeToString(contentHash.Sum(nil)) != string(artifact.Digest) {
		return newCorruptionError("the content of upload %.100q does not match its digest", artifact.Digest)
	}
	return nil
}

// artifactReader reads the chunk records of one artifact.
type artifactReader struct {
	image       *imageReader
	beforeChunk func() error
	// remainingBytes counts the bytes in the records that have not been read.
	remainingBytes int64
	chunk          []byte
}

func (r *artifactReader) Read(buffer []byte) (int, error) {
	if len(r.chunk) == 0 {
		if err := r.readChunk(); err != nil {
			return 0, err
		}
	}
	count := copy(buffer, r.chunk)
	r.chunk = r.chunk[count:]
	return count, nil
}

func (r *artifactReader) readChunk() error {
	if r.remainingBytes <= 0 {
		return io.EOF
	}
	if err := r.beforeChunk(); err != nil {
		return err
	}
	record, err := r.image.readRecord()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if record.Op != opArtifactChunk {
		return newCorruptionError("the last %d bytes of an upload are missing", r.remainingBytes)
	}
	r.chunk = record.Body
	r.remainingBytes -= int64(len(record.Body))
	return nil
}

func (i *imageReader) verifyArtifact(header messages.Record) error {
	return i.readArtifact(header, func(*messages.Artifact, io.Reader) error { return nil }, func() error { return nil })
}

// restoreArtifact stores the artifact that begins with header. It calls commit often enough to renew the lease.
func (r *Replica) restoreArtifact(
	ctx context.Context, image *imageReader, header messages.Record, commit func() error,
) error {
	store := func(artifact *messages.Artifact, content io.Reader) error {
		return r.options.RestoreArtifact(ctx, artifact, content)
	}
	return image.readArtifact(header, store, func() error {
		if time.Since(r.lastCommitTime) < r.tuning.lease/4 {
			return nil
		}
		return commit()
	})
}
