//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/output"
)

const uploadsVariable = "HEDDLE_UPLOADS"

// linkUploads creates uploadsDirectory with a symlink to each upload. A scratch directory gets the same symlinks.
func (p *taskPreparation) linkUploads() (err error) {
	if len(p.process.Uploads) == 0 {
		return nil
	}
	isScratch := len(p.temporaryDirectories) > 0 && p.temporaryDirectories[0] == p.dir
	if isScratch {
		if err := p.createUploadLinks(p.dir); err != nil {
			return err
		}
	}
	p.uploadsDirectory, err = p.createTemporaryDirectory()
	if err != nil {
		return err
	}
	return p.createUploadLinks(p.uploadsDirectory)
}

func (p *taskPreparation) createUploadLinks(directory string) error {
	// A Root rejects a name that leaves directory, or that passes through the symlink of another upload.
	root, err := os.OpenRoot(directory)
	if err != nil {
		return newNodeError("cannot open the task's temporary directory: %w", err)
	}
	defer root.Close()
	for index, upload := range p.process.Uploads {
		if parent := path.Dir(upload.Name); parent != "." {
			err = root.MkdirAll(parent, 0o700)
		}
		if err == nil {
			err = root.Symlink(p.localization.references[index].Path, upload.Name)
		}
		if output.IsDiskFull(err) {
			return newNodeError("cannot link the upload %q in %s: %w", upload.Name, directory, err)
		}
		if err != nil {
			return fmt.Errorf("cannot link the upload %q: %w", upload.Name, err)
		}
	}
	return nil
}

// findScript sets the executable to the upload that the command names.
func (p *taskPreparation) findScript() error {
	name := p.process.Command[0]
	if !slices.ContainsFunc(p.process.Uploads, p.isScript) {
		return fmt.Errorf("the script %q was %w among the task's uploads", name, errExecutableNotFound)
	}
	p.executablePath = path.Join(p.uploadsDirectory, name)
	return nil
}
