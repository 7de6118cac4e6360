package messages

import (
	"path"
	"strings"
	"unicode/utf8"
)

const (
	// MaxMounts bounds the number of mounts of one process.
	MaxMounts = 100
	// MaxJobImages bounds the number of distinct image references of one job and its workers.
	MaxJobImages = 100
)

// The grammar of a registry reference: the repository and the tag are those of the OCI distribution specification.
const (
	registryPattern   = `(?:[a-zA-Z0-9](?:[a-zA-Z0-9._-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?`
	componentPattern  = `[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*`
	repositoryPattern = componentPattern + `(?:/` + componentPattern + `)*`
	tagPattern        = `[a-zA-Z0-9_][a-zA-Z0-9._-]{0,127}`
)

var (
	getRegistryReferencePattern = CompileLazily(
		`^(?:` + registryPattern + `/)?` + repositoryPattern + `(?::` + tagPattern + `)?$`)
	getImageDigestPattern = CompileLazily(`^(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
)

// Check validates the syntax of the digest.
func (d ImageDigest) Check() error {
	if !getImageDigestPattern().MatchString(string(d)) {
		return Invalid("%.200q is not an image digest; expected sha256: and 64 lower-case hexadecimal digits", d)
	}
	return nil
}

// Check validates the syntax of the reference.
func (r ImageReference) Check() error {
	if len(r) > MaxPathBytes {
		return Invalid("--image has %d bytes (limit %d)", len(r), MaxPathBytes)
	}
	if r.IsLocal() {
		_, nodePath, _ := strings.Cut(string(r), ":")
		return checkAbsolutePath("the path of --image", nodePath)
	}
	name, digest, hasDigest := strings.Cut(string(r), "@")
	if !getRegistryReferencePattern().MatchString(name) {
		return Invalid("--image %.200q is not an image reference; expected [HOST/]NAME[:TAG][@DIGEST] with NAME in "+
			"lower case, oci:DIR[:TAG] or docker-archive:FILE", r)
	}
	if hasDigest {
		return ImageDigest(digest).Check()
	}
	return nil
}

// Check validates the reference and the mounts. i may be nil.
func (i *Image) Check() error {
	switch {
	case i == nil:
		return nil
	case i.Reference == "" && len(i.Mounts) > 0:
		return Invalid("--mount requires --image; without an image, a task has access to all of the node's paths")
	}
	if err := checkRange("the number of mounts", len(i.Mounts), MaxMounts); err != nil {
		return err
	}
	isMounted := map[string]bool{}
	for _, mount := range i.Mounts {
		if err := mount.check(); err != nil {
			return err
		}
		target := path.Clean(mount.Path)
		if isMounted[target] {
			return Invalid("two mounts have the path %.200q in the image; change one with HOST_PATH:PATH", target)
		}
		isMounted[target] = true
	}
	return i.Reference.Check()
}

func (m Mount) check() error {
	if err := checkAbsolutePath("the host path of --mount", m.HostPath); err != nil {
		return err
	}
	if path.Clean(m.Path) == "/" {
		return Invalid("--mount %.200q would replace the image's root directory; use HOST_PATH:PATH with another PATH",
			m.HostPath)
	}
	return checkAbsolutePath("the image path of --mount", m.Path)
}

func checkAbsolutePath(parameter, value string) error {
	if !path.IsAbs(value) || hasNUL(value) || !utf8.ValidString(value) {
		return Invalid("%s is %.200q; expected an absolute path in UTF-8", parameter, value)
	}
	return checkPathLength(parameter, value)
}
