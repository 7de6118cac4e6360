package unpack

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// maxTarOverheadBytes is the allowance for the headers and the padding of one entry.
const maxTarOverheadBytes = 16 << 10

// ExtractTarGzip unpacks a gzip-compressed tar archive.
func (w *Writer) ExtractTarGzip(archive io.Reader) error {
	decompressor, err := gzip.NewReader(bufio.NewReaderSize(archive, copyBufferBytes))
	if err != nil {
		return fmt.Errorf("invalid gzip stream: %w", err)
	}
	if err := w.ExtractTar(decompressor); err != nil {
		return err
	}
	// The gzip checksum follows the tar archive's padding.
	const maxPaddingBytes = 1 << 20
	if _, err := io.Copy(io.Discard, io.LimitReader(decompressor, maxPaddingBytes)); err != nil {
		return fmt.Errorf("invalid gzip stream: %w", err)
	}
	return nil
}

// ExtractTar unpacks a tar archive. It skips devices and FIFOs.
func (w *Writer) ExtractTar(archive io.Reader) error {
	reader := tar.NewReader(bufio.NewReader(&tarInput{writer: w, source: archive}))
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("invalid tar archive: %w", err)
		}
		if err := w.writeTarEntry(header, reader); err != nil {
			return wrapEntryError(header.Name, err)
		}
	}
}

func (w *Writer) writeTarEntry(header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		return w.WriteFile(header.Name, content, fs.FileMode(header.Mode).Perm(), header.ModTime)
	case tar.TypeDir:
		return w.writeDirectory(header.Name)
	case tar.TypeSymlink:
		return w.writeSymlink(header.Name, header.Linkname)
	case tar.TypeLink:
		return w.writeHardLink(header.Name, header.Linkname)
	default:
		return w.countEntry()
	}
}

// tarInput bounds the bytes that tar.Reader consumes without output, such as a series of extended headers.
type tarInput struct {
	writer    *Writer
	source    io.Reader
	readBytes int64
}

func (t *tarInput) Read(buffer []byte) (int, error) {
	const initialAllowanceBytes = 4 << 20
	overheadLimit := initialAllowanceBytes + int64(t.writer.entryCount)*maxTarOverheadBytes
	if t.readBytes-t.writer.byteCount > overheadLimit {
		return 0, fmt.Errorf("the headers and skipped entries exceed the limit of %d bytes", overheadLimit)
	}
	count, err := t.source.Read(buffer)
	t.readBytes += int64(count)
	return count, err
}
