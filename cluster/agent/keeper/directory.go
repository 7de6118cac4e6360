//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/messages"
)

// chooseWorkingDirectory sets the working directory. If the submit directory does not exist on the node, the task runs
// in a fallback directory, which is deleted only if it is empty.
func (p *taskPreparation) chooseWorkingDirectory() (err error) {
	p.dir = p.process.SubmitDir
	switch {
	case p.process.Dir != "":
		p.dir = p.resolvePath(p.process.Dir)
		if err := checkDirectoryAccess(p.dir); err != nil {
			return fmt.Errorf("%s cannot access the working directory %s on node %s (%w); create it there, "+
				"or change --chdir",
				p.account.name, p.dir, p.settings.Node, err)
		}
		p.baseDirectory = p.dir
		return nil
	case p.process.SubmitDir == "":
		p.baseErr = errors.New("the job has no submit directory")
		p.dir, err = p.createTemporaryDirectory()
		return err
	}
	p.baseDirectory = p.process.SubmitDir
	if err := checkDirectoryAccess(p.baseDirectory); err != nil {
		p.baseErr = fmt.Errorf("%s cannot access the submit directory %s on node %s (%w)",
			p.account.name, p.baseDirectory, p.settings.Node, err)
	}
	switch {
	case p.process.UseScratchDir:
		p.dir, err = p.createTemporaryDirectory()
	case p.baseErr != nil:
		p.dir, err = p.createPrivateDirectory()
		p.fallbackDirectory, p.fallbackReason = p.dir, p.baseErr
	}
	return err
}

// addFallbackNotice adds a note to the log of a task that runs in a fallback directory.
func (p *taskPreparation) addFallbackNotice() error {
	if p.fallbackDirectory == p.dir {
		p.notices = append(p.notices,
			fmt.Sprintf("%v, so the task runs in %s, and fails if it leaves files there", p.fallbackReason, p.dir))
	}
	return nil
}

// resolveFlagPath resolves the path passed to flag. A relative path is never resolved against a temporary directory.
func (p *taskPreparation) resolveFlagPath(flag, path string) (string, error) {
	switch {
	case filepath.IsAbs(path) || isHomePath(path):
		return p.resolvePath(path), nil
	case p.baseErr != nil:
		return "", fmt.Errorf("%s %s is a relative path, but %w; pass an absolute path, or --chdir", flag, path, p.baseErr)
	}
	return p.baseDirectory + "/" + path, nil
}

func isHomePath(path string) bool { return path == "~" || strings.HasPrefix(path, "~/") }

func (p *taskPreparation) createPrivateDirectory() (string, error) {
	directory, err := os.MkdirTemp(p.settings.TempDir, "heddle-"+p.startCommand.Container.ID.App.String()+"-")
	if err != nil {
		return "", newNodeError("cannot create a scratch directory in %s: %w", p.settings.TempDir, unwrapPathError(err))
	}
	return directory, nil
}

// releaseFallbackDirectory removes c's fallback directory if it is empty, and otherwise reports its path in result.
func (c *container) releaseFallbackDirectory(node messages.NodeName, result *messages.Result) {
	if c.FallbackDirectory == "" {
		return
	}
	if !hasEntries(c.FallbackDirectory) {
		_ = unix.Rmdir(c.FallbackDirectory) // The task may have removed the directory.
		return
	}
	problem := "lacks"
	if c.task != nil && c.process.Image != nil {
		problem = "cannot mount"
	}
	missingDescription, prefix := "the submit directory", cmp.Or(result.Message, result.Cause.String())+"; "
	if result.Cause == messages.CauseExit {
		// Only the message of CauseMissingDirectory is hidden from other users, so only it includes the job's path.
		result.Cause = messages.CauseMissingDirectory
		missingDescription, prefix = missingDescription+" "+c.process.SubmitDir, fmt.Sprintf("exit code %d, but ", result.ExitCode)
	}
	result.KeptDirectory = c.FallbackDirectory
	result.Message = messages.Printable(fmt.Sprintf(
		"%sthe task left files on node %s, which %s %s; they are kept in %s there. "+
			"Set --chdir to a directory on the node, or pass --scratch to discard them",
		prefix, node, problem, missingDescription, c.FallbackDirectory))
}

// hasEntries reports whether the directory at path is not empty, or exists and cannot be read.
func hasEntries(path string) bool {
	directory, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer directory.Close()
	_, err = directory.Readdirnames(1)
	return !errors.Is(err, io.EOF)
}
