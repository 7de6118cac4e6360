package server_test

import (
	"bytes"
	"crypto/sha256"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/server"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const (
	streamDirectory = "nats/jetstream/$G/streams/HEDDLE_JOURNAL/"
	blockFile       = streamDirectory + "msgs/1.blk"
	storedJobCount  = 6
)

// fileCorruption maps each file to corrupt to a function that returns its new contents. A nil function deletes the file.
type fileCorruption map[string]func([]byte) []byte

func flipMiddleBit(data []byte) []byte {
	data[len(data)/2] ^= 4
	return data
}

func truncateToHalf(data []byte) []byte { return data[:len(data)/2] }

func truncateToZero([]byte) []byte { return nil }

// writeDataDirectory returns the directory of a stopped single server with storedJobCount jobs, half of them ended.
func writeDataDirectory(t *testing.T) string {
	options := server.Options{DataDir: t.TempDir()}
	s := startServer(t, options)
	a := newAdminClient(t, s.Context())
	for i := range storedJobCount {
		id := testutil.Must(a.Submit(t.Context(), client.Job{Name: "stored-job", Command: []string{"true"}})).ID
		if i%2 == 0 {
			testutil.Must(a.Cancel(t.Context(), id))
			testutil.Must(a.Wait(t.Context(), id))
		}
	}
	testutil.RequireNoError(t, s.Close())
	// JetStream writes index.db at a clean stop. Without index.db, JetStream scans and truncates the block files, as it
	// does after a crash.
	testutil.RequireNoError(t, os.Remove(filepath.Join(options.DataDir, streamDirectory, "msgs/index.db")))
	return options.DataDir
}

func copyWithCorruption(t *testing.T, originalDir string, corruption fileCorruption) string {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.CopyFS(dir, os.DirFS(originalDir)))
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, "lock"), []byte("1\n"), 0o600))
	for name, modifyContents := range corruption {
		path := filepath.Join(dir, name)
		if modifyContents == nil {
			testutil.RequireNoError(t, os.RemoveAll(path))
		} else {
			testutil.RequireNoError(t, os.WriteFile(path, modifyContents(testutil.Must(os.ReadFile(path))), 0o600))
		}
	}
	return dir
}

func hashFiles(t *testing.T, dir string) map[string][sha256.Size]byte {
	hashes := map[string][sha256.Size]byte{}
	testutil.RequireNoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		contents, _ := os.ReadFile(path) // A directory is hashed as an empty file.
		hashes[path] = sha256.Sum256(contents)
		return err
	}))
	return hashes
}

func TestFailedStartModifiesNoFile(t *testing.T) {
	t.Parallel()
	originalDir := writeDataDirectory(t)
	for name, test := range map[string]struct {
		corruption fileCorruption
		expected   string
	}{
		"bit flip": {fileCorruption{blockFile: flipMiddleBit}, "intact commits follow it"},
		"bit flip, no history": {
			fileCorruption{blockFile: flipMiddleBit, "history.db": nil, "journal.watermark": nil},
			"1.blk has an invalid record",
		},
		"bit flip, no keys": {
			fileCorruption{blockFile: flipMiddleBit, "identity.json": nil}, "the journal is damaged",
		},
		"last bytes cut": {fileCorruption{blockFile: func(data []byte) []byte {
			return data[:len(data)-10]
		}}, "has stored commit"},
		"cut, empty history": {
			fileCorruption{blockFile: truncateToHalf, "history.db": truncateToZero}, "has stored commit",
		},
		"cut, corrupt history": {
			fileCorruption{blockFile: truncateToHalf, "history.db": truncateToHalf}, "has stored commit",
		},
		"cut, no history or mark": {fileCorruption{blockFile: func(data []byte) []byte {
			return data[:len(data)-10]
		}, "history.db": nil, "journal.watermark": nil}, "how many commits are lost"},
		"no journal and no history": {fileCorruption{"nats": nil, "history.db": nil}, "it ends at commit 0"},
		"stream metadata": {
			fileCorruption{streamDirectory + "meta.inf": flipMiddleBit, "history.db": nil},
			"meta.inf is missing or does not match",
		},
		"keys":        {fileCorruption{"identity.json": truncateToHalf}, "restore the file from a copy"},
		"server.json": {fileCorruption{"server.json": truncateToZero}, "delete that file"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyWithCorruption(t, originalDir, test.corruption)
			initialHashes := hashFiles(t, dir)
			s, err := server.Start(t.Context(), server.Options{DataDir: dir, Listen: getFreeAddress()})
			if err == nil {
				_, err = s.WaitForTerm(t.Context())
				_ = s.Close() // Close returns the same error as WaitForTerm.
			}
			testutil.AssertError(t, err, test.expected)
			if difference := cmp.Diff(initialHashes, hashFiles(t, dir)); difference != "" {
				t.Errorf("the failed start changed files:\n%s", difference)
			}
		})
	}
}

func TestStartLogsEachRepairedFile(t *testing.T) {
	t.Parallel()
	originalDir := writeDataDirectory(t)
	flipName := func(data []byte) []byte { return bytes.ReplaceAll(data, []byte("stored-job"), []byte("stored-kob")) }
	for name, test := range map[string]struct {
		corruption fileCorruption
		expected   string
	}{
		"missing history": {fileCorruption{"history.db": nil}, "rebuilding the history"},
		"empty history":   {fileCorruption{"history.db": truncateToZero}, "rebuilding the history"},
		"truncated history": {fileCorruption{"history.db": func(data []byte) []byte {
			return data[:9000]
		}}, "rebuilding the history"},
		"bit flip in history": {fileCorruption{"history.db": flipName}, "rebuilding the history"},
		"missing keys":        {fileCorruption{"identity.json": nil, "admin.json": nil}, "keys are missing"},
		"corrupt watermark":   {fileCorruption{"journal.watermark": flipMiddleBit}, "cannot verify"},
		"interrupted write": {fileCorruption{blockFile: func(data []byte) []byte {
			return append(data, data[:40]...)
		}}, "incomplete write"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			logger, log := newLog(t, name, hclog.Warn)
			s := startServer(t, server.Options{DataDir: copyWithCorruption(t, originalDir, test.corruption), Log: logger})
			testutil.Must(s.WaitForTerm(t.Context()))
			jobCount := 0
			for job, err := range newAdminClient(t, s.Context()).Apps(t.Context(), client.AppQuery{All: true}) {
				testutil.RequireNoError(t, err)
				if job.Name == "stored-job" {
					jobCount++
				}
			}
			if logText := log.String(); jobCount != storedJobCount || !strings.Contains(logText, test.expected) {
				t.Errorf("%d of %d jobs remain; expected %q in the log:\n%s", jobCount, storedJobCount, test.expected,
					logText)
			}
		})
	}
}
