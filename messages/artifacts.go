package messages

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// The defaults and bounds of UploadSettings.
const (
	DefaultMaxUploadSize   = MiB(2 << 10)
	DefaultUploadQuota     = MiB(10 << 10)
	DefaultUploadRetention = 7 * day
	// MaxUploadSize bounds UploadSettings.MaxSize, because one NATS message lists an object's chunks.
	MaxUploadSize = MiB(64 << 10)
	// MaxArtifactsPerUser bounds the number of a user's stored uploads.
	MaxArtifactsPerUser = 10_000
	// MaxStagedEntriesPerUser bounds the number of files and directories in a user's staging namespace.
	MaxStagedEntriesPerUser = 10_000
)

// ObjectID identifies one stored copy of an artifact. An id is never reused, so a delayed deletion cannot affect a later
// upload of the same content.
type ObjectID string

// WithDefaults returns s with each zero field replaced by its default.
func (s UploadSettings) WithDefaults() UploadSettings {
	return UploadSettings{
		MaxSize:   cmp.Or(s.MaxSize, DefaultMaxUploadSize),
		UserQuota: cmp.Or(s.UserQuota, DefaultUploadQuota),
		Retention: cmp.Or(s.Retention, DefaultUploadRetention),
	}
}

// Bytes returns the size in bytes.
func (m MiB) Bytes() int64 { return int64(m) << 20 }

// RoundUpToMiB converts byteCount to MiB, rounding up.
func RoundUpToMiB(byteCount int64) MiB { return MiB((byteCount + 1<<20 - 1) >> 20) }

// CheckSize returns an error if an upload of byteCount bytes exceeds the size limit. name identifies it in the error.
func (s UploadSettings) CheckSize(name string, byteCount int64) error {
	if limit := s.WithDefaults().MaxSize; byteCount > limit.Bytes() {
		return Invalid("upload %.200q is larger than the limit of %s; "+
			"read it from shared storage, or ask an admin to raise uploads.max_size", name, limit)
	}
	return nil
}

// ListDigests returns the distinct digests that uploads refer to, in ascending order.
func ListDigests(uploads []Upload) (digests []ArtifactDigest) {
	for i := range uploads {
		if uploads[i].Digest != "" {
			digests = append(digests, uploads[i].Digest)
		}
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

// StagingPath is a clean absolute path in a user's staging namespace, which gives file names to artifacts.
type StagingPath string

// StagingRoot is the root directory of a staging namespace. It always exists.
const StagingRoot StagingPath = "/"

// Check validates the path.
func (p StagingPath) Check() error {
	relativePath, isAbsolute := strings.CutPrefix(string(p), "/")
	if p != StagingRoot && (!isAbsolute || CheckUploadName(relativePath) != nil) {
		return Invalid("%.200q is not a valid path; expected an absolute path of at most %d bytes of plain text, "+
			"without empty, . or .. elements", p, MaxUploadNameBytes)
	}
	return nil
}

// Parent returns the directory that contains p.
func (p StagingPath) Parent() StagingPath { return StagingPath(path.Dir(string(p))) }

// Contains reports whether other is p or is below p.
func (p StagingPath) Contains(otherPath StagingPath) bool {
	suffix, hasPrefix := strings.CutPrefix(string(otherPath), string(p))
	return hasPrefix && (p == StagingRoot || suffix == "" || suffix[0] == '/')
}

// IsDirectory reports whether the entry is a directory.
func (e *StagedEntry) IsDirectory() bool { return e.Digest == "" }

// StagingOperation is the operation of a ChangeStagedPath request.
type StagingOperation uint32

// The values of StagingOperation.
const (
	StagingMakeDirectories StagingOperation = iota + 1
	StagingSetPermission
	StagingRename
	StagingDelete
)
