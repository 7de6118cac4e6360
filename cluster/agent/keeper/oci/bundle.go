//go:build linux

package oci

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/oci/containerinit"
)

// specVersion is the oldest version of the runtime specification that has every field and option that a bundle uses.
const specVersion = "1.1.0"

// Account is the Unix account of a container's processes.
type Account struct {
	Name, Home string
	UID, GID   int
}

// Config describes a container.
type Config struct {
	RuntimePath string
	// ImageRoot is the image's file tree, which the account owns.
	ImageRoot string
	Account   Account
	Mounts    MountTable
	// Directories are created in the container unless they exist.
	Directories []string
	// UsesHostSharedMemory selects the host's /dev/shm. The IPC namespace stays private, because UCX would otherwise
	// select a transport that needs the pids of its peers.
	UsesHostSharedMemory bool
	// Devices is nil for a container without GPUs.
	Devices *Devices
	// HelperEnv is the environment of the shim, the runtime and the init process.
	HelperEnv []string
}

// Bundle is a directory with a container's configuration and its private writes.
type Bundle struct {
	directory, runtimePath string
	helperEnv              []string
}

// WriteBundle fills the empty directory. The caller must have the privileges of config.Account, and removes directory
// after the container has exited.
func WriteBundle(directory string, config *Config) (*Bundle, error) {
	// Two processors let the init process's two goroutines block without starting further threads.
	b := &Bundle{directory, config.RuntimePath, append(slices.Clone(config.HelperEnv), "GOMAXPROCS=2")}
	encodedSpec, err := json.Marshal(config.buildSpec(b.helperEnv))
	if err != nil {
		return nil, err
	}
	etcDirectory := filepath.Join(directory, containerinit.UpperDirectory, "etc")
	return b, errors.Join(
		os.WriteFile(filepath.Join(directory, "config.json"), encodedSpec, 0o600),
		// The link avoids the escaping of commas and colons in mount options.
		os.Symlink(config.ImageRoot, filepath.Join(directory, containerinit.LowerDirectory)),
		os.Mkdir(filepath.Join(directory, containerinit.WorkDirectory), 0o700),
		os.Mkdir(filepath.Join(directory, containerinit.RootDirectory), 0o700),
		os.MkdirAll(etcDirectory, 0o755),
		writeSystemFiles(etcDirectory, config),
	)
}

func (b *Bundle) buildShimCommand() []string {
	command := []string{"heddle", containerinit.ShimCommand, b.runtimePath, "--root", filepath.Join(b.directory, "state")}
	if strings.HasPrefix(filepath.Base(b.runtimePath), "crun") {
		command = append(command, "--cgroup-manager=disabled")
	} else {
		command = append(command, "--rootless=true")
	}
	// With --detach the runtime exits, so it forwards no signal and uses no memory. A new keyring for each container
	// would exhaust the account's quota of keys.
	return append(command, "run", "--detach", "--no-new-keyring", "--preserve-fds", "2", filepath.Base(b.directory))
}

// buildSpec returns the runtime's configuration. It has no user namespace, because the runtime starts in the shim's.
func (c *Config) buildSpec(env []string) *specs.Spec {
	loaderCommand, loaderMounts := getDynamicLoader()
	// The kernel requires CAP_SETFCAP to map uid 0 of a parent namespace, as the init process does.
	capabilities := []string{"CAP_SETFCAP"}
	spec := &specs.Spec{
		Version: specVersion,
		Root:    &specs.Root{Path: containerinit.RootDirectory},
		Process: &specs.Process{
			Args: slices.Concat(loaderCommand, []string{
				getBinaryLink(), containerinit.InitCommand, strconv.Itoa(c.Account.UID), strconv.Itoa(c.Account.GID),
			}, c.Directories),
			Env: env, Cwd: "/", NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{
				Bounding: capabilities, Effective: capabilities, Permitted: capabilities,
			},
		},
		Mounts: slices.Concat(listSystemMounts(c.UsesHostSharedMemory), loaderMounts, c.Mounts.listMounts()),
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace},
			},
		},
	}
	if c.Account.UID == 0 {
		// The kernel lets the host's uid 0 write these files without any capability.
		spec.Linux.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	if c.Devices != nil {
		spec.Mounts, spec.Hooks = append(spec.Mounts, c.Devices.mounts...), c.Devices.hooks
	}
	return spec
}

func listSystemMounts(usesHostSharedMemory bool) []specs.Mount {
	sharedMemory := newFileSystemMount("tmpfs", "/dev/shm", "nodev", "mode=1777")
	if usesHostSharedMemory {
		sharedMemory = newBindMount("/dev/shm", "/dev/shm", false)
	}
	return []specs.Mount{
		newFileSystemMount("proc", "/proc", "nodev", "noexec"),
		newFileSystemMount("tmpfs", "/dev", "mode=755", "size=64m"),
		newFileSystemMount("devpts", "/dev/pts", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"),
		sharedMemory,
		// Only the owner of a network namespace may mount sysfs.
		newBindMount("/sys", "/sys", true),
	}
}
