//go:build linux

package image

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
)

// resolutionTTL is how long a job's result of Resolve is retained.
const resolutionTTL = 10 * time.Minute

// resolution serializes the lookups of one reference with one access.
type resolution struct {
	// lock is a mutex whose acquisition can be cancelled. It guards latest and digestsByJob.
	lock         chan struct{}
	latest       lookupResult
	digestsByJob map[string]lookupResult
	progress     progress

	// These fields are guarded by resolutionTable.mu.
	callerCount int
	lastUsed    time.Time
}

// lookupResult is the result of a lookup, which is valid for the calls that began before validTime.
type lookupResult struct {
	digest    Digest
	err       error
	validTime time.Time
}

type resolutionTable struct {
	mu          sync.Mutex
	resolutions map[accessKey]*resolution
}

// referenceResolution returns the resolution for access, and a function that ends its use.
func (t *resolutionTable) referenceResolution(access accessKey) (r *resolution, release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r = t.resolutions[access]; r == nil {
		if t.resolutions == nil {
			t.resolutions = map[accessKey]*resolution{}
		}
		maps.DeleteFunc(t.resolutions, func(_ accessKey, r *resolution) bool {
			return r.callerCount == 0 && time.Since(r.lastUsed) > resolutionTTL
		})
		r = &resolution{lock: make(chan struct{}, 1), digestsByJob: map[string]lookupResult{}}
		t.resolutions[access] = r
	}
	r.callerCount++
	return r, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		r.callerCount--
		r.lastUsed = time.Now()
	}
}

// Resolve returns the digest that request.Reference refers to. A reference with a digest needs no network. Calls with
// one request.Job share a lookup. Other calls share only a lookup that starts after all of them, so a new job never
// gets the digest that a tag had before the call. The error is ctx.Err() or an *Error.
func (s *Store) Resolve(ctx context.Context, request Request) (Digest, error) {
	digest, err := s.resolveReference(ctx, request)
	if err != nil {
		return "", describeFailure(ctx, request, err)
	}
	return digest, nil
}

func (s *Store) resolveReference(ctx context.Context, request Request) (Digest, error) {
	callTime := time.Now()
	location, err := parseReference(request.Reference, request.Dir)
	if err != nil {
		return "", err
	}
	if pinnedReference, hasDigest := location.remote.(name.Digest); hasDigest {
		return Digest(pinnedReference.DigestStr()), nil
	}
	r, release := s.resolutions.referenceResolution(describeAccess(request.Account, location))
	defer release()
	if request.OnWait != nil {
		request.OnWait(func() Progress {
			return r.progress.buildSnapshot(r.progress.appendRetryCause("resolving the reference"))
		})
	}
	select {
	case r.lock <- struct{}{}:
		defer func() { <-r.lock }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if result, isResolved := r.digestsByJob[request.Job]; isResolved {
		return result.digest, nil
	}
	if !r.latest.validTime.After(callTime) {
		result := lookUpDigest(ctx, s.newSource(ctx, request.Account, location, &r.progress))
		if ctx.Err() != nil {
			return "", ctx.Err() // The next caller repeats the lookup.
		}
		r.latest = result
		maps.DeleteFunc(r.digestsByJob, func(_ string, result lookupResult) bool {
			return time.Since(result.validTime) > resolutionTTL
		})
	}
	if request.Job != "" && r.latest.err == nil {
		r.digestsByJob[request.Job] = r.latest
	}
	return r.latest.digest, r.latest.err
}

func lookUpDigest(ctx context.Context, source source) lookupResult {
	defer source.close()
	startTime := time.Now()
	hash, err := source.resolveDigest(ctx)
	if CauseOf(err) == CauseUnavailable {
		// The retries also apply to the calls that began during them.
		return lookupResult{err: err, validTime: time.Now()}
	}
	return lookupResult{digest: Digest(hash.String()), err: err, validTime: startTime}
}
