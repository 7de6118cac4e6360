package jobfile

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// newImageSetter returns a setter for an image reference, which resolves a relative path in it against directory.
func newImageSetter(directory string) setter {
	return func(job *client.Job, value string) (err error) {
		job.Image, err = parseImage(value, directory)
		return err
	}
}

// parseImage returns the reference in value, with a relative path resolved against directory, which may be relative.
func parseImage(value, directory string) (string, error) {
	if !messages.ImageReference(value).IsLocal() {
		return strings.TrimPrefix(value, "docker://"), nil
	}
	transport, location, _ := strings.Cut(value, ":")
	if location == "" || location[0] == ':' {
		return "", messages.Invalid("%q has no path; expected oci:DIR[:TAG] or docker-archive:FILE", value)
	}
	if !filepath.IsAbs(location) {
		localPath, tag, hasTag := strings.Cut(location, ":")
		absolutePath, err := filepath.Abs(filepath.Join(directory, localPath))
		if err != nil {
			return "", err
		}
		if transport+":" == messages.OCILayoutPrefix && strings.Contains(absolutePath, ":") {
			return "", messages.Invalid("the path %q of an OCI layout has a colon, which begins the tag; "+
				"use a symbolic link without one", absolutePath)
		}
		location = absolutePath
		if hasTag {
			location += ":" + tag
		}
	}
	return transport + ":" + location, nil
}

// newMountSetter returns a setter for HOST_PATH[:PATH][:ro], which resolves a relative HOST_PATH against directory. The
// mount replaces an earlier one with the same PATH, so that a flag overrides a job file or a stored trigger.
func newMountSetter(directory string) setter {
	return func(job *client.Job, value string) error {
		newMount, err := parseMount(value, directory)
		if err != nil {
			return err
		}
		isReplaced := func(mount client.Mount) bool { return path.Clean(mount.Path) == path.Clean(newMount.Path) }
		job.Mounts = append(slices.DeleteFunc(job.Mounts, isReplaced), newMount)
		return nil
	}
}

// parseMount parses HOST_PATH[:PATH][:ro|:rw], and resolves a relative HOST_PATH against directory.
func parseMount(value, directory string) (mount client.Mount, err error) {
	fields := strings.Split(value, ":")
	if mode := fields[len(fields)-1]; len(fields) > 1 && (mode == "ro" || mode == "rw") {
		mount.ReadOnly, fields = mode == "ro", fields[:len(fields)-1]
	}
	if len(fields) > 2 || fields[0] == "" || len(fields) == 2 && !path.IsAbs(fields[1]) {
		return mount, messages.Invalid("%q is not a mount; expected HOST_PATH[:PATH][:ro], with an absolute PATH", value)
	}
	mount.HostPath = fields[0]
	if !filepath.IsAbs(mount.HostPath) {
		mount.HostPath, err = filepath.Abs(filepath.Join(directory, mount.HostPath))
	}
	mount.Path = mount.HostPath
	if len(fields) == 2 {
		mount.Path = fields[1]
	}
	return mount, err
}
