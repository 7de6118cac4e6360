//go:build linux

package diskcache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const mebibyte = 1 << 20

type fixture struct {
	testing.TB
	options Options
	cache   *Cache
}

func newFixture(t testing.TB, options Options) *fixture {
	options.Path, options.MaxFilesPerEntry = filepath.Join(t.TempDir(), "cache"), 1000
	f := &fixture{TB: t, options: options}
	f.cache = f.openCache(options.MaxBytes)
	return f
}

func (f *fixture) openCache(maxBytes int64) *Cache {
	options := f.options
	options.MaxBytes = maxBytes
	cache := testutil.Must(Open(options))
	f.Cleanup(func() { cache.Close(false) })
	return cache
}

// buildRequest returns a request for fileCount files of byteCount bytes each, whose metadata is key.
func buildRequest(key Key, fileCount, byteCount int) Request {
	writeContent := func(_ context.Context, fill *Fill) (err error) {
		fill.Metadata = []byte(key)
		for index := range fileCount {
			path := filepath.Join(fill.Path, fmt.Sprint(index))
			err = errors.Join(
				err,
				fill.ReserveSpace(int64(byteCount)),
				os.WriteFile(path, make([]byte, byteCount), 0o600),
			)
		}
		return err
	}
	return Request{Key: key, Owner: Owner{UID: os.Getuid(), GID: os.Getgid()}, WriteContent: writeContent}
}

func (f *fixture) acquireFile(key Key, byteCount int) *Reference {
	return testutil.Must(f.cache.Acquire(f.Context(), buildRequest(key, 1, byteCount)))
}

// releaseAndWait releases the only reference to an entry, waits until the entry is unused, and returns its path.
func (f *fixture) releaseAndWait(reference *Reference) string {
	reference.Release()
	testutil.WaitUntil(f, "the entry is unused", func() bool {
		f.cache.mu.Lock()
		defer f.cache.mu.Unlock()
		return reference.entry.isUnused()
	})
	return reference.Path
}

func TestEvictionRemovesLeastRecentlyUsedEntry(t *testing.T) {
	f := newFixture(t, Options{MaxBytes: 3*mebibyte + mebibyte/2})
	activeReference := f.acquireFile("in use", mebibyte)
	recentPath := f.releaseAndWait(f.acquireFile("recent", mebibyte))
	oldPath := f.releaseAndWait(f.acquireFile("old", mebibyte))
	f.releaseAndWait(f.acquireFile("recent", mebibyte))
	f.acquireFile("new", mebibyte)
	testutil.WaitUntilPresence(t, oldPath, false)
	testutil.WaitUntilPresence(t, recentPath, true)

	// Entries in use can exceed the limit until they are released.
	largeReference := f.acquireFile("large", 3*mebibyte)
	testutil.WaitUntilPresence(t, recentPath, false)
	testutil.WaitUntilPresence(t, activeReference.Path, true)
	testutil.WaitUntilPresence(t, f.releaseAndWait(largeReference), false)
}

func TestFullDiskEvictsEntriesAndIsStorageError(t *testing.T) {
	f := newFixture(t, Options{MaxBytes: 100 * mebibyte})
	var freeBytes atomic.Int64
	freeBytes.Store(1 << 40)
	f.cache.measureDisk = func(string) (diskSpace, error) {
		return diskSpace{freeBytes: freeBytes.Load(), totalBytes: 1 << 40}, nil
	}
	unusedPath := f.releaseAndWait(f.acquireFile("unused", 1))
	freeBytes.Store(maxReserveBytes - 1)
	smallReference := f.acquireFile("small", 1)
	testutil.WaitUntilPresence(t, unusedPath, false)
	_, err := f.cache.Acquire(t.Context(), buildRequest("large", 1, resizeStepBytes))
	testutil.AssertError(t, err, "no space left on device")
	testutil.AssertEqual(t, "whether the error is ErrStorage", errors.Is(err, ErrStorage), true)
	testutil.WaitUntilPresence(t, smallReference.Path, true)
}

func TestSecondKeeperAdoptsEntriesAfterFirstExits(t *testing.T) {
	f := newFixture(t, Options{MaxBytes: mebibyte})
	path := f.acquireFile("a", 1).Path
	f.openCache(1).Close(true)
	testutil.WaitUntilPresence(t, path, true)

	firstCache, secondCache := f.cache, f.openCache(mebibyte)
	firstCache.Close(false)
	secondCache.Maintain()
	f.cache = secondCache
	testutil.AssertEqual(t, "the path", f.acquireFile("a", 1).Path, path)
}

func TestOnlySyncedEntrySurvivesReboot(t *testing.T) {
	f := newFixture(t, Options{MaxBytes: mebibyte, IsDurable: true})
	f.cache.directory.bootID = "earlier"
	syncedPath := f.acquireFile("synced", 1).Path
	f.cache.Maintain()
	unsyncedPath := f.acquireFile("unsynced", 1).Path
	f.cache.Close(false)
	f.cache = f.openCache(mebibyte)
	testutil.WaitUntilPresence(t, unsyncedPath, false)
	reference := f.acquireFile("synced", 1)
	testutil.AssertEqual(t, "the path", reference.Path, syncedPath)
	testutil.AssertEqual(t, "the metadata", string(reference.Metadata), "synced")
}

func TestDeferredVerificationRemovesModifiedEntry(t *testing.T) {
	f := newFixture(t, Options{MaxBytes: mebibyte, DefersVerification: true})
	request := buildRequest("a", maxAlwaysVerifiedFiles+1, 1)
	path := f.releaseAndWait(testutil.Must(f.cache.Acquire(t.Context(), request)))
	testutil.RequireNoError(t, os.Remove(path+"/0"))
	reference := testutil.Must(f.cache.Acquire(t.Context(), request))
	testutil.AssertEqual(t, "the path before the verification", f.releaseAndWait(reference), path)
	f.cache.Maintain()
	testutil.WaitUntilPresence(t, path, false)
	testutil.WaitUntilPresence(t, testutil.Must(f.cache.Acquire(t.Context(), request)).Path+"/0", true)
}
