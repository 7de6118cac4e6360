package journal

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// BenchmarkIdleCommit compares the commit latency of one record with a plain write and fsync.
func BenchmarkIdleCommit(b *testing.B) {
	dir := b.TempDir()
	term := mustLead(b, openReplica(b, startNATS(b, dir), dir, true))
	file, err := os.Create(filepath.Join(dir, "bare"))
	testutil.RequireNoError(b, err)
	defer file.Close()
	const commits = 500
	record := newLabelRecord(messages.OpCheckpoint, 1, generateRandomText(200))
	var journal, baseline time.Duration
	for b.Loop() {
		for range commits {
			startTime := time.Now()
			appendAndWait(b, term, record)
			commitTime := time.Now()
			_, err := file.Write(record.Body)
			testutil.RequireNoError(b, err)
			testutil.RequireNoError(b, file.Sync())
			journal, baseline = journal+commitTime.Sub(startTime), baseline+time.Since(commitTime)
		}
	}
	b.ReportMetric(float64(journal.Nanoseconds())/float64(commits*b.N), "ns/op")
	b.ReportMetric(float64(journal)/float64(baseline), "fsyncs/commit")
}

// BenchmarkGroupCommit measures the throughput of small records, each in its own call of Append.
func BenchmarkGroupCommit(b *testing.B) {
	dir := b.TempDir()
	term := mustLead(b, openReplica(b, startNATS(b, dir), dir, true))
	const records, inFlightCount = 1_000_000, 2000
	record := newLabelRecord(messages.OpCheckpoint, 1, generateRandomText(100))
	semaphore := make(chan struct{}, inFlightCount)
	for b.Loop() {
		for i := range records {
			semaphore <- struct{}{}
			record.Key.ID = uint64(i % 5000)
			term.Append([]messages.Record{record}, func() { <-semaphore })
		}
		appendAndWait(b, term)
	}
	b.ReportMetric(float64(records*b.N)/b.Elapsed().Seconds(), "records/s")
}
