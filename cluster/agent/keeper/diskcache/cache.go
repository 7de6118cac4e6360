//go:build linux

// Package diskcache is a bounded cache of directories that concurrent tasks share. The package is internal.
//
// Each entry is a directory that the keeper owns, with a random name:
//
//	entry-ID/data/NAME  the content; the entry's owner owns "data", and no other account can enter it
//	entry-ID/manifest   written last, so an entry without it is incomplete
//
// The owner can still change the content, with chmod or as root. The manifest therefore has a fingerprint of
// the content's metadata, and an entry that no longer matches it is replaced.
//
// The keepers of several versions can share a directory. Each uses only the entries that it has locked.
package diskcache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxFillsPerGroup limits the concurrent fills of one Request.Group, each of which can occupy a thread.
	maxFillsPerGroup    = 4
	maintenanceInterval = time.Minute
	closeTimeout        = 5 * time.Second
)

// ErrStorage marks a failure of the cache's directory or disk, for which the content is not at fault.
var ErrStorage = errors.New("the cache is unusable")

// Key identifies a version of some content, and who may use it.
type Key string

// Owner is the account that owns the content of an entry.
type Owner struct{ UID, GID int }

// Options configure a Cache.
type Options struct {
	// Path is the cache's directory, and PathFlag is the agent's flag that selects it.
	Path, PathFlag string
	// MaxBytes is the size above which unused entries are evicted.
	MaxBytes int64
	// MaxFilesPerEntry limits the files, links and directories of one entry.
	MaxFilesPerEntry int
	// IsDurable makes Maintain sync entries to disk, after which they survive a reboot.
	IsDurable bool
	// DefersVerification leaves the verification of large entries to Maintain, so that the duration of Acquire is
	// independent of the entry's size.
	DefersVerification bool
}

// Request describes an entry, and the operation that provides its content.
type Request struct {
	Key   Key
	Owner Owner
	// Group identifies the requests that share a limit on concurrent fills.
	Group string
	// WriteContent writes the content below Fill.Path. It runs in its own goroutine, and can outlive Acquire.
	WriteContent func(ctx context.Context, fill *Fill) error
	// OnWait, if not nil, is called before Acquire waits for the content, with a function that describes the progress.
	OnWait func(describeProgress func() string)
}

// Cache is a directory of entries. It is safe for concurrent use.
type Cache struct {
	options   Options
	directory *directory
	maxBytes  atomic.Int64
	// measureDisk is replaced in tests.
	measureDisk func(path string) (diskSpace, error)
	// ctx is cancelled by Close, and workers tracks the goroutines that write to the directory.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// mu is never held during I/O.
	mu sync.Mutex
	// entriesByKey contains the entries that Acquire may return. entriesByID also contains the discarded entries that
	// are still on disk.
	entriesByKey map[Key]*entry
	entriesByID  map[entryID]*entry
	fillSlots    map[string]*semaphore.Weighted
	// totalBytes is the size of all entries that are not being removed.
	totalBytes int64
}

// Open opens or creates a cache. It removes incomplete entries.
func Open(options Options) (*Cache, error) {
	directory, err := openDirectory(options.Path, options.PathFlag)
	if err != nil {
		return nil, wrapStorageError(err)
	}
	c := &Cache{
		options: options, directory: directory, measureDisk: measureDisk, entriesByKey: map[Key]*entry{},
		entriesByID: map[entryID]*entry{}, fillSlots: map[string]*semaphore.Weighted{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.SetMaxBytes(options.MaxBytes)
	c.adoptEntries()
	c.evictEntries()
	c.workers.Go(c.runMaintenance)
	return c, nil
}

// SetMaxBytes changes the size limit of the cache, which is also the size limit of one entry.
func (c *Cache) SetMaxBytes(maxBytes int64) { c.maxBytes.Store(maxBytes) }

// MaxBytes returns the size limit of the cache.
func (c *Cache) MaxBytes() int64 { return c.maxBytes.Load() }

// Maintain adopts the entries of keepers that have exited, frees space that other programs need, and performs the
// deferred verifications and syncs. The cache calls it every maintenanceInterval.
func (c *Cache) Maintain() {
	c.adoptEntries()
	c.evictEntries()
	if c.options.DefersVerification {
		c.verifyUnusedEntries()
	}
	if c.options.IsDurable {
		c.syncEntries()
	}
}

func (c *Cache) runMaintenance() {
	for ticks := time.Tick(maintenanceInterval); ; {
		select {
		case <-c.ctx.Done():
			return
		case <-ticks:
			c.Maintain()
		}
	}
}

// startWorker runs work in a goroutine, which Close waits for unless it is already waiting. The caller holds c.mu.
func (c *Cache) startWorker(work func()) {
	if c.ctx.Err() != nil {
		go work()
		return
	}
	c.workers.Go(work)
}

// Close cancels the fills and unlocks the entries. If removeEntries is true, it first deletes the entries.
func (c *Cache) Close(removeEntries bool) {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	stoppedSignal := make(chan struct{})
	go func() {
		c.workers.Wait()
		close(stoppedSignal)
	}()
	select {
	case <-stoppedSignal:
	case <-time.After(closeTimeout): // A copy is blocked on an unresponsive file server.
	}
	if removeEntries {
		c.mu.Lock()
		entries := c.entriesByID
		c.entriesByID = map[entryID]*entry{}
		c.mu.Unlock()
		for id := range entries {
			c.directory.removeEntry(id)
		}
		c.directory.removeIfEmpty()
	}
	c.directory.close()
}

// Reference prevents the eviction of an entry.
type Reference struct {
	// Path is the directory of the content, and Metadata is the final value of Fill.Metadata.
	Path     string
	Metadata []byte
	cache    *Cache
	entry    *entry
}

// Acquire returns a reference to the entry with request.Key, and first fills the entry if the cache lacks it.
// Concurrent calls share that work, which is cancelled once all of their contexts are done.
func (c *Cache) Acquire(ctx context.Context, request Request) (*Reference, error) {
	const maxAttempts = 3
	for range maxAttempts {
		e := c.referenceEntry(request)
		if err := e.waitForFill(ctx, request.OnWait); err != nil {
			c.dereferenceEntry(e)
			return nil, err
		}
		if c.verifyEntry(e, !c.options.DefersVerification) {
			return &Reference{Path: c.directory.getDataPath(e.id), Metadata: e.metadata, cache: c, entry: e}, nil
		}
		c.dereferenceEntry(e)
	}
	return nil, fmt.Errorf("a process modified the cached copy %d times in succession; it is read-only", maxAttempts)
}

// Release ends the reference. Call it once, after the task's processes have exited. It performs no I/O.
func (r *Reference) Release() {
	r.entry.releaseCount.Add(1)
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	r.cache.startWorker(func() {
		// Verifying now keeps the scan of a large entry out of the next task's start.
		if r.cache.verifyEntry(r.entry, !r.cache.options.DefersVerification) {
			r.cache.directory.touchManifest(r.entry.id)
		}
		r.cache.dereferenceEntry(r.entry)
	})
}

// Discard makes later calls of Acquire fill a new entry. The caller must still call Release.
func (r *Reference) Discard() {
	r.cache.mu.Lock()
	defer r.cache.mu.Unlock()
	r.cache.discardEntry(r.entry)
}

func wrapStorageError(err error) error { return fmt.Errorf("%w: %w", ErrStorage, err) }
