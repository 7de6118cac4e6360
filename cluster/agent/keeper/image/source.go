//go:build linux

package image

import (
	"context"
	"io"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// location is a parsed reference. Exactly one of remote, layoutPath and archivePath is set.
type location struct {
	// name is the reference in a canonical form.
	name         string
	remote       name.Reference
	registryHost string
	layoutPath   string
	layoutTag    string
	archivePath  string
}

// parseReference parses reference, and resolves a relative path in it against dir.
func parseReference(reference, dir string) (location, error) {
	prefix, path, _ := strings.Cut(reference, ":")
	if prefix != "oci" && prefix != "docker-archive" {
		return parseRemoteReference(reference)
	}
	var tag string
	if prefix == "oci" {
		path, tag, _ = strings.Cut(path, ":")
	}
	if path != "" && !filepath.IsAbs(path) && dir != "" {
		path = dir + "/" + path // filepath.Join would resolve ".." without regard to symlinks.
	}
	if !filepath.IsAbs(path) {
		return location{}, newError(CauseInvalid, "the path %q is not absolute", path)
	}
	if prefix == "oci" {
		return location{name: "oci:" + path + ":" + tag, layoutPath: path, layoutTag: tag}, nil
	}
	return location{name: "docker-archive:" + path, archivePath: path}, nil
}

func parseRemoteReference(reference string) (location, error) {
	remote, err := name.ParseReference(reference)
	if err == nil && isLoopbackHost(remote.Context().RegistryStr()) {
		remote, err = name.ParseReference(reference, name.Insecure)
	}
	if err != nil {
		return location{}, newError(CauseInvalid,
			"invalid reference; expected [HOST/]NAME[:TAG][@DIGEST], oci:DIR[:TAG] or docker-archive:FILE")
	}
	return location{name: remote.Name(), remote: remote, registryHost: remote.Context().RegistryStr()}, nil
}

// isLoopbackHost reports whether host, which can include a port, is "localhost" or a loopback address.
func isLoopbackHost(host string) bool {
	hostname := (&url.URL{Host: host}).Hostname()
	address, _ := netip.ParseAddr(hostname)
	return address.IsLoopback() || strings.EqualFold(hostname, "localhost")
}

// source reads images from one location with one account's access.
type source interface {
	// resolveDigest returns the digest that the location now refers to.
	resolveDigest(ctx context.Context) (v1.Hash, error)
	// loadImage returns the verified configuration and the layers of the image with digest.
	loadImage(ctx context.Context, digest v1.Hash) (*imageContent, error)
	// openLayer returns the blob of a layer. It is safe for concurrent use.
	openLayer(ctx context.Context, layer *layer) (*blob, error)
	close()
}

// blob is the stored, possibly compressed content of a layer.
type blob struct {
	io.Reader
	close func()
	// discard is nil unless the blob is in the cache, from which discard removes it.
	discard func()
}

func (s *Store) newSource(ctx context.Context, account Account, location location, progress *progress) source {
	switch {
	case location.layoutPath != "":
		return &layoutSource{account: account, path: location.layoutPath, tag: location.layoutTag, platform: s.platform}
	case location.archivePath != "":
		return &archiveSource{store: s, account: account, location: location}
	}
	return newRegistrySource(ctx, s, account, location, progress)
}
