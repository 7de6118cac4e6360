//go:build linux

package image

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const tagAnnotation = "org.opencontainers.image.ref.name"

// layoutSource reads an OCI image layout directory.
type layoutSource struct {
	account   Account
	path, tag string
	platform  platform
}

func (s *layoutSource) readIndex() (data []byte, digest v1.Hash, err error) {
	if data, err = s.account.readFile(s.path+"/index.json", maxDocumentBytes); err != nil {
		return nil, digest, err
	}
	digest, _, err = v1.SHA256(bytes.NewReader(data))
	return data, digest, err
}

func (s *layoutSource) resolveDigest(context.Context) (v1.Hash, error) {
	data, indexDigest, err := s.readIndex()
	if err != nil {
		return v1.Hash{}, err
	}
	var index manifestDocument
	if err := decodeJSON(data, &index); err != nil {
		return v1.Hash{}, fmt.Errorf("%s/index.json: %w", s.path, err)
	}
	var tags []string
	var matches []v1.Descriptor
	for _, descriptor := range index.Manifests {
		tag := descriptor.Annotations[tagAnnotation]
		tags = append(tags, tag)
		if (descriptor.MediaType.IsImage() || descriptor.MediaType.IsIndex()) && (s.tag == "" || s.tag == tag) {
			matches = append(matches, descriptor)
		}
	}
	tags = slices.Compact(slices.Sorted(slices.Values(tags)))
	tagList := strings.TrimPrefix(strings.Join(tags, ", "), ", ")
	lacksPlatform := func(match v1.Descriptor) bool { return match.Platform == nil }
	switch {
	case len(matches) == 0:
		return v1.Hash{}, newError(CauseNotFound, "no such image in %s, whose tags are %.300q", s.path, tagList)
	case !slices.ContainsFunc(matches, func(match v1.Descriptor) bool { return match.Digest != matches[0].Digest }):
		return matches[0].Digest, nil
	case len(tags) == 1 && !slices.ContainsFunc(matches, lacksPlatform):
		return indexDigest, nil // index.json is itself the index of a multi-platform image.
	}
	return v1.Hash{}, newError(CauseInvalid, "%d images in %s match; select one with oci:DIR:TAG (the tags are %.300q)",
		len(matches), s.path, tagList)
}

func (s *layoutSource) loadImage(ctx context.Context, digest v1.Hash) (*imageContent, error) {
	return selectImage(ctx, s, digest, s.platform)
}

func (s *layoutSource) readManifest(ctx context.Context, digest v1.Hash) ([]byte, error) {
	data, err := s.readConfig(ctx, digest)
	if CauseOf(err) != CauseNotFound {
		return data, err
	}
	if data, indexDigest, _ := s.readIndex(); indexDigest == digest {
		return data, nil
	}
	return nil, fmt.Errorf("the layout does not contain the job's image, and may have been replaced: %w", err)
}

func (s *layoutSource) readConfig(_ context.Context, digest v1.Hash) ([]byte, error) {
	return s.account.readFile(s.getBlobPath(digest), maxDocumentBytes)
}

func (s *layoutSource) getBlobPath(digest v1.Hash) string {
	return s.path + "/blobs/" + digest.Algorithm + "/" + digest.Hex
}

func (s *layoutSource) openLayer(_ context.Context, l *layer) (*blob, error) {
	file, _, err := s.account.openPath(s.getBlobPath(l.Digest), 0)
	if err != nil {
		return nil, err
	}
	return &blob{Reader: file, close: func() { file.Close() }}, nil
}

func (s *layoutSource) close() {}
