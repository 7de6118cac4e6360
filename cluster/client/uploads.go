package client

import (
	"context"
	"net/http"
	"time"
)

// Digest is the SHA-256 of an upload's content, in lower-case hexadecimal.
type Digest string

// UploadFormat determines how a node provides an upload.
type UploadFormat string

// The values of UploadFormat. A node unpacks the archive formats into a directory.
const (
	FormatFile       UploadFormat = "file"
	FormatExecutable UploadFormat = "executable"
	FormatTar        UploadFormat = "tar"
	FormatTarGzip    UploadFormat = "tar.gz"
	FormatZip        UploadFormat = "zip"
)

// Upload is a file or directory that a task finds as $HEDDLE_UPLOADS/NAME. Set either Path or Digest.
type Upload struct {
	// Name is a relative path. With Path, it defaults to the last element of Path.
	Name string `json:"name"`
	// Path is a local file or directory, which the Client stores when it sends the job or trigger.
	Path string `json:"-"`
	// ShouldUnpack marks Path as a tar, tar.gz or zip archive, whose format is detected from its content.
	ShouldUnpack bool `json:"-"`
	// Digest identifies content that the job's owner has stored.
	Digest Digest `json:"digest,omitempty"`
	// Format defaults to FormatFile. With Path, the Client sets it.
	Format UploadFormat `json:"format,omitempty" enum:"file,executable,tar,tar.gz,zip"`
	// Bytes is the size of the stored content. It need not be set in a request.
	Bytes int64 `json:"bytes,omitempty"`
	// NodePath replaces Digest for content that the node reads from its own file system.
	NodePath string `json:"node_path,omitempty"`
}

// UploadLimits are the cluster's limits on uploads.
type UploadLimits struct {
	// MaxBytes is the size limit of one upload, and QuotaBytes the limit on the total size of each user's uploads.
	MaxBytes   int64 `json:"max_bytes"`
	QuotaBytes int64 `json:"quota_bytes"`
	// Retention is the time for which an upload is retained after its last use, unless the quota needs the space.
	Retention Duration `json:"retention"`
}

// StoredUpload is content that counts toward a user's quota.
type StoredUpload struct {
	Digest Digest `json:"digest"`
	// Name is the name under which the content was last uploaded.
	Name         string    `json:"name"`
	Bytes        int64     `json:"bytes"`
	CreationTime time.Time `json:"created"`
	// LastUseTime is the time of the latest use, accurate to about one hour.
	LastUseTime time.Time `json:"used"`
	// Jobs and Triggers each list at most 100 of the live jobs and the triggers that use the content.
	Jobs     []AppID  `json:"jobs"`
	Triggers []string `json:"triggers"`
}

// UploadList contains one user's uploads, most recently used first.
type UploadList struct {
	Owner     string         `json:"owner"`
	UsedBytes int64          `json:"used_bytes"`
	Limits    UploadLimits   `json:"limits"`
	Uploads   []StoredUpload `json:"uploads"`
}

// UploadCheck is the result of CheckUpload.
type UploadCheck struct {
	// IsStored is true if the owner has already stored the content.
	IsStored bool `json:"stored"`
}

// GetUploadLimits returns the cluster's limits on uploads.
func (c *Client) GetUploadLimits(ctx context.Context) (UploadLimits, error) {
	return Call[UploadLimits](ctx, c, Request{Path: "/v1/uploads/limits"})
}

// ListUploads returns the uploads of owner. An empty owner means the caller; only an admin may name another user.
func (c *Client) ListUploads(ctx context.Context, owner string) (UploadList, error) {
	return Call[UploadList](ctx, c, Request{Path: "/v1/uploads", Query: queryBuilder{}.withString("as", owner).build()})
}

// CheckUpload reports whether owner has stored upload.Digest. If not, it returns an error if upload.Bytes exceeds the
// size limit or the quota.
func (c *Client) CheckUpload(ctx context.Context, owner string, upload Upload) (UploadCheck, error) {
	query := queryBuilder{}.withString("as", owner).withString("name", upload.Name).withInt("bytes", upload.Bytes)
	return Call[UploadCheck](ctx, c, Request{
		Method: http.MethodPost, Path: upload.Digest.buildPath() + "/check", Query: query.build(), Repeatable: true,
	})
}

// DeleteUpload deletes an upload of owner that no live job and no trigger uses.
func (c *Client) DeleteUpload(ctx context.Context, owner string, digest Digest) error {
	return c.Do(ctx, Request{
		Method: http.MethodDelete, Path: digest.buildPath(), Query: queryBuilder{}.withString("as", owner).build(),
	})
}

func (d Digest) buildPath() string { return "/v1/uploads/" + escapePathSegment(string(d)) }
