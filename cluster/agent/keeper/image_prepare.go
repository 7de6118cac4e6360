//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/isolation"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci"
	"github.com/heddle-scheduler/heddle/cluster/config/hostpaths"
	"github.com/heddle-scheduler/heddle/messages"
)

// imagePreparation is the part of a taskPreparation that only a task with an image has.
type imagePreparation struct {
	mounts oci.MountTable
	// devices is nil unless the task has GPUs.
	devices *oci.Devices
	// createdDirectories are created in the container unless they exist.
	createdDirectories []string
	bundle             *oci.Bundle
}

// applyImageConfig resolves the job's mounts and GPUs, and replaces the node's login environment with the image's.
func (p *taskPreparation) applyImageConfig() (err error) {
	p.image.mounts = oci.NewMountTable(p.keeper.listHiddenDirectories(p.settings))
	for _, mount := range p.process.Image.Mounts {
		if err := p.image.mounts.AddUserPath(mount.HostPath, mount.Path, mount.IsReadOnly); err != nil {
			return fmt.Errorf("%s cannot mount %s at %s on node %s (%w); change --mount",
				p.account.name, mount.HostPath, mount.Path, p.settings.Node, err)
		}
	}
	user := *p.account
	user.env = slices.Concat(environment{
		"PATH=" + loginPath, "HOME=" + user.home, "USER=" + user.name, "LOGNAME=" + user.name, "SHELL=" + oci.DefaultShell,
	}, p.localization.image.Config.Env)
	p.account = &user
	if len(p.gpuNames) == 0 {
		return nil
	}
	p.image.devices, err = oci.ResolveGPUs(filepath.SplitList(os.Getenv(cdiDirectoriesVariable)), p.listGPUAliases())
	if err != nil {
		return fmt.Errorf("node %s cannot pass its GPUs into an image: %w", p.settings.Node, err)
	}
	user.env = append(user.env, p.image.devices.Env...)
	return nil
}

// listGPUAliases returns the names that a CDI spec may have for each GPU of t.
func (t *task) listGPUAliases() (aliases [][]string) {
	for _, name := range t.gpuNames {
		names := []string{name}
		for _, device := range t.settings.GPUDevices {
			if device.Name == name && device.UUID != "" && device.UUID != name {
				names = []string{device.UUID, name}
			}
		}
		aliases = append(aliases, names)
	}
	return aliases
}

// chooseImageDirectory sets the working directory in the container, and mounts it.
func (p *taskPreparation) chooseImageDirectory() error {
	if p.process.Dir != "" {
		return p.applyImageChdir()
	}
	if err := p.chooseWorkingDirectory(); err != nil {
		return err
	}
	if p.dir == p.process.SubmitDir {
		if err := p.mountSubmitDirectory(); err != nil {
			return err
		}
	}
	// An image's own command can have paths that are relative to its WorkingDir.
	directory := filepath.Join("/", p.localization.image.Config.WorkingDir)
	if len(p.process.Command) == 0 && !p.isIdle() && !p.process.UseScratchDir && directory != "/" {
		p.image.createdDirectories = append(p.image.createdDirectories, directory)
		p.useImageDirectory(directory)
	}
	return nil
}

// mountSubmitDirectory mounts the submit directory or, if it cannot be mounted, selects a fallback directory.
func (p *taskPreparation) mountSubmitDirectory() (err error) {
	mountErr := errors.New("it is a system directory")
	if !hostpaths.IsSystemDirectory(p.dir) {
		mountErr = p.image.mounts.AddUserPath(p.dir, p.dir, false)
	}
	if mountErr != nil {
		p.fallbackReason = fmt.Errorf("the submit directory %s cannot be mounted in an image (%w)", p.dir, mountErr)
		p.dir, err = p.createPrivateDirectory()
		p.fallbackDirectory = p.dir
	}
	return err
}

