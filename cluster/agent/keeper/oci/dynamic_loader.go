//go:build linux

package oci

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// loaderDirectory contains the host's libraries in a container whose init process is dynamically linked.
const loaderDirectory = "/.heddle-libraries/"

// getDynamicLoader returns the command prefix and the mounts with which the running binary executes in any image. Both
// are empty for a static binary; `go build` links dynamically if it finds a C compiler.
var getDynamicLoader = sync.OnceValues(func() (command []string, mounts []specs.Mount) {
	mappings, _ := os.ReadFile("/proc/self/maps")
	var directories, searchPath []string
	var loaderPath string
	for line := range strings.Lines(string(mappings)) {
		_, path, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(line), " (deleted)"), "/")
		directory, name := filepath.Split("/" + path)
		if !strings.Contains(name, ".so") {
			continue
		}
		if !slices.Contains(directories, directory) {
			destination := loaderDirectory + strconv.Itoa(len(directories))
			directories, searchPath = append(directories, directory), append(searchPath, destination)
			mounts = append(mounts, newBindMount(directory, destination, true))
		}
		if strings.HasPrefix(name, "ld") {
			loaderPath = filepath.Join(searchPath[slices.Index(directories, directory)], name)
		}
	}
	if loaderPath == "" {
		return nil, nil
	}
	return []string{loaderPath, "--library-path", strings.Join(searchPath, ":")}, mounts
})
