package web

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	// An entry's TTL is ttlFactor times its load time, clamped to [minTTL, maxTTL]. Any number of open pages
	// therefore uses only a small fraction of the planner's time.
	ttlFactor      = 20
	minTTL, maxTTL = 250 * time.Millisecond, 10 * time.Second
)

// cache shares expensive query results between requests. Callers must not modify a cached value.
type cache[Key comparable, Value any] struct {
	mu      sync.Mutex
	entries map[Key]cacheEntry[Value]
}

type cacheEntry[Value any] struct {
	value      Value
	expiryTime time.Time
}

// invalidate removes all entries.
func (c *cache[Key, Value]) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.entries)
}

// getOrLoad returns the cached value of key, or calls load. It locks c.mu during load, so that concurrent callers share
// one result.
func (c *cache[Key, Value]) getOrLoad(ctx context.Context, key Key, load func(context.Context) (Value, error)) (Value, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	startTime := time.Now()
	maps.DeleteFunc(c.entries, func(_ Key, entry cacheEntry[Value]) bool { return startTime.After(entry.expiryTime) })
	if entry, found := c.entries[key]; found || ctx.Err() != nil {
		return entry.value, ctx.Err()
	}
	// Drop the caller from the context: a shared load must not wait for the first caller's planner slots.
	loadContext, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	value, err := load(loadContext)
	if err != nil {
		return value, err
	}
	if c.entries == nil {
		c.entries = map[Key]cacheEntry[Value]{}
	}
	c.entries[key] = cacheEntry[Value]{value, time.Now().Add(min(max(ttlFactor*time.Since(startTime), minTTL), maxTTL))}
	return value, nil
}
