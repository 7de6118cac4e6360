//go:build linux

package unpack

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

type entry = testutil.ArchiveEntry

var testLimits = Limits{MaxBytes: 1 << 20, MaxEntries: 50}

// archiveFormat builds and extracts one kind of archive.
type archiveFormat struct {
	name           string
	buildArchive   func(...entry) []byte
	extractArchive func(*Writer, []byte) error
}

var (
	tarFormat = archiveFormat{"tar", testutil.BuildTar, func(w *Writer, data []byte) error {
		return w.ExtractTar(bytes.NewReader(data))
	}}
	tarGzipFormat = archiveFormat{
		"tar.gz", func(entries ...entry) []byte { return testutil.CompressGzip(testutil.BuildTar(entries...)) },
		func(w *Writer, data []byte) error { return w.ExtractTarGzip(bytes.NewReader(data)) },
	}
	zipFormat = archiveFormat{"zip", testutil.BuildZip, func(w *Writer, data []byte) error {
		return w.ExtractZip(bytes.NewReader(data), int64(len(data)))
	}}
	allFormats = []archiveFormat{tarFormat, tarGzipFormat, zipFormat}
)

// writeTree calls writeEntries with a Writer for a new directory, and asserts that the directory's sibling "outside" is
// unchanged.
func writeTree(ctx context.Context, t *testing.T, writeEntries func(*Writer) error) (destination string, err error) {
	t.Helper()
	parent := t.TempDir()
	destination, outsidePath := filepath.Join(parent, "destination"), filepath.Join(parent, "outside")
	testutil.RequireNoError(t, os.Mkdir(destination, 0o755))
	testutil.RequireNoError(t, os.WriteFile(outsidePath, []byte("original"), 0o644))
	writer := testutil.Must(NewWriter(ctx, destination, testLimits, func(int64) error { return nil }))
	defer writer.Close()
	err = writeEntries(writer)
	testutil.AssertEqual(t, "the parent's entry count", len(testutil.Must(os.ReadDir(parent))), 2)
	testutil.AssertEqual(t, "the outside file", string(testutil.Must(os.ReadFile(outsidePath))), "original")
	testutil.AssertEqual(t, "its link count", testutil.Must(os.Lstat(outsidePath)).Sys().(*syscall.Stat_t).Nlink, 1)
	return destination, err
}

func (f archiveFormat) extractData(t *testing.T, data []byte) (string, error) {
	t.Helper()
	return writeTree(t.Context(), t, func(w *Writer) error { return f.extractArchive(w, data) })
}

// describeTree returns one line for each file and link below root.
func describeTree(root string) string {
	var lines []string
	testutil.Must(0, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name := strings.TrimPrefix(path, root+"/")
		if target, err := os.Readlink(path); err == nil {
			lines = append(lines, name+" -> "+target)
			return nil
		}
		mode := testutil.Must(entry.Info()).Mode()
		lines = append(lines, fmt.Sprintf("%s %s %s", name, mode, testutil.Must(os.ReadFile(path))))
		return nil
	}))
	return strings.Join(lines, "\n")
}

func TestExtractKeepsExecutableBitsAndSymlinks(t *testing.T) {
	for _, format := range allFormats {
		destination, err := format.extractData(t, format.buildArchive(
			entry{Name: "./", Mode: fs.ModeDir | 0o755},
			entry{Name: "bin/python", Content: "/usr/bin/python3", Mode: fs.ModeSymlink | 0o777},
			entry{Name: "bin/tool", Content: "tool", Mode: fs.ModeSetuid | 0o700},
			entry{Name: "device", Mode: fs.ModeDevice | fs.ModeCharDevice | 0o666},
			entry{Name: "fifo", Mode: fs.ModeNamedPipe | 0o666},
			entry{Name: "lib/", Mode: fs.ModeDir},
			entry{Name: "lib/a/b", Content: "old"},
			entry{Name: "lib/a/b", Content: "new", Mode: 0o666},
			entry{Name: "replaced", Content: "../outside", Mode: fs.ModeSymlink | 0o777},
			entry{Name: "replaced", Content: "file"},
		))
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, format.name, describeTree(destination),
			"bin/python -> /usr/bin/python3\nbin/tool -r-xr-xr-x tool\n"+
				"lib/a/b -r--r--r-- new\nreplaced -r--r--r-- file")
	}
}

