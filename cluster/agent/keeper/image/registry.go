//go:build linux

package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
)

// registrySource reads one repository of a registry.
type registrySource struct {
	store    *Store
	client   *registryClient
	account  Account
	location location
}

func newRegistrySource(
	ctx context.Context, store *Store, account Account, location location, progress *progress,
) source {
	client := newRegistryClient(ctx, store, account, location.remote.Context(), progress)
	return &registrySource{store: store, client: client, account: account, location: location}
}

func buildManifestRequest(method, identifier string) registryRequest {
	const acceptedTypes = types.OCIImageIndex + "," + types.OCIManifestSchema1 + "," + types.DockerManifestList + "," +
		types.DockerManifestSchema2
	return registryRequest{method, "manifests/" + identifier, http.Header{"Accept": {string(acceptedTypes)}}}
}

func buildBlobRequest(method string, digest v1.Hash) registryRequest {
	return registryRequest{method, "blobs/" + digest.String(), http.Header{}}
}

// resolveDigest prefers HEAD, which does not count toward Docker Hub's pull limit. The digest in its response is
// verified when the manifest is read. The response to GET has the reason for a failure, and needs no digest header.
func (s *registrySource) resolveDigest(ctx context.Context) (digest v1.Hash, err error) {
	tag := s.location.remote.Identifier()
	err = s.client.sendWithRetries(
		ctx,
		buildManifestRequest(http.MethodHead, tag),
		func(response *http.Response) error {
			digest, _ = v1.NewHash(response.Header.Get("Docker-Content-Digest"))
			return nil
		},
	)
	if digest.Hex != "" || CauseOf(err) == CauseUnavailable || ctx.Err() != nil {
		return digest, err
	}
	data, err := s.readDocument(ctx, buildManifestRequest(http.MethodGet, tag))
	if err != nil {
		return digest, err
	}
	digest, _, err = v1.SHA256(bytes.NewReader(data))
	return digest, err
}

func (s *registrySource) loadImage(ctx context.Context, digest v1.Hash) (*imageContent, error) {
	return selectImage(ctx, s, digest, s.store.platform)
}

func (s *registrySource) readManifest(ctx context.Context, digest v1.Hash) ([]byte, error) {
	return s.readDocument(ctx, buildManifestRequest(http.MethodGet, digest.String()))
}

func (s *registrySource) readConfig(ctx context.Context, digest v1.Hash) ([]byte, error) {
	return s.readDocument(ctx, buildBlobRequest(http.MethodGet, digest))
}

func (s *registrySource) readDocument(ctx context.Context, request registryRequest) (data []byte, err error) {
	err = s.client.sendWithRetries(ctx, request, func(response *http.Response) (err error) {
		data, err = readLimited(response.Body, "the registry's response", maxDocumentBytes)
		return err
	})
	return data, err
}

// openLayer downloads the blob of l unless the cache has it. Users share a blob only if the node can authenticate the
// registry that it came from, and that registry confirms that each of them may read it.
func (s *registrySource) openLayer(ctx context.Context, l *layer) (*blob, error) {
	if s.client.isAuthenticatedByNode {
		blob, isDownloaded, err := s.acquireLayer(ctx, l, "shared")
		if err != nil || isDownloaded {
			return blob, err
		}
		if err = s.checkAuthorization(ctx, l); err == nil {
			return blob, nil
		}
		blob.close()
		if CauseOf(err) == CauseUnavailable {
			return nil, err
		}
	}
	blob, _, err := s.acquireLayer(ctx, l, s.account.getOwnerKey())
	return blob, err
}

