//go:build linux

package image

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestPullAppliesLayersOfEachCompression(t *testing.T) {
	f := newFixture(t, Options{})
	spec := imagetest.Spec{Config: v1.Config{Env: []string{"A=1"}, Entrypoint: []string{"sh"}, WorkingDir: "/app"}}
	for _, compression := range []imagetest.Compression{imagetest.Gzip, imagetest.Zstd, imagetest.Uncompressed} {
		content := fmt.Sprint(compression)
		archive := testutil.BuildTar(imagetest.File("app/last", content), imagetest.File("app/"+content, content))
		spec.Layers = append(spec.Layers, imagetest.CompressLayer(archive, compression))
	}
	source := imagetest.Build(spec)
	image := f.requireImage(f.alice, f.registry.Push("team/app:1", source))
	for name, content := range map[string]string{"0": "0", "1": "1", "2": "2", "last": "2"} {
		f.assertFile(image, "app/"+name, content)
	}
	testutil.AssertEqual(t, "the digest", string(image.Digest), source.Digest.String())
	testutil.AssertEqual(t, "the configuration", fmt.Sprint(image.Config), "{[A=1] [sh] [] /app  }")
}

// buildRandomLayer returns an uncompressed layer with the file "data" of byteCount random bytes.
func buildRandomLayer(byteCount int) imagetest.Layer {
	content := make([]byte, byteCount)
	rand.Read(content)
	return imagetest.CompressLayer(testutil.BuildTar(imagetest.File("data", string(content))), imagetest.Uncompressed)
}

func (f *fixture) pushLayers(name string, layers ...imagetest.Layer) (reference string) {
	return f.registry.Push(name, imagetest.Build(imagetest.Spec{Layers: layers}))
}

func (f *fixture) countEntries() int {
	return len(testutil.Must(filepath.Glob(f.store.options.Path + "/entry-*")))
}

func TestThousandTasksCauseOnePull(t *testing.T) {
	f := newFixture(t, Options{})
	sharedLayer := buildRandomLayer(mebibyte)
	references := []string{f.pushLayers("a:1", sharedLayer), f.pushLayers("b:1", sharedLayer, buildRandomLayer(1))}
	var tasks sync.WaitGroup
	for index := range 1000 {
		tasks.Go(func() {
			request := Request{Reference: references[index%2], Account: f.alice, Job: fmt.Sprint(index % 2)}
			digest := testutil.Must(f.store.Resolve(t.Context(), request))
			t.Cleanup(testutil.Must(f.store.Acquire(t.Context(), request, digest)).Release)
		})
	}
	tasks.Wait()
	testutil.AssertEqual(
		t,
		"the downloads of the shared layer",
		f.registry.CountRequests("GET", sharedLayer.Digest.Hex),
		1,
	)
	testutil.AssertEqual(t, "the lookups", f.registry.CountRequests("HEAD", "/manifests/"), 2)
	testutil.AssertEqual(t, "the manifest downloads", f.registry.CountRequests("GET", "/manifests/"), 2)
}

func TestMovedTagAppliesOnlyToNewJobs(t *testing.T) {
	f := newFixture(t, Options{})
	request := Request{
		Reference: f.registry.Push("app:latest", buildMarkedImage("old", "")),
		Account:   f.alice,
		Job:       "1",
	}
	oldDigest := testutil.Must(f.store.Resolve(t.Context(), request))
	f.registry.Push("app:latest", buildMarkedImage("new", ""))
	testutil.AssertEqual(t, "the job's digest", testutil.Must(f.store.Resolve(t.Context(), request)), oldDigest)
	f.assertFile(f.requireImage(f.alice, request.Reference), "marker", "new")
	f.assertFile(testutil.Must(f.store.Acquire(t.Context(), request, oldDigest)), "marker", "old")
}

func TestPinnedImageSurvivesRestartWithoutNetwork(t *testing.T) {
	f := newFixture(t, Options{})
	spec := imagetest.Spec{Layers: []imagetest.Layer{buildRandomLayer(1)}, Config: v1.Config{Cmd: []string{"run"}}}
	reference := f.registry.Push("app:1", imagetest.Build(spec))
	image := f.requireImage(f.alice, reference)
	f.registry.Intercept(func(_ http.ResponseWriter, request *http.Request, _ http.Handler) {
		t.Errorf("unexpected request for %s", request.URL)
	})
	f.store.Close(false)
	f.openStore(f.store.options)
	cachedImage := f.requireImage(f.alice, reference+"@"+string(image.Digest))
	testutil.AssertEqual(t, "the root", cachedImage.Root, image.Root)
	testutil.AssertEqual(t, "the command", fmt.Sprint(cachedImage.Config.Cmd), "[run]")
}