func TestBackslashIsASeparatorOnlyInAZipFromWindows(t *testing.T) {
	extractNames := func(creatorVersion uint16, names ...string) (string, error) {
		var data bytes.Buffer
		archive := zip.NewWriter(&data)
		for _, name := range names {
			testutil.Must(archive.CreateHeader(&zip.FileHeader{Name: name, CreatorVersion: creatorVersion}))
		}
		testutil.RequireNoError(t, archive.Close())
		return zipFormat.extractData(t, data.Bytes())
	}
	const windowsCreator, unixCreator = 0, 3 << 8
	testutil.AssertEqual(t, "the tree from Windows",
		describeTree(testutil.Must(extractNames(windowsCreator, `lib\`, `lib\a`))), "lib/a -r--r--r-- ")
	testutil.AssertEqual(t, "the tree from Unix",
		describeTree(testutil.Must(extractNames(unixCreator, `lib\a`))), `lib\a -r--r--r-- `)
	_, err := extractNames(windowsCreator, `..\outside`)
	testutil.AssertError(t, err, "outside the archive's directory")
}

func TestReadErrorThatWrapsEOFIsNotTheEndOfTheContent(t *testing.T) {
	_, err := writeTree(t.Context(), t, func(w *Writer) error {
		return w.WriteFile("file", iotest.ErrReader(fmt.Errorf("download failed: %w", io.EOF)), 0, time.Time{})
	})
	testutil.AssertError(t, err, "download failed")
}

func TestExtractRejectsInvalidEntries(t *testing.T) {
	buildLink := func(target string) entry { return entry{Name: "link", Content: target, Mode: fs.ModeSymlink | 0o777} }
	manyEntries := make([]entry, testLimits.MaxEntries+1)
	for index := range manyEntries {
		manyEntries[index].Name = fmt.Sprint(index)
	}
	halfLimitText := strings.Repeat("0", int(testLimits.MaxBytes/2+1))
	for _, test := range []struct {
		expected string
		entries  []entry
	}{
		{"outside the archive's directory", []entry{{Name: "../outside"}}},
		{"outside the archive's directory", []entry{{Name: "a/../../outside"}}},
		{"outside the archive's directory", []entry{{Name: filepath.Join(t.TempDir(), "absolute")}}},
		{"is a file or a symlink", []entry{buildLink(".."), {Name: "link/outside"}}},
		{"is a file or a symlink", []entry{buildLink(t.TempDir()), {Name: "link/file"}}},
		{"is a file or a symlink", []entry{{Name: "a/b"}, buildLink("a"), {Name: "link/c"}}},
		{"a directory has the same path", []entry{{Name: "link/a"}, buildLink("..")}},
		{"limit 2048", []entry{{Name: strings.Repeat("a", maxNameBytes+1)}}},
		{"limit of 50 entries", manyEntries},
		{"limit of 50 entries", []entry{{Name: strings.Repeat("a/", testLimits.MaxEntries) + "a"}}},
		{"limit of 1048576 bytes", []entry{{Name: "a", Content: halfLimitText}, {Name: "b", Content: halfLimitText}}},
	} {
		for _, format := range allFormats {
			_, err := format.extractData(t, format.buildArchive(test.entries...))
			testutil.AssertError(t, err, test.expected)
		}
	}
}

func TestHardLinksStayWithinDestination(t *testing.T) {
	destination, err := tarFormat.extractData(t, testutil.BuildTar(
		entry{Name: "a", Content: "text"}, entry{Name: "b/c", Content: "./a", IsHardLink: true},
		entry{Name: "a", Content: "a", IsHardLink: true},
	))
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the tree", describeTree(destination), "a -r--r--r-- text\nb/c -r--r--r-- text")
	for _, target := range []string{"../outside", "up/outside", "absent"} {
		_, err := tarFormat.extractData(t, testutil.BuildTar(
			entry{Name: "up", Content: "..", Mode: fs.ModeSymlink},
			entry{Name: "link", Content: target, IsHardLink: true},
		))
		testutil.AssertError(t, err, `entry "link"`)
	}
}

func TestCorruptArchiveIsRejected(t *testing.T) {
	file := entry{Name: "a", Content: strings.Repeat("text", 1000)}
	for _, format := range allFormats {
		data := format.buildArchive(file)
		_, err := format.extractData(t, data[:len(data)/2])
		testutil.AssertError(t, err)
	}
	data := tarGzipFormat.buildArchive(file)
	data[len(data)-5]++ // The gzip trailer has a checksum and a length of 4 bytes each.
	_, err := tarGzipFormat.extractData(t, data)
	testutil.AssertError(t, err, "checksum")
}

func TestTarHeadersWithoutOutputAreBounded(t *testing.T) {
	// A long name needs an extended header, which occupies the archive's first two blocks.
	extendedHeader := testutil.BuildTar(entry{Name: strings.Repeat("a", 200)})[:1024]
	_, err := tarFormat.extractData(t, bytes.Repeat(extendedHeader, 5000))
	testutil.AssertError(t, err, "the headers and skipped entries exceed")
}

func TestCancelledContextStopsExtraction(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	archive := testutil.BuildZip(entry{Name: "a"})
	_, err := writeTree(ctx, t, func(w *Writer) error { return zipFormat.extractArchive(w, archive) })
	testutil.AssertError(t, err, context.Canceled.Error())
}

func TestCopyDirectoryFollowsNoSymlink(t *testing.T) {
	source := t.TempDir()
	testutil.RequireNoError(t, os.Mkdir(source+"/bin", 0o700))
	testutil.RequireNoError(t, os.WriteFile(source+"/bin/tool", []byte("tool"), 0o700))
	testutil.RequireNoError(t, os.Symlink(source, source+"/loop"))
	testutil.RequireNoError(t, syscall.Mkfifo(source+"/fifo", 0o600))
	directory := testutil.Must(os.Open(source))
	defer directory.Close()
	destination, err := writeTree(t.Context(), t, func(w *Writer) error { return w.CopyDirectory(directory) })
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "the copy", describeTree(destination), "bin/tool -r-xr-xr-x tool\nloop -> "+source)
}

func FuzzExtract(f *testing.F) {
	for index, format := range allFormats {
		f.Add(uint8(index), format.buildArchive(
			entry{Name: "a/b", Content: "text", Mode: 0o755}, entry{Name: "up", Content: "..", Mode: fs.ModeSymlink},
			entry{Name: "c", Content: "a/b", IsHardLink: true}, entry{Name: "up/outside", Content: "changed"},
		))
	}
	f.Fuzz(func(t *testing.T, formatIndex uint8, data []byte) {
		destination, _ := allFormats[int(formatIndex)%len(allFormats)].extractData(t, data)
		assertWithinLimits(t, destination)
	})
}

// FuzzExtractEntries mutates names and link targets, which in FuzzExtract invalidates a tar header's checksum.
func FuzzExtractEntries(f *testing.F) {
	f.Add("s up ..\nf up/outside changed")
	f.Add("s up ../outside\nh a up\nf a changed\nd b\nh b/c ../outside")
	f.Fuzz(func(t *testing.T, lines string) {
		var entries []entry
		for line := range strings.Lines(lines) {
			fields := append(strings.Fields(line), "", "", "")
			name := strings.TrimRight(fields[1], "/")
			// The tar writer rejects an empty name and NUL bytes. Absolute paths are outside what writeTree checks.
			if name == "" || strings.Contains(line, "\x00") || path.IsAbs(fields[1]) || path.IsAbs(fields[2]) {
				t.Skip()
			}
			mode := map[string]fs.FileMode{"s": fs.ModeSymlink, "d": fs.ModeDir}[fields[0]]
			entries = append(entries, entry{Name: name, Content: fields[2], Mode: mode, IsHardLink: fields[0] == "h"})
		}
		destination, _ := tarFormat.extractData(t, testutil.BuildTar(entries...))
		assertWithinLimits(t, destination)
	})
}

func assertWithinLimits(t *testing.T, destination string) {
	t.Helper()
	entryCount := 0
	testutil.RequireNoError(t, filepath.Walk(destination, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		entryCount++
		if info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 || info.Size() > testLimits.MaxBytes {
			t.Errorf("%s has mode %s and %d bytes", path, info.Mode(), info.Size())
		}
		return nil
	}))
	// The count includes the destination, and may include the directory that exceeded the limit.
	if entryCount > testLimits.MaxEntries+2 {
		t.Errorf("the destination has %d entries, expected at most %d", entryCount, testLimits.MaxEntries)
	}
}