// applyImageChdir resolves --chdir as a path in one of the job's mounts, a system directory of the image, or else a
// directory of the node.
func (p *taskPreparation) applyImageChdir() error {
	p.dir = p.process.SubmitDir
	directory := filepath.Clean(p.resolvePath(p.process.Dir))
	hostPath := findHostPath(p.process.Image.Mounts, directory)
	p.dir, p.baseDirectory = directory, directory
	switch {
	case hostPath != "":
		p.baseDirectory = hostPath
		return nil
	case hostpaths.IsSystemDirectory(directory):
		p.useImageDirectory(directory)
		return nil
	}
	err := checkDirectoryAccess(directory)
	if err == nil {
		err = p.image.mounts.AddUserPath(directory, directory, false)
	}
	if err != nil {
		return fmt.Errorf("%s cannot mount the working directory %s on node %s (%w); --chdir names a directory of the "+
			"node or of a --mount, so enter one of the image with: sh -c 'cd DIRECTORY && …'",
			p.account.name, directory, p.settings.Node, err)
	}
	return nil
}

// findHostPath returns the node's path for the container's path, or "" if none of mounts contains it.
func findHostPath(mounts []messages.Mount, path string) (hostPath string) {
	matchLength := 0
	for _, mount := range mounts {
		destination := filepath.Clean(mount.Path)
		if relativePath, isWithin := hostpaths.CutDirectory(path, destination); isWithin && len(destination) > matchLength {
			hostPath, matchLength = filepath.Join(mount.HostPath, relativePath), len(destination)
		}
	}
	return hostPath
}

func (p *taskPreparation) useImageDirectory(directory string) {
	p.dir = directory
	if findHostPath(p.process.Image.Mounts, directory) == "" && directory != filepath.Clean(p.process.SubmitDir) {
		p.notices = append(p.notices,
			fmt.Sprintf("the task runs in the image's directory %s, whose changes are discarded", directory))
	}
}

// findImageCommand selects the image's entry point and command.
func (p *taskPreparation) findImageCommand() error {
	config := &p.localization.image.Config
	command := slices.Concat(config.Entrypoint, config.Cmd)
	if len(command) == 0 {
		return fmt.Errorf("the image %s has neither an entry point nor a command; pass one after --",
			p.process.Image.Reference)
	}
	return p.findCommand(command)
}

// writeBundle mounts the paths that the earlier phases have created, and writes the container's configuration.
func (p *taskPreparation) writeBundle() error {
	mounts := &p.image.mounts
	for _, directory := range append(slices.Clone(p.temporaryDirectories), p.fallbackDirectory) {
		if directory != "" {
			mounts.AddTaskPath(directory, false)
		}
	}
	for _, reference := range p.localization.references {
		mounts.AddTaskPath(reference.Path, true)
	}
	if p.binaryPath != "" {
		mounts.AddTaskPath(p.binaryPath, true)
	}
	p.provideTemporaryDirectory()
	directory, err := p.createTemporaryDirectory()
	if err != nil {
		return err
	}
	p.image.bundle, err = oci.WriteBundle(directory, &oci.Config{
		RuntimePath: p.settings.OCIRuntime, ImageRoot: p.localization.image.Root, Account: p.account.convertToOCI(),
		Mounts: *mounts, Devices: p.image.devices,
		Directories: append(p.image.createdDirectories, "/tmp", p.account.env.getVariable("HOME")),
		// The ranks of a gang on one node communicate through shared memory.
		UsesHostSharedMemory: p.process.PMIGroup != nil,
		HelperEnv:            []string{"PATH=" + loginPath, isolation.MarkerVariable + "=" + p.marker},
	})
	if err != nil {
		return newNodeError("cannot write the container's files in %s: %w", directory, err)
	}
	return nil
}

// provideTemporaryDirectory mounts the TMPDIR that the job sets, if the node has it. Any other TMPDIR is private.
func (p *taskPreparation) provideTemporaryDirectory() {
	directory := filepath.Clean(p.env.getVariable("TMPDIR"))
	if !filepath.IsAbs(directory) || findHostPath(p.process.Image.Mounts, directory) != "" {
		return
	}
	isShared := directory == "/tmp" || hostpaths.IsSystemDirectory(directory)
	isFromImage := directory == filepath.Clean(p.account.env.getVariable("TMPDIR"))
	if isShared || isFromImage || p.image.mounts.AddUserPath(directory, directory, false) != nil {
		p.image.createdDirectories = append(p.image.createdDirectories, directory)
	}
}

func (a *account) convertToOCI() oci.Account {
	return oci.Account{Name: a.name, Home: a.home, UID: a.uid, GID: a.gid}
}
