package journal

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

// chunkBytes is small, because the actors' next commit waits for the chunk in flight.
const chunkBytes = 256 << 10

// snapshot describes an image that is stored in the stream. A table snapshot is frequent, and bounds the replay at a
// restart. A full snapshot is rare, can rebuild an empty server, and allows all earlier commits to be purged.
type snapshot struct {
	Position position   `json:"at"`
	Chunks   []Sequence `json:"pieces"`
	Bytes    int64      `json:"bytes"`
	isFull   bool
}

func decodeSnapshot(c commit) (*snapshot, error) {
	manifest := &snapshot{isFull: c.kind == kindFullSnapshot}
	if err := json.Unmarshal(c.payload, manifest); err != nil {
		return nil, newCorruptionError("the snapshot in commit %d cannot be decoded (%v)", c.sequence, err)
	}
	return manifest, nil
}

// startSnapshotIfDue starts a snapshot at intervals proportional to the snapshot's size, so snapshots are a fixed
// fraction of all writes.
func (t *Term) startSnapshotIfDue() {
	r, s := t.replica, &t.replica.state
	isFull := s.ReplayCost-s.FullSnapshotCost > max(r.tuning.fullSnapshotBytes, 3*s.FullSnapshotBytes,
		6*s.table.bytes) &&
		time.Since(t.startTime) > r.tuning.fullSnapshotDelay
	isDue := isFull || s.ReplayCost-s.snapshotCost > max(r.tuning.tableSnapshotBytes, 3*s.table.bytes)
	if !isDue || r.CheckFreeSpace(minFreeBytesForNewWork) != nil || !t.isSnapshotting.CompareAndSwap(false, true) {
		return
	}
	t.snapshotWorkers.Go(func() {
		defer t.isSnapshotting.Store(false)
		if err := t.writeSnapshot(isFull); err != nil && t.Err() == nil {
			r.log.Warn("cannot take a snapshot", "error", err)
			select {
			case <-time.After(5 * r.tuning.lease):
			case <-t.ctx.Done():
			}
		}
	})
}

func (t *Term) writeSnapshot(isFull bool) (err error) {
	r := t.replica
	chunks := &chunkWriter{term: t}
	writer := bufio.NewWriterSize(chunks, chunkBytes)
	chunks.manifest.Position, err = r.writeImage(writer, isFull, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(writer.Flush(), r.history.Flush()); err != nil {
		return err
	}
	if !isFull {
		_, err := t.appendSnapshotCommit(kindTableSnapshot, encodeJSON(chunks.manifest))
		return err
	}

	// Earlier commits are purged only after the snapshot has been read back successfully.
	reader := r.stream.cloneForSnapshots()
	image, err := openImage(&chunkReader{ctx: t.ctx, stream: reader, chunks: chunks.manifest.Chunks})
	if err != nil {
		return err
	}
	if err := image.forEachRecord(func(messages.Record) error { return nil }); err != nil {
		return err
	}
	if _, err := t.appendSnapshotCommit(kindFullSnapshot, encodeJSON(chunks.manifest)); err != nil {
		return err
	}
	return reader.purgeCommitsThrough(t.ctx, chunks.manifest.Position.Sequence)
}

func (t *Term) appendSnapshotCommit(k commitKind, payload []byte) (Sequence, error) {
	storedSequence := make(chan Sequence, 1)
	select {
	case t.snapshotCommits <- snapshotCommit{k, payload, storedSequence}:
	case <-t.ctx.Done():
		return 0, t.Err()
	}
	select {
	case sequence := <-storedSequence:
		return sequence, nil
	case <-t.ctx.Done():
		return 0, t.Err()
	}
}

type chunkWriter struct {
	term     *Term
	manifest snapshot
}

func (w *chunkWriter) Write(data []byte) (writtenBytes int, err error) {
	for limit := min(chunkBytes, w.term.replica.stream.getMaxPayload()); writtenBytes < len(data); {
		chunk := data[writtenBytes:min(len(data), writtenBytes+limit)]
		sequence, err := w.term.appendSnapshotCommit(kindSnapshotChunk, chunk)
		if err != nil {
			return writtenBytes, err
		}
		w.manifest.Chunks, w.manifest.Bytes = append(w.manifest.Chunks, sequence), w.manifest.Bytes+int64(len(chunk))
		writtenBytes += len(chunk)
	}
	return writtenBytes, nil
}

// cloneForSnapshots returns a stream that always uses maxTimeout, because a single timeout aborts the transfer of the
// whole snapshot.
func (s *stream) cloneForSnapshots() *stream {
	return &stream{conn: s.conn, js: s.js, useMaxTimeout: true}
}

type chunkReader struct {
	ctx          context.Context
	stream       *stream
	chunks       []Sequence
	currentChunk bytes.Reader
}

func (p *chunkReader) Read(buffer []byte) (int, error) {
	if p.currentChunk.Len() == 0 && len(p.chunks) > 0 {
		sequence, data, err := p.stream.fetchCommit(p.ctx, getRequest{Sequence: p.chunks[0]})
		if errors.Is(err, errCommitNotFound) {
			return 0, newCorruptionError("commit %d, a chunk of a snapshot, is missing", p.chunks[0])
		} else if err != nil {
			return 0, err
		}
		chunk, err := decodeCommit(sequence, data)
		if err != nil {
			return 0, err
		}
		p.currentChunk.Reset(chunk.payload)
		p.chunks = p.chunks[1:]
	}
	return p.currentChunk.Read(buffer)
}

// fetchLatestSnapshot returns the latest snapshot of kind k, or nil if there is none.
func (r *Replica) fetchLatestSnapshot(ctx context.Context, k commitKind) (*snapshot, error) {
	sequence, data, err := r.stream.fetchCommit(ctx, getRequest{LastBySubject: k.getSubject()})
	if errors.Is(err, errCommitNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	c, err := decodeCommit(sequence, data)
	if err != nil {
		return nil, err
	}
	return decodeSnapshot(c)
}

// loadSnapshot returns the state at the latest snapshot from which the history can also be brought up to date.
func (r *Replica) loadSnapshot(ctx context.Context) (replayState, error) {
	state := replayState{table: newTable()}
	selectedSnapshot, err := r.fetchLatestSnapshot(ctx, kindFullSnapshot)
	if err != nil {
		return state, err
	}
	tableSnapshot, err := r.fetchLatestSnapshot(ctx, kindTableSnapshot)
	if err != nil {
		return state, err
	}
	if tableSnapshot != nil && tableSnapshot.Position.Sequence <= r.history.Applied() &&
		(selectedSnapshot == nil || selectedSnapshot.Position.Sequence < tableSnapshot.Position.Sequence) {
		selectedSnapshot = tableSnapshot
	}
	if selectedSnapshot == nil {
		return state, nil
	}

	state.position, state.lastComplete = selectedSnapshot.Position, selectedSnapshot.Position
	state.snapshotCost = selectedSnapshot.Position.ReplayCost
	image, err := openImage(&chunkReader{ctx: ctx, stream: r.stream.cloneForSnapshots(), chunks: selectedSnapshot.Chunks})
	if err != nil {
		return state, err
	}
	for {
		record, err := image.readRecord()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return state, err
		}
		if history.IsHistoryOp(record.Op) {
			image.unreadRecord = &record
			break
		}
		state.table.applyRecord(record)
	}
	if r.history.Applied() < selectedSnapshot.Position.Sequence {
		r.log.Info("copying the history from a snapshot", "bytes", selectedSnapshot.Bytes)
		return state, r.history.Replace(selectedSnapshot.Position.Sequence, image.readRecord)
	}
	return state, nil
}
