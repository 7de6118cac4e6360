//go:build linux

package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci/containerinit"
	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
	"github.com/heddle-scheduler/heddle/messages"
)

var (
	errExecutableNotFound = errors.New("not found")
	errSymlinkRejected    = errors.New("the path has a symlink loop, or a /proc link such as /dev/stdout")
)

// taskPreparation resolves the directory, descriptors, environment and executable of one task. It runs with the task's
// privileges.
type taskPreparation struct {
	*task
	keeper  *keeper
	account *account
	marker  string

	// baseDirectory is the base of a relative --output or --env-file. It is unusable if baseErr is set.
	baseDirectory string
	baseErr       error
	// fallbackReason is set with fallbackDirectory.
	fallbackReason error

	// uploadsDirectory is empty if the task has no uploads.
	uploadsDirectory string

	// binaryPath is the value of HEDDLE_BIN. It is empty unless the task has a job token.
	binaryPath string

	// image is nil for a rank, and for a task without an image.
	image *imagePreparation

	dir, executablePath string
	arguments           []string
	env                 environment
	files               []uintptr
	// pmiSocket is the process's end of its PMI session, or nil.
	pmiSocket *os.File
	// notices are appended to the task's log later, because only the keeper's account may write it.
	notices []string
}

func (p *taskPreparation) prepareTask() error {
	if len(p.process.Command) == 0 && !p.isIdle() && p.image == nil {
		return errors.New("the task has no command")
	}
	steps := []func() error{
		p.chooseWorkingDirectory, p.openOutput, p.addFallbackNotice, p.attachDescriptors, p.linkUploads,
		p.buildEnvironment, p.addHostFile, p.joinGang, p.findExecutable,
	}
	if p.image != nil {
		steps[0] = p.chooseImageDirectory
		steps = slices.Concat([]func() error{p.applyImageConfig}, steps, []func() error{p.writeBundle})
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// resolvePath resolves path against the task's working directory, and expands ~ to the account's home directory.
func (p *taskPreparation) resolvePath(path string) string {
	switch {
	case isHomePath(path):
		return p.account.home + path[1:]
	case filepath.IsAbs(path):
		return path
	}
	return p.dir + "/" + path
}

// unwrapPathError strips the path and the operation from an fs.PathError, for a message that already includes them.
func unwrapPathError(err error) error {
	if pathError, found := errors.AsType[*fs.PathError](err); found {
		return pathError.Err
	}
	return err
}

// checkDirectoryAccess returns an error if dir does not exist, is not a directory, or lacks search permission.
func checkDirectoryAccess(dir string) error {
	var info unix.Stat_t
	return unix.Stat(dir+"/.", &info)
}

// createTemporaryDirectory creates a private directory that is removed when the task ends.
func (p *taskPreparation) createTemporaryDirectory() (string, error) {
	dir, err := p.createPrivateDirectory()
	if err != nil {
		return "", err
	}
	p.temporaryDirectories = append(p.temporaryDirectories, dir)
	return dir, nil
}

func (k *keeper) removeTemporaryDirectories(dirs []string) {
	for _, dir := range dirs {
		if unix.Rmdir(dir) != nil {
			k.pendingCleanups.Go(func() { datadir.RemoveTree(dir) })
		}
	}
}

// writeContextFile writes a context file with token, and returns its path.
func (p *taskPreparation) writeContextFile(token string) (string, error) {
	dir, err := p.createTemporaryDirectory()
	if err != nil {
		return "", err
	}
	contextJSON, err := json.Marshal(struct {
		Servers []string `json:"servers"`
		Token   string   `json:"token"`
		CA      string   `json:"ca"`
	}{p.settings.Servers, token, p.settings.CA})
	path := filepath.Join(dir, "context.json")
	if err == nil {
		err = os.WriteFile(path, contextJSON, 0o600)
	}
	if err != nil {
		return "", newNodeError("cannot write the task's context file %s: %w", path, err)
	}
	return path, nil
}

// openUserPath opens a path from a job's spec without blocking on a FIFO. It rejects the magic links of /proc, because
// /proc/self is the keeper, whose descriptors refer to other users' files.
func openUserPath(path string, flags int) (fd int, err error) {
	openOptions := unix.OpenHow{
		Flags:   uint64(flags | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_NO_MAGICLINKS,
	}
	if flags&unix.O_CREAT != 0 {
		openOptions.Mode = 0o666
	}
	if !hasOpenat2() {
		return unix.Open(path, int(openOptions.Flags), uint32(openOptions.Mode))
	}
	fd, err = unix.Openat2(unix.AT_FDCWD, path, &openOptions)
	if errors.Is(err, unix.ELOOP) {
		err = errSymlinkRejected
	}
	return fd, err
}

// hasOpenat2 returns false before Linux 5.6, and in a container that forbids openat2.
var hasOpenat2 = sync.OnceValue(func() bool {
	_, err := unix.Openat2(unix.AT_FDCWD, "", &unix.OpenHow{})
	return errors.Is(err, unix.ENOENT)
})

// openAppendFile opens or creates path with O_APPEND, because several attempts and tasks may share the file.
func openAppendFile(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	const flags = unix.O_CREAT | unix.O_APPEND
	var info unix.Stat_t
	// Read access is needed for a failed task's output tail, and is requested only for regular files.
	fd, err := -1, error(unix.EACCES)
	if unix.Stat(path, &info) != nil || info.Mode&unix.S_IFMT == unix.S_IFREG {
		fd, err = openUserPath(path, flags|unix.O_RDWR)
	}
	if errors.Is(err, unix.EACCES) {
		fd, err = openUserPath(path, flags|unix.O_WRONLY)
	}
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, false) // SetNonblock cannot fail on an open descriptor.
	return os.NewFile(uintptr(fd), path), nil
}

// findExecutable resolves the executable of the main process, if the task has one.
func (p *taskPreparation) findExecutable() error {
	if p.isIdle() {
		return nil
	}
	if p.process.IsScript {
		p.arguments = p.process.Command
		return p.findScript()
	}
	if len(p.process.Command) == 0 {
		return p.findImageCommand()
	}
	return p.findCommand(p.process.Command)
}

// findCommand sets the executable and the arguments of command. It uses the task's PATH instead of the keeper's PATH.
// In an image, the container's init process searches for the executable instead.
func (p *taskPreparation) findCommand(command []string) error {
	p.arguments = command
	if command[0] == messages.BinaryCommand && p.process.NeedsJobToken {
		p.arguments = slices.Concat([]string{p.env.getVariable(binaryVariable)}, command[1:])
	}
	if p.process.Image != nil {
		return nil
	}
	paths, isSearch := p.listExecutablePaths()
	path, isFound := containerinit.FindExecutable(paths, isSearch)
	if !isFound {
		return p.newNotFoundError("on node " + string(p.settings.Node))
	}
	p.executablePath = path
	return nil
}

// listExecutablePaths returns the only path that the first argument can refer to, or the candidates of a PATH search.
func (p *taskPreparation) listExecutablePaths() (paths []string, isSearch bool) {
	name := p.arguments[0]
	switch {
	case p.executablePath != "":
		return []string{p.executablePath}, false
	case strings.Contains(name, "/"):
		return []string{p.resolvePath(name)}, false
	}
	for _, dir := range filepath.SplitList(p.env.getVariable("PATH")) {
		paths = append(paths, p.resolvePath(filepath.Join(dir, name)))
	}
	return paths, true
}

// newNotFoundError returns the error for an executable that is not at location, such as "on node n1".
func (p *taskPreparation) newNotFoundError(location string) error {
	name := p.arguments[0]
	if paths, isSearch := p.listExecutablePaths(); !isSearch {
		return fmt.Errorf("the executable %s was %w %s", filepath.Clean(paths[0]), errExecutableNotFound, location)
	}
	hint := "use its absolute path, or pass your PATH with --env PATH"
	if strings.ContainsAny(name, " |;&") {
		hint = "the command is not run by a shell, so use: sh -c '…'"
	} else if p.process.Image != nil {
		hint = "use its absolute path in the image, or add it with --mount"
	}
	return fmt.Errorf("the executable %q was %w in %s %s; %s",
		name, errExecutableNotFound, p.env.getVariable("PATH"), location, hint)
}

func describeExecError(name string, err error) error {
	switch {
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("the interpreter of %s was %w; check its #! line, which must not end in a carriage return",
			name, errExecutableNotFound)
	case errors.Is(err, unix.E2BIG):
		return fmt.Errorf("cannot execute %s (%w); keep each variable of the --env-file within %d bytes, "+
			"and the agent's stack limit (ulimit -s) at 8 MiB or more", name, err, messages.MaxArgumentBytes)
	case errors.Is(err, unix.ENOEXEC):
		return fmt.Errorf("%s is not a valid executable for this machine; "+
			"if it is a script, start it with a line such as #!/bin/sh", name)
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("%s is not executable (%w); set its execute permission with chmod +x", name, err)
	}
	return fmt.Errorf("cannot execute %s: %w", name, err)
}
