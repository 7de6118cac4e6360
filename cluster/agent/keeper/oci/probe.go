//go:build linux

package oci

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/storage/datadir"
)

// FindRuntime returns the absolute path of the runtime name or, if name is empty, of runc or else crun.
func FindRuntime(name string) (string, error) {
	candidates := []string{"runc", "crun"}
	if name != "" {
		candidates = []string{name}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	if name != "" {
		return "", fmt.Errorf("the --oci-runtime %s is not an executable file", name)
	}
	return "", errors.New("neither runc nor crun is in the agent's PATH; install one, or set --oci-runtime")
}

// ProbeOptions configure Probe.
type ProbeOptions struct {
	RuntimePath, TempDirectory string
	Account                    Account
	// RunAsAccount calls its argument with the privileges of Account.
	RunAsAccount func(func() error) error
	// Launch.Spawn is ignored.
	Launch Launch
}

// Probe starts and stops a container with an empty image. It returns the reason if this machine cannot run images.
func Probe(options ProbeOptions) error {
	const mountPath = "/read-only"
	var directory string
	var bundle *Bundle
	err := options.RunAsAccount(func() (err error) {
		directory, err = os.MkdirTemp(options.TempDirectory, "heddle-probe-")
		if err != nil {
			return err
		}
		config := &Config{
			RuntimePath: options.RuntimePath, ImageRoot: filepath.Join(directory, "image"), Account: options.Account,
		}
		if err := os.Mkdir(config.ImageRoot, 0o755); err != nil {
			return err
		}
		config.Mounts.mounts = append(config.Mounts.mounts, newBindMount(config.ImageRoot, mountPath, true))
		bundle, err = WriteBundle(directory, config)
		return err
	})
	if directory != "" {
		defer datadir.RemoveTree(directory)
	}
	if err != nil {
		return fmt.Errorf("cannot write a container's files in %s: %w", options.TempDirectory, err)
	}
	options.Launch.Spawn = spawnAndReap
	container, err := bundle.Start(options.Launch)
	if err != nil {
		return fmt.Errorf("%w; images need Linux 5.12, unprivileged user namespaces, "+
			"and a TMPDIR (%s) on a local file system", err, options.TempDirectory)
	}
	defer container.waitForExit()
	var info unix.Statfs_t
	if err := unix.Statfs(fmt.Sprintf("/proc/%d/root%s", container.initPID, mountPath), &info); err != nil {
		return fmt.Errorf("cannot inspect the mounts of a container: %w", err)
	}
	if info.Flags&unix.ST_RDONLY == 0 {
		return fmt.Errorf("%s ignores the mount option rro; install runc 1.1 or crun 1.4, or later", options.RuntimePath)
	}
	return nil
}

func spawnAndReap(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	attr.Sys.Setsid = true
	pid, err := syscall.ForkExec(path, argv, attr)
	if err == nil {
		_, _ = unix.Wait4(pid, nil, 0, nil) // A keeper's reaper may have been first.
	}
	return pid, err
}

// waitForExit stops c, and waits until the init process and the runtime have closed the control socket.
func (c *Container) waitForExit() {
	_ = c.conn.CloseWrite() // The connection is closed if the init process has already exited.
	<-c.responses
}
