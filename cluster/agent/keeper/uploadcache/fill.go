//go:build linux

package uploadcache

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/unpack"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// maxFilesPerEntry limits the files, links and directories of one upload.
	maxFilesPerEntry = 500_000
	// archiveBaseName is the name of a downloaded archive until it is unpacked.
	archiveBaseName = "archive"
)

// fillProgress is the state of a fill, which the waiting tasks report to their users.
type fillProgress struct {
	// operation is nil until the first write.
	operation    atomic.Pointer[string]
	writtenBytes atomic.Int64
	// retryCause is nil unless the download is being retried.
	retryCause atomic.Pointer[error]
}

func (p *fillProgress) describeProgress() string {
	operation := p.operation.Load()
	if operation == nil {
		return "starting"
	}
	description := fmt.Sprintf("%s, %d MiB written", *operation, p.writtenBytes.Load()>>20)
	if cause := p.retryCause.Load(); cause != nil {
		return fmt.Sprintf("%s; retrying after: %v", description, *cause)
	}
	return description
}

// fill writes the content of one entry.
type fill struct {
	source
	ctx      context.Context
	entry    *diskcache.Fill
	maxBytes int64
	progress fillProgress
}

// writeData writes the content and makes it read-only. It runs with the owner's privileges.
func (f *fill) writeData() error {
	writeContent := f.writeArtifact
	if f.pathInfo != nil {
		writeContent = f.writeNodePath
	}
	if err := writeContent(); err != nil {
		return err
	}
	return filepath.WalkDir(f.entry.Path, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || !entry.IsDir():
			return err
		case path == f.entry.Path:
			return os.Chmod(path, 0o500)
		}
		return os.Chmod(path, 0o555)
	})
}

func (f *fill) writeArtifact() error {
	if !f.isArchive() {
		return f.downloadFile(f.baseName)
	}
	if err := f.downloadFile(archiveBaseName); err != nil {
		return err
	}
	archivePath := filepath.Join(f.entry.Path, archiveBaseName)
	archive, err := os.OpenFile(archivePath, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := os.Remove(archivePath); err != nil {
		return err
	}
	return f.writeDirectory(archive)
}

func (f *fill) downloadFile(baseName string) error {
	if f.Upload.ByteCount > f.maxBytes {
		return fmt.Errorf("its size of %d bytes exceeds the agent's --upload-cache of %d bytes",
			f.Upload.ByteCount, f.maxBytes)
	}
	content := f.OpenArtifact(f.ctx, func(cause error) { f.progress.retryCause.Store(&cause) })
	defer content.Close()
	// An earlier modification time makes any write detectable, even within the file system's timestamp granularity.
	modificationTime := time.Now().Add(-time.Second)
	return f.runWriter("downloading", f.entry.Path, func(writer *unpack.Writer) error {
		return writer.WriteFile(baseName, content, f.getFormatMode(), modificationTime)
	})
}

func (f *fill) getFormatMode() fs.FileMode {
	if f.Upload.Format == messages.UploadExecutable {
		return 0o555
	}
	return 0o444
}

func (f *fill) writeNodePath() error {
	file, info, err := f.openNodePath()
	if err != nil {
		return err
	}
	defer file.Close()
	if f.isDirectory() || f.isArchive() {
		err = f.writeDirectory(file)
	} else {
		err = f.runWriter("copying", f.entry.Path, func(writer *unpack.Writer) error {
			return writer.WriteFile(f.baseName, file, info.Mode()|f.getFormatMode(), info.ModTime())
		})
	}
	if err != nil {
		return err
	}
	return f.checkUnchanged(file)
}

// writeDirectory unpacks or copies input, which is an archive or a directory.
func (f *fill) writeDirectory(input *os.File) error {
	destination := filepath.Join(f.entry.Path, f.baseName)
	if err := os.Mkdir(destination, 0o755); err != nil {
		return err
	}
	if f.isDirectory() {
		return f.runWriter("copying", destination, func(writer *unpack.Writer) error {
			return writer.CopyDirectory(input)
		})
	}
	info, err := input.Stat()
	if err != nil {
		return err
	}
	return f.runWriter("unpacking", destination, func(writer *unpack.Writer) error {
		switch f.Upload.Format {
		case messages.UploadZip:
			return writer.ExtractZip(input, info.Size())
		case messages.UploadTarGzip:
			return writer.ExtractTarGzip(input)
		default:
			return writer.ExtractTar(input)
		}
	})
}

// runWriter calls write with a Writer for destination, and reports its progress as operation.
func (f *fill) runWriter(operation, destination string, write func(*unpack.Writer) error) error {
	f.progress.writtenBytes.Store(0)
	f.progress.operation.Store(&operation)
	limits := unpack.Limits{MaxBytes: f.maxBytes, MaxEntries: maxFilesPerEntry}
	writer, err := unpack.NewWriter(f.ctx, destination, limits, f.reserveSpace)
	if err != nil {
		return fmt.Errorf("%w: the task's account cannot access it: %w", ErrStorage, err)
	}
	defer writer.Close()
	return write(writer)
}

func (f *fill) reserveSpace(byteCount int64) error {
	f.progress.retryCause.Store(nil)
	f.progress.writtenBytes.Add(byteCount)
	return f.entry.ReserveSpace(byteCount)
}
