//go:build linux

package image

import (
	"fmt"
	"sync/atomic"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
)

// progress is the state of a lookup or a pull, which the waiting tasks report to their users.
type progress struct {
	// layers is nil until the manifest has been read.
	layers atomic.Pointer[[]*layer]
	// unpackedLayerCount counts the complete layers, and unpackedBytes the written bytes.
	unpackedLayerCount, unpackedBytes atomic.Int64
	// retryCause is nil unless a request is being retried.
	retryCause atomic.Pointer[error]
}

// Progress is a snapshot of the work that a request waits for.
type Progress struct {
	// Description includes the other fields.
	Description string
	// TotalBytes is the compressed size of the layers, or zero while it is unknown.
	DownloadedBytes, TotalBytes int64
	// RetryCause is nil unless a request is being retried.
	RetryCause error
}

// wrapOnWait adapts request.OnWait to the cache entry key.
func (s *Store) wrapOnWait(request Request, key diskcache.Key) func(describeProgress func() string) {
	if request.OnWait == nil {
		return nil
	}
	return func(describeProgress func() string) {
		request.OnWait(func() Progress {
			if p, isPulling := s.pulls.Load(key); isPulling {
				return p.(*progress).buildSnapshot(describeProgress())
			}
			return Progress{Description: describeProgress()}
		})
	}
}

func (p *progress) buildSnapshot(description string) Progress {
	snapshot := Progress{Description: description}
	snapshot.DownloadedBytes, snapshot.TotalBytes = p.sumLayerBytes()
	if cause := p.retryCause.Load(); cause != nil {
		snapshot.RetryCause = *cause
	}
	return snapshot
}

func (p *progress) sumLayerBytes() (availableBytes, totalBytes int64) {
	if layers := p.layers.Load(); layers != nil {
		for _, l := range *layers {
			availableBytes += l.availableBytes.Load()
			totalBytes += l.Size
		}
	}
	return availableBytes, totalBytes
}

func (p *progress) describePull() string {
	layers := p.layers.Load()
	if layers == nil {
		return p.appendRetryCause("reading the manifest")
	}
	availableBytes, totalBytes := p.sumLayerBytes()
	return p.appendRetryCause(fmt.Sprintf("%d of %d MiB downloaded, %d of %d layers unpacked, %d MiB written",
		availableBytes>>20, totalBytes>>20, p.unpackedLayerCount.Load(), len(*layers), p.unpackedBytes.Load()>>20))
}

func (p *progress) appendRetryCause(description string) string {
	if cause := p.retryCause.Load(); cause != nil {
		return fmt.Sprintf("%s; retrying after: %v", description, *cause)
	}
	return description
}
