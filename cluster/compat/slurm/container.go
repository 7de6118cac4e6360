package slurm

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch"
	"github.com/heddle-scheduler/heddle/cluster/config/hostpaths"
	"github.com/heddle-scheduler/heddle/messages"
)

// parseContainerImage converts pyxis's [docker://][USER@][REGISTRY#]IMAGE[:TAG] to an image reference. The node finds
// the credentials by the registry, so USER has no effect.
func parseContainerImage(value string) (string, error) {
	reference := strings.TrimPrefix(value, "docker://")
	if strings.HasPrefix(reference, "/") || strings.HasPrefix(reference, ".") || strings.HasSuffix(reference, ".sqsh") {
		return "", fmt.Errorf("%.200q is a file, and squashfs images are not supported; "+
			"pass a registry reference, oci:/DIR or docker-archive:/FILE", value)
	}
	if !messages.ImageReference(reference).IsLocal() {
		if user, remainder, found := strings.Cut(reference, "@"); found && !strings.ContainsAny(user, "#/:") &&
			messages.ImageDigest(remainder).Check() != nil {
			reference = remainder
		}
		reference = strings.Replace(reference, "#", "/", 1)
	}
	return reference, messages.ImageReference(reference).Check()
}

// parseContainerMounts parses pyxis's SRC[:DST[:FLAGS]][,SRC...], in which "+" separates the flags.
func parseContainerMounts(value string) (mounts []client.Mount, err error) {
	for entry := range strings.SplitSeq(value, ",") {
		source, remainder, _ := strings.Cut(entry, ":")
		destination, flags, _ := strings.Cut(remainder, ":")
		if source == "" || destination != "" && !filepath.IsAbs(destination) {
			return nil, fmt.Errorf("%.200q is not a mount; expected SRC:DST[:FLAGS], with an absolute DST", entry)
		}
		mount := client.Mount{Path: destination}
		if mount.HostPath, err = filepath.Abs(source); err != nil {
			return nil, err
		}
		for _, flag := range strings.FieldsFunc(flags, func(character rune) bool { return character == '+' }) {
			if !slices.Contains([]string{"ro", "rw", "private", "rprivate", "bind", "rbind"}, flag) {
				return nil, fmt.Errorf("the flag %.100q of %.200q is not supported; expected ro or rw", flag, entry)
			}
			mount.ReadOnly = mount.ReadOnly || flag == "ro"
		}
		if mount.Path == "" {
			mount.Path = mount.HostPath
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

// mountDirectory makes the absolute path directory visible in the image of job, unless it already is.
func mountDirectory(job *client.Job, directory string, isReadOnly bool) {
	isWithin := func(ancestor string) bool { return strings.HasPrefix(directory+"/", ancestor+"/") }
	isSameMount := func(mount client.Mount) bool { return mount.Path == directory && mount.HostPath == directory }
	isVisible := job.Dir != "" && isWithin(job.Dir) || isWithin("/dev") || slices.ContainsFunc(job.Mounts, isSameMount)
	if job.Image != "" && !isVisible {
		job.Mounts = append(job.Mounts, client.Mount{HostPath: directory, Path: directory, ReadOnly: isReadOnly})
	}
}

// checkImageDirectory rejects a batch job whose output file and results would be written to the image, and discarded.
func checkImageDirectory(job *client.Job) error {
	if hostpaths.IsSystemDirectory(job.Dir) {
		return fmt.Errorf("the working directory %s is a system directory, which cannot be mounted in an image; "+
			"pass another with --chdir", job.Dir)
	}
	return nil
}

// mountStreamDirectories mounts the directories of a batch job's standard streams. The launcher opens them inside the
// image, where other writes are discarded.
func mountStreamDirectories(job *client.Job, spec *launch.Spec) {
	for index, pattern := range []string{spec.Stdout, spec.Stderr, spec.Stdin} {
		if pattern == "" {
			continue
		}
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(job.Dir, pattern)
		}
		constantPrefix, _, _ := strings.Cut(pattern, "%")
		const stdinIndex = 2
		mountDirectory(job, filepath.Dir(constantPrefix), index == stdinIndex)
	}
}

// removeHostPathVariables lets the image's values apply.
func removeHostPathVariables(environment launch.Environment) {
	maps.DeleteFunc(environment, func(name, _ string) bool { return hostpaths.IsSoftwareVariable(name) })
}

// isOutsideImage reports whether the job of a has an image, and this process does not run in that job.
func (a *allocation) isOutsideImage() bool {
	return a.image != "" && os.Getenv("HEDDLE_APP_ID") != string(a.identity.Job.GetAppID())
}

// checkContainerOptions rejects an image or a mount that the step's job lacks, since a step runs in its job's image.
func (s *step) checkContainerOptions() error {
	isMissing := func(mount client.Mount) bool { return !slices.Contains(s.allocation.mounts, mount) }
	if s.image != "" && s.image != s.allocation.image || slices.ContainsFunc(s.mounts, isMissing) {
		return errors.New("--container-image and --container-mounts of a step must be those of its job, in whose image " +
			"it runs; pass them to sbatch or salloc")
	}
	return nil
}
