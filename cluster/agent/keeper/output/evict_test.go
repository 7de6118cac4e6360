package output

import (
	"bytes"
	"os"
	"testing"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

const testDiskSize = 4 << 20

// openOnSmallDisk returns a store on a mock file system of testDiskSize bytes, of which otherDataBytes are in use.
func openOnSmallDisk(t *testing.T, directory string, otherDataBytes int64) *Store {
	s := mustOpen(t, directory)
	s.measureDisk = func(string) (diskSpace, error) {
		freeBlocks := countBlocks(testDiskSize-otherDataBytes) - s.diskUsage[resourceBlocks]
		return diskSpace{freeSpace: usage{resourceBlocks: freeBlocks},
			total: usage{resourceBlocks: countBlocks(testDiskSize)}}, nil
	}
	return s
}

// startLog begins a log of user and appends size bytes, in chunks of the size of a pipe buffer.
func startLog(s *Store, id messages.ContainerID, user messages.UserName, size int) {
	s.BeginLog(id)
	s.SetOwner(id, user)
	for ; size > 0; size -= 64 << 10 {
		s.Append(id, false, bytes.Repeat([]byte{'x'}, min(size, 64<<10)))
	}
}

func writeLog(s *Store, id messages.ContainerID, user messages.UserName, size int) {
	startLog(s, id, user, size)
	s.EndLog(id)
}

func countOutput(t *testing.T, s *Store, id messages.ContainerID) (storedBytes, droppedBytes int) {
	for _, chunk := range readChunks(t, s, id, 0) {
		storedBytes += len(chunk.Data)
		droppedBytes += int(chunk.DroppedBytes)
	}
	return storedBytes, droppedBytes
}

func assertOutput(t *testing.T, s *Store, id messages.ContainerID, expectedStored, expectedDropped int) {
	t.Helper()
	storedBytes, droppedBytes := countOutput(t, s, id)
	if storedBytes != expectedStored || droppedBytes != expectedDropped {
		t.Errorf("%s: stored=%d dropped=%d, expected %d and %d",
			id, storedBytes, droppedBytes, expectedStored, expectedDropped)
	}
}

func TestEvictionSelectsLargestUser(t *testing.T) {
	stores := map[string]func(t *testing.T, directory string) *Store{
		"free space": func(t *testing.T, directory string) *Store { return openOnSmallDisk(t, directory, 0) },
		"node bound": func(t *testing.T, directory string) *Store {
			s := mustOpen(t, directory)
			s.SetLimits(0, testDiskSize*7/8)
			return s
		},
	}
	for name, openStore := range stores {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			writeLog(openStore(t, directory), newContainerID(1, 1), "alice", 300_000)
			s := openStore(t, directory) // The owner survives a restart.
			startLog(s, newContainerID(2, 1), "carol", 1000)
			for serial := range messages.Serial(20) {
				startLog(s, newContainerID(3, serial+1), "bob", 400_000)
			}
			writeLog(s, newContainerID(4, 1), "bob", 6<<20)
			writeLog(s, newContainerID(5, 1), "alice", 600_000)
			if size := measureStoreSize(t, directory); size > testDiskSize*7/8 || size < testDiskSize*3/4 {
				t.Errorf("%d bytes are stored, expected nearly 7/8 of %d", size, testDiskSize)
			}
			s.EndLog(newContainerID(2, 1))
			for serial := range messages.Serial(20) {
				s.EndLog(newContainerID(3, serial+1))
			}
			for _, s := range []*Store{s, openStore(t, directory)} {
				assertOutput(t, s, newContainerID(1, 1), 300_000, 0)
				assertOutput(t, s, newContainerID(2, 1), 1000, 0)
				assertOutput(t, s, newContainerID(5, 1), 600_000, 0)
				for serial := range messages.Serial(20) {
					storedBytes, droppedBytes := countOutput(t, s, newContainerID(3, serial+1))
					if storedBytes+droppedBytes != 400_000 {
						t.Errorf("serial %d: stored=%d dropped=%d, expected a sum of 400000",
							serial+1, storedBytes, droppedBytes)
					}
				}
			}
		})
	}
}

