//go:build linux

package rootfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image/imagetest"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// buildLayer returns the archive of a space-separated list: "a/" is a directory, "a->b" a symlink, "a=>b" a hard link,
// and "a:text" or "a" a file.
func buildLayer(description string) []byte {
	var entries []imagetest.Entry
	for field := range strings.FieldsSeq(description) {
		name, content, _ := strings.Cut(field, ":")
		entry := imagetest.File(name, content)
		if name, target, isSymlink := strings.Cut(field, "->"); isSymlink {
			entry = imagetest.Symlink(name, target)
		} else if name, target, isHardLink := strings.Cut(field, "=>"); isHardLink {
			entry = imagetest.HardLink(name, target)
		} else if strings.HasSuffix(field, "/") {
			entry = imagetest.Directory(field)
		}
		entries = append(entries, entry)
	}
	return testutil.BuildTar(entries...)
}

// describeTree is the inverse of buildLayer. It omits the directories that have entries.
func describeTree(root string) string {
	var fields []string
	testutil.Must(0, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, root+"/")
		switch {
		case err != nil || path == root:
		case entry.Type() == fs.ModeSymlink:
			fields = append(fields, name+"->"+testutil.Must(os.Readlink(path)))
		case entry.Type().IsRegular():
			fields = append(fields, strings.TrimSuffix(name+":"+string(testutil.Must(os.ReadFile(path))), ":"))
		case entry.IsDir() && len(testutil.Must(os.ReadDir(path))) == 0:
			fields = append(fields, name+"/")
		}
		return err
	}))
	return strings.Join(fields, " ")
}

func createWriter(t testing.TB) (writer *Writer, root string) {
	root = filepath.Join(t.TempDir(), "root")
	writer = testutil.Must(Create(root, 1000, func(int64) error { return nil }))
	t.Cleanup(writer.Close)
	return writer, root
}

func applyLayers(t testing.TB, archives ...[]byte) (root string, err error) {
	writer, root := createWriter(t)
	for _, archive := range archives {
		if err := writer.ApplyLayer(bytes.NewReader(archive)); err != nil {
			return root, err
		}
	}
	return root, writer.Finish()
}

// applyDescription applies the layers in description, which "|" separates.
func applyDescription(t testing.TB, description string) (root string, err error) {
	var archives [][]byte
	for layer := range strings.SplitSeq(description, "|") {
		archives = append(archives, buildLayer(layer))
	}
	return applyLayers(t, archives...)
}

func TestLayersAreFlattened(t *testing.T) {
	for _, test := range []struct{ name, layers, expected string }{
		{"whiteouts", "f a/f b/c/f c/f | .wh.f a/.wh.f .wh.b g", "a/ c/f g"},
		{"whiteout of a missing entry", "a | .wh.b c/.wh.d a/.wh.e", "a"},
		{"whiteout of a symlink", "d/f l->d | .wh.l", "d/f"},
		{"whiteout through a lower symlink", "d/f d/g l->/d | l/.wh.f", "d/g l->/d"},
		{"whiteout below a directory that became a symlink", "d/f l/f | l->d l/.wh.f", "d/f l->d"},
		{"whiteout before its replacement", "d/old | .wh.d d/ d/new", "d/new"},
		{"whiteout after its replacement", "d/old f:1 | d/new f:2 .wh.d .wh.f", "d/new f:2"},
		{"whiteout in the first layer", "f .wh.f", "f"},
		{"entry after a whiteout in a lower layer", "f:1 | .wh.f | f:3", "f:3"},
		{"opaque whiteout first", "a/b/c/old a/f z | a/ a/.wh..wh..opq a/b/c/new", "a/b/c/new z"},
		{"opaque whiteout last", "a/b/c/old a/e/ a/f a/g | a/b/c/new a/e/ a/g:2 a/.wh..wh..opq", "a/b/c/new a/e/ a/g:2"},
		{"opaque root", "a/f | b .wh..wh..opq", "b"},
		{"opaque whiteouts in two layers", "a/1 | a/.wh..wh..opq a/2 | a/3 a/.wh..wh..opq", "a/3"},
		{"AUFS metadata", ".wh..wh.plnk/ .wh..wh.plnk/1 .wh..wh.aufs f", "f"},
		{"directories merge", "d/a | d/ d/b", "d/a d/b"},
		{"type changes", "a/b/f c d->a e | a:1 c/ d/ e->a", "a:1 c/ d/ e->a"},
		{"implicit directory replaces a file", "a | a/b", "a/b"},
		{"file replaces a symlink, not its target", "t:1 l->t | l:2", "l:2 t:1"},
		{"write through a relative symlink", "usr/lib/ lib->usr/lib | lib/f", "lib->usr/lib usr/lib/f"},
		{"write through an absolute symlink", "var/run->/run | var/run/f", "run/f var/run->/run"},
		{"symlink changes within a layer", "l->a l/1 l->b l/2", "a/1 b/2 l->b"},
		{"dot-dot after a symlink", "a/b/ l->a/b m->l/.. | m/f", "a/b/ a/f l->a/b m->l/.."},
		{"paths stop at the root", "../../a /b ./c l->../../.. l/d", "a b c d l->../../.."},
		{"hard link keeps the replaced content", "a:1 b=>a | a:2", "a:2 b:1"},
		{"hard link to a lower layer through a symlink", "d/a:1 l->/d | b=>../l/a", "b:1 d/a:1 l->/d"},
		{"hard link to a symlink", "l->/etc/passwd h=>l", "h->/etc/passwd l->/etc/passwd"},
		{"hard link to itself", "a:1 a=>./a", "a:1"},
	} {
		root, err := applyDescription(t, test.layers)
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, test.name, describeTree(root), test.expected)
	}
}

