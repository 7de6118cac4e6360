//go:build linux

package image

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/rootfs"
)

// maxParallelLayers limits the layers of one image that are opened or downloaded at the same time.
const maxParallelLayers = 4

// pull writes the tree of one image.
type pull struct {
	store    *Store
	account  Account
	fill     *diskcache.Fill
	progress progress
	maxBytes int64
	// streamBytes counts the uncompressed bytes of the layers, including those that the tree does not store.
	streamBytes int64
}

// pullImage writes the tree and the configuration of the image with digest to fill.
func (p *pull) pullImage(ctx context.Context, location location, digest v1.Hash) error {
	s, account, fill := p.store, p.account, p.fill
	fill.SetProgress(p.progress.describePull)
	source := s.newSource(ctx, account, location, &p.progress)
	defer source.close()
	content, err := source.loadImage(ctx, digest)
	if err != nil {
		return err
	}
	if fill.Metadata, err = json.Marshal(content.config); err != nil {
		return err
	}
	if len(fill.Metadata) > diskcache.MaxMetadataBytes {
		return newError(CauseTooLarge, "its environment and command have %d bytes (limit %d)",
			len(fill.Metadata), diskcache.MaxMetadataBytes)
	}
	remainingBytes := p.maxBytes
	for _, l := range content.layers {
		if remainingBytes -= l.Size; remainingBytes < 0 {
			return s.describeSizeLimit("its compressed size", p.maxBytes)
		}
	}
	p.progress.layers.Store(&content.layers)
	return p.unpackLayers(ctx, source, content.layers)
}

func (s *Store) describeSizeLimit(subject string, maxBytes int64) error {
	return newError(CauseTooLarge, "%s exceeds the agent's %s of %d bytes", subject, s.options.MaxBytesFlag, maxBytes)
}

// unpackLayers applies each layer while the later ones are being downloaded.
func (p *pull) unpackLayers(ctx context.Context, source source, layers []*layer) error {
	queue := startBlobQueue(ctx, source, layers)
	defer queue.close()
	var writer *rootfs.Writer
	err := p.account.runAsOwner(func() (err error) {
		writer, err = rootfs.Create(filepath.Join(p.fill.Path, rootBaseName), maxEntryCount, p.reserveSpace)
		return err
	})
	if err != nil {
		return newError(CauseStorage, "the task's account cannot write to the cache: %w", err)
	}
	defer writer.Close()
	for index, l := range layers {
		blob, err := queue.takeBlob(index)
		if err != nil {
			return err
		}
		err = p.applyLayer(queue.ctx, writer, l, blob)
		blob.close()
		if queue.ctx.Err() != nil {
			return context.Cause(queue.ctx)
		}
		if err != nil {
			return wrapLayerError(index, err)
		}
		p.progress.unpackedLayerCount.Add(1)
	}
	return p.account.runAsOwner(writer.Finish)
}

func (p *pull) applyLayer(ctx context.Context, writer *rootfs.Writer, l *layer, blob *blob) error {
	stream, err := openLayerStream(l, blob, func(byteCount int) error {
		if p.streamBytes += int64(byteCount); p.streamBytes > p.maxBytes {
			return p.store.describeSizeLimit("the image's uncompressed size", p.maxBytes)
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return stream.finish(p.account.runAsOwner(func() error { return writer.ApplyLayer(stream) }))
}

func (p *pull) reserveSpace(byteCount int64) error {
	if p.progress.unpackedBytes.Add(byteCount) > p.maxBytes {
		return p.store.describeSizeLimit("the image's unpacked size", p.maxBytes)
	}
	return p.fill.ReserveSpace(byteCount)
}

func wrapLayerError(index int, err error) error { return fmt.Errorf("layer %d: %w", index+1, err) }