// acquireLayer returns the cached blob that the users in scope share, and whether this call has downloaded it.
func (s *registrySource) acquireLayer(ctx context.Context, l *layer, scope string) (*blob, bool, error) {
	var isDownloaded atomic.Bool
	host := s.location.registryHost
	key := diskcache.Key(fmt.Sprintf("blob %s %s %s %d", scope, host, l.Digest, l.Size))
	group := fmt.Sprintf("blob %s %s", s.account.getOwnerKey(), host)
	blob, err := s.store.acquireBlob(ctx, describeAccess(s.account, s.location), group, key,
		func(ctx context.Context, output io.Writer) error {
			err := s.downloadLayer(ctx, l, output)
			isDownloaded.Store(err == nil)
			return err
		})
	return blob, isDownloaded.Load(), err
}

func (s *registrySource) checkAuthorization(ctx context.Context, l *layer) error {
	return s.client.sendWithRetries(
		ctx,
		buildBlobRequest(http.MethodHead, l.Digest),
		func(response *http.Response) error {
			if response.ContentLength != l.Size {
				return newError(CauseInvalid, "the blob has %d bytes, expected %d", response.ContentLength, l.Size)
			}
			return nil
		},
	)
}

// downloadLayer writes the verified blob of l to output. After a failed transfer, it resumes at the same offset.
func (s *registrySource) downloadLayer(ctx context.Context, l *layer, output io.Writer) error {
	verifier, err := newVerifier(l.Digest, l.Size)
	if err != nil {
		return err
	}
	retrier := s.client.newRetrier()
	buffer := make([]byte, chunkBytes)
	copyBody := func(response *http.Response) error {
		if err := skipToOffset(response, verifier.byteCount); err != nil {
			return err
		}
		// Reading one further byte detects a blob that is larger than its descriptor states.
		body := io.LimitReader(response.Body, l.Size-verifier.byteCount+1)
		for {
			count, readErr := body.Read(buffer)
			if count > 0 {
				if _, err := io.MultiWriter(output, verifier).Write(buffer[:count]); err != nil {
					return err
				}
				l.availableBytes.Store(verifier.byteCount)
				retrier.recordProgress()
			}
			if readErr != nil {
				return classifyEndOfBody(response, readErr, verifier)
			}
		}
	}
	err = retrier.retryOperation(ctx, func() error {
		if verifier.byteCount > 0 && verifier.byteCount >= l.Size {
			return nil // The connection failed after the last byte.
		}
		request := buildBlobRequest(http.MethodGet, l.Digest)
		if verifier.byteCount > 0 {
			request.header.Set("Range", fmt.Sprintf("bytes=%d-%d", verifier.byteCount, l.Size-1))
		}
		return s.client.sendRequest(ctx, request, copyBody)
	})
	if err != nil {
		return err
	}
	return verifier.verifyContent()
}

// classifyEndOfBody returns nil if readErr ends a response that is known to be complete.
func classifyEndOfBody(response *http.Response, readErr error, received *verifier) error {
	if readErr != io.EOF { //nolint:errorlint // A connection error can wrap io.EOF.
		return readErr
	}
	isEndUncertain := response.ContentLength < 0 || response.StatusCode == http.StatusPartialContent
	if isEndUncertain && received.byteCount < received.expectedSize {
		return &Error{Cause: CauseUnavailable, Err: errors.New("the response ended before the end of the blob")}
	}
	return nil
}

// skipToOffset advances the body to offset in the blob, because a registry may ignore the Range header.
func skipToOffset(response *http.Response, offset int64) error {
	if response.StatusCode != http.StatusPartialContent {
		_, err := io.CopyN(io.Discard, response.Body, offset)
		if err == io.EOF { //nolint:errorlint // A connection error can wrap io.EOF.
			return newError(CauseUnavailable, "the response ended before offset %d of the blob", offset)
		}
		return err
	}
	contentRange := response.Header.Get("Content-Range")
	if !strings.HasPrefix(contentRange, fmt.Sprintf("bytes %d-", offset)) {
		return newError(CauseUnavailable, "the response has the range %.100q, expected offset %d", contentRange, offset)
	}
	return nil
}

func (s *registrySource) close() { s.client.close() }
