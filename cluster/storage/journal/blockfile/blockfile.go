// Package blockfile reads the files of a JetStream stream without modifying them. It is internal.
//
// JetStream truncates a block file at its first corrupt record while it opens a stream, and has no read-only mode. The
// layout below is that of nats-server's file store without compression or encryption; the journal's tests run this
// package on files that the linked nats-server wrote.
package blockfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/minio/highwayhash"
)

// A record is little-endian:
//
//	length (4) | sequence (8) | time (8) | subject length (2) | subject | [header length (4) | header] | data | hash (8)
const (
	prefixBytes       = 22
	headerLengthBytes = 4
	hashBytes         = 8
	// hasHeaderBit is set in the length field of a record that has a header.
	hasHeaderBit = 1 << 31
	// deletedBits are the bits of the sequence field that mark an erased message or a tombstone.
	deletedBits = 1<<63 | 1<<62
	// zeroRunBytes is longer than any run of zeros in a record's prefix.
	zeroRunBytes = 16
)

// Stream locates a stream of the global account.
type Stream struct {
	// StoreDir is the nats-server option of the same name.
	StoreDir string
	Name     string
	// SubjectPrefix is the common prefix of the subjects of all messages.
	SubjectPrefix string
}

// Corruption describes the first invalid record of a block file. JetStream truncates the file at that record.
type Corruption struct {
	Path   string
	Offset int
	// PreviousSequence is the sequence of the last intact message before the invalid record, or zero.
	PreviousSequence uint64
	// HasIntactSuccessor is set if an intact message follows the invalid record in the same file.
	HasIntactSuccessor bool
	// HasZeroRun is set if the invalid bytes include zeroRunBytes consecutive zeros, which is typical of a page lost in
	// a power failure.
	HasZeroRun bool
}

func (c *Corruption) String() string {
	return fmt.Sprintf("%s has an invalid record at offset %d, after commit %d", c.Path, c.Offset, c.PreviousSequence)
}

// Dir returns the directory of the stream's files.
func (s Stream) Dir() string { return filepath.Join(s.StoreDir, "jetstream", "$G", "streams", s.Name) }

func newHash(keySource string) hash.Hash64 {
	key := sha256.Sum256([]byte(keySource))
	digest, _ := highwayhash.New64(key[:]) // New64 fails only if the key is not 32 bytes long.
	return digest
}

// CheckMetadata returns an error if JetStream would skip the stream because its configuration file is invalid.
func (s Stream) CheckMetadata() error {
	expectedChecksum, err := os.ReadFile(filepath.Join(s.Dir(), "meta.sum"))
	if err != nil {
		return err
	}
	path := filepath.Join(s.Dir(), "meta.inf")
	// JetStream completes an interrupted update from meta.inf.new.
	for _, candidate := range []string{path, path + ".new"} {
		metadata, err := os.ReadFile(candidate)
		digest := newHash(s.Name)
		digest.Write(metadata)
		if err == nil && hex.EncodeToString(digest.Sum(nil)) == string(expectedChecksum) {
			return nil
		}
	}
	return fmt.Errorf("%s is missing or does not match meta.sum", path)
}

// Scan calls visitCommit, in ascending order of sequence, for each message that JetStream would retain. Purged messages
// that remain in the first block file may also be visited.
func (s Stream) Scan(visitCommit func(sequence uint64, data []byte) error) ([]Corruption, error) {
	indexes, err := s.listBlockIndexes()
	if err != nil {
		return nil, err
	}
	var corruptions []Corruption
	var lastSequence uint64
	for _, index := range indexes {
		path := filepath.Join(s.Dir(), "msgs", fmt.Sprintf("%d.blk", index))
		contents, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		b := block{contents: contents, digest: newHash(fmt.Sprintf("%s-%d", s.Name, index))}
		for offset := 0; offset < len(contents); {
			record, isValid := b.parseRecord(offset)
			if !isValid {
				nextOffset := b.findIntactRecord(offset+1, s.SubjectPrefix)
				corruptions = append(corruptions, Corruption{
					Path: path, Offset: offset, PreviousSequence: lastSequence,
					HasIntactSuccessor: nextOffset < len(contents),
					HasZeroRun:         bytes.Contains(contents[offset:nextOffset], make([]byte, zeroRunBytes)),
				})
				break
			}
			offset += record.length
			if record.sequence&deletedBits != 0 || record.sequence <= lastSequence {
				continue
			}
			lastSequence = record.sequence
			if err := visitCommit(record.sequence, record.data); err != nil {
				return nil, err
			}
		}
	}
	return corruptions, nil
}

func (s Stream) listBlockIndexes() ([]int, error) {
	entries, err := os.ReadDir(filepath.Join(s.Dir(), "msgs"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var indexes []int
	for _, entry := range entries {
		digits, isBlock := strings.CutSuffix(entry.Name(), ".blk")
		index, err := strconv.Atoi(digits)
		if isBlock && err == nil {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes, nil
}

type block struct {
	contents []byte
	digest   hash.Hash64
}

type record struct {
	length   int
	sequence uint64
	data     []byte
}

func (b block) parseRecord(offset int) (_ record, isValid bool) {
	remainingData := b.contents[offset:]
	if len(remainingData) < prefixBytes {
		return record{}, false
	}
	lengthField := binary.LittleEndian.Uint32(remainingData)
	length := int(lengthField &^ hasHeaderBit)
	subjectEnd := prefixBytes + int(binary.LittleEndian.Uint16(remainingData[20:]))
	bodyStart := subjectEnd
	if lengthField&hasHeaderBit != 0 {
		bodyStart += headerLengthBytes
	}
	if length > len(remainingData) || length < bodyStart+hashBytes {
		return record{}, false
	}
	body := remainingData[bodyStart : length-hashBytes]
	b.digest.Reset()
	b.digest.Write(remainingData[4:20])
	b.digest.Write(remainingData[prefixBytes:subjectEnd])
	b.digest.Write(body)
	var headerLength uint32
	if bodyStart > subjectEnd {
		headerLength = binary.LittleEndian.Uint32(remainingData[subjectEnd:])
	}
	if !bytes.Equal(b.digest.Sum(nil), remainingData[length-hashBytes:length]) || uint64(headerLength) > uint64(len(body)) {
		return record{}, false
	}
	return record{length: length, sequence: binary.LittleEndian.Uint64(remainingData[4:]), data: body[headerLength:]}, true
}

// findIntactRecord returns the offset of the first valid message at or after startOffset, or else the block's length.
func (b block) findIntactRecord(startOffset int, subjectPrefix string) int {
	for offset := startOffset; offset+prefixBytes < len(b.contents); offset++ {
		distance := bytes.Index(b.contents[offset+prefixBytes:], []byte(subjectPrefix))
		if distance < 0 {
			break
		}
		offset += distance
		if _, isValid := b.parseRecord(offset); isValid {
			return offset
		}
	}
	return len(b.contents)
}