func TestCancelledWaiterDoesNotFailOthers(t *testing.T) {
	f := newFixture(t, Options{})
	layer := buildRandomLayer(2 * mebibyte)
	request := Request{Reference: f.pushLayers("app:1", buildRandomLayer(1), layer), Account: f.alice}
	digest := testutil.Must(f.store.Resolve(t.Context(), request))
	resumeSignal := make(chan struct{})
	f.interceptBlob(layer.Blob, func(writer http.ResponseWriter, request *http.Request, _ http.Handler) {
		sendPrefix(writer, layer.Blob, mebibyte)
		select {
		case <-resumeSignal:
			testutil.Must(writer.Write(layer.Content[mebibyte:]))
		case <-request.Context().Done():
		}
	})
	progressFunctions, results := make(chan func() Progress), make(chan error)
	request.OnWait = func(getProgress func() Progress) { progressFunctions <- getProgress }
	startWaiter := func() context.CancelFunc {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_, err := f.store.Acquire(ctx, request, digest)
			results <- err
		}()
		getProgress := <-progressFunctions
		testutil.WaitUntil(t, "the first layer is unpacked during the download of the second", func() bool {
			return strings.HasPrefix(getProgress().Description, "1 of 2 MiB downloaded, 1 of 2 layers unpacked")
		})
		return cancel
	}
	// Cancelling the only waiter removes all but the blob of the first layer.
	startWaiter()()
	testutil.AssertEqual(t, "the result of the only waiter", <-results, context.Canceled)
	testutil.WaitUntil(t, "the partial entries are removed", func() bool { return f.countEntries() == 1 })

	cancelFirst := startWaiter()
	defer startWaiter()()
	cancelFirst()
	testutil.AssertEqual(t, "the result of the first waiter", <-results, context.Canceled)
	close(resumeSignal)
	testutil.RequireNoError(t, <-results)
	testutil.AssertEqual(t, "the download count", f.registry.CountRequests("GET", layer.Digest.Hex), 2)
}

func TestEvictionCountsBlobsAndSparesImagesInUse(t *testing.T) {
	f := newFixture(t, Options{MaxBytes: 4*mebibyte + mebibyte/2})
	pullNewImage := func(name string) *Image {
		return f.requireImage(f.alice, f.pushLayers(name, buildRandomLayer(mebibyte)))
	}
	activeImage, unusedImage := pullNewImage("active:1"), pullNewImage("unused:1")
	unusedImage.Release()
	for index := range 3 {
		pullNewImage(fmt.Sprint("new:", index))
	}
	testutil.WaitUntil(t, "only the four trees in use remain", func() bool { return f.countEntries() == 4 })
	testutil.WaitUntilPresence(t, unusedImage.Root, false)
	testutil.WaitUntilPresence(t, activeImage.Root+"/data", true)
}

func TestImageAboveLimitIsRejected(t *testing.T) {
	f := newFixture(t, Options{MaxBytes: mebibyte})
	largeLayer := buildRandomLayer(mebibyte)
	f.assertFailure(
		f.alice,
		f.pushLayers("large:1", largeLayer),
		CauseTooLarge,
		"compressed size",
		"--limit of 1048576",
	)
	testutil.AssertEqual(t, "the download count", f.registry.CountRequests("GET", largeLayer.Digest.Hex), 0)

	zeros := strings.Repeat("\x00", 2*mebibyte)
	f.assertFailure(f.alice, f.pushLayers("file:1", imagetest.BuildLayer(imagetest.File("a", zeros))), CauseTooLarge)
	paddingLayer := imagetest.CompressLayer([]byte(zeros), imagetest.Zstd)
	f.assertFailure(f.alice, f.pushLayers("padding:1", paddingLayer), CauseTooLarge, "uncompressed size")

	layers := make([]imagetest.Layer, maxLayerCount+1)
	for index := range layers {
		layers[index] = imagetest.CompressLayer(nil, imagetest.Uncompressed)
	}
	f.assertFailure(f.alice, f.pushLayers("layers:1", layers...), CauseTooLarge, "513 layers (limit 512)")

	image := buildMarkedImage("", "")
	image.Blob = imagetest.NewBlob(image.MediaType, append(image.Content, strings.Repeat(" ", maxDocumentBytes)...))
	f.assertFailure(f.alice, f.registry.Push("manifest:1", image), CauseTooLarge, "limit of 4194304 bytes")
}

// mountPrivateTmpfs returns the path of a tmpfs in a mount namespace that lasts until the end of the test.
func mountPrivateTmpfs(t *testing.T, options string) string {
	directory, results := t.TempDir(), make(chan error)
	testEndSignal := make(chan struct{})
	t.Cleanup(func() { close(testEndSignal) })
	var path string
	go func() {
		runtime.LockOSThread() // The thread and its namespace end with the goroutine.
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		if err == nil {
			err = unix.Mount("tmpfs", directory, "tmpfs", 0, options)
		}
		path = fmt.Sprintf("/proc/%d/task/%d/root%s", os.Getpid(), unix.Gettid(), directory)
		results <- err
		<-testEndSignal
	}()
	if err := <-results; err != nil {
		t.Skipf("cannot mount a tmpfs in a new mount namespace: %v", err)
	}
	return path
}

func TestFullDiskIsStorageErrorAndLeavesNoPartialEntry(t *testing.T) {
	f := newFixture(t, Options{Path: mountPrivateTmpfs(t, "size=2m") + "/cache"})
	compressibleLayer := imagetest.BuildLayer(imagetest.File("a", strings.Repeat("a", 3*mebibyte)))
	for name, layer := range map[string]imagetest.Layer{"blob:1": buildRandomLayer(3 * mebibyte), "tree:1": compressibleLayer} {
		failure := f.assertFailure(f.alice, f.pushLayers(name, layer), CauseStorage, "no space left on device")
		testutil.AssertEqual(t, "whether the error is retryable", failure.IsRetryable(), true)
		testutil.WaitUntil(t, "the partial entries are removed", func() bool {
			return len(testutil.Must(filepath.Glob(f.store.options.Path+"/entry-*/manifest"))) == f.countEntries()
		})
	}
	f.assertFile(f.requireImage(f.alice, f.registry.Push("small:1", buildMarkedImage("small", ""))), "marker", "small")
}