func TestSmallLogsAreAccountedByBlock(t *testing.T) {
	s := openOnSmallDisk(t, t.TempDir(), testDiskSize-1<<20)
	writeLog(s, newContainerID(1, 1), "alice", 50_000)
	for serial := range messages.Serial(300) {
		writeLog(s, newContainerID(2, serial+1), "bob", 1)
	}
	assertOutput(t, s, newContainerID(1, 1), 50_000, 0)
	assertOutput(t, s, newContainerID(2, 1), 0, 1)
	assertOutput(t, s, newContainerID(2, 300), 1, 0)
}

func TestLogsWithoutOwnerAreReadAndEvicted(t *testing.T) {
	directory := t.TempDir()
	for serial := range messages.Serial(14) {
		path := directory + "/" + newContainerID(1, serial+1).String() + ".0"
		testutil.RequireNoError(t, os.WriteFile(path, appendChunk(nil, false, make([]byte, 250_000)), 0o600))
	}
	s := openOnSmallDisk(t, directory, 0)
	writeLog(s, newContainerID(2, 1), "alice", 1<<20)
	assertOutput(t, s, newContainerID(1, 1), 0, 250_000)
	assertOutput(t, s, newContainerID(1, 14), 250_000, 0)
	assertOutput(t, s, newContainerID(2, 1), 1<<20, 0)
}

func TestTrimmingOpenStoreLeavesMarkedGap(t *testing.T) {
	directory := t.TempDir()
	openStore := mustOpen(t, directory)
	writeLog(openStore, newContainerID(1, 1), unknownUser, 600_000)
	startLog(openStore, newContainerID(2, 1), unknownUser, 3_500_000)
	openOnSmallDisk(t, directory, 0).trimLargestLogs()
	openStore.EndLog(newContainerID(2, 1))
	assertOutput(t, openStore, newContainerID(1, 1), 600_000, 0)
	storedBytes, droppedBytes := countOutput(t, openStore, newContainerID(2, 1))
	if size := measureStoreSize(t, directory); storedBytes+droppedBytes != 3_500_000 || size > testDiskSize*7/8 {
		t.Errorf("stored=%d dropped=%d, and the store has %d of %d bytes",
			storedBytes, droppedBytes, size, testDiskSize)
	}
}

func TestDroppedEndIsMarkedAfterRestart(t *testing.T) {
	directory, id := t.TempDir(), newContainerID(1, 1)
	s := mustOpen(t, directory)
	startLog(s, id, "alice", 10)
	s.logs[id].file.Close() // The next write fails.
	s.Append(id, false, []byte("lost"))
	s.EndLog(id)
	assertOutput(t, mustOpen(t, directory), id, 10, 4)
}

func TestInodeShortageRemovesLogsOfUserWithMostFiles(t *testing.T) {
	const inodeCount = 80
	s := mustOpen(t, t.TempDir())
	s.measureDisk = func(string) (diskSpace, error) {
		freeInodes := inodeCount - s.diskUsage[resourceFiles]
		return diskSpace{freeSpace: usage{resourceFiles: freeInodes}, total: usage{resourceFiles: inodeCount}}, nil
	}
	writeLog(s, newContainerID(1, 1), "alice", 50_000)
	for serial := range messages.Serial(2 * inodeCount) {
		writeLog(s, newContainerID(2, serial+1), "bob", 1)
	}
	assertOutput(t, s, newContainerID(1, 1), 50_000, 0)
	if chunks := readChunks(t, s, newContainerID(2, 1), 0); len(chunks) != 1 || string(chunks[0].Data) != prunedNotice {
		t.Errorf("the removed log reads %v, expected the notice", chunks)
	}
	if fileCount := s.diskUsage[resourceFiles]; fileCount > inodeCount*7/8 {
		t.Errorf("%d of %d inodes are used", fileCount, inodeCount)
	}
}
