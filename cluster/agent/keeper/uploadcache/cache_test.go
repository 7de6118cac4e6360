//go:build linux

package uploadcache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	mebibyte = 1 << 20
	// largeFileCount exceeds the file count up to which every Acquire verifies an entry.
	largeFileCount = 128
)

// fixture is a cache whose artifacts are in memory.
type fixture struct {
	testing.TB
	path          string
	cache         *Cache
	downloadCount atomic.Int64
}

func newFixture(t testing.TB, maxBytes int64) *fixture {
	f := &fixture{TB: t, path: filepath.Join(t.TempDir(), "cache")}
	t.Cleanup(func() { datadir.RemoveTree(f.path) })
	f.cache = f.openCache(maxBytes)
	return f
}

func (f *fixture) openCache(maxBytes int64) *Cache {
	cache := testutil.Must(Open(f.path, maxBytes))
	f.Cleanup(func() { cache.Close(false) })
	return cache
}

func (f *fixture) buildRequest(digest messages.ArtifactDigest, format messages.UploadFormat, content []byte) Request {
	return Request{
		Upload:     messages.Upload{Name: "name", Digest: digest, Format: format, ByteCount: int64(len(content))},
		Owner:      Owner{User: "alice", UID: os.Getuid(), GID: os.Getgid()},
		RunAsOwner: func(work func() error) error { return work() },
		OpenPath:   os.Open,
		OpenArtifact: func(context.Context, func(error)) io.ReadCloser {
			f.downloadCount.Add(1)
			return io.NopCloser(bytes.NewReader(content))
		},
	}
}

func (f *fixture) acquireUpload(request Request) *Reference {
	f.Helper()
	reference, err := f.cache.Acquire(f.Context(), request)
	testutil.RequireNoError(f, err)
	return reference
}

// releaseUpload releases reference, and returns its path.
func releaseUpload(reference *Reference) string {
	reference.Release()
	return reference.Path
}

func buildLargeArchive(fileCount int) []byte {
	entries := make([]testutil.ArchiveEntry, fileCount)
	for index := range entries {
		entries[index] = testutil.ArchiveEntry{Name: fmt.Sprint("lib/", index), Content: "good"}
	}
	return testutil.BuildZip(entries...)
}

func TestEntriesAreSharedOnlyWithinUser(t *testing.T) {
	f := newFixture(t, mebibyte)
	request := f.buildRequest("a", messages.UploadZip, buildLargeArchive(10))
	var tasks sync.WaitGroup
	for range 20 {
		tasks.Go(func() { testutil.Must(f.cache.Acquire(t.Context(), request)) })
	}
	tasks.Wait()
	testutil.AssertEqual(t, "the download count of one user", f.downloadCount.Load(), 1)
	request.Owner.User = "bob"
	f.acquireUpload(request)
	testutil.AssertEqual(t, "the download count of two users", f.downloadCount.Load(), 2)
}

func TestFillContinuesWhileAnyTaskWaits(t *testing.T) {
	f := newFixture(t, mebibyte)
	reader, writer := io.Pipe()
	waitSignals := make(chan struct{}, 2)
	request := f.buildRequest("a", messages.UploadFile, nil)
	request.OpenArtifact = func(context.Context, func(error)) io.ReadCloser { return reader }
	request.OnWait = func(func() string) { waitSignals <- struct{}{} }
	ctx, cancel := context.WithCancel(t.Context())
	firstErr, secondReferences := make(chan error), make(chan *Reference)
	go func() {
		_, err := f.cache.Acquire(ctx, request)
		firstErr <- err
	}()
	<-waitSignals
	go func() { secondReferences <- testutil.Must(f.cache.Acquire(t.Context(), request)) }()
	<-waitSignals
	cancel()
	testutil.AssertError(t, <-firstErr, context.Canceled.Error())
	testutil.Must(io.WriteString(writer, "text"))
	writer.Close()
	testutil.AssertEqual(t, "the content", string(testutil.Must(os.ReadFile((<-secondReferences).Path))), "text")
}

