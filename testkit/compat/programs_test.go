//go:build compat

package compat

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	// numberCount and modulus are the parameters of SquareSums, and the constants in job.py.
	numberCount = 100_000
	modulus     = 7

	corpusPartCount = 6
)

// writePrograms writes the Python programs and the input files to the workstation.
func (s *site) writePrograms() {
	for _, name := range []string{"job.py", "word_count.py", "corpus_reader.py"} {
		s.writeFile("workstation/"+name, string(testutil.Must(os.ReadFile("testdata/"+name))))
	}
	s.writeFile("workstation/modulus.txt", fmt.Sprintln(modulus))
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	tarWriter := tar.NewWriter(compressor)
	testutil.RequireNoError(s.t, tarWriter.AddFS(generateCorpus()))
	testutil.RequireNoError(s.t, tarWriter.Close())
	testutil.RequireNoError(s.t, compressor.Close())
	s.writeFile("workstation/corpus.tar.gz", archive.String())
}

// compileJavaPrograms writes programs.jar to the workstation.
func (s *site) compileJavaPrograms() {
	classDirectory := s.t.TempDir()
	for _, command := range [][]string{
		{
			"javac", "-proc:none", "-cp", filepath.Join(*sparkHome, "jars", "*"), "-d", classDirectory,
			"testdata/SquareSums.java", "testdata/ControlledJob.java",
		},
		{"jar", "--create", "--file", filepath.Join(s.Dir, "workstation", "programs.jar"), "-C", classDirectory, "."},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			s.t.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
}

// generateCorpus returns the same files at each call.
func generateCorpus() fstest.MapFS {
	random := rand.New(rand.NewPCG(1, 2))
	corpus := fstest.MapFS{}
	for partIndex := range corpusPartCount {
		var corpusBytes []byte
		for range 5000 {
			corpusBytes = fmt.Appendf(corpusBytes, "word%d ", random.IntN(20))
		}
		corpus[fmt.Sprintf("parts/%d.txt", partIndex)] = &fstest.MapFile{Data: corpusBytes, Mode: 0o644}
	}
	return corpus
}

func computeWordCounts() string {
	counts := map[string]int{}
	for _, part := range generateCorpus() {
		for word := range strings.FieldsSeq(string(part.Data)) {
			counts[word]++
		}
	}
	return formatTotals(counts)
}

func computeSquareSums(count int) string {
	sums := map[int]int{}
	for number := range count {
		sums[number%modulus] += number * number
	}
	return formatTotals(sums)
}

func formatTotals[Key comparable](totals map[Key]int) string {
	var entries []string
	for key, total := range totals {
		entries = append(entries, fmt.Sprintf("%v=%d", key, total))
	}
	slices.Sort(entries)
	return strings.Join(entries, ",")
}
