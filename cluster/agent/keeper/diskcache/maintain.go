//go:build linux

package diskcache

import "os"

// listCompleteEntries returns the complete entries that satisfy isSelected, which is called with c.mu held.
func (c *Cache) listCompleteEntries(isSelected func(*entry) bool) (entries []*entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entriesByKey {
		if !e.isFilling && isSelected(e) {
			entries = append(entries, e)
		}
	}
	return entries
}

// runWithEntry calls operation unless e is discarded. It prevents the removal of e, but is no use of e in the eviction
// order.
func (c *Cache) runWithEntry(e *entry, operation func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entriesByKey[e.key] != e || c.ctx.Err() != nil {
		return
	}
	e.referenceCount++
	c.mu.Unlock()
	operation()
	c.mu.Lock()
	e.referenceCount--
	c.collectEntry(e)
}

// verifyUnusedEntries removes the unused entries that were modified before their last use ended.
func (c *Cache) verifyUnusedEntries() {
	for _, e := range c.listCompleteEntries((*entry).isUnused) {
		c.runWithEntry(e, func() { c.verifyEntry(e, true) })
	}
}

// syncEntries writes the new entries to disk, and then records that in their manifests. After a failure, the next call
// tries again.
func (c *Cache) syncEntries() {
	entries := c.listCompleteEntries(func(e *entry) bool { return !e.isSynced })
	if len(entries) == 0 || c.directory.syncFileSystem() != nil {
		return
	}
	for _, e := range entries {
		c.runWithEntry(e, func() { c.markSynced(e) })
	}
}

func (c *Cache) markSynced(e *entry) {
	syncedManifest := e.buildManifest()
	syncedManifest.IsSynced = true
	err := c.directory.writeManifest(e.id, syncedManifest)
	c.mu.Lock()
	e.isSynced = err == nil
	lastUsed := e.lastUsed
	c.mu.Unlock()
	_ = os.Chtimes(c.directory.getManifestPath(e.id), lastUsed, lastUsed) // A failure affects only the eviction order.
}
