package artifact

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/heddle-scheduler/heddle/cluster/transport/broker"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func startStore(t *testing.T) *Store {
	t.Parallel()
	embeddedBroker := testutil.Must(broker.Start(t.Context(), broker.Options{Dir: t.TempDir()}))
	t.Cleanup(embeddedBroker.Close)
	conn := testutil.Must(embeddedBroker.Connect())
	t.Cleanup(conn.Close)
	return NewStore(Options{Conn: conn, Replicas: 1})
}

func generateContent(byteCount int) []byte {
	content := make([]byte, byteCount)
	rand.Read(content)
	return content
}

func putContent(t *testing.T, store *Store, content []byte) (storedObject Object) {
	testutil.RequireNoError(t, store.PutObject(t.Context(), bytes.NewReader(content), func(object Object) error {
		storedObject = object
		return nil
	}))
	return storedObject
}

func collectExcept(t *testing.T, store *Store, registeredIDs ...messages.ObjectID) int {
	return testutil.Must(store.Collect(t.Context(), func(context.Context) ([]messages.ObjectID, error) {
		return registeredIDs, nil
	}))
}

func TestConcurrentObjectsAreReadBackByBothClients(t *testing.T) {
	store := startStore(t)
	sizes := []int{0, 1, maxChunkBytes - 1, maxChunkBytes, 3*maxChunkBytes + 7, 4 * maxChunkBytes}
	contents, objects := make([][]byte, len(sizes)), make([]Object, len(sizes))
	var writers sync.WaitGroup
	for index, size := range sizes {
		contents[index] = generateContent(size)
		writers.Go(func() { objects[index] = putContent(t, store, contents[index]) })
	}
	writers.Wait()
	bucket := testutil.Must(store.js.ObjectStore(t.Context(), bucketName))
	for index, object := range objects {
		content := contents[index]
		testutil.AssertEqual(t, "the digest", string(object.Digest), fmt.Sprintf("%x", sha256.Sum256(content)))
		reader := testutil.Must(store.OpenObject(t.Context(), object.ID))
		testutil.AssertEqual(t, "the content matches", bytes.Equal(testutil.Must(io.ReadAll(reader)), content), true)
		testutil.Must(reader.Seek(int64(len(content)/3), io.SeekStart))
		suffix := testutil.Must(io.ReadAll(reader))
		testutil.AssertEqual(t, "the suffix matches", bytes.Equal(suffix, content[len(content)/3:]), true)
		viaLibrary := testutil.Must(bucket.GetBytes(t.Context(), string(object.ID)))
		testutil.AssertEqual(t, "the library's content matches", bytes.Equal(viaLibrary, content), true)
	}
}

func TestCollectDeletesOnlyUnregisteredObjectsThatAreNotInUse(t *testing.T) {
	store := startStore(t)
	testutil.AssertEqual(t, "the count without a bucket", collectExcept(t, store), 0)
	registeredObject, openedObject := putContent(t, store, []byte("registered")), putContent(t, store, nil)
	reader := testutil.Must(store.OpenObject(t.Context(), openedObject.ID))
	testutil.RequireNoError(t, store.PutObject(t.Context(), bytes.NewReader([]byte("in progress")), func(Object) error {
		testutil.AssertEqual(t, "the count during use", collectExcept(t, store, registeredObject.ID), 0)
		return nil
	}))
	testutil.RequireNoError(t, reader.Close())
	resume := store.PauseCollection()
	testutil.AssertEqual(t, "the count during a pause", collectExcept(t, store, registeredObject.ID), 0)
	resume()
	testutil.AssertEqual(t, "the count after use", collectExcept(t, store, registeredObject.ID), 2)
	testutil.RequireNoError(t, store.CheckComplete(t.Context(), registeredObject.ID))
	testutil.AssertError(t, store.CheckComplete(t.Context(), openedObject.ID), "missing")
}

func TestAnInterruptedUploadFailsAndIsCollected(t *testing.T) {
	store := startStore(t)
	content := io.MultiReader(bytes.NewReader(generateContent(2*maxChunkBytes+1)),
		iotest.ErrReader(io.ErrUnexpectedEOF))
	err := store.PutObject(t.Context(), content, func(Object) error {
		return errors.New("a truncated upload was registered")
	})
	testutil.AssertEqual(t, "the error", err, io.ErrUnexpectedEOF)
	testutil.AssertEqual(t, "the number of collection requests", len(store.CollectionRequests()), 1)
	testutil.AssertEqual(t, "the count", collectExcept(t, store), 1)
	testutil.AssertEqual(t, "the subject count", len(testutil.Must(store.countMessages(t.Context(), ">"))), 0)
}

func TestAFullDiskAbortsAnUpload(t *testing.T) {
	store := startStore(t)
	errFull := errors.New("the disk is full")
	store.options.CheckSpace = func() error { return errFull }
	err := store.PutObject(t.Context(), bytes.NewReader(generateContent(3*maxChunkBytes)), func(Object) error { return nil })
	testutil.AssertEqual(t, "the error", err, errFull)
}

func TestALostChunkIsAnError(t *testing.T) {
	store := startStore(t)
	object := putContent(t, store, generateContent(3*maxChunkBytes))
	testutil.RequireNoError(t, testutil.Must(store.js.Stream(t.Context(), StreamName)).DeleteMsg(t.Context(), 2))
	testutil.AssertError(t, store.CheckComplete(t.Context(), object.ID), "missing")
	_, err := io.ReadAll(testutil.Must(store.OpenObject(t.Context(), object.ID)))
	testutil.AssertError(t, err, "missing")
}

func TestRestoreCompletesAnInterruptedRestore(t *testing.T) {
	store := startStore(t)
	content := generateContent(2 * maxChunkBytes)
	truncatedReader := io.MultiReader(bytes.NewReader(content[:maxChunkBytes+1]), iotest.ErrReader(io.ErrUnexpectedEOF))
	testutil.AssertEqual(t, "the error", store.RestoreObject(t.Context(), "ID", truncatedReader), io.ErrUnexpectedEOF)
	testutil.RequireNoError(t, store.RestoreObject(t.Context(), "ID", bytes.NewReader(content)))
	testutil.RequireNoError(t, store.RestoreObject(t.Context(), "ID",
		iotest.ErrReader(errors.New("RestoreObject read the content of an object that is already stored"))))
	restoredContent := testutil.Must(io.ReadAll(testutil.Must(store.OpenObject(t.Context(), "ID"))))
	testutil.AssertEqual(t, "the content matches", bytes.Equal(restoredContent, content), true)
}
