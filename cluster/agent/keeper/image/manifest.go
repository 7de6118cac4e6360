//go:build linux

package image

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	// maxDocumentBytes limits an index, a manifest or a configuration.
	maxDocumentBytes = 4 << 20
	// maxManifestCount limits the indexes and manifests that are read to select one platform.
	maxManifestCount = 32
	maxLayerCount    = 512
)

// imageContent is the image for one platform.
type imageContent struct {
	config Config
	layers []*layer
}

// layer describes a blob. Digest is zero in a docker-archive.
type layer struct {
	v1.Descriptor
	// diffID is the digest of the uncompressed content.
	diffID v1.Hash
	// archiveOffset is the position of the blob in a docker-archive.
	archiveOffset int64
	// availableBytes counts the bytes of the blob that are on the node.
	availableBytes atomic.Int64
}

// documentSource reads documents by digest, without verifying them.
type documentSource interface {
	readManifest(ctx context.Context, digest v1.Hash) ([]byte, error)
	readConfig(ctx context.Context, digest v1.Hash) ([]byte, error)
}

// manifestDocument is an index or a manifest. Its type is determined from the content, which the digest covers.
type manifestDocument struct {
	SchemaVersion int
	Manifests     []v1.Descriptor
	Config        *v1.Descriptor
	Layers        []v1.Descriptor
}

// manifestSelector finds the first image for the node's platform below an index.
type manifestSelector struct {
	source   documentSource
	platform platform
	// otherPlatforms lists the platforms of the images that were skipped.
	otherPlatforms []string
	manifestCount  int
}

// selectImage returns the image for nodePlatform that the index or manifest with digest describes.
func selectImage(
	ctx context.Context, source documentSource, digest v1.Hash, nodePlatform platform,
) (*imageContent, error) {
	selector := manifestSelector{source: source, platform: nodePlatform}
	content, err := selector.visitManifest(ctx, v1.Descriptor{Digest: digest, Size: unknownSize})
	switch {
	case content != nil || err != nil:
		return content, err
	case len(selector.otherPlatforms) == 0:
		return nil, newError(CauseInvalid, "%s is an artifact or an empty index, not a container image", digest)
	}
	return nil, nodePlatform.describeMismatch(selector.otherPlatforms)
}

// visitManifest returns nil if no image below descriptor is for the node's platform.
func (s *manifestSelector) visitManifest(ctx context.Context, descriptor v1.Descriptor) (*imageContent, error) {
	s.manifestCount++
	if s.manifestCount > maxManifestCount {
		return nil, newError(CauseTooLarge, "selecting a platform exceeds the limit of %d manifests", maxManifestCount)
	}
	var document manifestDocument
	if err := loadDocument(ctx, s.source.readManifest, descriptor, &document); err != nil {
		return nil, fmt.Errorf("manifest %s: %w", descriptor.Digest, err)
	}
	switch {
	case document.SchemaVersion != 2:
		return nil, newError(
			CauseInvalid,
			"manifest %s has schemaVersion %d, expected 2; push the image with a current tool",
			descriptor.Digest,
			document.SchemaVersion,
		)
	case document.Manifests != nil && (document.Config != nil || document.Layers != nil):
		return nil, newError(CauseInvalid, "%s is both an index and a manifest", descriptor.Digest)
	case document.Config != nil:
		return s.loadImage(ctx, document)
	}
	for _, child := range document.Manifests {
		if !child.MediaType.IsImage() && !child.MediaType.IsIndex() {
			continue
		}
		if child.Platform != nil && !s.platform.supportsVariant(*child.Platform) {
			s.recordPlatform(*child.Platform)
			continue
		}
		if content, err := s.visitManifest(ctx, child); content != nil || err != nil {
			return content, err
		}
	}
	return nil, nil
}

func (s *manifestSelector) recordPlatform(skippedPlatform v1.Platform) {
	if skippedPlatform.OS != "unknown" { // BuildKit gives attestations the platform unknown/unknown.
		s.otherPlatforms = append(s.otherPlatforms, skippedPlatform.String())
	}
}

