package jobfile

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// localPathSettings names the settings whose value begins with the path of a local file.
var localPathSettings = []string{"upload", "upload-archive", "script"}

// newUploadSetter returns a setter for PATH[#NAME]. The value is split at its last #.
func newUploadSetter(shouldUnpack bool) setter {
	return func(job *client.Job, value string) error {
		upload := client.Upload{Path: value, ShouldUnpack: shouldUnpack}
		if index := strings.LastIndexByte(value, '#'); index >= 0 {
			upload.Path, upload.Name = value[:index], value[index+1:]
		}
		if upload.Path == "" {
			return messages.Invalid("%q has no path; expected PATH or PATH#NAME", value)
		}
		addUpload(job, upload)
		return nil
	}
}

// addUpload replaces a stored upload with the same name, which only a trigger that is being updated has.
func addUpload(job *client.Job, newUpload client.Upload) {
	newUpload.Name = newUpload.GetName()
	isReplaced := func(upload client.Upload) bool { return upload.Path == "" && upload.Name == newUpload.Name }
	job.Uploads = append(slices.DeleteFunc(job.Uploads, isReplaced), newUpload)
}

func setScript(job *client.Job, path string) error {
	if path == "" || path == "-" {
		return messages.Invalid("%q is not a file; expected the path of a script", path)
	}
	RemoveScript(job)
	script := client.Upload{Path: path}
	addUpload(job, script)
	job.Script = script.GetName()
	return nil
}

// RemoveScript removes job.Script and its upload.
func RemoveScript(job *client.Job) {
	job.Uploads = slices.DeleteFunc(job.Uploads, func(upload client.Upload) bool { return upload.Name == job.Script })
	job.Script = ""
}

// resolveLocalPaths returns a copy of setting that resolves a relative path against directory.
func resolveLocalPaths(setting Setting, directory string) Setting {
	set := setting.Set
	setting.Set = func(job *client.Job, value string) error {
		if err := set(job, value); err != nil {
			return err
		}
		if newUpload := &job.Uploads[len(job.Uploads)-1]; !filepath.IsAbs(newUpload.Path) {
			// The path "." has a different name in directory.
			isNamedByPath := !strings.Contains(value, "#") || strings.HasSuffix(value, "#")
			newUpload.Path = filepath.Join(directory, newUpload.Path)
			if isNamedByPath {
				newUpload.Name = client.Upload{Path: newUpload.Path}.GetName()
			}
		}
		return nil
	}
	return setting
}
