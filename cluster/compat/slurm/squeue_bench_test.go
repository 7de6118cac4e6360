package slurm

import (
	"io"
	"net/http"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkSqueue measures the client's share of listing 100,000 pending jobs.
func BenchmarkSqueue(b *testing.B) {
	page := encodePendingJobs(100_000)
	startMockServer(b, func(writer http.ResponseWriter, _ *http.Request) { _, _ = writer.Write(page) })
	b.ReportAllocs()
	for b.Loop() {
		status := Run([]string{"squeue"}, nil, io.Discard, b.Output())
		testutil.AssertEqual(b, "exit status", status, 0)
	}
}
