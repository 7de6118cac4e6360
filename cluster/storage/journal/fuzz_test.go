package journal

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
)

func FuzzCommit(f *testing.F) {
	const sequence = 9
	snapshotJSON, _ := json.Marshal(snapshot{Position: position{Sequence: 5, Checksum: 77, ReplayCost: 100},
		Chunks: []Sequence{6, 8}, Bytes: 4096})
	for _, c := range []commit{
		{kind: kindFullSnapshot, sequence: sequence, previousChecksum: 77, payload: snapshotJSON},
		{kind: kindTableSnapshot, sequence: sequence, payload: []byte(`{"pieces": [-1]}`)},
		{kind: kindResign, sequence: sequence},
		{kind: kindRecords, sequence: sequence + 1},
	} {
		storedData := c.encode()
		f.Add(storedData[:len(storedData)-checksumBytes], uint(c.kind))
	}
	f.Add([]byte{}, uint(0))
	f.Fuzz(func(t *testing.T, data []byte, bit uint) {
		// Append a valid checksum, because random mutation would never pass that check.
		storedData := binary.BigEndian.AppendUint64(slices.Clone(data), xxhash.Sum64(data))
		c, err := decodeCommit(sequence, storedData)
		if err != nil {
			if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNewerFormat) {
				t.Fatalf("the error wraps no sentinel error: %v", err)
			}
			return
		}
		const formatBytes = 2 // encode always writes the current Format, regardless of c.format.
		if reencodedData := new(c).encode(); c.sequence != sequence ||
			!bytes.Equal(reencodedData[formatBytes:len(reencodedData)-checksumBytes], data[formatBytes:]) {
			t.Fatalf("%x is read as %+v", storedData, c)
		}
		modifiedData, offset := slices.Clone(storedData), bit/8%uint(len(storedData))
		modifiedData[offset] ^= 1 << (bit % 8)
		for _, corruptData := range [][]byte{modifiedData, storedData[:offset]} {
			if _, err := decodeCommit(sequence, corruptData); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("%x, a corruption of %x: %v", corruptData, storedData, err)
			}
		}
		manifest, err := decodeSnapshot(c)
		if err != nil {
			if !errors.Is(err, ErrCorrupt) {
				t.Fatalf("the error wraps no sentinel error: %v", err)
			}
			return
		}
		c.payload, _ = json.Marshal(manifest)
		if decodedAgain, err := decodeSnapshot(c); err != nil || !reflect.DeepEqual(decodedAgain, manifest) ||
			manifest.isFull != (c.kind == kindFullSnapshot) {
			t.Fatalf("snapshot %+v decodes as %+v after a round trip, error %v", manifest, decodedAgain, err)
		}
	})
}
