package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/heddle-scheduler/heddle/cluster/storage/history"
	"github.com/heddle-scheduler/heddle/messages"
)

// Format is the version of the commits, snapshots and backups that this build writes. An earlier build ignores unknown
// fields, so each release that stores a new field, record or kind of actor must increment Format.
const Format = 2

var (
	// ErrCorrupt is wrapped by the error for a corrupt or incomplete journal or backup. The manual quotes its text.
	ErrCorrupt = errors.New("damaged")
	// ErrNewerFormat is wrapped by the error for a journal or backup that this build cannot decode.
	ErrNewerFormat = errors.New("written by a newer Heddle")
)

func newCorruptionError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

func checkFormat(version uint16) error {
	if version > Format {
		return fmt.Errorf("%w, in format %d, and this binary reads formats up to %d", ErrNewerFormat, version, Format)
	}
	return nil
}

// Sequence numbers the commits from 1.
type Sequence = history.Sequence

// commitKind is the type of a commit's payload.
type commitKind uint8

const (
	// The payload of kindEpoch is an epochRecord as JSON.
	kindEpoch commitKind = iota + 1
	// The payload of kindRecords is a batch of records, or its last fragment. An empty payload only renews the lease.
	kindRecords
	// The payload of kindFragment is part of a batch of records, which takes effect with the next kindRecords.
	kindFragment
	// kindResign releases the lease, and has no payload.
	kindResign
	// The payload of kindSnapshotChunk is one chunk of a snapshot.
	kindSnapshotChunk
	// The payload of kindTableSnapshot is a JSON manifest that lists the chunks of a snapshot of the table.
	kindTableSnapshot
	// kindFullSnapshot is like kindTableSnapshot, but the snapshot also includes the history.
	kindFullSnapshot
)

// getSubject returns the NATS subject for k. Each snapshot kind has its own subject, so that the latest snapshot can be
// fetched without a scan.
func (k commitKind) getSubject() string {
	switch k {
	case kindTableSnapshot:
		return subjectPrefix + "snapshot.table"
	case kindFullSnapshot:
		return subjectPrefix + "snapshot.full"
	}
	return subjectPrefix + "commit"
}

// checksum is the hash of a commit. The hashed bytes include previousChecksum, so the checksums form a hash chain.
type checksum uint64

// commit is one message of the stream. It is stored as
//
//	format (2 bytes) | kind (1) | sequence (8) | previous checksum (8) | payload | checksum (8)
//
// and every later format keeps the first and the last field.
type commit struct {
	format           uint16
	kind             commitKind
	sequence         Sequence
	previousChecksum checksum
	payload          []byte
	checksum         checksum
}

const (
	headerBytes   = 2 + 1 + 8 + 8
	checksumBytes = 8
)

// encode sets the format and checksum of c, and returns its stored form.
func (c *commit) encode() []byte {
	c.format = Format
	data := make([]byte, 0, headerBytes+len(c.payload)+checksumBytes)
	data = append(binary.BigEndian.AppendUint16(data, c.format), byte(c.kind))
	data = binary.BigEndian.AppendUint64(data, uint64(c.sequence))
	data = binary.BigEndian.AppendUint64(data, uint64(c.previousChecksum))
	data = append(data, c.payload...)
	c.checksum = checksum(xxhash.Sum64(data))
	return binary.BigEndian.AppendUint64(data, uint64(c.checksum))
}

func decodeCommit(sequence Sequence, data []byte) (commit, error) {
	end := len(data) - checksumBytes
	if end < headerBytes || xxhash.Sum64(data[:end]) != binary.BigEndian.Uint64(data[end:]) {
		return commit{}, newCorruptionError("commit %d does not match its checksum", sequence)
	}
	if err := checkFormat(binary.BigEndian.Uint16(data)); err != nil {
		return commit{}, err
	}
	c := commit{
		kind: commitKind(data[2]), sequence: Sequence(binary.BigEndian.Uint64(data[3:])),
		previousChecksum: checksum(binary.BigEndian.Uint64(data[11:])),
		format:           binary.BigEndian.Uint16(data), payload: data[headerBytes:end],
		checksum: checksum(binary.BigEndian.Uint64(data[end:])),
	}
	if c.sequence != sequence {
		return commit{}, newCorruptionError("commit %d is stored at sequence %d", c.sequence, sequence)
	}
	return c, nil
}

// appendRecord appends record to buffer, prefixed with its length.
func appendRecord(buffer *bytes.Buffer, record *messages.Record) {
	size := record.ProtoSize()
	buffer.Grow(binary.MaxVarintLen64 + size)
	data := binary.AppendUvarint(buffer.AvailableBuffer(), uint64(size))
	data = data[:len(data)+size]
	if _, err := record.MarshalToSizedBuffer(data); err != nil {
		panic(err) // A Record has no field whose encoding can fail.
	}
	buffer.Write(data)
}

func decodeRecords(data []byte) (records []messages.Record, err error) {
	for len(data) > 0 {
		size, width := binary.Uvarint(data)
		if width <= 0 || size > uint64(len(data)-width) {
			return nil, newCorruptionError("record %d is truncated: length %d, %d bytes remaining",
				len(records), size, len(data))
		}
		record, err := decodeRecord(data[width:][:size])
		if err != nil {
			return nil, err
		}
		records, data = append(records, record), data[width:][size:]
	}
	return records, nil
}

// decodeImageRecord is like decodeRecord, but also accepts the records of a backup's artifacts.
func decodeImageRecord(data []byte) (messages.Record, error) {
	record, err := decodeRecord(data)
	if errors.Is(err, ErrNewerFormat) && (record.Op == opArtifact || record.Op == opArtifactChunk) {
		return record, nil
	}
	return record, err
}

func decodeRecord(data []byte) (record messages.Record, err error) {
	if err := record.Unmarshal(data); err != nil {
		return record, newCorruptionError("a record cannot be decoded (%v)", err)
	}
	if record.Op > messages.OpUsage {
		return record, fmt.Errorf("%w, with a record of the unknown op %d (this binary reads ops up to %d)",
			ErrNewerFormat, record.Op, messages.OpUsage)
	}
	if record.Op != messages.OpDelete {
		if _, err := messages.Decode(record.Tag, nil); err != nil {
			return record, fmt.Errorf("%w, with records of the unknown type %#08x", ErrNewerFormat, uint32(record.Tag))
		}
	}
	return record, nil
}
