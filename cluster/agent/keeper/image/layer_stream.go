//go:build linux

package image

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	chunkBytes = 256 << 10
	// chunkCount is the number of chunks by which decompression can be ahead of unpacking.
	chunkCount = 16
	// maxZstdWindowBytes bounds the decoder's memory. It is the default limit of the zstd program.
	maxZstdWindowBytes = 128 << 20
)

// decompress returns the uncompressed content of input. The format is detected from the content, because builders label
// layers inconsistently and a docker-archive has no labels.
func decompress(input io.Reader) (content io.ReadCloser, isCompressed bool, err error) {
	bufferedInput := bufio.NewReaderSize(input, chunkBytes)
	magic, err := bufferedInput.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	isSkippableFrame := len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b\x08")):
		content, err = gzip.NewReader(bufferedInput)
		return content, true, err
	case string(magic) == "\x28\xb5\x2f\xfd" || isSkippableFrame:
		decoder, err := zstd.NewReader(bufferedInput, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false),
			zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		if err != nil {
			return nil, true, err
		}
		return decoder.IOReadCloser(), true, nil
	}
	return io.NopCloser(bufferedInput), false, nil
}

// layerStream reads the tar archive of a layer, which another goroutine decompresses.
type layerStream struct {
	blob *blob
	// input reads blob through blobVerifier, which is nil if the layer has no digest.
	input                      io.Reader
	blobVerifier, diffVerifier *verifier
	// countBytes is called for each chunk. Its error ends the stream.
	countBytes func(byteCount int) error

	// chunks is closed after decompressErr is set. freeChunks returns the buffers, and stopSignal ends the goroutine.
	chunks, freeChunks chan []byte
	stopSignal         chan struct{}
	decompressErr      error
	// chunk is the current buffer, and unreadData is its remainder.
	chunk, unreadData []byte
}

func openLayerStream(l *layer, blob *blob, countBytes func(byteCount int) error) (s *layerStream, err error) {
	s = &layerStream{
		blob: blob, input: blob, countBytes: countBytes, stopSignal: make(chan struct{}),
		chunks: make(chan []byte, chunkCount), freeChunks: make(chan []byte, chunkCount),
	}
	if s.diffVerifier, err = newVerifier(l.diffID, unknownSize); err != nil {
		return nil, err
	}
	if l.Digest.Hex != "" {
		if s.blobVerifier, err = newVerifier(l.Digest, l.Size); err != nil {
			return nil, err
		}
		s.input = io.TeeReader(io.LimitReader(blob, l.Size+1), s.blobVerifier)
	}
	go func() {
		defer close(s.chunks)
		s.decompressErr = s.sendChunks()
	}()
	return s, nil
}

// sendChunks returns io.EOF at the end of the content.
func (s *layerStream) sendChunks() error {
	content, _, err := decompress(s.input)
	if err != nil {
		return fmt.Errorf("cannot decompress the layer: %w", err)
	}
	defer content.Close()
	for {
		var chunk []byte
		select {
		case chunk = <-s.freeChunks:
		default:
			chunk = make([]byte, chunkBytes)
		}
		// io.ReadFull would not distinguish the last chunk from a truncated stream.
		length := 0
		for length < chunkBytes && err == nil {
			var count int
			count, err = content.Read(chunk[length:chunkBytes])
			length += count
		}
		if err := s.countBytes(length); err != nil {
			return err
		}
		select {
		case s.chunks <- chunk[:length]:
		case <-s.stopSignal:
			return io.ErrClosedPipe
		}
		if err == io.EOF { //nolint:errorlint // Only io.EOF itself is the end of a stream.
			return io.EOF
		}
		if err != nil {
			return fmt.Errorf("cannot decompress the layer: %w", err)
		}
	}
}

// Read implements io.Reader.
func (s *layerStream) Read(buffer []byte) (int, error) {
	for len(s.unreadData) == 0 {
		if s.chunk != nil && len(s.freeChunks) < chunkCount {
			s.freeChunks <- s.chunk
		}
		var isOpen bool
		if s.chunk, isOpen = <-s.chunks; !isOpen {
			return 0, s.decompressErr
		}
		s.unreadData = s.chunk
		_, _ = s.diffVerifier.Write(s.chunk) // A hash accepts every write.
	}
	count := copy(buffer, s.unreadData)
	s.unreadData = s.unreadData[count:]
	return count, nil
}

// finish ends the stream after it was unpacked with the result unpackErr, and verifies the digest and the diff ID.
func (s *layerStream) finish(unpackErr error) error {
	err := unpackErr
	if err == nil {
		_, err = io.Copy(io.Discard, s) // The diff ID includes the padding after the last entry.
	}
	close(s.stopSignal)
	for range s.chunks {
	}
	if err != nil && classifyError(err) != CauseInvalid {
		return err
	}
	// A corrupt blob is the cause of any format error.
	if blobErr := s.verifyBlob(); blobErr != nil {
		return blobErr
	}
	if err != nil {
		return err
	}
	if err := s.diffVerifier.verifyContent(); err != nil {
		return fmt.Errorf("the diff ID does not match: %w", err)
	}
	return nil
}

func (s *layerStream) verifyBlob() error {
	if s.blobVerifier == nil {
		return nil
	}
	if _, err := io.Copy(io.Discard, s.input); err != nil {
		return err
	}
	err := s.blobVerifier.verifyContent()
	if err != nil && s.blob.discard != nil {
		s.blob.discard()
		return newError(CauseStorage, "the cached blob has changed on disk: %w", err)
	}
	return err
}
