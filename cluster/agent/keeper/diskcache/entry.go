//go:build linux

package diskcache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// maxAlwaysVerifiedFiles is the file count up to which every Acquire verifies an entry. A larger entry is verified at
// its first use, and after each task that has used it.
const maxAlwaysVerifiedFiles = 64

// entry is the content with one key.
type entry struct {
	id  entryID
	key Key

	// fillDone is closed once fillErr, or fingerprint and metadata, are set.
	fillDone    chan struct{}
	fillErr     error
	fingerprint fingerprint
	cancelFill  context.CancelFunc
	metadata    []byte
	// describeFill is nil until the fill has a slot.
	describeFill atomic.Pointer[func() string]

	// These fields are guarded by Cache.mu.
	referenceCount int
	isFilling      bool
	isSynced       bool
	sizeBytes      int64
	lastUsed       time.Time

	// releaseCount counts the events after which the content may differ from fingerprint.
	releaseCount atomic.Uint64
	verifyMu     sync.Mutex
	// verifiedCount is the value of releaseCount at the start of the last verification.
	verifiedCount uint64
	isModified    bool
}

// referenceEntry returns the entry of request with its reference count incremented. A new entry starts to be filled.
func (c *Cache) referenceEntry(request Request) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entriesByKey[request.Key]
	if e == nil {
		ctx, cancel := context.WithCancel(c.ctx)
		e = &entry{
			id: generateEntryID(), key: request.Key, fillDone: make(chan struct{}), cancelFill: cancel, isFilling: true,
		}
		c.entriesByKey[e.key], c.entriesByID[e.id] = e, e
		slots := c.getFillSlots(request.Group)
		c.startWorker(func() {
			defer cancel()
			c.finishFill(e, c.fillEntry(ctx, e, request, slots))
		})
	}
	e.referenceCount++
	return e
}

func (c *Cache) dereferenceEntry(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.referenceCount--
	e.lastUsed = time.Now()
	if e.referenceCount == 0 && e.isFilling {
		e.cancelFill()
		c.discardEntry(e)
	}
	c.collectEntry(e)
}

func (c *Cache) finishFill(e *entry, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.fillErr, e.isFilling = err, false
	close(e.fillDone)
	if err != nil {
		c.discardEntry(e)
	}
	c.collectEntry(e)
}

// discardEntry hides e from later calls of Acquire. The caller holds c.mu.
func (c *Cache) discardEntry(e *entry) {
	if c.entriesByKey[e.key] == e {
		delete(c.entriesByKey, e.key)
	}
}

// collectEntry starts the removal of e if it is discarded and unused, or an eviction if the cache exceeds its limit.
// The caller holds c.mu.
func (c *Cache) collectEntry(e *entry) {
	switch {
	case !e.isUnused():
	case c.entriesByKey[e.key] != e:
		c.totalBytes -= e.sizeBytes
		c.startWorker(func() { c.removeEntry(e) })
	case c.isOverLimit():
		c.startWorker(c.evictEntries)
	}
}

func (e *entry) isUnused() bool { return e.referenceCount == 0 && !e.isFilling }

// removeEntry deletes the files of e, which is discarded and unused.
func (c *Cache) removeEntry(e *entry) {
	if e.isSynced {
		c.directory.removeManifestDurably(e.id)
	}
	c.directory.removeEntry(e.id)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entriesByID, e.id)
}

func (e *entry) waitForFill(ctx context.Context, onWait func(describeProgress func() string)) error {
	select {
	case <-e.fillDone:
		return e.fillErr
	default:
	}
	if onWait != nil {
		onWait(e.describeProgress)
	}
	select {
	case <-e.fillDone:
		return e.fillErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

// verifyEntry reports whether the content of e is unmodified, and otherwise discards e. Concurrent calls share a scan.
// A large entry is scanned only if scansLargeEntry is true.
func (c *Cache) verifyEntry(e *entry, scansLargeEntry bool) bool {
	dataPath, isLarge := c.directory.getDataPath(e.id), e.fingerprint.FileCount > maxAlwaysVerifiedFiles
	if isLarge && !scansLargeEntry && isDirectory(dataPath) {
		return true // Locking verifyMu would wait for a concurrent scan.
	}
	requiredCount := e.releaseCount.Load()
	e.verifyMu.Lock()
	defer e.verifyMu.Unlock()
	isDue := e.verifiedCount < requiredCount || !isLarge
	if !e.isModified && (isDue || !isDirectory(dataPath)) {
		e.verifiedCount = e.releaseCount.Load()
		actual, err := computeFingerprint(dataPath, e.fingerprint.FileCount)
		e.isModified = err != nil || actual != e.fingerprint
	}
	if e.isModified {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.discardEntry(e)
	}
	return !e.isModified
}

// adoptEntries adds the complete entries that no other keeper has locked, and removes the incomplete ones.
func (c *Cache) adoptEntries() {
	for _, id := range c.directory.listEntries() {
		c.mu.Lock()
		isKnown := c.entriesByID[id] != nil
		c.mu.Unlock()
		if isKnown || c.directory.lockEntry(id) != nil {
			continue
		}
		storedManifest, lastUsed, err := c.directory.readManifest(id)
		if err != nil || !c.addStoredEntry(id, storedManifest, lastUsed) {
			c.directory.removeEntry(id)
		}
	}
}

// addStoredEntry adds an entry from its manifest. It returns false if another entry has the same key.
func (c *Cache) addStoredEntry(id entryID, storedManifest manifest, lastUsed time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entriesByKey[storedManifest.Key] != nil {
		return false
	}
	e := &entry{
		id: id, key: storedManifest.Key, fillDone: make(chan struct{}), fingerprint: storedManifest.Fingerprint,
		sizeBytes: storedManifest.Fingerprint.DiskBytes, lastUsed: lastUsed,
		metadata: storedManifest.Metadata, isSynced: storedManifest.IsSynced,
	}
	close(e.fillDone)
	e.releaseCount.Store(1)
	c.entriesByKey[e.key], c.entriesByID[id] = e, e
	c.totalBytes += e.sizeBytes
	return true
}
