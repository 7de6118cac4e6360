//go:build linux

package image

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const benchmarkFileBytes = 26 * 512

// pushBenchmarkImage pushes four gzip layers with fileCount files in total.
func (f *fixture) pushBenchmarkImage(fileCount int) (reference string) {
	layers := make([]imagetest.Layer, 4)
	for layerIndex := range layers {
		entries := make([]imagetest.Entry, fileCount/len(layers))
		for index := range entries {
			var content strings.Builder
			for content.Len() < benchmarkFileBytes {
				content.WriteString(strings.Repeat(rand.Text(), 2))
			}
			entries[index] = imagetest.File(
				fmt.Sprintf("usr/lib/%d/%d/%d", layerIndex, index/20, index),
				content.String(),
			)
		}
		layers[layerIndex] = imagetest.BuildLayer(entries...)
	}
	return f.pushLayers(fmt.Sprint("benchmark:", fileCount), layers...)
}

func BenchmarkPull(b *testing.B) {
	const fileCount = 4000
	f := newFixture(b, Options{})
	reference := f.pushBenchmarkImage(fileCount)
	b.SetBytes(fileCount * benchmarkFileBytes)
	for index := 0; b.Loop(); index++ {
		f.alice.User = messages.UserName(fmt.Sprint("user", index)) // Each user has a separate cache.
		f.requireImage(f.alice, reference).Release()
	}
}

func BenchmarkAcquireCachedImage(b *testing.B) {
	f := newFixture(b, Options{})
	for _, fileCount := range []int{100, 10_000} {
		request := Request{Reference: f.pushBenchmarkImage(fileCount), Account: f.alice}
		digest := f.requireImage(f.alice, request.Reference).Digest
		b.Run(fmt.Sprint(fileCount, " files"), func(b *testing.B) {
			for b.Loop() {
				testutil.Must(f.store.Acquire(b.Context(), request, digest)).Release()
			}
		})
	}
}
