package messages

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// ImageReference is a registry reference, oci:DIR[:TAG] or docker-archive:FILE. DIR and FILE are absolute paths.
type ImageReference string

// The prefixes of the references that name a path on the node.
const (
	OCILayoutPrefix     = "oci:"
	DockerArchivePrefix = "docker-archive:"
)

// IsLocal reports whether the reference names a path on the node.
func (r ImageReference) IsLocal() bool {
	return strings.HasPrefix(string(r), OCILayoutPrefix) || strings.HasPrefix(string(r), DockerArchivePrefix)
}

// GetDigest returns the digest of a registry reference of the form NAME[:TAG]@DIGEST, and "" for any other reference.
func (r ImageReference) GetDigest() ImageDigest {
	if r.IsLocal() {
		return ""
	}
	_, digest, _ := strings.Cut(string(r), "@")
	return ImageDigest(digest)
}

// ImageDigest is an OCI content digest, such as "sha256:" followed by 64 hexadecimal digits.
type ImageDigest string

// ImagePhase is the work that a container's image is waiting for.
type ImagePhase uint32

// The values of ImagePhase.
const (
	// ImageResolving lasts until the keeper has the pinned digest.
	ImageResolving ImagePhase = iota + 1
	ImageDownloading
	ImageUnpacking
)

var imagePhaseNames = []string{"", "resolving", "downloading", "unpacking"}

func (p ImagePhase) String() string { return getEnumName(imagePhaseNames, p) }

// GetUsableFeatures returns the features that a job can rely on: those of the node's version, without FeatureImages if
// the node has no working OCI runtime.
func (n *NodeInfo) GetUsableFeatures() Features {
	if n.ImageSupport.Runtime == "" {
		return n.Features &^ FeatureImages
	}
	return n.Features
}

// ReasonImage means that a task has its resources, and waits for its node to pull its image.
const ReasonImage ReasonCode = "image"

// Describe returns the phase, the progress and the error that is being retried.
func (s *ImageStatus) Describe() string {
	description := s.Phase.String()
	if s.TotalBytes > 0 {
		const bytesPerMiB = 1 << 20
		description += fmt.Sprintf(", %.1f of %.1f MiB",
			float64(s.CompletedBytes)/bytesPerMiB, float64(s.TotalBytes)/bytesPerMiB)
	}
	if s.RetryableError != "" {
		description += "; retrying after the error: " + Abbreviate(s.RetryableError)
	}
	return description
}

// GetBaseName returns the last element of the repository or the path, without the tag and the digest.
func (r ImageReference) GetBaseName() string {
	name := string(r)
	if r.IsLocal() {
		_, name, _ = strings.Cut(name, ":")
	}
	name, _, _ = strings.Cut(name, "@")
	name, _, _ = strings.Cut(path.Base(name), ":")
	return name
}

// SelectWorkerImage returns the image of a worker whose spec is p, in a job with jobImage. Either image may be nil.
func (p *Process) SelectWorkerImage(jobImage *Image) *Image {
	if p.Image != nil || p.IsStandalone {
		return p.Image
	}
	return jobImage
}

// Equal reports whether both images have the same reference and mounts. Either may be nil.
func (i *Image) Equal(otherImage *Image) bool {
	if i == nil || otherImage == nil {
		return i == otherImage
	}
	return i.Reference == otherImage.Reference && slices.Equal(i.Mounts, otherImage.Mounts)
}

// DescribeImageFailure returns the reason why the node cannot run images, or "" if it can.
func (n *NodeInfo) DescribeImageFailure() string {
	switch {
	case n.GetUsableFeatures().Has(FeatureImages):
		return ""
	case !n.Features.Has(FeatureImages):
		return "its version does not support images"
	}
	return Printable(Abbreviate(cmp.Or(n.ImageSupport.Failure, "it has no OCI runtime")))
}

// RunsImageCommand reports whether the process runs the entry point and the command of its image.
func (p *Process) RunsImageCommand() bool { return p.Image != nil && len(p.Command) == 0 }
