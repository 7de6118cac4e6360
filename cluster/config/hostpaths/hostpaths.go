// Package hostpaths identifies the directories and environment variables of a host that must not replace an image's
// own. It is internal.
package hostpaths

import (
	"path/filepath"
	"slices"
	"strings"
)

// CutDirectory returns the part of path below directory, and whether path is directory or is below it. Both are clean
// and absolute.
func CutDirectory(path, directory string) (relativePath string, isWithin bool) {
	return strings.CutPrefix(path+"/", strings.TrimSuffix(directory, "/")+"/")
}

var (
	// An image needs its own content in systemDirectories, and in systemTrees and all directories below those.
	systemDirectories = []string{"/", "/opt", "/run", "/usr", "/usr/local", "/usr/share", "/var", "/var/lib"}
	systemTrees       = []string{
		"/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/sbin", "/sys", "/usr/bin", "/usr/lib",
		"/usr/lib64", "/usr/local/bin", "/usr/local/lib", "/usr/local/sbin", "/usr/sbin",
	}
)

// IsSystemDirectory reports whether a mount at the absolute path would hide a part of an image's operating system.
func IsSystemDirectory(path string) bool {
	path = filepath.Clean(path)
	containsPath := func(directory string) bool {
		_, isWithin := CutDirectory(path, directory)
		return isWithin
	}
	return slices.Contains(systemDirectories, path) ||
		slices.ContainsFunc(systemTrees, containsPath) && !containsPath("/dev/shm")
}

var (
	softwareVariables = []string{
		"BASH_ENV", "CLASSPATH", "CPATH", "CUDA_HOME", "CUDA_PATH", "GEM_HOME", "GEM_PATH", "GOROOT", "JAVA_HOME",
		"LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "LIBRARY_PATH", "LOCPATH", "NODE_PATH", "PATH", "PERL5LIB",
		"PKG_CONFIG_PATH", "PYTHONHOME", "PYTHONPATH", "SHELL", "TMPDIR", "VIRTUAL_ENV",
	}
	softwareVariablePrefixes = []string{"CONDA_", "R_LIBS"}
)

// IsSoftwareVariable reports whether the variable name refers to the software or temporary files of the submitter's
// machine, so that a process in an image does not inherit it.
func IsSoftwareVariable(name string) bool {
	return slices.Contains(softwareVariables, name) ||
		slices.ContainsFunc(softwareVariablePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
