package journal

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cespare/xxhash/v2"
)

// watermarkFile stores the sequence of a single server's latest durable commit, with a checksum. The watermark
// distinguishes a truncated journal from an interrupted last write. The file is written after each commit and never
// synced, so the value is exact after a process crash, and a lower bound after a power failure.
const watermarkFile = "journal.watermark"

func encodeWatermark(sequence Sequence) []byte {
	data := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(sequence))
	return binary.BigEndian.AppendUint64(data, xxhash.Sum64(data))
}

func openWatermark(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, watermarkFile), os.O_WRONLY|os.O_CREATE, 0o600)
}

func (r *Replica) writeWatermark(sequence Sequence) {
	if r.watermark != nil {
		_, _ = r.watermark.WriteAt(encodeWatermark(sequence), 0) // After a failure, the previous value is still a lower bound.
	}
}

// readWatermark returns the sequence in dir's watermarkFile, or an error if the file is missing or invalid.
func readWatermark(dir string) (Sequence, error) {
	path := filepath.Join(dir, watermarkFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	if len(data) != 16 || xxhash.Sum64(data[:8]) != binary.BigEndian.Uint64(data[8:]) {
		return 0, fmt.Errorf("%s does not match its checksum", path)
	}
	return Sequence(binary.BigEndian.Uint64(data)), nil
}
