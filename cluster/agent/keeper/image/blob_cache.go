//go:build linux

package image

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
)

// blobBaseName is the name of a blob in its cache entry.
const blobBaseName = "blob"

// acquireBlob opens the cached blob with key, which writeBlob first writes if the cache lacks it. The blob's Reader is
// an *os.File.
func (s *Store) acquireBlob(
	ctx context.Context, access accessKey, group string, key diskcache.Key,
	writeBlob func(ctx context.Context, output io.Writer) error,
) (*blob, error) {
	reference, err := s.acquireEntry(ctx, access, diskcache.Request{
		Key: key, Group: group, Owner: diskcache.Owner{UID: os.Getuid(), GID: os.Getgid()},
		WriteContent: func(ctx context.Context, fill *diskcache.Fill) error {
			file, err := os.OpenFile(filepath.Join(fill.Path, blobBaseName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
			if err != nil {
				return &Error{Cause: CauseStorage, Err: err}
			}
			defer file.Close()
			if err := writeBlob(ctx, &blobWriter{ctx: ctx, store: s, fill: fill, file: file}); err != nil {
				return err
			}
			return file.Close()
		},
	})
	if err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(reference.Path, blobBaseName))
	if err != nil {
		reference.Release()
		return nil, &Error{Cause: CauseStorage, Err: err}
	}
	closeBlob := func() {
		file.Close()
		reference.Release()
	}
	return &blob{Reader: file, close: closeBlob, discard: reference.Discard}, nil
}

// blobWriter writes a blob within the limits of the cache and the disk.
type blobWriter struct {
	ctx       context.Context
	store     *Store
	fill      *diskcache.Fill
	file      *os.File
	byteCount int64
}

func (w *blobWriter) Write(data []byte) (count int, err error) {
	w.byteCount += int64(len(data))
	if maxBytes := w.store.cache.MaxBytes(); w.byteCount > maxBytes {
		return 0, w.store.describeSizeLimit("its size", maxBytes)
	}
	if err = w.fill.ReserveSpace(int64(len(data))); err == nil {
		count, err = w.file.Write(data)
	}
	if err != nil {
		return count, &Error{Cause: CauseStorage, Err: err}
	}
	return count, w.ctx.Err()
}
