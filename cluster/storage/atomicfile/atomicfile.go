// Package atomicfile replaces files atomically, with mode 0600. It is internal.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Pending is a temporary file that will replace the file at a destination path.
type Pending struct {
	*os.File
	path        string
	isCommitted bool
}

// ErrNotRegular is wrapped by the error for a destination that exists and is not a regular file.
var ErrNotRegular = errors.New("not a regular file")

// Create opens a temporary file that will replace the regular file at path, which need not exist. The caller must defer
// Discard.
func Create(path string) (*Pending, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot write %s: it is %w", path, ErrNotRegular)
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return nil, fmt.Errorf("cannot create a file in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	return &Pending{File: file, path: path}, nil
}

// CreateWithFixedName is like Create, but names the temporary file path + ".new" and deletes any file of that name,
// so that crashes do not accumulate large temporary files. The caller must be the only writer of path.
func CreateWithFixedName(path string) (*Pending, error) {
	temporaryPath := path + ".new"
	if err := os.Remove(temporaryPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := os.OpenFile(temporaryPath, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return &Pending{File: file, path: path}, nil
}

// Rename moves the file to its destination without syncing it. The file stays open, and the caller closes it.
func (p *Pending) Rename() error {
	err := os.Rename(p.Name(), p.path)
	p.isCommitted = err == nil
	return err
}

// Commit syncs and closes the file, and durably moves it to its destination.
func (p *Pending) Commit() error {
	if err := errors.Join(p.Sync(), p.Close()); err != nil {
		return err
	}
	if err := p.Rename(); err != nil {
		return err
	}
	directory, err := os.Open(filepath.Dir(p.path))
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

// Discard closes and deletes the file, unless Rename or Commit has moved it to its destination.
func (p *Pending) Discard() {
	if !p.isCommitted {
		p.Close()
		os.Remove(p.Name())
	}
}

// Write atomically and durably replaces the file at path with data.
func Write(path string, data []byte) error {
	file, err := Create(path)
	if err != nil {
		return err
	}
	defer file.Discard()
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.Commit()
}

// Restrict removes the permissions of group and others from an open regular file. It ignores pipes and devices.
func Restrict(file *os.File) error {
	const groupAndOthers fs.FileMode = 0o077
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Mode()&groupAndOthers == 0 {
		return err
	}
	return file.Chmod(info.Mode() &^ groupAndOthers)
}
