//go:build linux

// Package uploadcache stores the uploads of a node's tasks, separately for each user. The package is internal.
package uploadcache

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
	"github.com/heddle-scheduler/heddle/messages"
)

// ErrStorage marks a failure of the cache's directory or disk, for which the upload is not at fault.
var ErrStorage = diskcache.ErrStorage

// Owner identifies the tasks that share entries.
type Owner struct {
	User     messages.UserName
	UID, GID int
}

// Request describes an upload, and the operations that provide its content.
type Request struct {
	Upload messages.Upload
	Owner  Owner
	// RunAsOwner calls work with the privileges of Owner. The calling goroutine is locked to its thread.
	RunAsOwner func(work func() error) error
	// OpenPath opens Upload.NodePath for reading. It is called within RunAsOwner.
	OpenPath func(path string) (*os.File, error)
	// OpenArtifact returns the content with Upload.Digest. The reader verifies the digest, and reports its retries.
	OpenArtifact func(ctx context.Context, onRetry func(cause error)) io.ReadCloser
	// OnWait, if not nil, is called before Acquire waits for the content, with a function that describes the progress.
	OnWait func(describeProgress func() string)
}

// Cache is a directory of read-only uploads. It is safe for concurrent use.
type Cache struct{ *diskcache.Cache }

// Reference prevents the eviction of an upload. Its Path is the file or the unpacked directory.
type Reference = diskcache.Reference

// Open opens or creates the cache at path, whose unused entries are evicted above maxBytes.
func Open(path string, maxBytes int64) (*Cache, error) {
	const structuralDirectoryCount = 2 // Fill.Path and its subdirectory unpackedBaseName
	entries, err := diskcache.Open(diskcache.Options{
		Path: path, PathFlag: "--upload-cache-dir", MaxBytes: maxBytes,
		MaxFilesPerEntry: maxFilesPerEntry + structuralDirectoryCount,
	})
	if err != nil {
		return nil, err
	}
	return &Cache{entries}, nil
}

// Acquire returns a reference to the content of request.Upload, and first stores the content if the cache lacks it.
// Concurrent calls share that work, which is cancelled once all of their contexts are done.
func (c *Cache) Acquire(ctx context.Context, request Request) (*Reference, error) {
	source, err := resolveSource(request)
	if err != nil {
		return nil, err
	}
	reference, err := c.Cache.Acquire(ctx, diskcache.Request{
		Key: source.key, Owner: diskcache.Owner{UID: request.Owner.UID, GID: request.Owner.GID},
		Group: fmt.Sprint(request.Owner), OnWait: request.OnWait,
		WriteContent: func(ctx context.Context, entry *diskcache.Fill) error {
			f := &fill{source: source, ctx: ctx, entry: entry, maxBytes: c.MaxBytes()}
			entry.SetProgress(f.progress.describeProgress)
			return source.runAsOwner(f.writeData)
		},
	})
	if err != nil {
		return nil, err
	}
	reference.Path = filepath.Join(reference.Path, source.baseName)
	return reference, nil
}