func (s *manifestSelector) loadImage(ctx context.Context, manifest manifestDocument) (*imageContent, error) {
	if !manifest.Config.MediaType.IsConfig() {
		return nil, nil
	}
	var config configDocument
	if err := loadDocument(ctx, s.source.readConfig, *manifest.Config, &config); err != nil {
		return nil, fmt.Errorf("configuration %s: %w", manifest.Config.Digest, err)
	}
	if !config.isCompatible(s.platform) {
		s.recordPlatform(config.Platform)
		return nil, nil
	}
	layers := make([]*layer, len(manifest.Layers))
	for index, descriptor := range manifest.Layers {
		if !isTarLayer(descriptor.MediaType) {
			return nil, newError(
				CauseInvalid,
				"layer %d has the unsupported media type %.100q",
				index+1,
				descriptor.MediaType,
			)
		}
		if descriptor.Digest.Hex == "" || descriptor.Size < 0 {
			return nil, newError(CauseInvalid, "layer %d has no valid digest and size", index+1)
		}
		layers[index] = &layer{Descriptor: descriptor}
	}
	return config.buildContent(layers)
}

func isTarLayer(mediaType types.MediaType) bool {
	return mediaType.IsLayer() || mediaType == "application/vnd.oci.image.layer.nondistributable.v1.tar+zstd" ||
		mediaType == "application/vnd.docker.image.rootfs.diff.tar.zstd"
}

// configDocument is an image's configuration.
type configDocument struct {
	v1.Platform
	Config Config
	RootFS v1.RootFS
}

// isCompatible ignores the variant, because an image that no index describes has no alternative.
func (c *configDocument) isCompatible(nodePlatform platform) bool {
	return nodePlatform.supportsArchitecture(c.Platform)
}

// buildContent assigns the diff IDs to layers.
func (c *configDocument) buildContent(layers []*layer) (*imageContent, error) {
	switch {
	case len(layers) > maxLayerCount:
		return nil, newError(CauseTooLarge, "the image has %d layers (limit %d)", len(layers), maxLayerCount)
	case c.RootFS.Type != "layers":
		return nil, newError(CauseInvalid, `rootfs.type is %.100q, expected "layers"`, c.RootFS.Type)
	case len(layers) != len(c.RootFS.DiffIDs):
		return nil, newError(
			CauseInvalid,
			"the image has %d layers, but %d diff IDs",
			len(layers),
			len(c.RootFS.DiffIDs),
		)
	}
	for index, diffID := range c.RootFS.DiffIDs {
		layers[index].diffID = diffID
	}
	return &imageContent{config: c.Config, layers: layers}, nil
}

// loadDocument reads the document with descriptor, verifies it, and decodes it into document.
func loadDocument(
	ctx context.Context,
	readDocument func(context.Context, v1.Hash) ([]byte, error),
	descriptor v1.Descriptor,
	document any,
) error {
	verifier, err := newVerifier(descriptor.Digest, descriptor.Size)
	if err != nil {
		return err
	}
	if descriptor.Size > maxDocumentBytes {
		return newError(CauseTooLarge, "its size is %d bytes (limit %d)", descriptor.Size, maxDocumentBytes)
	}
	data, err := readDocument(ctx, descriptor.Digest)
	if err != nil {
		return err
	}
	_, _ = verifier.Write(data) // A hash accepts every write.
	if err := verifier.verifyContent(); err != nil {
		return err
	}
	return decodeJSON(data, document)
}

func decodeJSON(data []byte, document any) error {
	if err := json.Unmarshal(data, document); err != nil {
		return newError(CauseInvalid, "invalid JSON: %.200s", err.Error())
	}
	return nil
}

// unknownSize makes a verifier accept any size.
const unknownSize = -1

// verifier is an io.Writer that compares its input with a digest and a size.
type verifier struct {
	hash                    hash.Hash
	expectedDigest          v1.Hash
	expectedSize, byteCount int64
}

func newVerifier(digest v1.Hash, size int64) (*verifier, error) {
	hasher, err := v1.Hasher(digest.Algorithm)
	if err != nil {
		return nil, newError(CauseInvalid, "invalid digest: %w", err)
	}
	return &verifier{hash: hasher, expectedDigest: digest, expectedSize: size}, nil
}

func (v *verifier) Write(data []byte) (int, error) {
	v.byteCount += int64(len(data))
	return v.hash.Write(data)
}

func (v *verifier) verifyContent() error {
	if v.expectedSize != unknownSize && v.byteCount != v.expectedSize {
		return newError(CauseInvalid, "corrupt content: its size is %d bytes, expected %d", v.byteCount, v.expectedSize)
	}
	actual := v1.Hash{Algorithm: v.expectedDigest.Algorithm, Hex: hex.EncodeToString(v.hash.Sum(nil))}
	if actual != v.expectedDigest {
		return newError(CauseInvalid, "corrupt content: its digest is %s, expected %s", actual, v.expectedDigest)
	}
	return nil
}
