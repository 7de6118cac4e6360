package journal

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/heddle-scheduler/heddle/messages"
)

// imageMagic is the prefix of an image, which is the encoding of a snapshot or a backup. A two-byte format version and
// an S2 stream with checksummed blocks follow the prefix. The stream contains the length-prefixed records of the table,
// the records of the history, those of a backup's artifacts, a zero byte and the record count.
const imageMagic = "heddle image\n"

var errNotImage = errors.New("not a Heddle backup: the image header is missing")

// writeImage writes the table to w, and also the history if includesHistory is set. exportArtifacts may be nil.
// It returns the position of the commit that the image reflects.
func (r *Replica) writeImage(
	w io.Writer, includesHistory bool, exportArtifacts ArtifactExporter,
) (imagePosition position, err error) {
	if _, err := w.Write(binary.BigEndian.AppendUint16([]byte(imageMagic), Format)); err != nil {
		return imagePosition, err
	}
	compressor := s2.NewWriter(w, s2.WriterConcurrency(1))
	var buffer bytes.Buffer
	var count uint64
	emitRecord := func(record messages.Record) error {
		buffer.Reset()
		appendRecord(&buffer, &record)
		count++
		_, err := compressor.Write(buffer.Bytes())
		return err
	}
	// r.mu blocks commits, so emitTable releases the lock as soon as the history has opened its read transaction.
	isLocked := true
	var keys BackupTable
	emitTable := func(Sequence) error {
		keys = maps.Clone(r.state.table.keys)
		imagePosition, isLocked = r.state.lastComplete, false
		r.mu.RUnlock()
		for _, key := range slices.SortedFunc(maps.Keys(keys), messages.Address.Compare) {
			for _, record := range keys[key] {
				if err := emitRecord(record); err != nil {
					return err
				}
			}
		}
		return nil
	}

	_ = r.history.Flush() // Flushing here only shortens Export's flush under r.mu, so a full-disk error is ignored.
	r.mu.RLock()
	if includesHistory {
		err = r.history.Export(emitTable, emitRecord)
	} else {
		err = emitTable(0)
	}
	if isLocked {
		r.mu.RUnlock()
	}
	if err == nil && exportArtifacts != nil {
		err = exportArtifacts(keys, func(artifact *messages.Artifact, content io.Reader) error {
			return emitArtifact(artifact, content, emitRecord)
		})
	}
	if err != nil {
		return imagePosition, err
	}
	if _, err := compressor.Write(binary.AppendUvarint([]byte{0}, count)); err != nil {
		return imagePosition, err
	}
	return imagePosition, compressor.Close()
}

// imageReader decodes the records of an image.
type imageReader struct {
	source      *errorTrackingReader
	stream      *bufio.Reader
	buffer      bytes.Buffer
	recordCount uint64
	// unreadRecord, if not nil, is returned by the next call of readRecord.
	unreadRecord *messages.Record
	hasEnded     bool
}

// errorTrackingReader saves an I/O error, to distinguish it from corruption of the data.
type errorTrackingReader struct {
	io.Reader
	readErr error
}

func (w *errorTrackingReader) Read(buffer []byte) (int, error) {
	n, err := w.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		w.readErr = err
	}
	return n, err
}

func openImage(source io.Reader) (*imageReader, error) {
	trackingReader := &errorTrackingReader{Reader: source}
	header := make([]byte, len(imageMagic)+2)
	if _, err := io.ReadFull(trackingReader, header); trackingReader.readErr != nil {
		return nil, trackingReader.readErr
	} else if err != nil || !bytes.HasPrefix(header, []byte(imageMagic)) {
		return nil, errNotImage
	}
	if err := checkFormat(binary.BigEndian.Uint16(header[len(imageMagic):])); err != nil {
		return nil, err
	}
	return &imageReader{source: trackingReader, stream: bufio.NewReader(s2.NewReader(trackingReader))}, nil
}

// readRecord returns the next record. It returns io.EOF only at the end of a complete image.
func (i *imageReader) readRecord() (messages.Record, error) {
	if record := i.unreadRecord; record != nil {
		i.unreadRecord = nil
		return *record, nil
	}
	if i.hasEnded {
		return messages.Record{}, io.EOF
	}
	size, err := binary.ReadUvarint(i.stream)
	if err != nil {
		return messages.Record{}, i.classifyError(err)
	}
	if size == 0 {
		return messages.Record{}, i.readTrailer()
	}
	// The buffer grows with the bytes read, because the length prefix is untrusted.
	i.buffer.Reset()
	if _, err := io.CopyN(&i.buffer, i.stream, int64(min(size, math.MaxInt64))); err != nil {
		return messages.Record{}, i.classifyError(err)
	}
	i.recordCount++
	return decodeImageRecord(i.buffer.Bytes())
}

func (i *imageReader) readTrailer() error {
	count, err := binary.ReadUvarint(i.stream)
	if err != nil {
		return i.classifyError(err)
	}
	if count != i.recordCount {
		return newCorruptionError("it has %d records, expected %d", i.recordCount, count)
	}
	if _, err := i.stream.ReadByte(); !errors.Is(err, io.EOF) {
		return i.classifyError(errors.New("unexpected data follows the last record"))
	}
	i.hasEnded = true
	return io.EOF
}

func (i *imageReader) classifyError(cause error) error {
	if i.source.readErr != nil {
		return i.source.readErr
	}
	return newCorruptionError("it is truncated or modified after %d records (%v)", i.recordCount, cause)
}

// forEachRecord calls visitRecord with every remaining record.
func (i *imageReader) forEachRecord(visitRecord func(messages.Record) error) error {
	for {
		record, err := i.readRecord()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visitRecord(record)
		}
		if err != nil {
			return err
		}
	}
}
