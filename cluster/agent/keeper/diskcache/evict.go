//go:build linux

package diskcache

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	maxEntryCount = 4096
	// Unused entries are evicted while less than 1/evictionDivisor of the disk, up to maxEvictionBytes, is free.
	evictionDivisor  = 8
	maxEvictionBytes = 2 << 30
	minFreeInodes    = 8192
	// An entry cannot grow while less than 1/reserveDivisor of the disk, up to maxReserveBytes, is free.
	reserveDivisor  = 16
	maxReserveBytes = 256 << 20
)

// diskSpace is the state of a file system. A total of zero means no limit.
type diskSpace struct {
	freeBytes, totalBytes   int64
	freeInodes, totalInodes uint64
}

func measureDisk(path string) (diskSpace, error) {
	var status unix.Statfs_t
	err := unix.Statfs(path, &status)
	blockBytes := uint64(status.Bsize)
	return diskSpace{
		freeBytes: int64(status.Bavail * blockBytes), totalBytes: int64(status.Blocks * blockBytes),
		freeInodes: status.Ffree, totalInodes: status.Files,
	}, err
}

func (c *Cache) isDiskShort() bool {
	disk, err := c.measureDisk(c.directory.path)
	lacksBytes := disk.freeBytes < min(disk.totalBytes/evictionDivisor, maxEvictionBytes)
	lacksInodes := disk.freeInodes < min(disk.totalInodes/evictionDivisor, minFreeInodes)
	return err == nil && (lacksBytes || lacksInodes)
}

// checkReserve returns an error that wraps ENOSPC if the disk's remaining space is reserved for logs and other data.
func (c *Cache) checkReserve() error {
	disk, err := c.measureDisk(c.directory.path)
	reserveBytes := min(disk.totalBytes/reserveDivisor, maxReserveBytes)
	if err == nil && disk.freeBytes < reserveBytes {
		return fmt.Errorf("%w (%d MiB free, %d MiB reserved)", unix.ENOSPC, disk.freeBytes>>20, reserveBytes>>20)
	}
	return nil
}

// isOverLimit reports whether the cache exceeds its size or entry limit. The caller holds c.mu.
func (c *Cache) isOverLimit() bool {
	return c.totalBytes > c.maxBytes.Load() || len(c.entriesByKey) > maxEntryCount
}

// evictEntries removes unused entries, least recently used first, until the cache is within its limits and the disk has
// enough free space.
func (c *Cache) evictEntries() {
	for {
		victim := c.discardVictim(c.isDiskShort())
		if victim == nil {
			return
		}
		c.removeEntry(victim)
	}
}

// discardVictim discards and returns the next entry to evict, or returns nil if no eviction is needed or possible.
func (c *Cache) discardVictim(isDiskShort bool) (victim *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !isDiskShort && !c.isOverLimit() {
		return nil
	}
	for _, e := range c.entriesByKey {
		if e.isUnused() && (victim == nil || e.lastUsed.Before(victim.lastUsed)) {
			victim = e
		}
	}
	if victim != nil {
		c.discardEntry(victim)
		c.totalBytes -= victim.sizeBytes
	}
	return victim
}

// resizeEntry sets the size of e, which is being filled, and evicts other entries if necessary. It runs the eviction in
// another goroutine, because the caller's thread may have the privileges of the entry's owner.
func (c *Cache) resizeEntry(e *entry, sizeBytes int64) {
	c.mu.Lock()
	c.totalBytes += sizeBytes - e.sizeBytes
	e.sizeBytes = sizeBytes
	c.mu.Unlock()
	evictionDone := make(chan struct{})
	go func() {
		defer close(evictionDone)
		c.evictEntries()
	}()
	<-evictionDone
}
