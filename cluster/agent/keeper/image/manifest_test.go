//go:build linux

package image

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestIndexSelectsFirstSupportedPlatform(t *testing.T) {
	f := newFixture(t, Options{})
	f.store.platform = platform{architecture: "amd64", variants: []string{"v1", "v2"}}
	buildImage := func(platform string) imagetest.Image { return buildMarkedImage(platform, platform) }
	buildUnlabelledImage := func(platform string) imagetest.Image {
		image := buildImage(platform)
		image.Platform = nil
		return image
	}
	unknownType := buildImage("linux/amd64")
	unknownType.MediaType = "application/vnd.example+json"
	dockerSpec := imagetest.Spec{
		Layers:          buildImage("linux/amd64/v1").Layers,
		Platform:        "linux/amd64",
		UsesDockerTypes: true,
	}
	for expected, children := range map[string][]imagetest.Image{
		"linux/amd64":    {buildImage("unknown/unknown"), buildImage("windows/amd64"), buildImage("linux/amd64")},
		"linux/amd64/v1": {unknownType, imagetest.Build(dockerSpec)},
		"linux/amd64/v2": {buildImage("linux/amd64/v3"), buildImage("linux/amd64/v2"), buildImage("linux/amd64")},
		"linux/x86_64": {
			buildUnlabelledImage("linux/arm64"), imagetest.BuildIndex(buildImage("linux/s390x")),
			imagetest.BuildIndex(buildUnlabelledImage("linux/x86_64")),
		},
	} {
		index := imagetest.BuildIndex(children...)
		image := f.requireImage(f.alice, f.registry.Push("app:1", index))
		f.assertFile(image, "marker", expected)
		testutil.AssertEqual(t, "the digest", string(image.Digest), index.Digest.String())
	}
	index := imagetest.BuildIndex(
		buildImage("linux/arm64/v8"),
		buildImage("unknown/unknown"),
		buildImage("linux/amd64/v4"),
	)
	f.assertFailure(f.alice, f.registry.Push("app:2", index), CauseWrongPlatform,
		`the node is linux/amd64, and the image is for "linux/amd64/v4, linux/arm64/v8"`)
	f.assertFailure(f.alice, f.registry.Push("app:3", buildImage("linux/arm64")), CauseWrongPlatform, "linux/arm64")
}

func TestInvalidImageIsRejected(t *testing.T) {
	f := newFixture(t, Options{})
	validImage := buildMarkedImage("valid", "")
	editLayer := func(edit func(*imagetest.Layer)) imagetest.Image {
		layer := validImage.Layers[0]
		edit(&layer)
		return imagetest.Build(imagetest.Spec{Layers: []imagetest.Layer{layer}})
	}
	editManifest := func(oldText, newText string) imagetest.Image {
		image := validImage
		image.Blob = imagetest.NewBlob(
			image.MediaType,
			[]byte(strings.Replace(string(image.Content), oldText, newText, 1)),
		)
		return image
	}
	truncateBlob := func(layer *imagetest.Layer) {
		layer.Blob = imagetest.NewBlob(types.OCILayer, layer.Content[:layer.Size-4])
	}
	for index, test := range []struct {
		image    imagetest.Image
		expected string
	}{
		{editLayer(func(layer *imagetest.Layer) { layer.DiffID = layer.Digest }), "layer 1: the diff ID does not match"},
		{editLayer(func(layer *imagetest.Layer) { layer.Size++ }), "its size is"},
		{editLayer(func(layer *imagetest.Layer) { layer.Size-- }), "its size is"},
		{editLayer(func(layer *imagetest.Layer) { layer.Size = -1 }), "no valid digest and size"},
		{editLayer(func(layer *imagetest.Layer) { layer.MediaType += "+encrypted" }), "unsupported media type"},
		{editLayer(truncateBlob), "cannot decompress the layer: unexpected EOF"},
		{editManifest(`"schemaVersion":2`, `"schemaVersion":1`), "schemaVersion 1, expected 2"},
		{editManifest(`"layers"`, `"manifests":[],"layers"`), "both an index and a manifest"},
		{editManifest(`"layers"`, `"other"`), "0 layers, but 1 diff IDs"},
		{editManifest(string(types.OCIConfigJSON), "application/vnd.cncf.helm.config.v1+json"), "not a container image"},
		{editManifest("{", "<"), "invalid JSON"},
		{imagetest.BuildIndex(), "not a container image"},
	} {
		f.assertFailure(f.alice, f.registry.Push(fmt.Sprint("app:", index), test.image), CauseInvalid, test.expected)
	}
	f.assertFailure(f.alice, f.registry.Host+"/Upper Case", CauseInvalid, "invalid reference")

	deepIndex := validImage
	for range maxManifestCount {
		deepIndex = imagetest.BuildIndex(deepIndex)
	}
	f.assertFailure(f.alice, f.registry.Push("deep:1", deepIndex), CauseTooLarge, "limit of 32 manifests")
}

func TestCorruptContentIsRejectedAndNotCached(t *testing.T) {
	f := newFixture(t, Options{})
	image := buildMarkedImage("valid", "")
	reference := f.registry.Push("app:1", image)
	for _, blob := range []imagetest.Blob{image.Blob, image.Config, image.Layers[0].Blob} {
		f.registry.Corrupt(blob)
		f.assertFailure(f.alice, reference, CauseInvalid, "corrupt content", "expected "+blob.Digest.String())
	}
	f.registry.Intercept(nil)
	f.assertFile(f.requireImage(f.alice, reference), "marker", "valid")
}
