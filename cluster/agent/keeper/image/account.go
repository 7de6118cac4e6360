//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/unpack"
	"github.com/heddle-scheduler/heddle/messages"
)

// Account is the user and the Unix account of a task. Trees are shared only by requests with equal User, UID and GID.
type Account struct {
	User     messages.UserName
	UID, GID int
	// Credential runs credential helpers as the account. It is nil only for the keeper's own account.
	Credential *syscall.Credential
	// Env is the environment that the task would have without an image, as NAME=VALUE strings. The last value of a name
	// applies. HOME and the variables in accessVariables select credentials, CA certificates and proxies. Credential
	// helpers receive all of it.
	Env []string
	// RunAsOwner calls work with the account's privileges. The calling goroutine is locked to its thread.
	RunAsOwner func(work func() error) error
	// OpenPath opens a file or directory for reading, without blocking on a FIFO. It is called within RunAsOwner.
	OpenPath func(path string) (*os.File, error)
	// StartHelper starts a credential helper, subject to the task's resource limits.
	StartHelper StartHelperFunc
}

// StartHelperFunc starts a process, as syscall.ForkExec does. stop kills and reaps that process and its descendants,
// and returns an error if they have exceeded a limit.
type StartHelperFunc func(path string, argv []string, attr *syscall.ProcAttr) (stop func() error, err error)

// accessKey identifies the inputs that determine whether an image can be pulled.
type accessKey string

// accessVariables are the environment variables that affect the access to a registry.
var accessVariables = []string{
	"HOME", "PATH", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "SSL_CERT_FILE",
	"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy",
}

func describeAccess(account Account, location location) accessKey {
	parts := []string{account.getOwnerKey(), location.name}
	for _, name := range accessVariables {
		parts = append(parts, account.getVariable(name))
	}
	return accessKey(strings.Join(parts, "\x00"))
}

func (a Account) getOwnerKey() string { return fmt.Sprintf("%q %d %d", a.User, a.UID, a.GID) }

func (a Account) getVariable(name string) string {
	for _, assignment := range slices.Backward(a.Env) {
		if assignedName, value, _ := strings.Cut(assignment, "="); assignedName == name {
			return value
		}
	}
	return ""
}

func (a Account) runAsOwner(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return a.RunAsOwner(work)
}

// openPath opens a file or directory with the account's privileges, and checks that it has the type expectedType.
func (a Account) openPath(path string, expectedType fs.FileMode) (file *os.File, info fs.FileInfo, err error) {
	err = a.runAsOwner(func() (err error) {
		if file, err = a.OpenPath(path); err != nil {
			return err
		}
		info, err = file.Stat()
		if err == nil && (info.Mode().Type() != expectedType || unpack.CheckSource(file) != nil) {
			err = errors.New("unexpected file type")
		}
		if err != nil {
			file.Close()
		}
		return err
	})
	if err == nil {
		return file, info, nil
	}
	if pathError, isPathError := errors.AsType[*fs.PathError](err); isPathError {
		err = pathError.Err
	}
	cause := classifyError(err)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		cause = CauseNotFound
	case errors.Is(err, fs.ErrPermission):
		cause = CauseDenied
	}
	return nil, nil, newError(cause, "cannot open %s: %w", path, err)
}

// readFile returns the content of a regular file of at most maxBytes.
func (a Account) readFile(path string, maxBytes int64) ([]byte, error) {
	file, _, err := a.openPath(path, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readLimited(file, path, maxBytes)
}

// readLimited reads content, which name identifies in errors, up to maxBytes.
func readLimited(content io.Reader, name string, maxBytes int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(content, maxBytes+1))
	if int64(len(data)) > maxBytes {
		return nil, newError(CauseTooLarge, "%s exceeds the limit of %d bytes", name, maxBytes)
	}
	return data, err
}

// readDirectory returns the first entries of a small directory.
func (a Account) readDirectory(path string) ([]fs.DirEntry, error) {
	const maxDirectoryEntryCount = 64
	directory, _, err := a.openPath(path, fs.ModeDir)
	if err != nil {
		return nil, err
	}
	defer directory.Close()
	return directory.ReadDir(maxDirectoryEntryCount)
}

// getConfigPath returns the path of name in the account's XDG configuration directory.
func (a Account) getConfigPath(name string) string {
	return cmp.Or(a.getVariable("XDG_CONFIG_HOME"), a.getVariable("HOME")+"/.config") + "/" + name
}