func TestInvalidLayerIsRejected(t *testing.T) {
	for layers, expected := range map[string]string{
		"d/f | d/.wh.":                         "names no entry",
		"d/f | d/.wh...":                       "names no entry",
		"a->b b->a a/f":                        "too many levels of symbolic links",
		"h=>/etc/passwd":                       `cannot link to "/etc/passwd": no such file`,
		"l->/etc h=>l/passwd":                  "no such file",
		"d/ h=>d":                              "cannot link to the directory",
		".":                                    "the root must be a directory",
		strings.Repeat("d/", maxDepth+1) + "f": "more than 256 levels",
		strings.Repeat("f ", 1001):             "more than 1000 entries",
	} {
		_, err := applyDescription(t, layers)
		testutil.AssertError(t, err, expected)
	}
	_, err := applyLayers(t, buildLayer("f:content")[:515])
	testutil.AssertError(t, err, "unexpected EOF")
}

func TestSymlinksDoNotReachTheHost(t *testing.T) {
	outside := t.TempDir()
	testutil.RequireNoError(t, os.WriteFile(outside+"/f", []byte("host"), 0o644))
	_, err := applyDescription(
		t,
		fmt.Sprintf("l->%s m->%[1]s/f | l/.wh.f l/.wh..wh..opq | l/f:image l/g m:image", outside),
	)
	testutil.RequireNoError(t, err)

	// Another process of the account replaces a directory with a symlink between two layers.
	for _, layer := range []string{"d/f:image", "d/.wh.f", "d/.wh..wh..opq", ".wh.d", "h=>d/f", "d/", ""} {
		writer, root := createWriter(t)
		testutil.RequireNoError(t, writer.ApplyLayer(bytes.NewReader(buildLayer("d/"))))
		testutil.RequireNoError(t, errors.Join(os.Remove(root+"/d"), os.Symlink(outside, root+"/d")))
		err := errors.Join(writer.ApplyLayer(bytes.NewReader(buildLayer(layer))), writer.Finish())
		testutil.AssertError(t, err, "not a directory")
	}
	testutil.AssertEqual(t, "the host's directory", describeTree(outside), "f:host")
}

func TestAttributesGrantNoPrivilege(t *testing.T) {
	modificationTime := time.Unix(1_600_000_000, 123_456_789)
	attributes := map[string]string{"SCHILY.xattr.user.overlay.opaque": "y", "SCHILY.xattr.security.capability": "x"}
	tests := []struct {
		header   tar.Header
		expected string
	}{
		{tar.Header{Name: "usr", Typeflag: tar.TypeDir, Mode: 0o2555}, "drwxr-xr-x"},
		{tar.Header{Name: "usr/su", Typeflag: tar.TypeReg, Mode: 0o6755}, "-rwxr-xr-x"},
		{tar.Header{Name: "usr/link", Typeflag: tar.TypeSymlink, Linkname: "missing"}, "Lrwxrwxrwx"},
		{tar.Header{Name: "shadow", Typeflag: tar.TypeReg}, "-r--------"},
		{tar.Header{Name: "tmp", Typeflag: tar.TypeDir, Mode: 0o1777}, "dtrwxrwxrwx"},
		{tar.Header{Name: "fifo", Typeflag: tar.TypeFifo, Mode: 0o600}, "prw-------"},
		{tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 8}, ""},
		{tar.Header{Name: "whiteout", Typeflag: tar.TypeChar}, ""},
		{tar.Header{Name: "disk2", Typeflag: tar.TypeLink, Linkname: "disk"}, ""},
	}
	var archive bytes.Buffer
	archiveWriter := tar.NewWriter(&archive)
	for _, test := range tests {
		header := test.header
		header.ModTime, header.Uid, header.PAXRecords, header.Format = modificationTime, 4321, attributes, tar.FormatPAX
		testutil.RequireNoError(t, archiveWriter.WriteHeader(&header))
	}
	root, err := applyLayers(t, buildLayer("disk"), archive.Bytes(), buildLayer("usr/later"))
	testutil.RequireNoError(t, err)
	for _, test := range tests {
		path := filepath.Join(root, test.header.Name)
		info, err := os.Lstat(path)
		if test.expected == "" {
			testutil.AssertError(t, err, "no such file")
			continue
		}
		testutil.AssertEqual(t, "the mode of "+path, info.Mode().String(), test.expected)
		testutil.AssertEqual(t, "the modification time of "+path, info.ModTime().Unix(), modificationTime.Unix())
		for _, name := range []string{"user.overlay.opaque", "security.capability"} {
			_, err := unix.Lgetxattr(path, name, nil)
			testutil.AssertEqual(t, "the presence of "+name, err == nil, false)
		}
	}
}

func FuzzApplyLayer(f *testing.F) {
	f.Add(buildLayer("d/f l->../d"), buildLayer("l/.wh.f h=>l/f d/.wh..wh..opq"))
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		root := filepath.Join(t.TempDir(), "root")
		remainingBytes := int64(1 << 20)
		writer := testutil.Must(Create(root, 100, func(byteCount int64) error {
			if remainingBytes -= byteCount; remainingBytes < 0 {
				return io.ErrShortWrite
			}
			return nil
		}))
		defer writer.Close()
		if writer.ApplyLayer(bytes.NewReader(lower)) == nil && writer.ApplyLayer(bytes.NewReader(upper)) == nil {
			testutil.RequireNoError(t, writer.Finish())
		}
		testutil.AssertEqual(
			t,
			"the entry count beside the root",
			len(testutil.Must(os.ReadDir(filepath.Dir(root)))),
			1,
		)
	})
}
