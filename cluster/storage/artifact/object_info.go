package artifact

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/heddle-scheduler/heddle/messages"
)

// sequencesKey is the metadata key of an object's chunk sequences, which are stored as base64 of varint differences.
const sequencesKey = "heddle-chunk-sequences"

// chunkIndex locates the content of an object in the stream.
type chunkIndex struct {
	byteCount int64
	// chunkBytes is the size of each chunk except the last one.
	chunkBytes int64
	sequences  []uint64
}

// encodeObjectInfo returns the object store's description of the object id, whose content was written to contentHash.
func encodeObjectInfo(id messages.ObjectID, index *chunkIndex, contentHash hash.Hash) ([]byte, error) {
	var differences []byte
	var previous uint64
	for _, sequence := range index.sequences {
		differences = binary.AppendUvarint(differences, sequence-previous)
		previous = sequence
	}
	return json.Marshal(jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{
			Name: string(id), Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(index.chunkBytes)},
			Metadata: map[string]string{sequencesKey: base64.StdEncoding.EncodeToString(differences)},
		},
		Bucket: bucketName, NUID: string(id), Size: uint64(index.byteCount), Chunks: uint32(len(index.sequences)),
		Digest: jetstream.GetObjectDigestValue(contentHash),
	})
}

func decodeObjectInfo(data []byte) (*chunkIndex, error) {
	var info jetstream.ObjectInfo
	if err := json.Unmarshal(data, &info); err != nil {
		return nil, err
	}
	differences, err := base64.StdEncoding.DecodeString(info.Metadata[sequencesKey])
	if err != nil {
		return nil, err
	}
	index := &chunkIndex{byteCount: int64(info.Size)}
	if info.Opts != nil {
		index.chunkBytes = int64(info.Opts.ChunkSize)
	}
	var sequence uint64
	for len(differences) > 0 {
		difference, length := binary.Uvarint(differences)
		if length <= 0 {
			break
		}
		sequence += difference
		index.sequences = append(index.sequences, sequence)
		differences = differences[length:]
	}
	if int64(len(index.sequences))*index.chunkBytes < index.byteCount {
		return nil, fmt.Errorf("object %s has %d bytes but only %d chunks", info.Name, info.Size, len(index.sequences))
	}
	return index, nil
}
