//go:build linux

package image

import (
	"os"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestLayoutSelectsImageByTag(t *testing.T) {
	f := newFixture(t, Options{})
	directory := t.TempDir()
	first, second := buildMarkedImage("first", ""), buildMarkedImage("second", "")
	imagetest.WriteLayout(directory, map[string]imagetest.Image{"1": first, "app:2": imagetest.BuildIndex(second)})
	f.assertFile(f.requireImage(f.alice, "oci:"+directory+":1"), "marker", "first")
	f.assertFile(f.requireImage(f.alice, "oci:"+directory+":app:2"), "marker", "second")
	f.assertFailure(f.alice, "oci:"+directory, CauseInvalid, `select one with oci:DIR:TAG (the tags are "1, app:2")`)
	f.assertFailure(f.alice, "oci:"+directory+":3", CauseNotFound, `"1, app:2"`)
	f.assertFailure(f.alice, "oci:"+directory+"/missing", CauseNotFound, "missing/index.json")
	f.assertFailure(f.alice, "oci:relative", CauseInvalid, "not absolute")

	foreign := buildMarkedImage("foreign", "plan9/mips")
	imagetest.WriteLayout(directory, map[string]imagetest.Image{"": foreign})
	f.assertFailure(f.alice, "oci:"+directory, CauseWrongPlatform, "plan9/mips")
	writeTestFile(directory+"/index.json", string(imagetest.BuildIndex(foreign, second).Content))
	f.assertFile(f.requireImage(f.alice, "oci:"+directory), "marker", "second")
}

func TestLayoutThatChangesAfterResolveIsDetected(t *testing.T) {
	f := newFixture(t, Options{})
	directory, image := t.TempDir(), buildMarkedImage("old", "")
	imagetest.WriteLayout(directory+"/layout", map[string]imagetest.Image{"": image})
	request := Request{Reference: "oci:layout", Dir: directory, Account: f.alice}
	digest := testutil.Must(f.store.Resolve(t.Context(), request))

	otherContent := string(buildMarkedImage("new", "").Layers[0].Content)
	writeTestFile(directory+"/layout/blobs/sha256/"+image.Layers[0].Digest.Hex, otherContent)
	_, err := f.store.Acquire(t.Context(), request, digest)
	testutil.AssertError(t, err, "layer 1: corrupt content")

	testutil.RequireNoError(t, os.RemoveAll(directory+"/layout"))
	imagetest.WriteLayout(directory+"/layout", map[string]imagetest.Image{"": buildMarkedImage("new", "")})
	_, err = f.store.Acquire(t.Context(), request, digest)
	testutil.AssertError(t, err, "may have been replaced")
}

func TestDockerArchive(t *testing.T) {
	for name, encode := range map[string]func([]byte) []byte{
		"plain": func(archive []byte) []byte { return archive }, "gzip": testutil.CompressGzip,
	} {
		f := newFixture(t, Options{})
		path := t.TempDir() + "/" + name
		request := Request{Reference: "docker-archive:" + path, Account: f.alice}
		writeTestFile(path, string(encode(imagetest.BuildDockerArchive(buildMarkedImage("old", "")))))
		digest := testutil.Must(f.store.Resolve(t.Context(), request))

		writeTestFile(path+".new", string(encode(imagetest.BuildDockerArchive(buildMarkedImage("new", "")))))
		testutil.RequireNoError(t, os.Rename(path+".new", path))
		_, err := f.store.Acquire(t.Context(), request, digest)
		testutil.AssertError(t, err, "was replaced", "expected "+string(digest))
		f.assertFile(f.requireImage(f.alice, request.Reference), "marker", "new")
	}
}

func TestDockerArchiveMembers(t *testing.T) {
	f := newFixture(t, Options{})
	path, image := t.TempDir()+"/image.tar", buildMarkedImage("valid", "")
	writeArchive := func(manifest string, layer imagetest.Layer) {
		writeTestFile(path, string(testutil.BuildTar(
			imagetest.File("./manifest.json", manifest), imagetest.File("config", string(image.Config.Content)),
			imagetest.Symlink("a/layer.tar", "../b/layer.tar"), imagetest.File("b/layer.tar", string(layer.Content)))))
	}
	const validManifest = `[{"Config": "config", "Layers": ["a/layer.tar"]}]`
	for manifest, expected := range map[string]string{
		validManifest: "the diff ID does not match",
		`[{}, {}]`:    "2 images, expected 1",
		`[{"Config": "config", "Layers": ["/etc/passwd"]}]`: `no file "/etc/passwd"`,
	} {
		writeArchive(manifest, buildRandomLayer(1))
		f.assertFailure(f.alice, "docker-archive:"+path, CauseInvalid, expected)
	}
	writeArchive(validManifest, image.Layers[0])
	f.assertFile(f.requireImage(f.alice, "docker-archive:"+path), "marker", "valid")

	writeTestFile(path, string(testutil.BuildTar(imagetest.File("bin/sh", ""))))
	f.assertFailure(f.alice, "docker-archive:"+path, CauseInvalid, "docker save")
	f.assertFailure(f.alice, "docker-archive:"+t.TempDir(), CauseInvalid, "unexpected file type")
}
