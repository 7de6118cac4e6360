package client

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// headBytes is the length of the prefix from which a file's type is detected.
	headBytes      = 4096
	tarMagicOffset = 257
	copyBufferSize = 256 << 10
)

// archiveTime is the modification time of every entry in a directory's archive, so that only content affects the
// digest.
var archiveTime = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// GetName returns Name or, if it is empty, the last element of Path.
func (u Upload) GetName() string {
	if u.Name != "" || u.Path == "" {
		return u.Name
	}
	if absolutePath, err := filepath.Abs(u.Path); err == nil {
		return filepath.Base(absolutePath)
	}
	return filepath.Base(u.Path)
}

// uploadSource is a local file or directory.
type uploadSource struct {
	path   string
	info   fs.FileInfo
	format UploadFormat
}

// inspectSource determines the format of upload.Path, and rejects a file that a node could not use.
func inspectSource(upload Upload, isScript bool) (uploadSource, error) {
	info, err := os.Stat(upload.Path)
	source := uploadSource{path: upload.Path, info: info, format: FormatFile}
	switch {
	case err != nil:
		return source, newSourceError("cannot upload %s: %v", upload.Path, err)
	case info.IsDir() && (isScript || upload.ShouldUnpack):
		return source, newSourceError("%s is a directory; pass it with --upload", upload.Path)
	case info.IsDir():
		source.format = FormatTar
		return source, nil
	case !info.Mode().IsRegular():
		return source, newSpecialFileError(upload.Path)
	}
	head, err := readHead(upload.Path)
	switch {
	case err != nil:
		return source, newSourceError("cannot upload %s: %v", upload.Path, err)
	case isScript:
		source.format = FormatExecutable
		return source, checkScript(upload.Path, head)
	case upload.ShouldUnpack:
		source.format, err = detectArchiveFormat(upload.Path, head)
	case isExecutable(info):
		source.format = FormatExecutable
	}
	return source, err
}

func readHead(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, headBytes))
}

func isExecutable(info fs.FileInfo) bool { return info.Mode()&0o100 != 0 }

// checkScript returns an error if Linux could not execute a file that begins with head.
func checkScript(path string, head []byte) error {
	hasPrefix := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	firstLine, _, _ := bytes.Cut(head, []byte("\n"))
	switch {
	case hasPrefix("\x7fELF"):
		return nil
	case hasPrefix("\xef\xbb\xbf") || hasPrefix("\xff\xfe") || hasPrefix("\xfe\xff"):
		return newSourceError("script %s begins with a byte-order mark, which hides its #! line; "+
			"save it as UTF-8 without a BOM", path)
	case !hasPrefix("#!"):
		return newSourceError("script %s does not begin with #!; add a first line such as #!/bin/sh", path)
	case bytes.ContainsRune(firstLine, '\r'):
		return newSourceError("script %s has Windows (CRLF) line endings; convert it with dos2unix", path)
	}
	return nil
}

func detectArchiveFormat(path string, head []byte) (UploadFormat, error) {
	switch {
	case bytes.HasPrefix(head[min(len(head), tarMagicOffset):], []byte("ustar")):
		return FormatTar, nil
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return FormatTarGzip, nil
	case bytes.HasPrefix(head, []byte("PK")):
		return FormatZip, nil
	}
	return "", newSourceError("%s is not a tar, tar.gz or zip archive; convert it, or pass it with --upload", path)
}

// writeContent writes the file, or the directory's tar archive, to output.
func (s uploadSource) writeContent(output io.Writer) error {
	buffer := make([]byte, copyBufferSize)
	if !s.info.IsDir() {
		return copyUnchangedFile(output, s.path, s.info, buffer)
	}
	archive := tar.NewWriter(output)
	root, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return newSourceError("cannot upload %s: %v", s.path, err)
	}
	// WalkDir visits the entries in lexical order, and does not follow symbolic links. Unlike an fs.FS, it accepts names
	// that are not UTF-8.
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, walkErr error) error {
		name, err := filepath.Rel(root, path)
		if err := cmp.Or(walkErr, err); err != nil {
			return newSourceError("cannot upload %s: %v", s.path, err)
		}
		if name == "." {
			return nil
		}
		return writeArchiveEntry(archive, path, filepath.ToSlash(name), entry, buffer)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func writeArchiveEntry(archive *tar.Writer, path, name string, entry fs.DirEntry, buffer []byte) error {
	info, err := entry.Info()
	if err != nil {
		return newSourceError("cannot upload %s: %v", path, err)
	}
	header := &tar.Header{Name: name, Mode: 0o755, ModTime: archiveTime}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return archive.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
		if err != nil {
			return newSourceError("cannot upload %s: %v", path, err)
		}
		return archive.WriteHeader(header)
	case !info.Mode().IsRegular():
		return newSpecialFileError(path)
	case !isExecutable(info):
		header.Mode = 0o644
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	return copyUnchangedFile(archive, path, info, buffer)
}

// copyUnchangedFile copies the file at path to output, and fails if it then differs from expected.
func copyUnchangedFile(output io.Writer, path string, expected fs.FileInfo, buffer []byte) error {
	file, err := os.Open(path)
	if err != nil {
		return newSourceError("cannot upload %s: %v", path, err)
	}
	defer file.Close()
	byteCount, err := io.CopyBuffer(output, io.LimitReader(file, expected.Size()), buffer)
	if err != nil {
		return err
	}
	actual, err := file.Stat()
	if err != nil {
		return err
	}
	// A file in /proc has the size zero and still has content, so the size alone does not show the end.
	excessBytes, _ := file.Read(buffer[:1])
	if byteCount != expected.Size() || excessBytes > 0 || !actual.ModTime().Equal(expected.ModTime()) {
		return newFileChangedError(path)
	}
	return nil
}

func newSourceError(format string, args ...any) error {
	return &Error{CodeInvalid, fmt.Sprintf(format, args...)}
}

func newSpecialFileError(path string) error {
	return newSourceError("cannot upload %s: it is a pipe, socket or device; expected a regular file or a directory",
		path)
}

func newFileChangedError(path string) error {
	return newSourceError("%s changed while it was being uploaded; submit the job again once the file is complete",
		path)
}
