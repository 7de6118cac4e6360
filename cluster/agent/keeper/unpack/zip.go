package unpack

import (
	"archive/zip"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"syscall"
)

// maxZipDirectoryBytes limits the central directory, which zip.Reader holds in memory.
const maxZipDirectoryBytes = 64 << 20

// ExtractZip unpacks a zip archive of size bytes. It skips devices and FIFOs.
func (w *Writer) ExtractZip(archive io.ReaderAt, size int64) error {
	input := &zipInput{source: archive, remainingBytes: maxZipDirectoryBytes}
	reader, err := zip.NewReader(input, size)
	if err != nil {
		return fmt.Errorf("invalid zip archive: %w", err)
	}
	input.remainingBytes = math.MaxInt64
	for _, entry := range reader.File {
		normalizeSeparators(entry)
		if err := w.writeZipEntry(entry); err != nil {
			return wrapEntryError(entry.Name, err)
		}
	}
	return nil
}

// normalizeSeparators converts the backslashes that Windows PowerShell writes in entry.Name, under the same condition
// as Info-ZIP's unzip.
func normalizeSeparators(entry *zip.File) {
	const creatorFAT = 0
	if entry.CreatorVersion>>8 == creatorFAT && !strings.Contains(entry.Name, "/") {
		entry.Name = strings.ReplaceAll(entry.Name, `\`, "/")
	}
}

func (w *Writer) writeZipEntry(entry *zip.File) error {
	mode := entry.Mode()
	isSymlink := mode.Type() == fs.ModeSymlink
	if mode.IsDir() {
		return w.writeDirectory(entry.Name)
	}
	if !mode.IsRegular() && !isSymlink {
		return w.countEntry()
	}
	content, err := entry.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	if !isSymlink {
		return w.WriteFile(entry.Name, content, mode, entry.Modified)
	}
	const maxTargetBytes = 4095
	target, err := io.ReadAll(io.LimitReader(content, maxTargetBytes+1))
	if err != nil {
		return err
	}
	if len(target) > maxTargetBytes {
		return syscall.ENAMETOOLONG
	}
	return w.writeSymlink(entry.Name, string(target))
}

// zipInput fails once remainingBytes have been read.
type zipInput struct {
	source         io.ReaderAt
	remainingBytes int64
}

func (z *zipInput) ReadAt(buffer []byte, offset int64) (int, error) {
	z.remainingBytes -= int64(len(buffer))
	if z.remainingBytes < 0 {
		return 0, fmt.Errorf("the central directory exceeds the limit of %d bytes", maxZipDirectoryBytes)
	}
	return z.source.ReadAt(buffer, offset)
}
