//go:build linux

package uploadcache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/unpack"
	"github.com/heddle-scheduler/heddle/messages"
)

// unpackedBaseName is the name of an entry's content if the content is a directory.
const unpackedBaseName = "content"

// source is a request with the identity of its content.
type source struct {
	Request
	key diskcache.Key
	// baseName is the name of the content in its entry. A file keeps the upload's base name, because interpreters
	// resolve symlinks before they examine a file's extension.
	baseName string
	// pathInfo describes Upload.NodePath. It is nil for an artifact.
	pathInfo fs.FileInfo
}

func resolveSource(request Request) (source, error) {
	upload := request.Upload
	if upload.Format > messages.UploadZip {
		return source{}, fmt.Errorf("unknown upload format %d", upload.Format)
	}
	s := source{Request: request, baseName: path.Base(upload.Name)}
	version := string(upload.Digest)
	if upload.NodePath != "" {
		if err := s.runAsOwner(s.statNodePath); err != nil {
			return source{}, err
		}
		version = fmt.Sprintf("%q %d %d", upload.NodePath, s.pathInfo.Size(), s.pathInfo.ModTime().UnixNano())
	}
	if s.isDirectory() || s.isArchive() {
		s.baseName = unpackedBaseName
	}
	owner := request.Owner
	s.key = diskcache.Key(fmt.Sprintf("%q %d %d %q %s", owner.User, owner.UID, upload.Format, s.baseName, version))
	return s, nil
}

func (s *source) isDirectory() bool { return s.pathInfo != nil && s.pathInfo.IsDir() }

func (s *source) isArchive() bool { return s.Upload.Format >= messages.UploadTar && !s.isDirectory() }

func (s *source) runAsOwner(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return s.RunAsOwner(work)
}

// statNodePath sets pathInfo. It opens the path, so that the owner needs read access even if the cache has the content.
func (s *source) statNodePath() error {
	file, info, err := s.openNodePath()
	if err != nil {
		return err
	}
	file.Close()
	actual, expected := info.ModTime(), time.Unix(0, int64(s.Upload.ModificationTime))
	if s.Upload.ModificationTime != 0 && actual.UnixMilli() != expected.UnixMilli() {
		const layout = "2006-01-02T15:04:05.000Z"
		return fmt.Errorf("%s has the modification time %s, expected %s; it changed after the job was submitted",
			s.Upload.NodePath, actual.UTC().Format(layout), expected.UTC().Format(layout))
	}
	s.pathInfo = info
	return nil
}

func (s *source) openNodePath() (*os.File, fs.FileInfo, error) {
	file, err := s.OpenPath(s.Upload.NodePath)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot open %s: %w", s.Upload.NodePath, err)
	}
	info, err := file.Stat()
	if err == nil {
		err = unpack.CheckSource(file)
	}
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = errors.New("it is neither a regular file nor a directory")
	}
	if err != nil {
		file.Close()
		return nil, nil, fmt.Errorf("cannot read %s: %w", s.Upload.NodePath, err)
	}
	return file, info, nil
}

// checkUnchanged returns an error if file, the open NodePath, is not the version that the key identifies.
func (s *source) checkUnchanged(file *os.File) error {
	info, err := file.Stat()
	if err == nil && (info.Size() != s.pathInfo.Size() || !info.ModTime().Equal(s.pathInfo.ModTime())) {
		return fmt.Errorf("%s changed while it was being copied", s.Upload.NodePath)
	}
	return err
}
