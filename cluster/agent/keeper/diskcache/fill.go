//go:build linux

package diskcache

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// resizeStepBytes is the growth of an entry between two checks of the cache's size and the disk's free space.
const resizeStepBytes = 8 << 20

// Fill is an entry whose content is being written. It is not safe for concurrent use.
type Fill struct {
	// Path is the directory for the content. It is initially empty, and belongs to Request.Owner.
	Path string
	// Metadata is stored with the entry, where the owner cannot modify it. It must not exceed MaxMetadataBytes.
	Metadata []byte

	cache *Cache
	entry *entry
	// writtenBytes counts all writes, and reportedBytes is its value at the last resizeEntry.
	writtenBytes, reportedBytes int64
}

// MaxMetadataBytes limits Fill.Metadata, so that the manifest is within the size limit of datadir.Load.
const MaxMetadataBytes = 512 << 10

// SetProgress sets the function that describes the progress to the waiting requests, which call it concurrently.
func (f *Fill) SetProgress(describeProgress func() string) {
	f.entry.describeFill.Store(&describeProgress)
}

// ReserveSpace is called before byteCount bytes are written. It evicts other entries if necessary, and returns an error
// if the disk is full.
func (f *Fill) ReserveSpace(byteCount int64) error {
	f.writtenBytes += byteCount
	if f.writtenBytes-f.reportedBytes < resizeStepBytes {
		return nil
	}
	f.reportedBytes = f.writtenBytes
	f.cache.resizeEntry(f.entry, f.writtenBytes)
	return f.cache.checkReserve()
}

func (e *entry) describeProgress() string {
	if describeFill := e.describeFill.Load(); describeFill != nil {
		return (*describeFill)()
	}
	return "queued behind the user's other downloads"
}

// getFillSlots returns the semaphore of group. The caller holds c.mu.
func (c *Cache) getFillSlots(group string) *semaphore.Weighted {
	if c.fillSlots[group] == nil {
		c.fillSlots[group] = semaphore.NewWeighted(maxFillsPerGroup)
	}
	return c.fillSlots[group]
}

func (c *Cache) fillEntry(ctx context.Context, e *entry, request Request, slots *semaphore.Weighted) error {
	if err := slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer slots.Release(1)
	c.evictEntries()
	if err := c.directory.createEntry(e.id, request.Owner); err != nil {
		return wrapStorageError(err)
	}
	fill := &Fill{Path: c.directory.getDataPath(e.id), cache: c, entry: e}
	err := request.WriteContent(ctx, fill)
	if isDiskError(err) && !errors.Is(err, ErrStorage) {
		return wrapStorageError(fmt.Errorf("cannot write to %s: %w", c.directory.path, err))
	}
	if err != nil {
		return err
	}
	e.metadata = fill.Metadata
	e.fingerprint, err = computeFingerprint(fill.Path, c.options.MaxFilesPerEntry)
	if err != nil {
		return err
	}
	if err := c.directory.writeManifest(e.id, e.buildManifest()); err != nil {
		return wrapStorageError(err)
	}
	c.resizeEntry(e, e.fingerprint.DiskBytes)
	return nil
}

func (e *entry) buildManifest() manifest {
	return manifest{Key: e.key, Fingerprint: e.fingerprint, Metadata: e.metadata}
}

func isDiskError(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EROFS)
}
