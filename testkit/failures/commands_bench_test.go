//go:build linux

package failures

import (
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/testkit"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// newProgramRun returns a function that runs argv, and fails b unless it exits with status 0.
func newProgramRun(b *testing.B, argv ...string) func() {
	return func() { testutil.RequireNoError(b, exec.Command(argv[0], argv[1:]...).Run()) }
}

// BenchmarkProgramStart compares commands that make no request with a Go program that does nothing.
func BenchmarkProgramStart(b *testing.B) {
	binary, emptyProgram := testutil.Must(testkit.FindBinary()), filepath.Join(b.TempDir(), "empty")
	testutil.RequireNoError(b, os.WriteFile(emptyProgram+".go", []byte("package main\n\nfunc main() {}\n"), 0o600))
	newProgramRun(b, "go", "build", "-o", emptyProgram, emptyProgram+".go")()
	for b.Loop() {
		medians := testutil.MeasureAlternately(201, newProgramRun(b, emptyProgram), newProgramRun(b, binary, "version"),
			newProgramRun(b, binary, "slurm", "sbatch", "--version"))
		b.ReportMetric(medians[0], "empty-ms")
		b.ReportMetric(medians[1], "version-ms")
		b.ReportMetric(medians[2], "sbatch-version-ms")
		b.ReportMetric(medians[1]/medians[0], "ratio")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkFrozenFirstServer times heddle submit before and after the first server of the context file is frozen.
func BenchmarkFrozenFirstServer(b *testing.B) {
	const roundCount, maxMilliseconds = 15, 500
	s := startSite(b, testkit.SiteOptions{Servers: 3})
	submitJob := func() { s.runHeddle("submit", "--", "true") }
	for b.Loop() {
		b.ReportMetric(testutil.MeasureAlternately(roundCount, submitJob)[0], "healthy-ms")
		s.Servers[0].Freeze()
		testutil.Must(s.Leader(s.newContext()))
		median := testutil.MeasureAlternately(roundCount, submitJob)[0]
		s.Servers[0].Thaw()
		b.ReportMetric(median, "frozen-ms")
		if median > maxMilliseconds {
			b.Errorf("heddle submit takes %.0f ms, expected at most %d", median, maxMilliseconds)
		}
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkRunOutput compares the output rate of heddle run with that of a pipe.
func BenchmarkRunOutput(b *testing.B) {
	const outputBytes = 200_000_000
	s := startSite(b, testkit.SiteOptions{Servers: 1, Agents: 1})
	path := filepath.Join(s.Dir, "random")
	file := testutil.Must(os.Create(path))
	testutil.Must(io.CopyN(file, rand.Reader, outputBytes))
	testutil.RequireNoError(b, file.Close())
	newTransfer := func(argv ...string) func() {
		return func() {
			cmd := exec.Command("sh", append([]string{"-c", `"$@" | wc -c`, "sh"}, argv...)...)
			cmd.Dir = s.Dir
			byteCount := strings.TrimSpace(string(testutil.Must(cmd.Output())))
			testutil.AssertEqual(b, "the byte count", byteCount, strconv.Itoa(outputBytes))
		}
	}
	binary := testutil.Must(testkit.FindBinary())
	for b.Loop() {
		medians := testutil.MeasureAlternately(5,
			newTransfer(binary, "--context", s.ContextFile, "run", "--", "cat", path), newTransfer("cat", path))
		b.ReportMetric(outputBytes/1000/medians[0], "heddle-MB/s")
		b.ReportMetric(outputBytes/1000/medians[1], "pipe-MB/s")
		b.ReportMetric(medians[1]/medians[0], "ratio")
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkSubmitCommand compares whole commands with their one request, sent on an open connection.
func BenchmarkSubmitCommand(b *testing.B) {
	s := startSite(b, testkit.SiteOptions{Servers: 1, Agents: 1})
	job := client.Job{Command: []string{"true"}, Hold: true}
	for b.Loop() {
		medians := testutil.MeasureAlternately(101,
			func() { testutil.Must(s.Client.SubmitAndWarn(b.Context(), job)) },
			func() { s.runHeddle("submit", "--hold", "--", "true") },
			func() { s.runHeddle("slurm", "sbatch", "--hold", "--wrap=true") })
		b.ReportMetric(medians[0], "request-ms")
		b.ReportMetric(medians[1], "submit-ms")
		b.ReportMetric(medians[2], "sbatch-ms")
	}
	b.ReportMetric(0, "ns/op")
}
