// Package imagetest builds container images for tests, and serves them from a registry on loopback. The package is
// internal. Its functions panic on errors that a test cannot cause.
package imagetest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// Compression is the format of a layer's blob.
type Compression int

// The formats of a layer's blob.
const (
	Gzip Compression = iota
	Zstd
	Uncompressed
)

// Entry is an entry of a layer. A whiteout is a File whose base name starts with ".wh.".
type Entry = testutil.ArchiveEntry

// File returns a regular file with mode 0644.
func File(name, content string) Entry { return Entry{Name: name, Content: content} }

// Executable returns a regular file with mode 0755.
func Executable(name, content string) Entry { return Entry{Name: name, Content: content, Mode: 0o755} }

// Directory returns a directory with mode 0755.
func Directory(name string) Entry { return Entry{Name: name, Mode: os.ModeDir | 0o755} }

// Symlink returns a symlink to target.
func Symlink(name, target string) Entry {
	return Entry{Name: name, Content: target, Mode: os.ModeSymlink | 0o777}
}

// HardLink returns a hard link to target.
func HardLink(name, target string) Entry { return Entry{Name: name, Content: target, IsHardLink: true} }

// Layer is a blob with its uncompressed digest.
type Layer struct {
	Blob
	DiffID v1.Hash
}

// Blob is content with its descriptor.
type Blob struct {
	v1.Descriptor
	Content []byte
}

// NewBlob returns a blob with the digest and the size of content.
func NewBlob(mediaType types.MediaType, content []byte) Blob {
	digest, size, err := v1.SHA256(bytes.NewReader(content))
	return Blob{v1.Descriptor{MediaType: mediaType, Digest: testutil.Must(digest, err), Size: size}, content}
}

// BuildLayer returns a gzip layer of entries.
func BuildLayer(entries ...Entry) Layer { return CompressLayer(testutil.BuildTar(entries...), Gzip) }

// CompressLayer returns a layer of the tar archive.
func CompressLayer(archive []byte, compression Compression) Layer {
	layer := Layer{Blob: NewBlob(types.OCIUncompressedLayer, archive)}
	layer.DiffID = layer.Digest
	switch compression {
	case Gzip:
		layer.Blob = NewBlob(types.OCILayer, testutil.CompressGzip(archive))
	case Zstd:
		layer.Blob = NewBlob(types.OCILayerZStd, testutil.Must(zstd.NewWriter(nil)).EncodeAll(archive, nil))
	}
	return layer
}

// Spec describes an image for one platform.
type Spec struct {
	Layers []Layer
	Config v1.Config
	// Platform has the form OS/ARCHITECTURE[/VARIANT]. The default is Linux on this CPU.
	Platform string
	// UsesDockerTypes selects the media types of Docker's schema 2, and requires gzip layers.
	UsesDockerTypes bool
}

// Image is a manifest or an index, with all that it refers to.
type Image struct {
	// Blob is the manifest or index. Its Platform is copied to an index that includes the image.
	Blob
	// Children contains the images of an index.
	Children []Image
	// Config and Layers are the blobs of a manifest.
	Config Blob
	Layers []Layer
}

// Build returns the image that spec describes.
func Build(spec Spec) Image {
	platform := testutil.Must(v1.ParsePlatform(cmp.Or(spec.Platform, "linux/"+runtime.GOARCH)))
	config := v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Variant: platform.Variant, Config: spec.Config,
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{}},
	}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Layers: []v1.Descriptor{}}
	configType := types.OCIConfigJSON
	if spec.UsesDockerTypes {
		manifest.MediaType, configType = types.DockerManifestSchema2, types.DockerConfigJSON
	}
	for _, layer := range spec.Layers {
		if spec.UsesDockerTypes {
			layer.MediaType = types.DockerLayer
		}
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.DiffID)
		manifest.Layers = append(manifest.Layers, layer.Descriptor)
	}
	image := Image{Config: NewBlob(configType, encodeJSON(config)), Layers: spec.Layers}
	manifest.Config = image.Config.Descriptor
	image.Blob = NewBlob(manifest.MediaType, encodeJSON(manifest))
	image.Platform = platform
	return image
}

// BuildFromEntries returns an image with one layer of entries.
func BuildFromEntries(entries ...Entry) Image {
	return Build(Spec{Layers: []Layer{BuildLayer(entries...)}})
}

// BuildIndex returns an OCI index of children.
func BuildIndex(children ...Image) Image {
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{}}
	for _, child := range children {
		index.Manifests = append(index.Manifests, child.Descriptor)
	}
	return Image{Blob: NewBlob(index.MediaType, encodeJSON(index)), Children: children}
}

// visitBlobs calls visit for each blob of the image, and for a manifest or index after all that it refers to.
func (image Image) visitBlobs(visit func(blob Blob, isManifest bool)) {
	for _, child := range image.Children {
		child.visitBlobs(visit)
	}
	for _, layer := range image.Layers {
		visit(layer.Blob, false)
	}
	if image.Config.Content != nil {
		visit(image.Config, false)
	}
	visit(image.Blob, true)
}

// WriteLayout writes the images to an OCI layout at directory, with their keys as tags. An empty key means no tag.
func WriteLayout(directory string, imagesByTag map[string]Image) {
	blobDirectory := filepath.Join(directory, "blobs", "sha256")
	testutil.Must(0, os.MkdirAll(blobDirectory, 0o755))
	var taggedImages []Image
	for tag, image := range imagesByTag {
		image.visitBlobs(
			func(blob Blob, _ bool) { writeFile(filepath.Join(blobDirectory, blob.Digest.Hex), blob.Content) },
		)
		if tag != "" {
			image.Annotations = map[string]string{"org.opencontainers.image.ref.name": tag}
		}
		taggedImages = append(taggedImages, image)
	}
	writeFile(filepath.Join(directory, "index.json"), BuildIndex(taggedImages...).Content)
	writeFile(filepath.Join(directory, "oci-layout"), []byte(`{"imageLayoutVersion":"1.0.0"}`))
}

// BuildDockerArchive returns image, which is not an index, in the format of "docker save".
func BuildDockerArchive(image Image) []byte {
	configName := image.Config.Digest.Hex + ".json"
	entries := []Entry{File(configName, string(image.Config.Content))}
	var layerNames []string
	for _, layer := range image.Layers {
		layerNames = append(layerNames, layer.Digest.Hex+"/layer.tar")
		entries = append(entries, File(layerNames[len(layerNames)-1], string(layer.Content)))
	}
	manifest := encodeJSON([]map[string]any{{"Config": configName, "Layers": layerNames}})
	return testutil.BuildTar(append(entries, File("manifest.json", string(manifest)))...)
}

func encodeJSON(value any) []byte { return testutil.Must(json.Marshal(value)) }

func writeFile(path string, content []byte) { testutil.Must(0, os.WriteFile(path, content, 0o644)) }
