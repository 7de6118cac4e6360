package output

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func TestImportResumesAfterCrash(t *testing.T) {
	sourceDirectory, targetDirectory := filepath.Join(t.TempDir(), "output"), t.TempDir()
	source := mustOpen(t, sourceDirectory)
	writeLog(source, newContainerID(5, 1), unknownUser, 600_000)
	writeLog(source, newContainerID(6, 1), "alice", 10)
	writeLog(source, newContainerID(7, 1), "alice", 0)
	// Simulate a crash after one of the first log's three segments was moved to the target.
	movedSegmentName := formatSegmentName(newContainerID(5, 1), 0)
	err := errors.Join(source.raiseMaxPrunedApp(3), source.Close(),
		os.Rename(filepath.Join(sourceDirectory, movedSegmentName), filepath.Join(targetDirectory, movedSegmentName)))
	testutil.RequireNoError(t, err)

	target := mustOpen(t, targetDirectory)
	writeLog(target, newContainerID(8, 1), "bob", 20)
	for range 2 {
		testutil.RequireNoError(t, target.Import(sourceDirectory))
	}
	for _, s := range []*Store{target, mustOpen(t, targetDirectory)} {
		assertOutput(t, s, newContainerID(5, 1), 600_000, 0)
		assertOutput(t, s, newContainerID(6, 1), 10, 0)
		assertOutput(t, s, newContainerID(8, 1), 20, 0)
		if !s.Read(t.Context(), &messages.ReadOutput{Container: newContainerID(7, 1)}).IsEnd {
			t.Error("the container without output has not ended")
		}
		if s.maxPrunedApp != 3 || s.diskUsage[resourceBytes] != measureStoreSize(t, targetDirectory) ||
			s.owners["alice"].diskUsage[resourceLogs] != 1 {
			t.Errorf("pruned=%s used=%v, and alice uses %v", s.maxPrunedApp, s.diskUsage, s.owners["alice"].diskUsage)
		}
	}
	if _, err := os.Stat(sourceDirectory); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the source directory was not removed: %v", err)
	}
}