func TestUploadAboveCacheLimitIsNotStorageError(t *testing.T) {
	f := newFixture(t, mebibyte)
	content := strings.Repeat("0", mebibyte+1)
	archive := testutil.BuildZip(testutil.ArchiveEntry{Name: "a", Content: content})
	for _, request := range []Request{
		f.buildRequest("file", messages.UploadFile, []byte(content)),
		f.buildRequest("zip", messages.UploadZip, archive),
	} {
		_, err := f.cache.Acquire(t.Context(), request)
		testutil.AssertError(t, err, "exceeds", "1048576 bytes")
		testutil.AssertEqual(t, "whether the error is ErrStorage", errors.Is(err, ErrStorage), false)
	}
	testutil.WaitUntil(t, "the partial entries are removed", func() bool {
		return len(testutil.Must(filepath.Glob(f.path+"/entry-*"))) == 0
	})
}

func TestModifiedEntryIsReplaced(t *testing.T) {
	for name, modify := range map[string]func(directory string) error{
		"overwrite": func(directory string) error {
			return errors.Join(os.Chmod(directory+"/0", 0o644), os.WriteFile(directory+"/0", []byte("evil"), 0),
				os.Chmod(directory+"/0", 0o444))
		},
		"delete": func(directory string) error {
			return errors.Join(os.Chmod(directory, 0o755), os.Remove(directory+"/0"), os.Chmod(directory, 0o555))
		},
	} {
		f := newFixture(t, mebibyte)
		request := f.buildRequest("a", messages.UploadZip, buildLargeArchive(largeFileCount))
		firstReference, concurrentReference := f.acquireUpload(request), f.acquireUpload(request)
		testutil.RequireNoError(t, modify(firstReference.Path+"/lib"))
		firstReference.Release()
		content := testutil.Must(os.ReadFile(f.acquireUpload(request).Path + "/lib/0"))
		testutil.AssertEqual(t, "the content after "+name, string(content), "good")
		testutil.WaitUntilPresence(t, concurrentReference.Path, true)
		testutil.WaitUntilPresence(t, releaseUpload(concurrentReference), false)
	}
}

func TestDeletedCacheDirectoryIsRecreated(t *testing.T) {
	f := newFixture(t, mebibyte)
	request := f.buildRequest("a", messages.UploadZip, buildLargeArchive(largeFileCount))
	releaseUpload(f.acquireUpload(request))
	datadir.RemoveTree(f.path)
	testutil.WaitUntilPresence(t, f.acquireUpload(request).Path+"/lib/0", true)
}

func TestNodePathIsCachedByModificationTime(t *testing.T) {
	f := newFixture(t, mebibyte)
	path, modificationTime := filepath.Join(t.TempDir(), "a.tar"), time.UnixMilli(1_700_000_000_123)
	writeArchive := func(content string, modificationTime time.Time) {
		archive := testutil.BuildTar(testutil.ArchiveEntry{Name: "a", Content: content})
		testutil.RequireNoError(t, os.WriteFile(path, archive, 0o600))
		testutil.RequireNoError(t, os.Chtimes(path, modificationTime, modificationTime))
	}
	writeArchive("old", modificationTime.Add(time.Microsecond))
	request := f.buildRequest("", messages.UploadTar, nil)
	request.Upload.NodePath, request.Upload.ModificationTime = path, messages.TimeOf(modificationTime)
	testutil.AssertEqual(t, "the path of the second use", f.acquireUpload(request).Path, f.acquireUpload(request).Path)

	writeArchive("new", modificationTime.Add(time.Millisecond))
	_, err := f.cache.Acquire(t.Context(), request)
	testutil.AssertError(t, err, "modification time 2023-11-14T22:13:20.124Z, expected 2023-11-14T22:13:20.123Z")
	request.Upload.ModificationTime = 0
	content := testutil.Must(os.ReadFile(f.acquireUpload(request).Path + "/a"))
	testutil.AssertEqual(t, "the content", string(content), "new")
}
