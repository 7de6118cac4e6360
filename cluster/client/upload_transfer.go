package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
)

// UploadProgress reports the transfer of one upload. SentBytes returns to zero if the transfer is retried.
type UploadProgress struct {
	Name                  string
	SentBytes, TotalBytes int64
	// IsDone is true in the last report for the upload, whether the transfer succeeded or not.
	IsDone bool
}

// StoreUploads stores the content of each upload of job that has a Path, unless the job's owner has already stored it.
// It returns a copy of job in which those uploads have a Digest instead. Submit and the methods for triggers call it.
func (c *Client) StoreUploads(ctx context.Context, job Job) (Job, error) {
	return (&uploader{client: c}).resolveJob(ctx, job)
}

// uploader resolves the local uploads of one request.
type uploader struct {
	client *Client
	// isDryRun makes the uploader read and check the content without sending it.
	isDryRun bool
	// maxBytes is the cluster's size limit, or zero until it is needed.
	maxBytes int64
	// resolvedUploads caches the results, because the triggers of a set often share their uploads.
	resolvedUploads map[uploadKey]Upload
}

type uploadKey struct {
	owner    string
	upload   Upload
	isScript bool
}

func (u *uploader) resolveJob(ctx context.Context, job Job) (Job, error) {
	job.Uploads = slices.Clone(job.Uploads)
	for index, upload := range job.Uploads {
		if upload.Path == "" {
			continue
		}
		upload.Name = upload.GetName()
		key := uploadKey{job.As, upload, upload.Name == job.Script}
		if _, isResolved := u.resolvedUploads[key]; !isResolved {
			resolvedUpload, err := u.resolveUpload(ctx, key)
			if err != nil {
				return job, err
			}
			if u.resolvedUploads == nil {
				u.resolvedUploads = map[uploadKey]Upload{}
			}
			u.resolvedUploads[key] = resolvedUpload
		}
		job.Uploads[index] = u.resolvedUploads[key]
	}
	return job, nil
}

func (u *uploader) resolveUpload(ctx context.Context, key uploadKey) (Upload, error) {
	source, err := inspectSource(key.upload, key.isScript)
	if err != nil {
		return Upload{}, err
	}
	if u.maxBytes == 0 {
		limits, err := u.client.GetUploadLimits(ctx)
		if err != nil {
			return Upload{}, err
		}
		u.maxBytes = limits.MaxBytes
	}
	upload := Upload{Name: key.upload.Name, Format: source.format}
	upload.Digest, upload.Bytes, err = source.computeDigest(ctx, u.maxBytes)
	if err != nil {
		return Upload{}, err
	}
	check, err := u.client.CheckUpload(ctx, key.owner, upload)
	if err != nil || check.IsStored || u.isDryRun {
		return upload, err
	}
	return upload, u.client.sendUpload(ctx, key.owner, upload, source)
}

func (s uploadSource) computeDigest(ctx context.Context, maxBytes int64) (digest Digest, byteCount int64, err error) {
	sizeErr := &Error{CodeInvalid, fmt.Sprintf("%s is larger than the upload limit of %d MiB; "+
		"read it from shared storage, or ask an admin to raise uploads.max_size", s.path, maxBytes>>20)}
	if !s.info.IsDir() && s.info.Size() > maxBytes {
		return "", 0, sizeErr
	}
	contentHash := sha256.New()
	err = s.writeContent(writerFunc(func(data []byte) (int, error) {
		byteCount += int64(len(data))
		if byteCount > maxBytes {
			return 0, sizeErr
		}
		contentHash.Write(data)
		return len(data), ctx.Err()
	}))
	return Digest(hex.EncodeToString(contentHash.Sum(nil))), byteCount, err
}

// sendUpload reads source again for each attempt. The server verifies the digest.
func (c *Client) sendUpload(ctx context.Context, owner string, upload Upload, source uploadSource) error {
	report := func(progress UploadProgress) {
		if c.OnUploadProgress != nil {
			progress.Name, progress.TotalBytes = upload.Name, upload.Bytes
			c.OnUploadProgress(progress)
		}
	}
	// A failure to read source cancels ctx, because the transport would report it as a network error to be retried.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var sentBytes int64
	stopWriter := func() {}
	openBody := func() io.ReadCloser {
		stopWriter()
		reader, writer := io.Pipe()
		writerDone := make(chan struct{})
		stopWriter = func() {
			reader.Close()
			<-writerDone
		}
		go func() {
			defer close(writerDone)
			err := source.writeExactly(writer, upload.Bytes, func(byteCount int64) {
				sentBytes = byteCount
				report(UploadProgress{SentBytes: sentBytes})
			})
			if err != nil && !errors.Is(err, io.ErrClosedPipe) {
				cancel(err)
			}
			writer.CloseWithError(err)
		}()
		return reader
	}
	err := c.Do(ctx, Request{
		Method: http.MethodPut, Path: upload.Digest.buildPath(), Repeatable: true,
		Query:    queryBuilder{}.withString("as", owner).withString("name", upload.Name).build(),
		openBody: openBody, bodyBytes: upload.Bytes,
	})
	stopWriter()
	report(UploadProgress{SentBytes: sentBytes, IsDone: true})
	return cmp.Or(context.Cause(ctx), err)
}

// writeExactly writes the content to output, and fails unless it has expectedBytes.
func (s uploadSource) writeExactly(output io.Writer, expectedBytes int64, onProgress func(byteCount int64)) error {
	var byteCount int64
	err := s.writeContent(writerFunc(func(data []byte) (int, error) {
		if byteCount+int64(len(data)) > expectedBytes {
			return 0, newFileChangedError(s.path)
		}
		if len(data) == 0 {
			return 0, nil
		}
		count, err := output.Write(data)
		byteCount += int64(count)
		onProgress(byteCount)
		return count, err
	}))
	if err == nil && byteCount < expectedBytes {
		return newFileChangedError(s.path)
	}
	return err
}

type writerFunc func(data []byte) (int, error)

func (write writerFunc) Write(data []byte) (int, error) { return write(data) }
