//go:build linux

// Package image resolves, pulls, verifies, unpacks and caches container images. The package is internal.
//
// The cache has two kinds of entries. A tree is the flattened root file system of one image for one owner. A blob is a
// compressed layer from a registry, which only the keeper's account can read.
package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
)

const (
	// maxEntryCount limits the files, links and directories in all layers of an image.
	maxEntryCount = 2_000_000
	// rootBaseName is the name of a tree's root directory in its cache entry.
	rootBaseName = "rootfs"

	defaultRetryTimeout = 10 * time.Minute
	defaultIdleTimeout  = 30 * time.Second
)

// Digest identifies the content of an image, in the form "sha256:HEX". It is the digest of the image's index if there
// is one, and otherwise of its manifest. For a docker-archive, which has neither, it is the digest of the
// configuration.
type Digest string

// Options configure a Store.
type Options struct {
	// Path is the cache's directory, whose ancestors every task's account must be able to search.
	Path string
	// PathFlag and MaxBytesFlag are the agent's flags that error messages name.
	PathFlag, MaxBytesFlag string
	// MaxBytes is the size above which unused trees and blobs are evicted. It also limits the size of one image.
	MaxBytes int64
	// RetryTimeout is how long a request to a registry is retried without progress. The default is 10 minutes.
	RetryTimeout time.Duration
	// IdleTimeout ends a request that receives no data. The default is 30 seconds.
	IdleTimeout time.Duration
}

// Request identifies an image and the account that uses it.
type Request struct {
	// Reference is a registry reference, "oci:DIR[:TAG]" or "docker-archive:FILE".
	Reference string
	// Dir is the absolute directory against which a relative DIR or FILE is resolved.
	Dir     string
	Account Account
	// Job identifies the job, or is empty. The requests of one job share the result of Resolve.
	Job string
	// OnWait, if not nil, is called before Resolve or Acquire waits, with a function that returns the progress. That
	// function is cheap and safe for concurrent use.
	OnWait func(getProgress func() Progress)
}

// Config is the part of an image's configuration that applies to its processes.
type Config struct {
	// Env contains NAME=VALUE strings.
	Env        []string `json:",omitempty"`
	Entrypoint []string `json:",omitempty"`
	Cmd        []string `json:",omitempty"`
	WorkingDir string   `json:",omitempty"`
	User       string   `json:",omitempty"`
	StopSignal string   `json:",omitempty"`
}

// Image is an unpacked image. It is not evicted until Release is called.
type Image struct {
	// Root is the absolute path of the root file system. The account owns every file, and can modify every directory.
	// Treat the tree as read-only, and access it only with the account's privileges.
	Root   string
	Digest Digest
	Config Config
	tree   *diskcache.Reference
}

// Release allows the eviction of the image. Call it once, after the task's processes have exited. It performs no I/O.
func (i *Image) Release() { i.tree.Release() }

// Store is the image cache of a node. It is safe for concurrent use.
type Store struct {
	options     Options
	cache       *diskcache.Cache
	resolutions resolutionTable
	// pulls maps the diskcache.Key of each tree that is being written to its *progress.
	pulls sync.Map

	// These fields are replaced in tests.
	platform               platform
	certificateDirectories []string
	dial                   func(ctx context.Context, network, address string) (net.Conn, error)
}

// Open opens or creates the cache, and removes its incomplete entries.
func Open(options Options) (*Store, error) {
	options.RetryTimeout = cmp.Or(options.RetryTimeout, defaultRetryTimeout)
	options.IdleTimeout = cmp.Or(options.IdleTimeout, defaultIdleTimeout)
	const structuralDirectoryCount = 2 // Fill.Path and rootBaseName
	cache, err := diskcache.Open(diskcache.Options{
		Path: options.Path, PathFlag: options.PathFlag, MaxBytes: options.MaxBytes,
		MaxFilesPerEntry: maxEntryCount + structuralDirectoryCount, IsDurable: true, DefersVerification: true,
	})
	if err != nil {
		return nil, &Error{Cause: CauseStorage, Err: err}
	}
	return &Store{
		options: options, cache: cache, platform: detectPlatform(), dial: dialRegistry,
		certificateDirectories: []string{"/etc/containers/certs.d", "/etc/docker/certs.d"},
	}, nil
}

// SetMaxBytes changes Options.MaxBytes.
func (s *Store) SetMaxBytes(maxBytes int64) { s.cache.SetMaxBytes(maxBytes) }

// Close cancels the pulls. If removeEntries is true, it deletes the cache's content.
func (s *Store) Close(removeEntries bool) { s.cache.Close(removeEntries) }

// Acquire returns the image with digest, and first pulls it from request.Reference if the cache lacks it for
// request.Account. A cached image needs no network, and the time of the call is independent of its size. Concurrent
// calls share one pull, which is cancelled once all of their contexts are done. The error is ctx.Err() or an *Error.
func (s *Store) Acquire(ctx context.Context, request Request, digest Digest) (*Image, error) {
	image, err := s.acquireImage(ctx, request, digest)
	if err != nil {
		return nil, describeFailure(ctx, request, err)
	}
	return image, nil
}

func (s *Store) acquireImage(ctx context.Context, request Request, digest Digest) (*Image, error) {
	location, err := parseReference(request.Reference, request.Dir)
	if err != nil {
		return nil, err
	}
	hash, err := v1.NewHash(string(digest))
	if err != nil {
		return nil, newError(CauseInvalid, "invalid digest %.200q: %w", digest, err)
	}
	account := request.Account
	key := diskcache.Key(fmt.Sprintf("tree %s %s", account.getOwnerKey(), hash))
	tree, err := s.acquireEntry(ctx, describeAccess(account, location), diskcache.Request{
		Key:   key,
		Group: fmt.Sprintf("tree %s %s", account.getOwnerKey(), location.registryHost),
		Owner: diskcache.Owner{UID: account.UID, GID: account.GID}, OnWait: s.wrapOnWait(request, key),
		WriteContent: func(ctx context.Context, fill *diskcache.Fill) error {
			p := &pull{store: s, account: account, fill: fill, maxBytes: s.cache.MaxBytes()}
			s.pulls.Store(key, &p.progress)
			defer s.pulls.CompareAndDelete(key, &p.progress)
			return p.pullImage(ctx, location, hash)
		},
	})
	if err != nil {
		return nil, err
	}
	image := &Image{Root: filepath.Join(tree.Path, rootBaseName), Digest: digest, tree: tree}
	if err := json.Unmarshal(tree.Metadata, &image.Config); err != nil {
		tree.Discard()
		tree.Release()
		return nil, newError(CauseStorage, "cannot decode the cached configuration: %w", err)
	}
	return image, nil
}

// fillError is the failure of a fill that was started with the given access.
type fillError struct {
	error
	access accessKey
}

func (e *fillError) Unwrap() error { return e.error }

// acquireEntry acquires a cache entry. If it has waited for a fill with another access, whose failure says nothing
// about this access, it tries again.
func (s *Store) acquireEntry(
	ctx context.Context, access accessKey, request diskcache.Request,
) (*diskcache.Reference, error) {
	writeContent := request.WriteContent
	request.WriteContent = func(ctx context.Context, fill *diskcache.Fill) error {
		if err := writeContent(ctx, fill); err != nil {
			return &fillError{err, access}
		}
		return nil
	}
	for {
		reference, err := s.cache.Acquire(ctx, request)
		if failure, isFillError := errors.AsType[*fillError](err); !isFillError || failure.access == access {
			return reference, err
		}
	}
}
