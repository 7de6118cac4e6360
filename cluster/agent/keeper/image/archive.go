//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
)

const (
	// maxArchiveMemberCount limits the members of a docker-archive, which has up to four for each layer.
	maxArchiveMemberCount = 8192
	maxMemberNameBytes    = 1024
)

// archiveSource reads the output of "docker save", which may be compressed.
type archiveSource struct {
	store    *Store
	account  Account
	location location

	// These fields are set by openArchive.
	content      io.ReaderAt
	closeContent func()
	members      map[string]archiveMember
}

// archiveMember is a regular file, or a link to the member linkTarget.
type archiveMember struct {
	offset, size int64
	linkTarget   string
}

// archiveManifest is an element of an archive's manifest.json. Its fields are names of members.
type archiveManifest struct {
	Config string
	Layers []string
}

func (s *archiveSource) resolveDigest(ctx context.Context) (v1.Hash, error) {
	_, _, digest, err := s.loadManifest(ctx)
	return digest, err
}

func (s *archiveSource) loadImage(ctx context.Context, digest v1.Hash) (*imageContent, error) {
	manifest, configData, actualDigest, err := s.loadManifest(ctx)
	if err != nil {
		return nil, err
	}
	if actualDigest != digest {
		return nil, newError(CauseNotFound, "%s was replaced: it contains the image %s, expected %s",
			s.location.archivePath, actualDigest, digest)
	}
	var config configDocument
	if err := decodeJSON(configData, &config); err != nil {
		return nil, fmt.Errorf("configuration %s: %w", digest, err)
	}
	if !config.isCompatible(s.store.platform) {
		return nil, s.store.platform.describeMismatch([]string{config.String()})
	}
	layers := make([]*layer, len(manifest.Layers))
	for index, name := range manifest.Layers {
		member, err := s.findMember(name)
		if err != nil {
			return nil, err
		}
		layers[index] = &layer{Descriptor: v1.Descriptor{Size: member.size}, archiveOffset: member.offset}
	}
	return config.buildContent(layers)
}

// loadManifest opens the archive, and returns its manifest and its configuration with that configuration's digest.
func (s *archiveSource) loadManifest(
	ctx context.Context,
) (manifest archiveManifest, config []byte, digest v1.Hash, err error) {
	if err := s.openArchive(ctx); err != nil {
		return manifest, nil, digest, err
	}
	data, err := s.readMember("manifest.json")
	if err != nil {
		return manifest, nil, digest, fmt.Errorf(`%w; create the archive with "docker save"`, err)
	}
	var manifests []archiveManifest
	if err := decodeJSON(data, &manifests); err != nil {
		return manifest, nil, digest, fmt.Errorf("manifest.json: %w", err)
	}
	if len(manifests) != 1 {
		return manifest, nil, digest, newError(CauseInvalid, "the archive has %d images, expected 1", len(manifests))
	}
	if config, err = s.readMember(manifests[0].Config); err != nil {
		return manifest, nil, digest, err
	}
	digest, _, err = v1.SHA256(bytes.NewReader(config))
	return manifests[0], config, digest, err
}

func (s *archiveSource) openArchive(ctx context.Context) error {
	file, info, err := s.account.openPath(s.location.archivePath, 0)
	if err != nil {
		return err
	}
	s.content, s.closeContent = file, func() { file.Close() }
	content, isCompressed, err := decompress(file)
	if err != nil {
		return fmt.Errorf("cannot read the archive: %w", err)
	}
	content.Close()
	if isCompressed {
		uncompressedCopy, err := s.acquireUncompressedCopy(ctx, info)
		if err != nil {
			return err
		}
		file.Close()
		s.content, s.closeContent = uncompressedCopy.Reader.(*os.File), uncompressedCopy.close
	}
	if err := s.indexMembers(); err != nil {
		return fmt.Errorf("cannot read the archive: %w", err)
	}
	return nil
}

// acquireUncompressedCopy stores the uncompressed archive in the cache, because its members are not read in order.
func (s *archiveSource) acquireUncompressedCopy(ctx context.Context, info fs.FileInfo) (*blob, error) {
	version := describeVersion(info)
	writeCopy := func(ctx context.Context, output io.Writer) error {
		file, info, err := s.account.openPath(s.location.archivePath, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if describeVersion(info) != version {
			return newError(CauseUnavailable, "%s changed while it was being read", s.location.archivePath)
		}
		content, _, err := decompress(file)
		if err == nil {
			defer content.Close()
			_, err = io.Copy(output, content)
		}
		return err
	}
	owner := s.account.getOwnerKey()
	return s.store.acquireBlob(ctx, describeAccess(s.account, s.location), "archive "+owner,
		diskcache.Key("archive "+owner+" "+version), writeCopy)
}

func describeVersion(info fs.FileInfo) string {
	status := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(status.Dev, status.Ino, status.Size, status.Ctim.Nano())
}

func (s *archiveSource) indexMembers() error {
	// tar.Reader skips the content of members by seeking, and reads nothing beyond a header.
	input := io.NewSectionReader(s.content, 0, 1<<62)
	reader := tar.NewReader(input)
	s.members = map[string]archiveMember{}
	for range maxArchiveMemberCount + 1 {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if len(header.Name) > maxMemberNameBytes || len(header.Linkname) > maxMemberNameBytes {
			continue
		}
		name := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			offset, _ := input.Seek(0, io.SeekCurrent) // A SectionReader can always report its offset.
			s.members[name] = archiveMember{offset: offset, size: header.Size}
		case tar.TypeSymlink: // "docker save" stores a repeated layer as a symlink.
			s.members[name] = archiveMember{linkTarget: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			s.members[name] = archiveMember{linkTarget: path.Join("/", header.Linkname)}
		}
	}
	return newError(CauseTooLarge, `it has more than %d members; create it with "docker save"`, maxArchiveMemberCount)
}

func (s *archiveSource) findMember(name string) (archiveMember, error) {
	const maxLinkCount = 8
	memberName := path.Join("/", name)
	for range maxLinkCount {
		member, exists := s.members[memberName]
		if exists && member.linkTarget == "" {
			return member, nil
		}
		memberName = member.linkTarget
	}
	return archiveMember{}, newError(CauseInvalid, "the archive has no file %.200q", name)
}

func (s *archiveSource) readMember(name string) ([]byte, error) {
	member, err := s.findMember(name)
	if err != nil {
		return nil, err
	}
	return readLimited(io.NewSectionReader(s.content, member.offset, member.size), name, maxDocumentBytes)
}

func (s *archiveSource) openLayer(_ context.Context, l *layer) (*blob, error) {
	return &blob{Reader: io.NewSectionReader(s.content, l.archiveOffset, l.Size), close: func() {}}, nil
}

func (s *archiveSource) close() {
	if s.closeContent != nil {
		s.closeContent()
	}
}
