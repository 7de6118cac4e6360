package output

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func FuzzFiles(f *testing.F) {
	chunks := slices.Concat(appendChunk(nil, false, []byte("one\n")), appendChunk(nil, true, []byte("two\n")),
		appendChunk(nil, true, []byte("three\n")))
	for i, data := range []string{
		string(chunks), string(chunks[:len(chunks)-1]), "\xff\xff\xff\xffx", "\x00\x00\x00\x00\x00", "",
		"app-7-3-0000002a.0", "app-7-3-0000002a.512", "app-7-3-0000002a.0.bak", "app-7-3-2a.0", "app-7-3-0000002a.-1", prunedFile,
		"42 7 3\n42 8 1\n42 7 2\n", "42 7\n-1 2 3\n42 9 1",
	} {
		f.Add([]byte(data), uint16(i))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte, offset uint16) {
		s := &Store{dir: dir, logs: map[messages.ContainerID]*taskLog{}, owners: map[messages.UserName]*owner{}}
		checkSegment(t, s, data, int(offset))
		checkFileName(t, s, string(data))
		checkRecentContainers(t, filepath.Join(dir, recentContainersFile), data)
	})
}

// outputByte is one byte of output.
type outputByte struct {
	isStderr bool
	value    byte
}

func toOutputBytes(isStderr bool, data []byte) (outputBytes []outputByte) {
	for _, value := range data {
		outputBytes = append(outputBytes, outputByte{isStderr, value})
	}
	return outputBytes
}

func checkSegment(t *testing.T, s *Store, data []byte, offset int) {
	const start = 1000
	readBytes := func(file []byte, offset int) (outputBytes []outputByte) {
		l := &taskLog{id: newContainerID(1, 1), owner: s.ensureOwner(unknownUser)}
		response := &messages.Output{NextOffset: int64(start + offset)}
		testutil.RequireNoError(t, os.WriteFile(l.getPath(start), file, 0o600))
		l.readSegment(segment{start: start}, response)
		os.Remove(l.getPath(start)) // Some file systems flush a file that is overwritten.
		for _, chunk := range response.Chunks {
			outputBytes = append(outputBytes, toOutputBytes(chunk.IsStderr, chunk.Data)...)
		}
		if response.NextOffset != int64(start+offset+len(outputBytes)) || len(outputBytes) > len(file) {
			t.Fatalf("read %d bytes of %d from offset %d, but Next is %d",
				len(outputBytes), len(file), start+offset, response.NextOffset)
		}
		return outputBytes
	}
	allBytes, remainingBytes := readBytes(data, 0), readBytes(data, offset)
	if !slices.Equal(remainingBytes, allBytes[min(offset, len(allBytes)):]) {
		t.Fatalf("the output from offset %d is %v, expected a suffix of %v", offset, remainingBytes, allBytes)
	}
	// All complete chunks are read back, even if the last chunk is truncated.
	var file []byte
	var expected []outputByte
	for line := range bytes.Lines(data) {
		isStderr := line[0]&1 == 1
		file, expected = append(file, appendChunk(nil, isStderr, line)...), append(expected, toOutputBytes(isStderr, line)...)
	}
	truncatedChunk := appendChunk(nil, false, data)
	actual := readBytes(append(file, truncatedChunk[:offset%len(truncatedChunk)]...), 0)
	if !slices.Equal(actual, expected) {
		t.Fatalf("the output is %v, expected %v", actual, expected)
	}
}

// checkFileName verifies that a file that is loaded as a segment has the path that the store uses to read and remove
// it.
func checkFileName(t *testing.T, s *Store, name string) {
	info, err := fstest.MapFS{name: {Data: []byte("x")}}.Stat(name)
	if err != nil {
		return
	}
	s.loadSegment(s.ensureOwner(unknownUser), fs.FileInfoToDirEntry(info))
	for _, l := range s.logs {
		if start := l.segments[0].start; start < 0 || filepath.Base(l.getPath(start)) != info.Name() ||
			s.diskUsage[resourceBytes] != 1 {
			t.Fatalf("the file %q was loaded as the segment %s", name, filepath.Base(l.getPath(start)))
		}
	}
}

func checkRecentContainers(t *testing.T, path string, data []byte) {
	testutil.RequireNoError(t, os.WriteFile(path, data, 0o600))
	loadedContainers := loadRecentContainers(path)
	os.Remove(path)
	testutil.RequireNoError(t, loadedContainers.save(path))
	reloadedContainers := loadRecentContainers(path)
	os.Remove(path)
	isConsistent := len(loadedContainers.jobs) == len(loadedContainers.maxSerials) &&
		len(loadedContainers.jobs) <= maxJobs
	if !isConsistent || !slices.Equal(reloadedContainers.jobs, loadedContainers.jobs) ||
		!maps.Equal(reloadedContainers.maxSerials, loadedContainers.maxSerials) {
		t.Fatalf("loaded %+v, and %+v after saving", loadedContainers, reloadedContainers)
	}
}
