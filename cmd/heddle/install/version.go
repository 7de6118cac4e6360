// Package install provides the build version, the systemd units, and the packaging script and files
// of `make dist`. It is internal.
package install

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

// The Makefile sets release and commit, because Go's VCS stamp can be disabled and is missing in a git worktree.
var release, commit string

// Build describes this binary.
type Build struct {
	// Release is a tag such as v1.2.0, or "dev".
	Release string `json:"version"`
	// Commit ends in "-dirty" if the working tree had uncommitted changes.
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// GetBuild returns the build information of the running binary.
func GetBuild() Build {
	var settings []debug.BuildSetting
	if info, found := debug.ReadBuildInfo(); found {
		settings = info.Settings
	}
	return Build{
		Release: cmp.Or(release, "dev"), Commit: cmp.Or(commit, getStampedCommit(settings), "unknown"),
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
}

func getStampedCommit(settings []debug.BuildSetting) string {
	var revision, dirtySuffix string
	for _, setting := range settings {
		switch {
		case setting.Key == "vcs.revision":
			revision = setting.Value[:min(12, len(setting.Value))]
		case setting.Key == "vcs.modified" && setting.Value == "true":
			dirtySuffix = "-dirty"
		}
	}
	return revision + dirtySuffix
}

// Short returns the version string that servers and nodes report: RELEASE+COMMIT.
func (b Build) Short() string { return b.Release + "+" + b.Commit }
